package engine

import (
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/verdict"
)

// An amendment is a released letter with two payloads. The checks and the handler get the operator's. The original says
// whose message it is, and names its claim, so that of the two only one can ever be done.

func (d *Delivery) amended() bool { return d.Replay != nil && d.Replay.Body.Amended() }

// Amender returns the name of whoever signed the payload of an amendment, or "".
func (d *Delivery) Amender() string {
	if d.amender == nil {
		return ""
	}
	return d.amender.Originator().Issuer()
}

func refusedAmendment(why string) error {
	return &verdict.Rejection{Reason: verdict.Forbidden, Detail: "the amendment is refused: " + why}
}

// unlessAmendable stops an amendment in a guard that would not verify it.
func (d *Delivery) unlessAmendable() error {
	if d.amended() && d.e.Amenders == nil {
		return d.Refuse(decide.Untrusted, refusedAmendment("the guard trusts nobody to amend; give it WithAmender"))
	}
	return nil
}

// acceptAmendment checks the operator's token.
func (d *Delivery) acceptAmendment() error {
	ctx, body := d.Message.Context(), d.Replay.Body
	signed := message.NewMessage("", d.Original.Payload)
	signed.Metadata[authz.TokenKey] = body.Amendment.Token
	amender, err := d.e.Amenders.Authenticate(ctx, signed)
	switch stop := decide.Classify(decide.Check, err); {
	case stop.Kind == decide.Reject:
		return refusedAmendment(stop.Detail)
	case err != nil:
		return err
	case amender.ID() != body.Message.AmendID():
		return refusedAmendment("it was signed for another message")
	}
	if err := d.blocked(amender); err != nil {
		return refusedAmendment("an operator has blocked its signer")
	}
	d.amender = amender
	return nil
}

// named returns the delivery by which the action is known: for an amendment the original, unless that has no ID.
func (x *Claims) named(d *Delivery) *Delivery {
	if d.amends == nil {
		return d
	}
	if _, err := x.keyOf(d.amends, d.amends.Token); err != nil {
		return d
	}
	d.amends.TypeKey = d.TypeKey
	return d.amends
}

// unlessSameAction stops an amendment whose payload has another ID, or another place in a sequence, than the original's.
func (x *Claims) unlessSameAction(d *Delivery) error {
	if d.amends == nil {
		return nil
	}
	key, err := x.keyOf(d, d.Token)
	if own, unnamed := x.keyOf(d.amends, d.Token); err == nil && unnamed == nil && own != key {
		err = &verdict.Rejection{Reason: verdict.IDConflict, Detail: "the amendment changes the message's ID"}
	}
	if place := x.place(d.amends); err == nil && place.Seq > 0 && place != x.place(d) {
		err = &verdict.Rejection{Reason: verdict.IDConflict, Detail: "the amendment changes the message's place in its sequence"}
	}
	return d.Refuse(decide.Claim, err)
}
