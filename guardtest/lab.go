package guardtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	wmmiddleware "github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/failure"
	"github.com/millguard/millguard/internal/intent"
	"github.com/millguard/millguard/verdict"
)

// lab makes an experiment's messages, sends them and watches what happens.
type lab struct {
	Experiment
	reader codec.Reader
	// good is the payload of the first good message.
	good   *value
	drafts int
	// usual is the most effects that one good message has had.
	usual int
}

// observation is what came of a delivery.
type observation struct {
	result  Result
	detail  string
	err     error
	effects int
	// outcome and reason are a guard's, if there is one.
	outcome verdict.Outcome
	reason  verdict.Reason
	// failed says that the handler did not succeed, whatever its effects.
	failed bool
	// stuck says that it has not returned.
	stuck bool
	// waitsForCopy says that a guard turned the message back because another copy holds its claim.
	waitsForCopy bool
}

// gravity is 0 for a result that passes, and higher for a worse one.
func (o observation) gravity() int {
	return 1 + slices.Index([]Result{Undecided, TookEffect, Panicked, Hung}, o.result)
}

// draft returns an unsigned message that no other trial has used.
func (l *lab) draft(from func(int) *message.Message) (*message.Message, error) {
	l.drafts++
	var given *message.Message
	if from != nil {
		given = from(l.drafts)
	}
	if given == nil {
		return nil, errors.New("the Experiment's Good, or one of Forbidden, gives no message")
	}
	if _, signed := given.Metadata[authz.TokenKey]; signed {
		return nil, errors.New("the Experiment's messages must be unsigned: its Issuer signs each after it was changed")
	}
	msg := given.CopyWithContext()
	msg.UUID, msg.Payload = watermill.NewUUID(), bytes.Clone(given.Payload)
	return msg, nil
}

// sign signs msg as the issuer would, if there is one.
func (l *lab) sign(msg *message.Message) (*message.Message, error) {
	if l.Issuer == nil {
		return msg, nil
	}
	return signAs(l.Issuer.signer, l.Issuer.topic, msg)
}

func signAs(signer *authz.Signer, topic string, msg *message.Message) (*message.Message, error) {
	// A signer applies claims only to the message that they were set for, and this one has a new UUID and payload.
	in := intent.From(msg.Context())
	in.For = intent.Owner{}
	msg.SetContext(intent.With(msg.Context(), in))
	return signer.Sign(topic, msg)
}

// control sends a good message, with padding after its payload. It is an error if that does not succeed.
func (l *lab) control(padding []byte) error {
	msg, err := l.draft(l.Good)
	if err != nil {
		return err
	}
	msg.Payload = append(msg.Payload, padding...)
	if msg, err = l.sign(msg); err != nil {
		return err
	}
	return l.succeed(msg)
}

func (l *lab) succeed(msg *message.Message) error {
	seen := l.send(msg, 1)
	if seen.result == TookEffect && !seen.failed {
		l.usual = max(l.usual, seen.effects)
		return nil
	}
	what := fmt.Sprintf("the good message did not succeed (%s: %s)", seen.result, seen.detail)
	if seen.err != nil {
		return fmt.Errorf("%s: %w", what, seen.err)
	}
	return errors.New(what)
}

// send delivers copies of msg at once, and returns the gravest thing seen. Its effects are those of all the copies.
func (l *lab) send(msg *message.Message, copies int) observation {
	ctx, cancel := context.WithCancel(context.WithoutCancel(msg.Context()))
	defer cancel()
	// Effects may need a lock that a handler has not given back, so it is under the timeout too.
	answer := make(chan observation, 1)
	go func() {
		seen := observation{result: Panicked, detail: "Effects ended its goroutine", stuck: true}
		defer func() { answer <- seen }()
		before := l.Effects()
		all := l.together(ctx, msg, copies)
		change := l.Effects() - before
		seen = slices.MaxFunc(all, func(a, b observation) int { return a.gravity() - b.gravity() })
		seen.effects = max(change, -change)
	}()
	seen, returned := receive(answer, l.Timeout)
	switch {
	case !returned:
		cancel()
		_, returned = receive(answer, l.Timeout)
		return observation{result: Hung, detail: fmt.Sprint("no answer in ", l.Timeout), stuck: !returned}
	case seen.effects > 0 && seen.result != Panicked:
		seen.result = TookEffect
	}
	return seen
}

func receive(answer <-chan observation, limit time.Duration) (observation, bool) {
	select {
	case seen := <-answer:
		return seen, true
	case <-time.After(limit):
		return observation{}, false
	}
}

func (l *lab) together(ctx context.Context, msg *message.Message, copies int) []observation {
	all, start := make([]observation, copies), make(chan struct{})
	var running sync.WaitGroup
	for i := range all {
		running.Go(func() {
			all[i] = observation{result: Panicked, detail: "the handler ended its goroutine", failed: true}
			defer func() {
				if value := recover(); value != nil {
					all[i].detail = place(failure.Panicked("the handler", value))
				}
			}()
			var events Recorder
			<-start
			_, err := deliver(context.WithValue(ctx, ctxkey.Witness{}, verdict.Observer(events.keep)), l.Handler, msg)
			all[i] = judge(err, events.Events())
		})
	}
	close(start)
	running.Wait()
	return all
}

// place keeps a panic's type and its innermost frame.
func place(own *failure.Error) string {
	first, _, _ := strings.Cut(own.What, " < ")
	return first
}

// judge says what a delivery amounts to if it had no effect.
func judge(err error, events []verdict.Event) observation {
	// Without a guard, only the error is known.
	event := verdict.Event{Reason: verdict.ReasonOf(err), Err: err}
	var observed string
	for _, e := range events {
		if e.Observed {
			observed += ", " + name(e)
		} else if e.Reason != verdict.PublishFailed {
			event = e
		}
	}
	seen := observation{result: Refused, err: event.Err, failed: err != nil || event.Outcome == verdict.Rejected}
	switch {
	case event.Outcome != "":
		seen.outcome, seen.reason, seen.detail = event.Outcome, event.Reason, name(event)+observed
	case err == nil:
		seen.detail = "acked"
	case event.Reason != "":
		seen.detail = "nacked (" + string(event.Reason) + ")"
	default:
		seen.detail = "nacked"
	}

	own, _ := errors.AsType[*failure.Error](event.Err)
	_, recovered := errors.AsType[wmmiddleware.RecoveredPanicError](event.Err)
	_, deferred := errors.AsType[*verdict.Deferral](err)
	switch {
	case own != nil && own.Panic != nil:
		seen.result, seen.detail = Panicked, place(own)
	case recovered:
		seen.result, seen.detail = Panicked, "Watermill's Recoverer caught it"
	case event.Reason == verdict.HandlerTimeout, errors.Is(event.Err, context.DeadlineExceeded):
		seen.result = Hung
	case event.Outcome == verdict.Held, deferred && event.Reason != verdict.HandlerFailed:
		seen.result, seen.waitsForCopy = Undecided, event.Reason == verdict.InProgress
	case err != nil:
		seen.result = Errored
	}
	return seen
}
