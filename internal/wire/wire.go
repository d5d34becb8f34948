// Package wire holds the names and defaults on which producers and consumers must agree.
package wire

import "time"

const (
	// TokenKey is the metadata key that holds the token.
	TokenKey = "millguard_token"
	// UnreadableKey marks a message that stands for an entry which its transport could not read.
	UnreadableKey = "millguard_unreadable"
	// TypeKey is the metadata key in which Watermill's cqrs names a message's type.
	TypeKey = "name"
	// PoisonReasonKey is the metadata key that Watermill's PoisonQueue sets on a message that it takes.
	PoisonReasonKey = "reason_poisoned"
	// DefaultWindow is how long a message is fresh.
	DefaultWindow = time.Hour
	// DefaultSkew is how far the clocks of producer and consumer may differ.
	DefaultSkew = 30 * time.Second
	// MaxSkew is the largest skew that can be configured.
	MaxSkew = 10 * time.Minute
)

// UnsignedKeys returns the metadata keys that are neither signed nor dropped by default: tracing and correlation
// entries, which every hop may rewrite.
func UnsignedKeys() []string {
	return []string{
		CorrelationKey,
		"traceparent", "tracestate",
		"b3", "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled", "x-b3-flags",
		"uber-trace-id", "X-Amzn-Trace-Id", "AWSTraceHeader",
	}
}

// CorrelationKey is the metadata entry of Watermill's correlation ID.
const CorrelationKey = "correlation_id"
