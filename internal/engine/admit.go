package engine

import (
	"context"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/hold"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/order"
	"github.com/millguard/millguard/verdict"
)

// place returns the message's place in a sequence, which is zero if it has none.
func (x *Claims) place(d *Delivery) order.Place {
	place, _ := x.placeOf(d)
	return place
}

func (x *Claims) placeOf(d *Delivery) (order.Place, error) {
	if x.Order == nil {
		return order.Place{}, nil
	}
	return x.Order.PlaceOf(x.Name, d.Token, d.Reading)
}

func (c *claim) turnAt(place order.Place) backend.Turn {
	return backend.Turn{Key: place.Key, Seq: place.Seq, Claim: c.req.Key, Owner: c.req.Owner, Retention: c.Order.Retention}
}

// admission is what queue would ask of the store for a new claim, where nothing can come between the two.
func (c *claim) admission() *backend.Admission {
	d, place := c.d, c.place(c.d)
	if len(c.Limits) == 0 && place.Seq == 0 || !c.req.WillRun || c.ignore != nil || d.e.aliases || !d.e.rate.Enforced ||
		d.Replay != nil || len(c.Limits) > 0 && d.Token == nil {
		return nil
	}
	a := &backend.Admission{}
	for _, limit := range c.Limits {
		a.Spendings = append(a.Spendings, c.spending(limit))
	}
	if len(c.Limits) > 0 {
		a.Pass = c.passKept()
	}
	if place.Seq > 0 && d.e.order.Enforced && (d.Held == nil || !c.Order.Latest) { // See refuseForgotten.
		a.Turn, a.Latest = c.turnAt(place), c.Order.Latest
	}
	return a
}

// queue takes a claimed message past its sender's rate limits, and then to its key's turn.
func (c *claim) queue() error {
	d := c.d
	waited, err := c.spend(d.queued())
	if err != nil || c.Order == nil {
		return err
	}
	place, err := c.placeOf(d)
	if place.Seq > 0 {
		err = d.e.takeTurn(c, c.turnAt(place), waited)
	}
	return d.Judge(verdict.CheckOrder, d.Refuse(decide.Admission, err))
}

func (c *claim) turns() order.Turns {
	d := c.d
	return order.Turns{
		Store: c.Store, Wake: c.wake,
		Ask:    func(call func(context.Context) error) error { return d.retryStore(d.e.order.ask, call) },
		Record: func(call func(context.Context) error) error { return d.retryStore(d.e.order.record, call) },
	}
}

// enterTurn gives the message its key's turn, or says why not.
func (c *claim) enterTurn(turn backend.Turn, waited time.Duration) error {
	if err := c.refuseForgotten(turn); err != nil {
		return err
	}
	done := c.d.e.passed.Done(turn.Key)
	if c.carried.Entered && (c.carried.Done == 0 || c.carried.Done >= done) {
		c.turn = &turn
		return nil
	}
	for turns := c.turns(); ; {
		var holder backend.Record
		seq, _, err := turns.Take(turn, c.Order.Decide(), func(rec backend.Record) bool {
			holder = rec
			return decide.Running(rec)
		})
		if err != nil {
			return err
		}
		if 0 < seq.Done && seq.Done < done { // A key that is unknown may have expired, under another worker's retention.
			c.d.e.Logger.Warn("millguard: the store has lost writes, as in a failover; an ordering key is moved on again",
				"guard", c.Name, "from", seq.Done, "to", done)
			if err := turns.Pass(backend.Turn{Key: turn.Key, Seq: done, Claim: turn.Claim, Retention: turn.Retention}); err != nil {
				return err
			}
			done = 0
			continue
		}
		if seq.Owner == turn.Owner {
			c.turn = &turn
			return nil
		}
		c.early = c.queueing(turn, seq, holder)
		c.early.Waited = waited
		stop, start := c.Order.Decide().Next(c.early)
		if !start {
			return c.d.Stop(stop)
		}
		if err := turns.Pass(backend.Turn{Key: turn.Key, Seq: turn.Seq - 1, Retention: turn.Retention}); err != nil {
			return err
		}
	}
}

