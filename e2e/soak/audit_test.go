package soak_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/verdict"
)

// evidence is all that a soak leaves.
type evidence struct {
	store   storeKind
	sends   []send
	faults  map[string]int
	lives   []*life
	letters []deadletter.Letter
	// committed has the run of each row that a handler's transaction left.
	committed []string
	amended   int
	took      time.Duration
	stuck     bool
	left      string
}

// breach is a way to break the promise.
type breach string

const (
	lost              breach = "lost messages"
	forgeryRan        breach = "forgeries that ran"
	sharedLease       breach = "runs of one ID under a live lease"
	unexplainedRepeat breach = "repeated effects that nothing explains"
	ranAfterDone      breach = "runs after a recorded success"
	outOfOrder        breach = "runs out of order"
	unstableKey       breach = "idempotency keys that changed"
	wrongLetter       breach = "dead letters of good messages"
	neverDrained      breach = "backlogs that stopped falling"
)

type span struct{ from, to int64 }

func (s span) overlaps(other span) bool { return max(s.from, other.from) < min(s.to, other.to) }

// run is all that happened under one claim.
type run struct {
	owner string
	life  *life
	order order
	key   string

	starts, effects int
	start, end      int64
	ending          happening
	// grants are the calls that gave or renewed the lease, and asks the times at which a write was sent.
	grants   []span
	asks     []int64
	recorded int64
	gaveUp   bool
}

// leases returns the times in which the run's lease was certainly live: from each answer, for a lease counted from the
// question, and no longer than the handler ran. The stores keep times in milliseconds.
func (r *run) leases() (live []span) {
	for _, grant := range r.grants {
		live = append(live, span{grant.to, min(r.end, grant.from+int64(lease-2*time.Millisecond))})
	}
	return live
}

// excuse returns the case of the promise under which the run's effect may repeat, or "". To have lost its lease, a
// worker must have tried to write before that ran out, or have been unable to.
func (r *run) excuse() string {
	switch {
	case r.ending == failed:
		return "the handler failed, panicked or timed out"
	case r.recorded != 0 || r.gaveUp || len(r.grants) == 0:
		return ""
	}
	last := r.grants[len(r.grants)-1]
	leased := span{last.from, last.from + int64(lease)}
	switch {
	case r.life.ended < leased.to:
		return "the worker died"
	case slices.ContainsFunc(r.life.pauses, leased.overlaps):
		return "the worker stalled and lost its lease"
	case last.to > leased.to-int64(lease/3) || slices.ContainsFunc(r.asks, func(at int64) bool { return leased.from < at && at < leased.to }):
		return "the worker lost the store and its lease"
	}
	return ""
}

func at(t int64) string {
	if t == 0 || t == math.MaxInt64 {
		return "never"
	}
	return time.Unix(0, t).Format("04:05.000")
}

func (r *run) String() string {
	var grants []string
	for _, grant := range r.grants {
		grants = append(grants, at(grant.from)+"-"+at(grant.to))
	}
	return fmt.Sprintf("\n    run %s: granted %v, started %s, %d effects, %s %s, recorded %s, gave up %t, worker ended %s",
		r.owner, grants, at(r.start), r.effects, cmp.Or(r.ending, "ended"), at(r.end), at(r.recorded), r.gaveUp, at(r.life.ended))
}

// runsOf sorts the ledgers' entries into runs, and returns those whose handler started, with the IDs whose output
// was published.
func runsOf(ev evidence) (runs []*run, receipts map[string]bool) {
	byOwner, receipts := map[string]*run{}, map[string]bool{}
	for _, l := range ev.lives {
		for _, e := range l.entries {
			r := byOwner[e.Run]
			if r == nil {
				r = &run{owner: e.Run, life: l, end: math.MaxInt64}
				byOwner[e.Run] = r
			}
			switch e.What {
			case started:
				if r.starts++; r.starts == 1 {
					runs = append(runs, r)
				}
				r.order, r.key, r.start = e.Order, e.Key, e.At
			case effect:
				r.effects++
			case succeeded, failed:
				r.ending, r.end = e.What, e.At
			case asked:
				r.asks = append(r.asks, e.Since)
			case granted:
				r.grants = append(r.grants, span{e.Since, e.At})
			case recorded:
				r.recorded = cmp.Or(r.recorded, e.At)
			case gaveUp:
				r.gaveUp = true
			case published:
				receipts[e.Order.ID] = true
			case stalled:
				l.pauses = append(l.pauses, span{e.Since, e.At})
			}
		}
	}
	for _, owner := range ev.committed {
		byOwner[owner].effects++
	}
	slices.SortFunc(runs, func(a, b *run) int { return cmp.Compare(a.start, b.start) })
	return runs, receipts
}

func outcomesOf(ev evidence) map[string][]string {
	byID := map[string][]string{}
	for _, l := range ev.lives {
		for _, e := range l.entries {
			if e.What == reported {
				byID[e.Order.ID] = append(byID[e.Order.ID], at(e.At)+" "+e.Outcome)
			}
		}
	}
	return byID
}

type report struct {
	evidence
	breaches map[breach][]string
	counts   map[string]int
	outcomes map[string][]string
}

func (r *report) breach(kind breach, o order, runs ...*run) {
	r.breaches[kind] = append(r.breaches[kind], fmt.Sprintf("%s (%s%s) %v\n    the guard reported %q",
		o.ID, o.Conduct, o.Forgery, runs, slices.Sorted(slices.Values(r.outcomes[o.ID]))))
}

