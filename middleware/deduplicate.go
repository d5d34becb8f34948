package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/order"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
)

// DeduplicatorConfig configures [NewDeduplicator].
type DeduplicatorConfig struct {
	// Name is required. Handlers with the same name share their claims, and a new name forgets them.
	Name string
	// Store is required.
	Store idempotency.Store
	// IDField is a JSON Pointer to the producer's ID in the payload: a string or an integer. Without it the ID is the
	// message's UUID. After a [Token] stage it is always the signed ID.
	IDField string
	// ID, in place of IDField, is where the ID is, in one or more parts. It also counts after a Token stage.
	ID []codec.Source
	// ByValue takes two payloads under one ID for copies if they have the same value, however they are written.
	ByValue bool
	// Lease is how long a dead worker keeps a message from the others. It defaults to 30 seconds, is at least 100
	// milliseconds, and is renewed while the handler runs.
	Lease time.Duration
	// Retention is how long a settled claim turns copies away. It defaults to 15 days.
	Retention time.Duration

	// RateLimits and then Order are applied to a message once it is claimed, so that a duplicate neither spends a
	// limit nor waits for a turn. Rate limits need a [Token] stage before this one.
	//
	// Only a guard's subscriber can deliver a held message, so in a chain of these stages alone a message that has to
	// wait goes back to its transport.
	RateLimits []ratelimit.Limit
	Order      *ordering.Policy
}

// Deduplicator is the stage that runs each action once. It is a type of its own because [Freshness] and [Settle] ask
// it about messages that never reach it.
type Deduplicator struct{ claims }

type claims = hidden.Value[*engine.Claims]

// NewDeduplicator returns the stage.
func NewDeduplicator(cfg DeduplicatorConfig) (*Deduplicator, error) {
	store, err := backend.Of(cfg.Store)
	faults := []error{
		err, backend.CheckGuardName(cfg.Name),
		defaults.Set("Lease", &cfg.Lease, lease.DefaultDuration), defaults.Set("Retention", &cfg.Retention, lease.DefaultRetention),
	}
	if cfg.Lease < engine.ShortestLease {
		faults = append(faults, fmt.Errorf("the Lease must be at least %s, and is %s", engine.ShortestLease, cfg.Lease))
	}
	x := &engine.Claims{Name: cfg.Name, Store: store, Lease: cfg.Lease, Retention: cfg.Retention, SourcesSigned: len(cfg.ID) > 0, ByValue: cfg.ByValue}
	setting, parts := "ID", cfg.ID
	if cfg.IDField != "" {
		setting, parts = "IDField", []codec.Source{codec.Field(cfg.IDField)}
		if len(cfg.ID) > 0 {
			faults = append(faults, errors.New("ID cannot go with IDField"))
		}
	}
	for _, part := range parts {
		spec, err := specOf(setting, part)
		x.ID, faults = append(x.ID, spec), append(faults, err)
	}
	if cfg.Order != nil {
		x.Order, err = order.Of(cfg.Order)
		faults = append(faults, err)
	}
	x.Limits, err = checkLimits(cfg.RateLimits)
	if err := invalid("NewDeduplicator", append(faults, err)...); err != nil {
		return nil, err
	}
	return &Deduplicator{hidden.New(x)}, nil
}

// Middleware claims the message's ID under a lease, runs next, and records a success before it returns.
//
// A copy of a settled message returns nil without running. A copy of one that is running returns an error, so it is
// never acked first. A lost lease cancels the handler's context. While the store is down the message waits here.
// Outputs are stored with the done record and returned again until the message has been acked.
func (x *Deduplicator) Middleware(next message.HandlerFunc) message.HandlerFunc {
	return engine.Step(hidden.OrZero(x).Run).Middleware(next)
}

// checkLimits returns the limits with their defaults, those for originators first, so that what one originator sends
// over its own limit does not spend its issuer's.
func checkLimits(limits []ratelimit.Limit) ([]ratelimit.Limit, error) {
	limits = slices.Clone(limits)
	var faults []error
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			faults = append(faults, fmt.Errorf("a rate limit's "+format, args...))
		}
	}
	for i := range limits {
		l := &limits[i]
		refuse(l.Per != ratelimit.Issuer && l.Per != ratelimit.Originator, "Per must be ratelimit.Issuer or ratelimit.Originator")
		refuse(l.Messages < 1 || l.Messages > 1_000_000, "Messages must be from 1 to a million, and is %d", l.Messages)
		refuse(l.Period < time.Millisecond || l.Period > 31*24*time.Hour, "Period must be from a millisecond to 31 days, and is %s", l.Period)
		refuse(l.Reject && l.MaxWait != 0, "MaxWait cannot go with Reject")
		if !l.Reject {
			faults = append(faults, defaults.Set("a rate limit's MaxWait", &l.MaxWait, defaults.RateWait))
		}
	}
	slices.SortStableFunc(limits, func(a, b ratelimit.Limit) int { return cmp.Compare(b.Per, a.Per) })
	return limits, errors.Join(faults...)
}