// queueing returns how a message stands that has not got its turn. holder is the claim of the one that has.
func (c *claim) queueing(turn backend.Turn, seq backend.Sequence, holder backend.Record) decide.Queueing {
	d, e := c.d, c.d.e
	seq.Idle = e.outages.Discount(seq.Idle)
	return decide.Queueing{
		Turn: turn, Sequence: seq, HolderRunning: e.retries.Retrying(holder, e.outages.Discount(d.Now().Sub(holder.FirstSeen))),
		Spare: e.spare, Age: d.age(), CatchingUp: d.catchingUp(), Lease: c.Lease, Stored: d.Held != nil, Replay: d.Replay != nil, Ignored: c.ignore != nil,
	}
}

// spare reports whether it is the half second in ten for which a worker may wait on keys that stand still. The first to ask starts it.
func (e *Engine) spare() bool {
	now, began := e.Clock(), e.spared.Load()
	if began == nil || now.Sub(*began) >= 10*time.Second {
		e.spared.Store(&now)
		return true
	}
	return now.Sub(*began) < 500*time.Millisecond
}

// keepTurn enters the turn of a message that waits for a policy, so that its successors know it for one that will be tried again.
func (d *Delivery) keepTurn(stop decide.Stop) {
	if !d.e.NonBlocking || !d.leased() || stop.Reason != verdict.PolicyUnavailable || !d.e.order.Enforced {
		return
	}
	if c, place := d.claim, d.claim.place(d); place.Seq > 0 && !c.Order.Latest {
		_, _ = askStore(d, once, func(ctx context.Context) (backend.Sequence, error) {
			return c.Store.Enter(ctx, c.turnAt(place), false, "")
		}) // Failing that, its next try does.
	}
}

// refuseForgotten stops a stored message that may be older than a later one of its key which has run.
func (c *claim) refuseForgotten(turn backend.Turn) error {
	d, stored := c.d, c.d.stored()
	if stored == nil || stored.Terms == letter.AllowOld || (d.Held != nil && !c.Order.Latest) || !c.Order.Decide().Outlived(d.Now().Sub(d.Born(stored))) {
		return nil
	}
	seq, err := askStore(d, untilCancelled, func(ctx context.Context) (backend.Sequence, error) { return c.Store.Sequence(ctx, turn.Key) })
	if err != nil || !c.Order.Decide().Forgotten(turn.Seq, seq) {
		return err
	}
	return &verdict.Rejection{Reason: verdict.Stale, Detail: "the message is older than its key's order is kept, so a later one may have run already"}
}

// passTurn moves the sequence of a message that is done on. Any copy may, since its own worker may have died first.
func (c *claim) passTurn(seenBefore bool) error {
	place := c.place(c.d)
	if place.Seq == 0 {
		return nil
	}
	turn := backend.Turn{Key: place.Key, Seq: place.Seq, Claim: c.req.Key, Retention: c.Order.Retention}
	err := c.turns().Pass(turn, c.heldCopies(seenBefore)...)
	// A store with transactions loses the handler's writes with the key's move, and that number has to run again.
	if _, hasWrites := c.Store.(backend.Transactor); err == nil && !hasWrites {
		c.d.e.passed.Note(turn)
	}
	return c.d.Judge(verdict.CheckOrder, err)
}

// heldCopies names the copy that may be held of a message that is done, and that its key may not know of.
func (c *claim) heldCopies(seenBefore bool) []backend.Waiter {
	if !seenBefore || c.Order.Latest {
		return nil
	}
	return []backend.Waiter{{Guard: c.Name, ID: hold.ID(c.req.Key, c.req.Fingerprint)}}
}

func (c *claim) wake(waiters []backend.Waiter) error {
	d := c.d
	if d.Held != nil { // It is being delivered, and to make it due would deliver it twice.
		waiters = slices.DeleteFunc(waiters, func(w backend.Waiter) bool { return w == backend.WaiterOn(d.Held.Guard, d.Held.ID, w.Seq) })
	}
	if len(waiters) == 0 {
		return nil
	}
	for _, waiter := range waiters {
		defer d.sub.Nudge(backend.HeldShelf(waiter.Guard))
	}
	return d.retryStore(d.e.order.record, func(ctx context.Context) error { return backend.Wake(ctx, c.Store, waiters) })
}
