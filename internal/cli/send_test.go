package cli

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

// topic starts a Kafka in the process, and returns the URL of its topic.
func (s *shell) topic(partitions int32) string {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, "orders"))
	s.must(err)
	s.t.Cleanup(cluster.Close)
	return "kafka://" + cluster.ListenAddrs()[0] + "/orders"
}

func (s *shell) browse(url string) (pairs []string) {
	s.must(connect.Browse(s.ctx, url, func(m *transport.Message) error {
		pairs = append(pairs, fmt.Sprintf("%s=%s", m.Key, m.Body))
		return nil
	}))
	return pairs
}

func (s *shell) topicHas(url string, want ...string) {
	s.t.Helper()
	if got := s.browse(url); !reflect.DeepEqual(got, want) {
		s.t.Errorf("the topic has %q, want %q", got, want)
	}
}

func TestSend(t *testing.T) {
	s := newShell(t)
	url := s.topic(1)
	const bad = `{"key":"a","body":1}` + "\n" + `{"key":"a","body":secret` + "\n"
	s.exits(exitFailure, "send", "--to", url, s.file("bad", bad)).has("sent 0 messages", "line 2").lacks("secret")
	s.exits(exitFailure, "send", "--to", url, s.file("cr", "one\rtwo\r")).has("sent 0 messages", "carriage return")
	s.piping(bad).exits(exitFailure, "send", "--to", url).has("sent 1 message,", "line 2")
	s.ok("send", "--to", url, s.file("good", "\ufeff{\"key\":\"b\",\"body\":{\"n\":2}}\r\n\r\n")).has("Sent 1 message.")
	if r := s.piping("x\ny").rows("send", "--to", url)[0]; r.Sent != 2 {
		t.Errorf("sent %d", r.Sent)
	}
	s.topicHas(url, "a=1", `b={"n":2}`, "=x", "=y")
	s.piping("z\n"+strings.Repeat("z", 2<<20)).exits(exitFailure, "send", "--to", url).has("sent 1 message,", "message 2 was not confirmed")
	s.piping("z").exits(exitFailure, "send", "--to", url+"-typo").has("sent 0 messages", "orders-typo")
}

func TestSendFollowsAnOpenPipeUntilInterrupted(t *testing.T) {
	s := newShell(t)
	url := s.topic(1)
	ctx, interrupt := context.WithCancel(s.ctx)
	defer interrupt()
	r, w := io.Pipe()
	defer w.Close()
	a, code := s.app(), make(chan int)
	a.stdin = r
	go func() { code <- a.main(ctx, []string{"send", "--to", url}) }()
	_, err := io.WriteString(w, "first\n")
	s.must(err)
	testenv.Eventually(t, "the line is sent", func() bool { return len(s.browse(url)) == 1 })
	interrupt()
	if got := <-code; got != exitInterrupted {
		t.Errorf("exit code %d: %s", got, a.stderr)
	}
}

func TestRepublishThenImportFromATopic(t *testing.T) {
	s := newShell(t)
	url := s.topic(1)
	s.fill("billing", 2)
	s.exits(exitFailure, "replay", "--all", "--to", url+"-typo", "--yes")
	s.ok("replay", "--key", "key-1", "--to", url, "--yes").has("Published 3 messages")
	s.lists(3)
	s.ok("import", "--from", url, "--dry-run").has("Would import 3 of 3")
	s.lists(3)
	s.ok("import", "--from", url).has("Imported 3 of 3")
	s.lists(3, "--state", "archived")
	s.topicHas(url, `key-1={"line":1,"n":0}`, `key-1={"line":1,"n":1}`, `key-1={"line":1,"n":2}`)
}
