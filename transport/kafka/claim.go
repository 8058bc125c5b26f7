package kafka

import "github.com/bezoar-go/bezoar/transport"

// claim is one period of owning a partition. What is fetched stays tied to the
// claim that asked for it, so it never reaches a later one. Source.mu guards
// every field but the ledger.
type claim struct {
	cursor
	generation int32
	// owner is nil until the claim has a position.
	owner *transport.Partition
	// before is this process's earlier period, while the consumer is still in it.
	before *transport.Partition
	// rewind, if not negative, is the highest offset to start from.
	rewind  int64
	leaving bool
	// lost forbids commits: somebody else may own the partition already.
	lost bool

	ledger ledger
	prefix string
	end    int64 // the high watermark
	// fetching is set from a request until its chunk has been read or dropped.
	fetching bool
	// served orders requests: the claim that has waited longest goes first.
	served uint64
	// astray means that the broker does not have the offset next.
	astray bool
	stall  *stall
	// reread allows one more fetch of a stalled batch.
	reread bool
}

func newClaim(tp topicPartition, generation int32) *claim {
	return &claim{
		topicPartition: tp, leader: leader{node: noLeader}, lastEpoch: -1,
		generation: generation,
		rewind:     -1,
	}
}

func (c *claim) live() bool { return c.owner != nil && !c.leaving }

func (c *claim) revoke() {
	c.leaving = true
	if c.owner != nil {
		c.owner.Revoke()
	}
}

// advance moves on to offset. Everything below is delivered or given up.
func (c *claim) advance(offset int64, epoch int32) {
	if offset > c.next {
		c.next, c.lastEpoch, c.stall = offset, epoch, nil
		c.ledger.pass(offset)
	}
}

// ceiling is the first offset that may not be delivered yet.
func (c *claim) ceiling(span int64) int64 {
	if _, _, committed := c.ledger.state(); committed != unconfirmed {
		return committed + span
	}
	return 0
}
