package letters_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/verdict"
)

const invalid = `{"amount":500}`

var annsKey = rig.Must(authz.GenerateKey(authz.EdDSA))

func trustAnn() millguard.Option { return millguard.WithAmender("ann", annsKey.Public()) }

// letterOf has a guard reject a message, and returns the letter's ID.
func (d *desk) letterOf(guard *millguard.Guard, msg *message.Message) string {
	d.Helper()
	d.reject(guard, msg)
	return d.Last().Letter
}

func amendment(id, payload string) deadletter.Amendment {
	return deadletter.Amendment{Letter: id, Payload: []byte(payload), Signer: rig.Must(authz.NewSigner("ann", annsKey)), Why: "a slip"}
}

// amend expects a fate, with its reason and the start of its detail.
func (d *desk) amend(a deadletter.Amendment, want string) deadletter.Replay {
	d.Helper()
	replay, err := d.client.Amend(d.Context(), a)
	d.check(err)
	d.expect(strings.HasPrefix(fmt.Sprint(replay.Fate, " ", replay.Reason, " ", replay.Detail), want), want, replay)
	return replay
}

func TestAnAmendmentRunsOnceInItsOriginalsPlace(t *testing.T) {
	onEachStore(t, func(d *desk) {
		var seen []string
		d.do = func(msg *message.Message) error {
			who, _ := authz.OriginatorFrom(msg.Context())
			key, _ := idempotency.KeyFrom(msg.Context())
			seen = append(seen, fmt.Sprintln(msg.UUID, string(msg.Payload), who.Subject(), who.Issuer(), key, millguard.AmenderFrom(msg.Context())))
			return nil
		}
		guard, original := d.Guard(trustAnn(), inSequence()), d.numbered(0, "a", 1, invalid)
		id := d.letterOf(guard, original)
		d.hold(d.serve(guard), d.numbered(0, "a", 2, rig.Order))
		d.amend(amendment(id[:8], `{"amount":50}`), "done")
		done := rig.Await(d.Rig, verdict.Done, 2)
		rig.Equal(d.TB, "what the handler saw", seen[0],
			fmt.Sprintln(original.UUID, `{"amount":50}`, rig.Subject, rig.Issuer, lease.Downstream(lease.KeyOf(rig.Name, rig.Issuer, original.UUID)), "ann"))
		d.expect(strings.HasSuffix(seen[1], " \n") && done[0].Amender+done[1].Amender == "ann" && strings.Contains(d.Log(), "amender=ann"), "one amender", done)
		d.Letters()
		entry := d.history()[0]
		rig.Equal(d.TB, "the history", fmt.Sprintln(len(d.history()), entry.Action, entry.Actor, entry.Issuer, entry.KeyID, entry.Why, entry.Letters),
			fmt.Sprintln(1, "amended on-call ann", annsKey.Public().IDs()[0], "a slip", []string{id}))

		// A guard that would now let the original through finds it done.
		lax := d.Bare(rig.Name, millguard.WithVerifier(d.Verifier), inSequence())
		d.Expect(lax.Middleware(d.handle), original, verdict.Duplicate, "")
		d.ranOnceEach(2)
	})
}

func TestOfAnOriginalAndItsAmendmentsThatRaceOneRuns(t *testing.T) {
	onEachStore(t, func(d *desk) {
		guard := d.Guard(trustAnn())
		const messages = 8
		d.reject(guard, d.backlog(messages)...)
		d.serve(guard)
		var all sync.WaitGroup
		for _, l := range d.list(deadletter.Filter{}, "") {
			for i := range 2 {
				all.Go(func() {
					_, err := d.client.Amend(d.Context(), amendment(l.ID, fmt.Sprintf(`{"amount":%d}`, i+1)))
					if err != nil && !errors.Is(err, deadletter.ErrNotAmendable) && !errors.Is(err, deadletter.ErrNotFound) && !errors.Is(err, deadletter.ErrMayHaveRun) {
						d.Error(err)
					}
				})
			}
		}
		drain := func() {
			rig.Must(d.client.Drain(d.Context(), deadletter.DrainConfig{Why: "late", Rate: 1000, IncludeReplayed: true}))
		}
		drain()
		all.Wait()
		drain()
		d.ranOnceEach(messages)
		d.Letters()
	})
}

