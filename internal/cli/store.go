package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/dsn"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/sealed"
)

// keysVariable holds the encryption keys themselves. No flag does, because
// other users of a machine can read a process's arguments.
const keysVariable = "BEZOAR_ENCRYPTION_KEY"

// openStore opens --store, encrypted if keys are given. It creates a SQLite
// file that is not there, which only a consumer should do.
func (a *app) openStore(ctx context.Context) (store.Store, error) {
	if a.storeURL == "" {
		return nil, usagef("give the store's URL with --store or BEZOAR_STORE")
	}
	keys, err := a.encryptionKeys()
	if err != nil {
		return nil, err
	}
	st, err := connect.Store(ctx, a.storeURL)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	if len(keys) == 0 {
		return st, nil
	}
	encrypted, err := sealed.New(st, keys...)
	if err != nil {
		_ = st.Close()
		return nil, err
	}
	return encrypted, nil
}

// openExistingStore is openStore for an operator, to whom a mistyped path must
// not look like a store with nothing in it.
func (a *app) openExistingStore(ctx context.Context) (store.Store, error) {
	if u, err := dsn.Parse(a.storeURL, "sqlite"); err == nil {
		path := u.Path
		if strings.Contains(a.storeURL, "://") {
			path = strings.TrimSuffix(u.Host+"/"+u.Path, "/")
		}
		if _, err := os.Stat(path); path != "" && os.IsNotExist(err) {
			return nil, exitf(exitNotFound, "--store: there is no SQLite file %s; check the path", path)
		}
	}
	return a.openStore(ctx)
}

// encryptionKeys returns none if the store is not to be encrypted.
func (a *app) encryptionKeys() ([]sealed.Key, error) {
	text, origin := a.getenv(keysVariable), keysVariable
	switch {
	case a.keyFile == "" && text == "":
		return nil, nil
	case a.keyFile != "":
		if _, err := sealed.ParseKeys(a.keyFile); err == nil && !strings.HasPrefix(a.keyFile, "/") {
			return nil, usagef("--encryption-key-file takes the name of a file; put the key itself in %s", keysVariable)
		}
		data, err := os.ReadFile(a.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--encryption-key-file: %w", err)
		}
		text, origin = string(data), "--encryption-key-file"
	}
	keys, err := sealed.ParseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	return keys, nil
}
