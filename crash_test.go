package millguard_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// mortal is one worker's store. It calls step ahead of each call that a message causes, and once that has returned
// false the worker is dead, and nothing more of it reaches the store.
type mortal struct {
	backend.Backend
	step func(method string) (alive bool)

	mu   sync.Mutex
	dead bool
}

func (m *mortal) alive(method string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dead = m.dead || (method != "" && !m.step(method))
	return !m.dead
}

func living[T any](m *mortal, method string, call func() (T, error)) (none T, err error) {
	if !m.alive(method) {
		return none, backend.ErrClosed
	}
	return call()
}

func (m *mortal) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	req.Admission = nil // As in a Redis Cluster, so that there are more steps to die between.
	return living(m, "Claim", func() (backend.Record, error) { return m.Backend.Claim(ctx, req) })
}

func (m *mortal) Write(ctx context.Context, w backend.Write) (bool, error) {
	return living(m, "Write", func() (bool, error) { return m.Backend.Write(ctx, w) })
}

func (m *mortal) Spend(ctx context.Context, s backend.Spending) (time.Duration, error) {
	return living(m, "Spend", func() (time.Duration, error) { return m.Backend.Spend(ctx, s) })
}

func (m *mortal) Enter(ctx context.Context, turn backend.Turn, latest bool, evict string) (backend.Sequence, error) {
	return living(m, "Enter", func() (backend.Sequence, error) { return m.Backend.Enter(ctx, turn, latest, evict) })
}

func (m *mortal) Advance(ctx context.Context, turn backend.Turn) ([]backend.Waiter, error) {
	return living(m, "Advance", func() ([]backend.Waiter, error) { return m.Backend.Advance(ctx, turn) })
}

func (m *mortal) AddWaiter(ctx context.Context, key backend.Key, w backend.Waiter, retention time.Duration) (backend.Sequence, error) {
	return living(m, "AddWaiter", func() (backend.Sequence, error) { return m.Backend.AddWaiter(ctx, key, w, retention) })
}

func (m *mortal) Sequence(ctx context.Context, key backend.Key) (backend.Sequence, error) {
	return living(m, "Sequence", func() (backend.Sequence, error) { return m.Backend.Sequence(ctx, key) })
}

func (m *mortal) PutLetter(ctx context.Context, l backend.Letter, retention time.Duration, quota *backend.Quota) (bool, error) {
	return living(m, "PutLetter", func() (bool, error) { return m.Backend.PutLetter(ctx, l, retention, quota) })
}

func (m *mortal) Hold(ctx context.Context, h backend.Holding) (bool, error) {
	return living(m, "Hold", func() (bool, error) { return m.Backend.Hold(ctx, h) })
}

func (m *mortal) Postpone(ctx context.Context, guard, id, release string, take int, delay time.Duration) error {
	if !m.alive("Postpone") {
		return backend.ErrClosed
	}
	return m.Backend.Postpone(ctx, guard, id, release, take, delay)
}

func (m *mortal) Take(ctx context.Context, guard string, limit int, hide time.Duration) ([]backend.Parcel, error) {
	return living(m, "", func() ([]backend.Parcel, error) { return m.Backend.Take(ctx, guard, limit, hide) })
}

func (m *mortal) RemoveHeld(ctx context.Context, parcel backend.Parcel) error {
	if !m.alive("RemoveHeld") {
		return backend.ErrClosed
	}
	return m.Backend.RemoveHeld(ctx, parcel)
}

// A held message's own timer is a quarter of an hour, so one that is gone within two minutes was woken.
func TestNoDeathOfAWorkerLeavesAHeldMessageAsleep(t *testing.T) {
	for name, p := range map[string]plot{
		"held for the first time":          {},
		"held again when its timer is up":  {heldFor: 16 * time.Minute},
		"held for its rate, then its turn": {heldFor: 2 * time.Minute, limited: true},
	} {
		t.Run(name, func(t *testing.T) {
			// The last round has the predecessor end after the death, and the last of each round has no death.
			for p.ends = 0; ; p.ends++ {
				var reached bool
				for p.dies = 0; ; p.dies++ {
					var calls int
					inBubble(t, func(t *testing.T, r *rig.Rig) { calls = p.play(t, r) })
					if reached = calls > p.ends; calls <= p.dies {
						break
					}
				}
				if !reached {
					rig.Equal(t, "the worker made several calls", p.ends >= 4, true)
					return
				}
			}
		})
	}
}