func TestAnAmendmentPassesEveryCheckOrChangesNothing(t *testing.T) {
	onEachStore(t, func(d *desk) {
		guard := d.Guard(trustAnn(), millguard.WithMaxPayload(100), millguard.WithID(codec.Field("/id")),
			millguard.WithPolicy(authz.PolicyFor(func(ctx context.Context, _ authz.Originator, o order) error {
				if o.Amount > 50 && millguard.AmenderFrom(ctx) != "" {
					return authz.Deny("too much for an operator")
				}
				return nil
			})),
			millguard.WithReplayCheck(func(_ context.Context, o order, _ time.Duration) (bool, error) { return o.Amount != 13, nil }))
		id := d.letterOf(guard, d.aged(0, "a", rig.Subject, `{"id":"a","amount":500}`))
		before := d.Letters(verdict.Schema)[0]
		unchanged := func() { rig.Equal(d.TB, "the letter", d.Letters(verdict.Schema)[0], before) }
		const good = `{"id":"a","amount":5}`
		waiting := amendment(id, good)
		waiting.Patience = 50 * time.Millisecond
		d.amend(waiting, "untaken")
		unchanged()
		w := d.serve(guard)
		for payload, want := range map[string]string{
			`{"id":"a","amount":0}`: "rejected schema", `{"id":"a",`: "rejected malformed", good + strings.Repeat(" ", 100): "rejected too_large",
			`{"id":"a","amount":51}`: "rejected forbidden", `{"id":"a","amount":13}`: "declined",
			`{"id":"b","amount":5}`: "rejected id_conflict the amendment changes the message's ID", `{"amount":5}`: "rejected missing_id",
		} {
			d.amend(amendment(id, payload), want)
			unchanged()
		}
		for _, signer := range []*authz.Signer{
			rig.Must(authz.NewSigner("ann", d.Key)), rig.Must(authz.NewSigner(rig.Issuer, d.Key)), rig.Must(authz.NewSigner("bob", annsKey)),
		} {
			a := amendment(id, good)
			a.Signer = signer
			d.amend(a, "rejected forbidden the amendment is refused")
		}
		w.Stop()
		for _, other := range []*millguard.Guard{d.Guard(), d.Bare(rig.Name), d.Guard(millguard.InsecureObserve())} {
			w = d.serve(other)
			d.amend(amendment(id, good), "rejected forbidden the amendment is refused: the guard trusts nobody")
			w.Stop()
		}
		unchanged()
		d.ranOnceEach(0)
		d.serve(guard)
		d.amend(amendment(id, good), "done")

		// One that has no ID can be given one.
		d.amend(amendment(d.letterOf(guard, d.aged(0, "c", rig.Subject, rig.Order)), `{"id":"c","amount":5}`), "done")
		d.ranOnceEach(2)
	})
}

func TestAnAmendmentKeepsItsPlaceInThePayload(t *testing.T) {
	onEachStore(t, func(d *desk) {
		guard := d.Guard(trustAnn(), inSequence(ordering.ByFields("/key", "/seq")))
		id := d.letterOf(guard, d.aged(0, "a", rig.Subject, `{"key":"k","seq":1,"amount":0}`))
		d.serve(guard)
		d.amend(amendment(id, `{"key":"other","seq":1,"amount":1}`), "rejected id_conflict the amendment changes the message's place")
		d.amend(amendment(id, `{"key":"k","seq":1,"amount":1}`), "done")
	})
}

