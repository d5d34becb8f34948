package millguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/internal/wire"
)

// decoding is a Go type of the payload, and the stage that rejects what does not fit it.
type decoding struct {
	typ   reflect.Type
	stage message.HandlerMiddleware
}

var typedPolicyCode = reflect.ValueOf(authz.PolicyFor(func(context.Context, authz.Originator, struct{}) error { return nil })).Pointer()

// goTypes returns the Go types that the kind's options name. A policy that wraps one from PolicyFor hides its own.
func (k kind) goTypes() (types []reflect.Type) {
	for _, d := range k.decodings() {
		types = append(types, d.typ)
	}
	for _, policy := range k.policies {
		if question := (&payload.Question{Context: context.Background()}); reflect.ValueOf(policy).Pointer() == typedPolicyCode {
			_ = policy(question, authz.Originator{}, nil)
			types = append(types, question.Type)
		}
	}
	if k.replayType != nil {
		types = append(types, k.replayType)
	}
	return types
}

// useEnvelope takes the sources that no option has named from the codec.
func (c *config) useEnvelope() {
	envelope, ok := c.codec.(codec.Envelope)
	if !ok {
		return
	}
	sources := envelope.Sources()
	if c.store != nil && len(c.dedup.ID) == 0 && c.dedup.IDField == "" {
		c.dedup.ID = sources.ID
	}
	windowed := c.some(func(k kind) bool { return k.window != 0 })
	if (c.signed() || windowed) && !c.ownDate() {
		c.freshness.Date, c.optionalDate = sources.Date, c.verified() || !windowed
	}
	if len(c.types) > 0 && c.typePlaces() == 0 {
		c.typing.From = sources.Type
	}
}

// ownDate reports whether a message must have a date even if it has no token.
func (c *config) ownDate() bool {
	return c.freshness.TimestampField != "" || c.freshness.Date != codec.Source{} && !c.optionalDate
}

func (c *config) typePlaces() (n int) {
	for _, set := range []bool{c.typing.MetadataKey != "", c.typing.Field != "", c.typing.From != codec.Source{}} {
		if set {
			n++
		}
	}
	return n
}

// typeSource returns where the type is, by whichever option has said.
func (c *config) typeSource() codec.Source {
	if c.typing.Field != "" {
		return codec.Field(c.typing.Field)
	}
	return cmp.Or(c.typing.From, codec.Metadata(cmp.Or(c.typing.MetadataKey, wire.TypeKey)))
}

// layOut asks the codec how to read each type of message, and completes the engine's settings.
func (c *config) layOut() error {
	l := &payload.Layout{Kinds: map[string]*payload.Kind{}}
	if l.Envelope, _ = c.codec.(codec.Envelope); c.signed() {
		l.MaxSealed = bounds.Limits{Payload: c.bounds.PayloadBytes}.Verifiable().Payload
	}
	base, err := c.bind(&c.kind, kind{})
	var faults []error
	if l.Base = *base; len(c.types) == 0 {
		faults = append(faults, err)
	} else {
		c.typing.From, c.typing.MetadataKey, c.typing.Field, c.validated = c.typeSource(), "", "", false
		l.Type, _ = locate.Of(c.typing.From) // Its option has checked it.
		if l.Base.Unread = err != nil; l.Base.Unread && l.Type.Field != nil {
			faults = append(faults, fmt.Errorf("the type is in a field, which the codec cannot read before it knows the type: %w", err))
		}
		if l.Base.Unread && c.typing.IgnoreUnknown && c.sequencedByField() {
			faults = append(faults, errors.New("with IgnoreUnknownTypes, an ID or a place in a field would leave gaps in a sequence: the codec cannot read an unknown type"))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.types)) {
		own := c.types[name]
		if l.Kinds[name], err = c.bind(&own, c.kind); err != nil {
			faults = append(faults, fmt.Errorf("WithType(%q): %w", name, err))
		}
		c.types[name] = own
	}
	if errors.Join(faults...) == nil {
		faults = c.checkPointers(l)
	}
	c.settle.Layout, c.settle.Coded = l, c.codec != nil || l.Type != nil && l.Type.Func != nil
	return errors.Join(faults...)
}

// sequencedByField reports whether a message must be read to take its turn in a sequence.
func (c *config) sequencedByField() bool {
	rules := c.order()
	if rules == nil || rules.Latest {
		return false
	}
	return rules.KeyField != nil || rules.SeqField != nil || len(c.idFields()) > 0
}

// bind returns how to read the messages of own, to which common applies as well.
func (c *config) bind(own *kind, common kind) (bound *payload.Kind, err error) {
	bound = &payload.Kind{}
	for _, pointer := range slices.Concat(common.subjectFields, own.subjectFields) {
		path, _ := jsonfield.Parse(pointer) // Its option has checked it.
		bound.Subjects = append(bound.Subjects, path)
	}
	common = common.beside(*own)
	types := slices.Concat(own.goTypes(), common.goTypes())
	if bound.Reader, err = cmp.Or(c.codec, codec.JSON()).Reader(cmp.Or(types...)); err != nil {
		return bound, err
	}
	if bound.Decode == nil && bound.Validate == nil {
		return bound, c.checkJSONTypes(*own, common, types)
	}
	bound.GoType, own.validated = cmp.Or(types...), bound.Rules && bound.Validate != nil
	switch other := slices.IndexFunc(types, func(typ reflect.Type) bool { return typ != bound.GoType }); {
	case bound.Decode == nil || bound.JSON == nil || bound.GoType == nil:
		return bound, errors.New("a codec's Reader that has Decode or Validate needs Decode, JSON and a Go type")
	case other >= 0:
		return bound, fmt.Errorf("the codec reads a payload as one Go type, and the options name both %s and %s", bound.GoType, types[other])
	}
	return bound, nil
}

func (c *config) checkJSONTypes(own, common kind, types []reflect.Type) error {
	for _, typ := range types {
		if _, isProto := typ.MethodByName("ProtoReflect"); isProto {
			c.warnings = append(c.warnings, fmt.Sprintf("%s is a Protobuf message and is read by encoding/json; for Protobuf's own forms use WithCodec and package protocodec", typ))
		}
	}
	handler := cmp.Or(own.handler, common.handler)
	for _, k := range []kind{own, common} {
		if handler != nil && handler.fits != nil && k.schema != nil {
			if err := handler.fits(k.schema); err != nil {
				return fmt.Errorf("WithHandler: %w", err)
			}
		}
	}
	return nil
}

// warn logs what New has found odd, and what later payloads show to be so.
func (c *config) warn(e *engine.Engine) {
	for _, k := range append(slices.Collect(maps.Values(c.types)), c.kind) {
		for _, warning := range k.schema.Warnings() {
			c.warnings = append(c.warnings, "a part of the schema checks nothing: "+warning)
		}
	}
	slices.Sort(c.warnings)
	for _, warning := range slices.Compact(c.warnings) {
		e.Logger.Warn("millguard: "+warning, "guard", e.Name)
	}
	c.settle.Layout.Strangers = func(typ reflect.Type) {
		e.Logger.Warn("millguard: a payload has none of the members of the Go type that it is read as, so a policy or the handler sees an "+
			"empty value; if it comes in an envelope, give the guard a codec", "guard", e.Name, "type", typ.String())
	}
}
