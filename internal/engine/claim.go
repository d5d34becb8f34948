package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/order"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/verdict"
)

// ShortestLease is the least that a lease can be set to.
const ShortestLease = 100 * time.Millisecond

// refusedRetention is how long the claim of a message that its rate has refused is kept, for requests that arrive late.
const refusedRetention = 10 * time.Minute

// Claims is how a guard runs each action once: a checked middleware.DeduplicatorConfig.
type Claims struct {
	Name  string
	Store backend.Backend
	// ID is where the ID is, in parts. A verified message goes by its token's unless SourcesSigned.
	ID                     []*locate.Spec
	SourcesSigned, ByValue bool
	Lease, Retention       time.Duration
	Limits                 []ratelimit.Limit
	Order                  *order.Rules
}

// claim is one delivery's dealings with the record of its action.
type claim struct {
	*Claims
	d   *Delivery
	req backend.Request
	// ignore is set for a message that does not run, and is claimed so that its number is counted.
	ignore error
	// lease is nil unless the delivery has it, and turn unless it has its key's turn.
	lease *lease.Lease
	turn  *backend.Turn
	// carried is what the store did of the admission when it gave the claim.
	carried backend.Admitted
	// admitted says that nothing of the guard's stands before the handler any more.
	admitted bool
	// freeProbe says that it runs as the breaker's probe, and that a failure uses no attempt.
	freeProbe bool
	// early is how it stood in its sequence, if it did not get the turn.
	early decide.Queueing
	// over is whom the rate limit counts that the message is over, if any.
	over ratelimit.Sender
}

// work is what runs under a claim.
type work func(context.Context) ([]*message.Message, error)

// Run is the stage that runs next under the message's claim.
func (x *Claims) Run(d *Delivery, next message.HandlerFunc) ([]*message.Message, error) {
	if d.Message.Context().Value(ctxkey.Attempt) != nil {
		// This stage is inside another of its kind, and needs a delivery of its own.
		inner := bare(Config{}).begin(d.Message)
		if inner.Token = d.Token; d.Token != nil {
			inner.Message.SetContext(d.Token.Context(inner.Message.Context()))
		}
		return Step(x.Run).alone(inner, next)
	}
	if d.OwesOutputs() {
		return d.conclude(d.replayOutputs())
	}
	if err := x.unlessSameAction(d); err != nil {
		return nil, err
	}
	if d.Intake() {
		return d.conclude(nil, (&claim{Claims: x, d: d}).enqueue())
	}
	if err := d.awaitLane(); err != nil {
		return nil, err
	}
	return d.conclude(d.e.deduplicate(&claim{Claims: x, d: d}, func(ctx context.Context) ([]*message.Message, error) { return d.Call(ctx, next) }))
}

// Ignore acks a message without running it. It still takes its turn, so that it leaves no gap in its sequence, and
// publishes any outputs that it owes from when it was not ignored. x may be nil.
func (x *Claims) Ignore(d *Delivery, why error) ([]*message.Message, error) {
	if x != nil && x.place(d).Seq > 0 && !x.Order.Latest {
		return d.conclude(d.e.deduplicate(&claim{Claims: x, d: d, ignore: why}, func(context.Context) ([]*message.Message, error) { return nil, nil }))
	}
	// This is the name that Watermill's router gives the publisher of a handler that can have no outputs.
	if x != nil && d.Mode(verdict.CheckDeduplication).Enforced && message.PublisherNameFromCtx(d.Transport) != "message.disabledPublisher" {
		return d.conclude(x.reconcile(d, why))
	}
	return d.conclude(nil, why)
}

// reconcile holds a check's refusal against the store. A policy may well refuse a message that has already run, because
// it ran: that is a duplicate, and its outputs may still be owed. And a message that has to wait needs a record, so that
// every worker knows that it was seen in time.
func (x *Claims) reconcile(d *Delivery, refusal error) ([]*message.Message, error) {
	stop := d.stopOf(refusal)
	if stop.Source != decide.Check || stop.Kind == decide.Block || stop.Kind == decide.Schedule || d.OwesOutputs() {
		return nil, refusal
	}
	if stop.Kind != decide.Defer || d.Replay != nil {
		rec, err := x.Look(d)
		if err != nil {
			return nil, err
		}
		if !decide.Overrules(rec, stop, d.Replay != nil) {
			return nil, refusal
		}
	}
	return (&claim{Claims: x, d: d}).take(refusal, nil)
}

