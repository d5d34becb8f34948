package schema_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/millguard/millguard/schema"
)

var lintWords = strings.NewReplacer(
	"SHORT", `{"type":"string","maxLength":5}`, "STRING", `{"type":"string"}`,
	"OBJECT", `"type":"object"`, "ARRAY", `"type":"array"`, "CLOSED", `"additionalProperties":false`)

// expectFindings takes schemas with the "PLACE CODE" of each finding that they must give.
func expectFindings(t *testing.T, cases map[string]string, opts ...schema.Option) {
	t.Helper()
	for src, want := range cases {
		var got []string
		for _, f := range mustCompile(t, lintWords.Replace(src), opts...).Lint() {
			got = append(got, f.Place+" "+f.Code)
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s:\n got %s\nwant %s", src, strings.Join(got, ", "), want)
		}
	}
}

func TestLintNamesWhatHasNoBound(t *testing.T) {
	expectFindings(t, map[string]string{
		`STRING`: "/ unbounded_string",
		`{"type":["integer","null"],"minimum":0}`:                                        "/ unbounded_number",
		`{"type":"number","maximum":0}`:                                                  "/ unbounded_number",
		`{"type":"string","format":"date-time"}`:                                         "/ unbounded_string",
		`{"type":"string","pattern":"^a+$"}`:                                             "/ unbounded_string",
		`{"type":"string","pattern":"^a{3}"}`:                                            "/ unbounded_string",
		`{"type":"string","pattern":"^a|b$"}`:                                            "/ unbounded_string",
		`{"type":"string","pattern":"(?m)^a$"}`:                                          "/ unbounded_string",
		`{ARRAY,"items":STRING}`:                                                         "/ unbounded_array, /* unbounded_string",
		`{ARRAY,"maxItems":2,"prefixItems":[STRING]}`:                                    "/* any_value, /0 unbounded_string",
		`{ARRAY,"maxItems":2,"contains":SHORT}`:                                          "/* any_value",
		`{OBJECT,"properties":{"a/b":STRING}}`:                                           "/ open_object, /a~1b unbounded_string",
		`{OBJECT,"maxProperties":3,"additionalProperties":true}`:                         "/ open_object",
		`{OBJECT,"additionalProperties":SHORT}`:                                          "/ unbounded_map, / unbounded_names",
		`{OBJECT,CLOSED,"patternProperties":{"^a":STRING}}`:                              "/ unbounded_map, / unbounded_names, /* unbounded_string",
		`{OBJECT,"propertyNames":{"enum":["a"]}}`:                                        "/a any_value",
		`{"anyOf":[SHORT,STRING]}`:                                                       "/ unbounded_string",
		`{"type":"string","if":{"minLength":9},"then":SHORT}`:                            "/ unbounded_string",
		`{"oneOf":[{OBJECT,CLOSED},{OBJECT,"required":["a"]}]}`:                          "/ open_object",
		`{OBJECT,CLOSED,"properties":{"a":{"$ref":"#"},"b":STRING}}`:                     "/b unbounded_string",
		`{OBJECT,"unevaluatedProperties":false,"allOf":[{"additionalProperties":true}]}`: "/ open_object",
		`{OBJECT,"unevaluatedProperties":false,"allOf":[{"properties":{"a":STRING}}]}`:   "/a unbounded_string",
	})
	expectFindings(t, map[string]string{`{"type":"string","format":"uuid"}`: "/ unbounded_string"}, schema.InsecureLax())
}

func TestLintDoesNotPassWhatHasNoType(t *testing.T) {
	expectFindings(t, map[string]string{
		`{}`:                                 "/ any_value",
		`{"maxLength":5}`:                    "/ any_value",
		`{CLOSED,"properties":{"a":STRING}}`: "/ any_value, /a unbounded_string",
		`{OBJECT,CLOSED,"properties":{"a":true,"b":{}}}`: "/a any_value, /b any_value",
		`{"anyOf":[SHORT,true]}`:                         "/ any_value",
		`{"not":STRING}`:                                 "/ any_value",
		`{ARRAY,"maxItems":1,"items":true}`:              "/* any_value",
	})
}

