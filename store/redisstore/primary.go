package redisstore

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxMoves  = 20
	movePause = 25 * time.Millisecond
)

// onPrimary runs call on the primary of key, and returns as soon as ctx ends:
// go-redis passes a deadline to the socket, but not a cancellation.
func onPrimary[T any](ctx context.Context, s *Store, key string, call func(*redis.Client) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var r result
	if r.err = ctx.Err(); r.err == nil {
		done := make(chan result, 1)
		go func() {
			value, err := route(ctx, s.client, key, call)
			done <- result{value, err}
		}()
		select {
		case r = <-done:
		case <-ctx.Done():
			r.err = ctx.Err()
		}
	}
	if r.err != nil {
		return r.value, fmt.Errorf("redis store: %w", r.err)
	}
	return r.value, nil
}

// route picks a cluster's node itself, because WAIT has no key to be routed by
// and because a cluster client may read from replicas.
func route[T any](ctx context.Context, client redis.UniversalClient, key string, call func(*redis.Client) (T, error)) (value T, err error) {
	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		return call(client.(*redis.Client))
	}
	for moves := 0; ; moves++ {
		var primary *redis.Client
		if primary, err = cluster.MasterForKey(ctx, key); err == nil {
			if value, err = call(primary); err == nil {
				return value, nil
			}
		}
		cluster.ReloadState(ctx)
		// These replies mean that the command did not run.
		moved := redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK") || redis.HasErrorPrefix(err, "TRYAGAIN")
		if !moved || moves == maxMoves || ctx.Err() != nil {
			return value, err
		}
		time.Sleep(movePause)
	}
}
