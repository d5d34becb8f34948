package schema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// Fits returns an error if [Decode] could not give a T what s describes: a field whose Go type holds no value that the schema
// allows there, a field that is spelt only nearly as the schema has it, or a struct that has none of the schema's members.
// Of a choice, one branch must fit.
func Fits[T any](s *Schema) error {
	if s == nil || s.graph == nil {
		return errors.New("schema: it was not made by Compile or CompileFS")
	}
	if f := (misfits{s.graph.program, map[misfitKey]*fault{}}).of(s.graph.root, targetOf(reflect.TypeFor[T]()), true); f != nil {
		return fmt.Errorf("schema: a %s does not fit: %w", reflect.TypeFor[T](), f)
	}
	return nil
}

// misfits remembers what was found of each subschema and Go type. A pair that is being looked at fits.
type misfits struct {
	program []op
	known   map[misfitKey]*fault
}

type misfitKey struct {
	n  *node
	to *target
}

// kindsOf returns the kinds of value, but for null, that a Go type takes.
func kindsOf(typ reflect.Type) kindSet {
	switch kind := typ.Kind(); {
	case kind == reflect.Struct, kind == reflect.Map:
		return kindObject
	case kind == reflect.Slice && typ.Elem().Kind() == reflect.Uint8:
		return kindString | kindArray
	case kind == reflect.Slice, kind == reflect.Array:
		return kindArray
	case typ == numberType:
		return kindString | kindNumber | kindInteger
	case kind == reflect.String:
		return kindString
	case kind == reflect.Bool:
		return kindBoolean
	case isInteger(kind), kind == reflect.Float32, kind == reflect.Float64:
		return kindNumber | kindInteger
	}
	return ^kindNull
}

// listedKinds returns the kinds of value that the node's own type, const and enum allow.
func (o *op) listedKinds() kindSet {
	var listed kindSet
	for _, value := range slices.Concat(o.source.Constant, o.source.Enum) {
		if listed |= 1 << slices.Index(kindNames, typeOf(value)); listed&kindNumber != 0 {
			listed |= kindInteger
		}
	}
	return o.kinds & cmp.Or(listed, o.kinds)
}

// of looks at n and all that applies with it. whole says that n is the root, of which a struct must have some member.
func (m misfits) of(n *node, to *target, whole bool) *fault {
	key := misfitKey{n, to}
	if f, seen := m.known[key]; seen || to.custom || to.typ.Kind() == reflect.Interface {
		return clone(f)
	}
	m.known[key] = nil
	m.known[key] = m.look(n, to, whole)
	return clone(m.known[key])
}

func clone(f *fault) *fault {
	if f == nil {
		return nil
	}
	return new(*f)
}

func (m misfits) look(n *node, to *target, whole bool) *fault {
	declared := map[string]bool{}
	for _, other := range inPlace([]*node{n}) {
		maps.Copy(declared, other.declared)
	}
	for _, part := range conjuncts(n) {
		if allowed := m.program[part.index].listedKinds() &^ kindNull; allowed != 0 && allowed&kindsOf(to.typ) == 0 {
			return &fault{rule: "the schema allows no value that fits a Go " + to.typ.Kind().String()}
		}
		if f := m.inside(part, to); f != nil {
			return f
		}
		for _, keyword := range []string{"anyOf", "oneOf"} {
			branches := slices.DeleteFunc(part.subschemas(keyword), func(b *node) bool { return m.program[b.index].listedKinds() == kindNull })
			if len(branches) > 0 && !slices.ContainsFunc(branches, func(b *node) bool { return m.of(b, to, false) == nil }) {
				return m.of(branches[0], to, false)
			}
		}
	}
	shares := !whole || len(declared) == 0 || len(to.fields) == 0
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		_, has := to.fields[name]
		shares = shares || has
		for _, near := range to.alike(name) {
			if !has && !declared[near.name] {
				return &fault{rule: fmt.Sprintf("the schema has %q, and the Go field is %q", name, near.name)}
			}
		}
	}
	if !shares {
		return &fault{rule: "the struct has none of the members that the schema declares"}
	}
	return nil
}

// inside looks at the members and the items of n.
func (m misfits) inside(n *node, to *target) *fault {
	for _, e := range n.edges {
		field, has := to.fields[e.name]
		typ, step := field.typ, e.name
		switch kind := to.typ.Kind(); {
		case e.reach == namedMember && has && !field.quoted:
		case kind == reflect.Map && e.reach == namedMember:
			typ = to.typ.Elem()
		case kind == reflect.Map && e.keyword == "additionalProperties", (kind == reflect.Slice || kind == reflect.Array) && e.keyword == "items":
			typ, step = to.typ.Elem(), anyName
		default:
			continue
		}
		if f := m.of(e.to, targetOf(typ), false); f != nil {
			return f.inMember(step)
		}
	}
	return nil
}
