package guardtest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-json-experiment/json/jsontext"
)

// maxFields bounds an experiment, whose work is its fields times its payload.
const maxFields = 500

// value is a JSON value that keeps its members' order and its numbers' text.
type value struct {
	kind jsontext.Kind
	// text is a scalar's JSON.
	text string
	// names go with the children of an object.
	names    []string
	children []*value
}

func literal(text string) *value { return &value{kind: jsontext.Value(text).Kind(), text: text} }

func quoted(text string) *value {
	encoded, _ := jsontext.AppendQuote(nil, text) // What is not UTF-8 is replaced.
	return &value{kind: '"', text: string(encoded)}
}

func (v *value) unquoted() string {
	decoded, _ := jsontext.AppendUnquote(nil, v.text) // The decoder has checked it.
	return string(decoded)
}

func parse(payload []byte) (*value, error) {
	if !jsontext.Value(payload).IsValid() {
		return nil, errors.New("the good message's payload is not strict JSON")
	}
	return read(jsontext.NewDecoder(bytes.NewReader(payload)))
}

func read(decoder *jsontext.Decoder) (*value, error) {
	v := &value{kind: decoder.PeekKind()}
	if v.kind != '{' && v.kind != '[' {
		text, err := decoder.ReadValue()
		v.text = string(text)
		return v, err
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		if v.kind == '{' {
			name, err := decoder.ReadToken()
			if err != nil {
				return nil, err
			}
			v.names = append(v.names, name.String())
		}
		child, err := read(decoder)
		if err != nil {
			return nil, err
		}
		v.children = append(v.children, child)
	}
	_, err := decoder.ReadToken()
	return v, err
}

// encode appends v, with old replaced by next, or left out if that is nil.
func (v *value) encode(out []byte, old, next *value) []byte {
	if v == old {
		return next.encode(out, nil, nil)
	}
	if v.text != "" {
		return append(out, v.text...)
	}
	out = append(out, byte(v.kind))
	start := len(out)
	for i, child := range v.children {
		if child == old && next == nil {
			continue
		}
		if len(out) > start {
			out = append(out, ',')
		}
		if v.kind == '{' {
			out = append(append(out, quoted(v.names[i]).text...), ':')
		}
		out = child.encode(out, old, next)
	}
	if v.kind == '{' {
		return append(out, '}')
	}
	return append(out, ']')
}

// field is a place in the good payload, and what the first good message had there.
type field struct {
	pointer jsontext.Pointer
	*value
	member bool
}

func (f field) name() string {
	if f.pointer == "" {
		return "payload"
	}
	return string(f.pointer)
}

// fieldsOf lists the payload itself and everything in it. Of an array's elements, the first with a given field and type
// stands for the rest.
func fieldsOf(root *value) ([]field, error) {
	var fields []field
	seen := map[string]bool{}
	var visit func(f field, shape jsontext.Pointer)
	visit = func(f field, shape jsontext.Pointer) {
		if key := string(shape) + f.kind.String(); !seen[key] {
			seen[key], fields = true, append(fields, f)
		}
		for i, child := range f.children {
			switch {
			case len(fields) > maxFields:
				return
			case f.kind == '{':
				visit(field{f.pointer.AppendToken(f.names[i]), child, true}, shape.AppendToken("."+f.names[i]))
			default:
				visit(field{f.pointer.AppendToken(strconv.Itoa(i)), child, false}, shape.AppendToken("*"))
			}
		}
	}
	if visit(field{value: root}, ""); len(fields) > maxFields {
		return nil, fmt.Errorf("the good message has more than %d fields, which is the limit", maxFields)
	}
	return fields, nil
}

// in returns the field's value in another good payload, or nil.
func (f field) in(v *value) *value {
	for token := range f.pointer.Tokens() {
		i := slices.Index(v.names, token)
		if index, err := strconv.Atoi(token); err == nil && v.kind == '[' {
			i = index
		}
		if i < 0 || i >= len(v.children) {
			return nil
		}
		v = v.children[i]
	}
	return v
}

// edit returns what takes a value's place, or nil to remove it.
type edit func(*value) *value

// edited is the trial that sends a validly signed good message for each edit of f.
func (l *lab) edited(q Question, f field, change string, edits ...edit) trial {
	t := newTrial(q, f.name(), change)
	for _, apply := range edits {
		if l.Codec != nil {
			if _, err := l.write(l.good, f.value, apply(f.value)); err != nil {
				continue
			}
		}
		t.forms = append(t.forms, l.once(l.Good, func(msg *message.Message) (*message.Message, error) {
			root, err := l.read(msg)
			if err != nil {
				return nil, err
			}
			old := f.in(root)
			if old == nil || old.kind != f.kind && old.kind != 't' && old.kind != 'f' {
				return nil, errors.New("the Experiment's Good must give the same fields, of the same types, each time")
			}
			msg.Payload, err = l.write(root, old, apply(old))
			return msg, err
		}, l.sign))
	}
	return t
}

func to(text string) edit { return func(*value) *value { return literal(text) } }

func (l *lab) schemaTrials(fields []field) []trial {
	garbage := "not JSON"
	if l.Codec != nil {
		garbage = "unreadable"
	}
	trials := []trial{newTrial(Schema, "payload", garbage,
		l.once(l.Good, alter(func(msg *message.Message) { msg.Payload = append([]byte("?"), msg.Payload...) }), l.sign),
		l.once(l.Good, alter(func(msg *message.Message) { msg.Payload = nil }), l.sign),
	)}
	for _, f := range fields {
		add := func(applies bool, change string, edits ...edit) {
			if applies {
				trials = append(trials, l.edited(Schema, f, change, edits...))
			}
		}
		add(f.member, "missing", func(*value) *value { return nil })
		add(f.kind != 'n' && l.Codec == nil, "null", to("null"))
		add(f.kind == '"', "of another type", to("12345"), to(`{"x":1}`))
		add(f.kind != '"' && f.kind != 'n', "of another type", to(`"x"`))
		add(f.kind == '0' && f.text[0] != '-', "negative", negative)
		add(f.kind == '{', "with an unknown member", func(v *value) *value { return widen(v, 1, letters) })
	}
	return trials
}

func negative(v *value) *value {
	switch {
	case isZero(v):
		return literal("-1")
	case v.text[0] == '-':
		return v
	}
	return literal("-" + v.text)
}
