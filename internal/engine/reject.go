package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

func (e *Engine) checkHome() (err error) {
	homes := slices.DeleteFunc([]bool{e.Store != nil, e.PoisonPublisher != nil, e.InsecureDiscard}, func(set bool) bool { return !set })
	switch {
	case (e.PoisonPublisher == nil) != (e.PoisonTopic == ""):
		return errors.New("a poison topic needs both PoisonPublisher and PoisonTopic")
	case len(homes) != 1:
		return errors.New("rejected messages need one home: set exactly one of Store, PoisonPublisher and InsecureDiscard")
	case e.Store == nil && e.LetterBudget != 0:
		return errors.New("a LetterBudget needs a Store")
	case e.Store != nil:
		if e.letters, err = backend.Of(e.Store); err == nil && e.LetterBudget != 0 {
			err = e.letters.CheckBudget()
		}
	}
	return err
}

// reject keeps the message, then ends the claim. A crash between the two leaves a claim that runs out, and never a
// message that is settled and stored nowhere. It returns the stop that the message gets if it cannot be kept.
func (d *Delivery) reject(stop decide.Stop) error {
	outputs, err := d.owed()
	if err != nil {
		return err
	}
	p := untilCancelled
	if d.leased() {
		p = untilAbandoned
	}
	event := verdict.Event{Outcome: verdict.Rejected, Reason: stop.Reason, Detail: stop.Detail, Attempt: d.usedAttempt(stop), Err: stop.Err}
	switch event.Dropped = d.e.InsecureDiscard; {
	case d.e.letters != nil:
		event.Letter, err = d.keepLetter(stop, p, letter.Body{Outputs: outputs, Cause: causeText(stop.Err)})
		event.Dropped = event.Letter == ""
	case d.e.PoisonPublisher != nil:
		event.Dropped, err = d.poison(stop, p, outputs)
	}
	if err != nil {
		return err
	}
	_ = d.endLease(stop) // The message is acked even if this fails. It is safe, and a later copy finds a claim that is open.
	if stop.Source != decide.Untrusted || stop.Reason == verdict.UnknownKey {
		d.forget() // A forgery can look like a real message that is being retried, and must not wipe its history.
	}
	if d.Held != nil {
		d.Held.Outcome = verdict.Rejected
	}
	d.report(event)
	return nil
}

// keepLetter returns the ID of the letter, or "" if there was no room for it.
func (d *Delivery) keepLetter(stop decide.Stop, p patience, body letter.Body) (string, error) {
	e := d.e
	if err := d.register(p); err != nil {
		return "", err
	}
	if d.Replay != nil {
		return d.Replay.ID, d.takeBack(stop, p, body)
	}
	var quota *backend.Quota
	untrusted := &backend.Quota{Letters: e.UntrustedLetters, Bytes: e.UntrustedBytes}
	// What was verified and held has been acked, and the held quota bounds it.
	blocked := (stop.Reason == verdict.Blocked || stop.Reason == verdict.RevokedKey) && d.Token != nil && (d.Held == nil || d.Held.Head.Inbox.Unverified)
	if blocked {
		quota = &backend.Quota{Letters: e.BlockedLetters, Bytes: e.BlockedBytes}
	} else if stop.Source == decide.Untrusted && (d.Held == nil || (d.Held.Head.Inbox.Unverified && d.Token == nil)) {
		quota = untrusted
		if sizeOf(d.Original) > quota.Bytes {
			return "", d.retryStore(p, func(ctx context.Context) error { return e.letters.CountDropped(ctx, e.Name) })
		}
	}
	kind := stop.Reason
	if len(body.Outputs) > 0 { // An earlier letter of the same message must not stand in for the one with its outputs.
		kind += " with outputs"
	}
	body.Message = letter.Capture(d.Original)
	packed, padded, err := d.pack(e.Name, letter.IDOf(e.Name, kind, body.Message, d.Token != nil), d.head(stop), body)
	if err != nil {
		return "", d.unfit("the dead letter cannot be made", err)
	}
	var kept bool
	if padded != nil && quota == nil && padded.Padding <= untrusted.Bytes {
		kept, err = d.putLetter(p, *padded, untrusted)
	}
	if packed.Blocked = blocked; !kept && err == nil {
		kept, err = d.putLetter(p, packed, quota)
	}
	if !kept {
		return "", err
	}
	return packed.ID, err
}

