package verdict

import (
	"context"
	"time"
)

// Event reports the outcome of one delivery. No field but Err holds a payload value, a token or a key.
type Event struct {
	Guard   string
	Outcome Outcome
	// Reason and Detail are set for every outcome but Done and Duplicate.
	Reason Reason
	Detail string
	// ID is the signed ID, or the message's UUID where nothing was verified, cut to 128 bytes.
	ID string
	// Issuer is set only when the token was verified.
	Issuer string
	// Amender is who signed the corrected payload, if the message is an operator's amendment.
	Amender string
	// Attempt counts from 1. It is 0 for a delivery that was settled before it used one.
	Attempt int
	// Observed says that a check which only observes would have given this outcome. The message went on, and has an
	// event of its own.
	Observed bool
	// Age is how old the message was by its own date, or zero if no check has read one.
	Age time.Duration
	// StoreCalls and StoreTime count the calls to the store that this delivery waited for since its last event.
	StoreCalls int
	StoreTime  time.Duration
	// Delay is the time until the next try of a Retry, and the longest until a Held message is looked at again.
	Delay time.Duration
	// Letter is the ID of the dead letter that a rejected message became, or that is being replayed.
	Letter string
	// Dropped says that a rejected message was not kept: its quota was full, or the guard discards.
	Dropped bool
	// Err is the error of the handler, the policy or the store, if there was one. Its text is not millguard's own and
	// may quote the payload.
	Err error
}

// Observer is called with every outcome, on the goroutine that handles the message, so it should return quickly.
// A panic in it is logged and changes nothing.
type Observer func(ctx context.Context, event Event)
