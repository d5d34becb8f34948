package middleware

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/failure"
	"github.com/millguard/millguard/verdict"
)

// AuthorizeConfig configures [Authorize].
type AuthorizeConfig struct {
	// Policies are asked in order, and all must allow.
	Policies []authz.Policy
	// Timeout bounds them together. It defaults to 5 minutes.
	Timeout time.Duration
}

// Authorize rejects a message as forbidden unless its issuer asserts a scope that it was granted (if it has grants)
// and every policy allows it. A policy that panics refuses. One that returns any error but a rejection could not
// answer, and the message is tried again without using an attempt. A [Token] stage must come first.
func Authorize(cfg AuthorizeConfig) (message.HandlerMiddleware, error) {
	faults := []error{defaults.Set("Timeout", &cfg.Timeout, defaults.Timeout)}
	if slices.ContainsFunc(cfg.Policies, func(p authz.Policy) bool { return p == nil }) {
		faults = append(faults, errors.New("a policy is nil"))
	}
	if err := invalid("Authorize", faults...); err != nil {
		return nil, err
	}
	policies := slices.Clone(cfg.Policies)
	return engine.Gate(verdict.CheckPolicy, func(d *engine.Delivery) error {
		if d.Token == nil {
			return d.Unsigned(verdict.CheckPolicy)
		}
		if err := d.Token.CheckGrant(); err != nil || d.Intake() {
			return err
		}
		ctx, cancel := context.WithTimeout(d.Message.Context(), min(cfg.Timeout, d.Mode(verdict.CheckPolicy).Timeout))
		defer cancel()
		for _, policy := range policies {
			if err := ask(ctx, policy, d); err != nil {
				return err
			}
		}
		return nil
	}), nil
}

func ask(ctx context.Context, policy authz.Policy, d *engine.Delivery) (err error) {
	defer func() {
		if value := recover(); value != nil {
			panicked := failure.Panicked("a policy", value)
			err = &verdict.Rejection{Reason: verdict.Forbidden, Detail: panicked.What, Err: panicked}
		}
	}()
	// The policy gets bytes of its own, so that it cannot change what has been validated.
	if err = policy(ctx, d.Token.Originator(), bytes.Clone(d.Checked().Data())); err == nil {
		return nil
	}
	failure.Probe(err)
	switch stop := decide.Classify(decide.Check, err); {
	case stop.Kind != decide.Reject:
		return &verdict.Deferral{Reason: verdict.PolicyUnavailable, Detail: "a policy could not answer", Delay: stop.Delay, Err: err}
	case stop.Reason == verdict.Forbidden || decide.IsPayloadReason(stop.Reason):
		return err
	}
	return &verdict.Rejection{Reason: verdict.Forbidden, Detail: "a policy refused the message", Err: err}
}
