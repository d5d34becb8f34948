package millguard

import (
	"errors"
	"slices"

	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/verdict"
)

// InsecureObserve has these checks, or all if none is named, report what they would have refused and let the message
// through. The report is an event with Observed set. It is for adopting a guard on a live consumer; [Irreversible]
// refuses it.
//
// Observing the token also observes what is read from it: the policies, the rate limits, and freshness and order unless
// they come from the payload. The handler then sees the message's own UUID and metadata, and an originator only if the
// token was verified. A signed message is also a duplicate of its unsigned copy.
//
// The deadline, the concurrency limit and the attempt limit are always enforced, and an entry that the transport could
// not read is always rejected.
func InsecureObserve(checks ...verdict.Check) Option {
	if len(checks) == 0 {
		checks = engine.Checks
	}
	return func(c *config) error {
		c.settle.InsecureObserve = append(c.settle.InsecureObserve, checks...)
		return nil
	}
}

func (c *config) observes(check verdict.Check) bool {
	return slices.Contains(c.settle.InsecureObserve, check)
}

// verified reports whether every message that runs has a verified token.
func (c *config) verified() bool { return c.signed() && !c.observes(verdict.CheckToken) }

// observeWithToken adds the checks that a sender could escape by leaving an observed token off.
func (c *config) observeWithToken() {
	if !c.signed() || c.verified() {
		return
	}
	c.settle.InsecureObserve = append(c.settle.InsecureObserve, verdict.CheckPolicy, verdict.CheckRate)
	if !c.ownDate() {
		c.settle.InsecureObserve = append(c.settle.InsecureObserve, verdict.CheckFreshness)
	}
	if rules := c.order(); rules != nil && rules.Key == nil {
		c.settle.InsecureObserve = append(c.settle.InsecureObserve, verdict.CheckOrder)
	}
}

// checkObserved refuses an enforced check that an observed one would undermine.
func (c *config) checkObserved() error {
	var faults []error
	if c.observes(verdict.CheckType) {
		for _, k := range c.types {
			if (k.parses() && !c.observes(verdict.CheckSchema)) || (len(k.policies) > 0 && !c.observes(verdict.CheckPolicy)) ||
				(k.window != 0 && !c.observes(verdict.CheckFreshness)) {
				faults = append(faults, errors.New("InsecureObserve: a type's own checks cannot be enforced while the type is only observed"))
				break
			}
		}
	}
	if rules := c.order(); rules != nil && c.signed() && !c.verified() && !c.observes(verdict.CheckOrder) && !rules.AcrossIssuers {
		faults = append(faults, errors.New("InsecureObserve: while the token is observed, an enforced order needs ordering.AcrossIssuers, "+
			"or a key's signed and unsigned messages would be two sequences"))
	}
	return errors.Join(faults...)
}

// checks names the checks that are on, for the store's record of the guard.
func (c *config) checks() (enforced, observed []string) {
	on := map[verdict.Check]bool{
		verdict.CheckBounds: true, verdict.CheckToken: c.signed(), verdict.CheckType: len(c.types) > 0, verdict.CheckFreshness: c.dated(),
		verdict.CheckSchema:        c.every(kind.validates),
		verdict.CheckPolicy:        c.every(func(k kind) bool { return len(k.policies) > 0 }),
		verdict.CheckDeduplication: c.store != nil, verdict.CheckRate: len(c.dedup.RateLimits) > 0, verdict.CheckOrder: c.dedup.Order != nil,
	}
	for _, check := range engine.Checks {
		switch {
		case !on[check]:
		case c.observes(check):
			observed = append(observed, string(check))
		default:
			enforced = append(enforced, string(check))
		}
	}
	return enforced, observed
}
