package quarantine

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"
)

const (
	// scanTime is how long one page may look for records that match, once more
	// than scanStep messages are held.
	scanTime = 100 * time.Millisecond
	scanStep = 200
	// readBytes is about the most message data that one read or write covers.
	readBytes = 8 << 20
)

var errCursor error = refusal{errors.New("the cursor is not one that an earlier page gave")}

// Page is some of the records that a filter selects.
type Page struct {
	Records []*Record `json:"records"`
	// Next is the cursor of the next page, and empty after the last. A page can
	// be short, or empty, and still have one.
	Next string `json:"next,omitempty"`
}

func pageLimit(limit int) int {
	if limit <= 0 {
		return 50
	}
	return min(limit, 1000)
}

// List returns a page of records: first the failed ones, group by group and
// newest first, then those that wait, line by line and in order. The first
// page's cursor is empty, and a limit of zero is 50. A page takes about the
// same time however much is held and however little matches. Up to 200 held
// messages are searched to the end, however slow the store is.
//
// Listing is not audited, so show bodies and headers only from Show or Export.
func (c *Consumer) List(ctx context.Context, f Filter, cursor string, limit int) (*Page, error) {
	w, err := c.walker(ctx, f)
	if err != nil {
		return nil, err
	}
	if cursor != "" {
		text, err := base64.RawURLEncoding.DecodeString(cursor)
		if err != nil || json.Unmarshal(text, &w.at) != nil || !w.at.valid() {
			return nil, errCursor
		}
	}
	page, size := &Page{Records: []*Record{}}, 0
	limit = pageLimit(limit)
	many := w.totals.Held+w.totals.Archived > scanStep
	for end := time.Now().Add(scanTime); w.at.Pass != passDone; {
		records, err := w.step(ctx, limit-len(page.Records))
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			size += r.Message.Size()
		}
		if page.Records = append(page.Records, records...); len(page.Records) == limit || size > readBytes || many && time.Now().After(end) {
			break
		}
	}
	if w.at.Pass != passDone {
		text, err := json.Marshal(w.at)
		if err != nil {
			return nil, err
		}
		page.Next = base64.RawURLEncoding.EncodeToString(text)
	}
	return page, nil
}
