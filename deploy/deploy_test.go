// Package deploy tests the Prometheus rules and the Grafana dashboard beside it.
package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/telemetry"
	"github.com/bezoar-go/bezoar/transport"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func matches(t *testing.T, pattern, text string) [][]string {
	t.Helper()
	all := regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	if len(all) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return all
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool %v: %v\n%s", args, err, out)
	}
}

// exported is Bezoar's part of the metrics page of a consumer on a log.
func exported(t *testing.T) string {
	meters, handler, err := telemetry.Prometheus()
	must(t, err)
	tel, err := telemetry.New(telemetry.Config{MeterProvider: meters})
	must(t, err)
	tel.Status(core.Status{Name: "billing", SourceRetention: time.Hour, Partitions: []transport.Progress{{Topic: "orders"}}})
	must(t, tel.Wrap(func(context.Context, *core.Message) error { return nil })(t.Context(), &core.Message{}))
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?bezoar_.*\n`).FindAllString(w.Body.String(), -1), "")
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestRules(t *testing.T) {
	promtool(t, "", "check", "rules", "alerts.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")
}

func TestMetricsFollowConventions(t *testing.T) { promtool(t, exported(t), "check", "metrics") }

func TestDashboardQueriesParse(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, query)
	}
	path := filepath.Join(t.TempDir(), "rules.yml")
	must(t, os.WriteFile(path, []byte(rules), 0o600))
	promtool(t, "", "check", "rules", path)
}

func TestEveryRuleHasATestAndARunbookSection(t *testing.T) {
	tests, runbook := read(t, "alerts_test.yml"), read(t, "../docs/runbook.md")
	for _, rule := range matches(t, `(?s)alert: (\w+).*?runbook: (\w+)`, read(t, "alerts.yml")) {
		if !strings.Contains(tests, "alertname: "+rule[1]+"\n") || !strings.Contains(runbook, "### "+rule[2]+"\n") {
			t.Errorf("%s lacks a test or the section %s", rule[1], rule[2])
		}
	}
}

func TestEveryNamedMetricAndLabelIsExported(t *testing.T) {
	page, manual := exported(t), read(t, "../docs/monitoring.md")
	text := strings.Join(append(dashboardQueries(t), read(t, "alerts.yml"), read(t, "../docs/runbook.md"), manual), "\n")
	has := func(metric, label string) {
		if !regexp.MustCompile(`(?m)^(# TYPE ` + metric + ` |` + metric + `\{).*` + label).MatchString(page) {
			t.Errorf("%s{%s} is not exported", metric, label)
		}
	}
	for _, selector := range matches(t, `(bezoar_\w+)(\{[^}]*\})?`, text) {
		has(selector[1], "")
		for _, label := range regexp.MustCompile(`(\w+)[=!]~?"([a-z_|]+)"`).FindAllStringSubmatch(selector[2], -1) {
			for value := range strings.SplitSeq(label[2], "|") {
				has(selector[1], fmt.Sprintf(`\b%s=%q`, label[1], value))
			}
		}
	}
	for _, metric := range matches(t, `# TYPE (\w+)`, page) {
		if !strings.Contains(manual, "`"+metric[1]+"`") {
			t.Errorf("%s is not in docs/monitoring.md", metric[1])
		}
	}
}
