package soak_test

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// fault is something that goes wrong until it is mended. Some strike one seat, and others a server.
type fault struct {
	name   string
	strike func(*site, *seat) (mend func())
}

// Two faults may be in force at once: one of a worker's, and one of the servers' or the network's, which is mended first.
var (
	workerFaults = []fault{
		{"worker killed", func(s *site, at *seat) func() { return replace(s, at, syscall.SIGKILL) }},
		{"worker shut down", func(s *site, at *seat) func() { return replace(s, at, syscall.SIGTERM) }},
		{"worker paused", func(_ *site, at *seat) func() {
			from := now()
			at.process.Signal(syscall.SIGSTOP)
			return func() {
				at.process.Signal(syscall.SIGCONT)
				at.pauses = append(at.pauses, span{from, now()})
			}
		}},
	}
	otherFaults = []fault{
		{"store killed", func(s *site, _ *seat) func() { return s.killStore() }},
		{"streams' Redis killed", func(s *site, _ *seat) func() {
			s.streams.Kill()
			return s.streams.Restart
		}},
		{"connections cut", func(s *site, at *seat) func() {
			mends := []func(){at.toStreams.Cut()}
			if s.random.IntN(2) == 0 {
				mends[0]()
			}
			for _, proxy := range at.toStore {
				mends = append(mends, proxy.Cut())
			}
			return func() {
				for _, mend := range mends {
					mend()
				}
			}
		}},
		{"connections delayed", func(s *site, at *seat) func() {
			delay := func(store, streams time.Duration) {
				for _, proxy := range at.toStore {
					proxy.Delay(store)
				}
				at.toStreams.Delay(streams)
			}
			delay(between(s.random, lease/10, lease*3/2), between(s.random, 0, lease/2))
			return func() { delay(0, 0) }
		}},
		{"replies lost", func(s *site, at *seat) func() {
			var requests atomic.Int64
			every := 3 + s.random.Int64N(20)
			lose := func(when func([]byte) bool) {
				for _, proxy := range at.toStore {
					proxy.LoseReplies(when)
				}
			}
			lose(func([]byte) bool { return requests.Add(1)%every == 0 })
			return func() { lose(func([]byte) bool { return false }) }
		}},
	}
	// These come on top of otherFaults.
	faultsOf = map[storeKind][]fault{onSentinel: {plannedFailover}, onCluster: {plannedFailover, reshard}}

	plannedFailover = fault{"planned failover", func(s *site, _ *seat) func() {
		s.group.Settle()
		s.group.FailOver(s.shelf())
		return s.group.Settle
	}}
	reshard = fault{"reshard", func(s *site, _ *seat) func() {
		s.group.Settle()
		for _, key := range append(s.busyKeys(), shelves...) {
			s.group.MoveSlot(key, 10, func() { time.Sleep(5 * time.Millisecond) })
		}
		return s.group.Settle
	}}
)

func replace(s *site, at *seat, signal syscall.Signal) (mend func()) {
	s.dismiss(at.life, signal)
	return func() {
		select {
		case <-at.process.Exited():
		case <-time.After(patience):
			s.Fatalf("a worker did not end within %s of %s", patience, signal)
		}
		s.hire(at)
	}
}

// dealer returns a function that gives a round's faults, and how many rounds it takes for every fault to have come. It
// deals from two decks, filled up with blanks.
func dealer(random *rand.Rand, p plan) (deal func() []fault, leastRounds int) {
	workerFaults, otherFaults := workerFaults, slices.Concat(otherFaults, faultsOf[p.store])
	if p.store == onSQLite { // It has no server, and no connections.
		otherFaults = slices.DeleteFunc(otherFaults, func(f fault) bool { return f.name == "store killed" || f.name == "replies lost" })
	}
	if p.flow {
		workerFaults = slices.Concat(workerFaults, flowFaults)
	}
	leastRounds = max(6, len(otherFaults))
	var workers, others []int
	return func() (faults []fault) {
		if len(workers) == 0 {
			workers, others = random.Perm(leastRounds), random.Perm(leastRounds)
		}
		if workers[0] < len(workerFaults) {
			faults = append(faults, workerFaults[workers[0]])
		}
		if others[0] < len(otherFaults) {
			faults = append(faults, otherFaults[others[0]])
		}
		workers, others = workers[1:], others[1:]
		return faults
	}, leastRounds
}
