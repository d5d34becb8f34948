package simulation_test

import (
	"slices"
	"time"
)

// The model says what the documents promise, in terms of a history alone. It imports nothing of the product.

// rounding covers the whole seconds of a token's dates.
const rounding = 2 * time.Second

func (s settings) sequenced() bool { return s.order == inSequence || s.order == startAnywhere }

func (s settings) holdsRetries() bool { return s.nonBlocking && s.enforces("deduplication") }

func (s settings) amends() bool {
	return s.signed && s.enforces("token") && s.enforces("deduplication")
}

// enforces reports whether a check is more than observed. An observed token takes what is read from it along.
func (s settings) enforces(check string) bool {
	withToken := s.signed && slices.Contains([]string{"policy", "rate", "freshness", "order"}, check)
	return !slices.Contains(s.observed, check) && (!withToken || s.enforces("token"))
}

func (s settings) trusts(e *envelope) bool {
	return !s.signed || slices.Contains(s.trustedKeys, e.signingKey)
}

func (s settings) knows(a *action) bool { return len(s.types) == 0 || slices.Contains(s.types, a.kind) }

func (s settings) ignores(a *action) bool {
	return !s.knows(a) && s.ignoreUnknown && s.enforces("type")
}

// opens is when the envelope's freshness window does.
func (e *envelope) opens() time.Time {
	if e.due.IsZero() {
		return e.issued
	}
	return e.due
}

func (e *envelope) early(at time.Time) bool {
	return e.issued.After(at.Add(clockSkew)) || e.due.After(at.Add(clockSkew))
}

func (e *envelope) late(at time.Time, window time.Duration) bool {
	return at.After(e.opens().Add(window + clockSkew))
}

// standsFor reports whether to keep e is as good as to keep other: whatever lets other run lets e run, or e is newer.
func (e *envelope) standsFor(other *envelope) bool {
	return e.action == other.action && (e.signingKey == other.signingKey || !e.issued.Add(rounding).Before(other.issued))
}

func (d *delivery) surelyReplay() bool { return d.origin == fromDrain || d.origin == fromOldDrain }
func (d *delivery) maybeReplay() bool  { return d.surelyReplay() || d.origin == fromStore }

// inHandAt reports whether the delivery had begun and not ended.
func (d *delivery) inHandAt(m moment) bool { return d.started.before(m) && !d.finished.before(m) }

// cutShort reports whether the delivery may have left a claim behind that says more than what happened.
func (d *delivery) cutShort() bool { return d.troubled || (d.interrupted && d.lostReply) }

// reported returns when the delivery first reported an outcome, which may be never.
func (d *delivery) reported(outcome string) moment {
	for _, r := range d.reports {
		if r.outcome == outcome {
			return r.moment
		}
	}
	return moment{}
}

// model is a history with its indexes.
type model struct {
	*history
	runs []*run
	// The maps go by a message's ID, or by an ordering key.
	deliveriesOf, deliveriesOfKey map[string][]*delivery
	runsOf, runsOfKey             map[string][]*run
	staysOf                       map[string][]*stay
}

func newModel(h *history) *model {
	m := &model{
		history: h, deliveriesOf: map[string][]*delivery{}, deliveriesOfKey: map[string][]*delivery{},
		runsOf: map[string][]*run{}, runsOfKey: map[string][]*run{}, staysOf: map[string][]*stay{},
	}
	for _, d := range h.deliveries {
		m.runs = append(m.runs, d.runs...)
		m.deliveriesOf[d.id], m.deliveriesOfKey[d.key] = append(m.deliveriesOf[d.id], d), append(m.deliveriesOfKey[d.key], d)
	}
	slices.SortFunc(m.runs, func(a, b *run) int { return a.began.step - b.began.step })
	for _, r := range m.runs {
		m.runsOf[r.id], m.runsOfKey[r.key] = append(m.runsOf[r.id], r), append(m.runsOfKey[r.key], r)
	}
	for _, s := range h.stays {
		m.staysOf[s.id] = append(m.staysOf[s.id], s)
	}
	return m
}

func some[T any](items []T, is func(T) bool) bool { return slices.ContainsFunc(items, is) }

// someDelivery asks about the action's deliveries that began before a moment.
func (m *model) someDelivery(a *action, before moment, is func(*delivery) bool) bool {
	return some(m.deliveriesOf[a.id], func(d *delivery) bool { return d.action == a && d.started.before(before) && is(d) })
}

// done reports whether the action had taken effect.
func (m *model) done(a *action, by moment) bool {
	return some(m.runsOf[a.id], func(r *run) bool { return r.action == a && r.tookEffect.before(by) })
}

