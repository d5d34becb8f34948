package engine

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/hold"
	"github.com/millguard/millguard/transport"
	"github.com/millguard/millguard/verdict"
)

const (
	// publishLimit is how long the router may take to publish a handler's outputs before that counts as a failure.
	publishLimit = 5 * time.Minute
	// cancelledArrivals is how often a message may come with its context already over, before that is disregarded.
	cancelledArrivals = 3
)

// Handler returns h behind the stages, as Watermill's router calls it. A guard that finds itself around h already, as
// when it is put on a handler twice, stands aside.
func (e *Engine) Handler(stages []message.HandlerMiddleware, h message.HandlerFunc) message.HandlerFunc {
	chain := Chain(stages, h)
	return func(msg *message.Message) ([]*message.Message, error) {
		switch outer := From(msg.Context()); {
		case outer == nil || outer.Message != msg || outer.e.Name != e.Name:
		case outer.e == e:
			return h(msg)
		default: // It would wait for the other's claim.
			return nil, outer.Stop(decide.Stop{
				Kind: decide.Block, Source: decide.Check, Reason: verdict.Misconfigured, Detail: "the handler has two guards of this name; give it one",
			})
		}
		for {
			if outputs, again, err := e.begin(msg).serve(chain); !again {
				return outputs, err
			}
		}
	}
}

// serve is one delivery for the router, with the wait that follows it. With again the message stays in hand for another.
func (d *Delivery) serve(chain message.HandlerFunc) (outputs []*message.Message, again bool, err error) {
	decided := false
	d.recall()
	defer d.end()
	defer func() {
		if !decided { // A logger panicked, or the goroutine was ended. The router nacks, which must not be a hot loop.
			d.abandon()
			d.afterAck(d.confirm)
			time.Sleep(d.e.retries.Backoff.First)
		}
	}()
	if d.e.NonBlocking && !d.served() {
		d.advise("millguard: the guard cannot hold messages, so its retries block and it has no inbox; " +
			"wrap its subscriber with Guard.Subscriber, as AddHandler does")
	}
	d.e.outerSeen.Do(d.e.warnOfOuterMiddleware)
	decision := d.e.Process(d, chain)
	decided = true
	d.endProbe()
	d.afterAck(decision.Confirm)
	switch {
	case decision.Retry == nil:
		return decision.Outputs, false, nil
	case decision.InHand && d.stored() == nil:
		return nil, d.keep(decision.Retry), decision.Retry
	}
	d.wait(decision.Retry)
	return nil, false, decision.Retry
}

// Direct is one delivery for a caller that has no router and does its own waiting, and returns its outcome.
func (e *Engine) Direct(msg *message.Message, chain message.HandlerFunc) verdict.Event {
	d := e.begin(msg)
	d.last = new(atomic.Pointer[verdict.Event])
	d.recall()
	defer d.end()
	defer d.abandon()
	decision := e.Process(d, chain)
	outcome := *d.last.Load()
	if len(decision.Outputs) > 0 { // A router's handler left them, and here nothing can publish them.
		outcome = verdict.Event{Outcome: verdict.Retry, Reason: verdict.PublishFailed, Delay: e.retries.Backoff.First}
	}
	if decision.Confirm != nil {
		decision.Confirm(outcome.Outcome != verdict.Retry)
	}
	if outcome.Outcome != verdict.Retry {
		outcome.Delay = 0
	} else if delayer, ok := transport.DelayerFrom(d.Transport); ok {
		delayer.DelayRedelivery(outcome.Delay)
	}
	return outcome
}

func (d *Delivery) end() {
	for _, end := range slices.Backward(d.ends) {
		end()
	}
}

// recall finds out where the message comes from, and what this process knows of it.
func (d *Delivery) recall() {
	if past, known := d.e.memory.recall(d.Original); known {
		d.past = past
	}
	name := d.e.Name
	d.Replay, d.Held = hold.From(name, d.arrived), cmp.Or(hold.From(backend.HeldShelf(name), d.arrived), hold.From(backend.InboxShelf(name), d.arrived))
	if stored := d.stored(); stored != nil {
		stored.Reached.Store(true)
	}
	switch {
	case d.Replay != nil:
		d.past.firstSeen = d.Replay.FirstTaken
	case d.Held != nil:
		d.probe, d.past.firstSeen = d.Held.Probe, cmp.Or(d.Held.Head.Inbox.Seen, d.past.firstSeen)
	}
	if d.Transport.Err() == nil || (d.sub != nil && d.shuttingDown()) || d.direct() {
		return
	}
	if d.past.cancelled++; d.past.cancelled <= cancelledArrivals {
		return
	}
	// The transport hands on a context that ended long ago, such as its publisher's. Only a shutdown counts from here on.
	ctx, cancel := context.WithCancel(context.WithoutCancel(d.Transport))
	d.Transport = ctx
	d.Message.SetContext(d.context())
	if d.atEnd(cancel); d.sub != nil {
		unhook := context.AfterFunc(d.sub.Stopping, cancel)
		d.atEnd(func() { unhook() })
	}
}

