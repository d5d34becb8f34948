package millguard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/verdict"
)

// eachFlow runs test under each option that makes retries non-blocking.
func eachFlow(t *testing.T, test func(*testing.T, *rig.Rig, millguard.Option)) {
	t.Helper()
	for name, opt := range map[string]millguard.Option{
		"retries": millguard.WithNonBlockingRetries(), "inbox": millguard.WithInbox(), "breaker": millguard.WithCircuitBreaker(),
	} {
		t.Run(name, func(t *testing.T) { inBubble(t, func(t *testing.T, r *rig.Rig) { test(t, r, opt) }) })
	}
}

func TestAMessageThatKeepsFailingHoldsUpNoOtherAndKeepsItsAttempts(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		q, j, bad := rig.NewQueue(), taking(20*time.Millisecond), failing(100)
		q.Send(r.Order("bad"))
		q.Send(orders(r, "good", 99)...)
		consume(r, q, func(msg *message.Message) error {
			if msg.UUID == "bad" {
				return bad.Consume(msg)
			}
			return j.consume(msg)
		}, flow)
		settle(100 * 20 * time.Millisecond)
		rig.Equal(t, "done in the time that their handlers take", j.count(t), 99)
		settle(time.Hour)
		rig.Equal(t, "runs of the bad one", bad.Runs(), 10)
		rig.Equal(t, "attempts in its letter", r.Letters(verdict.AttemptsExhausted)[0].Attempts, 10)
		rig.Equal(t, "the queue", q.State(), rig.QueueState{Subscriptions: 1, MostDeliveries: 1})
		rig.Equal(t, "held", heldCount(r), 0)
		rig.Equal(t, "advice", strings.Contains(r.Log(), "WithNonBlockingRetries"), false)
	})
}

func TestAGuardThatBlocksItsQueueSaysOnceWhatWouldHelp(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		q, j := rig.NewQueue(), taking(0)
		q.Send(r.Order("bad"), r.Order("good"))
		consume(r, q, j.consume)
		settle(time.Minute)
		rig.Equal(t, "done behind the bad one", j.String(), "")
		settle(time.Hour)
		rig.Equal(t, "done", j.String(), "good")
		rig.Equal(t, "advice", strings.Count(r.Log(), "WithNonBlockingRetries"), 1)
	})
}

func TestCopiesOfARunningMessageStopNoWorker(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		q, slow := rig.NewQueue(), r.Order("slow")
		j := &journal{before: func(msg *message.Message) error {
			if msg.UUID == "slow" {
				time.Sleep(time.Minute)
			}
			return nil
		}}
		for range 3 {
			consume(r, q, j.consume, millguard.WithNonBlockingRetries())
		}
		q.Send(slow, slow, slow, r.Order("quick"))
		settle(time.Second)
		rig.Equal(t, "done at once", j.String(), "quick")
		settle(time.Hour)
		rig.Equal(t, "done", j.String(), "quick slow")
		rig.Equal(t, "held", heldCount(r), 0)
	})
}

func TestAHeldRetryKeepsItsFirstSight(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		q, h := rig.NewQueue(), &rig.Handler{Do: func(run int, _ *message.Message) error {
			if run == 1 {
				return verdict.Later(30*time.Minute, nil)
			}
			return nil
		}}
		opts := []millguard.Option{flow, millguard.WithFreshness(time.Minute)}
		first := consume(r, q, h.Consume, opts...)
		q.Send(r.Order("a"))
		settle(time.Minute)
		first.Stop()
		consume(r, q, h.Consume, opts...)
		settle(28 * time.Minute)
		rig.Equal(t, "runs before it is due", h.Runs(), 1)
		settle(2 * time.Minute)
		rig.Equal(t, "the attempt that did it", rig.Await(r, verdict.Done, 1)[0].Attempt, 1)
		r.Letters()
	})
}

func TestARetryKeepsItsPlaceInASequenceAndRunsNoGapTimeout(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		q, first := rig.NewQueue(), failing(8)
		j := &journal{before: func(msg *message.Message) error {
			if msg.UUID == "a1" {
				return first.Consume(msg)
			}
			return nil
		}}
		consume(r, q, j.consume, flow, inSequence(ordering.WithGapTimeout(10*time.Second)))
		q.Send(numbered(r, "a", 1), numbered(r, "a", 2), numbered(r, "a", 3), numbered(r, "b", 1))
		settle(time.Second)
		rig.Equal(t, "done at once", j.String(), "b1")
		settle(time.Hour)
		rig.Equal(t, "done", j.String(), "b1 a1 a2 a3")
		r.Letters()
	})
}

