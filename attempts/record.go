package attempts

import (
	"context"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

const (
	recordPrefix = "a/"
	// deathsAlone convict a message.
	deathsAlone = 2
	// recordsKept is how long the record of a message that never came back is kept.
	recordsKept = 7 * 24 * time.Hour
)

// record lists a message's attempts that have begun and not ended. Each
// process removes its own, so those of other processes are deaths; a process
// that was only slow takes its entry back when it gets there.
type record struct {
	Open        []open    `json:"open,omitempty"`
	Round       int       `json:"round,omitempty"`
	Interrupted int       `json:"interrupted,omitempty"`
	At          time.Time `json:"at"`
}

type open struct {
	Process string `json:"process"`
	Alone   bool   `json:"alone,omitempty"`
}

// Attempt is one process's attempt at one message.
type Attempt struct {
	// Key is the message's, from Key.
	Key     string
	Process string
	// Round is the number of times that an operator has replayed the message.
	// Each replay starts with a clean record.
	Round int
	// Alone: nothing else runs in the process meanwhile.
	Alone bool
}

// Key is the store key of the record for a message's ID or digest.
func Key(book *park.Book, identity string) string {
	return recordPrefix + book.LineID(park.Key{Kind: park.Single, Value: identity})
}

// Verdict is what the record says to do with a suspect.
type Verdict uint8

// The verdicts.
const (
	// Run: the attempt is recorded.
	Run Verdict = iota
	// RunAlone: nothing is recorded; begin again, alone.
	RunAlone
	// Convicted: it must not run.
	Convicted
)

// Finding is a verdict and its grounds.
type Finding struct {
	Verdict     Verdict
	Deaths      int
	Interrupted int
}

func (a Attempt) read(tx *store.Tx) record {
	r, _ := store.GetJSON[record](tx, a.Key)
	if r.Round < a.Round {
		return record{Round: a.Round}
	}
	r.Open = slices.DeleteFunc(r.Open, func(o open) bool { return o.Process == a.Process })
	return r
}

// Begin judges the message by its record, and records the attempt if it may run.
func (a Attempt) Begin(tx *store.Tx, now time.Time) Finding {
	r := a.read(tx)
	f := Finding{Deaths: len(r.Open), Interrupted: r.Interrupted}
	alone := 0
	for _, o := range r.Open {
		if o.Alone {
			alone++
		}
	}
	switch {
	case alone >= deathsAlone:
		f.Verdict = Convicted
	case f.Deaths > 0 && !a.Alone:
		f.Verdict = RunAlone
	default:
		r.Open, r.At = append(r.Open, open{a.Process, a.Alone}), now
		store.PutJSON(tx, a.Key, r)
	}
	return f
}

// Ending is how an attempt ended.
type Ending uint8

// The endings.
const (
	// Cleared: the message is done with, and its record goes.
	Cleared Ending = iota
	// Returned: the process outlived the attempt, but the message comes again.
	Returned
	// Interrupted: a shutdown cut the attempt short.
	Interrupted
)

// End takes the attempt off the record.
func (a Attempt) End(tx *store.Tx, how Ending, now time.Time) {
	if how == Cleared {
		tx.Delete(a.Key)
		return
	}
	r := a.read(tx)
	if how == Interrupted {
		r.Interrupted++
	}
	if r.At = now; len(r.Open) == 0 && r.Interrupted == 0 {
		tx.Delete(a.Key)
	} else {
		store.PutJSON(tx, a.Key, r)
	}
}

// Prune removes old records.
func Prune(ctx context.Context, book *park.Book) error {
	return store.Prune(ctx, book.Store(), book.Name(), store.Prefix(recordPrefix, 1000), func(it store.Item) bool {
		r, err := store.Decode[record](it.Key, it.Value)
		return err == nil && book.Now().Sub(r.At) > recordsKept
	})
}
