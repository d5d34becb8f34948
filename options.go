package millguard

import (
	"errors"
	"fmt"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/schema"
)

// Option configures a [Guard].
type Option func(*config) error

// WithSchema rejects a payload that is not strict JSON matching s. The field bounds are options of the schema.
func WithSchema(s *schema.Schema) Option {
	return perType(func(c *config) error { return once("WithSchema", &c.schema, s) })
}

// WithVerifier rejects a message unless it is signed by an issuer that v trusts, for v's topic, is fresh, and asserts
// a scope that its issuer was granted. The handler then sees the signed ID as its UUID, and only signed metadata
// beside the tracing and correlation keys.
func WithVerifier(v *authz.Verifier) Option {
	return func(c *config) error { return once("WithVerifier", &c.token.Verifier, v) }
}

// InsecureAllowUnsignedMetadata lets more metadata keys reach the handler unsigned. Whoever can publish can set them.
func InsecureAllowUnsignedMetadata(keys ...string) Option {
	return func(c *config) error {
		c.token.InsecureUnsignedKeys = append(c.token.InsecureUnsignedKeys, keys...)
		return nil
	}
}

// WithPolicy adds a policy. All must allow a message. One that cannot answer leads to a retry that uses no attempt.
func WithPolicy(policy authz.Policy) Option {
	return perType(func(c *config) error {
		if policy == nil {
			return errors.New("WithPolicy: the policy is nil, or was made from an empty scope or a nil function")
		}
		c.policies = append(c.policies, policy)
		return nil
	})
}

// WithFreshness sets how long after its date a message may first be seen. The default is an hour. A later one is
// rejected as stale, so the window should outlast the backlogs that you expect.
func WithFreshness(window time.Duration) Option {
	return perType(func(c *config) error { return positive("WithFreshness", &c.window, window) })
}

// WithClockSkew sets how far a producer's clock may be off, up to 10 minutes. The default is the verifier's, or 30
// seconds.
func WithClockSkew(skew time.Duration) Option {
	return func(c *config) error {
		if skew < 0 || skew > wire.MaxSkew {
			return fmt.Errorf("WithClockSkew: the skew must be from 0 to %s, and is %s", wire.MaxSkew, skew)
		}
		c.freshness.ClockSkew = max(skew, time.Nanosecond) // A stage takes zero for its default.
		return nil
	}
}

// WithEnqueueTime judges freshness at the time that the broker took the message in, where the transport tells it (SQS
// does), so that a backlog does not go stale. A replay gets a new enqueue time, and is still refused.
func WithEnqueueTime() Option {
	return func(c *config) error {
		c.freshness.UseEnqueueTime = true
		return nil
	}
}

// WithMaxPayload bounds the payload's bytes. The default is 1 MiB.
//
// A signed message over this bound, or another, is a letter that is never dropped, and can be drained once the bound is
// raised. Past 16 times the bound, or its default if that is more, its token is not checked and it counts as untrusted.
func WithMaxPayload(bytes int) Option {
	return func(c *config) error { return positive("WithMaxPayload", &c.bounds.PayloadBytes, bytes) }
}

// WithMaxMetadata bounds the metadata, not counting the token. The default is 64 entries and 64 KiB.
func WithMaxMetadata(entries, bytes int) Option {
	return func(c *config) error {
		return errors.Join(
			positive("WithMaxMetadata's entries", &c.bounds.MetadataEntries, entries),
			positive("WithMaxMetadata's bytes", &c.bounds.MetadataBytes, bytes),
		)
	}
}

// WithMaxToken bounds the token's bytes. The default is 16 KiB.
func WithMaxToken(bytes int) Option {
	return func(c *config) error { return positive("WithMaxToken", &c.bounds.TokenBytes, bytes) }
}

// Irreversible declares that the handler's effect cannot be undone. [New] then fails unless the guard has a schema or a codec's rules, a
// verifier whose issuers all have grants, a policy, and a durable store that keeps its dead letters, and if any
// check is only observed.
func Irreversible() Option {
	return func(c *config) error {
		c.irreversible = true
		return nil
	}
}

// once sets a check that must not be nil, and that a second option must not silently replace.
func once[T any](option string, target **T, value *T) error {
	switch {
	case value == nil:
		return errors.New(option + ": the argument is nil")
	case *target != nil:
		return errors.New(option + " is given twice")
	}
	*target = value
	return nil
}

func positive[T int | int64 | time.Duration](option string, target *T, value T) error {
	if value <= 0 {
		return fmt.Errorf("%s must be positive, and is %v", option, value)
	}
	if length, timed := any(value).(time.Duration); timed && length > defaults.Longest {
		return fmt.Errorf("%s must be at most ten years, and is %v", option, length)
	}
	*target = value
	return nil
}
