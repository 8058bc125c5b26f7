package main

// verdict is what the checker found. Each count is of messages, but for StaleKeys.
type verdict struct {
	// Lost were never applied.
	Lost int
	// OutOfOrder were first applied before an earlier message of their key.
	// PastHealthy are those among them that overtook a healthy one.
	OutOfOrder, PastHealthy int
	// StaleKeys were left on an old message by a repeat.
	StaleKeys int
	// WronglyQuarantined are healthy, and were quarantined at some time.
	WronglyQuarantined int
	Quarantined        int
	Duplicates         int
	// Deaths are those that killers caused, and MostDeaths the most by one killer.
	Deaths, MostDeaths int
}

func (v verdict) clean() bool { return v.Lost+v.OutOfOrder+v.StaleKeys+v.WronglyQuarantined == 0 }

// checker judges the effect log against the workload. It knows nothing of the
// consumer under test.
type checker struct {
	work        workload
	applied     []bool
	refused     []bool
	last        []int // by key
	deaths      map[int]int
	quarantined map[int]bool
	found       verdict

	// How far the run is, in distinct messages.
	done, freeDone, doneOrRefused int
	effects, lastProcess          int
}

func newChecker(w workload) *checker {
	return &checker{
		work: w, applied: make([]bool, len(w)), refused: make([]bool, len(w)), last: make([]int, len(w)/perKey),
		deaths: map[int]int{}, quarantined: map[int]bool{},
	}
}

func (c *checker) observe(e effect) {
	i := e.message
	c.effects++
	c.lastProcess = e.process
	if e.outcome == died {
		c.deaths[i]++
		return
	}
	if !c.applied[i] && !c.refused[i] {
		c.doneOrRefused++
	}
	if e.outcome == rejected {
		c.refused[i] = true
		return
	}
	c.last[keyOf(i)] = i
	if c.applied[i] {
		c.found.Duplicates++
		return
	}
	c.applied[i] = true
	c.done++
	if c.work.free(i) {
		c.freeDone++
	}
	var overtook, overtookHealthy int
	for j := range earlier(i) {
		if !c.applied[j] {
			overtook = 1
			if c.work[j] == healthy {
				overtookHealthy = 1
			}
		}
	}
	c.found.OutOfOrder += overtook
	c.found.PastHealthy += overtookHealthy
}

func (c *checker) verdict() verdict {
	v := c.found
	v.Lost, v.Quarantined = len(c.work)-c.done, len(c.quarantined)
	stale := map[int]bool{}
	for i, done := range c.applied {
		if done && i > c.last[keyOf(i)] {
			stale[keyOf(i)] = true
		}
	}
	v.StaleKeys = len(stale)
	for i := range c.quarantined {
		if c.work[i] == healthy {
			v.WronglyQuarantined++
		}
	}
	for _, n := range c.deaths {
		v.Deaths += n
		v.MostDeaths = max(v.MostDeaths, n)
	}
	return v
}
