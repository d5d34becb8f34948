package schema_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/millguard/millguard/schema"
)

// maker writes schemas and payloads from a few words, so that they often meet.
type maker struct{ *rand.Rand }

func (m maker) one(choices ...string) string { return choices[m.IntN(len(choices))] }

func (m maker) name() string { return m.one(`"a"`, `"b"`, `"c"`, `"ab"`) }

func (m maker) number() string {
	return m.one("0", "-0", "0.0", "1", "1.0", "10e-1", "2", "3", "-1", "-1.5", "1.5", "0.5", "15e-1", "1e2", "100", "0.30", "256", "2147483648")
}

func (m maker) scalar() string {
	return m.one(m.number(), m.number(), m.name(), m.name(), "null", "true", "false", `""`, `"\u0061"`, `"é😀"`, `"a\n"`, `"2026-01-31"`, `"12"`)
}

// some joins up to most distinct results of part.
func (m maker) some(most int, part func() (key, text string)) string {
	var parts []string
	seen := map[string]bool{}
	for range 1 + m.IntN(most) {
		if key, text := part(); !seen[key] {
			seen[key], parts = true, append(parts, text)
		}
	}
	return strings.Join(parts, ",")
}

func (m maker) payload(depth int) string {
	switch n := m.IntN(100); {
	case n == 0:
		return m.one(`1e9`, `1.000000000000`, `"a long string"`, `[1,2,3,4,5]`, `{"a":1,"\u0061":1}`, `"\ud800"`, `[1,]`, `{"a"}`, `[[[[]]]]`, `01`, `1 1`)
	case depth == 0 || n < 30:
		return m.one(m.scalar(), m.scalar(), m.scalar(), "[]", "{}")
	case n < 55:
		return "[" + list(1+m.IntN(3), func(int) string { return m.payload(depth - 1) }) + "]"
	}
	return "{" + m.some(3, func() (string, string) {
		name := m.one(m.name(), m.name(), m.name(), m.name(), m.name(), m.one(`"A"`, `"aB"`, `"z"`, `"\u0062"`, `""`))
		return name, name + ":" + m.payload(depth-1)
	}) + "}"
}

