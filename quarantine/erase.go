package quarantine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// Erasure says what must leave the store. Exactly one of Key and Content is set.
type Erasure struct {
	// Key erases the messages with that key, be it the broker's or Config.Key's.
	Key []byte
	// Content erases the messages that have these bytes, as they are or escaped
	// as JSON, in their key, body, headers, properties or ID. Where only an error
	// text or the original of an edited message has them, only that is erased.
	Content []byte
	// DryRun makes the receipt and changes nothing.
	DryRun bool
	// Patience is how long to wait for lines that a consumer is running. Default 10 s.
	Patience time.Duration
}

// Receipt is what an erasure did to one name. It holds no message data.
type Receipt struct {
	Consumer string `json:"consumer"`
	DryRun   bool   `json:"dry_run,omitempty"`
	// Erased are the IDs of the records that were removed.
	Erased []string `json:"erased"`
	// Scrubbed are records that stay, without their error text or original.
	Scrubbed []string `json:"scrubbed,omitempty"`
	// Copies are the records, of those, that a DLQ has or may have a copy of,
	// with that ID in its dlq.id header. Erasing cannot reach them.
	Copies []string `json:"dlq_copies,omitempty"`
	// Imported are the archives, of those, which may still be in the queue that
	// they were imported from.
	Imported []string `json:"imported,omitempty"`
	// Busy are records in lines that a consumer would not let go of. The erasure
	// is complete only when there are none.
	Busy []string `json:"busy,omitempty"`
}

// Erase erases from every name in the store, and returns a receipt for each.
// After an error the receipts show what had been done.
func (a *Admin) Erase(ctx context.Context, what Erasure) ([]Receipt, error) {
	if _, err := what.matcher(); err != nil {
		return nil, err
	}
	names, err := a.Names(ctx)
	if err != nil {
		return nil, err
	}
	receipts := []Receipt{}
	for _, name := range names {
		c, err := a.Open(ctx, name)
		if err != nil {
			return receipts, err
		}
		r, err := c.Erase(ctx, what)
		if receipts = append(receipts, r); err != nil {
			return receipts, fmt.Errorf("%s: %w", name, err)
		}
	}
	return receipts, nil
}

// Erase erases from this name, in every state. It reads all that the name
// holds. Erasing a head releases the followers that stay.
func (c *Consumer) Erase(ctx context.Context, what Erasure) (Receipt, error) {
	x := &eraser{Consumer: c, what: what, receipt: Receipt{Consumer: c.Name(), DryRun: what.DryRun, Erased: []string{}}}
	var err error
	if x.matcher, err = what.matcher(); err != nil {
		return x.receipt, err
	}
	profile, err := control.ReadProfile(ctx, c.book)
	if err != nil {
		return x.receipt, err
	}
	x.copied = profile.DLQ && !profile.DLQReferences
	found, err := x.find(ctx)
	if err == nil && !what.DryRun {
		err = x.erase(ctx, found)
	}
	return x.receipt, err
}

type matcher struct {
	key     []byte
	needles [][]byte
}

func (e Erasure) matcher() (matcher, error) {
	if (len(e.Key) == 0) == (len(e.Content) == 0) {
		return matcher{}, refusal{errors.New("erase needs either a key or some content, and it must not be empty")}
	}
	if len(e.Key) > 0 {
		return matcher{key: e.Key}, nil
	}
	// Producers differ in what they escape: quotes, HTML, or all but ASCII.
	m := matcher{needles: [][]byte{e.Content}}
	for _, html := range []bool{false, true} {
		var buf bytes.Buffer
		enc := json.NewEncoder(&buf)
		enc.SetEscapeHTML(html)
		if err := enc.Encode(string(e.Content)); err != nil {
			return m, err
		}
		text := buf.String()[1 : buf.Len()-2]
		for _, needle := range []string{text, escapeRunes(text, "%04x", notASCII), escapeRunes(text, "%04X", notASCII)} {
			if !slices.ContainsFunc(m.needles, func(n []byte) bool { return string(n) == needle }) {
				m.needles = append(m.needles, []byte(needle))
			}
		}
	}
	return m, nil
}

func notASCII(r rune) bool { return r > 0x7f }

func (m matcher) in(data []byte) bool {
	return slices.ContainsFunc(m.needles, func(n []byte) bool { return bytes.Contains(data, n) })
}

func (m matcher) isKey(key []byte) bool { return m.key != nil && bytes.Equal(key, m.key) || m.in(key) }

func (m matcher) line(l *park.Line) bool {
	return l.Key.Kind == park.ByKey && m.isKey([]byte(l.Key.Value))
}

func (m matcher) text(l *park.Line) bool { return l.Failure != nil && m.in([]byte(l.Failure.Text)) }

func (m matcher) message(msg *transport.Message) bool {
	header := func(h transport.Header) bool { return m.in([]byte(h.Key)) || m.in(h.Value) }
	return msg != nil && (m.isKey(msg.Key) || m.in(msg.Body) || m.in([]byte(msg.ID)) ||
		slices.ContainsFunc(msg.Headers, header) || slices.ContainsFunc(msg.Properties, header))
}

type eraser struct {
	*Consumer
	matcher
	what    Erasure
	copied  bool
	receipt Receipt
}

// hit is what an erasure does to one record.
type hit struct {
	id                       string
	erased, copied, imported bool
}

