package millguard

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/verdict"
)

// Handlers are the guards of a router's handlers, by name.
type Handlers struct{ guards map[string]*Guard }

// WithHandlerName names the guard's handler in its router, where that is not the guard's own name: for one that other code
// has named in a way that no guard can be, or whose name may change.
func WithHandlerName(name string) Option {
	return func(c *config) error {
		if name == "" || c.handlerName != "" {
			return errors.New("WithHandlerName: the name is empty, or is given twice")
		}
		c.handlerName = name
		return nil
	}
}

// ExceptGuarded returns a middleware that is outer for every handler but those of the guards. It is for one that is on the
// whole router and would take a guard's retries, such as Watermill's PoisonQueue.
func ExceptGuarded(outer message.HandlerMiddleware, guard *Guard, more ...*Guard) message.HandlerMiddleware {
	guarded := map[string]bool{guard.handlerName: true}
	for _, other := range more {
		guarded[other.handlerName] = true
	}
	return func(next message.HandlerFunc) message.HandlerFunc {
		wrapped := outer(next)
		return func(msg *message.Message) ([]*message.Message, error) {
			if guarded[message.HandlerNameFromCtx(msg.Context())] {
				return next(msg)
			}
			return wrapped(msg)
		}
	}
}

// GuardHandlers puts each guard around the router's handler that has the guard's name, or the one from [WithHandlerName]. It is for handlers that other
// code adds, such as Watermill's cqrs processors, where a handler group goes by the group's name. Other handlers are
// left as they are.
//
// Call it before the router's Run, which then fails if a guard's handler has not been added: a misspelt name must not
// leave a handler unguarded. Give each handler its subscriber through [Handlers.Subscriber].
func GuardHandlers(router *message.Router, guards ...*Guard) (*Handlers, error) {
	switch {
	case router == nil || len(guards) == 0 || slices.Contains(guards, nil):
		return nil, errors.New("millguard: GuardHandlers needs a router and at least one guard, and none may be nil")
	case router.IsRunning():
		return nil, errors.New("millguard: GuardHandlers must be called before the router runs")
	}
	h := &Handlers{guards: map[string]*Guard{}}
	for _, guard := range guards {
		if h.guards[guard.handlerName] != nil || slices.ContainsFunc(guards, func(other *Guard) bool { return other != guard && other.name == guard.name }) {
			return nil, fmt.Errorf("millguard: GuardHandlers has two guards named %q, or two for its handler", guard.name)
		}
		h.guards[guard.handlerName] = guard
	}
	router.AddPlugin(h.check)
	router.AddMiddleware(h.middleware)
	return h, nil
}

// Subscriber returns sub wrapped by the named handler's guard, as [Guard.Subscriber] does, or sub itself if the handler
// has none. Call it in a cqrs processor's SubscriberConstructor.
func (h *Handlers) Subscriber(handlerName string, sub message.Subscriber) message.Subscriber {
	if guard := h.guards[handlerName]; guard != nil {
		return guard.Subscriber(sub)
	}
	return sub
}

func (h *Handlers) check(router *message.Router) error {
	handlers := router.Handlers()
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(h.guards)) {
		if _, added := handlers[name]; !added {
			faults = append(faults, fmt.Errorf("millguard: the guard %q has no handler of its name; the router has %q", name, slices.Sorted(maps.Keys(handlers))))
		}
	}
	// By now the router has all of its middleware, so this is the innermost.
	router.AddMiddleware(h.watch)
	return errors.Join(faults...)
}

func (h *Handlers) watch(next message.HandlerFunc) message.HandlerFunc {
	watched := engine.Watch(next)
	return func(msg *message.Message) ([]*message.Message, error) {
		if h.guards[message.HandlerNameFromCtx(msg.Context())] != nil {
			return watched(msg)
		}
		return next(msg)
	}
}

// middleware is not told which handler it wraps, so it goes by the name that the router puts in each message's context.
func (h *Handlers) middleware(next message.HandlerFunc) message.HandlerFunc {
	guarded := map[string]message.HandlerFunc{}
	for name, guard := range h.guards {
		guarded[name] = guard.Middleware(next)
	}
	return func(msg *message.Message) ([]*message.Message, error) {
		name := message.HandlerNameFromCtx(msg.Context())
		switch {
		case guarded[name] != nil:
			return guarded[name](msg)
		case name != "":
			return next(msg)
		}
		time.Sleep(defaults.FirstBackoff) // The transport may resend it at once.
		return nil, &verdict.Deferral{
			Reason: verdict.Misconfigured,
			Detail: "the message's context does not name its handler, so its guard is unknown; an outer middleware may have replaced the context",
		}
	}
}
