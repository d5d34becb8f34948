package schema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millguard/millguard/verdict"
)

// Decode reads payload into a T as encoding/json does, with its struct tags and Unmarshal methods, but only where the
// result says what the payload says. It needs no schema, and ignores members that T does not declare.
//
// The error is nil or a [*verdict.Rejection], and comes with the zero T:
//   - malformed: the payload is not one JSON value in UTF-8.
//   - ambiguous: a member name is repeated, or matches a struct field only when case is ignored, or an absent one when _
//     and - are too. A field without a tag goes by its exact Go name.
//   - out_of_bounds: a value is past the most that the options of a [Schema] can allow.
//   - schema: a value does not fit its Go type. 1.0 and 1e2 fit an integer; 0.1 fits a float, but 1e-400 and 2^53+1
//     do not. A number in an interface is a float64.
//
// A type with its own Unmarshal method answers for its own numbers. What such a method returns is in the rejection's
// Err, never in its text.
func Decode[T any](payload []byte) (T, error) {
	var value T
	if err := decode(payload, &value); err != nil {
		var zero T
		return zero, err
	}
	return value, nil
}

func decode(payload []byte, into any) (err error) {
	const refused = "a field of the Go type refuses its value"
	defer func() {
		if r := recover(); r != nil {
			err = &verdict.Rejection{Reason: verdict.Schema, Detail: refused, Err: fmt.Errorf("panic: %v", r)}
		}
	}()
	var fit fitter
	if f := readText(payload, func(t *tokens) *fault {
		fit.tokens = t
		return fit.value(targetOf(reflect.TypeOf(into).Elem()), mode{})
	}); f != nil {
		return f.rejection()
	}
	if fit.respelt != nil {
		payload = append(fit.respelt, payload[fit.copied:]...)
	}
	if err := json.Unmarshal(payload, into); err != nil {
		return &verdict.Rejection{Reason: verdict.Schema, Detail: refused, Err: err}
	}
	return nil
}

// fitter walks a payload beside a Go type, and finds what encoding/json would change without saying so.
type fitter struct {
	*tokens
	// respelt is the payload's first copied bytes with integers in plain digits, the only form that encoding/json takes.
	respelt []byte
	copied  int
}

type mode struct {
	// quoted is the ",string" option of a struct tag.
	quoted bool
	// custom is set below a type with its own Unmarshal method. Most such methods call encoding/json, so tagged names
	// are still held to their case, but nothing is known of the values.
	custom bool
}

var (
	anyTarget  = targetOf(reflect.TypeFor[any]())
	numberType = reflect.TypeFor[json.Number]()
)

func misfit(what string, to *target) *fault {
	return &fault{reason: verdict.Schema, rule: what + " does not fit a Go " + to.typ.Kind().String()}
}

func (w *fitter) value(to *target, m mode) *fault {
	token, f := w.next()
	if f != nil {
		return f
	}
	if w.decoder.StackDepth() > ceilings.depth {
		return outOfBounds("arrays and objects nest deeper than the limit of %d", ceilings.depth)
	}
	m.custom = m.custom || to.custom
	kind := to.typ.Kind()
	open := m.custom || kind == reflect.Interface
	switch token.Kind() {
	case '{':
		switch {
		case kind == reflect.Struct:
			return w.structMembers(to, m.custom)
		case kind == reflect.Map:
			return w.mapMembers(to.typ.Key(), targetOf(to.typ.Elem()), m.custom)
		case open:
			return w.mapMembers(anyTarget.typ, anyTarget, m.custom)
		}
		return misfit("an object", to)
	case '[':
		if !open && kind != reflect.Slice && kind != reflect.Array {
			return misfit("an array", to)
		}
		return w.items(to, m.custom)
	case '0':
		return w.number(token.String(), to, m.custom)
	case '"':
		switch {
		case open:
		case m.quoted && (kind == reflect.Float32 || kind == reflect.Float64):
			return w.quotedFloat(token.String(), to)
		case !m.quoted && kind != reflect.String && (kind != reflect.Slice || to.typ.Elem().Kind() != reflect.Uint8):
			return misfit("a string", to)
		}
	case 't', 'f':
		if !open && kind != reflect.Bool {
			return misfit("a boolean", to)
		}
	case 'n':
		// As a whole payload, null would give a handler a nil pointer or an empty order.
		if !open && kind == reflect.Struct && w.decoder.StackDepth() == 0 {
			return misfit("null", to)
		}
	}
	return nil
}

func (w *fitter) quotedFloat(text string, to *target) *fault {
	if text == "null" {
		return nil
	}
	if value := jsontext.Value(text); value.Kind() != '0' || !value.IsValid() {
		return misfit("the string", to)
	}
	return w.number(text, to, false)
}

