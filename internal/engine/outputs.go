package engine

import (
	"context"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/intent"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

var duplicate = decide.Stop{Kind: decide.Duplicate, Source: decide.Claim}

// adopt readies a handler's outputs for the router, which publishes them after every stage has returned: they lose
// the handler's cancellation, which has happened by then, and the entries that were the input's alone. They carry the
// originator on, and are signed with IDs derived from the incoming one. Adopting them again changes nothing.
func (d *Delivery) adopt(outputs []*message.Message) {
	for i, output := range outputs {
		output.Metadata = d.Input.ShedReturned(output, d.e.Name+"/"+message.HandlerNameFromCtx(d.Transport)+"/"+strconv.Itoa(i))
		ctx := keepDelay(context.WithoutCancel(output.Context()))
		if d.Token != nil {
			ctx = d.Token.Context(ctx)
		}
		output.SetContext(ctx)
	}
	if len(outputs) > 0 && d.Token != nil && d.e.Name != "" {
		key := d.Key()
		intent.Place(outputs, key[:])
	}
}

// keepDelay puts the delay in an output's context into its intent, which is stored, and back again.
func keepDelay(ctx context.Context) context.Context {
	in := intent.From(ctx)
	until, _ := wire.DelayedUntil(wire.DelayIn(ctx)) // One that cannot be read is refused when it is published.
	switch {
	case until.Equal(in.Delay):
		return ctx
	case in.Delay.IsZero():
		in.Delay = until
		return intent.With(ctx, in)
	}
	return delay.WithContext(ctx, delay.Until(in.Delay))
}

// success returns the record of a handler's success. Outputs are stored with it, and the lease is kept until the router
// has published them.
func (c *claim) success(outputs []*message.Message) (rec backend.Record, err error) {
	if len(outputs) == 0 {
		return c.lease.In(backend.Done), nil
	}
	d, subject := c.d, ""
	d.adopt(outputs) // So that what their IDs derive from is stored with them.
	if d.Token != nil {
		subject = d.Token.Originator().Subject()
	}
	rec = c.lease.In(backend.Publishing)
	if rec.Outputs, err = d.e.custody.PackOutputs(c.req.Key, letter.Capture(d.Original), subject, letter.CaptureOutputs(outputs)); err != nil {
		return rec, &verdict.Rejection{Reason: verdict.HandlerRejected, Detail: "the handler's outputs cannot be stored", Err: err}
	}
	rec.Attempts = 1               // From here on the count is of tries to publish.
	_ = d.register(untilAbandoned) // Failing that, the write fails too, or should still be tried.
	return rec, nil
}

// owed returns the outputs of a handler that is done, which the router could not publish.
func (d *Delivery) owed() ([]letter.Message, error) {
	switch {
	case d.OwesOutputs():
		return d.Replay.Body.Outputs, nil
	case !d.leased() || !d.claim.lease.Record.State.HasOutputs():
		return nil, nil
	}
	stored, err := letter.UnpackOutputs(d.e.custody.Keys, d.claim.req.Key, d.claim.lease.Record.Outputs)
	if err != nil {
		return nil, d.unfit("the stored outputs", err)
	}
	return stored.Messages, nil
}

// republish returns the outputs that the claim holds.
func (c *claim) republish() ([]*message.Message, error) {
	outputs, err := c.d.owed()
	if err == nil {
		err = c.passTurn(true)
	}
	if err != nil {
		return nil, err
	}
	return letter.RestoreAll(c.d.Message.Context(), outputs), c.d.Stop(duplicate)
}

// replayOutputs returns the outputs that a released letter holds. No claim is needed, and the release counts the tries.
func (d *Delivery) replayOutputs() ([]*message.Message, error) {
	if d.Replay.Takes > d.e.retries.MaxAttempts {
		return nil, d.Stop(d.e.retries.Exhausted(decide.Claim, true))
	}
	return letter.RestoreAll(d.Message.Context(), d.Replay.Body.Outputs), d.Stop(duplicate)
}

// handOver gives the outputs to the router, and the lease that keeps them to the confirmation that ends it.
func (d *Delivery) handOver(outputs []*message.Message) {
	d.adopt(outputs)
	if !d.leased() {
		return
	}
	held := d.claim.lease
	if !held.Record.State.HasOutputs() { // A middleware between the stages has hidden a stop.
		_ = d.endLease(decide.Stop{Kind: decide.Fail}) // Failing that, the lease runs out.
		return
	}
	d.claim.lease = nil
	d.confirm = func(published bool) {
		rec := held.In(backend.Done)
		if !published {
			rec = decide.Open(held.Record, d.e.retries.Backoff.After(rec.Attempts), d.sub != nil && d.shuttingDown())
			d.report(verdict.Event{
				Outcome: verdict.Retry, Reason: verdict.PublishFailed, Delay: rec.Wait,
				Detail: "the handler is done, and its outputs will be published again",
			})
		}
		_ = d.write(held, rec) // Failing that, the lease runs out with the outputs still stored, and a later copy publishes them.
	}
}

// expectPublishing covers outputs that no store keeps. If the router cannot publish them the handler has to run again,
// so the run counts as a failed attempt until the message is acked.
func (d *Delivery) expectPublishing() {
	wait, key, observed := d.e.retries.Backoff.After(d.attempt), d.e.memory.key(d.Original), d.confirm
	d.remember(func(h *history) { h.attempts, h.ran, h.notBefore = h.attempts+1, true, time.Now().Add(wait) })
	d.confirm = func(published bool) {
		if published {
			d.e.memory.drop(key)
		} else {
			d.report(verdict.Event{
				Outcome: verdict.Retry, Reason: verdict.PublishFailed, Attempt: d.attempt, Delay: wait,
				Detail: "the outputs were not published, and with no store the handler will run again",
			})
		}
		if observed != nil {
			observed(published)
		}
	}
}
