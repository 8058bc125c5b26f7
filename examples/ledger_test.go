package examples_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"google.golang.org/protobuf/proto"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/examples/ledger/ledgerpb"
	"github.com/bezoar-go/bezoar/internal/testenv"
)

func TestLedger(t *testing.T) {
	t.Parallel()
	ctx, bank := t.Context(), testenv.Name(t)
	deposits, withdrawals := topic(t, bank+".deposits"), topic(t, bank+".withdrawals")
	databaseURL, db := ledgerDatabase(t, bank)
	op := operate(t, databaseURL, "ledger")
	env := []string{"KAFKA_BROKERS=" + testenv.Kafka(t), "DATABASE_URL=" + databaseURL, "BANK=" + bank}
	query := func(sql string) (text string) {
		must(t, db.QueryRow(ctx, sql).Scan(&text))
		return text
	}
	balances := func() string {
		return query(`SELECT string_agg(name || '=' || cents, ' ' ORDER BY name) FROM accounts`)
	}

	// A round moves each account by 10*100 - 5*(30+1) = 845. The producer sends every deposit twice.
	round := func(id string, accounts ...string) {
		var in, out []*core.Message
		add := func(to *[]*core.Message, account string, v proto.Message) {
			body, err := proto.Marshal(v)
			must(t, err)
			*to = append(*to, &core.Message{Key: []byte(account), Body: body})
		}
		for _, a := range accounts {
			for i := range 20 {
				add(&in, a, &ledgerpb.Deposit{Id: fmt.Sprint(id, a, "+", i/2), Account: a, Cents: 100})
			}
			for i := range 5 {
				add(&out, a, &ledgerpb.Withdrawal{Id: fmt.Sprint(id, a, "-", i), Account: a, Cents: 30, FeeCents: 1})
			}
		}
		send(t, deposits, in...)
		send(t, withdrawals, out...)
	}

	// Poison: bytes that are not protobuf, and an account that nobody has opened.
	// What follows them, on either topic, is parked.
	send(t, deposits, &core.Message{Key: []byte("garbled"), Body: []byte{0xff}})
	first := start(t, env, "ledger")
	op.awaitHeld("malformed", 0)
	round("a", "garbled", "unopened", "busy", "calm")
	op.awaitHeld("malformed unknown", 25+24)
	await(t, "the balances", "busy=845 calm=845 garbled=0", balances)

	// A crash: one posting is in flight, and others are done and not committed to Kafka.
	lock, err := db.Begin(ctx)
	must(t, err)
	defer func() { _ = lock.Rollback(context.Background()) }()
	_, err = lock.Exec(ctx, `SELECT FROM accounts WHERE name = 'busy' FOR UPDATE`)
	must(t, err)
	round("b", "busy", "garbled", "unopened", "calm")
	await(t, "the balances", "busy=845 calm=1690 garbled=0", balances)
	await(t, "a posting in flight", "true", func() string {
		return query(`SELECT (count(*) > 0)::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%WITH entry%'`)
	})
	first.kill()
	must(t, lock.Rollback(ctx))
	second := start(t, env, "ledger")
	await(t, "the balances", "busy=1690 calm=1690 garbled=0", balances)
	op.awaitHeld("malformed unknown", 50+49)

	// The repair.
	op.bezoar("discard", "--class", "malformed")
	op.awaitHeld("unknown", 49)
	_, err = db.Exec(ctx, `INSERT INTO accounts (name) VALUES ('unopened')`)
	must(t, err)
	op.bezoar("replay", "--all")
	op.awaitHeld("", 0)
	second.stop()
	if got, want := balances(), "busy=1690 calm=1690 garbled=1690 unopened=1690"; got != want {
		t.Errorf("the balances are %s, want %s", got, want)
	}
	if got := query(`SELECT count(*)::text FROM entries`); got != "120" {
		t.Errorf("there are %s entries, want 120", got)
	}
}

func ledgerDatabase(t *testing.T, name string) (string, *pgxpool.Pool) {
	server, err := pgx.Connect(t.Context(), testenv.Postgres(t))
	must(t, err)
	t.Cleanup(func() {
		_, _ = server.Exec(context.Background(), "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)")
		server.Close(context.Background())
	})
	_, err = server.Exec(t.Context(), "CREATE DATABASE "+name)
	must(t, err)
	u, err := url.Parse(testenv.Postgres(t))
	must(t, err)
	u.Path = "/" + name
	db, err := pgxpool.New(t.Context(), u.String())
	must(t, err)
	t.Cleanup(db.Close)
	schema, err := os.ReadFile("ledger/schema.sql")
	must(t, err)
	_, err = db.Exec(t.Context(), string(schema)+`INSERT INTO accounts (name) VALUES ('busy'), ('calm'), ('garbled')`)
	must(t, err)
	return u.String(), db
}
