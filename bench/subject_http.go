package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/bezoar-go/bezoar/internal/cli"
)

// service serves the meter on loopback, for as long as the process lives.
func service(m *meter) string {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil || len(body) != m.job.Size || m.handle(body) != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	})).URL
}

// runCommand is `bezoar run --http`.
func runCommand(ctx context.Context, j *job, m *meter) error {
	args := []string{
		"run", "--from", j.sourceURL(), "--store", j.Store, "--name", j.Name,
		"--concurrency", fmt.Sprint(j.Concurrency), "--http", service(m),
	}
	return fmt.Errorf("bezoar run exited with %d", cli.Main(ctx, args, new(bytes.Buffer), os.Stderr, os.Stderr))
}

// runHTTPClient posts the same messages from memory, in no order.
func runHTTPClient(ctx context.Context, j *job, m *meter) error {
	m.anyOrder = true
	url, bodies := service(m), make(chan []byte, 1024)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: j.Concurrency}}
	group, ctx := errgroup.WithContext(ctx)
	for range j.Concurrency {
		group.Go(func() error {
			for body := range bodies {
				resp, err := client.Post(url, "application/json", bytes.NewReader(body))
				if err != nil {
					return err
				}
				resp.Body.Close()
			}
			return nil
		})
	}
	for msg := range j.messages() {
		select {
		case bodies <- msg.Body:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	close(bodies)
	return group.Wait()
}
