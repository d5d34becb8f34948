// Package verdict holds the words that every part of millguard shares: what became of a message (an [Outcome]),
// why (a [Reason]), and the errors with which a handler says "never" ([Reject]) or "later" ([Later]).
//
// It imports only the standard library.
package verdict

// Outcome is what became of one delivery of a message.
type Outcome string

// The outcomes. Every one but Retry acks the message.
const (
	Done      Outcome = "done"      // The handler ran and succeeded.
	Duplicate Outcome = "duplicate" // The action was already done or rejected; the handler did not run.
	Retry     Outcome = "retry"     // The message will be tried again.
	Held      Outcome = "held"      // The store keeps the message until it may run.
	Ignored   Outcome = "ignored"   // The message was deliberately skipped.
	Rejected  Outcome = "rejected"  // The message became a dead letter.
)

// Reason is a stable code for why a message was rejected, retried, held or ignored.
type Reason string

// The reasons for a rejection, in the order of the stages that give them.
const (
	TooLarge          Reason = "too_large"          // The payload, metadata or token is over its byte bound.
	Unsigned          Reason = "unsigned"           // There is no token.
	BadToken          Reason = "bad_token"          // The token is ill-formed, or its signature is wrong.
	UnknownKey        Reason = "unknown_key"        // The issuer is not trusted, or has no such key.
	WrongAudience     Reason = "wrong_audience"     // The token was made for another topic.
	Tampered          Reason = "tampered"           // The payload or a signed metadata entry was changed.
	RevokedKey        Reason = "revoked_key"        // The signature is right, but its key is no longer the issuer's.
	Blocked           Reason = "blocked"            // The signature is right, but an operator has blocked its issuer or key.
	Stale             Reason = "stale"              // The message was first seen after its window.
	FromFuture        Reason = "from_future"        // The message is dated after now, or is not yet due.
	Malformed         Reason = "malformed"          // The payload is not JSON.
	OutOfBounds       Reason = "out_of_bounds"      // A field is over a bound, or validating takes too much work.
	Ambiguous         Reason = "ambiguous"          // Two JSON parsers could read the payload differently.
	Schema            Reason = "schema"             // The payload does not match the schema or the Go type.
	UnknownType       Reason = "unknown_type"       // The guard does not know the message's type.
	Forbidden         Reason = "forbidden"          // The issuer's grant or a policy refuses the action.
	MissingID         Reason = "missing_id"         // There is no ID to de-duplicate by, or no place to order by.
	IDConflict        Reason = "id_conflict"        // The ID was already used for a different action.
	RateLimited       Reason = "rate_limited"       // The sender is over its rate.
	OrderGap          Reason = "order_gap"          // The message's predecessor is not done, or its turn is past.
	AttemptsExhausted Reason = "attempts_exhausted" // The attempt limit or the maximum retry age was reached.
	HandlerRejected   Reason = "handler_rejected"   // The handler said "never".
	ReplayDeclined    Reason = "replay_declined"    // A released dead letter is no longer correct to run, or nothing could say.
	Imported          Reason = "imported"           // The dead letter was brought in from a backlog.
)

// Superseded is why an older message is ignored under latest-wins. A message of an unknown type is ignored as
// UnknownType, and one is held as RateLimited or OrderGap.
const Superseded Reason = "superseded"

// Queued is why the inbox holds a message that has passed its checks.
const Queued Reason = "queued"

// The reasons for a retry. Only HandlerFailed and HandlerTimeout use up an attempt. With non-blocking retries a message
// from the broker is held for them. One that is not due yet waits as FromFuture.
const (
	HandlerFailed     Reason = "handler_failed"     // The handler returned an error, nacked or panicked.
	HandlerTimeout    Reason = "handler_timeout"    // The handler failed after its deadline had passed.
	HandlerDeferred   Reason = "handler_deferred"   // The handler said "later".
	PolicyUnavailable Reason = "policy_unavailable" // A policy could not answer.
	KeysUnavailable   Reason = "keys_unavailable"   // The token's key may exist, but has not been fetched.
	StoreUnavailable  Reason = "store_unavailable"  // The store or the poison topic did not answer.
	LettersFull       Reason = "letters_full"       // The message is to be a dead letter, and the guard has no room for one.
	InProgress        Reason = "in_progress"        // Another copy of the message is running.
	BackingOff        Reason = "backing_off"        // The message came back before its backoff was over.
	LeaseLost         Reason = "lease_lost"         // The claim ran out, or another worker took it.
	Interrupted       Reason = "interrupted"        // A shutdown or the transport cancelled the message.
	Misconfigured     Reason = "misconfigured"      // The guard was added to the router in a way that would lose messages.
	PublishFailed     Reason = "publish_failed"     // The handler is done, but its outputs were not published.
	Paused            Reason = "paused"             // An operator has paused the guard.
	CircuitOpen       Reason = "circuit_open"       // The circuit breaker is open, or the message failed as its probe.
	Backlog           Reason = "backlog"            // There is no room to hold the message until earlier ones are done.
)
