package attempts

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// epochTrust is how long a higher epoch keeps a lower one out. It is not for
// ever, because epochs start again when a group is deleted.
const epochTrust = time.Minute

// owner is the stored state of one exclusive partition.
type owner struct {
	// Token is zero once the owner has let go in good order.
	Token uint64    `json:"token,omitempty"`
	Epoch int64     `json:"epoch,omitempty"`
	At    time.Time `json:"at"`
	// SuspectTo: a process may have died on an offset below it.
	SuspectTo int64 `json:"suspect_to,omitempty"`
}

// OwnerKey is the store key of a partition's owner.
func OwnerKey(partitionID string) string {
	sum := sha256.Sum256([]byte(partitionID))
	return "p/" + hex.EncodeToString(sum[:12])
}

// Claim installs token as the owner of p, whose first delivery has the given
// offset, and returns the offset below which deliveries are suspects. It
// refuses if a later owner is in place.
func Claim(tx *store.Tx, p *transport.Partition, token uint64, first int64, now time.Time) (suspectTo int64, ok bool) {
	key := OwnerKey(p.ID)
	last, _ := store.GetJSON[owner](tx, key)
	if last.Token == token {
		return last.SuspectTo, true
	}
	suspectTo = last.SuspectTo
	if last.Token != 0 {
		suspectTo = max(suspectTo, p.Horizon)
		if last.Epoch > p.Epoch && now.Sub(last.At) < epochTrust {
			return suspectTo, false
		}
	}
	if first >= suspectTo {
		suspectTo = 0 // the commit has passed it
	}
	store.PutJSON(tx, key, owner{Token: token, Epoch: p.Epoch, At: now, SuspectTo: suspectTo})
	return suspectTo, true
}

// Owns reports whether token owns the partition, and makes the transaction
// depend on that.
func Owns(tx *store.Tx, partitionID string, token uint64) bool {
	o, _ := store.GetJSON[owner](tx, OwnerKey(partitionID))
	return o.Token == token
}

// Resign tells the next owner that this one did not die. Offsets below
// suspectTo stay suspect.
func Resign(tx *store.Tx, partitionID string, token uint64, suspectTo int64) {
	key := OwnerKey(partitionID)
	if o, _ := store.GetJSON[owner](tx, key); o.Token == token {
		o.Token, o.SuspectTo = 0, max(o.SuspectTo, suspectTo)
		store.PutJSON(tx, key, o)
	}
}
