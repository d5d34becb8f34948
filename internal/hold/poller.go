package hold

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/outage"
	"github.com/millguard/millguard/internal/subscription"
	"github.com/millguard/millguard/verdict"
)

// The store is asked often while it has had something to deliver, and ever less often after that.
const (
	busyPoll = 25 * time.Millisecond
	idlePoll = time.Second
	// slowing is how many times longer the quiet has been than the next pause is.
	slowing = 8
	// unusedPoll is for the inbox shelf of a guard that puts nothing there, but may have under earlier options.
	unusedPoll = 10 * time.Second
	batch      = 16
)

// Poller delivers a guard's released letters and held messages, unless the guard is stopped. While it has one out,
// nothing else sets its due time but a wake-up.
type Poller struct {
	Store   backend.Backend
	Custody *letter.Custody
	Outages *outage.Log
	Flow    *flow.Watch
	Logger  *slog.Logger
	Backoff backoff.Policy
	// Hide is how long a taken message stays away from other workers. It is renewed like a lease.
	Hide time.Duration
	// Limit bounds the messages of each shelf that are out at once.
	Limit int
	// NonBlocking says that the guard uses its inbox shelf, and Inbox limits what it takes in.
	NonBlocking bool
	Inbox       Inbox

	// swept is when the shelves were last looked over, in nanoseconds since the epoch.
	swept atomic.Int64
}

// source is one shelf, as one subscription delivers it.
type source struct {
	*Poller
	sub   *subscription.Subscription
	shelf string
	out   chan<- *message.Message
	// taken counts the messages that are out.
	taken *atomic.Int64
	// ended says that one has come back since the last poll.
	ended atomic.Bool
}

// sources returns the inbox shelf, the other held messages and the released letters.
func (p *Poller) sources(sub *subscription.Subscription, out chan<- *message.Message) (all []*source) {
	for _, shelf := range append(backend.HeldShelves(p.Custody.Guard), p.Custody.Guard) {
		all = append(all, &source{Poller: p, sub: sub, shelf: shelf, out: out, taken: new(atomic.Int64)})
	}
	all[0].taken = &p.Inbox.running
	return all
}

// Start sends what is due to out, until the subscription stops.
func (p *Poller) Start(sub *subscription.Subscription, out chan<- *message.Message) {
	sources := p.sources(sub, out)
	for _, s := range sources {
		sub.Go(s.poll)
	}
	sub.Go(func() {
		for backoff.Sleep(sub.Stopping, max(p.Hide, idlePoll)) {
			p.sweep(sub.Stopping)
		}
	})
	sub.Go(func() {
		for sub.Stopping.Err() == nil {
			if phase := p.Flow.Phase(); phase.Halt != verdict.CircuitOpen {
				sub.Await(phase.Over.Done())
			} else if backoff.Sleep(sub.Stopping, min(max(10*busyPoll, p.Flow.UntilProbe()), idlePoll)) {
				p.probe(sources)
			}
		}
	})
}

func (s *source) poll() {
	var busy, asked time.Time
	var err error
	least, idle, started, timer := busyPoll, idlePoll, time.Now(), time.NewTimer(0)
	defer timer.Stop()
	switch {
	case s.shelf == s.Custody.Guard: // A drain waits for each letter of a key before it releases the next.
		least = time.Millisecond
	case backend.IsInbox(s.shelf) && !s.NonBlocking:
		idle = unusedPoll
	}
	for {
		select {
		case <-timer.C:
		case <-s.sub.Nudged(s.shelf):
		case <-s.sub.Stopping.Done():
		}
		for phase := s.Flow.Phase(); phase.Halt != "" && s.sub.Await(phase.Over.Done()); {
			phase = s.Flow.Phase()
		}
		if s.sub.Stopping.Err() != nil {
			return
		}
		var taken int
		failing := err != nil
		if !failing {
			asked = s.Outages.Now()
		}
		if taken, err = s.take(s.sub.Go); failing || err != nil {
			s.Outages.Since(asked)
		}
		if s.ended.Swap(false) || taken > 0 {
			busy = time.Now()
		}
		switch pause := max(least, time.Since(busy)/slowing); {
		case taken == batch:
			timer.Reset(0)
		case err == nil && pause < idle:
			timer.Reset(pause)
		default: // A steady beat makes messages that wait for one rate equally late, so that none comes too soon after another.
			timer.Reset(idle - time.Since(started)%idle)
		}
	}
}

// take starts the deliveries of as many messages as are due and have room, and returns how many.
func (s *source) take(start func(func())) (int, error) {
	room := s.Limit - int(s.taken.Load())
	if room <= 0 {
		return 0, nil
	}
	parcels, err := s.Store.Take(s.sub.Stopping, s.shelf, min(room, batch), s.Hide)
	for _, parcel := range parcels {
		s.taken.Add(1)
		start(func() {
			m := s.deliver(parcel, nil)
			s.ended.Store(true)
			// Its end makes room, or the next of its lane due, or has a drain release the next of its key.
			if out := s.taken.Add(-1); out == 0 || out >= int64(s.Limit-1) || m.Head.Inbox.Placed {
				s.sub.Nudge(s.shelf)
			}
		})
	}
	return len(parcels), err
}

// RunDue sends what is due to out until nothing is, or until taking ends. It returns how many it sent, once they are settled.
func (p *Poller) RunDue(taking context.Context, sub *subscription.Subscription, out chan<- *message.Message) (sent int, err error) {
	if err := p.Flow.Read(taking); err != nil {
		return 0, err
	}
	if last := p.swept.Load(); time.Since(time.Unix(0, last)) > p.Hide && p.swept.CompareAndSwap(last, time.Now().UnixNano()) {
		p.sweep(taking)
	}
	sources := p.sources(sub, out)
	sent = p.probe(sources)
	var all sync.WaitGroup
	defer all.Wait()
	var running atomic.Int64
	ended := make(chan struct{}, 1)
	start := func(deliver func()) {
		running.Add(1)
		all.Go(func() {
			deliver()
			running.Add(-1)
			subscription.Signal(ended)
		})
	}
	for taking.Err() == nil && p.Flow.Phase().Halt == "" {
		before, idle := sent, running.Load() == 0
		for _, s := range sources {
			taken, err := s.take(start)
			if sent += taken; err != nil {
				return sent, err
			}
		}
		if sent > before {
			continue
		} else if idle {
			break
		}
		select {
		case <-ended:
		case <-time.After(4 * busyPoll):
		}
	}
	return sent, nil
}