// Look reads the record of this very action. One that has no ID, or whose ID stands for another action, has none.
func (x *Claims) Look(d *Delivery) (rec backend.Record, err error) {
	if d.looked != nil {
		return *d.looked, nil
	}
	if req, unnamed := x.request(d, d.Token); unnamed == nil {
		rec, err = askStore(d, untilCancelled, func(ctx context.Context) (backend.Record, error) { return x.Store.Look(ctx, req.Key) })
		if err != nil {
			return rec, err
		}
		if rec.Fingerprint != req.Fingerprint && !x.wasNamed(d, rec.Fingerprint, d.Token) {
			rec = backend.Record{}
		}
	}
	d.looked = &rec
	return rec, nil
}

// Duplicate returns the stop of a copy of an action whose record is settled.
func (x *Claims) Duplicate(d *Delivery, rec backend.Record) error {
	c := &claim{Claims: x, d: d}
	c.req, _ = x.request(d, d.Token) // It has a record, and so an ID.
	c.req.Fingerprint = rec.Fingerprint
	return c.unclaimed(rec)
}

// unclaimed returns the stop of a message whose claim is not free. The worker of one that is done may have died before it
// moved the key on.
func (c *claim) unclaimed(rec backend.Record) error {
	stop := decide.Unclaimed(rec, c.req)
	if stop.Kind == decide.Duplicate && !stop.Undone {
		if err := c.passTurn(true); err != nil {
			return err
		}
	}
	return c.d.Stop(stop)
}

// enforce does the work under the claim. A Retry middleware between the stages comes back with the last one still leased.
func (c *claim) enforce(do work) ([]*message.Message, error) {
	if err := c.d.endLease(decide.Stop{Kind: decide.Fail}); err != nil {
		return nil, err
	}
	c.d.concluded, c.d.why = "", decide.Stop{}
	return c.take(nil, do)
}

// take asks for the claim, and does the work unless there is a refusal. It leaves any lease for the delivery to end.
func (c *claim) take(refusal error, do work) ([]*message.Message, error) {
	d := c.d
	if err := c.prepare(refusal); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(lease.WithKey(transportTx{d.Message.Context(), d.e, nil}, c.req.Key))
	defer cancel(nil)
	if ctx.Err() != nil {
		return nil, d.Cancelled(ctx)
	}
	lost := func() { cancel(lease.ErrLost) }
	// A first sight vouches for later copies, so it takes a copy from the broker that is fresh and is not being rejected.
	vouches := d.Replay == nil && c.ignore == nil && (refusal == nil || d.stopOf(refusal).Kind == decide.Defer)
	d.claim, d.looked, d.past.unconfirmedOwner = c, nil, c.req.Owner
	tries := 0
	rec, err := askStore(d, untilCancelled, func(ctx context.Context) (rec backend.Record, err error) {
		if tries++; tries > 1 {
			if err := c.yield(ctx); err != nil {
				return rec, err
			}
		}
		if vouches {
			c.req.FirstSeen = d.Now()
		}
		c.lease, rec, err = c.ask(ctx, &c.req, d.Token, lost)
		return rec, err
	})
	if err != nil {
		return nil, err
	}
	if d.past.unconfirmedOwner = ""; c.lease == nil {
		return nil, c.unclaimed(rec)
	}
	c.carried = rec.Admitted
	if err := c.spareHeld(); err != nil {
		return nil, err
	}
	if d.Replay == nil && !rec.FirstSeen.IsZero() {
		d.retried = rec.FirstSeen
	}
	if c.req.WillRun || rec.State.HasOutputs() {
		d.attempt = rec.Attempts
	}
	switch limit := d.e.retries.MaxAttempts; {
	case limit > 0 && rec.Attempts > limit:
		d.attempt = limit
		return nil, d.Stop(d.e.retries.Exhausted(decide.Claim, rec.State.HasOutputs()))
	case ctx.Err() != nil:
		return nil, d.Cancelled(ctx)
	case rec.State.HasOutputs():
		return c.republish()
	case refusal != nil:
		return nil, refusal
	}
	if alias, has := c.alias(); has {
		return c.underAlias(alias, lost, func() ([]*message.Message, error) { return c.admit(ctx, do) })
	}
	return c.admit(ctx, do)
}