func TestLintFindsABoundWhereverItIsGiven(t *testing.T) {
	cases := map[string]string{}
	for _, src := range []string{
		`{"type":["boolean","null"]}`,
		`{"const":{"a":[1]}}`,
		`{"type":"string","enum":["a"]}`,
		`{"type":"string","format":"uuid"}`,
		`{"type":"string","pattern":"^([A-Z]{3}|\\d{1,3})$"}`,
		`{"type":"string","$ref":"#/$defs/a","$defs":{"a":{"maxLength":1},"unused":STRING}}`,
		`{"allOf":[{"type":"number"},{"exclusiveMinimum":0},{"maximum":9}]}`,
		`{"type":"string","oneOf":[{"const":"a"},{"maxLength":0},false]}`,
		`{"maxLength":5,"anyOf":[STRING,{"type":"null"}]}`,
		`{"type":"string","if":{"minLength":2},"then":SHORT,"else":SHORT}`,
		`{ARRAY,"maxItems":0}`,
		`{ARRAY,"prefixItems":[SHORT],"items":false}`,
		`{ARRAY,"prefixItems":[SHORT],"maxItems":1}`,
		`{ARRAY,"allOf":[{"prefixItems":[SHORT]}],"unevaluatedItems":false}`,
		`{ARRAY,"uniqueItems":true,"items":{"enum":[1,2]}}`,
		`{ARRAY,"maxItems":3,"items":{"$ref":"#"}}`,
		`{ARRAY,"maxItems":3,"$dynamicAnchor":"a","items":{"$dynamicRef":"#a"}}`,
		`{"$schema":"http://json-schema.org/draft-07/schema#",ARRAY,"items":[SHORT],"additionalItems":false}`,
		`{OBJECT,CLOSED,"properties":{"a":STRING},"allOf":[{"properties":{"a":{"maxLength":1},"forbidden":STRING}}]}`,
		`{OBJECT,CLOSED,"properties":{"a":true},"oneOf":[{"properties":{"a":SHORT}},{"properties":{"a":{"const":1}}}]}`,
		`{OBJECT,CLOSED,"properties":{"a":SHORT},"if":{"required":["a"]},"then":{"properties":{"a":{"minLength":1}}}}`,
		`{OBJECT,"unevaluatedProperties":false,"anyOf":[{"properties":{"a":SHORT}},{"properties":{"b":SHORT}}]}`,
		`{"oneOf":[{OBJECT,CLOSED,"properties":{"a":SHORT}},{OBJECT,CLOSED,"properties":{"b":SHORT}}]}`,
		`{OBJECT,"maxProperties":9,"propertyNames":{"maxLength":9},"additionalProperties":SHORT}`,
		`{OBJECT,CLOSED,"maxProperties":9,"patternProperties":{"^[a-z]{2}$":SHORT}}`,
		`{OBJECT,"propertyNames":{"enum":["a","b"]},"additionalProperties":SHORT}`,
		`{OBJECT,"maxProperties":1,"required":["a"],"properties":{"a":SHORT}}`,
	} {
		cases[src] = ""
	}
	expectFindings(t, cases)
}

func TestWithLintFailsAndSaysWhereToAddWhat(t *testing.T) {
	files := fstest.MapFS{
		"order.yaml": {Data: []byte("type: object\nadditionalProperties: false\nproperties:\n  total: {$ref: money.json}")},
		"money.json": {Data: []byte(`{"type":"integer","minimum":0}`)},
	}
	_, err := schema.CompileFS(files, "order.yaml", schema.WithLint())
	if want := "\n  /total: unbounded_number: add maximum (money.json#)"; err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	files["money.json"].Data = []byte(`{"type":"integer","minimum":0,"maximum":9}`)
	if _, err := schema.CompileFS(files, "order.yaml", schema.WithLint()); err != nil {
		t.Error(err)
	}
}

func TestLintDoesNotMultiplyBranchesOut(t *testing.T) {
	choices := list(200, func(int) string { return `{"anyOf":[{"required":["a"]},{"properties":{"a":{"minLength":1}}}]}` })
	events := list(300, func(i int) string {
		fields := list(10, func(j int) string { return fmt.Sprintf(`"f%d_%d":SHORT`, i, j) })
		return `{OBJECT,CLOSED,"properties":{` + fields + `}}`
	})
	expectFindings(t, map[string]string{
		`{OBJECT,CLOSED,"properties":{"a":SHORT},"allOf":[` + choices + `]}`: "",
		`{"oneOf":[` + events + `]}`:                                         "",
	})
}

