package quarantine

import (
	"context"
	"errors"
	"fmt"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// Replace puts m's body in place of a held message's, and its headers and
// properties too where those are not nil. The record keeps its ID and place,
// and the message as it first arrived. The key cannot change, since the
// message's line was chosen by it. Replace does not replay.
func (c *Consumer) Replace(ctx context.Context, id string, m *transport.Message) error {
	line, seq, err := park.ParseRecordID(id)
	if err != nil {
		return refusal{err}
	}
	id = park.RecordID(line, seq)
	var res Result
	err = c.run(ctx, job{
		action: ActionEdit,
		stale: func(_ *target, l *park.Line) fate {
			if l == nil || seq < l.Head || seq >= l.Next {
				return gone
			}
			return pending
		},
		apply: func(tx *park.Tx, l *park.Line, _ *target, audit *AuditEntry) (effect, error) {
			e := tx.Entry(l, seq)
			if e == nil {
				return effect{fate: gone}, nil
			}
			if m.Key != nil && string(m.Key) != string(e.Message.Key) {
				return effect{}, refusal{errors.New("the replacement has another key than the record; leave the key out, or discard the record and send a new message")}
			}
			if e.Original == nil {
				e.Original = new(e.Message)
			}
			e.Message.Body, e.Unreadable = m.Body, false
			if m.Headers != nil {
				e.Message.Headers = m.Headers
			}
			if m.Properties != nil {
				e.Message.Properties = m.Properties
			}
			tx.Rewrite(l, e)
			audit.add(id, 1)
			return effect{fate: done}, nil
		},
	}, []target{{ID: id, line: line}}, &res)
	switch {
	case err != nil:
		return err
	case res.Gone > 0:
		return c.notFound(id)
	case len(res.Busy) > 0:
		return fmt.Errorf("%s: %w", id, ErrBusy)
	}
	return nil
}