// plot is one fate of a worker that gets a2 before a1.
type plot struct {
	// heldFor, unless it is 0, is how long ago another worker held a2; limited, that it did so for the rate.
	heldFor time.Duration
	limited bool
	// a1 runs elsewhere ahead of the worker's call number ends, and the worker dies ahead of call number dies.
	ends, dies int
}

// play returns how many calls the worker came to.
func (p plot) play(t *testing.T, r *rig.Rig) int {
	var j journal
	opts := []millguard.Option{inSequence()}
	if p.limited {
		opts = append(opts, oneIn(time.Minute))
		r.Deliver(r.Guard(opts...).Middleware(new(journal).handle), numbered(r, "b", 1))
	}
	second, acked := numbered(r, "a", 2), p.heldFor > 0
	if acked {
		w := serve(r, r.Guard(opts...), j.consume)
		w.Send(second)
		settle(time.Second)
		w.Stop()
		settle(p.heldFor)
	}

	var calls []string
	elsewhere := r.Guard(inSequence()).Middleware(j.handle)
	first := sync.OnceFunc(func() { r.Deliver(elsewhere, numbered(r, "a", 1)) })
	doomed := rigOn(r, &mortal{Backend: rig.Must(backend.Of(r.Store)), step: func(method string) bool {
		if len(calls) == p.ends {
			first()
		}
		calls = append(calls, method)
		return len(calls) <= p.dies
	}})
	// Its handler's effect is not counted, since a death after it repeats it.
	w := serve(doomed, doomed.Guard(opts...), new(journal).consume)
	if !acked {
		w.Send(second)
	}
	settle(time.Second)
	w.Stop()
	ran := len(rig.Events(doomed, verdict.Done))
	first()

	heir := serve(r, r.Guard(opts...), j.consume)
	if !acked && ran+len(rig.Events(doomed, verdict.Held)) == 0 {
		heir.Send(second)
	}
	settle(2 * time.Minute)
	what := fmt.Sprintf("with a1 ahead of call %d, and death ahead of call %d, of %v", p.ends, p.dies, calls)
	rig.Equal(t, "held "+what, heldCount(r), 0)
	r.Letters()
	r.Expect(elsewhere, second, verdict.Duplicate, "")
	return len(calls)
}

func TestTheHeldCopyOfAMessageThatRanFromTheTransportIsWoken(t *testing.T) {
	for name, outputs := range map[string][]*message.Message{"done": nil, "with outputs": {message.NewMessage("receipt", nil)}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig.Rig) {
				handle := func(*message.Message) ([]*message.Message, error) { return outputs, nil }
				w := serve(r, r.Guard(inSequence()), new(journal).consume)
				w.Send(numbered(r, "a", 2))
				settle(time.Second)
				w.Stop()
				for seq := range int64(2) {
					doomed := rigOn(r, &mortal{Backend: rig.Must(backend.Of(r.Store)), step: func(method string) bool { return method != "Postpone" }})
					_, err := rig.Once(t.Context(), doomed.Guard(inSequence()).Middleware(handle), numbered(r, "a", seq+1))
					rig.Equal(t, "the worker died at its wake-up", errors.Is(err, backend.ErrClosed), true)
				}
				settle(time.Minute)
				for seq := range int64(2) {
					r.Expect(r.Guard(inSequence()).Middleware(handle), numbered(r, "a", seq+1), verdict.Duplicate, "")
				}
				serve(r, r.Guard(inSequence()), new(journal).consume)
				settle(time.Minute)
				rig.Equal(t, "held", heldCount(r), 0)
			})
		})
	}
}
