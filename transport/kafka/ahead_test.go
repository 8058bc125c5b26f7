package kafka

import (
	"bytes"
	"crypto/rand"
	"maps"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

const backlogLength = 12

// backlog fills one partition with several responses' worth. The function that
// it returns counts the requests for each offset.
func backlog(t *testing.T) (*rig, []byte, func() map[int64]int) {
	r := onFake(t, kfake.NumBrokers(1))
	r.create(1)
	body := make([]byte, partitionBytes*2/5)
	_, _ = rand.Read(body)
	for range backlogLength {
		r.ok(r.client.ProduceSync(r.Context(), &kgo.Record{Topic: r.topic, Value: body}).FirstErr())
	}
	var mu sync.Mutex
	asked := map[int64]int{}
	r.fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		mu.Lock()
		defer mu.Unlock()
		asked[req.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset]++
		return nil, nil, false
	})
	return r, body, func() map[int64]int {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(asked)
	}
}

func TestBacklogIsReadAheadOnce(t *testing.T) {
	r, body, asked := backlog(t)
	s := r.source("")
	ds := s.next(1)
	testenv.Eventually(t, "a second request", func() bool { return len(asked()) == 2 })
	for i, d := range append(ds, s.next(backlogLength-1)...) {
		equal(r, "the message is whole and in order", d.Offset == int64(i) && bytes.Equal(d.Body, body), true)
	}
	for offset, times := range asked() {
		if offset < backlogLength && times > 1 {
			t.Errorf("offset %d was fetched %d times", offset, times)
		}
	}
}

func TestReadingAheadSkipsNothingAfterAHalt(t *testing.T) {
	r, _, asked := backlog(t)
	s := r.source("")
	first := s.next(1)[0]
	testenv.Eventually(t, "a second request", func() bool { return len(asked()) == 2 })
	s.SetIntake(transport.Intake{Halted: []string{first.From.ID}})
	s.quiet()
	s.SetIntake(transport.Intake{})
	r.wantOffsets(s.next(4), 1, 2, 3, 4)
}
