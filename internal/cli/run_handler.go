package cli

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/handlers"
	"github.com/bezoar-go/bezoar/internal/relay"
)

// handlerOptions say where `bezoar run` takes each message.
type handlerOptions struct {
	url     string
	headers []string
	command []string

	schemaFile   string
	dedupe       bool
	dedupeHeader string
	dedupeTTL    time.Duration
}

func (o *handlerOptions) addFlags(f *pflag.FlagSet) {
	f.StringVar(&o.url, "http", "", "POST each body to this `URL`")
	f.StringArrayVar(&o.headers, "http-header", nil, "add `'Name: value'` to each request; may be repeated")
	f.StringVar(&o.schemaFile, "schema", "", "quarantine bodies that break the JSON Schema in this `FILE`")
	f.BoolVar(&o.dedupe, "dedupe", false, "skip a message whose ID has already succeeded")
	f.StringVar(&o.dedupeHeader, "dedupe-header", "", "deduplicate by the ID in this `HEADER` or property")
	f.DurationVar(&o.dedupeTTL, "dedupe-ttl", 24*time.Hour, "how long deduplication remembers an ID")
}

// open needs no server, so that a mistake shows before any is contacted. The
// variables that urls name as holding passwords are kept from a command.
func (o *handlerOptions) open(cfg *core.Config, urls ...string) (handle core.Handler, closeHandler func(), err error) {
	logger := cfg.Logger.With("consumer", cfg.Name)
	switch {
	case (o.url == "") == (len(o.command) == 0):
		return nil, nil, usagef("give either --http URL or, after --, a command")
	case o.url != "":
		service, err := relay.NewHTTP(relay.HTTPConfig{URL: o.url, Headers: o.headers, Concurrency: cfg.Concurrency, Logger: logger})
		if err != nil {
			return nil, nil, usagef("--http: %w", err)
		}
		handle, closeHandler = service.Handle, service.Close
	default:
		command, err := relay.NewCommand(relay.CommandConfig{Args: o.command, Env: os.Environ(), Secrets: passwordVariables(urls), Logger: logger})
		if err != nil {
			return nil, nil, err
		}
		handle, closeHandler = command.Handle, func() {}
	}
	if o.schemaFile != "" {
		schema, err := os.ReadFile(o.schemaFile)
		if err == nil {
			handle, err = handlers.Schema(schema, handle)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("--schema: %w", err)
		}
	}
	return handle, closeHandler, nil
}

func passwordVariables(urls []string) (names []string) {
	for _, raw := range urls {
		_, query, _ := strings.Cut(strings.TrimSpace(raw), "?")
		keys, _ := url.ParseQuery(query) // the URL's driver reports a bad one
		for key, values := range keys {
			if strings.HasSuffix(strings.ToLower(key), "password_env") {
				names = append(names, values...)
			}
		}
	}
	return names
}

func (o *handlerOptions) deduplicated(cfg *core.Config, handle core.Handler) (core.Handler, error) {
	switch info := cfg.Source.Info(); {
	case !o.dedupe && o.dedupeHeader == "":
		return handle, nil
	case cfg.Store == nil:
		return nil, usagef("--dedupe needs --store")
	case o.dedupeTTL <= 0:
		return nil, usagef("--dedupe-ttl is %v: want more than 0", o.dedupeTTL)
	case o.dedupeHeader == "" && !info.StableIDs:
		return nil, usagef("--dedupe: %s gives messages no IDs; name the header or property that has yours with --dedupe-header", info.System)
	}
	return handlers.Dedupe(handlers.DedupeConfig{Store: cfg.Store, Name: cfg.Name, TTL: o.dedupeTTL, Header: o.dedupeHeader, Logger: cfg.Logger}, handle)
}
