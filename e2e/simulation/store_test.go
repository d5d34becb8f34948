package simulation_test

import (
	"context"
	"time"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/flow"
)

// storeCalls are those at which a fault can be aimed by name. One that is aimed at any call also hits the rest.
var storeCalls = []string{
	"Claim", "Look", "Write", "Commit", "Spend", "Enter", "Advance", "AddWaiter", "Sequence",
	"PutLetter", "GetLetter", "RemoveLetters", "Release", "Take", "Postpone", "Finish", "Hold", "RemoveHeld",
	"Flow", "SwapFlow", "Backlog", "TakeLast", "Board", "Post",
}

// store is a memory store, with its faults and what was last seen on its shelves.
type store struct {
	backend.Backend
	cut   span
	fuses []*fuse
	// losesAdvance waits for a message that has its turn.
	losesAdvance bool
	// stirred is closed when something on a shelf may have changed or come due.
	stirred chan struct{}
	shelved map[shelfPlace]shelved
	flow    flow.State
}

func newStore(b backend.Backend) store {
	return store{Backend: b, stirred: make(chan struct{}), shelved: map[shelfPlace]shelved{}}
}

// connection is one process's way to the store. A call that it has no method for goes straight through.
type connection struct {
	backend.Backend
	w *world
	// wk is nil for the operator.
	wk *worker
	// failing has the polls whose last call failed.
	failing map[pollName]bool
	// lastFlow is what it last read of the guard's stops, since flowChanged.
	lastFlow    string
	flowChanged time.Time
}

type pollName struct{ call, shelf string }

func (w *world) connect(wk *worker) millguard.Store {
	c := &connection{Backend: w.store.Backend, w: w, wk: wk, failing: map[pollName]bool{}}
	if wk != nil && wk.settings.transactions {
		return backend.NewHandle(transactor{c})
	}
	return backend.NewHandle(c)
}

