package conformance

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

// death is a way to end the process that no recover can stop.
type death string

const (
	bySignal   death = "signal"
	byExit     death = "exit"
	byOverflow death = "overflow"
	byPanic    death = "panic"
)

const (
	childVariable = "BEZOAR_CONFORMANCE_CHILD"
	// A child reports on its standard output, in lines that start with these.
	saysHandled = "conformance: handled "
	saysDying   = "conformance: dying"
)

// childOrders is the value of childVariable.
type childOrders struct {
	Name, Dir string
	Death     death
}

// serveAsChild does nothing in the test's own process. In a child it consumes
// until it is killed or its standard input ends, and does not return.
func serveAsChild(t *testing.T, h Harness) {
	text := os.Getenv(childVariable)
	if text == "" {
		return
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	var orders childOrders
	if err := json.Unmarshal([]byte(text), &orders); err != nil {
		t.Fatalf("%s is the suite's own variable: %v", childVariable, err)
	}
	st, err := h.openStore(ctx, orders.Dir)
	if err != nil {
		t.Fatalf("open the store: %v", err)
	}
	defer st.Close()
	cfg := core.Config{Name: orders.Name, Store: st, Logger: slog.New(slog.NewTextHandler(os.Stdout, nil))}
	err = h.consume(ctx, orders.Name, cfg, func(_ context.Context, m *core.Message) error {
		if string(m.Body) == killer {
			fmt.Println(saysDying)
			orders.Death.strike()
		}
		time.Sleep(neighbourTime)
		fmt.Println(saysHandled + string(m.Body))
		return nil
	})
	if err != nil {
		t.Fatalf("run the consumer: %v", err)
	}
	t.Skip("this was a child process")
}

func (d death) strike() {
	switch d {
	case bySignal:
		if self, err := os.FindProcess(os.Getpid()); err == nil {
			_ = self.Kill()
		}
	case byExit:
		os.Exit(3)
	case byOverflow:
		debug.SetMaxStack(4 << 20)
		fmt.Println(recurse(1))
	case byPanic:
		go panic("a goroutine that the handler started has panicked")
	}
	time.Sleep(patience)
}

func recurse(depth int) int {
	if depth == 0 {
		return 0
	}
	return recurse(depth+1) + 1
}

// child is the parent's view of a consumer in another process.
type child struct {
	process
	p      *probe
	stdin  io.Closer
	struck bool // it met the killer; read only once it has exited
}

func (p *probe) spawn(how death) life {
	binary, err := os.Executable()
	p.must(err, "find the test binary")
	orders, err := json.Marshal(childOrders{p.name, p.dir, how})
	p.must(err, "encode the child's orders")
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(p.t.Name()), "/", "$/^") + "$"

	c := &child{p: p, done: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancel(p.ctx)
	cmd := exec.CommandContext(c.ctx, binary, "-test.run="+only)
	cmd.Env = append(os.Environ(), childVariable+"="+string(orders))
	c.stdin, err = cmd.StdinPipe()
	p.must(err, "start a child")
	out, err := cmd.StdoutPipe()
	p.must(err, "start a child")
	cmd.Stderr = cmd.Stdout
	p.must(cmd.Start(), "start a child")
	go func() {
		defer close(c.done)
		c.listen(bufio.NewReader(out))
		c.err = cmd.Wait()
	}()
	p.cleanup(func() {
		c.cancel()
		<-c.done
	})
	return c
}

func (c *child) listen(out *bufio.Reader) {
	for {
		line, err := out.ReadString('\n')
		if err != nil {
			return
		}
		// A crash's trace can be cut by a report, which is written whole.
		if _, label, ok := strings.Cut(line, saysHandled); ok {
			c.p.succeed(strings.TrimSpace(label))
		} else if c.struck = c.struck || strings.Contains(line, saysDying); !c.struck {
			_, _ = c.p.Write([]byte(line))
		}
	}
}

func (c *child) died() bool {
	if !c.exited() {
		return false
	}
	c.p.require(c.struck, "the child process ended (%v) before it met the killer: the harness must reach the same destination and store from a child, which runs the same test function", c.err)
	return true
}

func (c *child) stop() {
	_ = c.stdin.Close()
	c.p.until(c.exited, "the child process has not stopped: Fetch, Flush and Close must return when their context ends")
	c.p.require(c.struck || c.err == nil, "the child process failed while stopping: %v", c.err)
}
