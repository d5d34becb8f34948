package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/hold"
	"github.com/millguard/millguard/internal/inherit"
	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/internal/subscription"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/transport"
	"github.com/millguard/millguard/verdict"
)

// Delivery is one delivery of one message. It travels in the context of the copy that the stages pass on.
type Delivery struct {
	// Original is the transport's message. Nothing changes it, and no handler sees it.
	Original *message.Message
	// Message is the copy. It shares Original's payload and metadata until Isolate, so that a message can be refused for
	// its size without being copied.
	Message *message.Message
	// Transport is the context that the message came with.
	Transport context.Context
	// Replay is set for a released dead letter, and Held for a held message that has come back.
	Replay, Held *hold.Message

	// What the checks have read from the message: its verified token, the metadata entry that names its type, and its date.
	Token   *authz.Token
	TypeKey string
	Issued  time.Time
	// Unopened says that its envelope, which may have the token, cannot be opened yet.
	Unopened *verdict.Deferral
	// Fresh says that it has passed the freshness check.
	Fresh bool
	// Input is what the handler's outputs must not take over from its message.
	Input *inherit.Input

	e   *Engine
	sub *subscription.Subscription
	// routed is the message that the router acks: Original, unless this delivery is inside another.
	routed *message.Message
	// arrived is Original, unless the token had another name, or was in an envelope.
	arrived  *message.Message
	isolated bool
	// amender is the verified token of an amendment, and amends the message as it first came.
	amender *authz.Token
	amends  *Delivery
	// past is what this process knows of the message's earlier deliveries, and waited its own time in outages.
	past   history
	waited time.Duration
	// retried is when its retry age began, if its claim has said.
	retried time.Time
	attempt int
	// looked is the claim's record, if it has been read without being claimed, and claim is set once it has been asked for.
	looked *backend.Record
	claim  *claim
	layout *payload.Layout
	// readings are of the message as it arrived, and as it was signed.
	readings struct {
		sync.Mutex
		arrived, signed *payload.Reading
	}
	// intake is why it is on its way to the inbox shelf, if it is, and noRoom says that it was turned away there.
	intake verdict.Reason
	noRoom bool
	// behind says that it is old enough to come from a backlog.
	behind bool
	// laneOf is its lane, once its key has been asked for.
	laneOf *string
	// probe lets it run while the circuit breaker is open.
	probe *flow.Probe
	// concluded is the outcome that the claim or the type gave, if it is final: done, duplicate, ignored or held in the inbox, and why.
	concluded verdict.Outcome
	why       decide.Stop
	confirm   func(published bool)
	// ends are called, last first, when the delivery is over.
	ends []func()
	// These are atomic because outputs are confirmed on another goroutine.
	storeCalls, storeTime atomic.Int64
	// last is nil unless the caller wants the outcome.
	last *atomic.Pointer[verdict.Event]
}

func (e *Engine) begin(msg *message.Message) *Delivery {
	d := &Delivery{Original: msg, Transport: msg.Context(), e: e, routed: msg, arrived: msg, layout: cmp.Or(e.Layout, plainJSON), past: history{firstSeen: e.Clock()}}
	// From here on, and in the store, a token that a hop has renamed has its own name.
	if name, _ := wire.Find(msg.Metadata, authz.TokenKey); name != authz.TokenKey {
		d.Original = msg.CopyWithContext()
		d.Original.Metadata[authz.TokenKey] = msg.Metadata[name]
		delete(d.Original.Metadata, name)
	}
	d.Original, d.Unopened = d.layout.Unseal(d.Original)
	metadata := d.Original.Metadata
	if outer := From(d.Transport); outer != nil && outer.passedOn(msg) {
		if e.Layout == nil && e.Name == "" { // A stage alone reads as the guard around it does.
			d.layout = outer.layout
		}
		if outer.Message == msg {
			d.routed = outer.routed
		}
		// The outer guard has taken the token off, and this one's Token stage and letters need it.
		if outer.Token != nil && metadata[authz.TokenKey] == "" {
			d.Original = msg.CopyWithContext()
			d.Original.Metadata[authz.TokenKey] = outer.Original.Metadata[authz.TokenKey]
		}
	}
	d.sub = subscription.From(d.Transport)
	d.Input = inherit.Of(d.Original)
	d.Message = message.NewMessageWithContext(d.context(), msg.UUID, d.Original.Payload)
	d.Message.Metadata = metadata
	return d
}

func (d *Delivery) context() context.Context {
	return context.WithValue(d.Input.Context(d.e.signatures.Context(ctxkey.Scrub(d.Transport))), ctxkey.Delivery, d)
}

// passedOn reports whether msg is the delivery's copy, or a copy of that on its way to the same handler. An in-process
// transport can hand the delivery's context to other messages.
func (d *Delivery) passedOn(msg *message.Message) bool {
	return d.Message == msg || (d.Token != nil && msg.UUID == d.Token.ID() && bytes.Equal(msg.Payload, d.Original.Payload) &&
		message.HandlerNameFromCtx(msg.Context()) == message.HandlerNameFromCtx(d.Transport))
}

