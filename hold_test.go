package millguard_test

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/verdict"
)

// hitch is a store that calls before, once, ahead of the first call of one method.
type hitch struct {
	backend.Backend
	method string
	before func() error
	used   atomic.Bool
}

// hitched returns a rig of the same producer, whose guards use r's store through a hitch.
func hitched(r *rig.Rig, method string, before func() error) *rig.Rig {
	return rigOn(r, &hitch{Backend: rig.Must(backend.Of(r.Store)), method: method, before: before})
}

func (h *hitch) at(method string) error {
	if method != h.method || h.used.Swap(true) {
		return nil
	}
	return h.before()
}

func (h *hitch) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	req.Admission = nil // As in a Redis Cluster, so that each step is a call.
	return h.Backend.Claim(ctx, req)
}

func (h *hitch) Spend(ctx context.Context, s backend.Spending) (time.Duration, error) {
	_ = h.at("Spend")
	return h.Backend.Spend(ctx, s)
}

func (h *hitch) Enter(ctx context.Context, turn backend.Turn, latest bool, evict string) (backend.Sequence, error) {
	_ = h.at("Enter")
	return h.Backend.Enter(ctx, turn, latest, evict)
}

// Hold is made in two writes, as by the first release, if the hitch comes before the second.
func (h *hitch) Hold(ctx context.Context, held backend.Holding) (bool, error) {
	if h.method == "Release" {
		rig.Must(h.PutLetter(ctx, held.Letter, held.Retention, &held.Quota))
	}
	if err := cmp.Or(h.at("Hold"), h.at("Release")); err != nil {
		return false, err
	}
	return h.Backend.Hold(ctx, held)
}

func (h *hitch) Advance(ctx context.Context, turn backend.Turn) ([]backend.Waiter, error) {
	if err := h.at("Advance"); err != nil {
		return nil, err
	}
	return h.Backend.Advance(ctx, turn)
}

func (h *hitch) Postpone(ctx context.Context, guard, id, release string, take int, delay time.Duration) error {
	if err := h.at("Postpone"); err != nil {
		return err
	}
	return h.Backend.Postpone(ctx, guard, id, release, take, delay)
}

// Write renews no lease of a worker that has stalled.
func (h *hitch) Write(ctx context.Context, w backend.Write) (bool, error) {
	if h.method == "Enter" && w.State == backend.Running {
		return false, backend.ErrClosed
	}
	return h.Backend.Write(ctx, w)
}

func oneIn(period time.Duration) millguard.Option {
	return millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Messages: 1, Period: period})
}

func TestAWorkerThatDiesBeforeItAsksTheLimitLetsNothingPast(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		limit := millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Messages: 1, Period: time.Hour, Reject: true})
		h := r.Guard(limit).Middleware(j.handle)
		r.Expect(h, from(r, "a", 1), verdict.Done, "")
		dying := hitched(r, "Spend", func() error { runtime.Goexit(); return nil }).Guard(limit).Middleware(j.handle)
		go func() { _, _ = rig.Once(t.Context(), dying, from(r, "a", 2)) }()
		settle(time.Minute)
		r.Expect(h, from(r, "a", 2), verdict.Rejected, verdict.RateLimited)
	})
}

func TestAMessageThatIsDeferredSpendsItsLimitOnce(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig) {
		handler := &rig.Handler{Do: func(run int, _ *message.Message) error {
			if run == 1 {
				return verdict.Later(2*time.Minute, nil)
			}
			return nil
		}}
		h := r.Guard(millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Messages: 1, Period: time.Minute, Reject: true})).Middleware(handler.Handle)
		r.Expect(h, from(r, "a", 1), verdict.Done, "")
		r.Expect(h, from(r, "a", 2), verdict.Done, "")
	})
}

func TestAWaitForTheRateIsNoPartOfAGap(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		w := serve(r, r.Guard(oneIn(4*time.Minute), inSequence(ordering.WithGapTimeout(5*time.Minute))), j.consume)
		for _, msg := range []*message.Message{numbered(r, "a", 1), numbered(r, "b", 1), numbered(r, "c", 2), numbered(r, "c", 1)} {
			w.Send(msg)
			settle(time.Millisecond)
		}
		settle(13 * time.Minute) // So c2 cannot have spent a second time.
		rig.Equal(t, "runs", j.String(), "a1 b1 c1 c2")
		r.Letters()
	})
}

func TestACopyDoesNotStartAHeldMessagesRetryAge(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		handler := &rig.Handler{Do: func(run int, _ *message.Message) error {
			if run == 2 {
				return verdict.Later(time.Second, nil)
			}
			return nil
		}}
		w := serve(r, r.Guard(oneIn(10*time.Minute), millguard.WithMaxRetryAge(time.Minute)), handler.Consume)
		for _, n := range []int{1, 2, 2} {
			w.Send(from(r, "a", n))
			settle(time.Second)
		}
		settle(11 * time.Minute)
		r.Letters()
		rig.Equal(t, "done", len(rig.Events(r, verdict.Done)), 2)
	})
}