func (m maker) schema(depth int, draft schema.Draft) string {
	if m.IntN(10) == 0 {
		return m.one("true", "true", "false")
	}
	sub := func() string { return m.schema(depth-1, draft) }
	subs := func() string { return "[" + list(1+m.IntN(3), func(int) string { return sub() }) + "]" }
	// A reference stands only below a member or an item, where it makes no loop.
	inner := func() string { return m.one(sub(), sub(), sub(), `{"$ref":"#"}`, `{"$ref":"#/$defs/d"}`) }
	count := func() string { return m.one("0", "1", "2") }
	each := func(key, value func() string) func() string {
		return func() string {
			return "{" + m.some(3, func() (string, string) { k := key(); return k, k + ":" + value() }) + "}"
		}
	}
	names := func() string { return "[" + m.some(2, func() (string, string) { n := m.name(); return n, n }) + "]" }
	words := func(choices ...string) func() string { return func() string { return m.one(choices...) } }
	type keyword struct {
		name  string
		value func() string
	}
	keywords := []keyword{
		{"type", words(`"object"`, `"array"`, `"string"`, `"integer"`, `"number"`, `["null","boolean"]`, `["object","integer"]`)},
		{"const", func() string { return m.one(m.scalar(), m.scalar(), `{"a":1}`, `[{"b":1}]`) }},
		{"enum", words(`[1,"a",null]`, `["b",true,1.5]`, `["a"]`, `[0,[],{}]`)},
		{"minimum", m.number}, {"maximum", m.number}, {"exclusiveMinimum", m.number}, {"exclusiveMaximum", m.number},
		{"multipleOf", words("0.5", "2", "0.1", "3", "20", "1e-30", "0.1234567890123456789012")},
		{"minLength", count}, {"maxLength", count}, {"pattern", words(`"^a"`, `"b$"`, `"^.$"`)}, {"format", words(`"date"`, `"uint8"`, `"int32"`)},
		{"minItems", count}, {"maxItems", count}, {"uniqueItems", words("true")}, {"minProperties", count}, {"maxProperties", count},
		{"required", names}, {"additionalProperties", words("true", "false")}, {"dependencies", each(m.name, names)},
	}
	if depth > 0 {
		tagged := func() string {
			return "[" + list(2+m.IntN(2), func(int) string {
				tag := `{"properties":{"a":` + m.one(`{"const":1}`, `{"const":"a"}`, `{"enum":["a","b"]}`, `{"properties":{"b":{"const":1}}}`) + `}` +
					m.one("", `,"required":["a"]`) + `}`
				return `{"allOf":[` + tag + "," + sub() + `]}`
			}) + "]"
		}
		keywords = append(keywords, []keyword{
			{"properties", each(m.name, inner)}, {"properties", each(m.name, inner)}, {"patternProperties", each(words(`"^a"`, `"b"`), inner)},
			{"additionalProperties", inner}, {"propertyNames", sub}, {"items", inner}, {"items", inner}, {"contains", inner}, {"dependencies", each(m.name, sub)},
			{"allOf", subs}, {"anyOf", subs}, {"oneOf", subs}, {"oneOf", tagged}, {"anyOf", tagged}, {"not", sub}, {"not", sub},
			{"if", func() string { return sub() + `,"then":` + sub() + `,"else":` + sub() }},
		}...)
	}
	if depth > 0 && draft == schema.Draft2020 {
		keywords = append(keywords, []keyword{
			{"prefixItems", subs}, {"unevaluatedItems", inner}, {"unevaluatedProperties", inner}, {"unevaluatedProperties", words("false")},
			{"dependentRequired", each(m.name, names)}, {"dependentSchemas", each(m.name, sub)},
			{"contains", func() string { return inner() + `,"minContains":` + count() + `,"maxContains":` + count() }},
		}...)
	} else if depth > 0 {
		keywords = append(keywords, keyword{"items", func() string { return subs() + `,"additionalItems":` + m.one("false", inner()) }})
	}
	return "{" + m.some(3, func() (string, string) {
		k := keywords[m.IntN(len(keywords))]
		return k.name, `"` + k.name + `":` + k.value()
	}) + "}"
}

func (m maker) root(draft schema.Draft) string {
	return `{"$defs":{"d":` + m.schema(1, draft) + `},"allOf":[` + m.schema(3, draft) + `]}`
}

// rivals are one schema twice: as it is used, and with the library evaluating every branch.
type rivals struct{ used, plain *schema.Schema }

func newRivals(src []byte, draft schema.Draft) (r rivals, err error) {
	opts := []schema.Option{
		schema.WithDraft(draft), schema.WithMaxDepth(4), schema.WithMaxMembers(4), schema.WithMaxStringBytes(10),
		schema.WithMaxNumberLength(10), schema.WithMaxExponent(3),
	}
	if r.used, err = schema.Compile(src, opts...); err == nil {
		r.plain, err = schema.Compile(src, opts...)
		r.plain.WithoutTags()
	}
	return r, err
}

func (r rivals) compare(t *testing.T, src string, payload []byte) (valid, decided bool) {
	want, tagged := r.plain.ValidateByLibrary(payload), r.used.ValidateByLibrary(payload)
	if strings.Contains(fmt.Sprint(want, tagged), overBudget) {
		return false, false
	}
	if decided = r.used.Decides(payload); decided && want != nil {
		t.Fatalf("%s\non %s\nthe single pass accepts what is %v", src, payload, want)
	}
	if (tagged == nil) != (want == nil) {
		t.Fatalf("%s\non %s\nwith tags %v, and without %v", src, payload, tagged, want)
	}
	return want == nil, decided
}

