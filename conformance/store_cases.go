package conformance

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

func storeCases() []storeCase {
	return []storeCase{
		{"Values", storeValues},
		{"Keys", storeKeys},
		{"OwnBytes", storeOwnBytes},
		{"Conditions", storeConditions},
		{"VersionsNeverReused", storeVersions},
		{"Resend", storeResend},
		{"Range", storeRange},
		{"Counters", storeCounters},
		{"LargeValue", storeLargeValue},
		{"LargeCommit", storeLargeCommit},
		{"Spaces", storeSpaces},
		{"Contention", storeContention},
		{"EndedContext", storeEndedContext},
		{"Clock", storeClock},
	}
}

func storeValues(p *storeProbe) {
	p.get()
	p.commit(store.Commit{})
	p.absent("never", "give a zero item for a key that was never put")
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(255 - i)
	}
	for _, value := range [][]byte{[]byte("text"), nil, every, {}, []byte("42"), {0}, []byte("\r\n'\"\\")} {
		p.put("k", value)
		items := p.get("k", "never", "k")
		for _, it := range append(p.scan(store.Prefix("k", 1)), items[0], items[2]) {
			p.holds(it, value)
			p.require(it.Version == items[0].Version, "Range and Get give different versions of one value: give the same")
		}
	}
	p.remove("k", "never")
	p.absent("k", "apply every delete")
}

func storeKeys(p *storeProbe) {
	keys := []string{strings.Repeat("k", 512), "a ", "a  ", "a-b", "ab", "1", "01", "1.0", "null", `\u0041`}
	for c := ' '; c <= '~'; c++ {
		if c != '1' {
			keys = append(keys, string(c))
		}
	}
	var c store.Commit
	for _, key := range keys {
		c.If = append(c.If, store.Condition{Key: key})
		c.Puts = append(c.Puts, store.Put{Key: key, Value: []byte(key)})
	}
	p.commit(c)
	for _, it := range p.get(keys...) {
		p.holds(it, []byte(it.Key))
	}
	slices.Sort(keys)
	p.lists(store.Prefix("", 1000), keys...)
	p.remove(keys...)
	p.lists(store.Prefix("", 1000))
}

func (p *storeProbe) lists(span store.Span, want ...string) {
	var got []string
	for _, it := range p.scan(span) {
		got = append(got, it.Key)
	}
	p.require(slices.Equal(got, want), "Range(%+v) gave %d keys %.20q, want %d keys %.20q: sort by bytes, not by locale; include From, exclude To, and apply Limit last",
		span, len(got), got[:min(len(got), 12)], len(want), want[:min(len(want), 12)])
}

func storeOwnBytes(p *storeProbe) {
	value := []byte("original")
	p.put("k", value)
	p.require(string(value) == "original", "Commit changed its caller's value: work on a copy")
	clear(value)
	for _, it := range append(p.get("k"), p.scan(store.Prefix("k", 1))...) {
		clear(it.Value)
	}
	p.require(string(p.item("k").Value) == "original", "a caller changed a stored value through a shared slice: copy values on the way in and out")
}

func storeConditions(p *storeProbe) {
	p.put("a", []byte("1"))
	stale := p.item("a").Version
	p.put("a", []byte("2"))
	p.put("victim", nil)
	good := store.Condition{Key: "a", Version: p.item("a").Version}
	c := store.Commit{Puts: []store.Put{{Key: "new"}}, Deletes: []string{"victim"}, Adds: []store.Add{{Key: "n", Delta: 1}}}
	for why, bad := range map[string]store.Condition{
		"a version is stale":                        {Key: "a", Version: stale},
		"a version is wrong in its last bit":        {Key: "a", Version: good.Version ^ 1},
		"a key that must be absent exists":          {Key: "a"},
		"a key that must be absent has empty value": {Key: "victim"},
		"a key that must exist is absent":           {Key: "gone", Version: stale},
	} {
		for _, c.If = range [][]store.Condition{{bad}, {good, bad}, {bad, good}} {
			p.conflict(why, c)
		}
		p.conflict(why, store.Commit{If: []store.Condition{bad}})
	}
	p.absent("new", "write nothing on a conflict")
	p.absent("n", "write nothing on a conflict")
	p.require(p.item("victim").Version != 0, "a conflicting commit deleted a key: write nothing on a conflict")
	c.If = []store.Condition{good, {Key: "gone"}}
	p.commit(c)
	p.holds(p.item("new"), nil)
	p.absent("victim", "apply every delete")
	p.require(p.item("a").Version == good.Version, "a key's version changed without a put: change only the keys that a commit writes")
}