func TestWhatCannotBeAmended(t *testing.T) {
	onEachStore(t, func(d *desk) {
		running, finish := make(chan struct{}), make(chan struct{})
		d.do = func(msg *message.Message) error {
			switch {
			case msg.UUID == "running":
				close(running)
				<-finish
			case msg.UUID == "failed" && millguard.AmenderFrom(msg.Context()) == "":
				return verdict.Reject(errors.New("declined"))
			}
			return nil
		}
		guard := d.Guard(trustAnn())
		refused := func(id string, want error, text string) {
			d.Helper()
			_, err := d.client.Amend(d.Context(), amendment(id, rig.Order))
			d.expect(errors.Is(err, want) && strings.Contains(err.Error(), text), text, err)
		}
		stale := func(id string) string { return d.letterOf(guard, d.stale(id)) }
		forged, done, busy, paused := d.letterOf(guard, message.NewMessage("forged", nil)), stale("done"), stale("running"), stale("paused")
		failed, old := d.letterOf(guard, d.Order("failed")), d.letterOf(guard, d.aged(16*day, "old", rig.Subject, rig.Order))
		w := d.serve(guard)
		w.Send(d.aged(0, "done", rig.Subject, `{"amount":6}`), d.Order("running"))
		rig.Await(d.Rig, verdict.Done, 1)
		<-running
		refused(forged, deadletter.ErrNotAmendable, "not been verified")
		refused(done, deadletter.ErrNotAmendable, "is done")
		refused(busy, deadletter.ErrNotAmendable, "is running")
		close(finish)
		refused(failed, deadletter.ErrMayHaveRun, "handler has started")
		refused(old, deadletter.ErrMayHaveRun, "too old")
		refused("0123abcd", deadletter.ErrNotFound, "no such letter")
		d.expect(len(d.history()) == 0, "nothing in the history", d.history())
		for _, id := range []string{failed, old} {
			a := amendment(id, `{"amount":9}`)
			a.InsecureMayHaveRun = true
			d.amend(a, "done")
		}
		rig.Must(d.client.Block(d.Context(), deadletter.Block{Issuer: rig.Issuer, AllowDrains: true, Why: "stolen"}))
		refused(paused, deadletter.ErrNotAmendable, "blocked")
		d.check(d.client.Unblock(d.Context(), deadletter.Block{Issuer: rig.Issuer, Why: "found"}))
		rig.Must(d.client.Pause(d.Context(), rig.Name, "a move"))
		refused(paused, deadletter.ErrNotAmendable, "paused")
	})
}

func TestAnAmendmentThatFailsTakesTheLettersPlace(t *testing.T) {
	onEachStore(t, func(d *desk) {
		var mended atomic.Bool
		d.do = func(*message.Message) error {
			if mended.Load() {
				return nil
			}
			return verdict.Reject(errors.New("the bank is down"))
		}
		keys := keysOf(deadletter.GenerateKey())
		guard := d.Guard(trustAnn(), millguard.WithEncryption(keys), millguard.WithSubjectFields("/email"))
		id := d.letterOf(guard, d.aged(0, "a", rig.Subject, `{"amount":0,"email":"first@example.com"}`))
		d.serve(guard)
		a := amendment(id, `{"amount":1,"email":"second@example.com"}`)
		d.fails(errOf(d.client.Amend(d.Context(), a)), "no keys were given")
		d.client = d.operator(deadletter.WithKeys(keys))
		next := d.amend(a, "rejected handler_rejected").Letter
		l := d.Letters(verdict.HandlerRejected)[0]
		d.expect(l.ID == next && next != id && l.Amender == "ann" && l.MayHaveRun && !d.holds("example.com"), "the amendment, encrypted", l)
		for _, erasure := range []deadletter.Erasure{{Subject: "first@example.com"}, {Subject: "second@example.com"}, {Text: "first@"}} {
			erasure.DryRun = true
			rig.Equal(d.TB, "what would be erased", rig.Must(d.client.Erase(d.Context(), erasure)).Total(), 1)
		}

		exported := d.export(d.client)
		rig.Must(d.client.Discard(d.Context(), deadletter.Filter{}, "a move"))
		rig.Must(d.client.Import(d.Context(), bytes.NewReader(exported), deadletter.ImportConfig{}))
		content := rig.Must(d.client.Content(d.Context(), rig.Name, next, ""))
		d.expect(bytes.Equal(content.Message.Payload, a.Payload) && bytes.Contains(content.Original, []byte("first@")), "both payloads", content)
		mended.Store(true)
		d.drain(deadletter.DrainConfig{}, "done:1")
	})
}

