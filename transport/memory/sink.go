package memory

import (
	"context"
	"fmt"

	"github.com/bezoar-go/bezoar/transport"
)

// Sink sends to a topic by name.
type Sink struct {
	broker *Broker
	name   string
}

// Sink returns a sink for a topic, which need not exist yet.
func (b *Broker) Sink(name string) *Sink { return &Sink{b, name} }

// Sink returns a sink for the topic.
func (t *Topic) Sink() *Sink { return t.broker.Sink(t.name) }

// Send implements [transport.Sink].
func (s *Sink) Send(ctx context.Context, ms ...*transport.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer s.broker.change()()
	t := s.broker.topics[s.name]
	if t == nil {
		return fmt.Errorf("topic %s does not exist", s.name)
	}
	if t.sendErr != nil {
		return t.sendErr
	}
	errs := make([]error, len(ms))
	for i, m := range ms {
		if limit := t.cfg.MaxBytes; limit > 0 && m.Size() > limit {
			errs[i] = fmt.Errorf("%w: %s takes %d bytes", transport.ErrTooLarge, s.name, limit)
		} else {
			t.append(m)
		}
	}
	return transport.NewSendError(errs)
}

// Close implements [transport.Sink].
func (*Sink) Close(context.Context) error { return nil }