// tell is ask for a call that returns only an error.
func tell(ctx context.Context, c *connection, name string, call func() error) error {
	_, err := ask(ctx, c, name, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// shelve is ask for a call that changes a shelf, and may make something on it due after delay.
func shelve[T any](ctx context.Context, c *connection, name string, delay time.Duration, call func() (T, error)) (T, error) {
	return ask(ctx, c, name, func() (T, error) {
		c.w.readShelves(byTime)
		reply, err := call()
		switch {
		case ctx.Value(amendingKey{}) != nil:
			c.w.readShelves(byAmending)
		case c.wk == nil:
			c.w.readShelves(byOperator)
		default:
			c.w.readShelves(byWorker)
		}
		c.w.stir(0)
		c.w.stir(delay)
		return reply, err
	})
}

// stir ends the naps of those who poll, after delay.
func (w *world) stir(delay time.Duration) {
	if delay > 0 {
		w.after(delay, func() { w.stir(0) })
		return
	}
	close(w.store.stirred)
	w.store.stirred = make(chan struct{})
}

// poll is ask for a call that is made again and again. An answer with no news comes only when there may be some, or
// after longest, so that weeks of polling cost little. The first after a failure comes at once: it ends an outage.
func poll[T any](ctx context.Context, c *connection, name pollName, longest time.Duration, call func() (reply T, news bool, err error)) (T, error) {
	var stirred <-chan struct{}
	reply, err := ask(ctx, c, name.call, func() (T, error) {
		reply, news, err := call()
		if !news && !c.failing[name] && !c.w.store.flow.Open() {
			stirred = c.w.store.stirred
		}
		return reply, err
	})
	c.w.locked(func() { c.failing[name] = err != nil })
	if err == nil && stirred != nil {
		timer := time.NewTimer(longest)
		defer timer.Stop()
		select {
		case <-stirred:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return reply, err
}

func (c *connection) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	if c.wk == nil || !c.wk.settings.claimCarries {
		req.Admission = nil
	}
	return ask(ctx, c, "Claim", func() (backend.Record, error) { return c.Backend.Claim(ctx, req) })
}

func (c *connection) Look(ctx context.Context, key backend.Key) (backend.Record, error) {
	return ask(ctx, c, "Look", func() (backend.Record, error) { return c.Backend.Look(ctx, key) })
}

func (c *connection) Write(ctx context.Context, w backend.Write) (bool, error) {
	return ask(ctx, c, "Write", func() (bool, error) { return c.Backend.Write(ctx, w) })
}

func (c *connection) DropOutputs(ctx context.Context, guard string, key backend.Key) error {
	return tell(ctx, c, "DropOutputs", func() error { return c.Backend.DropOutputs(ctx, guard, key) })
}

func (c *connection) Spend(ctx context.Context, s backend.Spending) (time.Duration, error) {
	return ask(ctx, c, "Spend", func() (time.Duration, error) { return c.Backend.Spend(ctx, s) })
}

func (c *connection) Enter(ctx context.Context, turn backend.Turn, latest bool, evict string) (backend.Sequence, error) {
	return ask(ctx, c, "Enter", func() (backend.Sequence, error) { return c.Backend.Enter(ctx, turn, latest, evict) })
}

func (c *connection) Advance(ctx context.Context, turn backend.Turn) ([]backend.Waiter, error) {
	return ask(ctx, c, "Advance", func() ([]backend.Waiter, error) {
		if c.w.store.losesAdvance && c.wk != nil {
			if seq, _ := c.Backend.Sequence(ctx, turn.Key); seq.Owner != "" && seq.Holder == turn.Claim {
				c.w.store.losesAdvance = false
				c.w.note(nil, "the store loses the move of a key to %d", turn.Seq)
				return nil, nil
			}
		}
		return c.Backend.Advance(ctx, turn)
	})
}

func (c *connection) AddWaiter(ctx context.Context, key backend.Key, waiter backend.Waiter, retention time.Duration) (backend.Sequence, error) {
	return ask(ctx, c, "AddWaiter", func() (backend.Sequence, error) { return c.Backend.AddWaiter(ctx, key, waiter, retention) })
}

func (c *connection) Sequence(ctx context.Context, key backend.Key) (backend.Sequence, error) {
	return ask(ctx, c, "Sequence", func() (backend.Sequence, error) { return c.Backend.Sequence(ctx, key) })
}

func (c *connection) PutLetter(ctx context.Context, l backend.Letter, retention time.Duration, quota *backend.Quota) (bool, error) {
	return shelve(ctx, c, "PutLetter", 0, func() (bool, error) { return c.Backend.PutLetter(ctx, l, retention, quota) })
}

// Room is polled by a message that waits for room, and else only read for the alarm.
func (c *connection) Room(ctx context.Context, shelf string) (backend.Room, error) {
	if c.wk == nil || c.wk.settings.budget == 0 || ctx.Value(deliveryKey{}) == nil {
		return c.Backend.Room(ctx, shelf)
	}
	return poll(ctx, c, pollName{"Room", shelf}, time.Hour, func() (backend.Room, bool, error) {
		room, err := c.Backend.Room(ctx, shelf)
		return room, !room.Full(c.wk.settings.budget), err
	})
}

func (c *connection) GetLetter(ctx context.Context, guard, id string) (backend.Letter, bool, error) {
	l, err := ask(ctx, c, "GetLetter", func() (backend.Letter, error) {
		l, _, err := c.Backend.GetLetter(ctx, guard, id)
		return l, err
	})
	return l, l.ID != "", err
}

func (c *connection) ListLetters(ctx context.Context, r backend.Range) ([]backend.Letter, error) {
	return ask(ctx, c, "ListLetters", func() ([]backend.Letter, error) { return c.Backend.ListLetters(ctx, r) })
}

func (c *connection) RemoveLetters(ctx context.Context, guard string, ids []string, force bool, note []byte) ([]string, error) {
	return shelve(ctx, c, "RemoveLetters", 0, func() ([]string, error) { return c.Backend.RemoveLetters(ctx, guard, ids, force, note) })
}

func (c *connection) Tally(ctx context.Context, guard string) (backend.Tally, error) {
	return poll(ctx, c, pollName{"Tally", guard}, 12*time.Hour, func() (backend.Tally, bool, error) {
		tally, err := c.Backend.Tally(ctx, guard)
		return tally, c.wk == nil, err
	})
}

func (c *connection) Release(ctx context.Context, r backend.Release) ([]string, error) {
	return shelve(ctx, c, "Release", r.Delay, func() ([]string, error) { return c.Backend.Release(ctx, r) })
}

func (c *connection) Take(ctx context.Context, guard string, limit int, hide time.Duration) ([]backend.Parcel, error) {
	parcels, err := poll(ctx, c, pollName{"Take", guard}, 12*time.Hour, func() ([]backend.Parcel, bool, error) {
		parcels, err := c.Backend.Take(ctx, guard, limit, hide)
		if len(parcels) > 0 {
			c.w.stir(hide)
		}
		return parcels, len(parcels) > 0, err
	})
	for _, parcel := range parcels {
		c.w.locked(func() { c.wk.takeParcel(parcel) })
	}
	return parcels, err
}

func (c *connection) Hold(ctx context.Context, h backend.Holding) (bool, error) {
	return shelve(ctx, c, "Hold", h.Delay, func() (bool, error) { return c.Backend.Hold(ctx, h) })
}

func (c *connection) RemoveHeld(ctx context.Context, parcel backend.Parcel) error {
	_, err := shelve(ctx, c, "RemoveHeld", 0, func() (struct{}, error) { return struct{}{}, c.Backend.RemoveHeld(ctx, parcel) })
	return err
}

func (c *connection) Postpone(ctx context.Context, guard, id, release string, take int, delay time.Duration) error {
	return tell(ctx, c, "Postpone", func() error {
		c.w.stir(delay)
		return c.Backend.Postpone(ctx, guard, id, release, take, delay)
	})
}

func (c *connection) Finish(ctx context.Context, f backend.Finish) error {
	_, err := shelve(ctx, c, "Finish", 0, func() (struct{}, error) { return struct{}{}, c.Backend.Finish(ctx, f) })
	return err
}

func (c *connection) Progress(ctx context.Context, guard, release string, ids []string, withdraw bool) ([]string, error) {
	return poll(ctx, c, pollName{"Progress", guard}, 20*time.Second, func() ([]string, bool, error) {
		progress, err := c.Backend.Progress(ctx, guard, release, ids, withdraw)
		news := withdraw
		for _, stage := range progress {
			news = news || (stage != backend.Pending && stage != backend.Taken)
		}
		return progress, news, err
	})
}
