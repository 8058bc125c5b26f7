package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/sealed"
)

func withQuery(url, pair string) string {
	if strings.Contains(url, "?") {
		return url + "&" + pair
	}
	return url + "?" + pair
}

// prepareStore gives the job a prefix, schema or file of its own, and fills it.
func prepareStore(ctx context.Context, j *job, own *cleanup) error {
	if j.StoreKind == "sqlite" {
		dir, err := os.MkdirTemp("", j.Name)
		if err != nil {
			return err
		}
		j.Store = "sqlite:" + filepath.Join(dir, "store.db")
		own.add(func(context.Context) error { return os.RemoveAll(dir) })
	} else {
		server, err := address(j.StoreKind)
		if err != nil {
			return err
		}
		setting, drop := "prefix=", dropPrefix
		if j.StoreKind == "postgres" {
			setting, drop = "schema=", dropSchema
		}
		j.Store = withQuery(server, setting+j.Name)
		own.add(func(ctx context.Context) error { return drop(ctx, server, j.Name) })
	}
	if j.Encrypted {
		j.StoreKey = sealed.NewKey().Encode()
	}
	st, err := j.openStore(ctx)
	if err != nil {
		return err
	}
	defer st.Close()
	if j.Place == onStore {
		return hold(ctx, st, j)
	}
	if j.Held.Lines > 0 {
		_, err = holdtest.Fill(ctx, st, j.Name, j.Held)
	}
	return err
}

func (j *job) openStore(ctx context.Context) (store.Store, error) {
	st, err := connect.Store(ctx, j.Store)
	if err != nil || !j.Encrypted {
		return st, err
	}
	keys, err := sealed.ParseKeys(j.StoreKey)
	if err != nil {
		return nil, err
	}
	return sealed.New(st, keys...)
}

// hold quarantines the first message of each key, and parks the rest.
func hold(ctx context.Context, st store.Store, j *job) error {
	book, err := park.Create(ctx, st, j.Name)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(slices.Collect(j.messages()), 5000) {
		err := book.Update(ctx, func(tx *park.Tx) error {
			var lines []string
			for _, m := range batch {
				lines = append(lines, book.LineID(park.Key{Value: string(m.Key)}))
			}
			slices.Sort(lines)
			tx.Load(slices.Compact(lines)...)
			for _, m := range batch {
				m.ID, m.Topic = fmt.Sprint(stamp(m.Body).index()), j.Topic
				holdtest.Hold(tx, park.Key{Value: string(m.Key)}, holdtest.Cause(0), m)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func dropPrefix(ctx context.Context, server, prefix string) error {
	opts, err := redis.ParseURL(server)
	if err != nil {
		return err
	}
	client := redis.NewClient(opts)
	defer client.Close()
	keys, err := client.Keys(ctx, prefix+"*").Result()
	if err != nil || len(keys) == 0 {
		return err
	}
	// DEL frees the memory now. UNLINK would do so during the next subject's run.
	return client.WithTimeout(patience).Del(ctx, keys...).Err()
}

func dropSchema(ctx context.Context, server, schema string) error {
	conn, err := pgx.Connect(ctx, server)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, "DROP SCHEMA IF EXISTS "+pgx.Identifier{schema}.Sanitize()+" CASCADE")
	return err
}
