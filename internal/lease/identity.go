package lease

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"strconv"

	"github.com/google/uuid"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/digest"
	"github.com/millguard/millguard/internal/wire"
)

// KeyOf returns the key of an action's claim. Stored claims depend on it, so it never changes.
func KeyOf(guard, issuer, id string) backend.Key {
	sum := digest.Of("millguard claim 1", guard, issuer, id)
	return backend.Key(sum[:])
}

// JoinID returns the ID that has these parts. Stored claims depend on it, so it never changes.
func JoinID(parts []string) (id string) {
	if len(parts) == 1 {
		return parts[0]
	}
	for _, part := range parts {
		id += strconv.Itoa(len(part)) + ":" + part
	}
	return id
}

// Action is what an ID stands for. The same ID for another Action is a conflict.
type Action struct {
	Payload  []byte
	Subject  string
	Type     string
	OrderKey string
	OrderSeq int64
	// ByValue says that Payload is in its canonical form.
	ByValue bool
	// Sourced is what else tells it from another action: a type or a place that is neither in the token nor in the payload.
	Sourced []string
}

// TypeOf returns an Action's Type: the entry that cqrs goes by, and the one that the guard does if that is another.
func TypeOf(metadata map[string]string, typeKey string) string {
	if typeKey == "" || typeKey == wire.TypeKey {
		return metadata[wire.TypeKey]
	}
	return metadata[wire.TypeKey] + "\x00" + metadata[typeKey]
}

// Fingerprint returns the action's digest. Stored claims depend on it, so it never changes.
func (a Action) Fingerprint() backend.Fingerprint { return a.Retyped()(a.Type) }

// Retyped returns a function that gives the action's digest with any Type, and does not read the payload again.
func (a Action) Retyped() func(kind string) backend.Fingerprint {
	purpose, payload := "millguard action 1", digest.Bytes(a.Payload)
	if a.ByValue || len(a.Sourced) > 0 {
		sum := digest.Of(strconv.FormatBool(a.ByValue), a.Sourced...)
		purpose += string(sum[:])
	}
	return func(kind string) backend.Fingerprint {
		sum := digest.Of(purpose, payload, a.Subject, kind, a.OrderKey, strconv.FormatInt(a.OrderSeq, 10))
		return backend.Fingerprint(sum[:])
	}
}

// Downstream returns the idempotency key that a handler passes on. It has the form of a UUID (version 8), which is
// the one form that every payment and cloud API takes.
func Downstream(key backend.Key) string {
	id := uuid.UUID(key[:])
	id[6] = id[6]&0x0f | 0x80
	id[8] = id[8]&0x3f | 0x80
	return id.String()
}

// NewOwner returns a name for one delivery. It is short because every done record keeps it.
func NewOwner() string {
	var random [9]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return base64.RawURLEncoding.EncodeToString(random[:])
}

// WithKey returns a context for the handler of the action with this key.
func WithKey(ctx context.Context, key backend.Key) context.Context {
	return context.WithValue(ctx, ctxkey.Claim, key)
}

// KeyFrom returns the key in a handler's context.
func KeyFrom(ctx context.Context) (backend.Key, bool) {
	key, ok := ctx.Value(ctxkey.Claim).(backend.Key)
	return key, ok
}
