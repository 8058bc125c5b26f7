package kafka

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// forecast is a request that was sent while the last response was still being
// read. It stands in for the broker's next request only if that asks for exactly
// the same, so a pause, a rewind or a rebalance needs to know nothing of it.
type forecast struct {
	cursors []cursor
	answers func() (answers, error)
}

// readAhead starts a forecast if the response to claims has left a backlog. It is
// called with s.mu held, before any of the chunks has been read.
func (s *Source) readAhead(node int32, claims []*claim, got answers, maxBytes int32) {
	claims = slices.SortedFunc(slices.Values(claims), byTurn)
	cursors := make([]cursor, len(claims))
	backlog := false
	for i, c := range claims {
		cursors[i] = c.cursor
		if answer := got[c.topicPartition]; answer != nil && c.fetching {
			cursors[i] = c.after(newRawLog(answer))
			backlog = backlog || cursors[i].next < answer.LastStableOffset
		}
	}
	if !backlog {
		return
	}
	f := forecast{cursors, sync.OnceValues(func() (answers, error) {
		// It must not wait for data: a broker serves a connection's requests in turn.
		return fetchFrom(s.ctx, s.client, node, fetchRequest(cursors, maxBytes, 0))
	})}
	s.forecasts[node] = f
	s.work.Go(func() { _, _ = f.answers() })
}

// fetch sends req, unless f has already had it answered.
func (s *Source) fetch(node int32, f forecast, cursors []cursor, req *kmsg.FetchRequest) (got answers, early bool, err error) {
	if slices.Equal(f.cursors, cursors) {
		if got, err := f.answers(); err == nil {
			return got, true, nil
		}
	}
	got, err = fetchFrom(s.ctx, s.client, node, req)
	return got, false, err
}