// Whoever can write to the store still cannot have a payload run that no amender signed for that message.
func TestAnAmendmentsTokenIsGoodForNothingElse(t *testing.T) {
	onEachStore(t, func(d *desk) {
		guard := d.Guard(trustAnn())
		first, second := d.aged(0, "a", rig.Subject, invalid), d.aged(0, "b", rig.Subject, invalid)
		sign := func(guard string, original *message.Message) string {
			signed := rig.Must(rig.Must(authz.NewSigner("ann", annsKey)).Sign(letter.AmendAudience(guard), rig.Draft(letter.Capture(original).AmendID(), rig.Order)))
			return signed.Metadata[authz.TokenKey]
		}
		id := d.letterOf(guard, first)
		w := d.serve(guard)
		plant := func(payload, original, token, want string) {
			d.Helper()
			stored, _, err := d.backend().GetLetter(d.Context(), rig.Name, id)
			d.check(err)
			body := letter.Body{Message: letter.Capture(first), Amendment: letter.Amendment{Original: []byte(original), Token: token}}
			body.Message.Payload = []byte(payload)
			stored.Body = rig.Must(letter.Encode(&body))
			rig.Must(d.backend().RewriteLetter(d.Context(), stored))
			d.drain(deadletter.DrainConfig{IncludeReplayed: true}, want)
		}
		plant(`{"amount":99}`, invalid, sign(rig.Name, first), "rejected:1")
		plant(rig.Order, invalid, sign(rig.Name, second), "rejected:1")
		plant(rig.Order, invalid, sign("another-guard", first), "rejected:1")
		plant(rig.Order, rig.Order, sign(rig.Name, first), "rejected:1")
		fromBroker := message.NewMessage("a", []byte(rig.Order))
		fromBroker.Metadata[authz.TokenKey] = sign(rig.Name, first)
		w.Send(fromBroker)
		rig.Await(d.Rig, verdict.UnknownKey, 1)
		rig.Must(d.client.Discard(d.Context(), deadletter.Filter{Reason: verdict.UnknownKey}, "forged"))
		d.block(deadletter.Block{Issuer: "ann", AllowDrains: true})
		plant(rig.Order, invalid, sign(rig.Name, first), "rejected:1")
		d.ranOnceEach(0)
		d.unblock(deadletter.Block{Issuer: "ann"})
		plant(rig.Order, invalid, sign(rig.Name, first), "done:1")
	})
}

func TestAnAmendmentTakesTheLettersPlaceOnlyIfItGotToTheHandler(t *testing.T) {
	onEachStore(t, func(d *desk) {
		d.do = func(*message.Message) error { return &verdict.Rejection{Reason: verdict.Schema} }
		guard := d.Guard(trustAnn(), millguard.WithType("Charged"), millguard.WithTypeField("/type"), millguard.IgnoreUnknownTypes(),
			millguard.WithMaxRetryAge(time.Second), millguard.WithBackoff(time.Second/4, time.Second/4),
			millguard.WithPolicy(func(_ context.Context, _ authz.Originator, payload []byte) error {
				if strings.Contains(string(payload), "13") {
					return errors.New("the policy's server is down")
				}
				return nil
			}))
		id := d.letterOf(guard, d.aged(0, "a", rig.Subject, `{"type":"Charged","amount":500}`))
		d.serve(guard)
		rig.Equal(d.TB, "after a slip in its type", d.amend(amendment(id, `{"type":"charged","amount":5}`), "rejected unknown_type").Letter, id)
		rig.Equal(d.TB, "after no answer from a check", d.amend(amendment(id, `{"type":"Charged","amount":13}`), "rejected attempts_exhausted").Letter, id)
		rig.Equal(d.TB, "traced by its start", rig.Must(d.client.Trace(d.Context(), deadletter.TraceQuery{ID: id[:8]}))[0].State, deadletter.StateLetter)
		next := d.amend(amendment(id, `{"type":"Charged","amount":5}`), "rejected schema").Letter
		d.expect(next != id && rig.Must(d.client.Find(d.Context(), "", next)).MayHaveRun && d.status().Letters == 1, "the amendment alone", next)
		var refusals []string
		for entry, err := range d.client.History(d.Context(), "", time.Time{}) {
			if d.check(err); entry.Action == deadletter.NotAmended {
				refusals = append(refusals, entry.Why)
			}
		}
		rig.Equal(d.TB, "refusals in the history", fmt.Sprint(refusals), "[unknown_type attempts_exhausted]")
		rig.Equal(d.TB, "an amender is known to a block", rig.Must(d.client.PlanBlock(d.Context(), deadletter.Block{Issuer: "ann"}))[0].Trusted, true)

		first := letter.Facts{}.Consumer
		first.Seen = time.Now().UTC()
		d.check(d.backend().SetFact(d.Context(), rig.Name, "consumer", rig.Must(letter.Encode(&first))))
		plan := d.plan(deadletter.DrainConfig{IncludeReplayed: true})
		rig.Equal(d.TB, "beside a worker of the first release", fmt.Sprint(plan.WillFail, plan.ToRelease), "1 0")
	})
}
