package schema

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	inferred "github.com/google/jsonschema-go/jsonschema"
)

// For compiles the schema that [SourceFor] writes.
func For[T any](opts ...Option) (*Schema, error) {
	src, err := SourceFor[T]()
	if err != nil {
		return nil, err
	}
	return Compile(src, opts...)
}

// SourceFor writes a schema that accepts what encoding/json writes for a T. A struct is a closed object, and needs each
// field that is always written. A type with its own MarshalJSON allows any value, save time.Time. A Go type says nothing
// of lengths or ranges: to add those, keep the source as a file.
func SourceFor[T any]() ([]byte, error) {
	d := describer{known: map[reflect.Type]*inferred.Schema{}, definitions: map[string]*inferred.Schema{}}
	root := d.describe(targetOf(reflect.TypeFor[T]()).typ)
	if d.err != nil {
		return nil, fmt.Errorf("schema: for %s: %w", reflect.TypeFor[T](), d.err)
	}
	root.Schema, root.Defs = "https://json-schema.org/draft/2020-12/schema", d.definitions
	return json.MarshalIndent(root, "", "  ")
}

// describer tells the library of each type for which it would differ from encoding/json.
type describer struct {
	known       map[reflect.Type]*inferred.Schema
	definitions map[string]*inferred.Schema
	err         error
}

var (
	jsonMarshaler = reflect.TypeFor[json.Marshaler]()
	textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()
)

func marshalsItself(typ reflect.Type) bool {
	return reflect.PointerTo(typ).Implements(jsonMarshaler) || reflect.PointerTo(typ).Implements(textMarshaler)
}

func (d *describer) describe(typ reflect.Type) *inferred.Schema {
	d.prepare(typ)
	return d.infer(typ)
}

func (d *describer) infer(typ reflect.Type) *inferred.Schema {
	s, err := inferred.ForType(typ, &inferred.ForOptions{TypeSchemas: d.known})
	d.err = cmp.Or(d.err, err)
	return cmp.Or(s, &inferred.Schema{})
}

func (d *describer) prepare(typ reflect.Type) {
	switch kind := typ.Kind(); {
	case d.known[typ] != nil, kind == reflect.Interface:
	case kind == reflect.Pointer:
		d.prepare(typ.Elem())
	case typ == reflect.TypeFor[time.Time]():
		d.known[typ] = &inferred.Schema{Type: "string", Format: "date-time"}
	case typ == numberType:
		d.known[typ] = &inferred.Schema{Type: "number"}
	case typ.Implements(textMarshaler) && !reflect.PointerTo(typ).Implements(jsonMarshaler):
		d.known[typ] = &inferred.Schema{Type: "string"}
	case marshalsItself(typ):
		d.known[typ] = &inferred.Schema{Types: []string{"null", "boolean", "number", "string", "array", "object"}}
	case kind == reflect.Slice && typ.Elem().Kind() == reflect.Uint8 && !marshalsItself(typ.Elem()):
		d.known[typ] = &inferred.Schema{Types: []string{"null", "string"}, Format: "byte"}
	case kind == reflect.Struct:
		d.define(typ, inferred.Schema{Type: "object"}, func() *inferred.Schema { return d.infer(d.flatten(typ)) })
	case kind == reflect.Map && (typ.Key().Kind() == reflect.String || isInteger(typ.Key().Kind()) || typ.Key().Implements(textMarshaler)):
		d.define(typ, inferred.Schema{Types: []string{"null", "object"}}, func() *inferred.Schema {
			return &inferred.Schema{AdditionalProperties: d.describe(typ.Elem())}
		})
	case kind == reflect.Slice && typ.Name() != "":
		d.define(typ, inferred.Schema{Types: []string{"null", "array"}}, func() *inferred.Schema { return d.describe(reflect.SliceOf(typ.Elem())) })
	case kind == reflect.Slice, kind == reflect.Array:
		d.prepare(typ.Elem())
	}
}

// define makes typ a reference, so that it can contain itself. Its JSON type stays with the reference, where a pointer adds null.
func (d *describer) define(typ reflect.Type, reference inferred.Schema, body func() *inferred.Schema) {
	name, _, _ := strings.Cut(cmp.Or(typ.Name(), typ.Kind().String()), "[")
	if d.definitions[name] != nil {
		name += "-" + strconv.Itoa(len(d.definitions))
	}
	reference.Ref = "#/$defs/" + name
	d.known[typ], d.definitions[name] = &reference, &reference
	s := body()
	s.Type, s.Types, d.definitions[name] = "", nil, s
}

// flatten returns a struct that embeds nothing, and that encoding/json writes as it does typ.
func (d *describer) flatten(typ reflect.Type) reflect.Type {
	flat := []reflect.StructField{{Name: "Flat", Type: typ, Tag: `json:"-"`}} // This keeps it from being typ itself.
	fields := fieldsOf(typ)
	for i, name := range slices.Sorted(maps.Keys(fields)) {
		f, options := fields[name], ","
		if f.optional {
			options += "omitempty"
		}
		base, text := f.typ, reflect.TypeFor[string]()
		if base.Kind() == reflect.Pointer && base.Name() == "" {
			base, text = base.Elem(), reflect.PointerTo(text)
		}
		if kind := base.Kind(); f.quoted && !marshalsItself(base) && (kind == reflect.String || reflect.Bool <= kind && kind <= reflect.Float64) {
			f.typ = text
		}
		if about, _, _ := strings.Cut(f.tag.Get("jsonschema"), " "); strings.Contains(about, "=") {
			d.err = cmp.Or(d.err, fmt.Errorf("the jsonschema tag of %q can only describe it, and would not check %s", name, about))
		}
		d.prepare(f.typ)
		// The first json tag counts. The library reads a description from the rest.
		flat = append(flat, reflect.StructField{Name: "F" + strconv.Itoa(i), Type: f.typ, Tag: reflect.StructTag("json:"+strconv.Quote(name+options)+" ") + f.tag})
	}
	return reflect.StructOf(flat)
}
