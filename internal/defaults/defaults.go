// Package defaults holds the settings that both the stages and the guard that composes them must know.
package defaults

import (
	"fmt"
	"time"
)

// The defaults.
const (
	Concurrency      = 64
	Timeout          = 5 * time.Minute
	MaxAttempts      = 10
	FirstBackoff     = time.Second
	MaxBackoff       = time.Minute
	MaxRetryAge      = time.Hour
	LetterRetention  = 14 * 24 * time.Hour
	UntrustedLetters = 10_000
	UntrustedBytes   = 64 << 20
	BlockedLetters   = 100_000
	BlockedBytes     = 512 << 20
	HeldMessages     = 100_000
	HeldBytes        = 256 << 20
	InboxBacklog     = 10_000
	BreakerFailures  = 5
	RateWait         = 24 * time.Hour
	// ObservedTimeout is how long a policy or a store call that only observes may keep a handler waiting.
	ObservedTimeout = 2 * time.Second
	// Drain leaves the transport half of the 30 seconds that Watermill's router waits when it closes.
	Drain = 15 * time.Second
)

// Longest bounds every configured duration, so that no retention is unlimited and no sum of durations overflows.
const Longest = 10 * 366 * 24 * time.Hour

// Set gives a zero field its default, and refuses a negative one.
func Set[T int | int64 | time.Duration](name string, field *T, fallback T) error {
	if *field < 0 {
		return fmt.Errorf("%s must not be negative, and is %v", name, *field)
	}
	if length, timed := any(*field).(time.Duration); timed && length > Longest {
		return fmt.Errorf("%s must be at most ten years, and is %v", name, length)
	}
	if *field == 0 {
		*field = fallback
	}
	return nil
}
