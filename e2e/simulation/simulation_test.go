// Package simulation_test runs several workers through weeks of drawn traffic and faults on a simulated clock, and holds
// what they did against the promise in docs/delivery.md.
//
// To add to it:
//
//   - an option: a field of settings, drawn in drawSettings and applied in guardOptions (options_test.go);
//   - something that happens: a row of events (events_test.go);
//   - a store call: a method of connection, and its name in storeCalls (store_test.go);
//   - a rule: a row of checks (checks_test.go), and a history that breaks it (breaches_test.go).
package simulation_test

import (
	"flag"
	"fmt"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
)

// defaultSeeds take half a minute, and ten times as long under the race detector.
const defaultSeeds = 50

var (
	seedsFlag = flag.Uint64("seeds", 0, fmt.Sprintf("how many seeds to run (default %d, or one with -seed)", defaultSeeds))
	seedFlag  = flag.Uint64("seed", 0, "the first seed to run (default 1)")
	wholeFlag = flag.Bool("history", false, "print each seed's whole history")
)

func TestSimulation(t *testing.T) {
	first, count := max(*seedFlag, 1), *seedsFlag
	if count == 0 && *seedFlag != 0 {
		count = 1
	} else if count == 0 {
		count = defaultSeeds
	}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			h := simulate(t, seed, nil)
			if *wholeFlag {
				t.Log("\n" + h.whole())
			}
			for _, b := range judge(h) {
				t.Errorf("seed %d: %s: %s: %s\n%s\nTo run it again: go test ./e2e/simulation -run 'TestSimulation$' -seed %d -count 20",
					seed, b.check, b.about, b.what, h.leadingTo(b), seed)
			}
		})
	}
}

// simulate runs one seed. The seed fixes the options and the kinds and times of the events, but not the guard's jitter or
// how goroutines interleave. sabotage, unless it is nil, changes the world before it starts.
func simulate(t *testing.T, seed uint64, sabotage func(*world)) *history {
	// The simulated clock stands still while a goroutine spins or waits for a mutex.
	watchdog := time.AfterFunc(5*time.Minute, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d: the simulation is stuck", seed))
	})
	defer watchdog.Stop()
	var h *history
	synctest.Test(t, func(*testing.T) {
		w := newWorld(seed)
		if sabotage != nil {
			sabotage(w)
		}
		w.run()
		h = w.history
	})
	return h
}