func storeVersions(p *storeProbe) {
	seen := map[int64]bool{}
	for i := range 9 {
		p.put("k", []byte("same"))
		version := p.item("k").Version
		p.require(!seen[version], "a key had version %d twice: give a new one at each put, also of the same value, after a delete, and once the space was empty", version)
		seen[version] = true
		if i%3 != 0 {
			p.remove("k")
		}
	}
}

func storeResend(p *storeProbe) {
	for range 2 {
		c := store.Commit{
			If:   []store.Condition{{Key: "k", Version: p.item("k").Version}},
			Puts: []store.Put{{Key: "k"}},
			Adds: []store.Add{{Key: "n", Delta: 1}},
		}
		p.commit(c)
		p.conflict("the same commit had been applied", c)
	}
	n := p.item("n").Count
	p.require(n == 2, "two commits, each sent twice, added %d: apply adds only if the conditions hold", n)
}

func storeRange(p *storeProbe) {
	p.lists(store.Prefix("", 1))
	keys := []string{"B", "a", "a/1", "a/10", "a/2", "a0", "b", "~"}
	for _, i := range []int{4, 0, 7, 2, 6, 1, 5, 3} {
		p.put(keys[i], nil)
	}
	bounds := []string{"", "a", "a/", "a/10", "b", "\x7f"}
	for _, from := range bounds {
		for _, to := range bounds {
			want := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key < from || key >= to })
			for _, reverse := range []bool{false, true} {
				for _, limit := range []int{2, math.MaxInt} {
					p.lists(store.Span{From: from, To: to, Limit: limit, Reverse: reverse}, want[:min(limit, len(want))]...)
				}
				slices.Reverse(want)
			}
		}
	}
}

func storeCounters(p *storeProbe) {
	var total int64
	for _, delta := range []int64{0, 5, -7, 0, 2, 1<<60 + 1, 1, -1<<60 - 2, 3} {
		p.commit(store.Commit{Adds: []store.Add{{Key: "n", Delta: delta}}})
		if total += delta; total == 0 {
			p.absent("n", "remove a counter that reaches zero")
			continue
		}
		p.lists(store.Prefix("", 9), "n")
		for _, it := range append(p.get("n"), p.scan(store.Prefix("", 9))...) {
			p.require(it.Count == total, "a counter is %d, want %d: add exactly, in signed 64 bits", it.Count, total)
			p.require(it.Version != 0 && len(it.Value) == 0, "a counter has version %d and %d bytes: give it a version other than zero, and no value", it.Version, len(it.Value))
		}
	}
	p.remove("n")
	p.absent("n", "let Deletes remove counters too")
}

func storeLargeValue(p *storeProbe) {
	value := bytes.Repeat([]byte(rand.Text()+"\x00\xff"), 10<<20/28)
	p.put("k", value)
	it := p.item("k")
	p.holds(it, value)
	p.commit(store.Commit{If: []store.Condition{{Key: "k", Version: it.Version}}, Deletes: []string{"k"}})
}

func storeLargeCommit(p *storeProbe) {
	const size = 8200 // more arguments than one Lua call takes
	keys := make([]string, size)
	var c store.Commit
	for i := range keys {
		keys[i] = fmt.Sprintf("k/%05d", i)
		c.Puts = append(c.Puts, store.Put{Key: keys[i], Value: []byte(keys[i][:i%8])})
	}
	p.commit(c)
	p.lists(store.Prefix("k/", size+1), keys...)
	c = store.Commit{Deletes: keys}
	for i, it := range p.get(keys...) {
		p.holds(it, []byte(keys[i][:i%8]))
		c.If = append(c.If, store.Condition{Key: it.Key, Version: it.Version})
	}
	c.If[size-1].Version ^= 1
	p.conflict("the last of many conditions fails", c)
	c.If[size-1].Version ^= 1
	p.commit(c)
	p.lists(store.Prefix("", 1))
}