// alone runs a stage that has no Settle stage around it. Its error goes to the router as it is.
func (s Step) alone(d *Delivery, next message.HandlerFunc) ([]*message.Message, error) {
	d.Isolate()
	defer d.abandon()
	outputs, err := s(d, next)
	if err == nil {
		d.handOver(outputs)
	} else {
		_ = d.endLease(decide.Stop{Kind: decide.Fail}) // Failing that, the lease runs out.
	}
	d.afterAck(d.confirm)
	own := d.own(err)
	if own != nil && (own.stop.Kind == decide.Block || own.stop.Kind == decide.Hold) {
		backoff.Sleep(d.Transport, ShortestLease)
	}
	if own != nil && error(own) == err { //nolint:errorlint // A wrapper that a user's middleware added must stay.
		err = own.error
	}
	return outputs, err
}

// wait sees to the delay before a redelivery. A stop cuts it short, so that the subscription can end.
func (d *Delivery) wait(retry *verdict.Deferral) {
	if delayer, ok := transport.DelayerFrom(d.Transport); ok {
		delayer.DelayRedelivery(retry.Delay)
		return
	}
	if retry.Reason == verdict.HandlerFailed || retry.Reason == verdict.HandlerTimeout || retry.Reason == verdict.HandlerDeferred {
		if !d.e.NonBlocking && (d.sub == nil || !d.sub.Parallel.Load()) {
			d.advise("millguard: a retry is waited out in hand, and a transport that delivers one message at a time delivers no other " +
				"meanwhile, for minutes if it keeps failing; WithNonBlockingRetries lets the queue go on")
		}
	}
	ctx, cancel := context.WithCancel(d.Transport)
	defer cancel()
	if d.served() && d.e.Flow != nil {
		phase := d.e.Flow.Phase()
		defer context.AfterFunc(phase.Over, cancel)()
		if phase.Halt != "" {
			cancel()
		}
	}
	// A longer delay is served in parts: the claim or the memory turns the message back until it is over.
	delay := min(retry.Delay, d.e.retries.Backoff.Max)
	time.Sleep(min(delay, decide.LeastPause))
	backoff.Sleep(ctx, delay-decide.LeastPause)
}

// keep waits with the message in hand, through a whole stop if it met one, and reports false if its context ended first.
func (d *Delivery) keep(retry *verdict.Deferral) bool {
	time.Sleep(min(retry.Delay, decide.LeastPause))
	if retry.Reason == verdict.Backlog {
		if w := d.e.Flow; w != nil {
			defer w.Behind()()
		}
		return backoff.Sleep(d.Transport, retry.Delay-decide.LeastPause) && d.Transport.Err() == nil
	}
	for w := d.e.Flow; w.Phase().Halt != "" && !w.ProbeDue() && backoff.Sleep(d.Transport, time.Second/4); {
		if !w.Current() {
			_ = w.Read(d.Transport) // Failing that, the stop is taken to go on.
		}
	}
	return d.Transport.Err() == nil
}

func (d *Delivery) advise(text string) {
	d.e.advised.Do(func() { d.e.Logger.Warn(text, "guard", d.e.Name) })
}

// afterAck calls then, on another goroutine, when the router has acked or nacked the message. then may be nil.
func (d *Delivery) afterAck(then func(acked bool)) {
	if then == nil {
		return
	}
	acked, nacked := d.routed.Acked(), d.routed.Nacked()
	start, abandoned := func(f func()) { go f() }, context.Background()
	if d.sub != nil {
		start, abandoned = d.sub.Go, d.sub.Abandoned
	}
	start(func() {
		timeout, cancel := context.WithTimeout(abandoned, publishLimit)
		defer cancel()
		select {
		case <-acked:
			then(true)
		case <-nacked:
			then(false)
		case <-timeout.Done():
			then(false)
		}
	})
}
