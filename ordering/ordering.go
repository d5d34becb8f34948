// Package ordering says in what order a guard runs the messages of one key, such as one account.
//
// A producer gives each message a key and a number from 1 with authz.SetOrder. Under either policy one key runs one
// message at a time, across all workers, and different keys run in parallel. Give the [Policy] to
// millguard.WithOrder, or to a middleware.Deduplicator.
package ordering

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/order"
)

// Policy is an order. It is immutable, and guards may share it.
type Policy struct{ handle }

type handle = order.Handle

// InSequence runs each key's messages as 1, 2, 3 and so on, for events that build on each other.
//
// An early message is held in the store, acked, and delivered when its predecessor is done. If its key stands still
// for the gap timeout it becomes a dead letter with the reason order_gap, and so does, at once, a message whose number
// was skipped or was used by another.
func InSequence(opts ...SequenceOption) (*Policy, error) {
	s := &settings{}
	var faults []error
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("ordering.InSequence: an option is nil")
		}
		faults = append(faults, opt.apply(s))
	}
	s.GapTimeout, s.MaxAhead = cmp.Or(s.GapTimeout, time.Hour), cmp.Or(s.MaxAhead, 10_000)
	if s.StartWait >= s.GapTimeout {
		faults = append(faults, fmt.Errorf("StartAnywhere's wait must be shorter than the gap timeout of %s", s.GapTimeout))
	}
	return s.policy("InSequence", faults)
}

// LatestWins ignores a message once one with a higher number has started, for messages that each carry the whole
// state. The numbers may have gaps, and nothing is held.
func LatestWins(opts ...Option) (*Policy, error) {
	s := &settings{Latest: true}
	var faults []error
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("ordering.LatestWins: an option is nil")
		}
		faults = append(faults, opt(s))
	}
	return s.policy("LatestWins", faults)
}

type settings order.Rules

func (s *settings) policy(name string, faults []error) (*Policy, error) {
	if s.Retention = cmp.Or(s.Retention, 90*24*time.Hour); s.Retention < 2*s.GapTimeout {
		faults = append(faults, fmt.Errorf("the retention of %s must be at least twice the gap timeout of %s", s.Retention, s.GapTimeout))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, fmt.Errorf("ordering.%s: %w", name, err)
	}
	return &Policy{order.NewHandle((*order.Rules)(s))}, nil
}

// Option is a setting of both policies.
type Option func(*settings) error

// SequenceOption is a setting of [InSequence]. Every [Option] is one.
type SequenceOption interface{ apply(*settings) error }

func (o Option) apply(s *settings) error {
	if o == nil {
		return errors.New("an option is nil")
	}
	return o(s)
}

type sequenceOption struct{ Option }

// By reads the place from two sources, and not from the token. The key is a string or an integer. The number is an integer
// from 1 to 2^53-1, which may be in a string; under [LatestWins] it may be an RFC 3339 time, which counts to the microsecond.
func By(key, seq codec.Source) Option { return by("By", key, seq) }

// ByFields is [By] with two JSON Pointers into the payload.
func ByFields(keyPointer, seqPointer string) Option {
	return by("ByFields", codec.Field(keyPointer), codec.Field(seqPointer))
}

func by(option string, key, seq codec.Source) Option {
	return func(s *settings) error {
		var errKey, errSeq error
		s.Key, errKey = locate.Of(key)
		s.Seq, errSeq = locate.Of(seq)
		if err := errors.Join(errKey, errSeq); err != nil {
			return fmt.Errorf("%s: %w", option, err)
		}
		s.KeyField, s.SeqField = s.Key.Field, s.Seq.Field
		return nil
	}
}

// AllowUnordered runs a message that has no number at once. Otherwise it is rejected as missing_id.
func AllowUnordered() Option {
	return func(s *settings) error {
		s.AllowUnordered = true
		return nil
	}
}

// WithRetention sets how long the store remembers a key after its last message. The default is 90 days. After that
// the key is unknown, as a new one is.
func WithRetention(retention time.Duration) Option {
	return func(s *settings) error { return length("WithRetention", &s.Retention, retention) }
}

// AcrossIssuers makes a key one sequence whoever signed it, so any trusted issuer can move it. Otherwise each issuer
// has keys of its own.
func AcrossIssuers() Option {
	return func(s *settings) error {
		s.AcrossIssuers = true
		return nil
	}
}

// SharedAs makes a key one sequence for all the guards, in one store, whose policies have this name. It is for a
// sequence that is spread over topics, and each message must go to exactly one of those guards.
func SharedAs(name string) Option {
	return func(s *settings) error {
		if err := backend.CheckGuardName(name); err != nil {
			return fmt.Errorf("SharedAs: %w", err)
		}
		s.SharedAs = name
		return nil
	}
}

// WithGapTimeout sets how long a held message waits while its key does not move. The default is an hour.
func WithGapTimeout(timeout time.Duration) SequenceOption {
	return sequenceOption{func(s *settings) error { return length("WithGapTimeout", &s.GapTimeout, timeout) }}
}

// WithMaxAhead bounds how far ahead of its key's next number a message may be held, up to a million. One that is
// further waits unacked while its key moves, and is otherwise rejected as order_gap. The default is 10,000.
func WithMaxAhead(distance int) SequenceOption {
	return sequenceOption{func(s *settings) error {
		if distance < 1 || distance > 1_000_000 {
			return fmt.Errorf("WithMaxAhead must be from 1 to a million, and is %d", distance)
		}
		s.MaxAhead = int64(distance)
		return nil
	}}
}

// StartAnywhere lets a key that the store does not know start above 1: at the lowest number that has come within wait
// of the first. It is for sequences that began before the guard did, or that rest for longer than the retention.
// Without it such a key has a gap, which an operator skips.
func StartAnywhere(wait time.Duration) SequenceOption {
	return sequenceOption{func(s *settings) error {
		if wait < 0 {
			return fmt.Errorf("StartAnywhere's wait must not be negative, and is %s", wait)
		}
		s.StartAnywhere, s.StartWait = true, wait
		return nil
	}}
}

func length(option string, target *time.Duration, value time.Duration) error {
	if value < time.Millisecond || value > defaults.Longest {
		return fmt.Errorf("%s must be from a millisecond to ten years, and is %s", option, value)
	}
	*target = value
	return nil
}
