package simulation_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

var errStore = errors.New("the store did not answer")

// fault is what befalls a store call.
type fault int

const (
	works fault = iota
	// dies is the worker's death before the call.
	dies
	// losesReply applies the call, and returns an error.
	losesReply
	fails
	// stalls delays the call or its reply, by up to several leases.
	stalls
	// arrivesLate returns an error, and applies the call afterwards.
	arrivesLate
	outageBegins
)

// fuse is a fault that waits for its call.
type fuse struct {
	fault fault
	// call is empty for any.
	call        string
	skip, times int
}

// armed returns an event that aims a fault at coming store calls.
func armed(f fault) func(*world, dice) {
	return func(w *world, d dice) {
		next := &fuse{fault: f, skip: d.IntN(12), times: 1}
		if d.percent(70) {
			next.call, next.skip = oneOf(d, storeCalls...), d.IntN(2)
		}
		if f != outageBegins {
			next.times = oneOf(d, 1, 1, 2, 4)
		}
		w.store.fuses = append(w.store.fuses, next)
	}
}

// faultAt returns the fault of a call. Those that are aimed at any call pass over polls, which would use them all up.
func (w *world) faultAt(call string) fault {
	for i, f := range w.store.fuses {
		if w.calm || (f.call != call && (f.call != "" || slices.Contains([]string{"Take", "Tally", "Flow", "Backlog", "Board"}, call))) {
			continue
		}
		if f.skip--; f.skip >= 0 {
			continue
		}
		if f.times--; f.times == 0 {
			w.store.fuses = slices.Delete(w.store.fuses, i, i+1)
		}
		return f.fault
	}
	return works
}

func drawOutage(d dice) span {
	return span{time.Now(), time.Now().Add(d.around(time.Second, 20*time.Second, 5*time.Minute, 2*time.Hour))}
}

func (w *world) cutStore(d dice) {
	if time.Now().Before(w.store.cut.to) {
		return
	}
	w.store.cut = drawOutage(d)
	w.stir(0)
	w.outages = append(w.outages, w.store.cut)
	w.note(nil, "the store is down for %s", time.Until(w.store.cut.to).Round(time.Millisecond))
}

// loseAdvance has the store answer the next move of a key and then lose it, as a failover can.
func (w *world) loseAdvance(dice) { w.store.losesAdvance = true }

func (w *world) cutWorker(d dice) { oneOf(d, w.workers...).cut = drawOutage(d) }

// ask makes a call, with the world's lock, as far as the faults let it.
func ask[T any](ctx context.Context, c *connection, name string, call func() (T, error)) (T, error) {
	var none T
	before, after, f := c.prepare(name)
	if f == arrivesLate {
		c.w.after(after, func() { _, _ = call() })
	}
	if !c.wait(ctx, before) || f == fails || f == arrivesLate {
		return none, c.failure()
	}
	reply, err := none, errStore
	c.w.locked(func() {
		if c.process().Err() == nil {
			reply, err = call()
		}
		if f == losesReply {
			c.loseReply(name)
		}
	})
	if !c.wait(ctx, after) || f == losesReply {
		return none, c.failure()
	}
	return reply, err
}

// prepare returns how long a call takes to reach the store and to come back, and its fault.
func (c *connection) prepare(name string) (before, after time.Duration, f fault) {
	w := c.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.process().Err() != nil {
		return 0, 0, fails
	}
	// Uneven latencies make calls overtake each other.
	before = w.luck.around(200*time.Microsecond, time.Millisecond, 5*time.Millisecond)
	if c.outage() == (span{}) {
		f = w.faultAt(name)
	}
	switch f {
	case dies:
		if f = fails; c.wk != nil {
			c.wk.leave("dies before " + name)
		}
	case fails:
		c.trouble("has a %s fail", name)
	case stalls:
		if stall := w.luck.around(time.Second, 20*time.Second, 90*time.Second); w.luck.percent(50) {
			before = stall
		} else {
			after = stall
		}
		c.trouble("stalls in %s for %s", name, (before + after).Round(time.Millisecond))
	case arrivesLate:
		after = w.luck.around(10*time.Millisecond, 200*time.Millisecond, 3*time.Second, 40*time.Second)
		c.trouble("gives up on a %s that arrives %s later", name, after.Round(time.Millisecond))
		if name == "Claim" {
			w.lateClaims = append(w.lateClaims, c.deliveries()...)
		}
	case outageBegins:
		w.cutStore(w.luck)
	}
	if cut := c.outage(); cut != (span{}) {
		c.trouble("cannot reach the store")
		// Calls take longer to fail as an outage goes on, so that hours of it cost little.
		return before + min(time.Since(cut.from)/4, 3*time.Minute, time.Until(cut.to)), 0, fails
	}
	return before, after, f
}

func (c *connection) outage() span { return c.w.outageFor(c.wk) }

// outageFor returns the outage that a worker, or for nil the operator, is in, or the zero span.
func (w *world) outageFor(wk *worker) span {
	switch now := time.Now(); {
	case now.Before(w.store.cut.to):
		return w.store.cut
	case wk != nil && now.Before(wk.cut.to):
		return wk.cut
	}
	return span{}
}

func (c *connection) trouble(format string, args ...any) {
	if c.wk != nil {
		c.wk.trouble(format, args...)
	}
}

func (c *connection) loseReply(name string) {
	for _, d := range c.deliveries() {
		d.lostReply = true
		c.w.note(d.action, "%s, with %s in hand, loses the reply to %s", c.wk.name, d.envelope, name)
	}
}

// deliveries returns those that a call may be for.
func (c *connection) deliveries() []*delivery {
	if c.wk == nil {
		return nil
	}
	return slices.Collect(maps.Keys(c.wk.inHand))
}

func (c *connection) process() context.Context {
	if c.wk == nil {
		return c.w.over
	}
	return c.wk.alive
}

func (c *connection) failure() error {
	if c.process().Err() != nil {
		return backend.ErrClosed
	}
	return errStore
}

// wait reports false if the call was cancelled, or its process ended.
func (c *connection) wait(ctx context.Context, length time.Duration) bool {
	if length > 0 {
		timer := time.NewTimer(length)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
			return false
		case <-c.process().Done():
		}
	}
	return c.process().Err() == nil
}
