package rabbitmq

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A message whose headers the client cannot parse ends the connection. Each time
// that counts against all that was prefetched behind it, unseen, until the
// broker deletes them together. So the source then reads with a prefetch of 1,
// until a first delivery shows that no requeued message is left.
var (
	errUnreadable = errors.New("the client cannot read a message, whose headers are too large or too deeply nested: " +
		"taking one message at a time until the broker's delivery limit has removed it")
	errPastUnreadable = errors.New("the unreadable message is gone")
)

func (s *Source) setConn(conn *amqp.Connection) {
	s.lost = conn.NotifyClose(make(chan *amqp.Error, 1))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn = conn
}

// learn takes the error that ended a session, and returns the one to report.
func (s *Source) learn(err error) error {
	if errors.Is(err, errPastUnreadable) {
		s.wary = false
		return nil
	}
	if !s.conn.IsClosed() {
		return err
	}
	// The library gives a parser's error only as text.
	if reason := <-s.lost; reason != nil && (reason.Reason == amqp.ErrSyntax.Error() || reason.Reason == amqp.ErrFrameTooLarge.Error()) {
		s.wary = true
		return errUnreadable
	}
	return err
}
