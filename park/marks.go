package park

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/bezoar-go/bezoar/transport"
)

// Mark is the highest offset of one partition that a line has taken.
type Mark struct {
	_         struct{} `cbor:",toarray"`
	Partition string
	Offset    int64
	// Millis is the latest timestamp taken. A later one at a lower offset means
	// that the log was truncated or made again, and the message is new.
	Millis int64
}

// recentLimit is more than a broker without offsets delivers of one key at once.
const recentLimit = 32

// Seen reports whether d is a redelivery that must be acked and not run: the
// line has, or has had, d or a later message of its log.
func (l *Line) Seen(d *transport.Delivery, stableIDs bool) bool {
	if d.Positioned {
		i := l.mark(d.From.ID)
		return i >= 0 && d.Offset <= l.Marks[i].Offset && d.Timestamp.UnixMilli() <= l.Marks[i].Millis
	}
	return stableIDs && slices.Contains(l.Recent, xxhash.Sum64String(d.ID))
}

// Admit notes that d has been appended, so that Seen recognises it.
//
// If d is older than what the line holds, the memory is rewound to d. The
// later messages, which follow it again, are then appended again, and the key
// does not end on an old one. Without offsets, any redelivery may be older,
// unless it came in the same receive as the last one admitted.
func (l *Line) Admit(d *transport.Delivery, stableIDs bool) {
	switch {
	case d.Positioned:
		mark := Mark{Partition: d.From.ID, Offset: d.Offset, Millis: d.Timestamp.UnixMilli()}
		if i := l.mark(d.From.ID); i < 0 {
			l.Marks = append(l.Marks, mark)
		} else {
			mark.Millis = max(mark.Millis, l.Marks[i].Millis)
			l.Marks[i] = mark
		}
	case stableIDs:
		if d.Count != 1 && d.From != l.admitted {
			l.Recent = nil
		}
		l.admitted = d.From
		l.Recent = appendLatest(l.Recent, xxhash.Sum64String(d.ID), recentLimit)
	}
}

// Pass notes that d runs without being held, and so will what follows it. The
// marks that could cover any of those go: once one of a run is repeated,
// dropping a later one would leave the key on an old message.
func (tx *Tx) Pass(l *Line, d *transport.Delivery) {
	n := len(l.Marks)
	l.Marks = slices.DeleteFunc(l.Marks, func(m Mark) bool { return m.Partition != d.From.ID || m.Offset >= d.Offset })
	if len(l.Marks) < n {
		tx.Save(l)
	}
}

func (l *Line) mark(partition string) int {
	return slices.IndexFunc(l.Marks, func(m Mark) bool { return m.Partition == partition })
}

// DropMarks forgets the marks that a commit has passed, and those of
// partitions that the source does not have.
func (l *Line) DropMarks(committed map[string]int64) {
	l.Marks = slices.DeleteFunc(l.Marks, func(m Mark) bool {
		next, ours := committed[m.Partition]
		return !ours || next > m.Offset
	})
}
