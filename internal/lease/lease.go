// Package lease takes a claim in a store and keeps it alive until it is ended.
package lease

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// The defaults.
const (
	DefaultDuration  = 30 * time.Second
	DefaultRetention = 15 * 24 * time.Hour
)

// ErrLost is the cause with which a lost lease cancels a handler's context.
var ErrLost = errors.New("millguard: the lease on the message's claim was lost")

// Lease is a claim that this process holds. One goroutine at a time may call its methods.
type Lease struct {
	store backend.Claims
	req   backend.Request
	// Record is the claim as it was last written.
	Record backend.Record

	onLost func()
	lost   atomic.Bool
	// timer is set while the lease is kept alive, and renewing hands over what ends the renewals once they have begun.
	timer    *time.Timer
	renewing chan func()
}

// Take asks for a claim. It returns the lease if it got one, and the record in any case. onLost is called, once, if
// the lease runs out or another owner takes it.
func Take(ctx context.Context, store backend.Claims, req backend.Request, onLost func()) (*Lease, backend.Record, error) {
	asked := time.Now()
	rec, err := store.Claim(ctx, req)
	if err != nil || !rec.State.Leased() || rec.Owner != req.Owner {
		return nil, rec, err
	}
	l := &Lease{store: store, req: req, Record: rec, onLost: onLost, renewing: make(chan func(), 1)}
	l.keep(ctx, asked)
	return l, rec, nil
}

// Lost reports whether the lease ever ran out. The record can still be written if nobody took it meanwhile.
func (l *Lease) Lost() bool { return l.lost.Load() }

// Write stores rec, and reports whether this owner still held the claim. The lease is kept alive afterwards only if
// rec is leased. After an error Write may be called again.
func (l *Lease) Write(ctx context.Context, rec backend.Record) (bool, error) {
	return l.WriteThrough(ctx, rec, l.store.Write)
}

// KeepAtMost shortens the retention of what is written from now on. It ends the renewals, so a Write must follow.
func (l *Lease) KeepAtMost(retention time.Duration) {
	l.Abandon()
	l.req.Retention = min(l.req.Retention, retention)
}

// WriteThrough is Write by other means than the store's own method.
func (l *Lease) WriteThrough(ctx context.Context, rec backend.Record, write func(context.Context, backend.Write) (bool, error)) (bool, error) {
	l.Abandon()
	if rec.State.Leased() {
		rec.Wait = l.req.Lease
	}
	if rec.State == backend.Done {
		rec.Release = ""
	}
	if rec.State.Settled() {
		rec.FirstSeen, rec.Wait = time.Time{}, 0
	}
	if !rec.State.HasOutputs() {
		rec.Outputs = nil
	}
	asked := time.Now()
	held, err := write(ctx, l.write(rec, l.Record.State.HasOutputs()))
	if err != nil || !held {
		return false, err
	}
	l.Record = rec
	if rec.State.Leased() {
		l.keep(ctx, asked)
	}
	return true, nil
}

func (l *Lease) write(rec backend.Record, hadOutputs bool) backend.Write {
	return backend.Write{Guard: l.req.Guard, Key: l.req.Key, Record: rec, HadOutputs: hadOutputs, Retention: l.req.Retention}
}

// In returns the record in another state.
func (l *Lease) In(state backend.State) backend.Record {
	rec := l.Record
	rec.State = state
	return rec
}

// Abandon stops renewing, and leaves the lease to run out.
func (l *Lease) Abandon() {
	if l.timer != nil && !l.timer.Stop() {
		(<-l.renewing)()
	}
	l.timer = nil
}

// keep starts renewing. Most handlers end before the first renewal, and then it costs a timer and no goroutine.
func (l *Lease) keep(ctx context.Context, granted time.Time) {
	expiry := granted.Add(l.req.Lease)
	if !time.Now().Before(expiry) {
		l.lose()
	}
	l.timer = time.AfterFunc(time.Until(granted.Add(l.req.Lease/3)), func() {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		rec, ended := l.Record, make(chan struct{})
		defer close(ended)
		rec.Wait = l.req.Lease
		l.renewing <- func() {
			cancel()
			<-ended
		}
		l.renew(ctx, rec, expiry)
	})
}

// renew counts each lease from before it was asked for, so that it runs out here no later than in the store. It goes
// on after a lapse, because a handler that ignores its context is still running and should keep others out.
func (l *Lease) renew(ctx context.Context, rec backend.Record, expiry time.Time) {
	for {
		if !time.Now().Before(expiry) {
			l.lose()
		}
		asked := time.Now()
		call, cancel := context.WithTimeout(ctx, l.notPast(expiry, l.req.Lease/2))
		held, err := l.store.Write(call, l.write(rec, rec.State.HasOutputs()))
		cancel()
		pause := l.req.Lease / 10
		switch {
		case ctx.Err() != nil:
			return
		case err == nil && !held:
			l.lose()
			return
		case err == nil:
			expiry, pause = asked.Add(l.req.Lease), l.req.Lease/3
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(l.notPast(expiry, pause)):
		}
	}
}

// notPast shortens a wait so that the loss of the lease is noticed on time.
func (l *Lease) notPast(expiry time.Time, wait time.Duration) time.Duration {
	if l.Lost() {
		return wait
	}
	return min(wait, time.Until(expiry))
}

func (l *Lease) lose() {
	if !l.lost.Swap(true) {
		l.onLost()
	}
}
