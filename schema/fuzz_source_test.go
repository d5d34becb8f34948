package schema

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/millguard/millguard/verdict"
)

func addSchemas(f *testing.F) {
	for _, seed := range [][2]string{
		{`{"type":"object","additionalProperties":false,"properties":{"n":{"type":"integer","minimum":1,"maximum":9}}}`, `{"n":1}`},
		{`{"$defs":{"a":{"type":"array","maxItems":2,"items":{"$ref":"#/$defs/a"}}},"$ref":"#/$defs/a"}`, `[[],["x"]]`},
		{`{"anyOf":[{"type":"boolean"},{"type":"null"}],"not":{"multipleOf":0.5}}`, `"x"`},
		{`{"if":{"type":"string"},"then":false,"else":{"type":"boolean"}}`, `"x"`},
		{`{"type":"array","maxItems":1,"prefixItems":[{"type":"null"}],"unevaluatedItems":false}`, `["x"]`},
		{`{"$schema":"http://json-schema.org/draft-07/schema#","dependencies":{"a":["b"]},"patternProperties":{"^a":{}}}`, `{"a":1}`},
		{`{"$dynamicAnchor":"n","oneOf":[{"contains":{"$dynamicRef":"#n"},"minContains":2},{"uniqueItems":true}]}`, `[1,1.0]`},
		{"type: object\nproperties:\n  a: &text {type: string, maxLength: 0x10, format: date}\n  b:\n    <<: *text\n", `{"b":"2026-01-31"}`},
		{"---\nenum: [1_000, +.5e1, ~, 2026-01-31, !!str 1, True]\n---\n", `5`},
		{"\ufeff&a {items: *a}", `[]`}, {`true`, `1`}, {``, ``},
	} {
		f.Add([]byte(seed[0]), []byte(seed[1]))
	}
}

func FuzzASchemaMeansWhatItsPlainJSONMeans(f *testing.F) {
	addSchemas(f)
	f.Fuzz(func(t *testing.T, source, payload []byte) {
		s, err := Compile(source)
		if err != nil {
			return
		}
		read, _ := parseSource("", source)
		plain, err := json.Marshal(read)
		if err != nil {
			t.Fatalf("what was read is not JSON: %v", err)
		}
		again, err := Compile(plain)
		if err != nil {
			t.Fatalf("%s: %v", plain, err)
		}
		got, want := s.Validate(payload), again.Validate(payload)
		if rejection, _ := got.(*verdict.Rejection); got != nil && (rejection == nil || rejection.Detail == "the validator failed") { //nolint:errorlint // It must not be wrapped.
			t.Fatalf("Validate: %#v", got)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, and from %s %v", got, plain, want)
		}
	})
}

func FuzzASchemaThatPassesTheLintAllowsNoUnboundedString(f *testing.F) {
	addSchemas(f)
	boundsAString := regexp.MustCompile(`"(maxLength|enum|const|pattern|format)":`)
	f.Fuzz(func(t *testing.T, source, payload []byte) {
		s, err := Compile(source)
		if err != nil {
			return
		}
		findings := s.Lint()
		if again := s.Lint(); !slices.Equal(findings, again) {
			t.Fatalf("first %v, then %v", findings, again)
		}
		read, _ := parseSource("", source)
		if plain, _ := json.Marshal(read); len(findings) > 0 || boundsAString.Match(plain) {
			return
		}
		for _, text := range []string{string(payload), `"x"`, `["x"]`, `[null,"x"]`, `{"n":"x"}`, `{"x":["x"]}`} {
			if value, _ := (&parser{limits: defaultLimits}).parse([]byte(text)); holdsAString(value) && s.Validate([]byte(text)) == nil {
				t.Fatalf("there is no finding, and %s is valid", text)
			}
		}
	})
}

func holdsAString(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, holdsAString)
	case map[string]any:
		for _, member := range value {
			if holdsAString(member) {
				return true
			}
		}
	case string:
		return true
	}
	return false
}
