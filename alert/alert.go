// Package alert tells people when a consumer needs them. An [Alerter] is a
// core.Observer that raises each alert once, resolves it when its cause has
// gone, and names the owning team and the next command to run.
//
//	alerts, err := alert.New(alert.Config{Store: st, Outputs: []alert.Output{pager}})
//	c, err := core.New(core.Config{Observers: []core.Observer{alerts}, ...}, handle)
//
// No alert quotes a message or an error's text.
package alert

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Kind says what an alert is about.
type Kind string

// The kinds of alert. docs/runbook.md has a section for each.
const (
	Inflow           Kind = "inflow"
	InvalidMessages  Kind = "invalid_messages"
	BreakerOpen      Kind = "breaker_open"
	AllowanceSpent   Kind = "allowance_spent"
	CrashLoop        Kind = "crash_loop"
	RepeatingError   Kind = "repeating_error"
	LagSkew          Kind = "lag_skew"
	KeyHeld          Kind = "key_held"
	RetentionNear    Kind = "retention_near"
	HeldCap          Kind = "held_cap"
	DLQFailing       Kind = "dlq_failing"
	StoreDown        Kind = "store_down"
	SourceDown       Kind = "source_down"
	PartitionHalted  Kind = "partition_halted"
	PartitionStalled Kind = "partition_stalled"
)

// Severity says how soon somebody must act.
type Severity string

// The severities.
const (
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Alert is one notice: that something is wrong, or that it no longer is. A
// webhook receives it as JSON.
type Alert struct {
	// Key is the same in every process and after a restart. It is ASCII, and at
	// most 255 bytes long.
	Key      string   `json:"key"`
	Kind     Kind     `json:"kind"`
	Severity Severity `json:"severity"`
	Resolved bool     `json:"resolved"`

	Consumer string `json:"consumer"`
	// Owner is the team that should act.
	Owner string `json:"owner,omitempty"`
	Topic string `json:"topic,omitempty"`

	Summary string `json:"summary"`
	// Command is what to run next, in a shell that has BEZOAR_STORE set.
	Command string `json:"command"`

	// Since is when the alert was raised, and At when this notice was made.
	Since time.Time `json:"since"`
	At    time.Time `json:"at"`
}

// finding is a condition that holds now.
type finding struct {
	kind     Kind
	severity Severity
	// subject tells alerts of one kind apart.
	subject string
	topic   string
	summary string
	// command is the arguments of bezoar, without --name.
	command []string
	// after is how long the condition must last before it is raised.
	after time.Duration
	// lasts is how long one sighting is evidence for.
	lasts time.Duration
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

func (f finding) key(consumer string) string {
	key := "bezoar/" + consumer + "/" + string(f.kind)
	switch {
	case f.subject == "":
		return key
	case len(f.subject) > 100 || !plainWord.MatchString(f.subject):
		return fmt.Sprintf("%s/%.16x", key, sha256.Sum256([]byte(f.subject)))
	}
	return key + "/" + f.subject
}

// commandLine quotes its words, because people paste it into a shell.
func (f finding) commandLine(consumer string) string {
	line := "bezoar"
	for _, word := range f.command {
		if !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		line += " " + word
	}
	return line + " --name " + consumer
}

// cut shortens text to at most limit bytes, between characters.
func cut(text string, limit int) string {
	const mark = "…"
	if text = strings.ToValidUTF8(text, "\ufffd"); len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