// audit holds the evidence against the promise.
func audit(ev evidence) *report {
	r := &report{evidence: ev, breaches: map[breach][]string{}, counts: map[string]int{"messages": len(ev.sends), "amendments that were seen done": ev.amended}}
	r.outcomes = outcomesOf(ev)
	for _, outcomes := range r.outcomes {
		if slices.ContainsFunc(outcomes, func(o string) bool { return strings.HasSuffix(o, string(verdict.CircuitOpen)) }) {
			r.counts["orders that met an open breaker"]++
		}
	}
	if ev.stuck {
		r.breaches[neverDrained] = []string{ev.left}
	}
	runs, receipts := runsOf(ev)
	byID := map[string][]*run{}
	for _, one := range runs {
		r.counts["runs"]++
		r.counts["effects"] += one.effects
		if one.order.Forgery != "" {
			r.breach(forgeryRan, one.order, one)
		} else {
			byID[one.order.ID] = append(byID[one.order.ID], one)
		}
	}

	type rejection struct {
		id     string
		reason verdict.Reason
	}
	stored, expected, seen := map[rejection]bool{}, map[rejection]bool{}, map[order]bool{}
	for _, letter := range ev.letters {
		stored[rejection{letter.MessageID, letter.Reason}] = true
	}
	for _, s := range ev.sends {
		o, reason := s.order, s.Forgery
		switch {
		case seen[o]:
			r.counts["messages that are copies"]++
			continue
		case o.Forgery != "":
			r.counts["messages that are forgeries"]++
		case o.Conduct == refused:
			r.counts["orders that the handler refuses"]++
			reason = verdict.HandlerRejected
			r.auditLeases(o, byID[o.ID])
		default:
			if r.counts["orders to charge"]++; o.Conduct == replayed {
				r.counts["orders to charge that were replayed"]++
			}
			r.auditLeases(o, byID[o.ID])
			r.auditEffects(o, byID[o.ID])
			r.auditOrder(o, byID)
		}
		seen[o], expected[rejection{o.ID, reason}] = true, true
		if (reason != "" && !stored[rejection{o.ID, reason}]) || (o.Conduct == withOutput && !receipts[o.ID]) {
			r.breach(lost, o, byID[o.ID]...)
		}
	}
	for _, letter := range ev.letters {
		if r.counts["dead letters"]++; !expected[rejection{letter.MessageID, letter.Reason}] {
			r.breach(wrongLetter, order{ID: letter.MessageID, Forgery: letter.Reason}, byID[letter.MessageID]...)
		}
	}
	return r
}

// auditLeases compares each two runs of an order.
func (r *report) auditLeases(o order, runs []*run) {
	for i, a := range runs {
		if a.starts > 1 || len(a.grants) == 0 {
			r.breach(sharedLease, o, a)
			continue
		}
		if a.key == "" || a.key != runs[0].key {
			r.breach(unstableKey, o, runs...)
		}
		for j, b := range runs {
			if i < j && slices.ContainsFunc(a.leases(), func(live span) bool { return slices.ContainsFunc(b.leases(), live.overlaps) }) {
				r.breach(sharedLease, o, a, b)
			}
			if b.recorded != 0 && b.recorded < a.grants[0].from {
				r.breach(ranAfterDone, o, b, a)
			}
		}
	}
}

// auditEffects wants an effect in a run that succeeded, and an excuse for every effect but one.
func (r *report) auditEffects(o order, runs []*run) {
	if !slices.ContainsFunc(runs, func(one *run) bool { return one.effects > 0 && one.ending == succeeded }) {
		r.breach(lost, o, runs...)
	}
	var excuses []string
	for _, one := range runs {
		for range one.effects {
			if r.store.transactional() {
				excuses = append(excuses, "")
			} else {
				excuses = append(excuses, one.excuse())
			}
		}
	}
	if len(excuses) < 2 {
		return
	}
	// The effect that counts is one with no excuse, or else the last.
	counted := slices.Index(excuses, "")
	if counted < 0 {
		counted = len(excuses) - 1
	}
	for _, excuse := range slices.Delete(excuses, counted, counted+1) {
		if r.counts["repeated effects"]++; excuse == "" {
			r.breach(unexplainedRepeat, o, runs...)
		} else {
			r.counts["repeated effects: "+excuse]++
		}
	}
}

// auditOrder wants the first run of a message in a sequence to start after a success of the one before it.
func (r *report) auditOrder(o order, byID map[string][]*run) {
	runs := byID[o.ID]
	if o.Seq < 2 || len(runs) == 0 {
		return
	}
	before := byID[fmt.Sprint(o.Key, "/", o.Seq-1)]
	if !slices.ContainsFunc(before, func(one *run) bool { return one.ending == succeeded && one.end < runs[0].start }) {
		r.breach(outOfOrder, o, slices.Concat(before, runs)...)
	}
}

func (r *report) figures() string {
	counts := maps.Clone(r.counts)
	for name, n := range r.faults {
		counts["faults: "+name] = n
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "%7d %s\n", counts[name], name)
	}
	for _, kind := range []breach{lost, forgeryRan, sharedLease, unexplainedRepeat, ranAfterDone, outOfOrder, unstableKey, wrongLetter} {
		fmt.Fprintf(&text, "%7d %s\n", len(r.breaches[kind]), kind)
	}
	fmt.Fprintf(&text, "in %s", r.took.Round(time.Second))
	return text.String()
}

func sample(cases []string) string { return strings.Join(cases[:min(len(cases), 5)], "\n") }
