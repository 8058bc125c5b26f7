package cli

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/holdtest"
)

// consoleStore returns the URL of a SQLite store in which "billing" holds messages.
func consoleStore(t testing.TB, spec holdtest.Spec) string {
	address := "sqlite:" + filepath.Join(t.TempDir(), "store.db")
	st, err := connect.Store(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	if _, err := holdtest.Fill(t.Context(), st, "billing", spec); err != nil {
		t.Fatal(err)
	}
	return address
}

// startConsole runs the command on a free port until the test ends, and returns
// the link that it printed.
func startConsole(t testing.TB, env map[string]string, args ...string) string {
	printed, stdout := io.Pipe()
	var stderr strings.Builder
	a := &app{stdout: stdout, stderr: &stderr, getenv: func(name string) string { return env[name] }}
	exit := make(chan int)
	go func() {
		code := a.main(t.Context(), append([]string{"console", "--listen", "127.0.0.1:0"}, args...))
		stdout.Close()
		exit <- code
	}()
	t.Cleanup(func() {
		if code := <-exit; code != exitOK {
			t.Errorf("exit code %d: %s", code, &stderr)
		}
	})
	link, err := bufio.NewReader(printed).ReadString('\n')
	if err != nil {
		t.Fatal("the console printed no link")
	}
	return strings.TrimSpace(link)
}

func consoleGet(t testing.TB, client *http.Client, address string, status int, headers ...string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	reply, err := client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status {
		t.Fatalf("%s: status %d, want %d (%v)", address, reply.StatusCode, status, err)
	}
	return string(page)
}

func consoleClient() *http.Client {
	jar, _ := cookiejar.New(nil) // it never fails
	return &http.Client{Jar: jar}
}

func TestConsolePrintsALinkThatSignsIn(t *testing.T) {
	t.Parallel()
	link, client := startConsole(t, nil, "--store", consoleStore(t, holdtest.Spec{Lines: 3})), consoleClient()
	bare, _, _ := strings.Cut(link, "?")
	consoleGet(t, client, bare, http.StatusUnauthorized)
	if page := consoleGet(t, client, link, http.StatusOK); !strings.Contains(page, "bug number 0") {
		t.Errorf("the overview lacks the failures: %s", page)
	}
	if listen := new(app).consoleCommand().Flag("listen").DefValue; !strings.HasPrefix(listen, "127.0.0.1:") {
		t.Errorf("the default address is %s", listen)
	}
}

func TestConsoleTakesTokensAndAProxy(t *testing.T) {
	t.Parallel()
	const operator, viewer = "operator-token-for-tests", "viewer-token-for-tests"
	file := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(file, []byte("\ufeff"+operator+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	link := startConsole(t, map[string]string{consoleViewerTokenVariable: viewer}, "--store", consoleStore(t, holdtest.Spec{}),
		"--token-file", file, "--trusted-proxy", "127.0.0.1", "--user-header", "User", "--role-header", "Role", "--operator-role", "on-call")
	if strings.Contains(link, "token") {
		t.Errorf("a token that was given is printed: %s", link)
	}
	for token, role := range map[string]string{operator: ">operator<", viewer: ">viewer<"} {
		page := consoleGet(t, consoleClient(), link, http.StatusOK, "Authorization", "Bearer "+token, "User", "user-7", "Role", "on-call")
		if !strings.Contains(page, "user-7") || !strings.Contains(page, role) {
			t.Errorf("want user-7 as %s: %s", role, page)
		}
	}
}

func TestConsoleRefusesBadOptions(t *testing.T) {
	t.Parallel()
	address := consoleStore(t, holdtest.Spec{})
	for _, c := range []struct{ args, token, want string }{
		{"--trusted-proxy localhost", "", "want an IP address"},
		{"--trusted-proxy 0.0.0.0/0", "", "anybody could claim"},
		{"--user-header User", "", "need --trusted-proxy"},
		{"--token-file " + os.DevNull, "", "is empty"},
		{"", "short", "want at least 16"},
	} {
		// An option that is wrongly accepted ends in a served console, not in a hang.
		ctx, cancel := context.WithCancel(t.Context())
		var stderr strings.Builder
		a := &app{stdout: cancelOnWrite(cancel), stderr: &stderr, getenv: func(name string) string { return map[string]string{consoleTokenVariable: c.token}[name] }}
		code := a.main(ctx, append([]string{"console", "--listen", "127.0.0.1:0", "--store", address}, strings.Fields(c.args)...))
		if cancel(); code != exitUsage || !strings.Contains(stderr.String(), c.want) {
			t.Errorf("%q: exit code %d and %q, want %q", c.args, code, &stderr, c.want)
		}
	}
}

type cancelOnWrite context.CancelFunc

func (cancel cancelOnWrite) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}

// consolePages signs in to a console over a filled store, and returns each
// page's address by name.
func consolePages(t testing.TB, lines int) (*http.Client, map[string]string) {
	link, client := startConsole(t, nil, "--store", consoleStore(t, holdtest.Spec{Lines: lines, PerLine: 4, Groups: 20})), consoleClient()
	base, _, _ := strings.Cut(link, "?")
	_, record, _ := strings.Cut(consoleGet(t, client, link, http.StatusOK), `href="record?name=billing&amp;id=`)
	record, _, _ = strings.Cut(record, `"`)
	records := base + "records?name=billing"
	return client, map[string]string{
		"overview": base + "?period=24h", "groups": base + "groups?name=billing", "audit": base + "audit?name=billing",
		"records": records, "parked": records + "&state=parked", "no_match": records + "&topic=other",
		"record": base + "record?name=billing&id=" + record,
	}
}

func TestConsoleServesEachPageFromSQLite(t *testing.T) {
	t.Parallel()
	client, pages := consolePages(t, 20)
	for _, address := range pages {
		consoleGet(t, client, address, http.StatusOK)
	}
}

// BenchmarkConsolePages serves each page over SQLite with 1,000,000 held messages.
func BenchmarkConsolePages(b *testing.B) {
	client, pages := consolePages(b, 250_000)
	for name, address := range pages {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				consoleGet(b, client, address, http.StatusOK)
			}
		})
	}
}
