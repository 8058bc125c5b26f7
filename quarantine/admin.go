package quarantine

import (
	"context"
	"errors"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

var (
	// ErrNotFound means that no held message has that ID. It may have succeeded
	// or been discarded.
	ErrNotFound = errors.New("no such record")
	// ErrRefused marks a request that is wrong in itself, as opposed to a store
	// that failed. Test for it with errors.Is; the error's text gives the cause.
	ErrRefused = errors.New("request refused")
	// ErrBusy means that a consumer kept running a line for as long as the
	// operation waited for it.
	ErrBusy = errors.New("a consumer is running this line; try again")
)

// refusal is an ErrRefused with a text of its own.
type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }
func (r refusal) Unwrap() error      { return r.error }

// Admin inspects and repairs what every consumer name in a store holds. It
// needs no broker and no running consumer, and is safe for concurrent use.
type Admin struct {
	st    store.Store
	actor string
}

// NewAdmin returns an Admin whose actions the audit log puts down to actor. It
// does no I/O, so a server can make one for each request.
func NewAdmin(st store.Store, actor string) *Admin { return &Admin{st, actor} }

// Names lists the consumer names in the store.
func (a *Admin) Names(ctx context.Context) ([]string, error) { return park.Names(ctx, a.st) }

// Open returns the operations on one name. If the store has no such name the
// error wraps park.ErrUnknownName.
func (a *Admin) Open(ctx context.Context, name string) (*Consumer, error) {
	return a.consumer(park.Open(ctx, a.st, name))
}

// Create is Open for a name that may be new, as when importing before the
// consumer has ever run.
func (a *Admin) Create(ctx context.Context, name string) (*Consumer, error) {
	return a.consumer(park.Create(ctx, a.st, name))
}

func (a *Admin) consumer(book *park.Book, err error) (*Consumer, error) {
	if err != nil {
		return nil, err
	}
	return &Consumer{book, a.actor}, nil
}

// Consumer is the operations on one consumer name. It is safe for concurrent use.
type Consumer struct {
	book  *park.Book
	actor string
}

// Name is the consumer's name.
func (c *Consumer) Name() string { return c.book.Name() }

// Status is the state of one name. Nothing in it quotes a message.
type Status struct {
	Name    string          `json:"name"`
	Totals  park.Totals     `json:"totals"`
	Profile control.Profile `json:"profile"`
	Orders  control.Orders  `json:"orders"`
	// Processes are the ones that are running now.
	Processes []control.Status `json:"processes"`
}

// Status reads the name's state, in the same time however much it holds.
func (c *Consumer) Status(ctx context.Context) (*Status, error) {
	s := &Status{Name: c.Name()}
	var err error
	if s.Totals, err = c.book.Totals(ctx); err != nil {
		return nil, err
	}
	if s.Profile, err = control.ReadProfile(ctx, c.book); err != nil {
		return nil, err
	}
	if s.Orders, err = control.ReadOrders(ctx, c.book); err != nil {
		return nil, err
	}
	live, err := control.Processes(ctx, c.book)
	if err != nil {
		return nil, err
	}
	s.Processes = append([]control.Status{}, live...)
	return s, nil
}
