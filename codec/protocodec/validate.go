package protocodec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"buf.build/go/protovalidate"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/millguard/millguard/verdict"
)

// reader reads the messages of one type.
type reader struct {
	*format
	typ      protoreflect.MessageType
	hasRules bool
	// packedIn counts the Anys around what is being checked.
	packedIn int
}

func (r *reader) name() protoreflect.FullName { return r.typ.Descriptor().FullName() }

func (f *format) reader(typ reflect.Type) (*reader, error) {
	if typ == nil {
		return nil, cmp.Or(f.err, errors.New("the payload's message type is not named; name it with WithHandler or WithPayloadType"))
	}
	zero, ok := reflect.Zero(typ).Interface().(proto.Message)
	if _, dynamic := zero.(*dynamicpb.Message); !ok || dynamic || typ.Kind() != reflect.Pointer {
		return nil, fmt.Errorf("a %s is not a pointer to a generated message, such as *pb.Order", typ)
	}
	r := &reader{format: f, typ: zero.ProtoReflect().Type()}
	return r, cmp.Or(f.err, r.compile(r.typ.Descriptor(), map[protoreflect.FullName]bool{}))
}

// compile finds a fault in the rules of a message, or of one that it may hold, before a payload does.
func (r *reader) compile(message protoreflect.MessageDescriptor, seen map[protoreflect.FullName]bool) error {
	if message == nil || seen[message.FullName()] {
		return nil
	}
	seen[message.FullName()] = true
	if fault, ok := errors.AsType[*protovalidate.CompilationError](protovalidate.Validate(dynamicpb.NewMessage(message))); ok {
		return fmt.Errorf("the rules of %s: %w", message.FullName(), fault)
	}
	r.hasRules = r.hasRules || proto.HasExtension(message.Options(), validate.E_Message)
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		r.hasRules = r.hasRules || proto.HasExtension(field.Options(), validate.E_Field) ||
			field.ContainingOneof() != nil && proto.HasExtension(field.ContainingOneof().Options(), validate.E_Oneof)
		if err := r.compile(field.Message(), seen); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) validate(msg proto.Message) error {
	if f := r.checkMessage(msg.ProtoReflect(), 1); f != nil {
		return f.rejection()
	}
	if err := proto.CheckInitialized(msg); err != nil {
		return &verdict.Rejection{Reason: verdict.Schema, Detail: "a required field is missing", Err: err}
	}
	if !r.hasRules {
		return nil
	}
	err := protovalidate.Validate(msg, protovalidate.WithFailFast())
	invalid, ok := errors.AsType[*protovalidate.ValidationError](err)
	switch {
	case err == nil:
		return nil
	case !ok || len(invalid.Violations) == 0:
		return &verdict.Rejection{Reason: verdict.Schema, Detail: "a protovalidate rule could not be evaluated", Err: err}
	}
	// The violation's message may quote a value, and its path the key of a map.
	violation := invalid.Violations[0].Proto
	f := fault{reason: verdict.Schema, rule: "breaks the protovalidate rule " + strconv.Quote(violation.GetRuleId()), cause: err}
	for _, step := range slices.Backward(violation.GetField().GetElements()) {
		if step.HasIndex() {
			f.in(strconv.FormatUint(step.GetIndex(), 10))
		} else if step.HasSubscript() {
			f.in("*")
		}
		f.in(step.GetFieldName())
	}
	return f.rejection()
}

// fault is why a message is refused. Its place is built from the inside.
type fault struct {
	reason verdict.Reason
	rule   string
	steps  []string
	cause  error
}

func (f *fault) in(step string) *fault {
	if f != nil {
		f.steps = slices.Insert(f.steps, 0, step)
	}
	return f
}

func (f *fault) rejection() error {
	if len(f.steps) > 0 {
		f.rule = "at /" + strings.Join(f.steps, "/") + ": " + f.rule
	}
	return &verdict.Rejection{Reason: f.reason, Detail: f.rule, Err: f.cause}
}

func over(what string, size, limit int) *fault {
	if size <= limit {
		return nil
	}
	return &fault{reason: verdict.OutOfBounds, rule: fmt.Sprintf("%s is %d; the limit is %d", what, size, limit)}
}

func (r *reader) checkMessage(msg protoreflect.Message, depth int) *fault {
	if unknown := msg.GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		return &fault{reason: verdict.Schema, rule: fmt.Sprintf("has a field that %s does not declare, or one of another type", msg.Descriptor().FullName()),
			cause: fmt.Errorf("its number is %d", number)}
	}
	f := over("the depth of nested messages", depth, r.depth)
	if f == nil {
		msg.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			f = r.checkField(field, value, depth).in(string(field.Name()))
			return f == nil
		})
	}
	if packed, ok := msg.Interface().(*anypb.Any); ok && f == nil {
		return r.checkPacked(packed, depth)
	}
	return f
}

// checkPacked looks into an Any whose type the program knows, since a handler can unpack just those.
func (r *reader) checkPacked(packed *anypb.Any, depth int) *fault {
	const mostPacked = 8 // Each is a copy of all that is in it.
	inner := *r
	inner.packedIn++
	if f := over("the depth of nested Anys", inner.packedIn, mostPacked); f != nil {
		return f
	}
	held, err := anypb.UnmarshalNew(packed, proto.UnmarshalOptions{DiscardUnknown: r.allowUnknown, AllowPartial: true})
	switch {
	case errors.Is(err, protoregistry.NotFound), packed.GetTypeUrl() == "":
		return nil
	case err != nil:
		return &fault{reason: verdict.Malformed, rule: "an Any does not hold a message of its type", cause: err}
	}
	return inner.checkMessage(held.ProtoReflect(), depth+1)
}

func (r *reader) checkField(field protoreflect.FieldDescriptor, value protoreflect.Value, depth int) (f *fault) {
	switch {
	case field.IsList():
		list := value.List()
		f = over("the length of a list", list.Len(), r.members)
		for i := 0; f == nil && i < list.Len(); i++ {
			if f = r.checkValue(field, list.Get(i), depth); f != nil {
				f.in(strconv.Itoa(i))
			}
		}
	case field.IsMap():
		if f = over("the size of a map", value.Map().Len(), r.members); f == nil {
			value.Map().Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				f = cmp.Or(r.checkValue(field.MapKey(), key.Value(), depth), r.checkValue(field.MapValue(), entry, depth)).in("*")
				return f == nil
			})
		}
	default:
		f = r.checkValue(field, value, depth)
	}
	return f
}

func (r *reader) checkValue(field protoreflect.FieldDescriptor, value protoreflect.Value, depth int) *fault {
	switch {
	case field.Kind() == protoreflect.StringKind:
		return over("the length of a string", len(value.String()), r.stringBytes)
	case field.Kind() == protoreflect.BytesKind:
		return over("the number of bytes", len(value.Bytes()), r.stringBytes)
	case field.Message() != nil:
		return r.checkMessage(value.Message(), depth+1)
	}
	return nil
}
