package testenv_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/internal/testenv"
)

// recorder keeps a skip or failure instead of passing it to the real test.
type recorder struct {
	testing.TB
	result string
}

func (r *recorder) Skip(args ...any)  { r.end("skip: " + fmt.Sprint(args...)) }
func (r *recorder) Fatal(args ...any) { r.end("fail: " + fmt.Sprint(args...)) }

func (r *recorder) end(result string) {
	r.result = result
	runtime.Goexit()
}

func outcome(t *testing.T, lookup func(testing.TB) string) string {
	r := &recorder{TB: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.result = lookup(r)
	}()
	<-done
	return r.result
}

func wantMissing(t *testing.T, name string, lookup func(testing.TB) string) {
	t.Helper()
	for require, prefix := range map[string]string{"": "skip: ", "1": "fail: "} {
		t.Setenv("BEZOAR_TEST_REQUIRE", require)
		if got := outcome(t, lookup); !strings.HasPrefix(got, prefix) || !strings.Contains(got, name) {
			t.Errorf("with BEZOAR_TEST_REQUIRE=%q got %q, want %q naming %s", require, got, prefix, name)
		}
	}
}

func TestServers(t *testing.T) {
	for variable, lookup := range map[string]func(testing.TB) string{
		"BEZOAR_TEST_KAFKA":    testenv.Kafka,
		"BEZOAR_TEST_REDIS":    testenv.Redis,
		"BEZOAR_TEST_RABBITMQ": testenv.RabbitMQ,
		"BEZOAR_TEST_POSTGRES": testenv.Postgres,
		"BEZOAR_TEST_SQS":      testenv.SQS,
	} {
		t.Setenv(variable, "address")
		if got := outcome(t, lookup); got != "address" {
			t.Errorf("%s gave %q, want its value", variable, got)
		}
		t.Setenv(variable, "")
		wantMissing(t, variable, lookup)
	}
}

func TestProgramPrefersTestBinToPath(t *testing.T) {
	inBin, inPath := filepath.Join(t.TempDir(), "tool.exe"), filepath.Join(t.TempDir(), "tool.exe")
	t.Setenv("BEZOAR_TEST_BIN", t.TempDir()+string(filepath.ListSeparator)+filepath.Dir(inBin))
	t.Setenv("PATH", filepath.Dir(inPath))
	lookup := func(t testing.TB) string { return testenv.Program(t, "tool.exe") }

	wantMissing(t, "tool.exe", lookup)
	for _, want := range []string{inPath, inBin} {
		if err := os.WriteFile(want, nil, 0o700); err != nil {
			t.Fatal(err)
		}
		if got := outcome(t, lookup); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestName(t *testing.T) {
	safe := regexp.MustCompile(`^[a-z][a-z0-9_]{0,35}$`)
	t.Run("Ünsafe.and/Very-"+strings.Repeat("long", 30), func(t *testing.T) {
		if a, b := testenv.Name(t), testenv.Name(t); a == b || !safe.MatchString(a) {
			t.Errorf("got %q and %q, want distinct names that match %v", a, b, safe)
		}
	})
}

func TestFreePortIsLeftFree(t *testing.T) {
	// Another process can take any one port, so one success is the proof.
	testenv.Eventually(t, "a port that can be bound", func() bool {
		port := testenv.FreePort(t)
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
		return err == nil && listener.Close() == nil && port != 0
	})
}

func TestEventuallyPollsUntilTrue(t *testing.T) {
	calls := 0
	testenv.Eventually(t, "the third call", func() bool { calls++; return calls == 3 })
	if calls != 3 {
		t.Errorf("polled %d times, want 3", calls)
	}
}
