// Package testenv tells tests where the real servers and programs are.
//
// A test that asks for something absent is skipped, so plain `go test ./...`
// needs only Go. With BEZOAR_TEST_REQUIRE=1, which `make test` sets, it fails
// instead. The package imports only the standard library, so that using it
// never compiles a broker's client into another driver's tests.
package testenv

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

const (
	// patience is long because it only ever delays a failing test.
	patience     = 90 * time.Second
	pollInterval = 20 * time.Millisecond
)

// Kafka returns the comma-separated host:port list in BEZOAR_TEST_KAFKA.
func Kafka(t testing.TB) string {
	t.Helper()
	return server(t, "Kafka", "BEZOAR_TEST_KAFKA", "127.0.0.1:9092")
}

// Redis returns the URL in BEZOAR_TEST_REDIS.
func Redis(t testing.TB) string {
	t.Helper()
	return server(t, "Redis", "BEZOAR_TEST_REDIS", "redis://127.0.0.1:6379")
}

// RabbitMQ returns the AMQP URL, which has no query, in BEZOAR_TEST_RABBITMQ.
func RabbitMQ(t testing.TB) string {
	t.Helper()
	return server(t, "RabbitMQ", "BEZOAR_TEST_RABBITMQ", "amqp://guest:guest@127.0.0.1:5672/")
}

// Postgres returns the URL, which may have a query, in BEZOAR_TEST_POSTGRES.
func Postgres(t testing.TB) string {
	t.Helper()
	return server(t, "PostgreSQL", "BEZOAR_TEST_POSTGRES", "postgres://postgres@127.0.0.1:5432/postgres")
}

// SQS returns the endpoint URL in BEZOAR_TEST_SQS.
func SQS(t testing.TB) string {
	t.Helper()
	return server(t, "SQS", "BEZOAR_TEST_SQS", "http://127.0.0.1:5000")
}

func server(t testing.TB, name, variable, example string) string {
	t.Helper()
	address := strings.TrimSpace(os.Getenv(variable))
	if address == "" {
		missing(t, fmt.Sprintf("needs %s: run `make test`, or set %s (for example to %s)", name, variable, example))
	}
	return address
}

// Program returns the absolute path of an installed program, looking first in
// the directories of the path list BEZOAR_TEST_BIN and then in PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, dir := range filepath.SplitList(os.Getenv("BEZOAR_TEST_BIN")) {
		// A relative entry would mean something else in each package's directory.
		if !filepath.IsAbs(dir) {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		missing(t, fmt.Sprintf("needs the program %s: install it (see docs/testing.md) in PATH or in a directory listed in BEZOAR_TEST_BIN", name))
	}
	return path
}

func missing(t testing.TB, message string) {
	t.Helper()
	if os.Getenv("BEZOAR_TEST_REQUIRE") == "1" {
		t.Fatal(message)
	}
	t.Skip(message)
}

var unsafeRun = regexp.MustCompile(`[^a-z0-9]+`)

// Name returns a new name on each call that is valid, unquoted, as a topic,
// queue, group or schema: at most 36 lower-case letters, digits and
// underscores, starting with a letter. That leaves room for a suffix within
// PostgreSQL's 63 bytes.
func Name(t testing.TB) string {
	hint := unsafeRun.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "_")
	return "t_" + hint[:min(len(hint), 21)] + "_" + strings.ToLower(rand.Text()[:12])
}

// FreePort returns a TCP port that was free on 127.0.0.1 a moment ago.
func FreePort(t testing.TB) int {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatalf("find a free port: %v", err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// Eventually polls done until it returns true. After 90 seconds it fails the
// test, saying what it was waiting for. Call it from the test's goroutine.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for: %s", patience, what)
		}
		time.Sleep(pollInterval)
	}
}
