package millguard

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// typedHandler is a function from WithHandler.
type typedHandler struct {
	run func(context.Context) error
	// decodes is empty, and fits nil, for one that takes no payload.
	decodes []decoding
	fits    func(*schema.Schema) error
}

var errUnguarded = errors.New("millguard: the context is not that of a guarded handler's message")

// Handle is the handler for the functions from [WithHandler]. Give it to this guard wherever a handler goes:
//
//	guard.AddConsumerHandler(router, "orders", sub, guard.Handle)
//
// It fails for a message that has not come through the guard.
func (g *Guard) Handle(msg *message.Message) error {
	d := engine.From(msg.Context())
	switch {
	case d == nil || !d.ReadBy(g.engine.Layout):
		return errors.New("millguard: Guard.Handle was called outside its guard")
	case len(g.handlers) == 0:
		return &verdict.Deferral{Reason: verdict.Misconfigured, Detail: "Guard.Handle needs WithHandler"}
	}
	handler := cmp.Or(g.handlers[d.Reading().TypeName()], g.handlers[""])
	if handler == nil { // The type is only observed.
		return verdict.Reject(errors.New("no handler takes the message's type"))
	}
	return handler.run(msg.Context())
}

// decodings returns the Go types that the kind's payloads must fit.
func (k kind) decodings() []decoding {
	if k.handler == nil {
		return k.decodes
	}
	return slices.Concat(k.decodes, k.handler.decodes)
}

// beside returns what of the guard's kind applies to a type, whose own handler and replay check replace the guard's.
func (k kind) beside(own kind) kind {
	if own.handler != nil {
		k.handler = nil
	}
	if own.replayType != nil {
		k.replayType = nil
	}
	return k
}

// handlers returns the functions for Handle by type, with the guard's own under "".
func (c *config) handlers() map[string]*typedHandler {
	all := map[string]*typedHandler{"": c.handler}
	for name, own := range c.types {
		all[name] = own.handler
	}
	maps.DeleteFunc(all, func(_ string, h *typedHandler) bool { return h == nil })
	return all
}

// PayloadFrom returns the payload that the guard checked, from the context of a guarded handler's message. A handler that
// returns its error for a payload that does not fit T rejects the message. With [WithPayloadType] it cannot fail.
//
// The guard's codec decodes the payload once for the checks and the handler together. Each call gets a value of its own.
func PayloadFrom[T any](ctx context.Context) (T, error) {
	d := engine.From(ctx)
	if d == nil {
		var none T
		return none, errUnguarded
	}
	return payload.Get[T](d.Reading())
}

// MetadataFrom returns a copy of the metadata of a guarded handler's message, with the attributes of its envelope, such as a
// CloudEvent's. It is nil outside a guard.
func MetadataFrom(ctx context.Context) message.Metadata {
	d := engine.From(ctx)
	if d == nil {
		return nil
	}
	metadata := message.Metadata{}
	maps.Copy(metadata, d.Message.Metadata)
	if opened := d.Reading().Opened(); opened != nil {
		maps.Copy(metadata, opened.Metadata)
	}
	return metadata
}