// prepare makes the request.
func (c *claim) prepare(refusal error) (err error) {
	d := c.d
	if c.req, err = c.request(d, d.Token); err != nil {
		return d.Refuse(decide.Claim, err)
	}
	c.req.Owner, c.req.Forgive, c.req.WillRun = lease.NewOwner(), d.past.unconfirmedOwner, refusal == nil
	if c.req.Admission = c.admission(); d.Replay == nil {
		return nil
	}
	// A claim that names a release turns the producer's copies away, which is right only for an action that was rejected.
	rec, err := c.Look(d)
	if rec.State == backend.Rejected || rec.Release != "" {
		c.req.Release = d.Replay.Release
	}
	return err
}

// yield comes before a claim after an outage. A lease that ran out meanwhile may well have a live owner, with a
// success to record or an attempt to give back, so that owner gets the time for two tries.
func (c *claim) yield(ctx context.Context) error {
	rec, err := c.Store.Look(ctx, c.req.Key)
	if err == nil && rec.State.Leased() && rec.Wait == 0 && rec.Owner != c.req.Owner {
		time.Sleep(2 * backoff.Owner.Max)
	}
	return err
}

// admit runs a claimed message if its sender's rate and its key's order let it.
func (c *claim) admit(ctx context.Context, do work) ([]*message.Message, error) {
	err := c.queue()
	if err == nil {
		err = c.ignore
	}
	switch {
	case err != nil && c.d.stopOf(err).Kind == decide.Ignore:
		if failed := c.record(c.lease.In(backend.Done)); failed != nil {
			return nil, failed
		}
		return nil, err
	case err != nil:
		return nil, err
	case ctx.Err() != nil:
		return nil, c.d.Cancelled(ctx)
	}
	if err := c.unlessSpared(); err != nil {
		return nil, err
	}
	if err := c.d.blockedSince(); err != nil {
		return nil, err
	}
	c.admitted = true
	return c.run(ctx, do)
}

func (d *Delivery) leased() bool { return d.claim != nil && d.claim.lease != nil }

var errLeaseLost = errors.New("another worker took the claim")

func (d *Delivery) leaseLost() error {
	return d.Stop(decide.Stop{Kind: decide.Block, Source: decide.Claim, Reason: verdict.LeaseLost, Detail: errLeaseLost.Error(), Err: errLeaseLost})
}

// write stores a claim's record, through an outage if need be. The outage moves its first sight on, for every worker.
func (d *Delivery) write(held *lease.Lease, rec backend.Record) error {
	written, err := askStore(d, untilAbandoned, func(ctx context.Context) (bool, error) {
		return held.Write(ctx, decide.Outlasting(rec, d.waited, d.Now()))
	})
	if err == nil && !written {
		return d.leaseLost()
	}
	return err
}

// endLease writes the record that stop leaves, if the delivery has a lease, and lets go of it whatever comes of that.
func (d *Delivery) endLease(stop decide.Stop) error {
	if !d.leased() {
		return nil
	}
	c := d.claim
	held, rec := c.lease, decide.ClaimAfter(c.lease.Record, stop, c.admitted)
	c.lease = nil
	if rec.State == backend.Rejected && d.Replay != nil { // So that the same release does not open it again.
		rec.Release = d.Replay.Release
	}
	// The retry age starts when a hold ends. A copy neither brings that forward nor, by being refused, makes the held one stale.
	if due := d.Now().Add(stop.Delay); stop.Kind == decide.Hold && c.ignore == nil && due.After(rec.FirstSeen) {
		rec.FirstSeen = due
	} else if d.Held == nil && held.Record.FirstSeen.After(d.Now()) {
		rec.FirstSeen = held.Record.FirstSeen
	}
	// No limit bounds the messages that are over one, and the claim of a new one says nothing that a later copy needs.
	if stop.Kind == decide.Reject && stop.Reason == verdict.RateLimited && !rec.Known && d.stored() == nil {
		held.KeepAtMost(refusedRetention)
	}
	err := d.write(held, rec)
	if errors.Is(err, errLeaseLost) {
		return nil
	}
	if err != nil && stop.Kind != decide.Fail {
		d.past.unconfirmedOwner = rec.Owner
	}
	return err
}

// abandon lets a lease run out, since the goroutine that should have ended it is gone.
func (d *Delivery) abandon() {
	if d.leased() {
		d.claim.lease.Abandon()
	}
}
