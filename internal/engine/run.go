package engine

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/failure"
	"github.com/millguard/millguard/verdict"
)

// attempt is one run under a claim. It is in the handler's context.
type attempt struct {
	owner string
	// failed says that the handler itself failed, whatever the middleware around it made of that.
	failed atomic.Bool
}

// OwnerFrom returns the name under which the running handler holds its claim, or "".
func OwnerFrom(ctx context.Context) string {
	if a, ok := ctx.Value(ctxkey.Attempt).(*attempt); ok {
		return a.owner
	}
	return ""
}

// Watch goes right around a handler and notes its failure, so that a Retry middleware inside the guard cannot commit two
// runs' writes in one transaction.
func Watch(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (outputs []*message.Message, err error) {
		a, _ := msg.Context().Value(ctxkey.Attempt).(*attempt)
		returned := false
		defer func() {
			if a != nil && (err != nil || !returned) {
				a.failed.Store(true)
			}
		}()
		outputs, err = h(msg)
		returned = true
		return outputs, err
	}
}

// run does the work, in the store's transaction if it has them, and records a success.
func (c *claim) run(ctx context.Context, do work) ([]*message.Message, error) {
	d, a, began := c.d, &attempt{owner: c.req.Owner}, c.d.Now()
	ranBefore := c.lease.Record.RanBefore
	if d.behind && !ranBefore {
		defer d.e.Flow.Behind()()
	}
	if backend.HasOneWriter(c.Store) { // Otherwise this is left until there are outputs, when the transaction is open.
		if err := d.register(untilCancelled); err != nil {
			return nil, err
		}
	}
	var tx backend.Tx
	if store, ok := c.Store.(backend.Transactor); ok {
		ctx, tx = store.Begin(ctx)
	}
	rollback := func() (excuse error) {
		if tx == nil {
			return nil
		}
		return tx.Rollback(context.WithoutCancel(ctx))
	}
	returned := false
	defer func() {
		if !returned { // The handler ended its goroutine.
			_ = rollback()
		}
	}()
	outputs, err := do(context.WithValue(ctx, ctxkey.Attempt, a))
	returned = true
	if c.lease.Lost() { // Its renewals got no answer.
		d.e.outages.Since(began)
		d.waited += d.Now().Sub(began)
	}
	if err == nil && tx != nil && a.failed.Load() && tx.Used() {
		err = &failure.Error{What: "the handler failed in its transaction, and a middleware inside the guard hid that; remove it"}
	}
	var rec backend.Record
	if err == nil {
		rec, err = c.success(outputs)
	}
	switch {
	case err != nil:
		if excuse := rollback(); excuse != nil && d.stopOf(err).Kind != decide.Reject && ctx.Err() == nil {
			stop := brokenOff(excuse.Error(), err)
			if errors.Is(excuse, backend.ErrNoConnection) {
				stop.Kind = decide.Block
			}
			err = d.Stop(stop)
		}
		return nil, err
	case tx != nil && tx.Used():
		if owed, err := c.commit(ctx, tx, rec); err != nil {
			return owed, err
		}
	default:
		_ = rollback()
		err = c.record(rec)
	}
	if err != nil {
		return nil, err
	}
	d.concluded = verdict.Done
	c.passed(ranBefore)
	return outputs, nil
}

// record writes a success, and then moves the message's sequence on.
func (c *claim) record(rec backend.Record) error {
	held := c.lease
	err := c.d.write(held, rec)
	if err != nil || !rec.State.Leased() {
		c.lease = nil
	}
	if err != nil {
		return err
	}
	return c.passTurn(held.Record.Known)
}

// commit is record for a handler that wrote in the store's transaction. It can be tried only once, and returns
// outputs only if it has had to read them back.
func (c *claim) commit(ctx context.Context, tx backend.Tx, rec backend.Record) ([]*message.Message, error) {
	d, known := c.d, c.lease.Record.Known
	var waiters []backend.Waiter
	written, err := askStore(d, once, func(context.Context) (bool, error) {
		return c.lease.WriteThrough(context.WithoutCancel(ctx), rec, func(ctx context.Context, w backend.Write) (ok bool, err error) {
			ok, waiters, err = tx.Commit(ctx, w, c.turn)
			return ok, err
		})
	})
	switch {
	case errors.Is(err, backend.ErrAborted):
		return nil, errors.Join(&failure.Error{What: backend.ErrAborted.Error()}, err)
	case err != nil:
		return c.readBack(err)
	case !written:
		return nil, d.leaseLost()
	case !rec.State.Leased():
		c.lease = nil
	}
	if c.turn == nil {
		return nil, c.passTurn(known)
	}
	return nil, c.wake(append(waiters, c.heldCopies(known)...))
}

// readBack finds out what became of a commit, before anything is written over it. It takes the claim over under a new
// name, so that a commit which is still on its way is refused.
func (c *claim) readBack(cause error) ([]*message.Message, error) {
	d, stop := c.d, brokenOff("the store did not say whether the handler's transaction committed", cause)
	d.report(verdict.Event{Outcome: verdict.Retry, Reason: stop.Reason, Detail: stop.Detail, Attempt: d.attempt, Err: cause})
	c.lease, d.past.unconfirmedOwner = nil, c.req.Owner
	return (&claim{Claims: c.Claims, d: d, admitted: true}).take(d.Stop(stop), nil)
}

// brokenOff uses no attempt. It still ends at the maximum retry age, since a handler can break its own connection every
// time; a real outage is waited out at the next call, which does not count toward that age.
func brokenOff(detail string, err error) decide.Stop {
	return decide.Stop{Kind: decide.Defer, Source: decide.Claim, Reason: verdict.StoreUnavailable, Detail: detail, Err: err}
}
