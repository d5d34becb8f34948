package simulation_test

import (
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/flow"
)

// Flow is polled by a worker that has nothing in hand, and no stop to catch up with.
func (c *connection) Flow(ctx context.Context, guard string) ([]byte, time.Time, error) {
	type reading struct {
		value []byte
		now   time.Time
	}
	if guard != guardName { // It is only after the time.
		return c.Backend.Flow(ctx, guard)
	}
	_, hurried := ctx.Deadline()
	r, err := poll(ctx, c, pollName{"Flow", guard}, 12*time.Hour, func() (r reading, news bool, err error) {
		r.value, r.now, err = c.Backend.Flow(ctx, guard)
		if c.wk == nil || hurried {
			return r, true, err
		}
		if string(r.value) != c.lastFlow { // The worker and its alarm each see it before either naps.
			c.lastFlow, c.flowChanged = string(r.value), r.now
		}
		state := c.w.store.flow
		return r, len(c.wk.inHand) > 0 || r.now.Sub(c.flowChanged) < 5*time.Second || (!state.Paused() && state.CatchingUp(r.now)), err
	})
	return r.value, r.now, err
}

func (c *connection) SwapFlow(ctx context.Context, guard string, old, value, note []byte) (bool, error) {
	return ask(ctx, c, "SwapFlow", func() (bool, error) {
		defer c.w.readFlow()
		return c.Backend.SwapFlow(ctx, guard, old, value, note)
	})
}

// readFlow records the stops that have begun or ended since it was last called.
func (w *world) readFlow() {
	state, _, err := flow.Read(context.Background(), w.store.Backend, guardName)
	must(err)
	record := func(stops *[]*stop, was, is bool, begins, ends string) {
		if is && !was {
			*stops = append(*stops, &stop{from: w.note(nil, "%s", begins)})
		} else if was && !is {
			(*stops)[len(*stops)-1].to = w.note(nil, "%s", ends)
		}
	}
	record(&w.pauses, w.store.flow.Paused(), state.Paused(), "the guard is paused", "the pause ends")
	record(&w.openings, w.store.flow.Open(), state.Open(), "the breaker opens", "the breaker closes")
	w.store.flow = state
	w.stir(0)
}

// Backlog is polled by the sweep, which asks for no more than one.
func (c *connection) Backlog(ctx context.Context, shelf string, limit int) (backend.Backlog, error) {
	return poll(ctx, c, pollName{"Backlog", shelf}, 3*time.Hour, func() (backend.Backlog, bool, error) {
		backlog, err := c.Backend.Backlog(ctx, shelf, limit)
		return backlog, limit > 1, err
	})
}

func (c *connection) TakeLast(ctx context.Context, shelf string, hide time.Duration) ([]backend.Parcel, error) {
	parcels, err := ask(ctx, c, "TakeLast", func() ([]backend.Parcel, error) {
		c.w.stir(hide)
		return c.Backend.TakeLast(ctx, shelf, hide)
	})
	for _, parcel := range parcels {
		c.w.locked(func() { c.wk.takeParcel(parcel) })
	}
	return parcels, err
}

func (c *connection) EndBackoff(ctx context.Context, key backend.Key) (bool, error) {
	return ask(ctx, c, "EndBackoff", func() (bool, error) { return c.Backend.EndBackoff(ctx, key) })
}
