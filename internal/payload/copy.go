package payload

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
	"time"
)

// traits is what copying needs to know of a type.
type traits struct {
	// flat says that assignment copies all of a value.
	flat bool
	// opaque says that an Unmarshal method somewhere in it may have made references that only that method understands.
	opaque bool
}

var known sync.Map // reflect.Type to traits

func traitsOf(typ reflect.Type) traits {
	t, ok := known.Load(typ)
	if !ok {
		t, _ = known.LoadOrStore(typ, traits{flat: isFlat(typ), opaque: isOpaque(typ, map[reflect.Type]bool{})})
	}
	return t.(traits)
}

func canCopy(typ reflect.Type) bool { return !traitsOf(typ).opaque }

// partsOf returns the types that a value of typ holds.
func partsOf(typ reflect.Type) (parts []reflect.Type) {
	switch typ.Kind() {
	case reflect.Struct:
		for field := range typ.Fields() {
			parts = append(parts, field.Type)
		}
	case reflect.Map:
		parts = append(parts, typ.Key(), typ.Elem())
	case reflect.Array, reflect.Slice, reflect.Pointer:
		parts = append(parts, typ.Elem())
	}
	return parts
}

func isFlat(typ reflect.Type) bool {
	if kind := typ.Kind(); kind != reflect.Struct && kind != reflect.Array {
		return kind <= reflect.Complex128 || kind == reflect.String
	}
	// A time's location never changes.
	return typ == reflect.TypeFor[time.Time]() || !slices.ContainsFunc(partsOf(typ), func(part reflect.Type) bool { return !isFlat(part) })
}

func isOpaque(typ reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[typ] || isFlat(typ) || typ.Kind() == reflect.Slice && isFlat(typ.Elem()) {
		return false
	}
	seen[typ] = true
	pointer := reflect.PointerTo(typ)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		slices.ContainsFunc(partsOf(typ), func(part reflect.Type) bool { return isOpaque(part, seen) })
}

// detach replaces all that v refers to with copies. It skips what cannot be set, as encoding/json did.
func detach(v reflect.Value) {
	copyOf := func(original reflect.Value) reflect.Value {
		fresh := reflect.New(original.Type()).Elem()
		fresh.Set(original)
		detach(fresh)
		return fresh
	}
	switch kind := v.Kind(); {
	case kind <= reflect.Complex128, kind == reflect.String:
	case kind == reflect.Struct:
		for i := range v.NumField() {
			detach(v.Field(i))
		}
	case kind == reflect.Array:
		detachItems(v)
	case !v.CanSet() || v.IsZero():
	case kind == reflect.Pointer:
		v.Set(copyOf(v.Elem()).Addr())
	case kind == reflect.Interface:
		v.Set(copyOf(v.Elem()))
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		detachItems(v)
	case kind == reflect.Map:
		fresh := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			fresh.SetMapIndex(key, copyOf(value))
		}
		v.Set(fresh)
	}
}

func detachItems(v reflect.Value) {
	if !traitsOf(v.Type().Elem()).flat {
		for i := range v.Len() {
			detach(v.Index(i))
		}
	}
}
