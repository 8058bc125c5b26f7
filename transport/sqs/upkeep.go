package sqs

import (
	"context"
	"slices"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const (
	// maxHidden is how long SQS lets one receive last, less a minute for the
	// time that an extension takes to get there. Asking for more is an error.
	maxHidden = 12*time.Hour - time.Minute

	// A FIFO group waits for its deletes, so they linger less.
	standardLinger = 100 * time.Millisecond
	fifoLinger     = 10 * time.Millisecond

	deleteCalls = 8
	changeCalls = 16
	// quietFailures is how often an entry may fail before it is reported.
	quietFailures = 2
)

func (k *keeper) run() {
	timer := time.NewTimer(maxHidden)
	defer timer.Stop()
	for {
		k.mu.Lock()
		p := k.plan(time.Now())
		k.start(p)
		k.mu.Unlock()
		if p.news {
			k.report(nil)
		}
		timer.Reset(time.Until(p.next))
		select {
		case <-k.wake:
		case <-timer.C:
		case <-k.ctx.Done():
			return
		}
	}
}

// plan is the work that is due at one moment.
type plan struct {
	now, next time.Time
	// deletes has at most one lease of each FIFO group.
	deletes, changes []*lease
	// held is set if more acks can come.
	held bool
	// news is set if a waiting Fetch may have something to do.
	news bool
}

// due reports whether t has come. If not, the loop wakes then.
func (p *plan) due(t time.Time) bool {
	if t.After(p.now) && t.Before(p.next) {
		p.next = t
	}
	return !t.After(p.now)
}

func (k *keeper) plan(now time.Time) *plan {
	p := &plan{now: now, next: now.Add(maxHidden)}
	// The margin gives handlers time to stop, and a delete time to arrive.
	margin := min(k.visibility/6, 30*time.Second)
	for _, l := range k.leases {
		if l.over() {
			continue
		}
		if p.due(l.deadline.Add(-margin)) {
			l.lost = true
		}
		if l.lost && !l.part.Revoked() {
			l.part.Revoke()
			p.news = true
		}
		p.held = p.held || l.state == held
		if !l.busy {
			was := l.state
			k.planLease(p, l)
			p.news = p.news || l.state != was
		}
	}
	before := len(k.leases)
	if k.leases = slices.DeleteFunc(k.leases, (*lease).over); len(k.leases) < before {
		close(k.shrunk)
		k.shrunk = make(chan struct{})
	}
	return p
}

func (k *keeper) planLease(p *plan, l *lease) {
	if l.state == acked && l.earlier != nil && (l.earlier.state == released || l.earlier.state == abandoned) {
		// The earlier message will come again, so this one must follow it.
		l.state = released
	}
	if l.lost {
		switch {
		case l.state == held:
		case l.state == acked && !k.queue.fifo && l.failures == 0:
			// One try can only save a duplicate. On FIFO it could remove a message
			// from behind one that another consumer is running again.
			p.deletes = append(p.deletes, l)
		default:
			l.state = abandoned
		}
		return
	}
	switch {
	case l.state == released && !k.keepHidden:
		if p.due(l.retryAt) {
			p.changes = append(p.changes, l)
		}
	case l.state == acked && (l.earlier == nil || l.earlier.state == deleted) && l.failures == 0:
		p.deletes = append(p.deletes, l)
	case p.due(l.extendAt):
		p.changes = append(p.changes, l)
	case l.state == acked && (l.earlier == nil || l.earlier.state == deleted) && p.due(l.retryAt):
		p.deletes = append(p.deletes, l)
	}
}

func (k *keeper) start(p *plan) {
	slices.SortStableFunc(p.changes, func(a, b *lease) int { return a.deadline.Compare(b.deadline) })
	for batch := range slices.Chunk(p.changes, maxBatch) {
		if k.changes == changeCalls {
			break
		}
		k.startChange(batch, p.now)
	}
	linger := standardLinger
	if k.queue.fifo {
		linger = fifoLinger
	}
	slices.SortStableFunc(p.deletes, func(a, b *lease) int { return a.ackedAt.Compare(b.ackedAt) })
	for batch := range slices.Chunk(p.deletes, maxBatch) {
		if k.deletes == deleteCalls {
			break
		}
		// A short batch first waits for more acks, and then a little for the calls
		// in flight, which free the next message of their groups.
		filling := p.held && !k.eager && k.flushes == 0 && !p.due(batch[0].ackedAt.Add(linger))
		if len(batch) < maxBatch && (filling || k.queue.fifo && k.deletes > 0 && !p.due(k.lastDelete.Add(standardLinger))) {
			break
		}
		k.lastDelete = p.now
		k.startDelete(batch)
	}
}

// call makes one batch call in the background, and gives each entry's outcome
// to done under mu. calls is the count that it belongs to.
func (k *keeper) call(batch []*lease, calls *int, request func(context.Context) []outcome, done func(i int, o outcome)) {
	*calls++
	for _, l := range batch {
		l.busy = true
	}
	k.running.Go(func() {
		// A call that hangs must leave time for another before the deadline.
		ctx, cancel := context.WithTimeout(k.ctx, min(max(k.visibility/6, 2*time.Second), requestTimeout))
		defer cancel()
		results := request(ctx)
		var failure error
		k.update(func() {
			*calls--
			for i, l := range batch {
				l.busy = false
				o := results[i]
				if o.refused {
					l.lost = true
					l.part.Revoke()
				}
				if o.err != nil {
					if l.failures++; l.retry == nil {
						l.retry = newBackOff()
					}
					l.retryAt = time.Now().Add(l.retry.NextBackOff())
					if o.refused || l.failures > quietFailures {
						failure = o.err
					}
				}
				done(i, o)
			}
		})
		k.report(failure)
	})
}

func (k *keeper) startDelete(batch []*lease) {
	const action = "DeleteMessageBatch"
	in := &awssqs.DeleteMessageBatchInput{QueueUrl: &k.queue.url}
	for i, l := range batch {
		in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: entryID(i), ReceiptHandle: &l.handle})
	}
	k.call(batch, &k.deletes, func(ctx context.Context) []outcome {
		out, err := k.client.DeleteMessageBatch(ctx, in)
		if err != nil {
			return allFailed(len(batch), callFailed(k.queue.name, action, err))
		}
		id := func(e types.DeleteMessageBatchResultEntry) *string { return e.Id }
		return outcomes(k.queue.name, action, len(batch), out.Successful, id, out.Failed)
	}, func(i int, o outcome) {
		if o.err == nil {
			batch[i].state = deleted
		}
	})
}

