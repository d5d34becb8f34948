// Package jsonfield reads one field of a payload without building a tree.
package jsonfield

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millguard/millguard/verdict"
)

// Path is a parsed JSON Pointer.
type Path struct {
	pointer string
	names   []string
}

// Parse reads a JSON Pointer such as "/order/id".
func Parse(pointer string) (*Path, error) {
	if pointer == "" || !jsontext.Pointer(pointer).IsValid() {
		return nil, fmt.Errorf("%q is not a JSON Pointer such as \"/order/id\"", pointer)
	}
	return &Path{pointer, slices.Collect(jsontext.Pointer(pointer).Tokens())}, nil
}

// Names returns its steps.
func (p *Path) Names() []string { return slices.Clone(p.names) }

// String returns the pointer.
func (p *Path) String() string { return p.pointer }

// Value is a string's content or a number's literal. The zero Value stands for anything else, or for nothing.
type Value struct {
	Text     string
	IsNumber bool
}

// IsID reports whether the value can name something: it is a string that is not empty, or an integer. 1.0 and 1e0 are
// 1 to a handler, and would be three names here.
func (v Value) IsID() bool {
	return v.Text != "" && (!v.IsNumber || !strings.ContainsAny(v.Text, ".eE"))
}

var errFolded = errors.New("a name differs only by case")

// Find returns the field. It rejects a payload that is not JSON, or in which a handler might read another value.
func (p *Path) Find(payload []byte) (Value, error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(payload))
	var found Value
	err := descend(dec, p.names, &found)
	if err == nil {
		if _, err = dec.ReadToken(); errors.Is(err, io.EOF) {
			return found, nil
		}
	}
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return Value{}, &verdict.Rejection{Reason: verdict.Ambiguous, Detail: "an object has the same member twice"}
	case errors.Is(err, errFolded):
		return Value{}, &verdict.Rejection{Reason: verdict.Ambiguous, Detail: "a member differs only by case from one in " + p.pointer}
	default:
		return Value{}, &verdict.Rejection{Reason: verdict.Malformed, Detail: "the payload is not one JSON value in UTF-8, so it has no " + p.pointer}
	}
}

// descend reads one value, and sets found if names lead to a string or a number in it.
func descend(dec *jsontext.Decoder, names []string, found *Value) error {
	kind := dec.PeekKind()
	switch {
	case len(names) == 0 && (kind == '"' || kind == '0'):
		token, err := dec.ReadToken()
		*found = Value{Text: token.String(), IsNumber: kind == '0'}
		return err
	case len(names) == 0 || (kind != '{' && kind != '['):
		return dec.SkipValue()
	}
	return members(dec, kind, func(name string) error {
		switch {
		case name == names[0]:
			return descend(dec, names[1:], found)
		case strings.EqualFold(name, names[0]):
			return errFolded
		}
		return dec.SkipValue()
	})
}

// members reads an object or an array, and has read take each value, by its name or its index.
func members(dec *jsontext.Decoder, container jsontext.Kind, read func(name string) error) error {
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	for index := 0; dec.PeekKind() != '}' && dec.PeekKind() != ']'; index++ {
		name := strconv.Itoa(index)
		if container == '{' {
			token, err := dec.ReadToken()
			if err != nil {
				return err
			}
			name = token.String()
		}
		if err := read(name); err != nil {
			return err
		}
	}
	_, err := dec.ReadToken()
	return err
}
