package authz

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// Token is what a trusted issuer signed about a message. Only a [Verifier] makes one. It is immutable.
type Token struct {
	keyOfToken
	id, keyID string
	key       *key
	keys      KeySource
	who       Originator
	dates     wire.Dates
	meta      map[string]string
	order     order
	// unrestricted says that the issuer has no grants, so that it need not assert one.
	unrestricted bool
}

// ID returns the producer's ID for the action (jti). It is unique only within its issuer.
func (t *Token) ID() string { return t.id }

// KeyID returns the ID of the key that signed it (kid).
func (t *Token) KeyID() string { return t.keyID }

// Originator returns who caused the message.
func (t *Token) Originator() Originator { return t.who }

// IssuedAt returns when the message was signed (iat).
func (t *Token) IssuedAt() time.Time { return t.dates.Issued }

// NotBefore returns when the message is due (nbf), or the zero time.
func (t *Token) NotBefore() time.Time { return t.dates.Due }

// ExpiresAt returns when the token expires (exp).
func (t *Token) ExpiresAt() time.Time { return t.dates.Expires }

// Metadata returns a copy of the signed metadata entries. It is never nil.
func (t *Token) Metadata() map[string]string {
	entries := make(map[string]string, len(t.meta))
	maps.Copy(entries, t.meta)
	return entries
}

// Order returns the message's place in a sequence (ord), if it has one.
func (t *Token) Order() (key string, seq int64, ok bool) {
	return t.order.Key, t.order.Seq, t.order.Seq > 0
}

// CheckGrant returns a forbidden *[verdict.Rejection] if the issuer has grants and the token asserts none of them.
func (t *Token) CheckGrant() error {
	if t.unrestricted || len(t.who.scopes) > 0 {
		return nil
	}
	return reject(verdict.Forbidden, "the token asserts none of the scopes that its issuer was granted")
}

// Context returns ctx with the token's originator, for [OriginatorFrom] to find and a [Signer] to carry on.
func (t *Token) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, ctxkey.Originator, &t.who)
}

// Originator is who caused a message, as a trusted issuer signed it. Only a [Verifier] makes one; the zero value is
// nobody, and has no scopes. It is immutable.
type Originator struct {
	issuer, subject string
	scopes, actors  []string
	own             members
}

// OriginatorFrom returns the verified originator in the context of a guarded handler's message.
func OriginatorFrom(ctx context.Context) (Originator, bool) {
	who, _ := ctx.Value(ctxkey.Originator).(*Originator)
	if who == nil {
		return Originator{}, false
	}
	return *who, who.issuer != ""
}

// Issuer returns the service that signed the message.
func (o Originator) Issuer() string { return o.issuer }

// Subject returns the user or system on whose behalf the message was sent. Any trusted issuer can name any subject.
func (o Originator) Subject() string { return o.subject }

// Scopes returns a copy of the scopes that the token asserts and its issuer was granted.
func (o Originator) Scopes() []string { return slices.Clone(o.scopes) }

// HasScope reports whether scope is one of [Originator.Scopes].
func (o Originator) HasScope(scope string) bool { return slices.Contains(o.scopes, scope) }

// Actors returns the services that carried the originator on (act), the latest first. It is empty for a message that
// comes straight from where it began. Only the issuer vouches for it.
func (o Originator) Actors() []string { return slices.Clone(o.actors) }

// ErrNoClaim is in the error that [Claim] returns for a claim that is absent or null.
var ErrNoClaim = errors.New("the token has no such claim")

// Claim returns the producer's own claim of that exact name as a T. If it is absent, null or does not fit T, the
// error is a forbidden *[verdict.Rejection], so a policy that needs the claim can return it as it is.
func Claim[T any](who Originator, name string) (T, error) {
	var value, zero T
	raw, present := who.own[name]
	if !present || raw.Kind() == 'n' {
		return zero, &verdict.Rejection{
			Reason: verdict.Forbidden, Detail: fmt.Sprintf("the token has no claim %q", name), Err: ErrNoClaim,
		}
	}
	if json.Unmarshal(raw, &value, claimOptions) != nil {
		return zero, reject(verdict.Forbidden, fmt.Sprintf("the claim %q does not fit the Go type %T", name, zero))
	}
	return value, nil
}