// unclaimed reports whether a worker had handled the ID without holding its one claim: it only observed de-duplication,
// or let a message in that it could not verify.
func (m *model) unclaimed(id string, by moment) bool {
	return some(m.deliveriesOf[id], func(d *delivery) bool {
		s := d.settings
		return d.started.before(by) && (!s.enforces("deduplication") || (!s.enforces("token") && !s.trusts(d.envelope)))
	})
}

// givenUp reports whether the action had been rejected for good, which makes its copies duplicates. A check's refusal
// is not that.
func (m *model) givenUp(a *action, by moment) bool {
	final := func(reason string) bool { return reason == "attempts_exhausted" || reason == "handler_rejected" }
	return some(m.staysOf[a.id], func(s *stay) bool {
		erasedInDrain := s.drained && s.released && s.leftBy == byOperator && s.left.before(by)
		return s.action == a && s.came.before(by) && (final(s.reason) || erasedInDrain)
	})
}

// superseded reports whether, under latest-wins, another message of the key that is no older may have had its turn.
func (m *model) superseded(a *action, by moment) bool {
	return a.key != "" && some(m.deliveriesOfKey[a.key], func(d *delivery) bool {
		return d.settings.order == latestWins && d.action != a && d.seq >= a.seq && d.started.before(by) &&
			(some(d.runs, func(r *run) bool { return r.began.before(by) }) || d.troubled || d.interrupted || d.lostReply || d.inHandAt(by) ||
				some(d.reports, stopped))
	})
}

// stopped reports whether the breaker, a pause or a block turned a message back, which they can do after it has got its turn.
func stopped(r report) bool {
	return r.reason == "circuit_open" || r.reason == "paused" || r.reason == "blocked"
}

// ignorable reports whether a worker could have skipped the action on purpose.
func (m *model) ignorable(a *action, by moment) bool {
	return m.superseded(a, by) || m.someDelivery(a, by, func(d *delivery) bool { return d.settings.ignores(a) })
}

// accountedFor reports whether one who had the envelope since from could let go of it at to.
func (m *model) accountedFor(e *envelope, from, to moment) bool {
	return m.done(e.action, to) || m.givenUp(e.action, to) || m.ignorable(e.action, to) || some(m.staysOf[e.id], func(s *stay) bool {
		kept := to.before(s.left) || (s.leftBy != byWorker && s.leftBy != byAmending && from.before(s.left))
		return kept && s.came.before(to) && (s.standsFor(e) || (s.action == e.action && s.drained))
	})
}

// seenInTime reports whether a run's action had come within its window, or had had the window waived.
func (m *model) seenInTime(r *run) bool {
	return m.someDelivery(r.action, r.began, func(d *delivery) bool {
		return d.maybeReplay() || !d.settings.enforces("freshness") ||
			!d.late(d.started.at.Add(-rounding-m.mostExcused(d.opens(), d.started.at)), max(d.settings.window, r.settings.window))
	})
}

func (s *stop) within(from, to time.Time, longer time.Duration) time.Duration {
	if s.to.happened() && s.to.at.Add(longer).Before(to) {
		to = s.to.at.Add(longer)
	}
	return max(0, min(to.Sub(s.from.at), to.Sub(from)))
}

// mostExcused is the most of a time that stops can have taken, each with its catching up. One that begins before the
// last is caught up joins it.
func (m *model) mostExcused(from, to time.Time) (excused time.Duration) {
	stops := slices.SortedFunc(slices.Values(slices.Concat(m.pauses, m.openings)), func(a, b *stop) int { return a.from.step - b.from.step })
	var all time.Duration
	for _, s := range stops {
		all += s.within(s.from.at, to, 0) + slowestCall
		excused += s.within(from, to, 20*all) + slowestCall
	}
	return excused
}

// slowestCall is how long a store call may take to arrive.
const slowestCall = 3 * time.Minute

// leastExcused is how much of a time the guard must know pauses to have taken. It may forget the short ones.
func (m *model) leastExcused(from, to time.Time) (excused time.Duration) {
	for _, s := range m.pauses {
		excused += max(0, s.within(from, to, 0)-10*time.Minute)
	}
	return excused
}

// leaseMayHaveLapsed reports whether a run may have begun because the worker of an earlier one seemed dead.
func leaseMayHaveLapsed(earlier, later *run) bool {
	return (earlier.troubled && later.began.at.Sub(earlier.started.at) >= earlier.settings.lease) ||
		(later.troubled && later.began.at.Sub(later.started.at) >= later.settings.lease)
}
