package park

import (
	"context"
	"strconv"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// Copy is an outbox item: a quarantine of which the DLQ is still owed a copy.
// It only points at the record, so erasing the record leaves nothing behind.
type Copy struct {
	RecordID string
	// Replays tells this quarantine of the record from earlier ones.
	Replays int
	key     string
}

func (c Copy) at(t time.Time) Copy {
	c.key = outboxPrefix + stamp(t) + c.RecordID + strconv.Itoa(c.Replays)
	return c
}

// Announce owes the DLQ a copy of the line's failed head.
func (tx *Tx) Announce(l *Line) {
	tx.KV.Put(Copy{RecordID: l.HeadID(), Replays: l.Failure.Replays}.at(tx.Now).key, nil)
}

// ClaimCopies takes the oldest owed copies, and hides them from other
// processes for the given time.
func (b *Book) ClaimCopies(ctx context.Context, limit int, hide time.Duration) ([]Copy, error) {
	now := b.Now()
	items, err := b.st.Range(ctx, b.name, store.Span{From: outboxPrefix, To: outboxPrefix + stamp(now.Add(time.Millisecond)), Limit: limit})
	if err != nil || len(items) == 0 {
		return nil, err
	}
	var commit store.Commit
	copies := make([]Copy, len(items))
	for i, it := range items {
		rest := it.Key[len(outboxPrefix)+stampLen:]
		replays, _ := strconv.Atoi(rest[lineIDLen+seqLen:]) // we wrote it
		copies[i] = Copy{RecordID: rest[:lineIDLen+seqLen], Replays: replays}.at(now.Add(hide))
		commit.If = append(commit.If, store.Condition{Key: it.Key, Version: it.Version})
		commit.Deletes = append(commit.Deletes, it.Key)
		commit.Puts = append(commit.Puts, store.Put{Key: copies[i].key})
	}
	return copies, b.st.Commit(ctx, b.name, commit)
}

// SettleCopies removes the claimed copies that are done, and shows the others
// again at once.
func (b *Book) SettleCopies(ctx context.Context, done, again []Copy) error {
	return store.Update(ctx, b.st, b.name, func(tx *store.Tx) error {
		for _, c := range done {
			tx.Delete(c.key)
		}
		tx.Load(convert(again, func(c Copy) string { return c.key })...)
		for _, c := range again {
			if _, ours := tx.Get(c.key); ours {
				tx.Delete(c.key)
				tx.Put(c.at(b.Now()).key, nil)
			}
		}
		return nil
	})
}

// OwesCopies reports whether the outbox has anything in it.
func (b *Book) OwesCopies(ctx context.Context) (bool, error) {
	items, err := b.st.Range(ctx, b.name, store.Prefix(outboxPrefix, 1))
	return len(items) > 0, err
}
