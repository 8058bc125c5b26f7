package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// bench prepares each subject's backlog, starts its process and checks its result.
type bench struct {
	*options
	// backlogs are the Kafka topics that subjects share, and shared removes them.
	backlogs map[workload]string
	shared   cleanup
	// built has the outcome of each Java peer's build.
	built map[string]error
}

// A broker is the harness's own connection to a server.
type broker interface {
	create(ctx context.Context, j *job, name string) error
	load(ctx context.Context, w workload, name string) error
	depth(ctx context.Context, name string) (int64, error)
	remove(ctx context.Context, name string) error
	close()
}

type cleanup []func(context.Context) error

func (c *cleanup) add(f func(context.Context) error) { *c = append(*c, f) }

func (c *cleanup) undo() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	for _, f := range slices.Backward(*c) {
		if err := f(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "bench: cleaning up:", err)
		}
	}
}

func newName() string { return "bench_" + strings.ToLower(rand.Text()[:12]) }

func address(server string) (string, error) {
	variable := "BEZOAR_TEST_" + strings.ToUpper(server)
	if value := os.Getenv(variable); value != "" {
		return value, nil
	}
	return "", fmt.Errorf("%s is not set; use make bench, or see docs/testing.md", variable)
}

func (b *bench) newJob(sc scenario, s subject) *job {
	j := sc.job
	for _, edit := range s.edits {
		edit(&j)
	}
	j.Name, j.Runner, j.Warm, j.Time = newName(), s.runner, b.warm, b.time
	scaled := func(n, least int) int { return max(int(float64(n)*b.scale), min(n, least)) }
	j.Messages, j.Partitions = scaled(j.Messages, 20), min(j.Partitions, scaled(j.Partitions, 6))
	if j.Held.Lines > 1 {
		j.Held.Lines = scaled(j.Held.Lines, 2)
	} else {
		j.Held.PerLine = scaled(j.Held.PerLine, 2)
	}
	if j.Pace > 0 {
		// A percentile needs more samples than a rate, and the supply must outlast them.
		j.Time *= 2
		j.Messages = 2 * j.Pace * int((patience + j.Warm + j.Time).Seconds())
	}
	if b.profiles != "" {
		j.Profile = filepath.Join(b.profiles, strings.ReplaceAll(sc.name+"."+s.name, "/", "-")+".prof")
	}
	return &j
}

func (b *bench) measure(ctx context.Context, sc scenario, s subject) row {
	r := row{subject: s, job: b.newJob(sc, s)}
	var own cleanup
	defer own.undo()
	br, err := b.prepare(ctx, r.job, &own)
	if err == nil {
		r.result, err = b.launch(ctx, r.job, br)
	}
	r.err = err
	return r
}

func dial(j *job) (_ broker, err error) {
	server, open := onKafka, dialKafka
	switch j.Place {
	case onRabbit:
		server, open = onRabbit, dialRabbit
	case onSQS:
		server, open = onSQS, dialSQS
	}
	if j.Server, err = address(string(server)); err != nil {
		return nil, err
	}
	return open(j.Server)
}

// prepare creates and fills what the job reads, and puts the names into it.
func (b *bench) prepare(ctx context.Context, j *job, own *cleanup) (broker, error) {
	br, err := dial(j)
	if err != nil {
		return nil, err
	}
	// Reading a log leaves it as it was, so subjects share one.
	shares, topics := j.Place == onKafka && j.Pace == 0, own
	if shares {
		topics = &b.shared
	}
	topics.add(func(context.Context) error { br.close(); return nil })
	create := func(name string, undo *cleanup) error {
		if err := br.create(ctx, j, name); err != nil {
			return fmt.Errorf("create %s: %w", name, err)
		}
		undo.add(func(ctx context.Context) error { return br.remove(ctx, name) })
		return nil
	}

	if j.Topic = b.backlogs[j.workload]; j.Topic == "" {
		j.Topic = newName()
		err = create(j.Topic, topics)
		if err == nil && j.Pace == 0 && j.Place != onStore {
			err = br.load(ctx, j.workload, j.Topic)
		}
		if err == nil && shares {
			b.backlogs[j.workload] = j.Topic
		}
	}
	if err == nil && j.hasPoison() {
		j.DLQ = newName()
		err = create(j.DLQ, own)
	}
	if _, isJava := javaClass(j.Runner); err == nil && j.hasPoison() && isJava {
		err = create(j.DLQ+warmSuffix, own)
	} else if err == nil && !isJava {
		err = prepareStore(ctx, j, own)
	}
	return br, err
}

func (b *bench) command(ctx context.Context, j *job) (*exec.Cmd, error) {
	if class, ok := javaClass(j.Runner); ok {
		return b.javaCommand(ctx, class, j)
	}
	self, err := os.Executable()
	if err == nil && b.profiles != "" {
		err = os.MkdirAll(b.profiles, 0o755)
	}
	encoded, encodeErr := json.Marshal(j)
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), jobVariable+"="+string(encoded))
	return cmd, cmp.Or(err, encodeErr)
}

func (b *bench) launch(ctx context.Context, j *job, br broker) (r result, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd, err := b.command(ctx, j)
	if err != nil {
		return r, err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return r, err
	}
	if err := cmd.Start(); err != nil {
		return r, err
	}
	sent := make(chan error, 1)
	if j.Pace > 0 {
		go func() { sent <- br.load(ctx, j.workload, j.Topic) }()
	} else {
		sent <- nil
	}

	if err = json.NewDecoder(stdout).Decode(&r); err == nil && r.Poison > 0 {
		err = eventually(ctx, func() error {
			n, err := br.depth(ctx, j.DLQ)
			if err == nil && n < r.Poison {
				return fmt.Errorf("the DLQ has %d of %d poison messages", n, r.Poison)
			}
			return err
		})
	}
	stdin.Close()
	if exit := cmd.Wait(); exit != nil {
		err = fmt.Errorf("%w: %s", exit, bytes.TrimSpace(stderr.Bytes()[max(0, stderr.Len()-2000):]))
	}
	cancel()
	if sendErr := <-sent; !errors.Is(sendErr, context.Canceled) {
		err = cmp.Or(sendErr, err)
	}
	return r, err
}

// eventually returns check's last error if it does not pass in time.
func eventually(ctx context.Context, check func() error) error {
	for deadline := time.Now().Add(patience / 3); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
