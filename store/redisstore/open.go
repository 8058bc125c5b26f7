package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/bezoar-go/bezoar/internal/dsn"
	"github.com/bezoar-go/bezoar/store"
)

// Durability says what a commit must survive.
type Durability int

const (
	// DurabilityDisk needs noeviction and the append-only file. A commit waits
	// for the primary's disk and for its replicas.
	DurabilityDisk Durability = iota
	// DurabilityReplicas is for services without an append-only file. It needs
	// noeviction, and a commit waits for at least one replica.
	DurabilityReplicas
	// DurabilityNone checks nothing. Redis may then lose held messages.
	DurabilityNone
)

// Options are a store's settings. The zero value is the safe one.
type Options struct {
	// Prefix starts every Redis key, and has no braces. The default is "bezoar:".
	Prefix     string
	Durability Durability
	// Replicas is how many must confirm a commit. Zero means all that are
	// online, and a negative number means none.
	Replicas int
	// WaitTimeout bounds the wait for the disk, and the wait for replicas. The
	// default is 10 s.
	WaitTimeout time.Duration
}

const defaultWaitTimeout = 10 * time.Second

// Open connects to redis://[user:password@]host[:port][/db], or rediss:// for
// TLS. With sentinel=NAME the hosts are Sentinels, and with cluster=true they
// are nodes of a cluster. It refuses a Redis that may evict or forget.
func Open(ctx context.Context, url string) (*Store, error) {
	config, opts, err := parse(url)
	if err != nil {
		return nil, err
	}
	client := redis.NewUniversalClient(config)
	s, err := New(ctx, client, opts)
	if err != nil {
		client.Close()
		return nil, fmt.Errorf("open %s: %w", strings.Join(config.Addrs, ","), err)
	}
	s.owned = true
	return s, nil
}

// New makes a store on a *redis.Client, which may be a failover client, or on
// a *redis.ClusterClient. The client remains the caller's to close.
func New(ctx context.Context, client redis.UniversalClient, opts Options) (*Store, error) {
	opts.Prefix = cmp.Or(opts.Prefix, "bezoar:")
	opts.WaitTimeout = cmp.Or(opts.WaitTimeout, defaultWaitTimeout)
	switch {
	case strings.ContainsAny(opts.Prefix, "{}"):
		return nil, fmt.Errorf("redis store: the prefix %q has a brace, which would choose the hash slot", opts.Prefix)
	case opts.Durability == DurabilityReplicas && opts.Replicas < 0:
		return nil, errors.New("redis store: durability=replicas needs at least one replica")
	}
	s := &Store{client: client, opts: opts, nodes: map[string]node{}, doubts: map[string]int{}}
	var err error
	switch client := client.(type) {
	case *redis.Client:
		err = s.checkAlone(ctx, client)
	case *redis.ClusterClient:
		err = client.ForEachMaster(ctx, func(ctx context.Context, primary *redis.Client) error {
			_, err := s.node(ctx, primary)
			return err
		})
	default:
		err = fmt.Errorf("the client is a %T; want a *redis.Client or a *redis.ClusterClient", client)
	}
	if err != nil {
		return nil, fmt.Errorf("redis store: %w", err)
	}
	if err := s.probe(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Store) checkAlone(ctx context.Context, client *redis.Client) error {
	if err := client.Ping(ctx).Err(); err != nil {
		return err
	}
	// INFO may be blocked, which matters only to the inspection below.
	if client.InfoMap(ctx, "cluster").Item("Cluster", "cluster_enabled") == "1" {
		return errors.New("this server is part of a cluster; add cluster=true to the URL")
	}
	_, err := s.node(ctx, client)
	return err
}

// probe runs every write command once, so that one which an ACL forbids is
// found now and not half-way through a commit. Its deletes outnumber its puts,
// so that a full Redis can still be opened and drained.
func (s *Store) probe(ctx context.Context) error {
	_, err := s.commit(ctx, "\x00probe", store.Commit{
		If:      []store.Condition{{Key: "absent"}},
		Puts:    []store.Put{{Key: "value"}},
		Deletes: []string{"absent", "also absent"},
		Adds:    []store.Add{{Key: "zero"}},
	})
	if err == nil {
		_, err = s.commit(ctx, "\x00probe", store.Commit{Deletes: []string{"value"}})
	}
	return err
}

func parse(url string) (*redis.UniversalOptions, Options, error) {
	u, err := dsn.Parse(url, "redis", "rediss")
	if err != nil {
		return nil, Options{}, err
	}
	opts := Options{
		Prefix:      u.String("prefix", ""),
		WaitTimeout: u.Duration("wait_timeout", defaultWaitTimeout),
		Durability: map[string]Durability{
			"disk": DurabilityDisk, "replicas": DurabilityReplicas, "none": DurabilityNone,
		}[u.Choice("durability", "disk", "replicas", "none")],
	}
	if n := u.Int("replicas", -1, 0, 100); n >= 0 {
		opts.Replicas = cmp.Or(n, -1)
	}
	config := &redis.UniversalOptions{
		Username:         u.User,
		Password:         u.Password(),
		MasterName:       u.String("sentinel", ""),
		SentinelUsername: u.String("sentinel_user", ""),
		SentinelPassword: u.Secret("sentinel_password"),
		IsClusterMode:    u.Bool("cluster", false),
		TLSConfig:        u.TLS(u.Scheme == "rediss"),
		PoolSize:         u.Int("pool_size", 0, 1, 10000),
		// Callers retry, and know what is safe to repeat.
		MaxRetries:               -1,
		DialerRetries:            1,
		ContextTimeoutEnabled:    true,
		ReadTimeout:              2*opts.WaitTimeout + 20*time.Second,
		WriteTimeout:             30 * time.Second,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	port := "6379"
	if config.MasterName != "" {
		port = "26379"
	}
	for host := range strings.SplitSeq(u.Host, ",") {
		if host == "" {
			u.Errorf("name a host, as in redis://localhost:6379")
		} else if _, _, err := net.SplitHostPort(host); err != nil {
			host += ":" + port
		}
		config.Addrs = append(config.Addrs, host)
	}
	if config.DB, err = strconv.Atoi(cmp.Or(u.Path, "0")); err != nil || config.DB < 0 {
		u.Errorf("the path must be a database number, as in /0")
	}
	switch {
	case config.IsClusterMode && (config.MasterName != "" || config.DB != 0):
		u.Errorf("cluster=true goes with neither sentinel nor a database number")
	case len(config.Addrs) > 1 && !config.IsClusterMode && config.MasterName == "":
		u.Errorf("several hosts need cluster=true or sentinel=NAME")
	}
	return config, opts, u.Finish()
}
