package simulation_test

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// script writes a history by hand.
type script struct {
	*history
	clock    time.Time
	settings settings
}

func newScript() *script {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	return &script{history: &history{began: start}, clock: start, settings: settings{
		workers: 1, signed: true, trustedKeys: []int{1, 2}, window: time.Hour, attempts: 2, lease: 30 * time.Second, retryAge: time.Hour,
		claimRetention: 15 * day, orderRetention: 90 * day,
	}}
}

func (s *script) wait(length time.Duration) { s.clock = s.clock.Add(length) }

func (s *script) tick() moment {
	s.steps++
	return moment{s.steps, s.clock}
}

func (s *script) sign(a *action) *envelope {
	s.envelopes = append(s.envelopes, &envelope{action: a, number: len(s.envelopes), issued: s.clock, signingKey: 1})
	return s.envelopes[len(s.envelopes)-1]
}

func (s *script) plain(id string) *envelope { return s.sign(&action{id: id}) }

func (s *script) numbered(id string, seq int64) *envelope {
	return s.sign(&action{id: id, key: "k", seq: seq})
}

func (s *script) deliver(e *envelope, from origin) *delivery {
	s.deliveries = append(s.deliveries, &delivery{envelope: e, settings: s.settings, origin: from, policy: yes, started: s.tick()})
	return s.deliveries[len(s.deliveries)-1]
}

func (s *script) start(d *delivery) *run {
	d.runs = append(d.runs, &run{delivery: d, began: s.tick()})
	return d.runs[len(d.runs)-1]
}

func (s *script) run(d *delivery, result result) *run {
	r := s.start(d)
	if r.result, r.ended = result, s.tick(); result == succeeded {
		r.tookEffect = r.ended
	}
	return r
}

// end reports an outcome, and acks unless that is a retry.
func (s *script) end(d *delivery, outcome, reason string) {
	d.reports = append(d.reports, report{s.tick(), outcome, reason})
	if d.finished = s.tick(); outcome != "retry" {
		d.acked = s.tick()
	}
}

func (s *script) complete(e *envelope, from origin) {
	d := s.deliver(e, from)
	s.run(d, succeeded)
	s.end(d, "done", "")
}

func (s *script) keep(d *delivery, outcome, reason string) *stay {
	s.stays = append(s.stays, &stay{envelope: d.envelope, held: outcome == "held", reason: reason, came: s.tick()})
	s.end(d, outcome, reason)
	return s.stays[len(s.stays)-1]
}

func (s *script) remove(st *stay, by remover) { st.left, st.leftBy = s.tick(), by }

func pick[T any](broken bool, wrong, right T) T {
	if broken {
		return wrong
	}
	return right
}

