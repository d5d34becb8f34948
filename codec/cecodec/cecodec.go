// Package cecodec is the codec of CloudEvents 1.0, in structured JSON and in binary mode. It links no SDK.
//
// A guard's schema, Go types and pointers to fields are for the event's data. Its ID is the event's source with its id,
// its type is the event's, and so is its date. Each attribute is the metadata entry "ce-" and its name, whichever way it
// came: for a codec.Source, and for millguard.MetadataFrom.
package cecodec

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
)

// TokenAttribute is the extension attribute in which an event can carry its token.
const TokenAttribute = "millguardtoken"

// New returns the codec of events whose data is read by another, such as codec.JSON().
func New(data codec.Codec) codec.Codec { return envelope{data} }

type envelope struct{ data codec.Codec }

func (e envelope) Reader(typ reflect.Type) (codec.Reader, error) {
	if _, wrapped := e.data.(codec.Envelope); wrapped || e.data == nil {
		return codec.Reader{}, errors.New("cecodec.New: the codec of the data is nil, or is an envelope itself")
	}
	return e.data.Reader(typ)
}

func (envelope) Open(msg *message.Message) (*message.Message, error) { return open(msg) }

func (envelope) Sources() codec.Sources {
	return codec.Sources{
		ID:   []codec.Source{codec.Metadata(prefix + "source"), codec.Metadata(prefix + "id")},
		Date: codec.Metadata(prefix + "time"), Type: codec.Metadata(prefix + "type"),
	}
}

// Token signs an event for topic, and returns the value for its [TokenAttribute]. event is its structured JSON, and ctx names
// its originator, as a message's context does for [authz.Signer.Sign].
//
// The token is for the data's bytes and for each attribute that the event has now, but for those of tracing. So the event
// can travel in either mode, and change modes on its way. A guard hides the attributes that are added later.
func Token(ctx context.Context, signer *authz.Signer, topic string, event []byte) (string, error) {
	msg, err := open(message.NewMessage("", event))
	if err != nil {
		return "", fmt.Errorf("cecodec: cannot sign the event: %w", err)
	}
	msg.UUID = msg.Metadata[prefix+"source"] + " " + msg.Metadata[prefix+"id"]
	msg.SetContext(ctx)
	if msg, err = signer.Sign(topic, msg); err != nil {
		return "", err
	}
	return msg.Metadata[authz.TokenKey], nil
}