func TestTheSinglePassAcceptsNothingThatTheLibrarysSideRefuses(t *testing.T) {
	var all, valid, decided int
	for seed := range uint64(1000) {
		m, draft := maker{rand.New(rand.NewPCG(seed, 0))}, []schema.Draft{schema.Draft2020, schema.Draft2020, schema.Draft7}[seed%3]
		src := m.root(draft)
		r, err := newRivals([]byte(src), draft)
		if err != nil {
			t.Fatalf("%s: %v", src, err)
		}
		for range 100 {
			isValid, isDecided := r.compare(t, src, []byte(m.payload(3)))
			if all++; isValid {
				valid++
			}
			if isDecided {
				decided++
			}
		}
	}
	if t.Logf("%d payloads, %d valid, %d decided", all, valid, decided); valid < all/5 || valid > all*4/5 || decided < valid*3/4 {
		t.Error("that shows too little")
	}
}

func TestTheSinglePassIsExactWhereChanceSeldomLooks(t *testing.T) {
	for src, payload := range map[string]string{
		`{"not":{"anyOf":[{"properties":{"a":true}}],"unevaluatedProperties":false}}`: `{"a":1}`,
		`{"uniqueItems":true}`:                        `[{"a":[1],"b":"é"},{"b":"\u00e9","a":[1.0]}]`,
		`{"not":{"multipleOf":1024}}`:                 `1e100`,
		`{"oneOf":[{"maxLength":2},{"minLength":2}]}`: `"😀😀"`,
	} {
		expectCase(t, src, mustCompile(t, src), []byte(payload), false)
	}
}

func FuzzTheSinglePassAcceptsNothingThatTheLibrarysSideRefuses(f *testing.F) {
	for seed := range uint64(30) {
		m := maker{rand.New(rand.NewPCG(seed, 1))}
		f.Add(seed, "", []byte(m.payload(3)))
		f.Add(seed, m.root(schema.Draft2020), []byte(m.payload(3)))
	}
	f.Fuzz(func(t *testing.T, seed uint64, src string, payload []byte) {
		m := maker{rand.New(rand.NewPCG(seed, 0))}
		r, err := newRivals([]byte(src), schema.Draft2020)
		if err != nil {
			src = m.root(schema.Draft2020)
			if r, err = newRivals([]byte(src), schema.Draft2020); err != nil {
				t.Fatalf("%s: %v", src, err)
			}
		}
		r.compare(t, src, payload)
		for range 50 {
			r.compare(t, src, []byte(m.payload(3)))
		}
	})
}

func TestTheSinglePassDecidesTheKeywordsOfRealSchemas(t *testing.T) {
	for _, r := range []row{
		{schema: orderSchema, payload: order(10)},
		{schema: eventsSchema(200, `"const":"k%d"`), payload: event("k199", `"https://shop.example/a"`)},
		{schema: `{"items":{"multipleOf":0.01,"exclusiveMinimum":0,"maximum":19.99}}`, payload: `[0.01,19.99,1e1]`},
		{schema: `{"uniqueItems":true}`, payload: `[{"a":1,"b":2},{"a":2,"b":1},[1,2],[2,1],1,"1",[],{}]`},
		{schema: `{"allOf":[{"properties":{"a":true}}],"unevaluatedProperties":false}`, payload: `{"a":1}`},
		{schema: `{"if":{"required":["a"]},"then":{"required":["b"]},"dependentRequired":{"b":["a"]}}`, payload: `{"b":1,"a":1}`},
		{schema: `{"properties":{"id":true,"user":{"required":["ID"]}}}`, payload: `{"id":1,"user":{"ID":2}}`},
	} {
		if !mustCompile(t, r.schema).Decides([]byte(r.payload)) {
			t.Errorf("%.200s on %.200s", r.schema, r.payload)
		}
	}
}

func BenchmarkTheSinglePassByPayloadSize(b *testing.B) {
	for _, items := range []int{10, 5000} {
		s, payload := mustCompile(b, orderSchema), []byte(order(items))
		b.Run(fmt.Sprint(len(payload), " bytes"), func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(payload)))
			for b.Loop() {
				if err := s.Validate(payload); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
