package quarantine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bezoar-go/bezoar/park"
)

// Detail is a record whose JSON form has its body and headers too.
type Detail struct{ *Record }

// Show returns one record with its history and line, and logs the inspection.
func (c *Consumer) Show(ctx context.Context, id string) (Detail, error) {
	records, err := c.records(ctx, []string{id})
	if err == nil {
		err = c.witness(ctx, ActionInspect, records...)
	}
	if err != nil {
		return Detail{}, err
	}
	return Detail{records[0]}, nil
}

// records reads records by ID. It fails if any is missing.
func (c *Consumer) records(ctx context.Context, ids []string) ([]*Record, error) {
	inLines, clean := make([]string, len(ids)), make([]string, len(ids))
	for i, id := range ids {
		lineID, seq, err := park.ParseRecordID(id)
		if err != nil {
			return nil, refusal{err}
		}
		inLines[i], clean[i] = lineID, park.RecordID(lineID, seq)
	}
	lines, err := c.book.Lines(ctx, inLines...)
	if err != nil {
		return nil, err
	}
	entries, err := c.book.Entries(ctx, clean...)
	if err != nil {
		return nil, err
	}
	records := make([]*Record, len(ids))
	for i, e := range entries {
		if e == nil || lines[i] == nil {
			return nil, c.notFound(clean[i])
		}
		records[i] = NewRecord(c.Name(), lines[i], e)
	}
	return records, nil
}

func (c *Consumer) notFound(id string) error {
	return fmt.Errorf("%w: %s does not hold %s; it may have succeeded or been discarded", ErrNotFound, c.Name(), id)
}

// Followers returns a page of the records that wait behind a record, in order.
// The first page's cursor is empty, and a limit of zero is 50. Like List, it is
// not audited.
func (c *Consumer) Followers(ctx context.Context, id, cursor string, limit int) (*Page, error) {
	lineID, seq, err := park.ParseRecordID(id)
	if err != nil {
		return nil, refusal{err}
	}
	if cursor != "" {
		var of string
		if of, seq, err = park.ParseRecordID(cursor); err != nil || of != lineID {
			return nil, errCursor
		}
	}
	lines, err := c.book.Lines(ctx, lineID)
	if err != nil {
		return nil, err
	}
	page, l := &Page{Records: []*Record{}}, lines[0]
	if l == nil {
		return page, nil
	}
	size := int(fit(l, int64(pageLimit(limit))))
	held, err := first(c.book.AllEntries(ctx, lineID, park.RecordID(lineID, seq), size+1))
	if err != nil {
		return nil, err
	}
	for _, h := range held[:min(size, len(held))] {
		page.Records = append(page.Records, NewRecord(c.Name(), l, h.Entry))
	}
	if len(held) > size {
		page.Next = page.Records[size-1].ID
	}
	return page, nil
}

var errBoth error = refusal{errors.New("give record IDs or filters, not both")}

// Export calls fn with each selected record, in the order of List, and returns
// how many. Each batch is in the audit log before fn sees it.
func (c *Consumer) Export(ctx context.Context, sel Selection, fn func(*Record) error) (int64, error) {
	var n int64
	err := c.each(ctx, sel, false, func(records []*Record) error {
		if err := c.witness(ctx, ActionExport, records...); err != nil {
			return err
		}
		for _, r := range records {
			if err := fn(r); err != nil {
				return err
			}
			n++
		}
		return nil
	})
	return n, err
}

// each calls fn with the selected records, at most auditIDs at a time. With
// bare set, a failed head may come without its message.
func (c *Consumer) each(ctx context.Context, sel Selection, bare bool, fn func([]*Record) error) error {
	if len(sel.IDs) > 0 {
		if !sel.Filter.isZero() {
			return errBoth
		}
		for ids := range slices.Chunk(sel.IDs, auditIDs) {
			records, err := c.records(ctx, ids)
			if err == nil {
				err = fn(records)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	w, err := c.walker(ctx, sel.Filter)
	if err != nil {
		return err
	}
	for w.bare = bare; w.at.Pass != passDone && err == nil; {
		var records []*Record
		if records, err = w.step(ctx, auditIDs); err == nil && len(records) > 0 {
			err = fn(records)
		}
	}
	return err
}
