package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/hold"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

// stored returns the message as it was in the store, or nil if it comes from the broker.
func (d *Delivery) stored() *hold.Message { return cmp.Or(d.Held, d.Replay) }

// hold settles a claimed message that may not run yet, or returns the stop that it gets instead.
//
// A sequence and a held message are not written in one step, and the worker may die between any two. So the message is
// stored first, and is among its key's waiters before it is acked: whatever moves the key on after that finds it.
func (d *Delivery) hold(stop decide.Stop) error {
	c, shelf, id := d.claim, backend.HeldShelf(d.e.Name), hold.ID(d.claim.req.Key, d.claim.req.Fingerprint)
	// A held message must not expire, or outlast its claim, while its key creeps along.
	retention := d.e.custody.HeldRetention()
	if d.Held == nil {
		if err := c.shelve(id, stop, retention); err != nil {
			return err
		}
	} else if shelf, id = d.Held.Guard, d.Held.ID; time.Since(d.Held.Since()) > retention/2 {
		return d.notHeld(stop, "the message has been held for half of its retention")
	}
	if err := d.endLease(stop); err != nil {
		return err
	}
	due := stop.Delay
	if turn := stop.Turn; turn != nil {
		if d.probe != nil { // It must not keep coming before the messages that can be probes.
			due = max(due, min(d.probe.Open, retention/8))
		}
		waiter := backend.WaiterOn(shelf, id, turn.Seq)
		seq, err := askStore(d, untilAbandoned, func(ctx context.Context) (backend.Sequence, error) {
			return c.Store.AddWaiter(ctx, turn.Key, waiter, turn.Retention)
		})
		if err == nil && !c.Order.Decide().Early(turn.Seq, seq) { // Its predecessor has ended meanwhile.
			due, err = 0, c.wake([]backend.Waiter{waiter})
		}
		if err != nil {
			return err
		}
	}
	d.forget()
	if d.Held != nil {
		d.Held.Outcome, d.Held.Due = verdict.Held, due
	}
	d.report(verdict.Event{Outcome: verdict.Held, Reason: stop.Reason, Detail: stop.Detail, Delay: stop.Delay})
	return nil
}

func (d *Delivery) notHeld(stop decide.Stop, why string) error {
	return d.Stop(decide.Stop{Kind: decide.Reject, Source: stop.Source, Reason: stop.Reason, Detail: stop.Detail + ", and " + why})
}

// shelve stores a message from the broker. One that has passed every check and was signed again replaces a held copy,
// whose key may have been revoked.
func (c *claim) shelve(id string, stop decide.Stop, retention time.Duration) error {
	d := c.d
	old, err := c.heldCopy()
	if err != nil {
		return err
	}
	head := d.head(stop)
	holding := backend.Holding{
		Delay: stop.Delay, Retention: retention, Quota: backend.Quota{Letters: d.e.HeldMessages, Bytes: d.e.HeldBytes}, Sender: d.sender(c.over),
	}
	if old != nil && d.Token != nil && c.ignore == nil && !head.IssuedAt.Before(old.Head.IssuedAt) {
		holding.Replace = old.Body.Message.Restore(d.Transport).Metadata[authz.TokenKey] != d.Original.Metadata[authz.TokenKey]
	}
	var padded *backend.Letter
	if holding.Letter, padded, err = d.pack(backend.HeldShelf(d.e.Name), id, head, letter.Body{Message: letter.Capture(d.Original)}); err != nil {
		return d.unfit("the message cannot be held", err)
	}
	if err := d.register(untilAbandoned); err != nil {
		return err
	}
	if fits, err := d.putHeld(untilAbandoned, holding, padded); fits || err != nil {
		return err
	}
	if stop.Turn != nil {
		if pressure, waits := c.Order.Decide().Press(c.early); waits {
			return d.Stop(pressure)
		}
	}
	return d.notHeld(stop, backend.ErrNoRoom.Error())
}

// spareHeld gives a claim back to the action that it was taken from, if that is held. Its handler has not started, so the
// store has let this message replace it; but it has been acked, and came first.
func (c *claim) spareHeld() error {
	d, rec := c.d, &c.lease.Record
	if rec.Replaced == (backend.Fingerprint{}) || d.Held != nil || d.e.letters == nil || c.wasNamed(d, rec.Replaced, d.Token) {
		return nil
	}
	held, err := c.findHeld(rec.Replaced)
	if err == nil && held == nil {
		return nil
	}
	rec.Fingerprint, rec.FirstSeen = rec.Replaced, d.Now()
	return cmp.Or(d.endLease(decide.Stop{Kind: decide.Block}), err, d.Stop(decide.Conflict))
}

// heldCopy returns the held copy of a message from the broker, if there is one.
func (c *claim) heldCopy() (*hold.Message, error) {
	if c.d.Held != nil || !c.d.canHold() || !c.lease.Record.Known {
		return nil, nil
	}
	return c.findHeld(c.req.Fingerprint)
}

func (c *claim) findHeld(action backend.Fingerprint) (*hold.Message, error) {
	d := c.d
	return askStore(d, untilCancelled, func(ctx context.Context) (held *hold.Message, _ error) {
		stored, found, err := d.e.letters.GetLetter(ctx, backend.HeldShelf(d.e.Name), hold.ID(c.req.Key, action))
		if found {
			held, _ = hold.Open(d.e.custody, backend.Parcel{Letter: stored}) // What cannot be read is worth replacing.
		}
		return held, err
	})
}
