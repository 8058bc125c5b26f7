package conformance

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
)

// sampleHeader names a sample, since its body may be absent.
const sampleHeader = "sample"

func sampleName(m *core.Message) string {
	name, _ := m.Header(sampleHeader)
	return string(name)
}

// samples returns the awkward messages that the transport claims to carry.
func (p *probe) samples() map[string]*core.Message {
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(255 - i)
	}
	headers := []core.Header{{Key: "zulu", Value: []byte("1")}, {Key: "binary", Value: every}, {Key: "empty", Value: []byte{}}}
	if p.has(RepeatedHeaders) {
		headers = append(headers, core.Header{Key: "zulu", Value: []byte("2")})
	}
	if p.has(NilHeaders) {
		headers = append(headers, core.Header{Key: "nil"})
	}
	all := map[string]*core.Message{
		"binary":     {Key: []byte("\x00\xff key"), Body: every},
		"headers":    {Key: []byte("headers"), Body: []byte(" "), Headers: append(headers, p.h.TypedHeaders...)},
		"no key":     {Body: []byte("{\"a\": 1}\r\n")},
		"empty body": {Key: []byte("empty"), Body: []byte{}},
	}
	if p.has(NilBody) {
		all["nil body"] = &core.Message{Key: []byte("tombstone")}
	}
	if p.has(EmptyKey) {
		all["empty key"] = &core.Message{Key: []byte{}, Body: []byte("x")}
	}
	for name, m := range all {
		m.Headers = append(m.Headers, core.Header{Key: sampleHeader, Value: []byte(name)})
	}
	return all
}

// describe writes all that must survive, so that two messages can be compared.
func describe(m *core.Message) string {
	show := func(b []byte) string {
		if b == nil {
			return "nil"
		}
		return fmt.Sprintf("%q", b)
	}
	text := "key " + show(m.Key) + ", body " + show(m.Body)
	for _, h := range m.Headers {
		text += fmt.Sprintf(", header %s %s%s", h.Key, h.Type, show(h.Value))
	}
	return text
}

// carried describes m without what a broker may add to sent, or is known to lose.
func (p *probe) carried(m, sent *core.Message) string {
	c := m.Clone()
	c.Headers = slices.DeleteFunc(c.Headers, func(h core.Header) bool {
		_, ours := sent.Header(h.Key)
		return !ours
	})
	if !p.has(HeaderOrder) {
		slices.SortStableFunc(c.Headers, func(a, b core.Header) int { return cmp.Compare(a.Key, b.Key) })
	}
	if !p.has(NilBody) {
		c.Body = append([]byte{}, c.Body...)
	}
	for i := 0; i < len(c.Headers) && !p.has(NilHeaders); i++ {
		c.Headers[i].Value = append([]byte{}, c.Headers[i].Value...)
	}
	return describe(&c)
}

func scribble(m *core.Message) {
	clear(m.Key)
	clear(m.Body)
	for i := range m.Headers {
		clear(m.Headers[i].Value)
		m.Headers[i].Key = "scribbled"
	}
	m.Key, m.Body = []byte("scribbled"), nil
}

