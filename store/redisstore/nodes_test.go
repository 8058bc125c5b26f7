package redisstore_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/redisstore"
)

const durable = "appendonly yes\nappendfsync always\nrepl-diskless-sync-delay 0\n"

// server is a private Redis.
type server struct {
	*redis.Client
	addr string
	port int
	kill func()
}

func start(t *testing.T, config string, args ...string) server {
	dir, port := t.TempDir(), testenv.FreePort(t)
	file := filepath.Join(dir, "redis.conf")
	must(t, os.WriteFile(file, fmt.Appendf(nil, "bind 127.0.0.1\nport %d\ndir %q\n%s\n", port, dir, config), 0o600))
	cmd := exec.Command(testenv.Program(t, "redis-server"), append([]string{file}, args...)...)
	must(t, cmd.Start())
	s := server{addr: fmt.Sprint("127.0.0.1:", port), port: port, kill: func() { _, _ = cmd.Process.Kill(), cmd.Wait() }}
	s.Client = redis.NewClient(&redis.Options{Addr: s.addr})
	t.Cleanup(func() { s.Close(); s.kill() })
	testenv.Eventually(t, "Redis to start", func() bool { return s.Ping(t.Context()).Err() == nil })
	return s
}

func (s server) await(t *testing.T, text string, command ...any) {
	t.Helper()
	testenv.Eventually(t, text, func() bool { return strings.Contains(fmt.Sprint(s.Do(t.Context(), command...).Val()), text) })
}

func replicated(t *testing.T) (primary, replica server) {
	primary = start(t, durable)
	replica = start(t, durable+fmt.Sprint("replicaof 127.0.0.1 ", primary.port))
	primary.await(t, "state=online", "info")
	return primary, replica
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want %q and no password", err, text)
	}
}

func create(key string) store.Commit {
	return store.Commit{If: []store.Condition{{Key: key}}, Puts: []store.Put{{Key: key}}, Adds: []store.Add{{Key: "n", Delta: 1}}}
}

func wantCount(t *testing.T, st store.Store, want int64) {
	t.Helper()
	items, err := st.Get(t.Context(), "s", "n")
	if err != nil || items[0].Count != want {
		t.Errorf("got %v, %v; want the count %d", items, err, want)
	}
}

func survivesFailover(t *testing.T, url string, primary server) {
	conform(t, url)
	st := open(t, url)
	must(t, st.Commit(t.Context(), "s", create("before")))
	primary.kill()
	testenv.Eventually(t, "a commit on the new primary", func() bool {
		err := st.Commit(t.Context(), "s", create("after"))
		return err == nil || errors.Is(err, store.ErrConflict)
	})
	wantCount(t, st, 2)
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	primary, _ := replicated(t)
	sentinel := start(t, fmt.Sprintf("sentinel monitor main 127.0.0.1 %d 1\nsentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 5000", primary.port), "--sentinel")
	sentinel.await(t, "master-link-status:ok", "sentinel", "replicas", "main")
	survivesFailover(t, "redis://"+sentinel.addr+"?sentinel=main", primary)
}

