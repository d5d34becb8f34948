package authz

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/millguard/millguard/internal/intent"
)

// unusableSubject stands for a subject that cannot be signed. An empty one would read as "none was named", and a
// request with no user would go out under the service's own name.
const unusableSubject = " "

// OnBehalfOf returns a context whose messages are signed for subject, the user or system that caused them.
//
// With no scopes (nil) the signer's default applies; an empty slice that is not nil signs none. Signing fails if
// subject is blank, even with [SignAsSelf]. In a guarded handler OnBehalfOf replaces the incoming originator.
func OnBehalfOf(ctx context.Context, subject string, scopes ...string) context.Context {
	if !isName(subject) {
		subject = unusableSubject
	}
	in := intent.From(ctx)
	in.Subject, in.Scopes = subject, slices.Clone(scopes)
	return intent.With(ctx, in)
}

// SetID has msg signed with a business key, such as "charge-order-4812", in place of its UUID. Consumers
// de-duplicate by it, so an action that is published twice runs once. In a guarded handler it replaces the derived ID.
//
// SetID, [SetNotBefore], [SetOrder] and [SetClaim] keep their values in the message's context: call them after
// msg.SetContext, which would discard them. They apply to this message and its copies, never to another message
// that is given the same context.
func SetID(msg *message.Message, id string) error {
	if !isName(id) {
		return errors.New("authz: SetID: the ID " + nameRule)
	}
	return amend("SetID", msg, func(in *intent.Intent) { in.ID = id })
}

// SetNotBefore says when a delayed message is due. Its lifetime and the consumer's freshness window run from then.
// It does not delay the message. One that arrives early is held by a guard with non-blocking retries, and by any other waits
// if it is at most a minute early, and is otherwise rejected as from_future. See [SetID] for when to call it.
func SetNotBefore(msg *message.Message, due time.Time) error {
	if due.Unix() < 0 || due.Unix() > maxSeconds {
		return errors.New("authz: SetNotBefore: the time must be from 1970 to 9999")
	}
	return amend("SetNotBefore", msg, func(in *intent.Intent) { in.NotBefore = due })
}

// SetOrder gives msg the place seq, from 1 to 2^53-1, in the sequence named key. See [SetID] for when to call it.
func SetOrder(msg *message.Message, key string, seq int64) error {
	if !(order{key, seq}).valid() {
		return errors.New("authz: SetOrder: seq must be from 1 to 2^53-1, and the key " + nameRule)
	}
	return amend("SetOrder", msg, func(in *intent.Intent) { in.OrderKey, in.OrderSeq = key, seq })
}

// SetClaim adds a claim of the producer's own, such as a tenant, which a policy reads with [Claim]. The value is
// encoded as encoding/json would, and anyone who sees the message can read it. The names that the wire format defines,
// and those that start with mg_, are refused. See [SetID] for when to call it.
func SetClaim[T any](msg *message.Message, name string, value T) error {
	if err := checkClaimName(name); err != nil {
		return fmt.Errorf("authz: SetClaim: %w", err)
	}
	encoded, err := json.Marshal(value, claimOptions)
	if err != nil {
		return fmt.Errorf("authz: SetClaim: the value of %q, a %T, has no JSON form or is not valid UTF-8", name, value)
	}
	return amend("SetClaim", msg, func(in *intent.Intent) { in.Claims[name] = encoded })
}

// claimOptions are the rules of encoding/json, less the ones that repair or guess.
var claimOptions = json.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	json.MatchCaseInsensitiveNames(false),
	jsontext.AllowInvalidUTF8(false),
	jsontext.AllowDuplicateNames(false),
)

func checkClaimName(name string) error {
	if !isName(name) {
		return errors.New("a claim's name " + nameRule)
	}
	if why := reserved(name); why != "" {
		return fmt.Errorf("the name %q %s", name, why)
	}
	return nil
}

var errOwnerUnclear = errors.New("its context holds an ID, order, due time or claim that was set for the same " +
	"payload under another UUID; set them on this message itself, or give it a context without them")

// intentOf returns what is to be signed for msg, without what was set for another message.
func intentOf(msg *message.Message, payloadHash string) (intent.Intent, error) {
	in := intent.From(msg.Context())
	if in.For == (intent.Owner{}) {
		return in, nil
	}
	shared := intent.Intent{Subject: in.Subject, Scopes: in.Scopes, Place: in.Place}
	sameUUID, samePayload := in.For.UUID == hashOf([]byte(msg.UUID)), in.For.Payload == payloadHash
	switch {
	case sameUUID && (samePayload || msg.UUID != ""):
		return in, nil
	case samePayload:
		// This is a copy with a new UUID, or a second action that looks alike. To guess wrong would run one action
		// twice, or lose one.
		return shared, errOwnerUnclear
	}
	return shared, nil
}

func amend(caller string, msg *message.Message, change func(*intent.Intent)) error {
	if msg == nil {
		return fmt.Errorf("authz: %s: the message is nil", caller)
	}
	payloadHash := hashOf(msg.Payload)
	in, _ := intentOf(msg, payloadHash) // A message that gets settings of its own inherits none.
	own := make(map[string]stdjson.RawMessage, len(in.Claims)+1)
	maps.Copy(own, in.Claims)
	in.Claims, in.For = own, intent.Owner{UUID: hashOf([]byte(msg.UUID)), Payload: payloadHash}
	change(&in)
	msg.SetContext(intent.With(msg.Context(), in))
	return nil
}
