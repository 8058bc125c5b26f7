package alert

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
)

const (
	// maxSummary leaves room for a name and a severity in PagerDuty's 1,024.
	maxSummary         = 800
	pagerDutySummary   = 1024
	pagerDutyKeyLength = 32
	pagerDutyURL       = "https://events.pagerduty.com/v2/enqueue"
	slackSectionLength = 3000
)

// Webhook returns an output that posts each Alert to url as JSON. A user and
// password in the URL are sent as basic authentication.
func Webhook(url string) (Output, error) {
	return newPoster("webhook", url, func(a Alert) Alert { return a })
}

type slackMessage struct {
	Text        string       `json:"text"`
	Markdown    bool         `json:"mrkdwn"`
	UnfurlLinks bool         `json:"unfurl_links"`
	Blocks      []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

// Slack returns an output for a Slack incoming webhook. It sends plain text, so
// nothing in a topic's name or a message's ID can format, link or mention.
func Slack(webhookURL string) (Output, error) {
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	return newPoster("slack", webhookURL, func(a Alert) slackMessage {
		state, advice := string(a.Severity), "\nNext: "+a.Command
		if a.Resolved {
			state, advice = "resolved", ""
		}
		title := fmt.Sprintf("[%s] %s: %s", strings.ToUpper(state), a.Consumer, strings.ReplaceAll(string(a.Kind), "_", " "))
		m := slackMessage{Text: escape(title)}
		for _, text := range []string{title + "\n" + a.Summary, "Owner: " + cmp.Or(a.Owner, "not set") + advice} {
			m.Blocks = append(m.Blocks, slackBlock{"section", slackText{Type: "plain_text", Text: cut(escape(text), slackSectionLength)}})
		}
		return m
	})
}

type pagerDutyEvent struct {
	RoutingKey string            `json:"routing_key"`
	Action     string            `json:"event_action"`
	DedupKey   string            `json:"dedup_key"`
	Payload    *pagerDutyPayload `json:"payload,omitempty"`
}

type pagerDutyPayload struct {
	Summary   string            `json:"summary"`
	Source    string            `json:"source"`
	Severity  Severity          `json:"severity"`
	Timestamp string            `json:"timestamp"`
	Component string            `json:"component,omitempty"`
	Group     string            `json:"group,omitempty"`
	Class     Kind              `json:"class"`
	Details   map[string]string `json:"custom_details"`
}

// PagerDuty returns an output for the Events API v2. An empty url means
// https://events.pagerduty.com/v2/enqueue.
func PagerDuty(routingKey, url string) (Output, error) {
	if routingKey = strings.TrimSpace(routingKey); len(routingKey) != pagerDutyKeyLength {
		return nil, fmt.Errorf("pagerduty: the routing key has %d characters: want the %d of an Events API v2 integration key", len(routingKey), pagerDutyKeyLength)
	}
	events, err := newPoster("pagerduty", cmp.Or(url, pagerDutyURL), func(a Alert) pagerDutyEvent {
		key := a.Key
		if a.Severity == Warning {
			key += "#warning"
		}
		if a.Resolved {
			return pagerDutyEvent{routingKey, "resolve", key, nil}
		}
		return pagerDutyEvent{routingKey, "trigger", key, &pagerDutyPayload{
			Summary: cut(a.Consumer+": "+a.Summary, pagerDutySummary), Source: a.Consumer, Severity: a.Severity,
			Timestamp: a.At.UTC().Format(time.RFC3339), Component: a.Topic, Group: a.Owner, Class: a.Kind,
			Details: map[string]string{"owner": a.Owner, "next": a.Command},
		}}
	})
	if err != nil {
		return nil, err
	}
	return pagerDuty{events}, nil
}

// pagerDuty keeps a warning under a key of its own. Under one key, a rise to
// critical would be folded into the open warning and might page nobody.
type pagerDuty struct{ events Output }

func (pagerDuty) String() string { return "pagerduty" }

func (p pagerDuty) Send(ctx context.Context, a Alert) error {
	if err := p.events.Send(ctx, a); err != nil || !a.Resolved || a.Severity == Warning {
		return err
	}
	a.Severity = Warning
	return p.events.Send(ctx, a)
}
