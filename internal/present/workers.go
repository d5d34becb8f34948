package present

import (
	"cmp"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/verdict"
)

// WorkerTroubles completes sentences that start with a guard's name.
func WorkerTroubles(p deadletter.Presence) (troubles []string) {
	switch old := !p.OldWorkerSeen.IsZero(); {
	case old && p.Live > 0:
		troubles = append(troubles, "has had a worker with an older millguard beside the live ones, "+Ago(p.OldWorkerSeen)+" ago; such a one obeys no pause and no block")
	case old:
		troubles = append(troubles, "has only had workers with an older millguard, which do not check in; one announced itself "+Ago(p.OldWorkerSeen)+" ago")
	case p.Live == 0 && !p.LastSeen.IsZero():
		troubles = append(troubles, "has no live worker; the last was seen "+Ago(p.LastSeen)+" ago")
	}
	if p.Disagree {
		troubles = append(troubles, "has live workers whose settings differ")
	}
	return troubles
}

// WorkerState is live, stopped or silent.
func WorkerState(w deadletter.Worker) string {
	if w.Stopped {
		return "stopped"
	} else if w.Live {
		return "live"
	}
	return "silent"
}

// Setting returns a worker's setting, or says that it has none.
func Setting(w deadletter.Worker, name string) string { return cmp.Or(w.Settings[name], "not set") }

// Totals adds counts up.
func Totals(counts []deadletter.Count) map[verdict.Outcome]int64 {
	totals := map[verdict.Outcome]int64{}
	for _, count := range counts {
		for outcome, n := range count.Outcomes {
			totals[outcome] += n
		}
	}
	return totals
}
