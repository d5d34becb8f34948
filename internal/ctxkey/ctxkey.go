// Package ctxkey lists every value that millguard keeps in a context, so that all of them can be hidden at once.
package ctxkey

import "context"

// Key names one value.
type Key int

// The keys, each with the package that owns its value.
const (
	Delivery     Key = iota // internal/engine
	Attempt                 // internal/engine: the run of a handler under a claim
	Subscription            // internal/subscription
	Stored                  // internal/hold
	Claim                   // internal/lease
	Tx                      // store/pgstore
	Originator              // authz: what verification found
	Intent                  // internal/intent: what a producer asks to have signed
	Run                     // internal/intent: the messages that this run of a handler has signed
	Input                   // internal/inherit
	Signatures              // internal/sigmemo
	Group                   // internal/sqswire: a FIFO queue's message group
	StartBy                 // lambdaguard: when a runner is to start no more messages
	Delayer                 // transport
	EnqueueTime             // transport
	AttemptLimit            // transport
)

// Witness is the key of a verdict.Observer that guardtest puts on a message, to learn what any guard makes of it. Scrub
// leaves it, since the guard may be inside another.
type Witness struct{}

// Scrub returns ctx without any of millguard's values. An in-process transport can hand a publisher's context to a
// consumer, which must not take the upstream handler's originator or claim for its own.
func Scrub(ctx context.Context) context.Context { return scrubbed{ctx} }

type scrubbed struct{ context.Context }

func (s scrubbed) Value(key any) any {
	if _, ours := key.(Key); ours {
		return nil
	}
	return s.Context.Value(key)
}

// Revoked has a verifier return the token of a revoked key, for a guard that rejects it itself.
type Revoked struct{}