func TestAWorkerWithASlowClockWaitsAndSaysSo(t *testing.T) {
	slow := millguard.WithClock(func() time.Time { return time.Now().Add(-45 * time.Second) })
	test := func(t *testing.T, r *rig.Rig, opts ...millguard.Option) {
		q, j := rig.NewQueue(), taking(0)
		consume(r, q, j.consume, append(opts, slow)...)
		q.Send(orders(r, "a", 20)...)
		settle(20 * time.Second)
		rig.Equal(t, "done", j.count(t), 20)
		rig.Equal(t, "warnings", strings.Count(r.Log(), "clock is off"), 1)
		r.Letters()
	}
	inBubble(t, func(t *testing.T, r *rig.Rig) { test(t, r) })
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) { test(t, r, flow) })
}

func dueIn(r *rig.Rig, id string, d time.Duration) *message.Message {
	draft := rig.Draft(id, rig.Order)
	if err := authz.SetNotBefore(draft, time.Now().Add(d)); err != nil {
		r.Fatal(err)
	}
	return r.Sign(draft)
}

func TestACopyThatIsNotDueLeavesTheClaimFree(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		q, h := rig.NewQueue(), failing(0)
		consume(r, q, h.Consume, flow, inSequence())
		q.Send(numbered(r, "a", 2))
		settle(time.Second)
		later := rig.Draft("a2", rig.Order)
		if err := errors.Join(authz.SetOrder(later, "a", 2), authz.SetNotBefore(later, time.Now().Add(time.Hour))); err != nil {
			t.Fatal(err)
		}
		q.Send(r.Sign(later), numbered(r, "a", 1))
		settle(time.Minute)
		rig.Equal(t, "runs", h.Runs(), 2)
	})
}

func TestAMessageThatIsNotDueIsHeldUntilItIs(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		q, j := rig.NewQueue(), taking(0)
		consume(r, q, j.consume, flow, millguard.WithHeldQuota(1, 1<<20))
		q.Send(dueIn(r, "later", 3*time.Hour), dueIn(r, "absurd", 2*366*24*time.Hour), dueIn(r, "no room", 4*time.Hour), r.Order("now"))
		settle(3*time.Hour - 2*time.Second)
		rig.Equal(t, "done early", j.String(), "now")
		settle(5 * time.Second)
		rig.Equal(t, "done", j.String(), "now later")
		r.Letters(verdict.FromFuture, verdict.FromFuture)
	})
}

// keyServer answers on no socket, so that the clock can be a fake one.
type keyServer struct{ keys atomic.Pointer[authz.KeySet] }

func (s *keyServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if s.keys.Load() == nil {
		return nil, errBank
	}
	answer := httptest.NewRecorder()
	rig.Must(authz.KeysHandler(s.keys.Load())).ServeHTTP(answer, req)
	return answer.Result(), nil
}

// fetchedKeys makes the rig's guards follow a key server, which begins with the rig's key.
func fetchedKeys(r *rig.Rig, opts ...authz.FetchOption) *keyServer {
	server := new(keyServer)
	server.keys.Store(r.Key.Public())
	keys := rig.Must(authz.FetchKeys(r.Context(), "http://127.0.0.1/keys", append(opts, authz.WithLogger(r.Logger()), authz.WithHTTPClient(&http.Client{Transport: server}))...))
	r.Verifier = rig.Must(authz.NewVerifier(rig.Topic, authz.Trust(rig.Issuer, keys, rig.Scope)))
	return server
}

func TestTokensWithUnknownKeysKeepNoGoodMessageWaiting(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		fetchedKeys(r)
		q, j := rig.NewQueue(), taking(0)
		consume(r, q, j.consume, flow)
		for i := range 60 {
			q.Send(rig.New(t, nil).Order(fmt.Sprint("forged", i)), r.Order(fmt.Sprint("good", i)))
			settle(time.Second)
			rig.Equal(t, "done", j.count(t), i+1)
		}
		settle(time.Hour)
		rig.Equal(t, "done", j.count(t), 60)
		rig.Equal(t, "letters", len(rig.Events(r, verdict.UnknownKey)), 60)
		rig.Equal(t, "held", heldCount(r), 0)
	})
}

func TestAMessageUnderANewKeyRunsOnceTheKeyIsKnown(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		server, q, j, rotated := fetchedKeys(r), rig.NewQueue(), taking(0), rig.New(t, nil)
		consume(r, q, j.consume, flow)
		q.Send(rotated.Order("new"))
		settle(100 * time.Millisecond)
		rig.Equal(t, "held", heldCount(r), 1)
		server.keys.Store(rotated.Key.Public())
		settle(5 * time.Minute)
		rig.Equal(t, "done", j.String(), "new")
		rig.Equal(t, "held", heldCount(r), 0)
	})
}