// stories each keep the promise, and break it in one way when told to. want is part of what the breach says.
var stories = []struct {
	check, want string
	tell        func(s *script, broken bool)
}{
	{"nothing is lost", "was acked", func(s *script, broken bool) {
		d := s.deliver(s.plain("a"), fromBroker)
		s.run(d, pick(broken, failed, succeeded))
		s.end(d, "done", "")
	}},
	{"nothing is lost", "was acked", func(s *script, broken bool) {
		s.settings.rate.messages = 1
		d := s.deliver(s.plain("a"), fromBroker)
		s.run(d, refused)
		s.remove(s.keep(d, "rejected", pick(broken, "rate_limited", "handler_rejected")), byOperator)
		s.end(s.deliver(d.envelope, fromBroker), "duplicate", "")
	}},
	{"nothing is lost", "was acked", func(s *script, broken bool) {
		e := s.plain("a")
		held := s.keep(s.deliver(e, fromBroker), "held", "order_gap")
		s.wait(time.Minute)
		resent := s.sign(e.action)
		resent.signingKey = pick(broken, 2, 1)
		s.end(s.deliver(resent, fromBroker), "held", "order_gap")
		s.remove(held, byOperator)
	}},
	{"nothing is lost", "took it out", func(s *script, broken bool) {
		s.remove(s.keep(s.deliver(s.plain("a"), fromBroker), "held", "order_gap"), pick(broken, byWorker, byOperator))
	}},
	{"nothing is lost", "expired", func(s *script, broken bool) {
		s.remove(s.keep(s.deliver(s.plain("a"), fromBroker), "held", "order_gap"), pick(broken, byTime, byOperator))
	}},
	{"outputs are published", "neither published nor kept", func(s *script, broken bool) {
		e := s.sign(&action{id: "a", outputs: 1})
		s.complete(e, fromBroker)
		s.publications = append(s.publications, publication{s.tick(), e.action, 1, broken})
	}},
	{"outputs are published", "not the outputs", func(s *script, broken bool) {
		e := s.sign(&action{id: "a", outputs: 2})
		s.complete(e, fromBroker)
		s.publications = append(s.publications, publication{s.tick(), e.action, pick(broken, 1, 2), false})
	}},
	{"nothing unchecked runs", "trusted signature", func(s *script, broken bool) {
		s.settings.observed = pick(broken, nil, []string{"token"})
		e := s.plain("a")
		e.signingKey = 0
		s.complete(e, fromBroker)
	}},
	{"nothing unchecked runs", "unknown type", func(s *script, broken bool) {
		s.settings.types = []string{"opened"}
		s.complete(s.sign(&action{id: "a", kind: pick(broken, "closed", "opened")}), fromBroker)
	}},
	{"nothing unchecked runs", "invalid payload", func(s *script, broken bool) {
		s.complete(s.sign(&action{id: "a", invalid: broken}), fromBroker)
	}},
	{"nothing unchecked runs", "policy", func(s *script, broken bool) {
		s.complete(s.plain("a"), fromBroker)
		s.deliveries[0].policy = pick(broken, noAnswer, yes)
	}},
	{"nothing unchecked runs", "before it was due", func(s *script, broken bool) {
		e := s.plain("a")
		e.due = s.clock.Add(day)
		s.wait(pick(broken, time.Hour, day))
		s.complete(e, fromDrain)
	}},
	{"nothing unchecked runs", "within its window", func(s *script, broken bool) {
		e := s.plain("a")
		s.wait(2 * time.Hour)
		s.complete(e, pick(broken, fromBroker, fromDrain))
	}},
	{"nothing unchecked runs", "replay check", func(s *script, broken bool) {
		s.settings.replayChecked = true
		s.complete(s.plain("a"), fromDrain)
		s.deliveries[0].replayCheck = pick(broken, no, yes)
	}},
	{"nothing unchecked runs", "older than the claims", func(s *script, broken bool) {
		e := s.plain("a")
		s.wait(16 * day)
		s.complete(e, pick(broken, fromDrain, fromOldDrain))
	}},
	{"every repeat is allowed", "other content", func(s *script, broken bool) {
		s.complete(s.plain("a"), fromBroker)
		s.wait(pick(broken, day, 16*day))
		s.complete(s.plain("a"), fromBroker)
	}},
	{"every repeat is allowed", "success was recorded", func(s *script, broken bool) {
		s.settings.observed = pick(broken, nil, []string{"deduplication"})
		e := s.plain("a")
		s.complete(e, fromBroker)
		s.complete(e, fromBroker)
	}},
	{"every repeat is allowed", "no fault to explain", func(s *script, broken bool) {
		d := s.deliver(s.plain("a"), fromBroker)
		s.run(d, succeeded)
		d.troubled = !broken
		s.wait(time.Minute)
		s.complete(d.envelope, fromBroker)
	}},
	{"every repeat is allowed", "twice at once", func(s *script, broken bool) {
		d := s.deliver(s.plain("a"), fromBroker)
		s.start(d)
		d.troubled = true
		s.wait(pick(broken, time.Second, time.Minute))
		s.complete(d.envelope, fromBroker)
	}},
	{"every repeat is allowed", "transactions committed", func(s *script, broken bool) {
		d := s.deliver(s.plain("a"), fromBroker)
		s.run(d, succeeded).inTransaction, d.troubled = broken, true
		s.wait(time.Minute)
		s.complete(d.envelope, fromBroker)
	}},
	{"order holds", "predecessor", func(s *script, broken bool) {
		s.settings.order = inSequence
		s.complete(s.numbered("a", 1), fromBroker)
		s.skips = append(s.skips, skip{s.tick(), "k", 2, pick[int64](broken, 2, 3)})
		s.complete(s.numbered("d", 4), fromBroker)
	}},
	{"order holds", "later message", func(s *script, broken bool) {
		s.settings.order, s.settings.orderRetention = latestWins, day
		old := s.numbered("a", 1)
		s.complete(s.numbered("b", 2), fromBroker)
		s.wait(2 * day)
		s.complete(old, pick(broken, fromDrain, fromOldDrain))
	}},
	{"order holds", "beside another", func(s *script, broken bool) {
		s.settings.order = latestWins
		d := s.deliver(s.numbered("a", 1), fromBroker)
		s.start(d)
		d.troubled = !broken
		s.wait(time.Minute)
		s.complete(s.numbered("b", 2), fromBroker)
	}},
	{"rates hold", "came and ran within", func(s *script, broken bool) {
		s.settings.rate = rate{messages: 1, period: time.Hour}
		s.complete(s.plain("a"), fromBroker)
		s.wait(pick(broken, 59*time.Minute, time.Hour))
		s.complete(s.plain("b"), fromBroker)
	}},
	{"every letter has a cause", "id_conflict without cause", func(s *script, broken bool) {
		d := s.deliver(s.plain("a"), fromBroker)
		if d.policy = no; broken {
			s.keep(d, "rejected", "forbidden")
		} else {
			s.end(d, "retry", "")
			s.complete(d.envelope, fromBroker)
		}
		s.keep(s.deliver(s.plain("a"), fromBroker), "rejected", "id_conflict")
	}},
	{"every letter has a cause", "attempts_exhausted without cause", func(s *script, broken bool) {
		e := s.plain("a")
		first := s.deliver(e, fromBroker)
		s.run(first, deferred)
		s.wait(time.Second)
		if broken {
			s.outages = append(s.outages, span{s.clock, s.clock.Add(2 * time.Hour)})
		}
		s.wait(2*time.Hour + time.Second)
		s.end(first, "retry", "")
		second := s.deliver(e, fromBroker)
		s.run(second, deferred)
		s.keep(second, "rejected", "attempts_exhausted")
	}},
	{"every letter has a cause", "order_gap without cause", func(s *script, broken bool) {
		s.settings.order, s.settings.gapTimeout, s.settings.heldQuota = inSequence, time.Hour, 10
		held := s.keep(s.deliver(s.numbered("b", 2), fromBroker), "held", "order_gap")
		s.outages = append(s.outages, span{s.clock.Add(time.Minute), s.clock.Add(2 * time.Hour)})
		s.wait(pick(broken, 121*time.Minute, 3*time.Hour))
		s.keep(s.deliver(held.envelope, fromHold), "rejected", "order_gap")
		s.remove(held, byWorker)
	}},
	{"every letter has a cause", "stale without cause", func(s *script, broken bool) {
		d := s.deliver(s.plain("a"), fromBroker)
		if broken {
			s.run(d, failed)
		}
		s.end(d, "retry", "")
		s.wait(2 * time.Hour)
		s.keep(s.deliver(d.envelope, fromBroker), "rejected", "stale")
	}},
	{"every letter has a cause", "after it was done", func(s *script, broken bool) {
		e := s.plain("a")
		s.complete(e, fromBroker)
		s.wait(pick(broken, day, 16*day))
		s.keep(s.deliver(e, fromBroker), "rejected", "stale")
	}},
	{"inbox keys hold", "had left", func(s *script, broken bool) {
		first, second := s.keep(s.deliver(s.plain("a"), fromBroker), "held", "queued"), s.keep(s.deliver(s.plain("b"), fromBroker), "held", "queued")
		for _, place := range pick(broken, []*stay{second, first}, []*stay{first, second}) {
			place.inLane = true
			s.complete(place.envelope, fromHold)
			s.remove(place, byWorker)
		}
	}},
	{"inbox keys hold", "beside", func(s *script, broken bool) {
		first, second := s.keep(s.deliver(s.plain("a"), fromBroker), "held", "queued"), s.keep(s.deliver(s.plain("b"), fromBroker), "held", "queued")
		first.inLane, second.inLane = true, true
		running := s.run(s.deliver(first.envelope, fromHold), succeeded)
		s.remove(first, byWorker)
		s.complete(second.envelope, fromHold)
		s.remove(second, byWorker)
		running.ended = pick(broken, s.tick(), running.ended)
	}},
	{"a pause holds", "into a pause", func(s *script, broken bool) {
		s.pauses = append(s.pauses, &stop{from: s.tick()})
		s.wait(pick(broken, 3*time.Second, time.Second))
		s.complete(s.plain("a"), fromBroker)
	}},
	{"every letter has a cause", "stale", func(s *script, broken bool) {
		e, from := s.plain("a"), s.tick()
		s.wait(3 * time.Hour)
		s.pauses = pick(broken, []*stop{{from, s.tick()}}, nil)
		s.keep(s.deliver(e, fromBroker), "rejected", "stale")
	}},
	{"a block holds", "into a block", func(s *script, broken bool) {
		s.blocks = append(s.blocks, &block{stop{from: s.tick()}, 1, true})
		s.wait(3 * time.Second)
		s.complete(s.plain("a"), pick(broken, fromBroker, fromDrain))
	}},
	{"nothing is lost", "an amendment took it", func(s *script, broken bool) {
		e := s.sign(&action{id: "a", invalid: true})
		original, d := s.keep(s.deliver(e, fromBroker), "rejected", "schema"), s.deliver(e, fromDrain)
		d.amended = true
		s.run(d, pick(broken, failed, succeeded))
		s.remove(original, byAmending)
	}},
	{"an erasure is complete", "still stored", func(s *script, broken bool) {
		s.keep(s.deliver(s.sign(&action{id: "a", person: "ann", invalid: true}), fromBroker), "rejected", "schema")
		s.erasures = append(s.erasures, &erasure{person: "ann", began: s.tick(), ended: s.tick(), complete: broken})
	}},
	{"everything settles", "in the broker", func(s *script, broken bool) { s.plain("a").sent = pick(broken, 1, 0) }},
	{"everything settles", "without end", func(s *script, broken bool) {
		s.runaway = pick(broken, s.deliver(s.plain("a"), fromBroker).action, nil)
	}},
	{"everything settles", "still held", func(s *script, broken bool) {
		s.keep(s.deliver(s.sign(&action{id: "a", invalid: true}), fromBroker), pick(broken, "held", "rejected"), "schema")
		s.wait(2 * day)
	}},
	{"everything settles", "in a drain", func(s *script, broken bool) {
		s.keep(s.deliver(s.sign(&action{id: "a", invalid: true}), fromBroker), "rejected", "schema").released = broken
	}},
}

