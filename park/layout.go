package park

import (
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The keys of a space. No key holds message data.
const (
	metaKey       = "m/meta"
	linePrefix    = "l/" // + line ID
	entryPrefix   = "e/" // + record ID
	duePrefix     = "d/" // + time + line ID
	memberPrefix  = "g/" // + fingerprint/state/ + first failure + line ID
	tallyPrefix   = "c/" // + fingerprint/what: a counter
	inflowPrefix  = "i/" // + minute + fingerprint: a counter
	totalPrefix   = "n/" // + what: a counter
	outboxPrefix  = "o/" // + time + record ID + replays
	namePrefix    = "name/"
	registrySpace = ""
)

// What the counters count, beside the heads in each State.
const (
	countHeld   = "held"
	countBytes  = "bytes"
	countKeys   = "keys"
	countLines  = "lines"
	countBirths = "births"
)

const (
	lineIDBytes = 10
	lineIDLen   = 16
	seqLen      = 8 // 40 bits
	stampLen    = 12
)

// alphabet sorts as the numbers do.
var alphabet = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

// RecordID names the entry with that number in that line. It never changes
// while the message is held, and is safe to log.
func RecordID(lineID string, seq uint64) string {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], seq)
	return lineID + alphabet.EncodeToString(b[3:])
}

// ParseRecordID is the reverse of RecordID. It takes either letter case.
func ParseRecordID(id string) (lineID string, seq uint64, err error) {
	clean := strings.ToLower(strings.TrimSpace(id))
	b, err := alphabet.DecodeString(clean)
	if err != nil || len(clean) != lineIDLen+seqLen || len(b) != lineIDBytes+5 {
		return "", 0, fmt.Errorf("%.40q is not a record ID: one has %d digits and letters from a to v", id, lineIDLen+seqLen)
	}
	return clean[:lineIDLen], binary.BigEndian.Uint64(b[len(b)-8:]) & (1<<40 - 1), nil
}

func entryKey(lineID string, seq uint64) string { return entryPrefix + RecordID(lineID, seq) }

// stamp writes a time so that it sorts. Times outside 1970 to 10889 are clamped.
func stamp(t time.Time) string {
	return strconv.FormatInt(1<<48|min(max(t.UnixMilli(), 0), 1<<48-1), 16)[1:]
}

func parseStamp(s string) time.Time {
	ms, _ := strconv.ParseInt(s[:stampLen], 16, 64) // we wrote it
	return time.UnixMilli(ms)
}

func memberSpan(fingerprint string, state State) string {
	return memberPrefix + fingerprint + "/" + string(state) + "/"
}

// footprint is all that a line adds to the indexes and counters. Saving a line
// takes its old footprint away and adds the new one, so they cannot drift.
type footprint struct {
	exists      bool
	state       State
	len, bytes  int64
	blocks      bool
	archive     bool
	fingerprint string
	dueKey      string
	memberKey   string
	hungToken   uint64
}

func (l *Line) footprint() footprint {
	f := footprint{
		exists: true, state: l.State, len: l.Len, bytes: l.Bytes,
		blocks: l.Key.Blocks(), archive: l.Key.Kind == Archive,
	}
	if due := l.wakes(); !due.IsZero() {
		f.dueKey = duePrefix + stamp(due) + l.ID
	}
	if l.Lease.Hung {
		f.hungToken = l.Lease.Token
	}
	if l.Failure != nil {
		f.fingerprint = l.Failure.Fingerprint
		f.memberKey = memberSpan(f.fingerprint, l.State) + stamp(l.Failure.First) + l.ID
	}
	return f
}

// count adds the footprint to the counters, or with sign -1 takes it away.
func (f footprint) count(add func(key string, delta int64), sign int64) {
	if f.exists && !f.archive {
		add(totalPrefix+countLines, sign)
	}
	if f.len == 0 {
		return
	}
	scopes := []string{totalPrefix}
	if f.fingerprint != "" {
		scopes = append(scopes, tallyPrefix+f.fingerprint+"/")
	}
	for _, scope := range scopes {
		add(scope+string(f.state), sign)
		if f.len > 1 {
			add(scope+string(Parked), sign*(f.len-1))
		}
		if f.blocks {
			add(scope+countKeys, sign)
		}
	}
	if !f.archive {
		add(totalPrefix+countHeld, sign*f.len)
		add(totalPrefix+countBytes, sign*f.bytes)
	}
}