func TestAWorkerThatWakesPastItsLeaseDoesNotFreeTheTurnOfTheNext(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		j := &journal{before: func(msg *message.Message) error {
			if msg.UUID == "a1" {
				time.Sleep(2 * time.Minute)
			}
			return nil
		}}
		stalled := hitched(r, "Enter", func() error { time.Sleep(time.Minute); return nil }).Guard(latestWins()).Middleware(j.handle)
		h := r.Guard(latestWins()).Middleware(j.handle)
		var wg sync.WaitGroup
		wg.Go(func() { _, _ = rig.Once(t.Context(), stalled, numbered(r, "a", 1)) })
		settle(40 * time.Second)
		wg.Go(func() { r.Deliver(h, numbered(r, "a", 1)) })
		settle(40 * time.Second)
		r.Deliver(h, numbered(r, "a", 2))
		wg.Wait()
		rig.Equal(t, "runs, as they ended", j.String(), "a1 a2")
	})
}

func TestAMessageThatWasOnlyHalfHeldIsNotLeftToExpire(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		first := r.Guard(inSequence()).Middleware(j.handle)
		failing := hitched(r, "Release", func() error {
			r.Deliver(first, numbered(r, "a", 1))
			return backend.ErrClosed
		})
		serve(r, failing.Guard(inSequence()), j.consume).Send(numbered(r, "a", 2))
		settle(2 * time.Minute)
		rig.Equal(t, "runs", j.String(), "a1 a2")
		rig.Equal(t, "held", heldCount(r), 0)
	})
}

func TestAnUnknownKeyStartsEvenIfNoWorkerRanForItsGapTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		order := inSequence(ordering.StartAnywhere(10 * time.Second))
		first := serve(r, r.Guard(order), j.consume)
		first.Send(numbered(r, "a", 7))
		settle(time.Second)
		first.Stop()
		settle(2 * time.Hour)
		serve(r, r.Guard(order), j.consume).Send(numbered(r, "a", 8))
		settle(time.Minute)
		rig.Equal(t, "runs", j.String(), "a7 a8")
	})
}

func TestAMessageThatWasHeldAsAnUnknownTypeIsJudgedFreshOrStaleOnceItIsKnown(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		event := func(id string, seq int64, age time.Duration) *message.Message {
			draft := typed(id, "name", "New", "{}")
			rig.Equal(t, "error", authz.SetOrder(draft, "a", seq), nil)
			return r.Sign(draft, rig.Dated(-age))
		}
		opts := []millguard.Option{inSequence(), millguard.WithFreshness(time.Minute), millguard.WithType("Old"), millguard.IgnoreUnknownTypes()}
		before := serve(r, r.Guard(opts...), j.consume)
		before.Send(event("fresh", 2, 0), event("stale", 3, time.Hour))
		settle(10 * time.Minute)
		before.Stop()
		serve(r, r.Guard(append(opts, millguard.WithType("New"))...), j.consume).Send(event("first", 1, 0))
		settle(time.Minute)
		rig.Equal(t, "runs", j.String(), "first fresh")
		r.Letters(verdict.Stale)
	})
}

func TestUnpublishedOutputsAreNotIgnoredWithTheirType(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		start := func(kind string, pub message.Publisher) *rig.Worker {
			guard := r.Guard(millguard.WithType(kind), millguard.IgnoreUnknownTypes(), millguard.WithMaxAttempts(1))
			return r.Serve(func(w *rig.Worker) {
				guard.AddHandler(w.Router, rig.Topic, w.PubSub, "receipts", pub, func(*message.Message) ([]*message.Message, error) {
					return []*message.Message{message.NewMessage("receipt", nil)}, nil
				})
			})
		}
		before := start("Old", &rig.Publisher{Fail: func(int) error { return errBank }})
		before.Send(r.Sign(typed("1", "name", "Old", "{}")))
		settle(time.Minute)
		before.Stop()
		start("New", &rig.Publisher{})
		rig.Must(rig.Must(deadletter.NewClient(r.Store)).Drain(t.Context(), deadletter.DrainConfig{Why: "the broker is back"}))
		rig.Equal(t, "outputs kept", r.Letters(verdict.UnknownType)[0].Outputs, 1)
	})
}

func storeIsClosed() error { return backend.ErrClosed }

func TestAMessageThatCannotBeHeldIsNotAcked(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		serve(r, hitched(r, "Hold", storeIsClosed).Guard(inSequence()), new(journal).consume).Send(numbered(r, "a", 2))
		settle(time.Minute)
		rig.Equal(t, "held at its next delivery", heldCount(r), 1)
	})
}

func TestAHeldMessageThatAnOuterMiddlewareAcksStaysHeld(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		j := &journal{before: failing(1).Consume}
		w := r.Serve(func(w *rig.Worker) {
			w.AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					_, _ = next(msg)
					return nil, nil
				}
			})
			r.Guard(inSequence()).AddConsumerHandler(w.Router, rig.Topic, w.PubSub, j.consume)
		})
		w.Send(numbered(r, "a", 2))
		settle(time.Second)
		r.Deliver(r.Guard(inSequence()).Middleware(new(journal).handle), numbered(r, "a", 1))
		settle(time.Minute)
		rig.Equal(t, "runs", j.String(), "a2")
	})
}