func judgeStory(tell func(*script, bool), broken bool) []breach {
	s := newScript()
	tell(s, broken)
	s.ended = s.tick()
	return judge(s.history)
}

func TestEachCheckCanFail(t *testing.T) {
	var tested []string
	for _, story := range stories {
		tested = append(tested, story.check)
		t.Run(story.check+"/"+story.want, func(t *testing.T) {
			for _, b := range judgeStory(story.tell, false) {
				t.Errorf("a false alarm: %s: %s", b.check, b.what)
			}
			if got := judgeStory(story.tell, true); len(got) != 1 || got[0].check != story.check || !strings.Contains(got[0].what, story.want) {
				t.Errorf("got the breaches %v, want that one alone", got)
			}
		})
	}
	for _, c := range checks {
		if !slices.Contains(tested, c.name) {
			t.Errorf("no story breaks %q", c.name)
		}
	}
}

func TestAGoodMessageGivesNoCauseForAnyLetter(t *testing.T) {
	for reason := range causes {
		got := judgeStory(func(s *script, _ bool) { s.keep(s.deliver(s.plain("a"), fromBroker), "rejected", reason) }, true)
		if len(got) != 1 || !strings.Contains(got[0].what, reason+" without cause") {
			t.Errorf("%s: got the breaches %v", reason, got)
		}
	}
}
