package upgrade_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/upgrade/control"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/verdict"
)

var inSequence = control.Guard{InSequence: true}

var scenarios = []scenario{
	{name: "a lease holds until its worker dies", play: func(s *site, a, b *version) {
		a.start(acting(control.Hang, "m"))
		b.start()
		m := a.message("m")
		acked := a.offer(m)
		a.expect(control.Started, "m")
		require.False(s, b.offer(m)())
		require.Equal(s, verdict.InProgress, s.entries(control.Decided, "m")[0].Reason)
		a.kill()
		require.False(s, acked())
		b.deliver(m, verdict.Done)
		require.Equal(s, 2, s.entries(control.Started, "m")[1].Attempt)
	}},

	{name: "both work while one restarts", guard: inSequence, play: func(_ *site, a, b *version) {
		a.start()
		b.start()
		for round := range int64(3) {
			// Each key's numbers come backwards, and each message goes to both workers at once.
			var batch []control.Message
			for _, key := range []string{"x", "y", "z"} {
				batch = append(batch, a.numbered(key, 4*round+4), b.numbered(key, 4*round+3), a.numbered(key, 4*round+2), b.numbered(key, 4*round+1))
			}
			var toA, toB []func() bool
			for _, msg := range batch {
				toA, toB = append(toA, a.offer(msg)), append(toB, b.offer(msg))
			}
			a.send(batch[0]) // The shutdown comes once a is at work.
			a.stop()
			a.start()
			for i, msg := range batch {
				if !toA[i]() {
					a.send(msg)
				}
				if !toB[i]() {
					b.send(msg)
				}
			}
		}
	}},

	{name: "a released worker runs beside an inbox and a pause", play: func(s *site, a, _ *version) {
		flow := func(g *control.Guard) { g.Flow = true }
		s.current.start(flow, acting(control.Fail, "first"))
		first, second, third := a.message("first"), a.message("second"), a.message("third")
		for _, m := range []control.Message{first, second, third} {
			s.current.deliver(m, verdict.Held)
		}
		s.current.expect(control.Started, "first")
		s.released.start()
		s.released.deliver(second, verdict.Done) // It knows no inbox key, and the stored copy is then a duplicate.
		servers.Eventually(s, "a pause warns of the released worker", func() bool {
			return strings.Contains(s.millguard("pause --guard "+control.GuardName+" --why deploying"), "will NOT obey")
		})
		s.current.stop()
		s.released.stop()
		s.released.start()
		s.released.deliver(a.message("in the pause"), verdict.Done)
		require.Empty(s, s.entries(control.Started, "third"))
		s.millguard("resume --guard " + control.GuardName + " --why deployed")
		s.current.start(flow)
		s.current.expect(control.Ran, "first", "third")
	}},

	{name: "a released worker runs neither payload of an amendment, and drains what was blocked", play: func(s *site, a, _ *version) {
		s.released.start(acting(control.Reject, "m"))
		s.released.deliver(a.message("m"), verdict.Rejected)
		id, payload := s.current.stored().Letters[0].ID, filepath.Join(s.TempDir(), "payload")
		require.NoError(s, os.WriteFile(payload, []byte(`{"order":"amended"}`), 0o600))
		amend := fmt.Sprintf("dlq amend %s %s --amender ann --signing-key %s --insecure-may-have-run --why slip --yes", id, payload, s.settings.SigningKey)
		require.Contains(s, s.exiting(1, amend), "a millguard that knows no amendment took it")
		require.Len(s, s.entries(control.Started, "m"), 1)
		s.expectStored(0, "m handler_rejected")
		require.Contains(s, s.millguard("block --issuer checkout --why stolen --yes"), "will NOT obey")
		s.released.stop()
		s.current.start()
		s.current.deliver(a.message("blocked"), verdict.Rejected)
		s.current.stop()
		s.expectStored(0, "m handler_rejected", "blocked blocked")
		s.millguard("unblock --issuer checkout --why found --yes")
		s.released.start()
		s.released.drain(fates{deadletter.Done: 2})
	}},

	{name: "copies are duplicates and other payloads are conflicts", play: func(s *site, a, b *version) {
		a.start()
		b.start()
		m := b.message("m")
		a.deliver(m, verdict.Done)
		b.deliver(m, verdict.Duplicate)
		b.deliver(a.sign(draft("m")), verdict.Duplicate)
		b.deliver(b.sign(control.Draft{ID: "m", Payload: `{"order":"another"}`}), verdict.Rejected)
		s.expectStored(0, "m id_conflict")
		require.Equal(s, 1, a.discard())
	}},

	{name: "a delayed message that one signs runs on the other", play: func(s *site, a, b *version) {
		b.start()
		delayed, due := draft("m"), time.Now().Add(20*time.Second)
		delayed.Metadata = map[string]string{delay.DelayedUntilKey: due.Format(time.RFC3339), delay.DelayedForKey: "20s"}
		b.deliver(a.owe(delayed), verdict.Done) // It is early by less than the clock skew.
		s.expectStored(0)
	}},

	{name: "attempts are counted on", play: func(s *site, a, b *version) {
		a.start(acting(control.Fail, "m"))
		b.start()
		m := a.message("m")
		require.False(s, a.offer(m)())
		b.deliver(m, verdict.Done)
		require.Equal(s, 2, s.entries(control.Started, "m")[1].Attempt)
	}},

	{name: "one publishes what the other could not", guard: control.Guard{Outputs: true}, encrypted: true, play: func(s *site, a, b *version) {
		a.start(func(g *control.Guard) { g.PublisherDown = true })
		m := a.message("m")
		require.False(s, a.offer(m)())
		a.stop()
		b.start()
		b.send(m)
		a.expect(control.Ran, "m")
		b.expect(control.Published, "m")
	}},

	{name: "one holds and dies and the other runs the sequence", guard: inSequence, encrypted: true, play: func(s *site, a, b *version) {
		a.start()
		third := a.numbered("k", 3)
		a.deliver(third, verdict.Held)
		a.deliver(b.numbered("k", 2), verdict.Held)
		a.kill()
		b.start()
		b.deliver(third, verdict.Held)
		s.expectStored(2)
		b.deliver(a.numbered("k", 1), verdict.Done)
		b.expect(control.Ran, "k2", "k3")
		s.expectStored(0)
		a.start()
		a.deliver(a.numbered("k", 4), verdict.Done)
	}},

	{name: "one wakes what the other holds and runs", guard: inSequence, play: func(_ *site, a, b *version) {
		a.start()
		b.start(func(g *control.Guard) { g.MiddlewareOnly = true })
		a.deliver(a.numbered("k", 2), verdict.Held)
		b.deliver(a.numbered("k", 1), verdict.Done)
		a.expect(control.Ran, "k2")
	}},

	{name: "one skips the gap that the other waits at", guard: inSequence, play: func(_ *site, a, b *version) {
		a.start()
		a.deliver(a.numbered("k", 3), verdict.Held)
		b.skip()
		a.expect(control.Ran, "k3")
	}},

	{
		name:  "one holds for the rate and the other delivers",
		guard: control.Guard{Limit: &ratelimit.Limit{Per: ratelimit.Issuer, Messages: 1, Period: time.Second}},
		play: func(s *site, a, b *version) {
			// On a slow machine a message may fit the rate, or be due before a has stopped. Then another is sent.
			for i := range 50 {
				a.start()
				first, second := a.message(fmt.Sprint("first", i)), a.message(fmt.Sprint("second", i))
				a.send(first)
				outcome := a.send(second)
				a.stop()
				if outcome == verdict.Held && len(s.entries(control.Started, second.UUID)) == 0 {
					b.start()
					b.expect(control.Ran, second.UUID)
					return
				}
			}
			s.Fatal("no message stayed held")
		},
	},

	{
		name:  "both spend one rate",
		guard: control.Guard{Limit: &ratelimit.Limit{Per: ratelimit.Originator, Messages: 2, Period: time.Hour, Reject: true}},
		play: func(s *site, a, b *version) {
			a.start()
			b.start()
			a.deliver(a.message("first"), verdict.Done)
			b.deliver(a.message("second"), verdict.Done)
			b.deliver(a.message("third"), verdict.Rejected)
			b.stop()
			s.expectStored(0, "third rate_limited")
			a.drain(fates{deadletter.Rejected: 1})
			a.stop()
			a.start(func(g *control.Guard) { g.Limit = nil })
			b.drain(fates{deadletter.Done: 1})
		},
	},

	{name: "one rejects and drains and the other replays", encrypted: true, play: func(s *site, a, b *version) {
		a.start(acting(control.Reject, "m"))
		m, forged := a.message("m"), a.sign(draft("forged"))
		forged.Payload = []byte(`{"order":"changed"}`)
		a.deliver(m, verdict.Rejected)
		a.deliver(forged, verdict.Rejected)
		a.kill()
		b.start()
		b.deliver(m, verdict.Duplicate)
		s.expectStored(0, "m handler_rejected", "forged tampered")
		a.drain(fates{deadletter.Done: 1, deadletter.Rejected: 1})
		b.expect(control.Ran, "m")
		s.expectStored(0, "forged tampered")
		require.Equal(s, 1, b.discard())
	}},

	{name: "what one stores and the other removes is counted", guard: inSequence, play: func(s *site, a, b *version) {
		a.start()
		b.start()
		// A signed message with no number is a trusted letter.
		for i, v := range []*version{a, b, a, b} {
			v.deliver(v.sign(draft(fmt.Sprint("signed", i))), verdict.Rejected)
			v.deliver(control.Message{UUID: fmt.Sprint("forged", i), Payload: []byte("{}")}, verdict.Rejected)
			v.deliver(v.numbered("k", int64(i+2)), verdict.Held)
			q := s.quotas()
			require.Equal(s, [3]int{i + 1, i + 1, i + 1}, [3]int{q.Trusted.Messages, q.Untrusted.Messages, q.Held.Messages})
			require.Greater(s, min(q.Trusted.Bytes, q.Untrusted.Bytes, q.Held.Bytes), int64(1024*(i+1)), "indexes are charged")
		}
		require.Equal(s, 8, a.discard())
		padded := a.sign(draft("padded"))
		padded.Metadata["padding"] = strings.Repeat("p", 10_000)
		b.deliver(padded, verdict.Rejected)
		s.expectStored(4, "padded missing_id")
		require.Equal(s, 1, s.quotas().Trusted.Messages)
		require.Equal(s, 1, a.discard())
		b.stop()
		a.deliver(a.numbered("k", 1), verdict.Done)
		s.expectStored(0)
		q := s.quotas()
		require.Zero(s, [3]int64{q.Trusted.Bytes, q.Untrusted.Bytes, q.Held.Bytes})
	}},

	{name: "the command drains a letter that a sequence waits for", guard: inSequence, play: func(s *site, a, b *version) {
		a.start(acting(control.Reject, "k1"))
		a.deliver(a.numbered("k", 1), verdict.Rejected)
		a.deliver(a.numbered("k", 2), verdict.Held)
		a.stop()
		b.start()
		s.expectStored(1, "k1 handler_rejected")
		require.Contains(s, s.dlq("drain --release --why mended --yes"), "Released 1 letter: 1 done.")
		b.expect(control.Ran, "k1", "k2")
	}},
}
