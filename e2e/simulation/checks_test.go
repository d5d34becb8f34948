package simulation_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// breach is a broken rule.
type breach struct {
	check, what string
	about       *action
	// beside is another action that has a part in it, or nil.
	beside   *action
	at       moment
	settings settings
}

// checks are the rules. Each reports every breach that it finds.
var checks = []struct {
	name  string
	check func(*model, func(breach))
}{
	{"nothing is lost", nothingIsLost},
	{"outputs are published", outputsArePublished},
	{"nothing unchecked runs", nothingUncheckedRuns},
	{"every repeat is allowed", everyRepeatIsAllowed},
	{"order holds", orderHolds},
	{"inbox keys hold", inboxKeysHold},
	{"a pause holds", pausesHold},
	{"a block holds", blocksHold},
	{"rates hold", ratesHold},
	{"every letter has a cause", everyLetterHasACause},
	{"an erasure is complete", erasuresAreComplete},
	{"everything settles", everythingSettles},
}

// judge returns the first breach of each kind.
func judge(h *history) (breaches []breach) {
	if h.runaway != nil {
		last := h.deliveries[len(h.deliveries)-1]
		return []breach{{check: "everything settles", what: "it is delivered without end", about: h.runaway, at: last.started, settings: last.settings}}
	}
	m := newModel(h)
	for _, c := range checks {
		c.check(m, func(b breach) {
			b.check = c.name
			for _, d := range m.deliveriesOf[b.about.id] {
				if d.started.before(b.at) && (b.settings.workers == 0 || d.inHandAt(b.at)) {
					b.settings = d.settings
				}
			}
			breaches = append(breaches, b)
		})
	}
	slices.SortStableFunc(breaches, func(a, b breach) int { return cmp.Or(cmp.Compare(a.what, b.what), a.at.step-b.at.step) })
	return slices.CompactFunc(breaches, func(a, b breach) bool { return a.what == b.what })
}

func nothingIsLost(m *model, found func(breach)) {
	for _, d := range m.deliveries {
		if d.acked.happened() && !m.accountedFor(d.envelope, d.started, d.acked) {
			found(breach{about: d.action, at: d.acked, what: "it was acked, and has neither run nor been stored"})
		}
	}
	for _, s := range m.stays {
		switch {
		case s.leftBy == byWorker && !m.accountedFor(s.envelope, s.came, s.left):
			found(breach{about: s.action, at: s.left, what: "a worker took it out of the store, and it has not run"})
		case s.leftBy == byAmending && !s.amendment && !m.accountedFor(s.envelope, s.came, s.left):
			found(breach{about: s.action, at: s.left, what: "an amendment took it out of the store, and neither has run"})
		case s.leftBy == byTime && s.held:
			found(breach{about: s.action, at: s.left, what: "it expired while it was held"})
		}
	}
}

func outputsArePublished(m *model, found func(breach)) {
	for _, p := range m.publications {
		if !m.done(p.action, p.moment) || p.outputs != p.action.outputs {
			found(breach{about: p.action, at: p.moment, what: "what was published is not the outputs of a run that took effect"})
		}
	}
	for _, r := range m.runs {
		if r.outputs == 0 || !r.tookEffect.happened() {
			continue
		}
		published := some(m.publications, func(p publication) bool { return p.action == r.action && !p.failed })
		erased := some(m.erasures, func(e *erasure) bool { return e.person == r.person && r.tookEffect.before(e.ended) })
		// A success that the store never had leaves no outputs. Its message is then for nothingIsLost to follow.
		unrecorded := m.unclaimed(r.id, m.ended) || (!r.inTransaction && r.troubled && !r.reported("done").happened())
		// Outputs that are still in the claim can be had by draining a letter: one whose release lapsed, or one of a worker
		// that could not tie the message to its claim.
		inLetter := some(m.staysOf[r.id], func(s *stay) bool {
			lapsed := s.drained && r.tookEffect.before(s.left)
			return s.action == r.action && s.leftBy != byWorker && (s.hasOutputs || lapsed || s.reason == "unknown_key" || s.reason == "id_conflict")
		})
		if !published && !erased && !unrecorded && !inLetter {
			found(breach{about: r.action, at: m.ended, what: "its outputs were neither published nor kept"})
		}
	}
}

