// Package millguard gives a Watermill handler the checks of an API endpoint.
//
// A guarded handler runs only on a message that is within bounds, signed by an issuer entitled to the action, fresh,
// valid, authorised and not already done. A message is acked only when it is done, known to be settled, or stored as
// a dead letter. Build a [Guard] with [New], and add the handler with [Guard.AddConsumerHandler].
//
// The handler keeps its signature, or takes a Go type with [WithHandler]. It says "never" with [verdict.Reject] and "later" with [verdict.Later]; any other
// error uses one of its attempts. Its message's context holds the payload ([PayloadFrom]), the attempt
// ([AttemptFrom]), the originator ([authz.OriginatorFrom]) and an idempotency key ([idempotency.KeyFrom]).
package millguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/subscription"
)

// Store keeps a guard's claims and dead letters. The packages under store implement it; others cannot.
type Store interface {
	idempotency.Store
	deadletter.Store
}

// Guard is the chain of checks for one handler. It is safe for concurrent use.
type Guard struct {
	// handlerName is that of its handler in a router.
	name, handlerName string
	handlers          map[string]*typedHandler
	engine            *engine.Engine
	stages            []message.HandlerMiddleware
	maxAttempts       int
	maxInFlight       int
	drain             time.Duration
	store             Store
	standing          bool
	sole              *soleHandler
	verifier          *authz.Verifier
	skew              time.Duration
	// announcer is nil unless the guard keeps dead letters in a store.
	announcer *announcer
}

// New returns a guard, or an error that names every setting that is wrong.
//
// The name identifies the handler's claims and dead letters in the store. Give it to every worker of this handler and
// to no other handler, and keep it: under a new name, what was done can run again.
//
// Byte bounds, a deadline, a concurrency limit and bounded retries are always on; options add the other checks.
// Rejected messages need a home: [WithStore], [WithPoisonTopic] or [InsecureDiscardRejected].
func New(name string, opts ...Option) (*Guard, error) {
	cfg := newConfig(name)
	var faults []error
	for _, opt := range opts {
		if opt == nil {
			faults = append(faults, errors.New("an option is nil"))
		} else {
			faults = append(faults, opt(cfg))
		}
	}
	err := errors.Join(faults...)
	if err == nil {
		cfg.useEnvelope()
		cfg.observeWithToken()
		err = cfg.validate()
	}
	g := &Guard{name: name, maxAttempts: cfg.settle.MaxAttempts, maxInFlight: cfg.inFlight(), drain: cfg.drain, store: cfg.store, standing: cfg.standing}
	if err == nil {
		g.handlerName, g.handlers = cmp.Or(cfg.handlerName, name), cfg.handlers()
		g.verifier, g.skew = cfg.token.Verifier, cfg.skew()
		g.stages, err = cfg.stages()
		g.sole = cfg.sole
	}
	if err == nil {
		g.engine, err = engine.New(cfg.settle)
	}
	if err == nil && cfg.settle.Store != nil {
		g.announcer, err = cfg.newAnnouncer(g.engine)
	}
	if err != nil {
		return nil, fmt.Errorf("millguard: guard %q: %w", name, err)
	}
	cfg.warn(g.engine)
	return g, nil
}

func (g *Guard) subscription(stopping context.Context, topic string) *subscription.Subscription {
	sub := subscription.New(stopping)
	sub.Guard, sub.Topic, sub.Polls = g.name, topic, g.engine.Poller != nil
	return sub
}

// AddConsumerHandler adds a guarded handler to the router, under the guard's name. It is the router's method of the
// same name, with [Guard.Subscriber] and [Guard.Middleware] in place.
func (g *Guard) AddConsumerHandler(router *message.Router, topic string, sub message.Subscriber, h message.NoPublishHandlerFunc) *message.Handler {
	watched := engine.Watch(func(msg *message.Message) ([]*message.Message, error) { return nil, h(msg) })
	handler := router.AddConsumerHandler(g.handlerName, topic, g.Subscriber(sub), func(msg *message.Message) error {
		_, err := watched(msg)
		return err
	})
	handler.AddMiddleware(g.Middleware)
	return handler
}

// AddHandler is [Guard.AddConsumerHandler] for a handler that returns messages to publish. With a store they are kept
// until they have been published, so that a failure to publish does not run the handler again.
func (g *Guard) AddHandler(
	router *message.Router, topic string, sub message.Subscriber, publishTopic string, pub message.Publisher, h message.HandlerFunc,
) *message.Handler {
	handler := router.AddHandler(g.handlerName, topic, g.Subscriber(sub), publishTopic, pub, engine.Watch(h))
	handler.AddMiddleware(g.Middleware)
	return handler
}

// Middleware is a [message.HandlerMiddleware] that runs every check. h gets a copy of the message: its Ack does not
// reach the broker, and its Nack is a failure.
func (g *Guard) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return g.engine.Handler(g.stages, h)
}

// AttemptFrom returns which attempt this is, from 1, or 0 outside a guarded handler.
func AttemptFrom(ctx context.Context) int {
	if d := engine.From(ctx); d != nil {
		return d.Attempt()
	}
	return 0
}