func TestAHeldMessageThatIsErasedWhileItIsLookedAtDoesNotComeBack(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		first := serve(r, r.Guard(inSequence()), new(journal).consume)
		first.Send(numbered(r, "a", 2))
		settle(time.Second)
		first.Stop()
		serve(r, hitched(r, "Enter", func() error {
			_, err := rig.Must(deadletter.NewClient(r.Store)).Erase(t.Context(), deadletter.Erasure{Subject: rig.Subject})
			return err
		}).Guard(inSequence()), new(journal).consume)
		settle(20 * time.Minute)
		rig.Equal(t, "held", heldCount(r), 0)
	})
}

func TestAGapDoesNotTimeOutWhileThePredecessorRuns(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		j := &journal{before: func(*message.Message) error { time.Sleep(3 * time.Minute); return nil }}
		serve(r, r.Guard(inSequence(ordering.WithGapTimeout(time.Minute))), j.consume).Send(numbered(r, "a", 1), numbered(r, "a", 2))
		settle(7 * time.Minute)
		rig.Equal(t, "runs", j.String(), "a1 a2")
	})
}

func TestAHeldMessageMovesOnAKeyWhoseWorkerDiedAfterItsSuccess(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		_, _ = rig.Once(t.Context(), hitched(r, "Advance", storeIsClosed).Guard(inSequence()).Middleware(j.handle), numbered(r, "a", 1))
		serve(r, r.Guard(inSequence()), j.consume).Send(numbered(r, "a", 2))
		settle(61 * time.Minute)
		rig.Equal(t, "runs", j.String(), "a1 a2")
	})
}

func TestAWakeUpThatFailsIsTriedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		serve(r, r.Guard(inSequence()), j.consume).Send(numbered(r, "a", 2))
		settle(time.Second)
		_, _ = rig.Once(t.Context(), hitched(r, "Postpone", storeIsClosed).Guard(inSequence()).Middleware(j.handle), numbered(r, "a", 1))
		flaky := hitched(r, "Postpone", func() error { return errBank })
		flaky.Expect(flaky.Guard(inSequence()).Middleware(j.handle), numbered(r, "a", 2), verdict.Done, "")
		settle(time.Minute)
		rig.Equal(t, "held", heldCount(r), 0)
	})
}

func TestALateNackDoesNotUndoAWakeUp(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		store, shelf := rig.Must(backend.Of(r.Store)), backend.HeldShelf(rig.Name)
		j := &journal{before: func(msg *message.Message) error { <-msg.Context().Done(); return errBank }}
		w := serve(r, r.Guard(inSequence(), millguard.WithConcurrency(1)), j.consume)
		w.Send(numbered(r, "a", 2))
		settle(time.Second)
		r.Deliver(r.Guard(inSequence()).Middleware(new(journal).handle), numbered(r, "a", 1))
		settle(2 * time.Second)
		held := rig.Must(store.ListLetters(t.Context(), backend.Range{Guard: shelf, Limit: 1}))[0]
		rig.Equal(t, "error", backend.Wake(t.Context(), store, []backend.Waiter{{Guard: rig.Name, ID: held.ID}}), nil)
		w.Stop()
		rig.Equal(t, "due", len(rig.Must(store.Take(t.Context(), shelf, 1, time.Minute))), 1)
	})
}

func TestAHeldMessageThatIsDueMustStillFitItsLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var j journal
		first := serve(r, r.Guard(oneIn(time.Minute)), j.consume)
		first.Send(from(r, "a", 1), from(r, "a", 2), from(r, "a", 3))
		settle(time.Second)
		first.Stop()
		settle(time.Hour) // Both that are held come due.
		serve(r, r.Guard(oneIn(time.Minute)), j.consume)
		settle(time.Second)
		rig.Equal(t, "done", len(rig.Events(r, verdict.Done)), 2)
		settle(3 * time.Minute)
		rig.Equal(t, "done later", len(rig.Events(r, verdict.Done)), 3)
	})
}

func TestAReleasedLetterMustFitItsLimitAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		handler, limit := failing(1), oneIn(time.Minute)
		w := serve(r, r.Guard(limit, millguard.WithMaxAttempts(1)), handler.Consume)
		w.Send(from(r, "a", 1))
		settle(2 * time.Minute)
		w.Send(from(r, "a", 2))
		settle(time.Second)
		go func() {
			_, _ = rig.Must(deadletter.NewClient(r.Store)).Drain(t.Context(), deadletter.DrainConfig{Why: "mended", Patience: time.Hour})
		}()
		settle(10 * time.Second)
		w.Stop()
		// Another message takes the place that the letter was waiting for.
		settle(time.Minute)
		r.Expect(r.Guard(limit).Middleware(handler.Handle), from(r, "a", 3), verdict.Done, "")
		serve(r, r.Guard(limit), handler.Consume)
		settle(50 * time.Second)
		rig.Equal(t, "runs", handler.Runs(), 3)
		settle(3 * time.Minute)
		rig.Equal(t, "runs once it fits", handler.Runs(), 4)
	})
}
