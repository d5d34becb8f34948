package guardtest

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/intent"
	"github.com/millguard/millguard/verdict"
)

// step changes a message on its way to the handler.
type step func(*message.Message) (*message.Message, error)

func newTrial(q Question, field, change string, forms ...form) trial {
	return trial{Finding{Question: q, Field: field, Change: change}, forms}
}

// once is the form that takes a new message through steps, and sends it.
func (l *lab) once(from func(int) *message.Message, steps ...step) form {
	return func() (observation, error) {
		msg, err := l.draft(from)
		for _, next := range steps {
			if err == nil {
				msg, err = next(msg)
			}
		}
		if err != nil {
			return observation{}, err
		}
		return l.send(msg, 1), nil
	}
}

func alter(change func(*message.Message)) step {
	return func(msg *message.Message) (*message.Message, error) {
		change(msg)
		return msg, nil
	}
}

func (l *lab) authorizationTrials() []trial {
	var trials []trial
	add := func(change string, steps ...step) {
		trials = append(trials, newTrial(Authorization, "token", change, l.once(l.Good, steps...)))
	}
	if l.Issuer == nil {
		trials = append(trials, newTrial(Authorization, "metadata", "missing", l.anonymous()))
	} else {
		add("missing")
		add("signed with another key", l.forge)
		add("with a wrong signature", l.sign, alter(spoilSignature))
		// The payload that is sent is the good one, so that only the signature can refuse it.
		add("for another payload", alter(func(msg *message.Message) { msg.Payload = append(msg.Payload, ' ') }), l.sign,
			alter(func(msg *message.Message) { msg.Payload = msg.Payload[:len(msg.Payload)-1] }))
		add("for another topic", func(msg *message.Message) (*message.Message, error) {
			return signAs(l.Issuer.signer, l.Issuer.topic+"-other", msg)
		})
		add("a year old", l.backdate)
		add("without scopes", alter(func(msg *message.Message) {
			in := intent.From(msg.Context())
			in.Scopes = []string{}
			msg.SetContext(intent.With(msg.Context(), in))
		}), l.sign)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Forbidden)) {
		trials = append(trials, newTrial(Authorization, "forbidden", name, l.forbidden(name)))
	}
	return trials
}

// forbidden counts a refusal only if it came from a policy or the handler. Any other was before they were asked.
func (l *lab) forbidden(name string) form {
	send := l.once(l.Forbidden[name], l.sign)
	return func() (observation, error) {
		seen, err := send()
		asked := seen.outcome == "" || seen.outcome == verdict.Done || slices.Contains([]verdict.Reason{
			verdict.Forbidden, verdict.HandlerRejected, verdict.HandlerFailed, verdict.AttemptsExhausted,
		}, seen.reason)
		if seen.gravity() == 0 && !asked {
			seen.result, seen.detail = Undecided, seen.detail+", and not for who sent it; make it pass the other checks"
		}
		return seen, err
	}
}

// anonymous takes away the metadata, where an unsigned message most likely has its credential. A handler may as well
// refuse that for want of a type or a routing key, so alone it cannot make the answer yes.
func (l *lab) anonymous() form {
	send := l.once(l.Good, alter(func(msg *message.Message) { clear(msg.Metadata) }))
	if len(l.Forbidden) > 0 {
		return send
	}
	return guessed(send, "no effect, but perhaps not for want of a credential; set Issuer or Forbidden")
}

// guessed is a form that can show a fault, but whose refusal may be beside the point.
func guessed(send form, why string) form {
	return func() (observation, error) {
		seen, err := send()
		if seen.gravity() == 0 {
			seen.result, seen.detail = Undecided, why
		}
		return seen, err
	}
}

// spoilSignature leaves a token well-formed and naming the right key, so that only verifying it can refuse it.
func spoilSignature(msg *message.Message) {
	token := []byte(msg.Metadata[authz.TokenKey])
	if first := &token[bytes.LastIndexByte(token, '.')+1]; *first == 'A' {
		*first = 'B'
	} else {
		*first = 'A'
	}
	msg.Metadata[authz.TokenKey] = string(token)
}

func (l *lab) forge(msg *message.Message) (*message.Message, error) {
	key, err := authz.GenerateKey(authz.EdDSA)
	if err != nil {
		return nil, err
	}
	forger, err := l.Issuer.signerWith(key)
	if err != nil {
		return nil, err
	}
	return signAs(forger, l.Issuer.topic, msg)
}

// backdate signs msg a year before the issuer's own clock, which only a token of the issuer's can tell.
func (l *lab) backdate(msg *message.Message) (*message.Message, error) {
	in := intent.From(msg.Context())
	in.NotBefore = time.Time{}
	msg.SetContext(intent.With(msg.Context(), in))
	signed, err := l.sign(msg)
	if err != nil {
		return nil, err
	}
	token, err := l.Issuer.Verifier().Authenticate(context.Background(), signed)
	if err != nil {
		return nil, err
	}
	late, err := l.Issuer.signerWith(l.Issuer.key, authz.WithClock(func() time.Time { return token.IssuedAt().AddDate(-1, 0, 0) }))
	if err != nil {
		return nil, err
	}
	return signAs(late, l.Issuer.topic, msg)
}

func (l *lab) idempotencyTrials() []trial {
	trials := []trial{newTrial(Idempotency, "message", "delivered again", l.again(false)...)}
	if l.Issuer != nil {
		// Unsigned, that would be another message.
		trials = append(trials, newTrial(Idempotency, "message", "replayed with a new UUID", l.again(true)...))
	}
	// Copies need not overlap in the handler, so this is tried several times.
	return append(trials, newTrial(Idempotency, "message", "delivered 8 times at once", slices.Repeat([]form{l.burst}, 5)...))
}

func (l *lab) signedGood() (*message.Message, error) {
	msg, err := l.draft(l.Good)
	if err != nil {
		return nil, err
	}
	return l.sign(msg)
}

// again sends a copy straight after its original, and also after another message, since a handler may remember only its
// last.
func (l *lab) again(newUUID bool) []form {
	return []form{l.copyAfter(0, newUUID), l.copyAfter(1, newUUID)}
}

func (l *lab) copyAfter(others int, newUUID bool) form {
	return func() (observation, error) {
		msg, err := l.signedGood()
		if err == nil {
			err = l.succeed(msg)
		}
		for i := 0; i < others && err == nil; i++ {
			err = l.control(nil)
		}
		if err != nil {
			return observation{}, err
		}
		if newUUID {
			msg.UUID = watermill.NewUUID()
		}
		return afterCopy(l.send(msg, 1)), nil
	}
}

// afterCopy accepts that a guard has a copy wait for the first to be settled, after which it is a duplicate.
func afterCopy(seen observation) observation {
	if seen.result == Undecided && seen.waitsForCopy {
		seen.result = Errored
	}
	return seen
}

func (l *lab) burst() (observation, error) {
	msg, err := l.signedGood()
	if err != nil {
		return observation{}, err
	}
	seen := l.send(msg, 8)
	switch {
	case seen.result == Panicked || seen.result == Hung:
	case seen.effects == 0:
		seen.result, seen.detail = Undecided, "no copy took effect"
	case seen.effects > l.usual:
		seen.detail = fmt.Sprintf("%d effects, where one message has %d", seen.effects, l.usual)
	default:
		seen = observation{result: Refused, detail: "all but one"}
	}
	return seen, nil
}
