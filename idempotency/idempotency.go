// Package idempotency runs an action once, however often it is asked for.
//
// An action is claimed in a [Store] under a lease that is renewed while it runs, and recorded as done only after it
// has succeeded. So a failure can be tried again, a dead worker's claim runs out, and a copy that comes meanwhile is
// told to wait. The action repeats only if it fails, dies or loses its lease after its effect, or the store loses the
// record; pass [KeyFrom] downstream for those cases.
package idempotency

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/intent"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/verdict"
)

// Store keeps claims. The stores under millguard's store folder implement it; other packages cannot.
type Store interface{ backend.Provider }

// KeyFrom returns the idempotency key of the action that is running in ctx. It has the form of a UUID, and is the
// same on every attempt and every worker and in every release. It is there when a guard has a verifier or a store.
func KeyFrom(ctx context.Context) (string, bool) {
	key, ok := lease.KeyFrom(ctx)
	if !ok {
		return "", false
	}
	return lease.Downstream(key), true
}

// Action names one action for [Do].
type Action struct {
	// Name is the kind of action. It plays the part of a guard's name.
	Name string
	// ID is the producer's ID for it.
	ID string
	// Content is what the ID stands for. The same ID with other content is a conflict.
	Content []byte
}

// Do runs fn unless the action is already done. It is for code that has no Watermill handler, and uses a guard's
// default lease and retention; when to try again, and how often, is up to the caller.
//
// The outcome is Done or Duplicate with a nil error; Rejected with a [verdict.Rejection] for a missing or conflicting
// ID; or Retry, with fn's own error or with a [verdict.Deferral] while another copy runs or the store is down. Once fn
// has succeeded, Do waits for a store that is down until ctx ends.
//
// Do commits its own record. Inside a guarded handler, fn therefore has no part in the handler's transaction, which could
// roll its writes back after Do has called them done.
//
// There, the signed ID of a message that fn publishes comes from the action, and is the same whichever other actions
// are skipped as done. If several run at once, each must publish with the context that its fn is given.
func Do(ctx context.Context, store Store, action Action, fn func(context.Context) error) (verdict.Outcome, error) {
	claims, err := backend.Of(store)
	if err = errors.Join(err, backend.CheckGuardName(action.Name)); err != nil {
		return "", fmt.Errorf("idempotency: %w", err)
	}
	if action.ID == "" {
		return verdict.Rejected, &verdict.Rejection{Reason: verdict.MissingID, Detail: "the action has no ID"}
	}
	req := backend.Request{
		Guard:       action.Name,
		Key:         lease.KeyOf(action.Name, "", action.ID),
		Fingerprint: lease.Action{Payload: action.Content}.Fingerprint(),
		Owner:       lease.NewOwner(),
		FirstSeen:   time.Now(),
		WillRun:     true,
		Lease:       lease.DefaultDuration,
		Retention:   lease.DefaultRetention,
	}
	own, leave := intent.Nest(context.WithValue(ctx, ctxkey.Tx, nil), req.Key[:])
	defer leave()
	defer backend.HoldOffTx(ctx, claims)()
	leased, cancel := context.WithCancelCause(lease.WithKey(own, req.Key))
	defer cancel(nil)
	held, rec, err := lease.Take(ctx, claims, req, func() { cancel(lease.ErrLost) })
	if err != nil {
		return verdict.Retry, unavailable(err)
	}
	if held == nil {
		return refused(decide.Unclaimed(rec, req))
	}
	defer held.Abandon()
	if rec.State.HasOutputs() {
		// A guard of the same name did it, and the outputs are that guard's to publish.
		_, _ = held.Write(context.WithoutCancel(ctx), decide.Open(held.Record, 0, true)) // Failing that, the lease runs out.
		return verdict.Duplicate, nil
	}
	if err := fn(leased); err != nil {
		_, _ = held.Write(context.WithoutCancel(ctx), decide.Open(held.Record, 0, false)) // Failing that, the lease runs out.
		return verdict.Retry, err
	}
	return complete(ctx, held)
}

func refused(stop decide.Stop) (verdict.Outcome, error) {
	if stop.Kind == decide.Duplicate {
		return verdict.Duplicate, nil
	}
	return stop.Kind.Outcome(), stop.Verdict()
}

func complete(ctx context.Context, held *lease.Lease) (verdict.Outcome, error) {
	var written bool
	err := backend.Retry(ctx, backoff.Owner, func(ctx context.Context) (err error) {
		if written, err = held.Write(context.WithoutCancel(ctx), held.In(backend.Done)); written {
			return nil
		}
		return err
	})
	switch {
	case err != nil:
		return verdict.Retry, unavailable(err)
	case !written:
		return verdict.Retry, &verdict.Deferral{Reason: verdict.LeaseLost, Detail: "another worker took the claim"}
	}
	return verdict.Done, nil
}

func unavailable(err error) error {
	return &verdict.Deferral{Reason: verdict.StoreUnavailable, Detail: "the store did not answer", Err: err}
}
