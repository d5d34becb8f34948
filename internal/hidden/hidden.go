// Package hidden lets a public type carry what only millguard's own packages may ask of it.
package hidden

// Value is embedded in the public type, under a name that is not exported.
type Value[T any] struct{ v T }

// New returns the Value of v.
func New[T any](v T) Value[T] { return Value[T]{v} }

func (h Value[T]) hidden() T { return h.v }

// Carrier is a type that embeds a Value.
type Carrier[T any] interface{ hidden() T }

// Of returns what a public type carries.
func Of[T any](carrier Carrier[T]) T { return carrier.hidden() }

// OrZero is Of for a pointer, which may be nil.
func OrZero[T, C any, P interface {
	*C
	Carrier[T]
}](carrier P) (v T) {
	if carrier != nil {
		v = carrier.hidden()
	}
	return v
}

// Issuers is what an authz.Verifier carries. It reads no file and asks no server.
type Issuers func() map[string]IssuerKeys

// IssuerKeys is one trusted issuer's keys, as they were last read.
type IssuerKeys struct {
	IDs []string
	// Stale says that the last reading failed, and Unusable that the keys from before it no longer work either.
	Stale, Unusable bool
}

// SigningKey is what an authz.Token carries.
type SigningKey interface {
	// IDs returns the token's key ID, and then any other under which the issuer lists, or has revoked, the same key.
	IDs() []string
}