// takeBack ends the release of a letter that was rejected again. The letter takes the new reason and keeps its expiry.
func (d *Delivery) takeBack(stop decide.Stop, p patience, body letter.Body) error {
	r, old, head := d.Replay, d.Replay.Head, d.head(stop)
	head.Imported, head.FirstRejected, head.Trimmed, body.Message = old.Imported, old.FirstRejected, old.Trimmed, r.Body.Message
	head.Amender, body.Amendment = old.Amender, r.Body.Amendment
	head.Topic, head.Attempts, head.IssuedAt = cmp.Or(old.Topic, head.Topic), cmp.Or(head.Attempts, old.Attempts), cmp.Or(head.IssuedAt, old.IssuedAt)
	packed, err := d.e.custody.Pack(r.ID, head, body)
	if err != nil {
		return d.unfit("the dead letter cannot be made", err)
	}
	r.Result = letter.Result{Outcome: verdict.Rejected, Reason: head.Reason, Detail: head.Detail}
	r.Tried = stop.Source == decide.Handler || len(body.Outputs) > 0 || (stop.Source == decide.Claim && stop.Reason == verdict.AttemptsExhausted)
	err = d.retryStore(p, func(ctx context.Context) error {
		return d.e.letters.Finish(ctx, backend.Finish{Guard: r.Guard, ID: r.ID, Release: r.Release, Result: r.String(), Replace: &packed})
	})
	r.Recorded = err == nil
	return err
}

// head describes a message that stop sends to the store.
func (d *Delivery) head(stop decide.Stop) letter.Head {
	head := letter.Head{
		Topic: message.SubscribeTopicFromCtx(d.Transport), Reason: stop.Reason, Detail: stop.Detail, MessageID: d.ID(),
		IssuedAt: d.Issued.UTC(), Attempts: d.usedAttempt(stop),
		Ran: stop.Source == decide.Handler || d.past.ran || (d.stored() != nil && d.stored().Head.Ran) ||
			(d.leased() && (d.claim.admitted || d.claim.lease.Record.RanBefore)),
	}
	if d.served() {
		head.Topic = cmp.Or(head.Topic, d.sub.Topic)
	}
	if stop.Source != decide.Untrusted || d.stored() != nil {
		head.Lane, _ = d.lane() // One that fails has none.
	}
	if d.Token != nil {
		head.Issuer, head.Subject, head.KeyID = d.Token.Originator().Issuer(), d.Token.Originator().Subject(), letter.Clip(d.Token.KeyID())
		if d.Issued.IsZero() || d.Token.IssuedAt().Before(d.Issued) {
			head.IssuedAt = d.Token.IssuedAt().UTC()
		}
	}
	if x := d.e.Claims; x != nil && stop.Source != decide.Untrusted {
		if c := d.claim; c != nil {
			head.Claim, head.Action = c.req.Key[:], c.req.Fingerprint[:]
		} else if req, err := x.request(d, d.Token); err == nil {
			head.Claim, head.Action = req.Key[:], req.Fingerprint[:]
		}
		if place := x.place(d); place.Seq > 0 {
			head.OrderKey, head.OrderSeq = place.Key[:], place.Seq
		}
	}
	return head
}

func sizeOf(msg *message.Message) int64 {
	size := int64(len(msg.UUID) + len(msg.Payload))
	for key, value := range msg.Metadata {
		size += int64(len(key) + len(value))
	}
	return size
}

// poison publishes the message to the poison topic, and after it any outputs that are owed.
func (d *Delivery) poison(stop decide.Stop, p patience, outputs []letter.Message) (dropped bool, err error) {
	ctx, failures := ctxkey.Scrub(context.WithoutCancel(d.Transport)), 0
	publish := func(stored ...letter.Message) error {
		messages := letter.RestoreAll(ctx, stored)
		for _, msg := range messages {
			msg.Metadata[wire.PoisonReasonKey] = stop.Verdict().Error()
			msg.Metadata["topic_poisoned"] = message.SubscribeTopicFromCtx(ctx)
			msg.Metadata["handler_poisoned"] = message.HandlerNameFromCtx(ctx)
			msg.Metadata["subscriber_poisoned"] = message.SubscriberNameFromCtx(ctx)
		}
		return d.e.PoisonPublisher.Publish(d.e.PoisonTopic, messages...)
	}
	whole := append([]letter.Message{letter.Capture(d.Original)}, outputs...)
	return askStore(d, p, func(context.Context) (bool, error) {
		err := publish(whole...)
		if failures++; err == nil {
			return false, nil
		}
		// Anyone can pad a signed message until the topic refuses it.
		if d.Token != nil && failures >= 3 && publish(append([]letter.Message{letter.Capture(d.signedPart())}, outputs...)...) == nil {
			return false, nil
		}
		// The topic may be refusing this very message, for its size, and whoever sent it would stall the consumer. If it
		// takes a note of the message and still not the message, that is so.
		if stop.Source == decide.Untrusted && failures >= 3 && publish(letter.Message{UUID: []byte(d.ID())}) == nil {
			return publish(whole...) != nil, nil
		}
		return false, &verdict.Deferral{Reason: verdict.StoreUnavailable, Detail: "publishing to the poison topic failed", Err: err}
	})
}
