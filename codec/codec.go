// Package codec says how a guard reads a message: its payload, with a [Codec], and its ID, date, type and order, each with
// a [Source].
//
// The schema, the policies, the replay check, the subject fields and the handler all read the payload through the guard's
// codec, so they cannot disagree about what it says. The default is [JSON]. Packages protocodec and cecodec have
// Protobuf and CloudEvents.
package codec

import (
	"encoding/json"
	"errors"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Codec is a format of payloads. Give it to millguard.WithCodec.
type Codec interface {
	// Reader returns how to read the payloads that a guard, or one of its types of message, takes as a typ. typ is nil if
	// the guard names no Go type. An error says that the codec does not suit the type, and fails millguard.New.
	Reader(typ reflect.Type) (Reader, error)
}

// Reader reads one kind of payload. The zero Reader reads JSON into any Go type, as schema.Decode does.
//
// Its functions get a copy of a message that may be forged, and must give the same answer for it each time. An error or a
// panic makes a dead letter. A *verdict.Rejection as malformed, out_of_bounds, ambiguous or schema is kept as it is, and an
// error from verdict.Later has the message tried again. Any other error is malformed, and its text stays out of the log.
type Reader struct {
	// JSON returns the payload as JSON, for a schema, for pointers to fields, and for Go types if Decode is nil. It should
	// succeed for a payload that only breaks a rule, so that its dead letter can be erased by subject.
	JSON func(*message.Message) ([]byte, error)
	// Decode returns a new value of the Reader's type, which is then the only one that the payload is read as. It needs JSON.
	Decode func(*message.Message) (reflect.Value, error)
	// Copy returns a value that shares nothing with one from Decode. Without it each policy and handler has Decode called.
	Copy func(reflect.Value) reflect.Value
	// Validate may be nil. It is part of the schema check, and gets a value from Decode, which it must not change. Rules says
	// that it takes a schema's place, for millguard.Irreversible.
	Validate func(reflect.Value) error
	Rules    bool
	// Has may be nil. It reports whether JSON can give anything at the place that these names lead to, where * is any member
	// or item. millguard.New refuses a pointer to a field that no type of message has.
	Has func(names []string) bool
	// Encode undoes JSON, so that guardtest can change a payload's fields. A guard does not call it.
	Encode func(json []byte) ([]byte, error)
}

// Envelope is a [Codec] for payloads that come wrapped. Its Readers, and a guard's sources, get what Open returns.
type Envelope interface {
	Codec
	// Open returns the message inside msg, with the envelope's attributes as metadata. It is called as a Reader's functions
	// are, and must return a message that is open already as it is. If the envelope had a token, that is the result's
	// authz.TokenKey, and the guard verifies, keeps and passes on the result in the place of msg.
	Open(msg *message.Message) (*message.Message, error)
	// Sources says where an open message has what the guard's options do not name.
	Sources() Sources
}

// Sources are the defaults for millguard.WithID, WithDate and WithTypeFrom. Any may be zero.
type Sources struct {
	ID         []Source
	Date, Type Source
}

type readerOf func(reflect.Type) (Reader, error)

func (f readerOf) Reader(typ reflect.Type) (Reader, error) { return f(typ) }

// JSON returns the codec of a guard that is given none.
func JSON() Codec {
	return readerOf(func(reflect.Type) (Reader, error) { return Reader{}, nil })
}

// Unmarshal returns a codec that reads with a function, such as the Unmarshal method of a cqrs marshaler. into points to a
// new value. A schema and the pointers to fields see that value as encoding/json writes it.
func Unmarshal(unmarshal func(msg *message.Message, into any) error) Codec {
	return readerOf(func(typ reflect.Type) (Reader, error) {
		switch {
		case unmarshal == nil:
			return Reader{}, errors.New("codec.Unmarshal: the function is nil")
		case typ == nil:
			return Reader{}, errors.New("codec.Unmarshal needs the payload's Go type; name it with WithHandler or WithPayloadType")
		}
		decode := func(msg *message.Message) (reflect.Value, error) {
			if typ.Kind() == reflect.Pointer {
				into := reflect.New(typ.Elem())
				return into.Convert(typ), unmarshal(msg, into.Interface())
			}
			into := reflect.New(typ)
			return into.Elem(), unmarshal(msg, into.Interface())
		}
		return Reader{Decode: decode, JSON: func(msg *message.Message) ([]byte, error) {
			value, err := decode(msg)
			if err != nil {
				return nil, err
			}
			return json.Marshal(value.Interface())
		}}, nil
	})
}
