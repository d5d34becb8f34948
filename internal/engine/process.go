package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

// Decision is what is to become of a delivery. The store has been told; the transport has not.
type Decision struct {
	// Retry, unless it is nil, says why and when the message is to come again. Otherwise the message is to be acked.
	Retry *verdict.Deferral
	// InHand says that the Retry is to be waited out with no nack.
	InHand bool
	// Outputs are to be published before the ack.
	Outputs []*message.Message
	// Confirm, unless it is nil, must be told whether they were.
	Confirm func(published bool)
}

// Process takes a delivery through the chain, and settles it. It waits out a store's outage, but never a backoff.
func (e *Engine) Process(d *Delivery, chain message.HandlerFunc) Decision {
	outputs, err := d.enter(chain)
	if err != nil && e.enforcedClaims != nil && d.claim == nil {
		outputs, err = d.conclude(e.enforcedClaims.reconcile(d, err))
	}
	if err == nil {
		return d.succeed(outputs)
	}
	if errors.Is(err, context.Canceled) {
		// A handler that watches the program's own context can fail before the shutdown has reached its message.
		backoff.Sleep(d.Transport, min(decide.LeastPause, e.retries.Backoff.First))
	}
	// A message that cannot be held is rejected, and one whose letter cannot be stored is tried again.
	for stop := d.weigh(d.stopOf(err)); ; stop = d.stopOf(err) {
		if stop.Kind == decide.Fail {
			d.attempt = d.failedAttempt()
		}
		switch stop = e.retries.Next(stop, d.facts()); stop.Kind {
		case decide.Hold:
			err = d.hold(stop)
		case decide.Schedule:
			err = d.schedule(stop)
		case decide.Reject:
			err = d.reject(stop)
		default:
			return d.retry(stop)
		}
		if err == nil {
			return Decision{Confirm: d.confirm}
		}
	}
}

// enter runs the chain, unless the guard is stopped, or this process remembers that the message must wait or has no attempt left.
func (d *Delivery) enter(chain message.HandlerFunc) ([]*message.Message, error) {
	limit := d.e.retries.MaxAttempts
	if d.e.enforcedClaims == nil {
		d.attempt = min(d.past.attempts+1, limit)
	}
	switch wait := time.Until(d.past.notBefore); {
	case wait > 0:
		return nil, d.Stop(decide.BackingOff(decide.Claim, wait))
	case d.past.attempts >= limit:
		return nil, d.Stop(d.e.retries.Exhausted(decide.Claim, false))
	}
	if err := d.route(); err != nil {
		return nil, err
	}
	if err := d.unlessAmendable(); err != nil {
		return nil, err
	}
	if err := d.admitDirect(); err != nil {
		return nil, err
	}
	outputs, err := d.Call(d.Message.Context(), chain)
	if errors.Is(err, errNoRoom) {
		d.intake, d.noRoom = "", true
		return d.enter(chain)
	}
	return outputs, err
}

func (d *Delivery) facts() decide.Facts {
	return decide.Facts{
		Attempt: d.attempt, Age: d.age(), Deferrals: d.past.deferrals, Blocks: d.past.blocks, Jitter: rand.Float64(),
		LeaseLost: d.leased() && d.claim.lease.Lost(), Cancelled: d.cancelled(), Expired: d.expired(), ShuttingDown: d.shuttingDown(),
		InterruptedBefore: d.sub == nil && d.past.interrupted,
		CanHold:           d.canHold() && d.leased(), Stored: d.Replay != nil || d.Held != nil, TransportDelays: d.delays(),
	}
}

// failedAttempt is counted by the claim, where there is one, and otherwise in memory.
func (d *Delivery) failedAttempt() int {
	if d.leased() {
		return d.claim.lease.Record.Attempts
	}
	return d.past.attempts + 1
}

// usedAttempt is 0 for a delivery that never got as far as the handler or its claim.
func (d *Delivery) usedAttempt(stop decide.Stop) int {
	switch {
	case d.claim == nil && stop.Source != decide.Handler:
		return 0
	case stop.Source == decide.Admission:
		return max(0, d.attempt-1)
	}
	return d.attempt
}

// succeed settles a message that is done, a duplicate, ignored or in the inbox.
func (d *Delivery) succeed(outputs []*message.Message) Decision {
	d.handOver(outputs)
	if len(outputs) > 0 && d.concluded == "" {
		d.expectPublishing()
	} else {
		d.forget()
	}
	event := verdict.Event{Outcome: verdict.Done, Attempt: d.attempt}
	if d.concluded != "" {
		event.Outcome = d.concluded
	}
	result := letter.Result{Outcome: event.Outcome}
	switch {
	case d.OwesOutputs():
		result = letter.Result{Outcome: verdict.Done, Detail: "its outputs were published"}
	case d.why.Undone && d.Replay != nil: // A letter goes only if its action is done.
		result = letter.Result{Outcome: verdict.Rejected, Reason: d.Replay.Head.Reason, Detail: "another letter of the same action was just rejected again"}
	case event.Outcome == verdict.Held: // An entry that it came from has been replaced.
		event.Reason, event.Detail, result.Outcome = d.why.Reason, d.why.Detail, verdict.Duplicate
	case event.Outcome == verdict.Ignored:
		event.Reason, event.Detail, event.Attempt = d.why.Reason, d.why.Detail, 0
	}
	if stored := d.stored(); stored != nil {
		stored.Result = result
	}
	d.report(event)
	return Decision{Outputs: outputs, Confirm: d.confirm}
}

// retry settles a message that is to be tried again. Where no claim keeps its backoff and its attempts, the memory does.
func (d *Delivery) retry(stop decide.Stop) Decision {
	inStore, ran := d.leased(), stop.Source == decide.Handler
	d.keepTurn(stop)
	_ = d.endLease(stop) // Failing that, the lease runs out, or this process takes it over.
	event := verdict.Event{Outcome: verdict.Retry, Reason: stop.Reason, Detail: stop.Detail, Attempt: d.usedAttempt(stop), Delay: stop.Delay, Err: stop.Err}
	if d.park(stop) {
		event.Outcome = verdict.Held
		d.report(event)
		return Decision{Confirm: d.confirm}
	}
	if stop.Kind != decide.Fail || !inStore {
		d.remember(func(h *history) {
			switch h.ran = h.ran || ran; stop.Kind {
			case decide.Fail:
				h.attempts++
			case decide.Defer:
				h.deferrals++
			default:
				h.blocks++
				h.interrupted = h.interrupted || (ran && stop.Reason == verdict.Interrupted)
			}
			if stop.Kind != decide.Block && !inStore && d.Held == nil {
				h.notBefore = time.Now().Add(stop.Delay)
			}
		})
	}
	d.report(event)
	if d.givesWay(stop) {
		d.Replay.Result = letter.Result{Outcome: verdict.Rejected, Reason: d.Replay.Head.Reason, Detail: stop.Detail + ", and may be waiting for room for its own letter"}
		return Decision{Confirm: d.confirm}
	}
	return Decision{Retry: &verdict.Deferral{Reason: stop.Reason, Detail: stop.Detail, Delay: stop.Delay, Err: stop.Err}, InHand: stop.InHand, Confirm: d.confirm}
}
