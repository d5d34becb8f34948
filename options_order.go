package millguard

import (
	"errors"

	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
)

// WithOrder runs the messages of one key one at a time, across all workers, in the policy's order. It needs a store,
// and a verifier unless the policy reads the payload. An early message is held only behind [Guard.Subscriber].
func WithOrder(policy *ordering.Policy) Option {
	return func(c *config) error { return once("WithOrder", &c.dedup.Order, policy) }
}

// WithRateLimit adds a limit on each issuer or each originator. A message must fit in all of them. It needs a store
// and a verifier. A message over a limit is held only behind [Guard.Subscriber].
func WithRateLimit(limit ratelimit.Limit) Option {
	return func(c *config) error {
		c.dedup.RateLimits = append(c.dedup.RateLimits, limit)
		return nil
	}
}

// WithHeldQuota bounds the messages that wait in the store for their turn or their rate. There is no room for
// one past it, or whose sender has three quarters of what the others leave. An early message then waits unacked while its key
// moves, and any other becomes a dead letter. The default is 100,000 messages and 256 MiB, indexes included.
func WithHeldQuota(messages int, bytes int64) Option {
	return func(c *config) error {
		return errors.Join(
			positive("WithHeldQuota's messages", &c.settle.HeldMessages, messages),
			positive("WithHeldQuota's bytes", &c.settle.HeldBytes, bytes),
		)
	}
}