func nothingUncheckedRuns(m *model, found func(breach)) {
	for _, r := range m.runs {
		s := r.settings
		ran := func(wrong bool, how string) {
			if wrong {
				found(breach{about: r.action, at: r.began, what: "it ran " + how})
			}
		}
		ran(s.enforces("bounds") && r.padded, "with more metadata than is allowed")
		ran(s.enforces("token") && !s.trusts(r.envelope), "without a trusted signature")
		ran(s.enforces("type") && !s.knows(r.action), "with an unknown type")
		ran(s.enforces("schema") && r.invalid && !r.amended, "with an invalid payload")
		ran(r.amended && !s.amends(), "with an amendment that its guard could not verify")
		ran(s.enforces("policy") && s.signed && r.policy != yes, "without the policy's consent")
		ran(s.enforces("freshness") && r.early(r.began.at.Add(rounding)), "before it was due")
		ran(s.enforces("freshness") && !m.seenInTime(r), "though it never came within its window")
		ran(s.replayChecked && r.surelyReplay() && r.replayCheck != yes, "without the replay check's consent")
		ran(s.enforces("freshness") && r.origin == fromDrain && r.started.at.Sub(r.opens()) > s.claimRetention+rounding,
			"in a drain that does not allow letters older than the claims")
	}
}

func everyRepeatIsAllowed(m *model, found func(breach)) {
	for _, r := range m.runs {
		if m.unclaimed(r.id, r.began) {
			continue
		}
		for _, earlier := range m.runsOf[r.id] {
			if !earlier.began.before(r.began) || r.began.at.Sub(earlier.began.at) >= r.settings.claimRetention {
				continue
			}
			var what string
			switch {
			case earlier.action != r.action:
				what = "it ran under an ID that other content had run under"
			case earlier.inTransaction && earlier.tookEffect.happened() && r.tookEffect.happened():
				what = "two of its transactions committed"
			case earlier.reported("done").before(r.began) || (earlier.inTransaction && earlier.tookEffect.before(r.began)):
				what = "it ran after its success was recorded"
			case leaseMayHaveLapsed(earlier, r):
			case earlier.tookEffect.before(r.began):
				what = "it ran after a success, with no fault to explain that"
			case !earlier.ended.before(r.began):
				what = "it ran twice at once"
			}
			if what != "" {
				found(breach{about: r.action, at: r.began, what: what})
			}
		}
	}
}

func orderHolds(m *model, found func(breach)) {
	for _, r := range m.runs {
		if r.key == "" || some(m.deliveriesOfKey[r.key], func(d *delivery) bool { return d.started.before(r.began) && !d.settings.enforces("order") }) {
			continue
		}
		begun := r.settings.order == inSequence
		for _, earlier := range m.runsOfKey[r.key] {
			if !earlier.began.before(r.began) || earlier.id == r.id {
				continue
			}
			begun = true
			forgotten := r.began.at.Sub(earlier.started.at) >= r.settings.orderRetention
			tooOld := r.origin == fromDrain && r.settings.enforces("freshness") && r.started.at.Sub(r.opens()) > r.settings.orderRetention+rounding
			switch {
			case earlier.seq > r.seq && (!forgotten || tooOld) && !r.troubled:
				found(breach{about: r.action, beside: earlier.action, at: r.began, what: "it ran after a later message of its key had started"})
			case !earlier.ended.before(r.began) && !leaseMayHaveLapsed(earlier, r):
				found(breach{about: r.action, beside: earlier.action, at: r.began, what: "it ran beside another message of its key"})
			}
		}
		if r.settings.sequenced() && begun && r.seq > 1 && !m.passed(r.key, r.seq-1, r.began) {
			found(breach{about: r.action, at: r.began, what: "it ran before its predecessor was done or skipped"})
		}
	}
}

// passed reports whether a number of a sequence was done, ignored or skipped, or is below where the sequence started.
func (m *model) passed(key string, seq int64, by moment) bool {
	first := m.runsOfKey[key][0]
	return (first.settings.order == startAnywhere && seq < first.seq) ||
		some(m.skips, func(s skip) bool { return s.key == key && s.before(by) && s.from <= seq && seq <= s.through }) ||
		some(m.deliveriesOfKey[key], func(d *delivery) bool { return d.seq == seq && (m.done(d.action, by) || m.ignorable(d.action, by)) })
}

