// Package attempts finds out who was running when a process died.
//
// A broker's delivery count rises for every prefetched message, so it raises
// suspicion and proves nothing. A suspect's attempt is therefore recorded
// before it runs. One that was recorded by a process that died runs alone, and
// one that died alone twice is convicted.
package attempts

import "github.com/bezoar-go/bezoar/transport"

// NativeDeaths is how many earlier deliveries convict a message where there is
// no store to record attempts in.
const NativeDeaths = 4

// Suspect reports whether a process may have died while it had d. The broker's
// count decides; without one, the offset that Claim returned does.
func Suspect(d *transport.Delivery, suspectTo int64) bool {
	if d.Count != 0 {
		return d.Count > 1
	}
	return d.Positioned && d.Offset < suspectTo
}

// NearLimit reports whether d must move into the store before the broker's own
// limit removes it. Half of the limit is left for processes that die before
// they can move it.
func NearLimit(d *transport.Delivery, limit int) bool {
	return limit > 0 && d.Count >= min(limit, max(2, (limit+1)/2))
}