func TestBeingStoredWaivesNeitherTheKeysTrustNorThePolicy(t *testing.T) {
	for _, want := range []verdict.Reason{verdict.RevokedKey, verdict.Forbidden} {
		eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
			var denied atomic.Bool
			server, q, h := fetchedKeys(r), rig.NewQueue(), &rig.Handler{Do: func(int, *message.Message) error { return verdict.Later(40*time.Minute, nil) }}
			consume(r, q, h.Consume, flow, millguard.WithPolicy(func(context.Context, authz.Originator, []byte) error {
				if denied.Load() {
					return authz.Deny("the account is closed")
				}
				return nil
			}))
			q.Send(r.Order("a"))
			settle(time.Second)
			if denied.Store(want == verdict.Forbidden); want == verdict.RevokedKey {
				server.keys.Store(rig.New(t, nil).Key.Public())
			}
			settle(2 * time.Hour)
			rig.Equal(t, "runs", h.Runs(), 1)
			r.Letters(want)
		})
	}
}

func TestARetryThatFindsNoRoomWaitsInHand(t *testing.T) {
	eachFlow(t, func(t *testing.T, r *rig.Rig, flow millguard.Option) {
		q, began := rig.NewQueue(), time.Now()
		j := &journal{before: func(*message.Message) error {
			if time.Since(began) < 20*time.Second {
				return errBank
			}
			return nil
		}}
		consume(r, q, j.consume, flow, millguard.WithHeldQuota(4, 1<<20))
		q.Send(orders(r, "a", 12)...)
		settle(time.Hour)
		rig.Equal(t, "done", j.count(t), 12)
		r.Letters()
	})
}

func TestABacklogInOrderMakesNoLetters(t *testing.T) {
	for name, opts := range map[string][]millguard.Option{
		"too far ahead": {inSequence(ordering.WithMaxAhead(20))},
		"no room":       {inSequence(), millguard.WithHeldQuota(20, 1<<20)},
		"inbox":         {inSequence(ordering.WithMaxAhead(20)), millguard.WithInbox(millguard.InboxBacklog(30))},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig.Rig) {
				q, j := rig.NewQueue(), taking(20*time.Millisecond)
				var want []string
				for seq := range int64(400) {
					q.Send(numbered(r, "a", seq+1))
					want = append(want, fmt.Sprint("a", seq+1))
				}
				consume(r, q, j.consume, opts...)
				consume(r, q, j.consume, opts...)
				settle(20 * time.Second)
				r.Letters()
				rig.Equal(t, "done", j.String(), strings.Join(want, " "))
				rig.Equal(t, "the most deliveries of one message", q.State().MostDeliveries, 1)
			})
		})
	}
}

func TestAnEarlyMessageWithNoRoomWaitsAMomentForAPredecessorAtAnotherWorker(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		fast, slow, j := rig.NewQueue(), rig.NewQueue(), taking(0)
		for _, q := range []*rig.Queue{fast, slow} {
			consume(r, q, j.consume, inSequence(), millguard.WithHeldQuota(2, 1<<20))
		}
		fast.Send(numbered(r, "a", 2), numbered(r, "a", 3), numbered(r, "a", 4), numbered(r, "a", 5))
		settle(200 * time.Millisecond)
		slow.Send(numbered(r, "a", 1))
		settle(20 * time.Second)
		r.Letters()
		rig.Equal(t, "done", j.String(), "a1 a2 a3 a4 a5")

		for seq := range int64(30) {
			fast.Send(numbered(r, "b", seq+2))
		}
		fast.Send(numbered(r, "c", 1))
		settle(3 * time.Second)
		rig.Equal(t, "done behind a key that never starts", j.String(), "a1 a2 a3 a4 a5 c1")
	})
}

func TestAnEarlyMessageWithNoRoomDoesNotWaitForAPredecessorBehindIt(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		q, j := rig.NewQueue(), taking(0)
		consume(r, q, j.consume, inSequence(ordering.WithMaxAhead(2)))
		q.Send(numbered(r, "a", 1), numbered(r, "a", 1_000_000), r.Order("unordered"), numbered(r, "a", 9), numbered(r, "a", 2))
		settle(time.Second)
		r.Letters(verdict.OrderGap, verdict.MissingID)
		settle(2 * time.Minute)
		r.Letters(verdict.OrderGap, verdict.MissingID, verdict.OrderGap)
		rig.Equal(t, "done", j.String(), "a1 a2")
	})
}
