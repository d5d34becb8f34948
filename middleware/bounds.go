package middleware

import (
	"cmp"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// BoundsConfig configures [Bounds].
type BoundsConfig struct {
	// PayloadBytes defaults to 1 MiB.
	PayloadBytes int
	// MetadataEntries defaults to 64. The token is not counted.
	MetadataEntries int
	// MetadataBytes bounds the UUID and the keys and values but the token, together. It defaults to 64 KiB.
	MetadataBytes int
	// TokenBytes defaults to 16 KiB.
	TokenBytes int
	// Verifier should be the one in the chain, if there is one. A message that is over a bound and that it verifies is a
	// trusted letter, which is never dropped. That holds up to 16 times each bound, or its default if that is more.
	Verifier *authz.Verifier
}

// Bounds rejects a message that is over a byte bound as too_large, before its payload is parsed. It rejects
// one that stands for an entry which its transport could not read as malformed.
func Bounds(cfg BoundsConfig) (message.HandlerMiddleware, error) {
	if err := invalid("Bounds",
		defaults.Set("PayloadBytes", &cfg.PayloadBytes, bounds.Payload),
		defaults.Set("MetadataEntries", &cfg.MetadataEntries, bounds.MetadataEntries),
		defaults.Set("MetadataBytes", &cfg.MetadataBytes, bounds.MetadataBytes),
		defaults.Set("TokenBytes", &cfg.TokenBytes, bounds.Token),
	); err != nil {
		return nil, err
	}
	limits := bounds.Limits{
		Payload: cfg.PayloadBytes, MetadataEntries: cfg.MetadataEntries, MetadataBytes: cfg.MetadataBytes, Token: cfg.TokenBytes,
	}
	stage := &boundsStage{limits: limits, verifier: cfg.Verifier}
	return engine.Step(stage.handle).Middleware, nil
}

type boundsStage struct {
	limits   bounds.Limits
	verifier *authz.Verifier
}

func (b *boundsStage) handle(d *engine.Delivery, next message.HandlerFunc) ([]*message.Message, error) {
	err := b.limits.Check(d.Message)
	// This is never waived: a handler that acked the stand-in would lose the entry. The mark's value is not repeated,
	// since a sender can set it too.
	if _, unreadable := d.Message.Metadata[wire.UnreadableKey]; unreadable {
		return nil, d.Refuse(sourceOf(d), cmp.Or[error](err, &verdict.Rejection{Reason: verdict.Malformed, Detail: "the transport could not read the entry"}))
	}
	if err != nil && d.Mode(verdict.CheckBounds).Enforced {
		err = cmp.Or(b.identify(d), err)
	}
	if err = d.Judge(verdict.CheckBounds, d.Refuse(sourceOf(d), err)); err != nil {
		return nil, err
	}
	return d.Call(d.Message.Context(), next)
}

// identify finds out whether a trusted key signed a message that is too large. The payload is hashed only once the
// signature has proved right. It returns an error only if the issuer's keys cannot tell yet, or the signer is refused.
func (b *boundsStage) identify(d *engine.Delivery) error {
	if within := b.limits.Verifiable().Check(d.Message) == nil; !within || b.verifier == nil || d.Token != nil {
		return nil
	}
	token, err := d.Authenticate(b.verifier, d.Message)
	if _, waits := errors.AsType[*verdict.Deferral](err); waits || (err != nil && d.Token != nil) {
		return err
	}
	if err == nil {
		d.VerifiedEarly(token)
	}
	return nil
}

func sourceOf(d *engine.Delivery) decide.Source {
	if d.Token == nil {
		return decide.Untrusted
	}
	return decide.Check
}
