// Package examples_test builds each example, and runs it on real servers.
package examples_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

var bin string

// build runs at most once, and not at all if every test is skipped.
var build = sync.OnceValue(func() error {
	out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", bin, "./...", "github.com/bezoar-go/bezoar/cmd/bezoar").CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
})

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "bezoar-examples"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(bin)
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process is a running example.
type process struct {
	*exec.Cmd
	t      *testing.T
	output string
}

func start(t *testing.T, env []string, program string, args ...string) *process {
	t.Helper()
	began := time.Now()
	must(t, build())
	if waited := time.Since(began); waited > time.Second {
		t.Logf("building the examples took %v", waited.Round(time.Second))
	}
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	must(t, err)
	defer output.Close()
	p := &process{exec.Command(filepath.Join(bin, program), args...), t, output.Name()}
	p.Env, p.Stdout, p.Stderr = append(os.Environ(), env...), output, output
	must(t, p.Start())
	t.Cleanup(func() {
		if p.kill(); t.Failed() {
			t.Logf("%s said:\n%s", program, p.said())
		}
	})
	return p
}

func (p *process) said() string {
	text, err := os.ReadFile(p.output)
	must(p.t, err)
	return string(text)
}

// printed returns the rest of each line that begins with prefix, sorted.
func (p *process) printed(prefix string) (all []string) {
	for line := range strings.Lines(p.said()) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			all = append(all, strings.TrimSpace(rest))
		}
	}
	slices.Sort(all)
	return all
}

func (p *process) kill() {
	_ = p.Process.Kill() // it may have ended
	_ = p.Wait()
}

// stop requires a clean exit on SIGTERM.
func (p *process) stop() {
	p.t.Helper()
	must(p.t, p.Process.Signal(syscall.SIGTERM))
	must(p.t, p.Wait())
}

// await polls until get's result prints as want.
func await[T any](t *testing.T, what, want string, get func() T) {
	t.Helper()
	var got string
	defer func() {
		if got != want {
			t.Logf("%s: got %s", what, got)
		}
	}()
	testenv.Eventually(t, what+" to be "+want, func() bool {
		got = fmt.Sprint(get())
		return got == want
	})
}

// topic creates one and returns its URL.
func topic(t *testing.T, name string) string {
	t.Helper()
	brokers := testenv.Kafka(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...))
	must(t, err)
	admin := kadm.NewClient(client)
	t.Cleanup(func() {
		_, _ = admin.DeleteTopic(context.Background(), name)
		client.Close()
	})
	_, err = admin.CreateTopic(t.Context(), 2, -1, nil, name)
	must(t, err)
	testenv.Eventually(t, "the topic to be served", func() bool {
		ends, err := admin.ListEndOffsets(t.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == 2
	})
	return "kafka://" + brokers + "/" + name
}

func send(t *testing.T, url string, messages ...*core.Message) {
	t.Helper()
	sink, err := connect.Sink(t.Context(), url)
	must(t, err)
	defer sink.Close(t.Context())
	must(t, sink.Send(t.Context(), messages...))
}

// orders are acme's three, of which the second is poison, and one of globex.
func orders() []*core.Message {
	order := func(customer string, n, cents int) *core.Message {
		return &core.Message{Key: []byte(customer), Body: fmt.Appendf(nil, `{"id":"%s-%d","cents":%d}`, customer, n, cents)}
	}
	return []*core.Message{order("acme", 1, 100), order("acme", 2, -5), order("acme", 3, 300), order("globex", 1, 400)}
}

// operator looks after one consumer name.
type operator struct {
	t           *testing.T
	store, name string
	admin       *quarantine.Consumer
}

func operate(t *testing.T, storeURL, name string) operator {
	t.Helper()
	st, err := connect.Store(t.Context(), storeURL)
	must(t, err)
	t.Cleanup(func() { st.Close() })
	admin, err := quarantine.NewAdmin(st, "test").Create(t.Context(), name)
	must(t, err)
	return operator{t, storeURL, name, admin}
}

// awaitHeld takes the classes of the quarantined messages, sorted, and the
// number of other messages in the store.
func (o operator) awaitHeld(classes string, waiting int) {
	o.t.Helper()
	await(o.t, "what "+o.name+" holds", fmt.Sprintf("[%s] %d", classes, waiting), func() string {
		page, err := o.admin.List(o.t.Context(), quarantine.Filter{}, "", 1000)
		must(o.t, err)
		var found []core.Class
		for _, r := range page.Records {
			if r.State == park.Quarantined {
				found = append(found, r.Failure.Class)
			}
		}
		slices.Sort(found)
		return fmt.Sprintf("%v %d%s", found, len(page.Records)-len(found), page.Next)
	})
}

// bezoar runs a command that changes what is held.
func (o operator) bezoar(args ...string) {
	o.t.Helper()
	must(o.t, start(o.t, nil, "bezoar", append(args, "--yes", "--store", o.store, "--name", o.name)...).Wait())
}
