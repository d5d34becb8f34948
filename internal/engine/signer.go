package engine

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/verdict"
)

// Authenticate returns the token of msg, or the stop of a message that has none to go by. A signer who is blocked or
// revoked is refused as a check would, since the message is no forgery: its letter says whose it is.
func (d *Delivery) Authenticate(verifier *authz.Verifier, msg *message.Message) (*authz.Token, error) {
	ctx, amended := d.Message.Context(), d.amended()
	if amended {
		msg = d.Replay.Body.Original().Restore(d.Transport)
	}
	token, err := verifier.Authenticate(ctx, msg)
	switch {
	case err == nil:
		err = d.blocked(token)
	case verdict.ReasonOf(err) == verdict.RevokedKey && d.Mode(verdict.CheckToken).Enforced:
		token, _ = verifier.Authenticate(context.WithValue(ctx, ctxkey.Revoked{}, true), msg) // Failing that, it counts as untrusted.
	}
	if token == nil {
		return nil, d.Refuse(decide.Untrusted, err)
	}
	if amended {
		d.amends = d.e.begin(msg)
		if d.amends.Token = token; err == nil {
			err = d.acceptAmendment()
		}
	}
	if err != nil && d.Mode(verdict.CheckToken).Enforced {
		d.VerifiedEarly(token)
	}
	return token, d.Refuse(decide.Check, err)
}

// blocked returns a rejection if an operator has blocked the token's signer. A block that allows drains lets no
// amendment through.
func (d *Delivery) blocked(token *authz.Token) error {
	if d.e.Flow == nil || token == nil {
		return nil
	}
	barred := func() bool {
		blocks := d.e.Flow.Blocks()
		return len(blocks) > 0 && blocks.Bar(token.Originator().Issuer(), hidden.Of(token).IDs(), d.Replay != nil && !d.amended())
	}
	if d.Replay != nil && barred() { // The operator may have lifted the block a moment before the drain.
		_ = d.e.Flow.Read(d.Transport) // Failing that, the last reading stands.
	}
	if !barred() {
		return nil
	}
	return &verdict.Rejection{Reason: verdict.Blocked, Detail: "an operator has blocked the token's issuer or key"}
}

// blockedSince is for a message that is about to run, and may have waited for long since its token was checked.
func (d *Delivery) blockedSince() error {
	if !d.Mode(verdict.CheckToken).Enforced {
		return nil
	}
	if err := d.blocked(d.Token); err != nil {
		return d.Refuse(decide.Admission, err)
	}
	return d.Refuse(decide.Admission, d.blocked(d.amender))
}
