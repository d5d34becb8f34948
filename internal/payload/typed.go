package payload

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// As is [Get] if ctx is that of a delivery with this very payload, and otherwise [schema.Decode].
func As[T any](ctx context.Context, payload []byte) (T, error) {
	if d, ok := ctx.Value(ctxkey.Delivery).(interface{ Reading() *Reading }); ok &&
		(bytes.Equal(d.Reading().Data(), payload) || bytes.Equal(d.Reading().payload, payload)) {
		return Get[T](d.Reading())
	}
	return schema.Decode[T](payload)
}

// Check returns what the codec finds wrong with the payload.
func (r *Reading) Check() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind := r.kind()
	if kind.Decode == nil {
		_, err := r.jsonBy(kind)
		return err
	}
	value, err := r.decodeBy(kind)
	if err == nil && kind.Validate != nil {
		_, err = call("the codec", verdict.Schema, func(*message.Message) (struct{}, error) { return struct{}{}, kind.Validate(value) }, &message.Message{})
	}
	return err
}

func (r *Reading) decodeBy(kind *Kind) (reflect.Value, error) {
	return r.decoded.get(func() (reflect.Value, error) {
		opened, err := r.open()
		if err != nil {
			return reflect.Value{}, err
		}
		return call("the codec", verdict.Malformed, kind.Decode, opened)
	})
}

// Get returns the payload as a T that nobody else has. It decodes once for each T, unless it cannot copy one.
func Get[T any](r *Reading) (value T, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind, typ := r.kind(), reflect.TypeFor[T]()
	switch {
	case kind.Decode != nil && typ != kind.GoType:
		return value, fmt.Errorf("millguard: the guard's codec reads this payload as a %s, and not as a %s", kind.GoType, typ)
	case kind.Decode != nil:
		decoded, err := r.decodeBy(kind)
		if err != nil {
			return value, err
		}
		if kind.Copy != nil {
			decoded = kind.Copy(decoded)
		} else {
			r.decoded.known = false // It is given away.
		}
		reflect.ValueOf(&value).Elem().Set(decoded)
		return value, nil
	}
	i, err := once[T](r, kind)
	if err != nil {
		return value, err
	}
	if value = *r.values[i].(*T); canCopy(typ) {
		detach(reflect.ValueOf(&value).Elem())
	} else {
		r.values = slices.Delete(r.values, i, i+1)
	}
	return value, nil
}

// Fits returns the error that Get would for a type that the guard's options name.
func Fits[T any](r *Reading) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if kind := r.kind(); kind.Decode == nil { // Otherwise Check has.
		_, err = once[T](r, kind)
	}
	return err
}

// once returns where in r.values the payload's JSON is as a T.
func once[T any](r *Reading, kind *Kind) (int, error) {
	for i, known := range r.values {
		if _, ok := known.(*T); ok {
			return i, nil
		}
	}
	text, err := r.jsonBy(kind)
	if err != nil {
		return 0, err
	}
	value, err := schema.Decode[T](text)
	if err != nil {
		return 0, err
	}
	if l := r.layout; l.Strangers != nil && !l.told.Load() && sharesNoMember(reflect.ValueOf(&value), text) && !l.told.Swap(true) {
		l.Strangers(reflect.TypeFor[T]())
	}
	r.values = append(r.values, &value)
	return len(r.values) - 1, nil
}

// sharesNoMember reports whether a struct has been filled from an object of which it knows no name.
func sharesNoMember(value reflect.Value, text []byte) bool {
	for value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	var members map[string]json.RawMessage
	if value.Kind() != reflect.Struct || value.NumField() == 0 || !value.IsZero() || json.Unmarshal(text, &members) != nil {
		return false
	}
	for name := range members {
		quoted, _ := json.Marshal(name)
		decoder := json.NewDecoder(strings.NewReader("{" + string(quoted) + ":null}"))
		if decoder.DisallowUnknownFields(); decoder.Decode(reflect.New(value.Type()).Interface()) == nil {
			return false
		}
	}
	return len(members) > 0
}

// Question is the context with which a policy from authz.PolicyFor is asked for its Go type, and for nothing else.
type Question struct {
	context.Context
	Type reflect.Type
}