func (w *fitter) number(literal string, to *target, custom bool) *fault {
	if over := ceilings.checkNumber(literal); over != "" {
		return outOfBounds("%s", over)
	}
	switch kind := to.typ.Kind(); {
	case custom, to.typ == numberType:
	case kind == reflect.Interface:
		if !fitsFloat(literal, 64) {
			return misfit("the number", targetOf(reflect.TypeFor[float64]()))
		}
	case kind == reflect.Float32, kind == reflect.Float64:
		if !fitsFloat(literal, to.typ.Bits()) {
			return misfit("the number", to)
		}
	case isInteger(kind):
		text, ok := toDecimal(literal).integerText()
		if !ok || !fitsInteger(text, to.typ) {
			return misfit("the number", to)
		}
		if text != literal {
			end := int(w.decoder.InputOffset())
			w.respelt = append(append(w.respelt, w.text[w.copied:end-len(literal)]...), text...)
			w.copied = end
		}
	default:
		return misfit("a number", to)
	}
	return nil
}

func isInteger(kind reflect.Kind) bool { return reflect.Int <= kind && kind <= reflect.Uintptr }

// fitsInteger says whether text is the one plain spelling of an integer of that type.
func fitsInteger(text string, typ reflect.Type) bool {
	var plain [20]byte
	if typ.Kind() >= reflect.Uint {
		n, err := strconv.ParseUint(text, 10, typ.Bits())
		return err == nil && string(strconv.AppendUint(plain[:0], n, 10)) == text
	}
	n, err := strconv.ParseInt(text, 10, typ.Bits())
	return err == nil && string(strconv.AppendInt(plain[:0], n, 10)) == text
}

func (w *fitter) items(to *target, custom bool) *fault {
	elem, kind := anyTarget, to.typ.Kind()
	if kind == reflect.Slice || kind == reflect.Array {
		elem = targetOf(to.typ.Elem())
	}
	count := 0
	for ; w.decoder.PeekKind() != ']'; count++ {
		if f := w.value(elem, mode{custom: custom}); f != nil {
			return f.inItem(count)
		}
	}
	if !custom && kind == reflect.Array && count != to.typ.Len() {
		return &fault{reason: verdict.Schema, rule: fmt.Sprintf("%d items do not fit a Go array of %d", count, to.typ.Len())}
	}
	_, f := w.next()
	return f
}

func (w *fitter) structMembers(to *target, custom bool) *fault {
	// present has the fields that the object names, and missed those for which it has a member that is spelt alike.
	var room [16]string
	present, missed := room[:0], map[string]bool{}
	for {
		token, f := w.next()
		if f != nil {
			return f
		}
		if token.Kind() == '}' {
			for _, name := range present {
				delete(missed, name)
			}
			if len(missed) == 0 {
				return nil
			}
			return &fault{reason: verdict.Ambiguous, rule: fmt.Sprintf(
				"the Go field %q is absent, and a member name matches it when case, _ and - are ignored", slices.Min(slices.Collect(maps.Keys(missed))))}
		}
		name := token.String()
		if field, ok := to.fields[name]; ok {
			if f := w.value(targetOf(field.typ), mode{quoted: field.quoted, custom: custom}); f != nil {
				return f.inMember(field.name)
			}
			present = append(present, field.name)
			continue
		}
		for _, field := range to.alike(name) {
			if !custom { // An Unmarshal method may well read both spellings.
				missed[field.name] = true
			}
		}
		var folded [64]byte
		if field, ok := to.folded[string(appendFolded(folded[:0], name))]; ok && (field.tagged || !custom) {
			rule := fmt.Sprintf("a member name matches the Go field %q only when case is ignored", field.name)
			if !field.tagged {
				rule += "; the field has no json tag"
			}
			return &fault{reason: verdict.Ambiguous, rule: rule}
		}
		if err := w.decoder.SkipValue(); err != nil {
			return w.explain(err).inUndeclared(name)
		}
	}
}

func (w *fitter) mapMembers(key reflect.Type, elem *target, custom bool) *fault {
	var parsedKeys map[any]bool
	if !custom && key.Kind() != reflect.Interface && reflect.PointerTo(key).Implements(textUnmarshaler) {
		parsedKeys = map[any]bool{}
	}
	for {
		token, f := w.next()
		if f != nil || token.Kind() == '}' {
			return f
		}
		name := token.String()
		// Two names that give one key would be merged, like a repeated name.
		switch {
		case parsedKeys != nil:
			parsed := reflect.New(key)
			if parsed.Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(name)) != nil {
				break // encoding/json reports it.
			}
			if parsedKeys[parsed.Elem().Interface()] {
				return &fault{reason: verdict.Ambiguous, rule: "two member names give the same key of a Go map"}
			}
			parsedKeys[parsed.Elem().Interface()] = true
		case !custom && isInteger(key.Kind()) && !fitsInteger(name, key):
			return misfit("a member name", targetOf(key))
		}
		if f := w.value(elem, mode{custom: custom}); f != nil {
			return f.inUndeclared(name)
		}
	}
}