// Whether a member is bounded here depends on which of the 30 names above it were "a": a billion cases.
func endlessSchema() string {
	defs := list(30, func(i int) string {
		return fmt.Sprintf(`"d%d":{"properties":{"a":{"$ref":"#/$defs/d%d"},"b":{"$ref":"#/$defs/d%[2]d"}}}`, i, i+1)
	})
	return `{OBJECT,CLOSED,"properties":{"a":{"allOf":[{"$ref":"#"},{"$ref":"#/$defs/d0"}]},"b":{"$ref":"#"}},
		"$defs":{` + defs + `,"d30":{}}}`
}

func TestLintThatCannotFinishDoesNotPass(t *testing.T) {
	expectFindings(t, map[string]string{endlessSchema(): "/ too_complex"})
}

func randomSchema(r *rand.Rand, depth int) string {
	leaves := []string{"true", "false", "false", "SHORT", "SHORT", "STRING", `{"const":1}`, `{"type":"integer","minimum":0,"maximum":5}`}
	if depth == 0 {
		return leaves[r.IntN(len(leaves))]
	}
	words := []string{`CLOSED`, `"maxLength":5`, `"minimum":0`, `"maximum":5`, `"maxItems":2`, `"maxProperties":1`, `"required":["a"]`,
		`"propertyNames":@`, `"propertyNames":{"enum":["a"]}`, `"items":@`, `"prefixItems":[@]`, `"contains":@`, `"unevaluatedItems":@`,
		`"properties":{"a":@}`, `"patternProperties":{"^a":@}`, `"patternProperties":{"^.$":@}`, `"additionalProperties":@`,
		`"unevaluatedProperties":@`, `"unevaluatedProperties":false`, `"allOf":[@,@]`, `"anyOf":[@,@]`, `"oneOf":[@,@]`,
		`"if":@,"then":@,"else":@`, `"not":@`, `"dependentSchemas":{"a":@}`}
	parts := []string{[]string{"OBJECT", "OBJECT", "ARRAY", `"type":["string","number"]`, `"title":""`}[r.IntN(5)]}
	for _, i := range r.Perm(len(words))[:1+r.IntN(5)] {
		parts = append(parts, words[i])
	}
	src := "{" + strings.Join(parts, ",") + "}"
	for strings.Contains(src, "@") {
		src = strings.Replace(src, "@", randomSchema(r, r.IntN(depth)), 1)
	}
	return src
}

func TestASchemaThatPassesTheLintAcceptsNothingLarge(t *testing.T) {
	long := `"` + strings.Repeat("a", 20) + `"`
	large := []string{long, "99", "-99", copies(9, "1"), copies(9, `"a"`), "{" + long + ":1}", "{" + long + `:"a"}`}
	for _, value := range []string{"1", `"a"`} {
		for _, prefix := range []string{"", "a"} {
			large = append(large, "{"+list(9, func(i int) string { return fmt.Sprintf(`"%s%d":%s`, prefix, i, value) })+"}")
		}
	}
	for _, inner := range large {
		for _, around := range []string{`[%s]`, `[1,%s]`, `["a",%s]`, `{"a":%s}`, `{"b":%s}`, `{"ab":%s}`, `{"a":1,"cc":%s}`} {
			large = append(large, fmt.Sprintf(around, inner))
		}
	}
	r, passed := rand.New(rand.NewPCG(1, 2)), 0
	for range 1500 {
		src := lintWords.Replace(randomSchema(r, 2))
		s, err := schema.Compile([]byte(src), schema.WithLint())
		if err != nil {
			continue // It has findings, or a keyword twice.
		}
		passed++
		for _, payload := range large {
			if s.Validate([]byte(payload)) == nil {
				t.Fatalf("%s passes the lint and accepts %s", src, payload)
			}
		}
	}
	if t.Logf("%d schemas passed", passed); passed < 300 {
		t.Error("too few to show anything")
	}
}

func TestLintEndsOnEverySchemaOfTheSuite(t *testing.T) {
	eachSuiteGroup(t, requiredCases, []schema.Option{schema.InsecureLax()}, func(file string, g suiteGroup, s *schema.Schema, _ error) {
		for _, f := range s.Lint() {
			if f.Code == "too_complex" || f.Location == "" {
				t.Errorf("%s: %s: %s", file, g.Description, f)
			}
		}
	})
}
