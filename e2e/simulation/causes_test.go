package simulation_test

import (
	"slices"
	"time"
)

// causes say, for each reason, whether a delivery that was rejected at a moment had cause to be.
var causes = map[string]func(m *model, d *delivery, at moment) bool{
	"too_large":   func(_ *model, d *delivery, _ moment) bool { return d.settings.enforces("bounds") && d.padded },
	"unsigned":    untrusted,
	"unknown_key": untrusted,
	"tampered":    untrusted,
	"unknown_type": func(_ *model, d *delivery, _ moment) bool {
		return d.settings.enforces("type") && !d.settings.knows(d.action) && (!d.settings.ignoreUnknown || d.owesOutputs || d.amended)
	},
	"schema": func(_ *model, d *delivery, _ moment) bool {
		return d.settings.enforces("schema") && d.invalid && !d.amended
	},
	"blocked": func(m *model, d *delivery, at moment) bool {
		return some(m.blocks, func(b *block) bool {
			lately := !b.to.happened() || d.started.at.Sub(b.to.at) < 2*time.Second || d.troubled || !d.settings.enforces("deduplication")
			return b.key == d.signingKey && b.from.before(at) && lately && (!b.allowsDrains || !d.surelyReplay() || d.amended)
		})
	},
	"stale": stale,
	"from_future": func(_ *model, d *delivery, _ moment) bool {
		return d.settings.enforces("freshness") && d.early(d.started.at.Add(-rounding))
	},
	"forbidden": func(_ *model, d *delivery, _ moment) bool {
		return (d.amended && !d.settings.amends()) || d.settings.enforces("policy") && d.policy == no && (!d.surelyReplay() || !d.owesOutputs)
	},
	"replay_declined": func(_ *model, d *delivery, _ moment) bool { return d.replayCheck == no },
	"id_conflict":     conflicts,
	"rate_limited": func(_ *model, d *delivery, _ moment) bool {
		return d.settings.rate.messages > 0 && d.settings.enforces("rate")
	},
	"order_gap": gap,
	"handler_rejected": func(_ *model, d *delivery, _ moment) bool {
		return some(d.runs, func(r *run) bool { return r.result == refused })
	},
	"attempts_exhausted": func(m *model, d *delivery, at moment) bool {
		return d.owesOutputs || m.attemptsUsed(d.action, at) >= d.settings.attempts || m.pastRetryAge(d, at)
	},
}

func everyLetterHasACause(m *model, found func(breach)) {
	for _, d := range m.deliveries {
		for _, r := range d.reports {
			if cause := causes[r.reason]; r.outcome == "rejected" && (cause == nil || !cause(m, d, r.moment)) {
				found(breach{about: d.action, at: r.moment, what: "it was rejected as " + r.reason + " without cause"})
			}
			if r.outcome == "rejected" && m.mustBeDuplicate(d, r) {
				found(breach{about: d.action, at: r.moment, what: "it was rejected as " + r.reason + " after it was done"})
			}
		}
	}
}

// mustBeDuplicate reports whether a rejected delivery's action was known to be done, with nothing left to publish.
func (m *model) mustBeDuplicate(d *delivery, rejection report) bool {
	reasons := []string{"stale", "forbidden", "rate_limited", "order_gap", "attempts_exhausted"}
	if !slices.Contains(reasons, rejection.reason) || d.outputs > 0 || (d.amended && !d.settings.amends()) || m.unclaimed(d.id, rejection.moment) {
		return false
	}
	return some(m.runsOf[d.id], func(r *run) bool {
		recorded := r.reported("done").before(d.started) || (r.inTransaction && r.delivery == d && r.tookEffect.happened())
		return r.action == d.action && recorded && r.settings.typeEntry == d.settings.typeEntry &&
			rejection.at.Sub(r.began.at) < d.settings.claimRetention
	})
}

func untrusted(_ *model, d *delivery, _ moment) bool {
	return d.settings.enforces("token") && !d.settings.trusts(d.envelope)
}

func stale(m *model, d *delivery, at moment) bool {
	s := d.settings
	olderThan := func(retention time.Duration) bool { return at.at.Sub(d.issued) >= retention-2*clockSkew-rounding }
	switch {
	case d.origin == fromOldDrain:
		return false
	case d.origin != fromBroker && d.key != "" && s.enforces("order") && olderThan(s.orderRetention):
		return true
	case !s.enforces("freshness"):
		return false
	case d.origin == fromDrain:
		return olderThan(s.claimRetention)
	}
	window := s.window
	if !olderThan(s.claimRetention) && !olderThan(s.orderRetention) {
		window += m.leastExcused(d.opens(), d.started.at)
	}
	return d.late(at.at.Add(rounding), window) && !m.beingRetried(d, at)
}

// beingRetried reports whether the delivery's envelope has been let in, and nothing has ended that since.
func (m *model) beingRetried(d *delivery, at moment) bool {
	refusal := some(m.staysOf[d.id], func(s *stay) bool { return !s.held && s.came.before(d.started) })
	muddled := some(m.deliveriesOf[d.id], func(other *delivery) bool {
		return other.started.before(at) && other != d && (other.action != d.action || other.reported("rejected").happened() ||
			other.settings.typeEntry != d.settings.typeEntry || !other.settings.knows(d.action))
	})
	return !refusal && !muddled && !m.unclaimed(d.id, at) && some(m.runsOf[d.id], func(r *run) bool {
		return r.envelope == d.envelope && r.result != succeeded && r.began.before(d.started) && at.at.Sub(r.began.at) < d.settings.claimRetention
	})
}

