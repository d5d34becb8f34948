package schema

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// assertions are the keywords of one subschema that are evaluated here. In the library, false and type return before
// any extension could count the visit; const, enum and uniqueItems compare values pair by pair; and pattern and format
// would have run before they were paid for.
type assertions struct {
	never   bool
	types   []string
	choices []valueSet // const and enum
	unique  bool
	pattern *pattern
	format  *format
}

// valueSet is the values that a keyword allows.
type valueSet struct {
	rule       string
	keys       map[string]bool
	containers bool
}

func newAssertions(s *jsonschema.Schema, lax, nullable bool) assertions {
	a := assertions{never: s.Always != nil && !*s.Always, types: s.Types, unique: s.UniqueItems}
	if s.Constant != nil {
		a.choices = append(a.choices, newValueSet(constRule, s.Constant))
	}
	if s.Enum != nil {
		a.choices = append(a.choices, newValueSet("enum: must be one of ", s.Enum))
	}
	if lax {
		return a
	}
	if f := formatOf(s.Format); f != nil && f.text != nil {
		a.format = f
	}
	if nullable && len(a.types) > 0 && !slices.Contains(a.types, "null") {
		a.types = slices.Concat(a.types, []string{"null"})
	}
	return a
}

func newValueSet(rule string, values []any) valueSet {
	set := valueSet{keys: map[string]bool{}}
	shown := make([]string, len(values))
	for i, value := range values {
		set.keys[string(appendKey(nil, value))] = true
		set.containers = set.containers || isContainer(value)
		text, _ := json.Marshal(value) // It was read from JSON.
		shown[i] = string(text)
	}
	if set.rule = clip(rule + strings.Join(shown, ", ")); len(values) == 0 {
		set.rule = "enum: no value is allowed"
	}
	return set
}

func (set *valueSet) has(m *meter, value any) bool {
	return (set.containers || !isContainer(value)) && set.keys[string(m.key(value))]
}

// lists reports whether const and enum allow the value that has this key.
func (a *assertions) lists(key []byte) bool {
	for i := range a.choices {
		if !a.choices[i].keys[string(key)] {
			return false
		}
	}
	return true
}

func (a *assertions) matchesPattern(m *meter, text string) bool {
	return a.pattern == nil || a.pattern.matches(m, text)
}

func (a *assertions) hasFormat(m *meter, text string) bool {
	if a.format == nil {
		return true
	}
	m.spend(a.format.cost(text))
	return a.format.text(text)
}

func (a *assertions) boundsNumbers() bool { return a.format != nil && a.format.number != nil }

func (a *assertions) fitsFormat(d decimal) bool { return !a.boundsNumbers() || a.format.number(d) }

// broken returns the first rule that value breaks, or "". The text holds nothing of value.
func (a *assertions) broken(m *meter, value any) string {
	if a.never {
		return neverRule
	}
	if len(a.types) > 0 && !a.allowsTypeOf(value) {
		return typeRule + strings.Join(a.types, " or ") + ", not " + typeOf(value)
	}
	for _, set := range a.choices {
		if !set.has(m, value) {
			return set.rule
		}
	}
	switch value := value.(type) {
	case string:
		if !a.matchesPattern(m, value) {
			return "pattern: must match " + a.pattern.written
		}
		if !a.hasFormat(m, value) {
			return formatRule + a.format.name
		}
	case json.Number:
		if a.boundsNumbers() && !a.fitsFormat(toDecimal(string(value))) {
			return formatRule + a.format.name
		}
	case []any:
		if a.unique {
			return repeatedItem(m, value)
		}
	}
	return ""
}

const (
	neverRule  = "no value is allowed here"
	typeRule   = "type: must be "
	constRule  = "const: must be "
	formatRule = "format: must be a valid "
)

func (a *assertions) allowsTypeOf(value any) bool {
	if slices.Contains(a.types, typeOf(value)) {
		return true
	}
	number, ok := value.(json.Number)
	return ok && slices.Contains(a.types, "integer") && toDecimal(string(number)).isInteger()
}

func typeOf(value any) string {
	switch value.(type) {
	case map[string]any:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case json.Number:
		return "number"
	case bool:
		return "boolean"
	}
	return "null"
}

func isContainer(value any) bool {
	kind := typeOf(value)
	return kind == "object" || kind == "array"
}

func repeatedItem(m *meter, items []any) string {
	seen := make(map[string]int, len(items))
	for i, item := range items {
		key := string(m.key(item))
		if first, repeated := seen[key]; repeated {
			return fmt.Sprintf("uniqueItems: items %d and %d are equal", first, i)
		}
		seen[key] = i
	}
	return ""
}

// key returns the key of value, and pays for it. It takes one pass over value, so it may be paid for afterwards.
func (m *meter) key(value any) []byte {
	key := appendKey(make([]byte, 0, 64), value)
	perByte := int64(1)
	if isContainer(value) {
		perByte = 4
	}
	m.spend(memberSteps + perByte*int64(len(key)))
	return key
}

// appendKey appends bytes that are the same for two values exactly when JSON Schema calls them equal.
func appendKey(key []byte, value any) []byte {
	switch value := value.(type) {
	case map[string]any:
		key = appendSize(key, '{', len(value))
		for _, name := range sortedNames(value) {
			key = appendKey(appendTextKey(key, name), value[name])
		}
		return key
	case []any:
		key = appendSize(key, '[', len(value))
		for _, item := range value {
			key = appendKey(key, item)
		}
		return key
	case string:
		return appendTextKey(key, value)
	case json.Number:
		return appendNumberKey(key, toDecimal(string(value)))
	case bool:
		if value {
			return append(key, 't')
		}
		return append(key, 'f')
	}
	return append(key, 'n')
}

func appendSize(key []byte, kind byte, size int) []byte {
	return binary.AppendUvarint(append(key, kind), uint64(size))
}

func appendTextKey(key []byte, text string) []byte {
	return append(appendSize(key, '"', len(text)), text...)
}

func appendNumberKey(key []byte, d decimal) []byte {
	sign := byte('+')
	if d.negative {
		sign = '-'
	}
	return binary.AppendVarint(append(appendSize(key, sign, len(d.digits)), d.digits...), int64(d.exponent))
}
