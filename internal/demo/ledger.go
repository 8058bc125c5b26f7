package demo

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/bezoar-go/bezoar/transport"
)

// numberHeader carries a message's place in the ledger.
const numberHeader = "demo.number"

// ledger is the worker's dependency, and the demo's witness: it knows what was
// sent and sees what is handled, without asking the pipeline.
type ledger struct {
	mu sync.Mutex
	// previous is, for each message, the one before it of its key, or -1.
	previous []int
	done     []bool
	lastOf   map[string]int
	down     bool
	counts   counts
}

type counts struct{ sent, keys, handled, outOfOrder, refused int }

// expect returns numbered copies of the messages.
func (l *ledger) expect(ms []*transport.Message) []*transport.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	numbered := make([]*transport.Message, len(ms))
	for i, m := range ms {
		number, previous := len(l.done), -1
		if m.Key != nil {
			if last, ok := l.lastOf[string(m.Key)]; ok {
				previous = last
			}
			l.lastOf[string(m.Key)] = number
		}
		l.previous, l.done = append(l.previous, previous), append(l.done, false)
		header := transport.Header{Key: numberHeader, Value: []byte(strconv.Itoa(number))}
		numbered[i] = &transport.Message{Key: m.Key, Body: m.Body, Headers: append(slices.Clip(m.Headers), header)}
	}
	l.counts.sent, l.counts.keys = len(l.done), len(l.lastOf)
	return numbered
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number, err := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/"))
	switch {
	case r.Method != http.MethodPost || err != nil || number < 0 || number >= len(l.done):
		http.NotFound(w, r)
	case l.down:
		l.counts.refused++
		w.WriteHeader(http.StatusServiceUnavailable)
	case !l.done[number]:
		if previous := l.previous[number]; previous >= 0 && !l.done[previous] {
			l.counts.outOfOrder++
		}
		l.done[number] = true
		l.counts.handled++
	}
}

func (l *ledger) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = down
}

func (l *ledger) count() counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}
