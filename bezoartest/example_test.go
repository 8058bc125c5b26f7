package bezoartest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/bezoar-go/bezoar/bezoartest"
	"github.com/bezoar-go/bezoar/core"
)

type order struct{ Cents int }

var (
	errNegative = errors.New("the amount is negative")
	errBusy     = errors.New("the bank is busy")
)

func charge(_ context.Context, _ *core.Message, o order) error {
	switch {
	case o.Cents < 0:
		return core.Invalid(errNegative)
	case o.Cents > 1_000_000:
		return core.Transient(errBusy)
	}
	return nil
}

func ExampleRun() {
	t := new(testing.T) // your test's own
	results := bezoartest.Run(t, core.JSON(charge), []*core.Message{
		bezoartest.Message("acme", `{"cents": 500}`),
		bezoartest.Message("acme", `{"cents": -1}`),
		bezoartest.Message("acme", `{"cents": 700}`),
		bezoartest.Message("globex", `{"cents": 2000000}`),
	})
	for _, r := range results {
		fmt.Println(r)
	}
	// Output:
	// succeeded (attempts: 1)
	// quarantined as invalid (attempts: 1): the amount is negative
	// parked (attempts: 0)
	// delayed as transient (attempts: 4): the bank is busy
}

func ExampleReadFile() {
	t := new(testing.T) // your test's own
	messages := bezoartest.ReadFile(t, "testdata/export.jsonl")
	for i, r := range bezoartest.Run(t, core.JSON(charge), messages) {
		fmt.Printf("offset %d: %s %q\n", messages[i].Offset, r.Outcome, r.Class)
	}
	// Output:
	// offset 71: quarantined "malformed"
	// offset 75: parked ""
}

func ExampleWithConfig() {
	t := new(testing.T) // your test's own
	results := bezoartest.Run(t, core.JSON(charge), []*core.Message{
		bezoartest.Message("acme", `{"cents": -1}`),
		bezoartest.Message("acme", `{"cents": 700}`),
	}, bezoartest.WithConfig(core.Config{OnPoison: core.Skip}))
	fmt.Println(results[0].Outcome, results[1].Outcome)
	// Output: quarantined succeeded
}
