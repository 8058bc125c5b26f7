package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"
	"google.golang.org/protobuf/proto"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/examples/ledger/ledgerpb"
)

// unmarshal decodes any protobuf message type, for core.Decode.
func unmarshal[T proto.Message](_ context.Context, body []byte) (T, error) {
	var none T
	v := none.ProtoReflect().New().Interface().(T)
	return v, proto.Unmarshal(body, v)
}

// Protobuf decodes missing fields as zero values, so the handlers check them.
var errIncomplete = core.Invalid(errors.New("want an ID, an account, a positive amount and no negative fee"))

type ledger struct{ db *pgxpool.Pool }

func (l ledger) deposit(ctx context.Context, _ *core.Message, d *ledgerpb.Deposit) error {
	if d.GetId() == "" || d.GetAccount() == "" || d.GetCents() <= 0 {
		return errIncomplete
	}
	return l.post(ctx, d.GetId(), d.GetAccount(), d.GetCents(), 0)
}

func (l ledger) withdraw(ctx context.Context, _ *core.Message, w *ledgerpb.Withdrawal) error {
	if w.GetId() == "" || w.GetAccount() == "" || w.GetCents() <= 0 || w.GetFeeCents() < 0 {
		return errIncomplete
	}
	return l.post(ctx, w.GetId(), w.GetAccount(), -w.GetCents(), w.GetFeeCents())
}

// post is idempotent: the balance moves only with a new entry, in one statement.
// Its error needs no marker. A lost connection or a deadlock is transient, and
// an account that does not exist is retried once and quarantined.
func (l ledger) post(ctx context.Context, id, account string, cents, fee int64) error {
	_, err := l.db.Exec(ctx, `
		WITH entry AS (
			INSERT INTO entries (id, account, cents) VALUES ($1, $2, $3::bigint - $4::bigint)
			ON CONFLICT (id) DO NOTHING
			RETURNING account, cents
		)
		UPDATE accounts SET cents = accounts.cents + entry.cents FROM entry WHERE name = entry.account`,
		id, account, cents, fee)
	return err
}