func (x *eraser) judge(l *park.Line, e *park.Entry) (hit, bool) {
	head := e.Seq == l.Head
	erased, original := x.line(l) || x.message(&e.Message), x.message(e.Original)
	quarantined := head && l.Failure != nil && !l.Failure.QuarantinedAt.IsZero() && l.State != park.Archived
	return hit{
		id: park.RecordID(l.ID, e.Seq), erased: erased,
		copied:   (erased || original) && quarantined && x.copied,
		imported: l.Key.Kind == park.Archive,
	}, erased || original || head && x.text(l)
}

func (r *Receipt) note(h hit) {
	if h.erased {
		r.Erased = append(r.Erased, h.id)
	} else {
		r.Scrubbed = append(r.Scrubbed, h.id)
	}
	if h.copied {
		r.Copies = append(r.Copies, h.id)
	}
	if h.imported {
		r.Imported = append(r.Imported, h.id)
	}
}

// find returns, by line, the numbers of the entries to erase or scrub, in
// order. A drained line that keeps the key is there with none.
func (x *eraser) find(ctx context.Context) (map[string][]uint64, error) {
	found := map[string][]uint64{}
	for page, err := range x.book.AllEntries(ctx, "", "", scanStep) {
		if err != nil {
			return nil, err
		}
		var ids []string
		for _, h := range page {
			ids = append(ids, h.LineID)
		}
		ids = slices.Compact(ids)
		lines, err := x.book.Lines(ctx, ids...)
		if err != nil {
			return nil, err
		}
		for _, h := range page {
			i, _ := slices.BinarySearch(ids, h.LineID)
			if lines[i] == nil {
				continue
			}
			if hit, ok := x.judge(lines[i], h.Entry); ok {
				if found[h.LineID] = append(found[h.LineID], h.Seq); x.what.DryRun {
					x.receipt.note(hit)
				}
			}
		}
	}
	for page, err := range x.book.AllLines(ctx, "", 1000) {
		if err != nil {
			return nil, err
		}
		for _, l := range page {
			if _, ok := found[l.ID]; !ok && x.namesIt(l) {
				found[l.ID] = nil
			}
		}
	}
	return found, nil
}

// namesIt reports whether the line's own name gives the data away. That of a
// single message is its ID, which a producer may have chosen.
func (x *eraser) namesIt(l *park.Line) bool {
	return x.line(l) || l.Key.Kind == park.Single && x.in([]byte(l.Key.Value))
}

func (x *eraser) erase(ctx context.Context, found map[string][]uint64) error {
	var targets []target
	for id, seqs := range found {
		t := target{ID: id, line: id, end: uint64(len(seqs))}
		if len(seqs) > 0 {
			t.ID = park.RecordID(id, seqs[0])
		}
		targets = append(targets, t)
	}
	var res Result
	hits := map[string][]hit{}
	err := x.run(ctx, job{
		action: ActionErase, opts: Options{Patience: x.what.Patience}, reads: true,
		stale: func(_ *target, l *park.Line) fate {
			if l == nil {
				return gone
			}
			return pending
		},
		// Here a target's end counts the found entries that are still to do.
		apply: func(tx *park.Tx, l *park.Line, t *target, audit *AuditEntry) (effect, error) {
			from := t.end - min(t.end, uint64(fit(l, stepEntries)))
			hits[l.ID] = x.apply(tx, l, found[l.ID][from:t.end], from == 0)
			if n := len(hits[l.ID]); n > 0 {
				audit.add(hits[l.ID][0].id, int64(n))
			}
			if from > 0 {
				l.Recall = tx.Now.Add(fenceTime)
				return effect{end: from, removed: int64(t.end - from)}, nil
			}
			return effect{fate: done, removed: int64(t.end)}, nil
		},
		committed: func(t *target, e effect) {
			if e.fate == done || e.fate == pending {
				for _, h := range hits[t.line] {
					x.receipt.note(h)
				}
			}
			delete(hits, t.line)
		},
	}, targets, &res)
	x.receipt.Busy = res.Busy
	slices.Sort(x.receipt.Erased)
	if err != nil || len(x.receipt.Erased)+len(x.receipt.Scrubbed) > 0 {
		return err
	}
	return x.change(ctx, ActionErase, func(_ *park.Tx, e *AuditEntry) error {
		e.Detail = "no record was erased"
		return nil
	})
}

// apply erases or scrubs those of the entries that still match.
func (x *eraser) apply(tx *park.Tx, l *park.Line, seqs []uint64, last bool) []hit {
	preload(tx, l, seqs)
	var hits []hit
	var doomed []uint64
	for _, seq := range seqs {
		e := tx.Entry(l, seq)
		if e == nil {
			continue
		}
		h, ok := x.judge(l, e)
		if !ok {
			continue
		}
		if hits = append(hits, h); h.erased {
			doomed = append(doomed, seq)
		} else if x.message(e.Original) {
			e.Original = nil
			tx.Rewrite(l, e)
		}
	}
	if last && x.text(l) {
		l.Failure.Text = "[erased]"
	}
	head := l.Head
	if remove(tx, l, doomed); l.Head != head {
		release(l, DefaultRate)
	}
	// Without marks a drained line goes. One that a hung handler keeps loses its key.
	if l.Len == 0 && (len(doomed) > 0 || x.namesIt(l)) {
		l.Marks, l.Key.Value = nil, ""
	}
	return hits
}
