package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// inspectEvery bounds how long a new replica or a changed setting goes unseen.
const inspectEvery = time.Second

// node is what a commit on one primary has to wait for.
type node struct {
	// reign is the replication ID, which changes at a restart or promotion.
	reign    string
	replicas int
	waitAOF  bool
	seen     time.Time
}

// unrepeated stops go-redis from sending a command again after a lost reply,
// whatever the client's options say.
type unrepeated struct{ *redis.Cmd }

func (unrepeated) NoRetry() bool { return true }

// writeDurably runs the commit script and waits for the disk and the replicas.
// One pipeline keeps them on one connection, whose writes alone WAIT covers.
func (s *Store) writeDurably(ctx context.Context, primary *redis.Client, args []any) (applied bool, err error) {
	n, err := s.node(ctx, primary)
	if err != nil {
		return false, err
	}
	timeout := max(s.opts.WaitTimeout.Milliseconds(), 1) // zero would wait for ever
	script := redis.NewCmd(ctx, args...)
	disk := redis.NewIntSliceCmd(ctx, "waitaof", 1, 0, timeout)
	copies := redis.NewIntCmd(ctx, "wait", n.replicas, timeout)
	cmds := []redis.Cmder{unrepeated{script}}
	if n.waitAOF {
		cmds = append(cmds, disk)
	}
	if n.replicas > 0 {
		cmds = append(cmds, copies)
	}
	_, err = primary.Pipelined(ctx, func(p redis.Pipeliner) error { return p.BatchProcess(ctx, cmds...) })
	// On a timeout both commands give a low count, not an error.
	switch {
	case redis.HasErrorPrefix(err, "OOM"):
		err = fmt.Errorf("the server is full; raise maxmemory, or replay or discard held messages: %w", err)
	case err != nil:
	case n.waitAOF && (len(disk.Val()) == 0 || disk.Val()[0] < 1):
		err = fmt.Errorf("the write did not reach the disk in %v; set appendfsync always: %w", s.opts.WaitTimeout, context.DeadlineExceeded)
	case copies.Val() < int64(n.replicas):
		err = fmt.Errorf("%d of %d replicas confirmed the write in %v; bring the rest back, or set replicas=N in the URL: %w",
			copies.Val(), n.replicas, s.opts.WaitTimeout, context.DeadlineExceeded)
	}
	if err != nil {
		n.seen = time.Time{}
		s.remember(primary, n)
		return false, err
	}
	return script.Bool()
}

func (s *Store) remember(primary *redis.Client, n node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes[primary.Options().Addr] = n
}

// node inspects a primary, unless that was done a moment ago. Doing so for as
// long as the store is open catches a failover to a badly configured replica.
func (s *Store) node(ctx context.Context, primary *redis.Client) (node, error) {
	if s.opts.Durability == DurabilityNone {
		return node{replicas: max(s.opts.Replicas, 0)}, nil
	}
	s.mu.Lock()
	last := s.nodes[primary.Options().Addr]
	s.mu.Unlock()
	if time.Since(last.seen) < inspectEvery {
		return last, nil
	}
	n, err := s.inspect(ctx, primary, last)
	if err == nil {
		s.remember(primary, n)
	}
	return n, err
}

// inspect relies on INFO, because managed services block CONFIG.
func (s *Store) inspect(ctx context.Context, primary *redis.Client, last node) (node, error) {
	info, err := primary.InfoMap(ctx).Result()
	if err != nil {
		return node{}, fmt.Errorf("INFO: %w", err)
	}
	replication := info["Replication"]
	if replication["role"] != "master" {
		return node{}, errors.New("this server is not a primary; give the primary's address, or Sentinel's with sentinel=NAME")
	}
	if policy := info["Memory"]["maxmemory_policy"]; policy != "noeviction" {
		return node{}, refusal("may evict held messages (maxmemory-policy is "+strconv.Quote(policy)+")", "set maxmemory-policy noeviction")
	}
	n := node{reign: replication["master_replid"], seen: time.Now()}
	n.replicas = s.replicasToAwait(replication, n.reign == last.reign && last.replicas > 0)
	if s.opts.Durability == DurabilityReplicas {
		return n, nil
	}
	if info["Persistence"]["aof_enabled"] != "1" {
		return node{}, refusal("would forget held messages at a restart (appendonly is off)",
			"set appendonly yes and appendfsync always, or rely on replicas with durability=replicas")
	}
	n.waitAOF = hasWaitAOF(info["Server"]["redis_version"])
	if n.waitAOF && n.reign == last.reign {
		return n, nil
	}
	config, err := primary.ConfigGet(ctx, "appendfsync").Result()
	if blocked := redis.Error(nil); err != nil && !errors.As(err, &blocked) {
		return node{}, fmt.Errorf("CONFIG GET: %w", err)
	}
	// Under "no", Redis never syncs, and so WAITAOF never returns.
	if mode := config["appendfsync"]; mode == "no" || mode != "always" && !n.waitAOF {
		if mode == "" {
			return node{}, refusal("cannot show that it syncs writes (it has neither CONFIG nor WAITAOF)", "allow CONFIG GET, or use Redis 7.2 or later")
		}
		return node{}, refusal("may forget its latest writes (appendfsync is "+mode+")", "set appendfsync always")
	}
	return n, nil
}

// replicasToAwait is every replica that is online. A primary that has lost all
// of its replicas still needs one: it may be the one cut off, and about to be
// replaced.
func (s *Store) replicasToAwait(replication map[string]string, hadReplicas bool) int {
	if s.opts.Replicas != 0 {
		return max(s.opts.Replicas, 0)
	}
	online := 0
	for name, value := range replication {
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			online++
		}
	}
	if hadReplicas || s.opts.Durability == DurabilityReplicas {
		return max(online, 1)
	}
	return online
}

func hasWaitAOF(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && (major > 7 || major == 7 && minor >= 2)
}

func refusal(fault, remedy string) error {
	return fmt.Errorf("this Redis %s: %s; to accept the loss of messages instead, add durability=none to the URL", fault, remedy)
}