// gap reports whether a message could not wait for its turn, had waited for long enough, or came after it.
func gap(m *model, d *delivery, at moment) bool {
	s := d.settings
	if d.key == "" || !s.sequenced() || !s.enforces("order") {
		return false
	}
	past := some(m.skips, func(sk skip) bool { return sk.key == d.key && sk.before(at) && sk.through >= d.seq }) ||
		some(m.deliveriesOfKey[d.key], func(other *delivery) bool {
			taken := m.done(other.action, at) || m.ignorable(other.action, at)
			startedAbove := s.order == startAnywhere && other.seq > d.seq
			return other.started.before(at) && ((other.seq >= d.seq && taken) || startedAbove)
		})
	held := 0
	for _, st := range m.stays {
		if st.held && st.came.before(at) && d.started.before(st.left) {
			held++
		}
	}
	since := m.deliveriesOf[d.id][0].started.at
	waited := at.at.Sub(since) - m.leastExcused(since, d.started.at)
	for _, outage := range m.outages {
		if len(m.pauses) == 0 && outage.from.After(since) && outage.from.After(d.workerStarted) && outage.to.Before(at.at) {
			waited -= noticed(outage)
		}
	}
	return past || held >= s.heldQuota || d.maybeReplay() || waited >= s.gapTimeout
}

// noticed is how much of an outage a worker must know of. Its next call may be only after a handler, a backoff or a stall.
func noticed(outage span) time.Duration { return max(0, outage.to.Sub(outage.from)-5*time.Minute) }

// conflicts reports whether other content may have had the ID. A message that never ran, and no longer waits to, has not,
// unless a fault left its worker in doubt.
func conflicts(m *model, d *delivery, at moment) bool {
	return some(m.deliveriesOf[d.id], func(other *delivery) bool {
		switch {
		case !other.started.before(at):
			return false
		case other.action == d.action:
			// A worker that does not read the type's entry cannot match the claim of one that does.
			return other.settings.typeEntry && !d.settings.typeEntry
		}
		return len(other.runs) > 0 || other.troubled || other.lostReply || d.started.before(other.finished) || m.waiting(other, d.started) ||
			m.ignorable(other.action, at) || m.givenUp(other.action, at)
	})
}

// waiting reports whether a delivery left its action waiting for its rate or its turn, and no worker has ended that.
func (m *model) waiting(d *delivery, at moment) bool {
	held := some(m.staysOf[d.id], func(s *stay) bool {
		return s.action == d.action && s.held && (at.before(s.left) || s.leftBy == byOperator)
	})
	sentBack := some(d.reports, func(r report) bool {
		return r.outcome == "retry" && slices.Contains([]string{"rate_limited", "order_gap", "in_progress"}, r.reason)
	})
	ended := m.someDelivery(d.action, at, func(later *delivery) bool {
		return later.envelope == d.envelope && d.started.before(later.started) && later.reported("rejected").before(at)
	})
	return held || (sentBack && !ended)
}

// attemptsUsed is the most that can have been counted against an action.
func (m *model) attemptsUsed(a *action, by moment) (used int) {
	for _, d := range m.deliveriesOf[a.id] {
		failure := some(d.runs, func(r *run) bool { return slices.Contains([]result{failed, panicked, timedOut, aborted}, r.result) })
		if d.started.before(by) && (failure || d.cutShort()) {
			used++
		}
	}
	for _, d := range m.lateClaims {
		if d.id == a.id && d.started.before(by) {
			used++
		}
	}
	for _, p := range m.publications {
		if p.action == a && p.before(by) {
			used++
		}
	}
	return used
}

// pastRetryAge reports whether a delivery had to wait, and would then have been past the retry age.
func (m *model) pastRetryAge(d *delivery, at moment) bool {
	var longestDelay time.Duration
	waits := d.policy == noAnswer || d.replayCheck == noAnswer
	for _, r := range d.runs {
		waits = waits || r.result == deferred || (r.inTransaction && !r.tookEffect.happened() && (r.troubled || r.lostReply))
		longestDelay = max(longestDelay, r.delay)
	}
	first := m.deliveriesOf[d.id][0]
	excused := max(m.outageWaitedOut(d, at), m.leastExcused(first.started.at, d.started.at))
	return waits && at.at.Sub(first.started.at)-excused+longestDelay >= d.settings.retryAge
}

// outageWaitedOut is how much of the store's outages the guard must have known a message to wait through: it had the
// only copy in hand from before an outage until after it.
func (m *model) outageWaitedOut(d *delivery, by moment) (waited time.Duration) {
	all := m.deliveriesOf[d.id]
	if d.sent > 1 || some(all, func(other *delivery) bool { return other.envelope != d.envelope || other.origin != fromBroker }) {
		return 0
	}
	for _, outage := range m.outages {
		if some(all, func(in *delivery) bool {
			return in.started.at.Before(outage.from) && in.finished.before(by) && in.finished.at.After(outage.to) && !in.interrupted && !in.orphaned
		}) {
			waited += noticed(outage)
		}
	}
	return waited
}
