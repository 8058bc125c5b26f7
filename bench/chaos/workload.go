package main

import (
	"math/rand/v2"
	"strconv"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	// With one message in a hundred poison, ten to a key block a tenth of the
	// keys and hold about 6% of the messages, far below Limits.Held.
	perKey = 10
	// lanes is how many keys are interleaved. It is small enough that a fetch
	// has several messages of one key.
	lanes = 100
	block = perKey * lanes

	killers = 3
)

// nature is what a message does to a handler that has not been fixed.
type nature uint8

const (
	healthy nature = iota
	poison
	killer
)

// workload has the nature of each message. Messages are known by their index,
// which is also their body and their order of publication.
type workload []nature

func newWorkload(messages int, seed uint64) workload {
	w := make(workload, messages)
	random := rand.New(rand.NewPCG(seed, 0))
	for i := 0; i < messages; i += 100 {
		w[i+random.IntN(100)] = poison
	}
	for k := range killers {
		// A killer that is parked behind poison would never run.
		i := messages*(2*k+1)/(2*killers)/block*block + block/2
		for !w.free(i) {
			i++
		}
		w[i] = killer
	}
	return w
}

func keyOf(i int) int { return i/block*lanes + i%lanes }

// earlier yields the messages of i's key that were published before it.
func earlier(i int) func(func(int) bool) {
	return func(yield func(int) bool) {
		for j := i - lanes; j >= i/block*block && yield(j); j -= lanes {
		}
	}
}

// free reports whether every subject can handle message i before the fix.
func (w workload) free(i int) bool {
	for j := range earlier(i) {
		if w[j] != healthy {
			return false
		}
	}
	return w[i] == healthy
}

func newMessage(i int) *transport.Message {
	return &transport.Message{Key: []byte("k" + strconv.Itoa(keyOf(i))), Body: []byte(strconv.Itoa(i))}
}

func (w workload) index(body []byte) (int, error) {
	i, err := strconv.Atoi(string(body))
	if err == nil && (i < 0 || i >= len(w)) {
		err = strconv.ErrRange
	}
	return i, err
}
