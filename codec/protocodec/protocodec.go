// Package protocodec has the codecs for Protobuf: [Binary], which cqrs.ProtoMarshaler writes, and [JSON], for protojson.
//
// The payload's Go type is a pointer to a generated message, such as *pb.BookRoom. Its protovalidate rules take the
// schema's place, so a guard whose messages have some can be irreversible. Each payload is also held to bounds on its depth,
// its strings and its lists, and one with a field that the message does not have is rejected.
//
// A pointer to a field, such as "/guest/email", goes by the names in the .proto file, and millguard.New refuses one that
// leads to no field.
package protocodec

import (
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// Option is a setting of a codec. millguard.New reports one that is wrong.
type Option func(*format)

// WithMaxDepth bounds how deep messages nest. The default is 64, and the most is 300.
func WithMaxDepth(levels int) Option { return func(f *format) { f.depth = levels } }

// WithMaxStringBytes bounds every string and bytes field. The default is 256 KiB.
func WithMaxStringBytes(n int) Option { return func(f *format) { f.stringBytes = n } }

// WithMaxMembers bounds every list and map. The default is 10,000.
func WithMaxMembers(n int) Option { return func(f *format) { f.members = n } }

// AllowUnknownFields drops the fields that the message type does not have, for producers that deploy first. In protojson it
// drops an unknown name of an enum's value too. No rule sees what is dropped, and nor does a handler from WithHandler.
func AllowUnknownFields() Option { return func(f *format) { f.allowUnknown = true } }

// Binary returns the codec of Protobuf's wire format.
func Binary(opts ...Option) codec.Codec { return newFormat(false, opts) }

// JSON returns the codec of protojson.
func JSON(opts ...Option) codec.Codec { return newFormat(true, opts) }

type format struct {
	json, allowUnknown          bool
	depth, stringBytes, members int
	// strict parses JSON as a guard does, and has better words for what is wrong with it than protojson.
	strict *schema.Schema
	err    error
}

func newFormat(json bool, opts []Option) *format {
	const mostDepth = 300
	f := &format{json: json, depth: 64, stringBytes: 256 << 10, members: 10_000}
	for _, opt := range opts {
		if opt == nil {
			f.err = errors.New("an option is nil")
			return f
		}
		opt(f)
	}
	if min(f.depth, f.stringBytes, f.members) < 1 || f.depth > mostDepth {
		f.err = fmt.Errorf("each bound must be at least 1, and the depth at most %d", mostDepth)
	} else if json {
		// These leave room for the JSON of any message that is within the bounds.
		f.strict, f.err = schema.Compile([]byte("true"),
			schema.WithMaxDepth(2*f.depth+2), schema.WithMaxStringBytes(1<<30), schema.WithMaxMembers(max(f.members, 10_000)))
	}
	return f
}

// Reader is part of [codec.Codec].
func (f *format) Reader(typ reflect.Type) (codec.Reader, error) {
	r, err := f.reader(typ)
	if err != nil {
		return codec.Reader{}, fmt.Errorf("protocodec: %w", err)
	}
	return codec.Reader{
		JSON: r.asJSON, Encode: r.encode, Rules: r.hasRules,
		Has: func(names []string) bool { return has(r.typ.Descriptor(), names) },
		Decode: func(msg *message.Message) (reflect.Value, error) {
			decoded, err := r.decode(msg.Payload, f.allowUnknown)
			return reflect.ValueOf(decoded), err
		},
		Validate: func(value reflect.Value) error { return r.validate(value.Interface().(proto.Message)) },
		Copy: func(value reflect.Value) reflect.Value {
			return reflect.ValueOf(proto.Clone(value.Interface().(proto.Message)))
		},
	}, nil
}

// decode leaves a missing required field for validate to find.
func (r *reader) decode(payload []byte, dropUnknown bool) (proto.Message, error) {
	msg := r.typ.New().Interface()
	if !r.json {
		if err := (proto.UnmarshalOptions{DiscardUnknown: dropUnknown, AllowPartial: true}).Unmarshal(payload, msg); err != nil {
			return nil, &verdict.Rejection{Reason: verdict.Malformed, Detail: fmt.Sprintf("the payload is not a %s in Protobuf's wire format", r.name()), Err: err}
		}
		return msg, nil
	}
	if err := r.strict.Validate(payload); err != nil {
		return nil, err
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: dropUnknown, AllowPartial: true}).Unmarshal(payload, msg); err != nil {
		return nil, &verdict.Rejection{
			Reason: verdict.Schema, Detail: fmt.Sprintf("a member is not a field of %s, is given twice, or has a value that does not fit", r.name()), Err: err,
		}
	}
	return msg, nil
}

func (r *reader) asJSON(msg *message.Message) ([]byte, error) {
	decoded, err := r.decode(msg.Payload, true)
	if err != nil {
		return nil, err
	}
	// Writing Anys within Anys takes time by the square of their depth, and the message may be a forgery.
	depthAlone := reader{format: &format{depth: r.depth, stringBytes: math.MaxInt, members: math.MaxInt, allowUnknown: true}}
	if f := depthAlone.checkMessage(decoded.ProtoReflect(), 1); f != nil {
		return nil, f.rejection()
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, AllowPartial: true}.Marshal(decoded)
	if err != nil {
		return nil, &verdict.Rejection{Reason: verdict.Schema, Detail: "the message has no JSON form, as for an Any of an unknown type or a time out of range", Err: err}
	}
	return text, nil
}

// encode sends members that are no fields as one unknown field.
func (r *reader) encode(text []byte) ([]byte, error) {
	msg := r.typ.New().Interface()
	strays := protojson.UnmarshalOptions{AllowPartial: true}.Unmarshal(text, msg) != nil
	if err := (protojson.UnmarshalOptions{AllowPartial: true, DiscardUnknown: true}).Unmarshal(text, msg); err != nil || r.json {
		return text, err
	}
	if strays {
		msg.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, protowire.MaxValidNumber, protowire.BytesType), text))
	}
	return proto.MarshalOptions{AllowPartial: true}.Marshal(msg)
}
