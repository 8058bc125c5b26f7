// Package redisstore is a store on Redis or Valkey: one node, Sentinel or
// Cluster.
//
// A space is a hash of its items and a sorted set of their keys, in one slot. A
// value is stored behind a stamp that holds its version; a counter is decimal.
package redisstore

import (
	"context"
	_ "embed"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bezoar-go/bezoar/store"
)

var (
	//go:embed commit.lua
	commitScript string
	//go:embed range.lua
	rangeSource string
	rangeScript = redis.NewScript(rangeSource)
)

// Store is a [store.Store] on Redis.
type Store struct {
	client redis.UniversalClient
	owned  bool
	opts   Options

	mu    sync.Mutex
	nodes map[string]node // by address
	// doubts counts, by space, the commits that may be visible but not durable.
	doubts map[string]int
}

// keys are a space's hash, sorted set and barrier. Escaping keeps a name's
// braces out of the hash tag, and "s:" keeps the tag from being empty.
func (s *Store) keys(space string) []string {
	base := s.opts.Prefix + "{s:" + url.QueryEscape(space) + "}:"
	return []string{base + "items", base + "order", base + "barrier"}
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	if len(keys) == 0 {
		return nil, ctx.Err()
	}
	if err := s.settle(ctx, space); err != nil {
		return nil, err
	}
	hash := s.keys(space)[0]
	args := append(make([]any, 0, 2+len(keys)), "hmget", hash)
	for _, key := range keys {
		args = append(args, key)
	}
	values, err := onPrimary(ctx, s, hash, func(primary *redis.Client) ([]string, error) {
		cmd := redis.NewStringSliceCmd(ctx, args...)
		// A pipeline is never answered from a client-side cache.
		_, err := primary.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Process(ctx, cmd) })
		return cmd.Val(), err
	})
	if err != nil {
		return nil, err
	}
	items := make([]store.Item, len(keys))
	for i, value := range values {
		if items[i], err = decode(keys[i], value); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// Range implements [store.Store].
func (s *Store) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	if span.Limit <= 0 {
		return nil, fmt.Errorf("redis store: Span.Limit is %d; it must be positive", span.Limit)
	}
	if err := s.settle(ctx, space); err != nil {
		return nil, err
	}
	args := []any{"[" + span.From, "(" + span.To, "BYLEX", "LIMIT", 0, span.Limit}
	if span.Reverse {
		args[0], args[1] = args[1], args[0]
		args = append(args, "REV")
	}
	keys := s.keys(space)[:2]
	pairs, err := onPrimary(ctx, s, keys[0], func(primary *redis.Client) ([]string, error) {
		return rangeScript.Run(ctx, primary, keys, args...).StringSlice()
	})
	if err != nil {
		return nil, err
	}
	items := make([]store.Item, len(pairs)/2)
	for i := range items {
		if items[i], err = decode(pairs[2*i], pairs[2*i+1]); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, space string, c store.Commit) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	applied, err := s.commit(ctx, space, c)
	if err != nil {
		s.mu.Lock()
		s.doubts[space]++
		s.mu.Unlock()
		return err
	}
	if !applied {
		return store.ErrConflict
	}
	return nil
}

func (s *Store) commit(ctx context.Context, space string, c store.Commit) (bool, error) {
	keys := s.keys(space)
	args := commitArgs(keys, c)
	return onPrimary(ctx, s, keys[0], func(primary *redis.Client) (bool, error) {
		return s.writeDurably(ctx, primary, args)
	})
}

// settle makes an earlier, failed commit durable before a read can show it. A
// caller that finds its own write there goes on to acknowledge the message.
func (s *Store) settle(ctx context.Context, space string) error {
	s.mu.Lock()
	doubts := s.doubts[space]
	s.mu.Unlock()
	if doubts == 0 {
		return nil
	}
	if _, err := s.commit(ctx, space, store.Commit{}); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.doubts[space] == doubts {
		delete(s.doubts, space)
	}
	return nil
}

// Now is the clock of the primary that holds the list of names, so that a
// cluster has one clock.
func (s *Store) Now(ctx context.Context) (time.Time, error) {
	return onPrimary(ctx, s, s.keys("")[0], func(primary *redis.Client) (time.Time, error) {
		return primary.Time(ctx).Result()
	})
}

// Close closes the client, unless it was given to [New].
func (s *Store) Close() error {
	if !s.owned {
		return nil
	}
	return s.client.Close()
}

// commitArgs carries the script itself, because a pipeline cannot recover from
// an emptied script cache.
func commitArgs(keys []string, c store.Commit) []any {
	args := make([]any, 0, 10+2*(len(c.If)+len(c.Puts)+len(c.Adds))+len(c.Deletes))
	args = append(args, "eval", commitScript, 3, keys[0], keys[1], keys[2], len(c.If), len(c.Puts), len(c.Deletes), len(c.Adds))
	for _, cond := range c.If {
		args = append(args, cond.Key)
	}
	for _, cond := range c.If {
		args = append(args, stamp(cond.Version))
	}
	// A sequence would repeat itself after a failover that lost writes.
	version := stamp(1 + rand.Int64N(math.MaxInt64))
	for _, put := range c.Puts {
		args = append(args, put.Key, version+string(put.Value))
	}
	for _, key := range c.Deletes {
		args = append(args, key)
	}
	for _, add := range c.Adds {
		args = append(args, add.Key, add.Delta)
	}
	return args
}

// A stamp is stampMark and a version. Lua compares it as a string, because its
// numbers are exact only to 2^53.
const (
	stampMark = 'v'
	stampSize = 9
)

func stamp(version int64) string {
	if version == 0 {
		return ""
	}
	return string(binary.BigEndian.AppendUint64([]byte{stampMark}, uint64(version)))
}

func decode(key, stored string) (store.Item, error) {
	switch {
	case stored == "":
		return store.Item{Key: key}, nil
	case stored[0] == stampMark && len(stored) >= stampSize:
		version := binary.BigEndian.Uint64([]byte(stored[1:stampSize]))
		return store.Item{Key: key, Version: int64(version), Value: []byte(stored[stampSize:])}, nil
	}
	count, err := strconv.ParseInt(stored, 10, 64)
	if err != nil {
		return store.Item{}, fmt.Errorf("redis store: %w: %s is neither a value nor a counter", store.ErrUnreadable, key)
	}
	return store.Item{Key: key, Version: 1, Count: count}, nil
}
