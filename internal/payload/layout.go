// Package payload reads a message through its guard's codec: once, and the same for the checks and the handler.
package payload

import (
	"errors"
	"reflect"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// Layout is how one guard's messages are read. The zero Layout is plain JSON.
type Layout struct {
	// Envelope may be nil. One with a token in it is looked for in payloads of up to MaxSealed bytes.
	Envelope  codec.Envelope
	MaxSealed int
	// Type names a message's entry in Kinds, and Base is for one that has none.
	Type  *locate.Spec
	Base  Kind
	Kinds map[string]*Kind
	// Strangers is told, once, of a Go type that shares no member with a payload. It may be nil.
	Strangers func(reflect.Type)
	told      atomic.Bool
}

// Kind is how the messages of one type are read.
type Kind struct {
	codec.Reader
	// GoType is what Decode gives.
	GoType   reflect.Type
	Subjects []*jsonfield.Path
	// Unread says that the codec needs a type's Go type, and so cannot read a message of no known type.
	Unread bool
}

// Unseal returns the message inside msg if the envelope has the token, and otherwise msg. later is the codec's deferral.
func (l *Layout) Unseal(msg *message.Message) (_ *message.Message, later *verdict.Deferral) {
	if l.Envelope == nil || len(msg.Payload) > l.MaxSealed || wire.Token(msg.Metadata) != "" {
		return msg, nil
	}
	if _, unreadable := msg.Metadata[wire.UnreadableKey]; unreadable {
		return msg, nil
	}
	opened, err := l.Read(msg, msg.Payload, nil).open()
	if err != nil || opened.Metadata[wire.TokenKey] == "" {
		later, _ = errors.AsType[*verdict.Deferral](err)
		return msg, later
	}
	inner := message.NewMessageWithContext(msg.Context(), msg.UUID, opened.Payload)
	inner.Metadata = opened.Metadata
	return inner, nil
}

// Subjects returns the values of the subject fields of a message that may be forged, and whether those are all.
func (l *Layout) Subjects(msg *message.Message) (found []string, whole bool) {
	r := l.Read(msg, msg.Payload, nil)
	kind, whole := r.kind(), true
	for _, other := range l.Kinds {
		whole = whole && (kind != &l.Base || len(other.Subjects) == len(kind.Subjects))
	}
	if len(kind.Subjects) == 0 {
		return nil, whole
	}
	text, err := r.JSON()
	if err != nil { // It may be JSON all the same.
		text = r.Data()
	}
	for _, path := range kind.Subjects {
		values, read := path.Collect(text)
		found, whole = append(found, values...), whole && read
	}
	return found, whole && err == nil
}
