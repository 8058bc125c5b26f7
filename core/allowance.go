package core

const (
	// allowanceSize bounds the quarantines of a process in which nothing succeeds.
	allowanceSize = 10
	// successesPerToken earn one quarantine back.
	successesPerToken = 10
	allowanceKey      = "m/allowance"
)

// allowance limits quarantines to a share of successes. It is stored whenever
// it changes, so that a restart earns nothing.
type allowance struct {
	Spent int `json:"spent"`
	// Barren: nothing has succeeded since the last quarantine.
	Barren bool `json:"barren,omitempty"`

	successes int
	changed   bool
}

func (a *allowance) spend() bool {
	if a.Spent >= allowanceSize {
		return false
	}
	a.Spent++
	a.Barren, a.changed = true, true
	return true
}

func (a *allowance) earn() {
	if a.Barren {
		a.Barren, a.changed = false, true
	}
	if a.Spent == 0 {
		return
	}
	if a.successes++; a.successes == successesPerToken {
		a.Spent--
		a.successes, a.changed = 0, true
	}
}
