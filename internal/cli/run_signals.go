package cli

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spf13/pflag"

	"github.com/bezoar-go/bezoar/alert"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/telemetry"
)

// signalOptions say how `bezoar run` reports on itself.
type signalOptions struct {
	listen                                     string
	webhook, slack, pagerDutyKey, pagerDutyURL string
	producers                                  map[string]string
	alerts                                     alert.Config
}

func (o *signalOptions) addFlags(f *pflag.FlagSet) {
	f.StringVar(&o.listen, "listen", "", "serve /metrics, /healthz and /readyz at this `HOST:PORT`")
	f.StringVar(&o.webhook, "alert-webhook", "", "POST alerts as JSON to this `URL`")
	f.StringVar(&o.slack, "alert-slack", "", "send alerts to this Slack webhook `URL`")
	f.StringVar(&o.pagerDutyKey, "alert-pagerduty", "", "send alerts to PagerDuty with this routing `KEY`")
	f.StringVar(&o.pagerDutyURL, "alert-pagerduty-url", "", "PagerDuty's events `URL`, for another region")
	f.StringToStringVar(&o.producers, "producer", nil, "name the team that produces a topic, as `TOPIC=TEAM`, in alerts about invalid messages")
	f.IntVar(&o.alerts.InflowWarning, "alert-inflow-warning", 10, "warn at this many new failures in 5 minutes")
	f.IntVar(&o.alerts.InflowCritical, "alert-inflow-critical", 0, "raise a critical alert at this many (default ten times the warning)")
}

// addAlerts makes the consumer log its alerts, and send them to each output given.
func (o *signalOptions) addAlerts(cfg *core.Config) error {
	alerts := o.alerts
	alerts.Store, alerts.Logger, alerts.Producers = cfg.Store, cfg.Logger, map[string]alert.Team{}
	for topic, team := range o.producers {
		alerts.Producers[topic] = alert.Team{Name: team}
	}
	for _, out := range []struct {
		flag, value string
		open        func(string) (alert.Output, error)
	}{
		{"--alert-webhook", o.webhook, alert.Webhook},
		{"--alert-slack", o.slack, alert.Slack},
		{"--alert-pagerduty", o.pagerDutyKey, func(key string) (alert.Output, error) { return alert.PagerDuty(key, o.pagerDutyURL) }},
	} {
		if out.value == "" {
			continue
		}
		output, err := out.open(out.value)
		if err != nil {
			return usagef("%s: %w", out.flag, err)
		}
		alerts.Outputs = append(alerts.Outputs, output)
	}
	alerter, err := alert.New(alerts)
	if err != nil {
		return usagef("alerts: %w", err)
	}
	cfg.Observers = append(cfg.Observers, alerter)
	return nil
}

// serve makes the consumer and, given --listen, serves its metrics and health
// until stop is called.
func (o *signalOptions) serve(cfg core.Config, handle core.Handler) (consumer *core.Consumer, stop func(), err error) {
	if o.listen == "" {
		consumer, err = newConsumer(cfg, handle)
		return consumer, func() {}, err
	}
	meters, metrics, err := telemetry.Prometheus()
	if err != nil {
		return nil, nil, err
	}
	tel, err := telemetry.New(telemetry.Config{MeterProvider: meters})
	if err != nil {
		return nil, nil, err
	}
	cfg.Observers = append(cfg.Observers, tel)
	if consumer, err = newConsumer(cfg, tel.Wrap(handle)); err != nil {
		return nil, nil, err
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return nil, nil, fmt.Errorf("--listen takes a free HOST:PORT, such as 127.0.0.1:9090: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /healthz", telemetry.Live(consumer.Status))
	mux.Handle("GET /readyz", telemetry.Ready(consumer.Status))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn)}
	go func() { _ = server.Serve(listener) }() // it ends only when it is closed
	cfg.Logger.Info("serving /metrics, /healthz and /readyz", "consumer", cfg.Name, "address", listener.Addr().String())
	return consumer, func() { _ = server.Close() }, nil
}
