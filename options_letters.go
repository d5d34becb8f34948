package millguard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/payload"
)

// WithReplayCheck is asked, before a released dead letter runs, whether it is still correct to run it: the order may
// have been cancelled since. It gets the payload and the message's age, after every other check has passed, and its
// context has the originator.
//
// If it answers false or panics, nothing runs, and the letter stays with the reason replay_declined. An error means
// that it cannot answer, and it is asked again. It may be asked before each attempt.
func WithReplayCheck[T any](stillCorrect func(ctx context.Context, payload T, age time.Duration) (bool, error)) Option {
	return perType(func(c *config) error {
		switch {
		case stillCorrect == nil:
			return errors.New("WithReplayCheck: the function is nil")
		case c.replayCheck != nil:
			return errors.New("WithReplayCheck is given twice")
		}
		c.replayType = reflect.TypeFor[T]()
		c.replayCheck = func(ctx context.Context, raw []byte, age time.Duration) (bool, error) {
			typed, err := payload.As[T](ctx, raw)
			if err != nil {
				return false, err
			}
			return stillCorrect(ctx, typed, age)
		}
		return nil
	})
}

// InsecureReplayUnchecked lets an [Irreversible] guard run released dead letters without a [WithReplayCheck].
// Otherwise it declines them all.
func InsecureReplayUnchecked() Option {
	return func(c *config) error {
		c.replayUnchecked = true
		return nil
	}
}

// WithAmender lets whoever holds one of keys correct the payload of this guard's dead letters, under that name: see
// [deadletter.Client.Amend]. Give it once for each person or console. An amender sends no message of their own, but can make
// a verified letter say anything that the schema and the policies allow its originator. [AmenderFrom] tells a policy who.
func WithAmender(name string, keys authz.KeySource) Option {
	return func(c *config) error {
		c.amenders = append(c.amenders, authz.Trust(name, keys))
		return nil
	}
}

// AmenderFrom returns the name, as given to [WithAmender], of whoever corrected the payload that a handler or a policy has
// been given. It is "" for a payload that is the producer's own.
func AmenderFrom(ctx context.Context) string {
	if d := engine.From(ctx); d != nil {
		return d.Amender()
	}
	return ""
}

// WithSubjectFields names the payload fields that identify a person, as JSON Pointers such as "/customer/email" or
// "/recipients/*/id". What the guard stores can then be erased by their values, as it always can by its originator.
func WithSubjectFields(pointers ...string) Option {
	return perType(func(c *config) error {
		for _, pointer := range pointers {
			if _, err := jsonfield.Parse(pointer); err != nil {
				return fmt.Errorf("WithSubjectFields: %w", err)
			}
		}
		c.subjectFields = append(c.subjectFields, pointers...)
		return nil
	})
}

// WithEncryption encrypts the message data that the guard stores: payloads, metadata, tokens, outputs and error texts.
// What a listing shows, the originator included, stays readable.
func WithEncryption(keys *deadletter.Keys) Option {
	return func(c *config) error { return once("WithEncryption", &c.settle.Keys, keys) }
}

// WithAlarm calls notify when the guard has dead letters, when the oldest is older than maxAge, when letters were
// dropped or expired, when a quota fills, and when all that is over. [deadletter.AlarmConfig] has the details. It runs in
// [Guard.Subscriber], on every worker; without it the same is only logged, with a maxAge of a day.
func WithAlarm(maxAge time.Duration, notify func(context.Context, deadletter.Alarm)) Option {
	return func(c *config) error {
		if notify == nil {
			return errors.New("WithAlarm: the function is nil")
		}
		c.alarm.Notify = notify
		return positive("WithAlarm's age", &c.alarm.MaxAge, maxAge)
	}
}
