package kafka

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

func TestTLS(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // For its loopback certificate.
	issuer.Close()
	r := onFake(t, kfake.TLS(&tls.Config{Certificates: issuer.TLS.Certificates}), kfake.SeedTopics(2, "t"))
	ca := filepath.Join(t.TempDir(), "ca.pem")
	r.ok(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	r.topic = "t"
	trusted := "tls_ca=" + url.QueryEscape(ca)
	for _, keys := range []string{"tls=true", trusted + "&tls_server_name=other.invalid"} {
		_, err := OpenSource(t.Context(), r.url("group=g&"+keys))
		wantError(t, err, "certificate")
	}

	sink := must(OpenSink(t.Context(), r.url(trusted)))
	r.ok(sink.Send(t.Context(), &transport.Message{Body: []byte("private")}))
	r.ok(sink.Close(t.Context()))
	s := r.source(trusted)
	d := s.next(1)[0]
	equal(r, "body", string(d.Body), "private")
	s.Ack(d)
	r.ok(s.Flush(t.Context()))
	equal(r, "commit", s.committed(d), 1)
}

// Each partition needs several requests, which then name the topics in turns.
func TestSeveralTopics(t *testing.T) {
	onBoth(t, func(r *rig) {
		const each = 4
		second := *r
		second.topic += "_2"
		r.Cleanup(func() { _, _ = r.admin.DeleteTopics(context.Background(), second.topic) })
		for _, r := range []*rig{r, &second} {
			r.create(2)
			for i := range int32(2 * each) {
				body := make([]byte, partitionBytes*2/3)
				rand.Read(body)
				r.ok(r.client.ProduceSync(r.Context(), &kgo.Record{Topic: r.topic, Partition: i % 2, Key: []byte(r.topic), Value: body}).FirstErr())
			}
		}
		open := func() *reader {
			s := must(OpenSource(r.Context(), "kafka://"+r.brokers+"/"+r.topic+","+second.topic+"?session_timeout=6s&group="+r.topic))
			r.Cleanup(func() { _ = s.Close(context.Background()) })
			return &reader{Source: s, r: r}
		}
		s, next := open(), map[string]int64{}
		var unsettled string
		for _, d := range s.next(4 * each) {
			equal(r, "topic", d.Topic, string(d.Key))
			equal(r, "offset", d.Offset, next[d.From.ID])
			if next[d.From.ID]++; d.Topic == second.topic && d.Partition == 1 && d.Offset == each-1 {
				unsettled = d.ID
			} else {
				s.Ack(d)
			}
		}
		equal(r, "partitions", len(next), 4)
		r.ok(s.Close(r.Context()))
		s = open()
		equal(r, "the message that comes again", s.next(1)[0].ID, unsettled)
		s.quiet()
	})
}

// answer is a response with one answer for each partition that req names.
func answer(req *kmsg.FetchRequest, fill func(*kmsg.FetchResponseTopicPartition)) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	for _, asked := range req.Topics {
		topic := kmsg.FetchResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		for _, wanted := range asked.Partitions {
			p := kmsg.NewFetchResponseTopicPartition()
			p.Partition = wanted.Partition
			fill(&p)
			topic.Partitions = append(topic.Partitions, p)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func TestTruncationRewindsPastTheCommit(t *testing.T) {
	r := onFake(t)
	r.create(1)
	r.put(0, 5)
	s := r.source("")
	old := s.next(5)
	s.ack(old...)
	r.ok(s.Flush(t.Context()))
	r.fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		return answer(req.(*kmsg.FetchRequest), func(p *kmsg.FetchResponseTopicPartition) {
			p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 0, 3
		}), nil, true
	})
	again := s.next(2)
	r.wantOffsets(again, 3, 4)
	equal(r, "the old period is revoked", old[0].From.Revoked(), true)
	equal(r, "reported", s.failed("truncated"), true)
	equal(r, "commit", s.committed(again[0]), 3)
}

// A broker may cut any batch but the first, also if that one is no longer wanted.
func TestCutBatchBehindARevokedPartitionIsNotCorrupt(t *testing.T) {
	r := onFake(t, kfake.NumBrokers(1))
	r.create(2)
	r.put(0, 1)
	r.put(1, 1)
	s := r.source("")
	s.next(2)
	whole := (&kmsg.RecordBatch{Length: headerBytes - epochAt, Magic: 2}).AppendTo(nil)
	answered := make(chan struct{})
	r.fake.ControlKey(kmsg.Fetch.Int16(), func(kreq kmsg.Request) (kmsg.Response, error, bool) {
		req := kreq.(*kmsg.FetchRequest)
		if len(req.Topics[0].Partitions) < 2 {
			return nil, nil, false
		}
		defer close(answered)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.claims[topicPartition{r.topic, 0}].revoke()
		return answer(req, func(p *kmsg.FetchResponseTopicPartition) {
			p.RecordBatches = whole[:len(whole)-int(p.Partition)]
		}), nil, true
	})
	<-answered
	r.put(1, 1)
	testenv.Eventually(r, "the next message", func() bool {
		equal(r, "stall", s.Progress()[0].Stall, "")
		return len(s.poll(1)) == 1
	})
}