func storeSpaces(p *storeProbe) {
	base := p.space
	key := base + "/k"
	spaces := []string{"", base, strings.ToLower(base), "{}" + base, "}" + base + "{"}
	for _, suffix := range []string{"/", ":", " ", "+", "%20", "{x}", "*", "'; --", "\x00", "é", "\xff", "\xfe", "/" + base, strings.Repeat("x", 200)} {
		spaces = append(spaces, base+suffix)
	}
	for i, space := range spaces {
		p.space = space
		p.absent(key, fmt.Sprintf("keep the space %q apart from the others", space))
		p.put(key, []byte(strconv.Itoa(i)))
	}
	for i, space := range spaces {
		p.space = space
		p.holds(p.item(key), []byte(strconv.Itoa(i)))
		if space != "" {
			n := len(p.scan(store.Prefix("", 9)))
			p.require(n == 1, "the space %q lists %d keys, want 1: escape or delimit the names of spaces", space, n)
		}
		p.remove(key)
	}
}

// storeContention has writers claim numbered slots. Each claim depends on a key
// that it does not write, which catches a store that locks only written keys.
func storeContention(p *storeProbe) {
	const writers, claims = 6, 8
	errs := make([]error, writers)
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := 0; i < claims && errs[w] == nil; i++ {
				errs[w] = store.Update(p.ctx, p.st, p.space, func(tx *store.Tx) error {
					storeClaim(tx, w, writers)
					return nil
				})
			}
		})
	}
	wg.Wait()
	err := errors.Join(errs...)
	p.require(err == nil, "a concurrent writer failed: queue concurrent commits, or return store.ErrConflict: %w", err)
	slots, count := len(p.scan(store.Prefix("slot/", 1000))), p.item("claims").Count
	p.require(slots == writers*claims && count == writers*claims,
		"%d concurrent claims took %d slots and counted %d: check conditions and write under one lock per space", writers*claims, slots, count)
}

// storeClaim takes the slot whose number is the sum of all writers' tallies.
func storeClaim(tx *store.Tx, writer, writers int) {
	keys := make([]string, writers)
	for w := range keys {
		keys[w] = "tally/" + strconv.Itoa(w)
	}
	tx.Load(keys...)
	sum := 0
	for _, key := range keys {
		tally, _ := tx.Get(key)
		sum += len(tally)
	}
	own, _ := tx.Get(keys[writer])
	tx.Put(keys[writer], append(own, 'x'))
	tx.Put("slot/"+strconv.Itoa(sum), nil)
	tx.Add("claims", 1)
}

func storeEndedContext(p *storeProbe) {
	ctx, cancel := context.WithCancel(p.ctx)
	cancel()
	errs := map[string]error{"Commit": p.st.Commit(ctx, p.space, store.Commit{Puts: []store.Put{{Key: "k"}}})}
	_, errs["Get"] = p.st.Get(ctx, p.space, "k")
	_, errs["Range"] = p.st.Range(ctx, p.space, store.Prefix("", 1))
	_, errs["Now"] = p.st.Now(ctx)
	for method, err := range errs {
		p.require(errors.Is(err, context.Canceled), "%s gave %v on a cancelled context: return an error that wraps the context's", method, err)
	}
	p.put("later", nil)
	p.holds(p.item("later"), nil)
}

func storeClock(p *storeProbe) {
	first, err := p.st.Now(p.ctx)
	p.require(err == nil, "Now failed: %w", err)
	p.require(time.Since(first).Abs() < time.Hour, "Now is %v, far from this machine's time: check its unit and zone", first)
	time.Sleep(20 * time.Millisecond)
	second, err := p.st.Now(p.ctx)
	p.require(err == nil, "Now failed: %w", err)
	p.require(second.After(first), "Now went from %v to %v in 20 ms: read the clock at each call, to the millisecond", first, second)
}
