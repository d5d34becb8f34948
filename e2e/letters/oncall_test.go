package letters_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

func (d *desk) traced(q deadletter.TraceQuery) string {
	var lines []string
	for _, t := range rig.Must(d.client.Trace(d.Context(), q)) {
		lines = append(lines, fmt.Sprintf("%s/%s %s, %d attempts, %d held, %d letters", t.Guard, t.Issuer, t.State, t.Attempts, len(t.Held), len(t.Letters)))
	}
	return strings.Join(lines, "; ")
}

func TestAnyMessageIsFoundByItsProducersID(t *testing.T) {
	onEachStore(t, func(d *desk) {
		running, finish := make(chan struct{}), make(chan struct{})
		defer close(finish)
		d.do = func(msg *message.Message) error {
			switch msg.UUID {
			case "running":
				close(running)
				<-finish
			case "waiting":
				return errors.New("later")
			case "letter", "discarded":
				return verdict.Reject(nil)
			}
			return nil
		}
		w := d.serve(d.Guard(inSequence(ordering.AllowUnordered()), millguard.WithBackoff(time.Hour, time.Hour)))
		forged := d.Order("done")
		forged.UUID, forged.Payload = "another", []byte("{}")
		w.Send(d.Order("done"), d.Order("running"), d.Order("waiting"), d.Order("letter"), d.Order("discarded"), d.numbered(0, "a", 2, rig.Order), forged)
		<-running
		for outcome, n := range map[verdict.Outcome]int{verdict.Done: 1, verdict.Retry: 1, verdict.Held: 1, verdict.Rejected: 3} {
			rig.Await(d.Rig, outcome, n)
		}
		discarded := rig.Must(d.client.Trace(d.Context(), deadletter.TraceQuery{ID: "discarded"}))[0].Letters[0].ID
		rig.Equal(d.TB, "by a letter's ID", d.traced(deadletter.TraceQuery{ID: discarded}), "charge/checkout letter, 1 attempts, 0 held, 1 letters")
		rig.Must(d.client.Discard(d.Context(), deadletter.Filter{IDs: []string{discarded}}, "no"))
		for id, want := range map[string]string{
			"done":    "charge/ letter, 0 attempts, 0 held, 1 letters; charge/checkout done, 1 attempts, 0 held, 0 letters",
			"another": "charge/ letter, 0 attempts, 0 held, 1 letters",
			"running": "charge/checkout running, 1 attempts, 0 held, 0 letters", "waiting\t": "charge/checkout waiting, 1 attempts, 0 held, 0 letters",
			"letter": "charge/checkout letter, 1 attempts, 0 held, 1 letters", "discarded": "charge/checkout rejected, 1 attempts, 0 held, 0 letters",
			"a2": "charge/checkout held, 0 attempts, 1 held, 0 letters", "never": "charge/ unseen, 0 attempts, 0 held, 0 letters",
		} {
			rig.Equal(d.TB, id, d.traced(deadletter.TraceQuery{ID: id}), want)
		}

		// A guard with Middleware alone tells the store nothing of itself.
		parts := d.Bare("parts", millguard.WithVerifier(d.Verifier), millguard.WithID(codec.Field("/shop"), codec.Field("/n")))
		d.Deliver(parts.Middleware(d.handle), d.aged(0, "x", rig.Subject, `{"shop":"old town","n":7}`))
		q := deadletter.TraceQuery{ID: "old town 7", Guard: "parts"}
		d.expect(rig.Must(d.client.Trace(d.Context(), q))[0].NeedsIssuer, "a call for the issuer", nil)
		q.Issuer = rig.Issuer
		rig.Equal(d.TB, "in parts", d.traced(q), "parts/checkout done, 1 attempts, 0 held, 0 letters")
		unsigned := d.Bare("unsigned", millguard.WithIDField("/n"), millguard.WithSchema(rig.Must(schema.Compile([]byte(rig.OrderSchema)))))
		d.reject(unsigned, message.NewMessage("uuid", []byte(`{"n":8,"amount":0}`)))
		rig.Equal(d.TB, "by a field", d.traced(deadletter.TraceQuery{ID: "8", Guard: "unsigned"}), "unsigned/ letter, 0 attempts, 0 held, 1 letters")
	})
}

func TestCausesThatNeedDifferentCuresAreDifferentGroups(t *testing.T) {
	onEachStore(t, func(d *desk) {
		d.do = func(msg *message.Message) error { return verdict.Reject(errors.New(msg.UUID)) }
		guard := d.Bare(rig.Name, millguard.WithSchema(rig.Must(schema.Compile([]byte(`{"additionalProperties":false}`)))))
		for _, cause := range []string{"order 1: bank answered 503", "order 404: bank answered 503", "order 2: bank answered 401"} {
			d.reject(guard, message.NewMessage(cause, []byte("{}")))
		}
		for i, payload := range []string{`{"coupon":1}`, `{"coupon":2}`, `{"gift":1}`} {
			d.reject(guard, message.NewMessage(fmt.Sprint(i), []byte(payload)))
		}
		samples := map[string]int{}
		for _, g := range rig.Must(d.client.Groups(d.Context(), deadletter.Filter{})) {
			samples[rig.Must(d.client.Content(d.Context(), g.Guard, g.Sample, "")).Cause] = g.Letters
		}
		rig.Equal(d.TB, "the groups", fmt.Sprint(samples),
			`map[not declared at "/": 'coupon':2 not declared at "/": 'gift':1 order 1: bank answered 503:2 order 2: bank answered 401:1]`)
	})
}

