package millguard_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	wmmiddleware "github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

func alwaysFails(*message.Message) error { return errors.New("the bank is down") }

func TestAPoisonQueueOnTheRouterIsWarnedOfUntilItLeavesTheGuardedHandlerOut(t *testing.T) {
	for _, excepted := range []bool{false, true} {
		inBubble(t, func(t *testing.T, r *rig.Rig) {
			var poisoned rig.Publisher
			guard := r.Guard(millguard.WithMaxAttempts(2), millguard.WithHandlerName("*main.Charge (v2)"))
			poison := rig.Must(wmmiddleware.PoisonQueue(&poisoned, "poison"))
			if excepted {
				poison = millguard.ExceptGuarded(poison, guard)
			}
			r.Serve(func(w *rig.Worker) {
				w.AddMiddleware(poison)
				guards := rig.Must(millguard.GuardHandlers(w.Router, guard))
				for _, name := range []string{"*main.Charge (v2)", "audit"} {
					w.AddConsumerHandler(name, rig.Topic, guards.Subscriber(name, w.PubSub), alwaysFails)
				}
			}).Send(r.Order("1"))
			time.Sleep(time.Minute)
			synctest.Wait()
			rig.Equal(t, "a warning", strings.Contains(r.Log(), "middleware=PoisonQueue"), !excepted)
			if excepted {
				rig.Equal(t, "the letter's cause", r.Content(r.Letters(verdict.AttemptsExhausted)[0]).Cause, "the bank is down")
				rig.Equal(t, "the other handler's poisoned messages", len(poisoned.Messages()), 1)
			}
		})
	}
}

func TestEachOuterMiddlewareThatCanLoseARetryIsWarnedOf(t *testing.T) {
	for name, outer := range map[string]message.HandlerMiddleware{
		"InstantAck": wmmiddleware.InstantAck, "IgnoreErrors": wmmiddleware.NewIgnoreErrors(nil).Middleware,
		"Deduplicator": (&wmmiddleware.Deduplicator{}).Middleware, "": wmmiddleware.Recoverer,
	} {
		r := rig.New(t, nil)
		h := outer(r.Guard(millguard.InsecureDiscardRejected()).Middleware(new(rig.Handler).Handle))
		r.Expect(h, r.Order("1"), verdict.Done, "")
		rig.Equal(t, "a warning of "+name, strings.Contains(r.Log(), "middleware="+name), name != "")
	}
}

func TestEachCallOfAnOuterRetryIsAnAttempt(t *testing.T) {
	for attempts, want := range map[int]int{10: 4, 2: 2} {
		inBubble(t, func(t *testing.T, r *rig.Rig) {
			var seen []int
			h := wmmiddleware.Retry{MaxRetries: 3}.Middleware(r.Guard(millguard.WithMaxAttempts(attempts)).Middleware(
				func(msg *message.Message) ([]*message.Message, error) {
					seen = append(seen, millguard.AttemptFrom(msg.Context()))
					return nil, alwaysFails(msg)
				}))
			_, _ = rig.Once(t.Context(), h, r.Order("1"))
			rig.Equal(t, "attempts", fmt.Sprint(seen), fmt.Sprint([]int{1, 2, 3, 4}[:want]))
		})
	}
}

func TestOneLogLineHasEveryIDOfAFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		msg := entry(r.Order("order-1"), "correlation_id", "c-1")
		msg.UUID = "u-1"
		token := rig.Must(r.Verifier.Authenticate(t.Context(), msg))
		_, _ = rig.Once(t.Context(), r.Guard().Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, alwaysFails(msg) }), msg)
		_, line, _ := strings.Cut(r.Log(), "reason=handler_failed")
		line, _, _ = strings.Cut(line, "\n")
		for _, want := range []string{" id=order-1 ", " message_uuid=u-1 ", " correlation_id=c-1 ", " key_id=" + token.KeyID() + " "} {
			rig.Equal(t, want+" in "+line, strings.Contains(line, want), true)
		}
	})
}
