package engine

import (
	"context"
	"errors"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

// errNoRoom sends a message that the inbox cannot take through the chain again, on its way to the handler.
var errNoRoom = errors.New("there is no room in the inbox")

// Intake reports whether the message is to be stored once it has passed the checks, and cannot reach the handler in this
// delivery. What may depend on the messages before it is asked when it comes back.
func (d *Delivery) Intake() bool { return d.intake != "" }

func (d *Delivery) onInboxShelf() bool { return d.Held != nil && backend.IsInbox(d.Held.Guard) }

// Waiting returns what the inbox shelf knows of the message, and whether it comes from there.
func (d *Delivery) Waiting() (letter.Inbox, bool) {
	if !d.onInboxShelf() {
		return letter.Inbox{}, false
	}
	return d.Held.Head.Inbox, true
}

func (d *Delivery) backlog(detail string) error {
	return d.Stop(decide.Stop{Kind: decide.Block, Source: decide.Admission, Reason: verdict.Backlog, Detail: detail, InHand: true})
}

// admitDirect is for a message that no subscriber has held back while the inbox is full.
func (d *Delivery) admitDirect() error {
	if d.intake != verdict.Queued || !d.direct() || d.Held != nil || d.e.Inbox == nil {
		return nil
	}
	room, err := askStore(d, untilCancelled, func(ctx context.Context) (bool, error) { return d.e.Poller.Admit(ctx, 0) })
	if err == nil && !room {
		return d.backlog("the inbox is full")
	}
	return err
}

// enqueue puts a message that has passed its checks on the inbox shelf, at the end of its lane, and returns its stop.
func (c *claim) enqueue() error {
	d := c.d
	if _, err := c.request(d, d.Token); err != nil {
		return d.Refuse(decide.Claim, err)
	}
	if _, err := d.lane(); err != nil {
		return d.Refuse(decide.Check, err)
	}
	if err := c.holdBack(); err != nil {
		return err
	}
	stop := decide.Stop{Kind: decide.Queue, Source: decide.Admission, Reason: d.intake, Detail: "the message is stored, and runs from there"}
	switch stored, lane, err := d.store(stop); {
	case err != nil:
		return err
	case stored:
		return d.Stop(stop)
	case lane == "":
		return errNoRoom
	case d.intake != verdict.Queued:
		return d.haltedBy(d.intake)
	}
	return d.backlog(backend.ErrNoRoom.Error())
}

// holdBack keeps an early message of a sequence out of a crowded inbox, for as long as its key moves.
func (c *claim) holdBack() error {
	d, place := c.d, c.place(c.d)
	if d.intake != verdict.Queued || d.Held != nil || place.Seq == 0 || c.Order.Latest || !d.e.order.Enforced {
		return nil
	}
	if crowded, err := askStore(d, untilCancelled, d.e.Poller.Crowded); !crowded {
		return err
	}
	seq, err := askStore(d, untilCancelled, func(ctx context.Context) (backend.Sequence, error) { return c.Store.Sequence(ctx, place.Key) })
	if err != nil || !c.Order.Decide().Early(place.Seq, seq) {
		return err
	}
	holder, err := c.turns().Holder(seq)
	if stop, waits := c.Order.Decide().Press(c.queueing(backend.Turn{Seq: place.Seq}, seq, holder)); err == nil && waits {
		return d.Stop(stop)
	}
	return err
}

// park stores a message that has to wait, and reports whether it is now to be acked.
func (d *Delivery) park(stop decide.Stop) bool {
	waiting, _ := d.Waiting()
	verified := waiting.Unverified && d.Token != nil // It moves out of the untrusted quota.
	if !d.canHold() || (!verified && (!d.e.NonBlocking || d.Held != nil || (d.delays() && stop.Reason != verdict.CircuitOpen))) {
		return false
	}
	if !decide.Parks(stop, d.claim != nil) {
		return false
	}
	stored, _, _ := d.store(stop) // Failing that, it waits in hand.
	if stored && d.Held != nil {
		d.Held.Outcome = verdict.Duplicate
	}
	return stored
}

// store puts the message on the inbox shelf, and reports whether there was room. Only one that is queued joins its lane.
// A copy with another token is another entry, since either may be the one that the policy allows.
func (d *Delivery) store(stop decide.Stop) (stored bool, lane string, err error) {
	e, head, kind := d.e, d.head(stop), verdict.Reason("waiting")
	holding := backend.Holding{
		Delay: stop.Delay, Retention: e.custody.HeldRetention() + stop.Delay,
		Quota: backend.Quota{Letters: e.HeldMessages, Bytes: e.HeldBytes}, Sender: d.sender(""),
	}
	head.Lane, _ = d.lane() // One that fails is rejected when it has passed its checks.
	head.Inbox = letter.Inbox{Seen: d.FirstSeen().UTC(), Fresh: d.Fresh, Unverified: stop.Source == decide.Untrusted}
	switch {
	case stop.Kind == decide.Queue:
		kind, holding.Lane, head.Inbox.Placed = verdict.Queued, head.Lane, head.Lane != ""
	case stop.Reason == verdict.FromFuture:
		head.Inbox.Seen, head.Inbox.Due = time.Time{}, d.Now().Add(stop.Delay).UTC()
		holding.Quota = backend.Quota{Letters: (e.HeldMessages + 1) / 2, Bytes: e.HeldBytes / 2} // The rest is for what can run.
	case head.Inbox.Unverified:
		holding.Quota = backend.Quota{Letters: min(e.UntrustedLetters, e.HeldMessages/2), Bytes: min(e.UntrustedBytes, e.HeldBytes/2)}
	}
	body, shelf := letter.Body{Message: letter.Capture(d.Original)}, backend.InboxShelf(e.Name)
	var padded *backend.Letter
	if holding.Letter, padded, err = d.pack(shelf, letter.IDOf(e.Name, kind, body.Message, d.Token != nil), head, body); err != nil {
		return false, "", d.unfit("the message cannot be held", err)
	}
	if err := d.register(untilCancelled); err != nil {
		return false, "", err
	}
	if stored, err = d.putHeld(untilCancelled, holding, padded); stored {
		d.forget()
		d.sub.Nudge(shelf)
	}
	return stored, holding.Lane, err
}

// TooEarly returns the stop of a message that would be let in after wait, and is due after due. Where it cannot wait that
// is the refusal. It is nil for one that takes its place in a lane now, and is judged again in its turn.
func (d *Delivery) TooEarly(refusal error, wait, due time.Duration) error {
	if d.Token == nil || !d.Mode(verdict.CheckFreshness).Enforced {
		return refusal
	}
	switch stop, waits := decide.Early(wait, due, d.onInboxShelf(), d.e.NonBlocking && d.canHold() && d.Held == nil); {
	case !waits:
		return refusal
	case d.Intake() && due <= 0 && wait <= decide.SlowClock: // A clock that is a little off must not cost the order.
		return nil
	default:
		return d.Stop(stop)
	}
}

// schedule settles a message that is not due for some time, or returns the stop that it gets instead.
func (d *Delivery) schedule(stop decide.Stop) error {
	stored, _, err := d.store(stop)
	if stored {
		d.report(verdict.Event{Outcome: verdict.Held, Reason: stop.Reason, Detail: stop.Detail, Delay: stop.Delay})
	} else if err == nil {
		err = d.notHeld(stop, backend.ErrNoRoom.Error())
	}
	return err
}
