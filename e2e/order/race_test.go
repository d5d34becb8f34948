package order_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// interleaved is a store that lets something else happen, once, at one point among its calls.
type interleaved struct {
	backend.Backend
	point     string
	meanwhile func() error
	used      atomic.Bool
}

func (s *site) interleave(point string, meanwhile func() error) millguard.Store {
	return struct{ backend.Handle }{backend.NewHandle(&interleaved{Backend: s.backend(), point: point, meanwhile: meanwhile})}
}

// guardOn returns a guard of the site's producer on another store.
func (s *site) guardOn(store millguard.Store, opts ...millguard.Option) *millguard.Guard {
	other := rig.New(s.TB, store)
	other.Verifier = s.Verifier
	return other.Guard(opts...)
}

func (i *interleaved) at(point string) error {
	if point != i.point || i.used.Swap(true) {
		return nil
	}
	return i.meanwhile()
}

func (i *interleaved) Hold(ctx context.Context, h backend.Holding) (bool, error) {
	_ = i.at("before it is stored")
	defer func() { _ = i.at("after it is stored") }()
	return i.Backend.Hold(ctx, h)
}

func (i *interleaved) AddWaiter(ctx context.Context, key backend.Key, w backend.Waiter, retention time.Duration) (backend.Sequence, error) {
	_ = i.at("before it enlists")
	defer func() { _ = i.at("after it enlists") }()
	return i.Backend.AddWaiter(ctx, key, w, retention)
}

func (i *interleaved) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	req.Admission = nil // As in a Redis Cluster, so that each step is a call.
	return i.Backend.Claim(ctx, req)
}

func (i *interleaved) Enter(ctx context.Context, turn backend.Turn, latest bool, evict string) (backend.Sequence, error) {
	_ = i.at("before it takes the turn")
	return i.Backend.Enter(ctx, turn, latest, evict)
}

func (i *interleaved) Advance(ctx context.Context, turn backend.Turn) ([]backend.Waiter, error) {
	if err := i.at("before it moves the key"); err != nil {
		return nil, err
	}
	return i.Backend.Advance(ctx, turn)
}

func (i *interleaved) Postpone(ctx context.Context, guard, id, release string, take int, delay time.Duration) error {
	if err := i.at("before it wakes the next"); err != nil {
		return err
	}
	return i.Backend.Postpone(ctx, guard, id, release, take, delay)
}

// A held message's own timer is a quarter of an hour, so in these tests one that runs was woken.
func TestAPredecessorThatEndsWhileItsSuccessorIsBeingHeldWakesIt(t *testing.T) {
	onEachStore(t, func(s *site) {
		elsewhere := s.Guard(inSequence()).Middleware(s.handle)
		var want []string
		for i, point := range []string{"before it is stored", "after it is stored", "before it enlists", "after it enlists"} {
			key := "abcd"[i : i+1]
			w := s.serve(s.guardOn(s.interleave(point, func() error {
				_, err := rig.Once(s.Context(), elsewhere, s.numbered(key, 1))
				return err
			}), inSequence()))
			w.Send(s.numbered(key, 2))
			want = append(want, key+"1", key+"2")
			s.expectRuns(strings.Join(want, " "))
			s.awaitShelves(0, 0)
			w.Stop()
		}
	})
}

func TestAPredecessorThatIsCutOffAfterItsSuccessWakesItsSuccessorWhenItComesAgain(t *testing.T) {
	onEachStore(t, func(s *site) {
		w := s.serve(s.Guard(inSequence()))
		var want []string
		for i, point := range []string{"before it moves the key", "before it wakes the next"} {
			key := "ab"[i : i+1]
			w.Send(s.numbered(key, 2))
			cut := s.guardOn(s.interleave(point, func() error { return backend.ErrClosed }), inSequence())
			if _, err := rig.Once(s.Context(), cut.Middleware(s.handle), s.numbered(key, 1)); err == nil {
				s.Fatal("it was acked", point)
			}
			if i == 0 {
				s.refusesSkip(s.gap(1, 1), "no longer waits")
			}
			w.Send(s.numbered(key, 1))
			want = append(want, key+"1", key+"2")
			s.expectRuns(strings.Join(want, " "))
			s.awaitShelves(0, 0)
		}
	})
}

func TestASkipAndTheAwaitedMessageDoNotBothGetTheTurn(t *testing.T) {
	onEachStore(t, func(s *site) {
		started, finish, acked := make(chan struct{}), make(chan struct{}), make(chan struct{})
		s.before = func(msg *message.Message) error {
			if msg.UUID == "a1" {
				close(started)
				<-finish
			}
			return nil
		}
		w, operator := s.serve(s.Guard(inSequence())), s.client
		w.Send(s.numbered("a", 2))
		s.client = rig.Must(deadletter.NewClient(s.interleave("before it takes the turn", func() error {
			go func() { w.Send(s.numbered("a", 1)); close(acked) }()
			<-started
			return nil
		})))
		func() {
			defer close(finish)
			s.refusesSkip(s.gap(1, 1), "just started")
		}()
		<-acked
		s.expectRuns("a1 a2")
		s.awaitShelves(0, 0)

		s.client = operator
		w.Send(s.numbered("b", 2))
		h := s.Guard(inSequence()).Middleware(s.handle)
		s.check(rig.Must(deadletter.NewClient(s.interleave("before it moves the key", func() error {
			_, err := rig.Once(s.Context(), h, s.numbered("b", 1))
			rig.Equal(s.TB, "what the message is told", verdict.ReasonOf(err), verdict.InProgress)
			return nil
		}))).Skip(s.Context(), s.gap(1, 1), "it was never sent"))
		s.expectRuns("a1 a2 b2")
	})
}