// From returns the delivery that a handler's context belongs to, or nil.
func From(ctx context.Context) *Delivery {
	d, _ := ctx.Value(ctxkey.Delivery).(*Delivery)
	return d
}

// Guard returns the guard's name, which is empty in a chain with no Settle stage.
func (d *Delivery) Guard() string { return d.e.Name }

// Logger returns the guard's logger.
func (d *Delivery) Logger() *slog.Logger { return d.e.Logger }

// Now reads the guard's clock.
func (d *Delivery) Now() time.Time { return d.e.Clock() }

// VerifiedEarly notes the token of a message that is refused before its type is read. Its claim is named as if it had been.
func (d *Delivery) VerifiedEarly(token *authz.Token) { d.Token, d.TypeKey = token, d.e.custody.TypeKey }

// signedPart returns a verified message without the bytes that nobody signed.
func (d *Delivery) signedPart() *message.Message {
	msg := message.NewMessage(d.Token.ID(), d.Original.Payload)
	msg.Metadata = d.Token.Metadata()
	msg.Metadata[authz.TokenKey] = d.Original.Metadata[authz.TokenKey]
	return msg
}

// Attempt returns which attempt this is, from 1.
func (d *Delivery) Attempt() int { return d.attempt }

// FirstSeen returns when the message was held or, for any other, when a worker first had it. To come too early is no sight.
func (d *Delivery) FirstSeen() time.Time {
	if waiting, is := d.Waiting(); is {
		return cmp.Or(waiting.Seen, d.Now())
	}
	if d.Held != nil {
		return d.Held.Stored
	}
	return d.past.firstSeen
}

// Born returns when a stored message began to age. It is zero if nothing tells.
func (d *Delivery) Born(stored *hold.Message) time.Time {
	if d.Issued.IsZero() {
		return stored.Head.Born(stored.Stored)
	}
	return d.Issued
}

// OwesOutputs reports whether the delivery replays a letter whose handler is done, and whose outputs are unpublished.
func (d *Delivery) OwesOutputs() bool { return d.Replay != nil && len(d.Replay.Body.Outputs) > 0 }

// Isolate gives the copy a payload and metadata of its own.
func (d *Delivery) Isolate() {
	if d.isolated {
		return
	}
	d.isolated = true
	d.Message.Payload = bytes.Clone(d.Message.Payload)
	metadata := make(message.Metadata, len(d.Message.Metadata))
	maps.Copy(metadata, d.Message.Metadata)
	if reason, requeued := metadata[wire.PoisonReasonKey]; requeued {
		metadata[wire.PoisonReasonKey] = strings.Clone(reason) // See Call.
	}
	d.Message.Metadata = metadata
}

// cancelled reports whether the transport has cancelled the message. A deadline is not a cancellation.
func (d *Delivery) cancelled() bool { return d.Transport.Err() != nil && !d.expired() }

func (d *Delivery) expired() bool {
	return errors.Is(context.Cause(d.Transport), context.DeadlineExceeded)
}

// shuttingDown reports whether the consumer is stopping. Without a subscription any cancellation may be that.
func (d *Delivery) shuttingDown() bool {
	if d.sub != nil {
		return d.sub.Stopping.Err() != nil
	}
	return d.cancelled()
}

// canHold reports whether the guard's own subscriber would bring the message back from the store. A released letter
// waits where it is.
func (d *Delivery) canHold() bool {
	return d.served() && d.sub.Polls && d.Replay == nil
}

// served reports whether the message comes through the guard's own subscriber, or its runner.
func (d *Delivery) served() bool { return d.sub != nil && d.sub.Guard == d.e.Name }

// direct reports whether the caller wants an answer at once, and does any waiting itself.
func (d *Delivery) direct() bool { return d.sub != nil && d.sub.Direct }

// delays reports whether the message's transport can put a redelivery off.
func (d *Delivery) delays() bool {
	_, delays := transport.DelayerFrom(d.Transport)
	return delays
}

func (d *Delivery) atEnd(end func()) { d.ends = append(d.ends, end) }

// age returns the message's retry age, less the store's outages and the guard's stops.
func (d *Delivery) age() time.Duration {
	return d.e.outages.Discount(d.Now().Sub(cmp.Or(d.retried, d.past.firstSeen)))
}

// queued returns how long the message has waited for its turn or its rate, less the same.
func (d *Delivery) queued() time.Duration {
	switch {
	case d.Held != nil:
		return d.e.outages.Discount(time.Since(d.Held.Since()))
	case d.Replay != nil:
		return d.e.outages.Discount(time.Since(d.Replay.FirstTaken))
	case d.canHold():
		return 0
	}
	return d.age()
}
