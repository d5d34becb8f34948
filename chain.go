package millguard

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/middleware"
	"github.com/millguard/millguard/verdict"
)

// chain collects stages, outermost first, and what is wrong with them.
type chain struct {
	stages []message.HandlerMiddleware
	faults []error
}

func (ch *chain) add(stage message.HandlerMiddleware, err error) {
	ch.stages, ch.faults = append(ch.stages, stage), append(ch.faults, err)
}

// stages returns the chain that the guard's engine runs, and completes the engine's settings.
func (c *config) stages() ([]message.HandlerMiddleware, error) {
	var dedup *middleware.Deduplicator
	if c.store != nil {
		c.dedup.Store = c.store
		var err error
		if dedup, err = middleware.NewDeduplicator(c.dedup); err != nil {
			return nil, err
		}
		if !c.settle.InsecureDiscard {
			c.settle.Store = c.store
		}
	}
	c.settle.Claims, c.freshness.Deduplicator, c.typing.Deduplicator = hidden.OrZero(dedup), dedup, dedup
	c.settle.SubjectFields, c.freshness.ClockSkew, c.bounds.Verifier = c.subjectFields, c.skew(), c.token.Verifier
	c.settle.Concurrency, c.settle.MaxInFlight, c.settle.KeepsGroups = c.concurrency, c.inFlight(), c.keepsGroups()
	if c.dated() {
		c.settle.Skew = max(c.skew(), time.Second)
	}

	if len(c.amenders) > 0 {
		var err error
		if c.settle.Amenders, err = authz.NewVerifier(letter.AmendAudience(c.settle.Name), c.amenders...); err != nil {
			return nil, fmt.Errorf("WithAmender: %w", errors.Unwrap(err))
		}
	}

	checks, err := c.checksOf(kind{})
	if err == nil && len(c.types) > 0 {
		var types *middleware.Types
		if types, err = c.typesStage(checks); err == nil {
			c.settle.Types, checks = hidden.OrZero(types), []message.HandlerMiddleware{types.Middleware}
		}
	}
	if err != nil {
		return nil, err
	}

	var ch chain
	if dedup != nil && !c.shared {
		c.sole = new(soleHandler)
		ch.add(engine.Step(c.sole.check).Middleware, nil)
	}
	ch.add(middleware.Concurrency(c.concurrency))
	ch.add(middleware.Bounds(c.bounds))
	if c.signed() {
		ch.add(middleware.Token(c.token))
	}
	ch.stages = append(ch.stages, checks...)
	if dedup != nil {
		ch.add(dedup.Middleware, nil)
	}
	ch.add(middleware.Deadline(c.timeout))
	return ch.stages, errors.Join(ch.faults...)
}

func (c *config) typesStage(common []message.HandlerMiddleware) (*middleware.Types, error) {
	c.typing.Types, c.typing.Observed = map[string]middleware.Type{}, common
	for name, own := range c.types {
		stages, err := c.checksOf(own)
		if err != nil {
			return nil, err
		}
		c.typing.Types[name] = middleware.Type{Stages: stages, SubjectFields: own.subjectFields}
	}
	return middleware.NewTypes(c.typing)
}

// checksOf returns the stages between the token and the claim: the guard's, with those of one type.
func (c *config) checksOf(own kind) ([]message.HandlerMiddleware, error) {
	var ch chain
	if c.dated() {
		freshness := c.freshness
		freshness.Window = cmp.Or(own.window, c.window)
		ch.add(middleware.Freshness(freshness))
	}
	if c.codec != nil {
		ch.add(engine.Gate(verdict.CheckSchema, func(d *engine.Delivery) error { return d.Reading().Check() }), nil)
	}
	for _, k := range []kind{c.kind, own} {
		if k.schema != nil {
			ch.add(middleware.Schema(k.schema))
		}
	}
	for _, d := range slices.Concat(c.beside(own).decodings(), own.decodings()) {
		ch.add(d.stage, nil)
	}
	if c.signed() {
		ch.add(middleware.Authorize(middleware.AuthorizeConfig{Policies: slices.Concat(c.policies, own.policies), Timeout: c.timeout}))
	}
	if c.store != nil {
		ch.add(engine.Gate(checkReplay, c.replayOf(own).ask), nil)
	}
	return ch.stages, errors.Join(ch.faults...)
}

func (c *config) replayOf(own kind) replayPolicy {
	policy := replayPolicy{check: own.replayCheck, unchecked: c.replayUnchecked, required: c.irreversible, timeout: c.timeout}
	if policy.check == nil {
		policy.check = c.replayCheck
	}
	return policy
}

// replayMode is what operators are told: unchecked if any type is, and refused only if all are.
func (c *config) replayMode() string {
	modes := []string{c.replayOf(kind{}).mode()}
	if len(c.types) > 0 {
		modes = nil
	}
	for _, own := range c.types {
		modes = append(modes, c.replayOf(own).mode())
	}
	for _, mode := range []string{letter.ReplayUnchecked, letter.ReplayChecked} {
		if slices.Contains(modes, mode) {
			return mode
		}
	}
	return letter.ReplayRefused
}
