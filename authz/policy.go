package authz

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/verdict"
)

// Policy decides whether who may do what payload asks. It must not change payload.
//
// Nil allows. A *[verdict.Rejection], such as [Deny] returns, refuses, and the message becomes a dead letter. Any other
// error means that the policy cannot answer, and a guard tries the message again. A guard whose codec has an envelope
// gives it the payload inside that.
type Policy func(ctx context.Context, who Originator, payload []byte) error

// RequireScope allows an originator that has every one of the scopes. If one of them is empty or is not a valid
// scope, it returns nil, which a guard refuses when it is made.
func RequireScope(scope string, more ...string) Policy {
	required := append([]string{scope}, more...)
	if checkScopes(required) != nil {
		return nil
	}
	return func(_ context.Context, who Originator, _ []byte) error {
		for _, scope := range required {
			if !who.HasScope(scope) {
				return reject(verdict.Forbidden, fmt.Sprintf("the originator lacks the scope %q", scope))
			}
		}
		return nil
	}
}

// PolicyFor makes a [Policy] of a function that takes the payload as a T, decoded by the guard's codec, or outside a guard
// by schema.Decode. A payload that does not fit T is rejected before decide is called. For a nil function it returns nil,
// which a guard refuses when it is made.
func PolicyFor[T any](decide func(ctx context.Context, who Originator, payload T) error) Policy {
	if decide == nil {
		return nil
	}
	return newTypedPolicy(reflect.TypeFor[T](), func(ctx context.Context, who Originator, raw []byte) error {
		typed, err := payload.As[T](ctx, raw)
		if err != nil {
			return err
		}
		return decide(ctx, who, typed)
	})
}

// newTypedPolicy is never inlined, so that all its policies have the same code. A guard knows them by that, and asks each
// for its type.
//
//go:noinline
func newTypedPolicy(typ reflect.Type, policy Policy) Policy {
	return func(ctx context.Context, who Originator, raw []byte) error {
		if question, ok := ctx.(*payload.Question); ok {
			question.Type = typ
			return Deny("it was only asked for its type")
		}
		return policy(ctx, who, raw)
	}
}

// Deny is how a policy refuses: it returns a forbidden *[verdict.Rejection]. why may quote the payload, since it is
// the rejection's cause, and is not part of the text that is logged.
func Deny(why string) error {
	return &verdict.Rejection{Reason: verdict.Forbidden, Detail: "the policy refused the action", Err: errors.New(why)}
}
