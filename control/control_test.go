package control_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
)

func TestOrdersAndProcessesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		book, err := park.Create(ctx, memstore.New(), "billing")
		check(err)
		check(book.Update(ctx, func(tx *park.Tx) error {
			until := tx.Now.Add(time.Minute)
			control.ChangeOrders(tx, func(o *control.Orders) {
				*o = control.Orders{Paused: true, Accepts: []control.Accept{{Until: until}}, Skips: []control.Skip{{Until: until}}}
			})
			return nil
		}))
		for _, s := range []control.Status{{Process: "dies", Running: true}, {Process: "stops", Running: true}, {Process: "stops"}} {
			check(control.Beat(ctx, book, s))
		}
		for _, want := range []int{1, 0} {
			o, err := control.ReadOrders(ctx, book)
			check(err)
			live, err := control.Processes(ctx, book)
			check(err)
			check(control.ForgetGone(ctx, book))
			kept, err := book.Store().Range(ctx, "billing", store.Prefix("h/", 10))
			check(err)
			if !o.Paused || len(o.Accepts) != want || len(o.Skips) != want || len(live) != want || len(kept) != want {
				t.Fatalf("want %d of each: %+v, %d live, %d kept", want, o, len(live), len(kept))
			}
			time.Sleep(time.Minute)
		}
	})
}