// startChange extends some leases and releases others.
func (k *keeper) startChange(batch []*lease, now time.Time) {
	const action = "ChangeMessageVisibilityBatch"
	in := &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: &k.queue.url}
	for i, l := range batch {
		entry := types.ChangeMessageVisibilityBatchRequestEntry{Id: entryID(i), ReceiptHandle: &l.handle}
		if l.state != released || k.keepHidden {
			entry.VisibilityTimeout = int32(max(min(k.visibility, l.polled.Add(maxHidden).Sub(now)), time.Second) / time.Second)
		}
		in.Entries = append(in.Entries, entry)
	}
	k.call(batch, &k.changes, func(ctx context.Context) []outcome {
		out, err := k.client.ChangeMessageVisibilityBatch(ctx, in)
		if err != nil {
			return allFailed(len(batch), callFailed(k.queue.name, action, err))
		}
		id := func(e types.ChangeMessageVisibilityBatchResultEntry) *string { return e.Id }
		return outcomes(k.queue.name, action, len(batch), out.Successful, id, out.Failed)
	}, func(i int, o outcome) {
		l, asked := batch[i], time.Duration(in.Entries[i].VisibilityTimeout)*time.Second
		switch {
		case o.err != nil:
			l.extendAt = l.retryAt
		case asked == 0:
			l.state = abandoned
		default:
			k.hiddenFrom(l, now, asked)
			if asked < k.visibility {
				l.extendAt = l.deadline // SQS allows no more
			}
			if l.state != acked {
				l.failures, l.retry, l.retryAt = 0, nil, time.Time{}
			}
			l.unproven.Store(false)
		}
	})
}