func TestCluster(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var nodes []server
	for i := range 4 {
		bus := testenv.FreePort(t)
		node := start(t, durable+fmt.Sprint("cluster-enabled yes\ncluster-node-timeout 3000\ncluster-replica-validity-factor 0\ncluster-port ", bus))
		if i < 3 {
			must(t, node.ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
			must(t, node.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		}
		for _, other := range nodes {
			must(t, other.Do(ctx, "cluster", "meet", "127.0.0.1", node.port, bus).Err())
		}
		nodes = append(nodes, node)
	}
	primary := nodes[nodes[0].ClusterKeySlot(ctx, "{s:s}").Val()*3/16384]
	id := primary.ClusterMyID(ctx).Val()
	nodes[3].await(t, "OK", "cluster", "replicate", id)
	primary.await(t, "state=online", "info")
	for _, node := range nodes {
		node.await(t, "cluster_state:ok", "cluster", "info")
		node.await(t, "slave "+id, "cluster", "nodes")
	}
	_, err := redisstore.Open(ctx, "redis://"+primary.addr)
	wantError(t, err, "cluster=true")
	survivesFailover(t, "redis://"+primary.addr+","+nodes[3].addr+"?cluster=true", primary)
}

func TestUnreplicatedWriteIsNeitherConfirmedNorShown(t *testing.T) {
	t.Parallel()
	primary, replica := replicated(t)
	_, err := redisstore.Open(t.Context(), "redis://"+replica.addr)
	wantError(t, err, "not a primary")
	var st *redisstore.Store
	testenv.Eventually(t, "an open within the short timeout", func() bool {
		st, err = redisstore.Open(t.Context(), "redis://"+primary.addr+"?wait_timeout=500ms")
		return err == nil
	})
	defer st.Close()
	replica.kill()
	wantError(t, st.Commit(t.Context(), "s", create("k")), "0 of 1 replicas")
	_, err = st.Get(t.Context(), "s", "k")
	wantError(t, err, "0 of 1 replicas")
	start(t, durable+fmt.Sprint("replicaof 127.0.0.1 ", primary.port))
	testenv.Eventually(t, "a read", func() bool { _, err := st.Get(t.Context(), "s", "k"); return err == nil })
	wantCount(t, st, 1)
}

func TestUnsafeServersAreRefused(t *testing.T) {
	t.Parallel()
	const blocked = "rename-command CONFIG \"\"\n"
	for config, remedy := range map[string]string{
		blocked + "appendonly no":                          "set appendonly yes",
		blocked + durable + "maxmemory-policy allkeys-lru": "set maxmemory-policy noeviction",
		"appendonly yes\nappendfsync no":                   "set appendfsync always",
		blocked + "appendonly yes\nappendfsync no":         "set appendfsync always",
	} {
		url := "redis://" + start(t, config).addr
		_, err := redisstore.Open(t.Context(), url+"?wait_timeout=200ms")
		wantError(t, err, remedy)
		open(t, url+"?durability=none")
	}
	open(t, "redis://"+start(t, blocked+"appendonly yes\nappendfsync everysec").addr)
}

func TestFailedCommitWritesNothing(t *testing.T) {
	t.Parallel()
	ctx, node := t.Context(), start(t, durable)
	st := open(t, "redis://"+node.addr)
	must(t, st.Commit(ctx, "s", create("a")))
	bad := create("b")
	bad.Adds = append(bad.Adds, store.Add{Key: "a", Delta: 1})
	wantError(t, st.Commit(ctx, "s", bad), "not a counter")
	must(t, node.ConfigSet(ctx, "maxmemory", "1").Err())
	wantError(t, st.Commit(ctx, "s", create("b")), "raise maxmemory")
	wantCount(t, st, 1)
	shrink := create("b")
	shrink.Deletes = []string{"a", "c"}
	must(t, open(t, "redis://"+node.addr).Commit(ctx, "s", shrink))
	wantCount(t, st, 2)
}

// cutter ends a connection in place of the commit script's reply.
type cutter struct {
	net.Conn
	armed *atomic.Bool
}

func (c cutter) Write(p []byte) (int, error) {
	if strings.HasPrefix(string(p), ":1\r\n") && c.armed.CompareAndSwap(true, false) {
		return 0, io.EOF
	}
	return c.Conn.Write(p)
}

func TestLostReplyIsNotResent(t *testing.T) {
	t.Parallel()
	node := start(t, durable)
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer proxy.Close()
	var armed atomic.Bool
	go func() {
		for {
			down, err := proxy.Accept()
			if err != nil {
				return
			}
			if up, err := net.Dial("tcp", node.addr); err == nil {
				go func() { _, _ = io.Copy(up, down); up.Close() }()
				go func() { _, _ = io.Copy(cutter{down, &armed}, up); down.Close() }()
			}
		}
	}()
	// By default this client sends a command again after a lost reply.
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr().String()})
	defer client.Close()
	st, err := redisstore.New(t.Context(), client, redisstore.Options{})
	must(t, err)
	armed.Store(true)
	wantError(t, st.Commit(t.Context(), "s", store.Commit{Adds: []store.Add{{Key: "n", Delta: 1}}}), "EOF")
	wantCount(t, st, 1)
}

func TestBadURLs(t *testing.T) {
	for rest, want := range map[string]string{
		"":                         "name a host",
		"127.0.0.1:1/x":            "database number",
		"127.0.0.1:1,127.0.0.1:2":  "cluster=true or sentinel",
		"127.0.0.1:1?durabilty=no": "unknown key",
		"127.0.0.1:1?prefix={a}":   "brace",
	} {
		_, err := redisstore.Open(t.Context(), "redis://:hunter2@"+rest)
		wantError(t, err, want)
	}
}