func (d *desk) roster() deadletter.Roster {
	return rig.Must(d.client.Workers(d.Context(), rig.Name))[0]
}

func (d *desk) awaitWorkers(live int) {
	servers.Eventually(d.TB, "the workers have checked in", func() bool { return d.status().Workers.Live == live })
}

func TestStatusSaysThatWorkersAreGoneOrDisagree(t *testing.T) {
	onEachStore(t, func(d *desk) {
		first, twin := d.serve(d.Guard()), d.serve(d.Guard(millguard.WithConcurrency(3)))
		d.awaitWorkers(2)
		d.expect(len(present.WorkerTroubles(d.status().Workers)) == 0, "no trouble", d.status().Workers)
		older := d.serve(d.Bare(rig.Name, millguard.WithVerifier(d.Verifier), millguard.WithMaxRetryAge(time.Minute),
			millguard.WithSchema(rig.Must(schema.Compile([]byte(`{"type":"object"}`))))))
		d.awaitWorkers(3)
		rig.Equal(d.TB, "what differs", fmt.Sprint(d.status().Workers.Disagree, d.roster().Differing), "true [checks policies retry age schema]")
		if d.url != "" {
			d.shell("millguard dlq status", nil).expect(0, "charge has live workers whose settings differ")
			d.shell("millguard workers", nil).expect(1, "retry age")
		}
		first.Send(d.Order("a"), d.Order("b"), d.stale("c"))
		rig.Await(d.Rig, verdict.Done, 2)
		twin.Send(d.Order("a"), d.Order("d"))
		for outcome, n := range map[verdict.Outcome]int{verdict.Done: 3, verdict.Duplicate: 1, verdict.Rejected: 1} {
			rig.Await(d.Rig, outcome, n)
		}
		older.Stop()
		d.expect(!d.status().Workers.Disagree, "those that are left to agree", d.roster())
		first.Stop()
		twin.Stop()
		r := d.roster()
		rig.Equal(d.TB, "the counts", fmt.Sprint(present.Totals(r.Hour), present.Totals(r.Day), len(r.Hour), len(r.Day)),
			"map[done:3 duplicate:1 rejected:1] map[done:3 duplicate:1 rejected:1] 60 72")
		d.expect(r.Live == 0 && len(r.Workers) == 3 && r.Workers[0].Stopped && time.Since(r.LastSeen) < time.Minute, "three that have stopped", r.Workers)
		if d.url != "" {
			d.shell("millguard dlq status", nil).expect(1, "charge has no live worker; the last was seen")
		}
	})
}

func TestAKilledWorkerGoesSilentAndOldRecordsGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, stores[0].open(t))
		for i := range 30 { // A crash loop.
			runner := d.Guard().Runner(rig.Topic, d.consume)
			runner.Handle(t.Context(), d.Order(fmt.Sprint(i)))
			rig.Must(runner.RunDue(t.Context()))
			rig.Equal(t, "live", d.status().Workers.Live, 1)
			time.Sleep(21 * time.Second)
		}
		r := d.roster()
		rig.Equal(t, "live, records and counts", fmt.Sprint(r.Live, len(r.Workers), r.Workers[0].Stopped, present.Totals(r.Hour)), "0 11 false map[done:30]")
		d.serve(d.Guard())
		time.Sleep(2 * time.Hour)
		rig.Equal(t, "two hours later", fmt.Sprint(present.Totals(d.roster().Hour), present.Totals(d.roster().Day)), "map[] map[done:30]")
		time.Sleep(23 * time.Hour)
		rig.Equal(t, "a day later", fmt.Sprint(len(d.roster().Workers), rig.Must(d.backend().Board(t.Context(), "counts/"+rig.Name))), "1 map[]")
	})
}

func TestADrainIsSeenAndStoppedFromElsewhere(t *testing.T) {
	onEachStore(t, func(d *desk) {
		guard := d.Guard()
		d.reject(guard, d.backlog(100)...)
		d.serve(guard)
		started, ended := make(chan string, 1), make(chan deadletter.DrainReport)
		go func() {
			ended <- rig.Must(d.client.Drain(context.WithoutCancel(d.Context()), deadletter.DrainConfig{Why: "late", Rate: 1, Started: func(r string) { started <- r }}))
		}()
		reference, other := <-started, d.operator(deadletter.WithActor("bob"))
		servers.Eventually(d.TB, "it shows progress", func() bool { return rig.Must(other.Drains(d.Context()))[0].Fates[deadletter.Done] > 0 })
		if d.url == "" {
			d.check(other.StopDrain(d.Context(), reference, "too fast"))
		} else {
			d.shell("millguard dlq drains", nil).expect(0, reference)
			d.shell("millguard dlq stop --actor bob "+reference, nil).expect(0, "is stopping")
		}
		report := <-ended
		shown := rig.Must(other.Drains(d.Context()))[0]
		d.expect(report.Stopped == "bob stopped it" && shown.Over && fmt.Sprint(shown.DrainReport) == fmt.Sprint(report), "the same end on both sides", shown)
		status := d.status()
		d.expect(status.Letters > 0 && status.Letters == 100-d.runs() && status.Released == 0, "the rest to stay", status)
		d.expect(errors.Is(other.StopDrain(d.Context(), reference, ""), deadletter.ErrNotFound), "no second stop", nil)
	})
}
