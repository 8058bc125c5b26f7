package quarantine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

const (
	auditPrefix = "u/"
	// auditIDs is the most IDs that one entry names; batches are no larger.
	auditIDs  = 200
	auditText = 200
)

// Action is something that an operator does.
type Action string

// The actions in the audit log.
const (
	ActionInspect   Action = "inspect"
	ActionExport    Action = "export"
	ActionEdit      Action = "edit"
	ActionReplay    Action = "replay"
	ActionRepublish Action = "republish"
	ActionDiscard   Action = "discard"
	ActionErase     Action = "erase"
	ActionPause     Action = "pause"
	ActionResume    Action = "resume"
	ActionSkip      Action = "skip"
	ActionImport    Action = "import"
	ActionRotate    Action = "rotate"
)

// AuditEntry is one action, or one batch of a large one. It names records and
// never quotes them. A record ID starts with the ID of its line.
type AuditEntry struct {
	At       time.Time `json:"at"`
	Consumer string    `json:"consumer"`
	Actor    string    `json:"actor"`
	Action   Action    `json:"action"`
	// Count is the number of messages. Where a run of one line was affected,
	// Records names only its first.
	Count   int64    `json:"count,omitempty"`
	Records []string `json:"records,omitempty"`
	Detail  string   `json:"detail,omitempty"`
}

func (e *AuditEntry) add(recordID string, count int64) {
	if e.Count += count; len(e.Records) < auditIDs {
		e.Records = append(e.Records, recordID)
	}
}

// change runs fn in a transaction, and commits its audit entry with it unless
// fn left that empty. The entry also shows that a commit whose reply was lost
// took effect, so fn's last run is always the one that counted.
func (c *Consumer) change(ctx context.Context, action Action, fn func(*park.Tx, *AuditEntry) error) error {
	key := fmt.Sprintf("%s%016x%.8s", auditPrefix, c.book.Now().UnixNano(), rand.Text())
	return c.book.Update(ctx, func(tx *park.Tx) error {
		if _, done := tx.KV.Get(key); done {
			return nil
		}
		e := AuditEntry{At: tx.Now.UTC(), Consumer: c.Name(), Actor: clip(cmp.Or(c.actor, "unknown"), auditText), Action: action}
		if err := fn(tx, &e); err != nil {
			return err
		}
		if e.Detail = clip(e.Detail, auditText); e.Count > 0 || e.Detail != "" {
			store.PutJSON(tx.KV, key, e)
		}
		return nil
	})
}

// witness logs that records are about to be shown. Without the entry they are not.
func (c *Consumer) witness(ctx context.Context, action Action, records ...*Record) error {
	return c.change(ctx, action, func(_ *park.Tx, e *AuditEntry) error {
		for _, r := range records {
			e.add(r.ID, 1)
		}
		return nil
	})
}

// LogRotation puts in a name's audit log that the store's encryption key was
// rotated, and how many values that rewrote in the whole store.
func (a *Admin) LogRotation(ctx context.Context, name string, rewritten int) error {
	c, err := a.Open(ctx, name)
	if err != nil {
		return err
	}
	return c.change(ctx, ActionRotate, func(_ *park.Tx, e *AuditEntry) error {
		e.Detail = fmt.Sprintf("encryption key; values rewritten in the store: %d", rewritten)
		return nil
	})
}

func clip(text string, size int) string {
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}

// AuditPage is a page of the audit log, newest first.
type AuditPage struct {
	Entries []AuditEntry `json:"entries"`
	// Next is the cursor of the next page, and empty after the last.
	Next string `json:"next,omitempty"`
}

// Audit reads a page of the audit log. The first page's cursor is empty, and a
// limit of zero is 50.
func (c *Consumer) Audit(ctx context.Context, cursor string, limit int) (*AuditPage, error) {
	limit = pageLimit(limit)
	span := store.Prefix(auditPrefix, limit+1)
	if span.Reverse = true; cursor != "" {
		if len(cursor) != 24 || strings.ContainsFunc(cursor, func(r rune) bool { return r < '0' || r > 'z' }) {
			return nil, errCursor
		}
		span = span.After(auditPrefix + cursor)
	}
	items, err := c.book.Store().Range(ctx, c.Name(), span)
	if err != nil {
		return nil, err
	}
	page := &AuditPage{Entries: make([]AuditEntry, min(limit, len(items)))}
	if len(items) > limit {
		page.Next = items[limit-1].Key[len(auditPrefix):]
	}
	for i := range page.Entries {
		if page.Entries[i], err = store.Decode[AuditEntry](items[i].Key, items[i].Value); err != nil {
			return nil, err
		}
	}
	return page, nil
}