// placeOf returns the place in its lane that a run came from, or nil if it may have come from elsewhere.
func (m *model) placeOf(r *run) (place *stay) {
	for _, s := range m.staysOf[r.id] {
		if s.envelope == r.envelope && s.held && s.came.before(r.started) {
			if place != nil || !s.inLane || r.origin != fromHold {
				return nil
			}
			place = s
		}
	}
	return place
}

func inboxKeysHold(m *model, found func(breach)) {
	for _, r := range m.runs {
		place := m.placeOf(r)
		if place == nil {
			continue
		}
		for _, s := range m.stays {
			if !s.inLane || s.person != r.person || !s.came.before(place.came) {
				continue
			}
			if r.began.before(s.left) && r.began.before(place.left) {
				found(breach{about: r.action, beside: s.action, at: r.began, what: "it ran before one that was stored earlier had left"})
			}
			if s.leftBy == byWorker && some(m.runsOf[s.id], func(earlier *run) bool {
				return m.placeOf(earlier) == s && earlier.began.before(r.began) && !earlier.ended.before(r.began) && !earlier.troubled
			}) {
				found(breach{about: r.action, beside: s.action, at: r.began, what: "it ran beside one that was stored earlier"})
			}
		}
	}
}

func pausesHold(m *model, found func(breach)) {
	for _, r := range m.runs {
		for _, pause := range m.pauses {
			// A worker that only observes its claims goes on as it was while it cannot reach the store.
			excused := r.troubled || !r.settings.enforces("deduplication")
			if r.began.at.Sub(pause.from.at) > 2*time.Second && r.began.before(pause.to) && !excused {
				found(breach{about: r.action, at: r.began, what: "it ran over two seconds into a pause"})
			}
		}
	}
}

func blocksHold(m *model, found func(breach)) {
	for _, r := range m.runs {
		for _, b := range m.blocks {
			excused := r.troubled || !r.settings.amends() || (b.allowsDrains && r.maybeReplay() && !r.amended)
			if b.key == r.signingKey && r.began.at.Sub(b.from.at) > 2*time.Second && r.began.before(b.to) && !excused {
				found(breach{about: r.action, at: r.began, what: "it ran over two seconds into a block of its key"})
			}
		}
	}
}

// ratesHold knows only that a message spent its limit between its first delivery and its first run.
func ratesHold(m *model, found func(breach)) {
	type spending struct {
		*run
		since time.Time
	}
	var spent []spending
	for _, r := range m.runs {
		limit, all := r.settings.rate, m.deliveriesOf[r.id]
		if limit.messages == 0 || m.runsOf[r.id][0] != r ||
			some(all, func(d *delivery) bool {
				return d.started.before(r.began) && (d.settings.rate != limit || !d.settings.enforces("rate"))
			}) {
			continue
		}
		spent = append(spent, spending{r, all[0].started.at})
		within := slices.DeleteFunc(slices.Clone(spent), func(s spending) bool {
			return s.settings.rate != limit || (limit.perPerson && s.person != r.person) || r.began.at.Sub(s.since) >= limit.period
		})
		if len(within) > limit.messages {
			found(breach{about: r.action, beside: within[0].action, at: r.began, what: fmt.Sprintf("%d messages came and ran within %s", len(within), limit.period)})
		}
	}
}

func erasuresAreComplete(m *model, found func(breach)) {
	for _, e := range m.erasures {
		for _, s := range m.stays {
			if e.complete && s.person == e.person && s.came.before(e.began) && e.ended.before(s.left) {
				found(breach{about: s.action, at: e.ended, what: "it is still stored after its person was erased"})
			}
		}
	}
}

func everythingSettles(m *model, found func(breach)) {
	still := func(unsettled bool, a *action, where string) {
		if unsettled {
			found(breach{about: a, at: m.ended, what: "days after the last fault it is still " + where})
		}
	}
	for _, e := range m.envelopes {
		still(e.removed < e.sent, e.action, "in the broker")
	}
	for _, s := range m.stays {
		still(!s.left.happened() && s.held && !s.early(m.ended.at.Add(-day)), s.action, "held")
		still(!s.left.happened() && s.released && !s.held, s.action, "in a drain")
	}
}
