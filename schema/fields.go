package schema

import (
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/millguard/millguard/internal/jsonfield"
)

// target is what Decode needs to know of a Go type.
type target struct {
	typ reflect.Type // with pointers followed
	// custom says that the type has an UnmarshalJSON or UnmarshalText method, and reads its value as it likes.
	custom bool
	fields map[string]field   // by JSON name
	folded map[string]field   // by folded JSON name
	bare   map[string][]field // by folded JSON name with no _ or -
}

type field struct {
	name           string
	typ            reflect.Type
	tag            reflect.StructTag
	tagged, quoted bool
	// optional says that encoding/json does not always write it.
	optional bool
}

var (
	targets         sync.Map // reflect.Type to *target
	jsonUnmarshaler = reflect.TypeFor[json.Unmarshaler]()
	textUnmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()
)

func targetOf(typ reflect.Type) *target {
	if known, ok := targets.Load(typ); ok {
		return known.(*target)
	}
	t := &target{typ: typ}
	for t.typ.Kind() == reflect.Pointer {
		t.typ = t.typ.Elem()
	}
	// encoding/json looks for methods only on a pointer or a named type, not on a struct literal that embeds one.
	if pointer := reflect.PointerTo(t.typ); t.typ.Name() != "" || typ == pointer {
		t.custom = pointer.Implements(jsonUnmarshaler) || pointer.Implements(textUnmarshaler)
	}
	if t.typ.Kind() == reflect.Struct {
		t.fields, t.folded = fieldsOf(t.typ), map[string]field{}
		t.bare = map[string][]field{}
		for _, name := range slices.Sorted(maps.Keys(t.fields)) {
			f, bare := t.fields[name], string(appendFolded(nil, jsonfield.Bare(name)))
			t.bare[bare] = append(t.bare[bare], f)
			key := string(appendFolded(nil, name))
			if other, taken := t.folded[key]; !taken || f.tagged && !other.tagged || f.tagged == other.tagged && name < other.name {
				t.folded[key] = f
			}
		}
	}
	targets.Store(typ, t)
	return t
}

// alike returns the fields whose names differ from name at most by case, _ or -.
func (t *target) alike(name string) []field {
	var room [64]byte
	return t.bare[string(appendFolded(room[:0], jsonfield.Bare(name)))]
}

// fieldsOf returns the fields that encoding/json fills. Of those with one name, the least embedded wins, then the
// tagged one; a tie leaves the name to nobody.
func fieldsOf(root reflect.Type) map[string]field {
	fields := map[string]field{}
	decided := map[string]bool{}
	explored, behindPointer := map[reflect.Type]bool{}, map[reflect.Type]bool{}
	for level := map[reflect.Type]int{root: 1}; len(level) > 0; {
		rivals := map[string][]field{}
		next := map[reflect.Type]int{}
		for typ, times := range level {
			if explored[typ] {
				continue
			}
			explored[typ] = true
			for declared := range typ.Fields() {
				switch f, embedded := readField(declared); {
				case embedded != nil:
					next[embedded]++
					behindPointer[embedded] = behindPointer[embedded] || !explored[embedded] && (behindPointer[typ] || declared.Type != embedded)
				case f.name != "" && !decided[f.name]:
					f.optional = f.optional || behindPointer[typ]
					rivals[f.name] = append(rivals[f.name], slices.Repeat([]field{f}, times)...)
				}
			}
		}
		for name, all := range rivals {
			decided[name] = true
			if len(all) > 1 {
				all = slices.DeleteFunc(all, func(f field) bool { return !f.tagged })
			}
			if len(all) == 1 {
				fields[name] = all[0]
			}
		}
		level = next
	}
	return fields
}

// readField returns a field, or a struct whose fields are promoted, or neither for a field that JSON does not fill.
func readField(declared reflect.StructField) (f field, embedded reflect.Type) {
	base := declared.Type
	if base.Kind() == reflect.Pointer && base.Name() == "" {
		base = base.Elem()
	}
	embeds := declared.Anonymous && base.Kind() == reflect.Struct
	tag := declared.Tag.Get("json")
	if tag == "-" || !declared.IsExported() && !embeds {
		return field{}, nil
	}
	parts := strings.Split(tag, ",")
	f = field{name: parts[0], typ: declared.Type, tag: declared.Tag, quoted: slices.Contains(parts[1:], "string")}
	f.optional = slices.Contains(parts[1:], "omitempty") || slices.Contains(parts[1:], "omitzero")
	f.tagged = f.name != "" && !strings.ContainsFunc(f.name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	})
	if !f.tagged {
		if embeds {
			return field{}, base
		}
		f.name = declared.Name
	}
	return f, nil
}
