package control

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	statusPrefix = "h/"
	// BeatEvery is how often a process writes its status when nothing changes.
	BeatEvery = 5 * time.Second
	// goneAfter is the silence after which a process counts as gone.
	goneAfter = 3 * BeatEvery
)

// Pause is a reason why a process takes no messages.
type Pause string

// The reasons to pause.
const (
	PausedByOperator Pause = "operator"
	PausedByBreaker  Pause = "breaker"
	PausedByStore    Pause = "store"
	PausedByCap      Pause = "cap"
)

// Status is the state of one process. Nothing in it quotes a message.
type Status struct {
	Name    string `json:"name"`
	Owner   string `json:"owner,omitempty"`
	Process string `json:"process"`
	Host    string `json:"host,omitempty"`
	System  string `json:"system"`
	Source  string `json:"source"`
	// SourceRetention is how long the broker keeps an unread message, if known.
	SourceRetention time.Duration `json:"source_retention,omitempty"`

	// Running is true from the start of Run until it returns, paused or not.
	Running bool      `json:"running"`
	Started time.Time `json:"started,omitzero"`
	Seen    time.Time `json:"seen,omitzero"`

	// Paused is empty while messages flow.
	Paused []Pause `json:"paused,omitempty"`
	// BreakerSince is when the breaker opened, and BreakerFingerprint the failure
	// that it last saw. Both are zero while it is closed.
	BreakerSince       time.Time `json:"breaker_since,omitzero"`
	BreakerFingerprint string    `json:"breaker_fingerprint,omitempty"`
	// Allowance is the number of quarantines that the process may still make.
	Allowance int `json:"allowance"`

	// Window counts the messages in memory, Busy the running handlers, and
	// Abandoned those that ignored their deadline and have not returned.
	Window    int `json:"window"`
	Busy      int `json:"busy"`
	Abandoned int `json:"abandoned"`
	// Oldest is the earliest timestamp among the messages next in line.
	Oldest time.Time `json:"oldest,omitzero"`

	Counts Counts `json:"counts"`
	// Held is the store's totals for the whole name, a moment ago.
	Held park.Totals `json:"held"`

	// The errors are empty while that part works.
	SourceError string `json:"source_error,omitempty"`
	StoreError  string `json:"store_error,omitempty"`
	DLQError    string `json:"dlq_error,omitempty"`

	Halted     []Halt               `json:"halted,omitempty"`
	Partitions []transport.Progress `json:"partitions,omitempty"`
}

// Counts are a process's totals since it started.
type Counts struct {
	Fetched int64 `json:"fetched"`
	// Succeeded includes Released, the messages that succeeded from the store.
	Succeeded int64 `json:"succeeded"`
	Released  int64 `json:"released"`
	// Failed counts attempts; the rest count messages.
	Failed      int64 `json:"failed"`
	Delayed     int64 `json:"delayed"`
	Parked      int64 `json:"parked"`
	Quarantined int64 `json:"quarantined"`
	// Duplicates are redeliveries that were acked because they were held already.
	Duplicates int64 `json:"duplicates"`
	Copied     int64 `json:"copied"`
}

// Halt is a partition that a poison message has stopped.
type Halt struct {
	Partition   string `json:"partition"`
	Position    string `json:"position"`
	Fingerprint string `json:"fingerprint"`
}

// Beat publishes a process's status, or withdraws it if it is not running.
func Beat(ctx context.Context, book *park.Book, s Status) error {
	return book.Update(ctx, func(tx *park.Tx) error {
		if s.Seen = tx.Now; s.Running {
			store.PutJSON(tx.KV, statusPrefix+s.Process, s)
		} else {
			tx.KV.Delete(statusPrefix + s.Process)
		}
		return nil
	})
}

// Processes returns the status of each process that has been heard from lately.
func Processes(ctx context.Context, book *park.Book) ([]Status, error) {
	var live []Status
	for page, err := range store.Pages(ctx, book.Store(), book.Name(), store.Prefix(statusPrefix, 100)) {
		if err != nil {
			return nil, err
		}
		for _, it := range page {
			s, err := store.Decode[Status](it.Key, it.Value)
			if err != nil {
				return nil, err
			}
			if book.Now().Sub(s.Seen) < goneAfter {
				live = append(live, s)
			}
		}
	}
	return live, nil
}

// ForgetGone removes the status of processes that died.
func ForgetGone(ctx context.Context, book *park.Book) error {
	return store.Prune(ctx, book.Store(), book.Name(), store.Prefix(statusPrefix, 100), func(it store.Item) bool {
		s, err := store.Decode[Status](it.Key, it.Value)
		return err == nil && book.Now().Sub(s.Seen) >= goneAfter
	})
}