func bytesExact(p *probe) {
	var (
		samples       = p.samples()
		dlq           = p.dlq(p.create(newName()))
		first, replay sync.Map // of *core.Message, by sample
		mended        atomic.Bool
	)
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		before := describe(samples[name])
		p.publish(samples[name])
		p.require(describe(samples[name]) == before, "Send changed the message %q: copy what you need to change", name)
	}
	p.run(func(_ context.Context, m *core.Message) error {
		name, seen := sampleName(m), new(m.Clone())
		if scribble(m); mended.Load() {
			replay.Store(name, seen)
			return nil
		}
		first.LoadOrStore(name, seen)
		return errPoison
	}, withDLQ(dlq))
	p.until(func() bool { return len(p.held(park.Quarantined)) >= len(samples) }, "not every sample is quarantined: keep an empty key apart from none, and "+lostAdvice)

	same := func(where, got, want, advice string) {
		p.require(got == want, "%s\n got %.2000s\nwant %.2000s\n%s", where, got, want, advice)
	}
	seen := func(in *sync.Map, name string) *core.Message {
		value, _ := in.Load(name)
		m, _ := value.(*core.Message)
		return m
	}
	const carry = "carry every byte and header as it was sent, or list what the broker cannot carry in Harness.Lacks"
	for name, sent := range samples {
		got := seen(&first, name)
		p.require(got != nil, "the sample %q arrived without its header %q: %s", name, sampleHeader, carry)
		same("the sample "+name+" changed on its way to the handler", p.carried(got, sent), p.carried(sent, sent), carry)
	}
	const own = "give the handler bytes of its own, and do not reuse a delivery's buffers"
	for _, r := range p.records() {
		name := sampleName(&r.Message)
		p.require(samples[name] != nil, "a record has lost its header %q: %s", sampleHeader, own)
		same("the sample "+name+" changed in quarantine", p.carried(&r.Message, samples[name]), p.carried(samples[name], samples[name]), own)
	}
	for _, c := range p.awaitCopies(dlq, len(samples)) {
		sent := samples[sampleName(&c)]
		p.require(sent != nil, "a DLQ copy has lost its header %q: %s", sampleHeader, carry)
		same("the sample "+sampleName(&c)+" changed in the DLQ", p.carried(&c, sent), p.carried(sent, sent), carry)
	}

	mended.Store(true)
	p.replay(quarantine.Unlimited)
	for name := range samples {
		p.until(func() bool { return seen(&replay, name) != nil }, "the sample "+name+" was not replayed: the store must keep values byte for byte")
		got, want := seen(&replay, name), seen(&first, name)
		same("the sample "+name+" changed in its replay", describe(got), describe(want), own)
		same("the sample "+name+" has another ID in its replay", got.ID, want.ID, "leave Message.ID as the pipeline gives it")
	}
}

const secret = "4111-SECRET-1111"

func (p *probe) requirePrivate(where, text string) {
	spellings := []string{
		secret, hex.EncodeToString([]byte(secret)), base64.StdEncoding.EncodeToString([]byte(secret[:15])),
		strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]"),
	}
	for line := range strings.Lines(text) {
		leaks := slices.ContainsFunc(spellings, func(s string) bool { return strings.Contains(line, s) })
		p.require(!leaks, "%s quotes a message: keep keys, bodies and header values out of errors, IDs and logs\n%.500s", where, line)
	}
}

func payloadPrivate(p *probe) {
	private := func(key string) *core.Message {
		return &core.Message{Key: []byte(secret + key), Body: []byte(secret), Headers: []core.Header{{Key: "card", Value: []byte(secret)}}}
	}
	dlq := p.dlq(p.create(newName()))
	p.publish(private("-error"), private("-panic"))
	consumer := p.run(func(_ context.Context, m *core.Message) error {
		if bytes.HasSuffix(m.Key, []byte("-panic")) {
			panic("card " + secret)
		}
		return fmt.Errorf("card %s was declined", secret)
	}, withDLQ(dlq))
	p.awaitQuarantined(secret, secret)
	p.publish(private("-error"))
	p.until(func() bool { return len(p.held(park.Parked)) > 0 }, "a message was not parked behind its key: give each message the Key that it was sent with")
	copies := p.awaitCopies(dlq, 2)
	p.stop(consumer)

	p.require(p.count(core.EventQuarantined) > 0 && p.lastWords() != "", "the observer or the logger heard nothing: pass on Config.Observers and Config.Logger")
	p.requirePrivate("the consumer's log, events or status", p.said())
	for _, c := range copies {
		for _, h := range c.Headers {
			if quarantine.IsDLQHeader(h.Key) {
				p.requirePrivate("the header "+h.Key, string(h.Value))
			}
		}
	}
	for page, err := range store.Pages(p.ctx, p.store, p.name, store.Prefix("", 1000)) {
		p.must(err, "read the store")
		for _, it := range page {
			p.requirePrivate("a key in the store", it.Key)
		}
	}

	// The pipeline logs a sink's errors.
	if p.has(MissingDestinations) {
		p.requirePrivate("Send's error", fmt.Sprint(p.trySend(p.openSink(newName()), quietTime, private(""))))
	}
	if p.h.MaxBytes > 0 {
		large := private("")
		large.Body = bytes.Repeat(large.Body, p.h.MaxBytes/len(secret)+1)
		p.requirePrivate("Send's error", fmt.Sprint(p.trySend(p.sink, patience, large)))
	}
}
