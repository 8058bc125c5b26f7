package crossbroker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/quarantine"
)

const (
	sourceVariable = "BEZOAR_TEST_CHILD_SOURCE"
	dlqVariable    = "BEZOAR_TEST_CHILD_DLQ"
	killer         = "c1"
	saysDying      = "dying"
)

// consumeWithoutStore is the child's whole life. It prints what it has handled,
// and stops when its standard input ends.
func consumeWithoutStore() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	src, errSource := connect.Source(ctx, os.Getenv(sourceVariable))
	dlq, errDLQ := connect.Sink(ctx, os.Getenv(dlqVariable))
	if err := errors.Join(errSource, errDLQ); err != nil {
		panic(err)
	}
	c, err := core.New(core.Config{Name: "billing", Source: src, DLQ: dlq, OnPoison: core.Skip}, func(_ context.Context, m *core.Message) error {
		if string(m.Body) == killer {
			fmt.Println(saysDying)
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
			select {}
		}
		time.Sleep(50 * time.Millisecond) // Keeps neighbours running when the killer strikes.
		fmt.Println(string(m.Body))
		return nil
	})
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		panic(err)
	}
}

func TestKillerConvictedWithoutStore(t *testing.T) {
	t.Parallel()
	// These mostly wait, so they are not left to -parallel, which counts cores.
	var cases sync.WaitGroup
	for _, c := range []struct {
		name, keys string
		create     broker
	}{
		{"RabbitMQ", "", quorumQueue("")},
		{"SQS", "&visibility=3s", sqsQueue("")},
		{"SQSFIFO", "&visibility=3s", sqsQueue(".fifo")},
	} {
		cases.Go(func() {
			t.Run(c.name, func(t *testing.T) {
				queue, dlq := c.create(t), c.create(t)
				queue.source += c.keys
				convict(t, queue, dlq)
			})
		})
	}
	cases.Wait()
}

func convict(t *testing.T, queue, dlq destination) {
	const sent, maxDeaths = "a1 b1 c1 d1 e1 a2 b2 c2 d2 e2", 4
	queue.send(t, sent)
	var handled, copied journal
	copies := dlq.open(t)
	accounted := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		ds, _ := copies.Fetch(ctx, 10) // It mostly times out.
		for _, d := range ds {
			class, _ := d.Header(quarantine.HeaderFailureClass)
			copied.add(string(d.Body) + " as " + string(class))
			copies.Ack(d)
		}
		return len(handled.with(""))+len(copied.with("")) >= len(strings.Fields(sent))
	}
	deaths := 0
	for ; live(t, queue, dlq, &handled, accounted); deaths++ {
		if deaths == maxDeaths {
			t.Fatalf("one message has killed more than %d processes", maxDeaths)
		}
	}
	accounted()
	if got, want := copied.with(""), []string{killer + " as crash"}; !slices.Equal(got, want) || deaths == 0 {
		t.Fatalf("after %d deaths the DLQ has %q, want %q", deaths, got, want)
	}
}

// live runs a child until the killer ends it, or until done.
func live(t *testing.T, queue, dlq destination, handled *journal, done func() bool) (killed bool) {
	binary, err := os.Executable()
	must(t, err)
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), binary)
	cmd.Env, cmd.Stderr = append(os.Environ(), sourceVariable+"="+queue.source, dlqVariable+"="+dlq.sink), &log
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	running, exited := context.WithCancel(context.Background())
	go func() {
		defer exited()
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if lines.Text() == saysDying {
				killed = true
			} else {
				handled.add(lines.Text())
			}
		}
	}()
	testenv.Eventually(t, "a death, or every message to be handled or copied", func() bool { return done() || running.Err() != nil })
	_ = stdin.Close()
	<-running.Done()
	if err := cmd.Wait(); err != nil && !killed {
		t.Fatalf("the child failed: %v\n%s", err, &log)
	}
	return killed
}
