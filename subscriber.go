package millguard

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/stepwise"
	"github.com/millguard/millguard/internal/subscription"
)

// Subscriber wraps the subscriber of this guard's handler. It checks nothing itself: [Guard.Middleware] does.
//
// It also delivers held messages and the dead letters that an operator releases, and watches for new letters. While
// the guard is paused or its breaker is open it ends its subscription to sub, and subscribes again afterwards.
//
// It takes no more from the transport than [WithMaxInFlight] allows. At shutdown it cancels the handlers' contexts,
// and keeps the transport open until their messages are recorded and acked, for up to [WithShutdownTimeout]. Its Close
// closes sub.
func (g *Guard) Subscriber(sub message.Subscriber) message.Subscriber {
	s := &subscriber{guard: g, inner: sub, closed: make(chan struct{})}
	s.closing, s.beginClose = context.WithCancel(context.Background())
	return s
}

type subscriber struct {
	guard *Guard
	inner message.Subscriber

	// mu keeps a subscription from starting once Close has begun.
	mu         sync.Mutex
	closing    context.Context
	beginClose context.CancelFunc
	// serving counts subscriptions that have not drained, and reading those that still read from the transport.
	serving, reading sync.WaitGroup

	closeOnce sync.Once
	closeErr  error
	closed    chan struct{}
}

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if s.inner == nil {
		return nil, errors.New("millguard: the subscriber is nil")
	}
	if !s.enter() {
		return nil, errors.New("millguard: the subscriber is closed")
	}
	stopping, stop := context.WithCancel(ctx)
	unhook := context.AfterFunc(s.closing, stop)
	finish := func() {
		unhook()
		stop()
		s.serving.Done()
	}
	f, e := s.newFeed(ctx, stopping, topic), s.guard.engine
	if e.Flow != nil { // A worker that starts during a stop takes nothing from the broker.
		soon, cancel := context.WithTimeout(stopping, defaults.ObservedTimeout)
		_ = e.Flow.Read(soon) // Failing that, its first message asks again.
		cancel()
	}
	if f.phase().Halt == "" || f.standing() {
		if err := f.connect(); err != nil {
			finish()
			s.reading.Done()
			return nil, err
		}
	}

	go func() {
		defer s.reading.Done()
		if e.Flow != nil {
			f.sub.Go(func() { e.Flow.Run(stopping) })
		}
		if e.Poller != nil {
			e.Poller.Start(f.sub, f.out)
		}
		for _, step := range s.guard.announcer.steps(letter.Subscriber, topic) {
			f.sub.Go(func() { stepwise.Run(stopping, step) })
		}
		f.run()
		stop()
		f.giveBack()
		f.sub.Drain(s.guard.drain)
		s.guard.announcer.leave()
		finish()
		// A transport that is being closed may still need its context, to commit what was acked.
		if s.closing.Err() == nil {
			f.disconnect()
		}
		if f.in != nil {
			late := time.AfterFunc(subscription.FlushTime, f.disconnect)
			s.turnAway(f.in)
			late.Stop()
		}
		f.disconnect()
		// Once this channel is closed the router closes the handler's publisher and lets the program exit, so it stays
		// open until the outputs are out and the transport has flushed its acks.
		close(f.out)
	}()
	return f.out, nil
}

func (s *subscriber) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return false
	}
	s.serving.Add(1)
	s.reading.Add(1)
	return true
}

// turnAway nacks what the transport still sends, so that it is not left blocked on a channel that nobody reads.
func (s *subscriber) turnAway(in <-chan *message.Message) {
	for {
		select {
		case msg, open := <-in:
			if !open {
				return
			}
			msg.Nack()
		case <-s.closed:
			return
		}
	}
}

func (s *subscriber) Close() error {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.beginClose()
		s.mu.Unlock()
		s.serving.Wait()
		if s.inner != nil {
			s.closeErr = s.inner.Close()
		}
		close(s.closed)
		s.reading.Wait()
	})
	return s.closeErr
}
