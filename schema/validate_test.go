package schema_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

const amountSchema = `{"properties":{"amount":{"type":"integer","minimum":1,"maximum":100}}}`

func mustCompile(tb testing.TB, src string, opts ...schema.Option) *schema.Schema {
	tb.Helper()
	s, err := schema.Compile([]byte(src), opts...)
	if err != nil {
		tb.Fatalf("%s: %v", src, err)
	}
	return s
}

// expect checks that err is a rejection whose text starts with want, or nil if want is "ok".
func expect(t *testing.T, input string, err error, want string) {
	t.Helper()
	got := "ok"
	if err != nil {
		if _, ok := errors.AsType[*verdict.Rejection](err); !ok {
			t.Errorf("%.100s: %v is not a rejection", input, err)
		}
		got = err.Error()
	}
	if !strings.HasPrefix(got, want) {
		t.Errorf("%.200s:\n got %s\nwant %s", input, got, want)
	}
}

type row struct{ schema, payload, want string }

func expectRows(t *testing.T, rows []row, opts ...schema.Option) {
	t.Helper()
	for _, r := range rows {
		expect(t, r.schema+" on "+r.payload, mustCompile(t, r.schema, opts...).Validate([]byte(r.payload)), r.want)
	}
}

func list(n int, item func(i int) string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}

func copies(n int, item string) string { return "[" + list(n, func(int) string { return item }) + "]" }

func nested(depth int, inner string) string {
	return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
}

var unreadable = map[string]string{
	`{"amount":1,"amount":900}`:              "a member name is repeated",
	`{"amount":1,"\u0061mount":900}`:         "a member name is repeated",
	`{"x":[{"y":{"😀":1,"\ud83d\ude00":2}}]}`: "a member name is repeated",
	"{\"x\":\"\xff\"}":                       "invalid UTF-8",
	"{\"\xc0\xaf\":1}":                       "invalid UTF-8",
	`{"x":"\ud800"}`:                         "a lone surrogate escape",
	`{"x":"\udc00\ud800"}`:                   "a lone surrogate escape",
	`{"x":"\q"}`:                             "an invalid escape",
	"{\"x\":\"\n\"}":                         "an unescaped control character",
	`{} {}`:                                  "trailing data after the JSON value (line 1, column 4)",
	`{}]`:                                    "trailing data",
	"{}\x00":                                 "trailing data",
	"":                                       "the payload is empty",
	" \r\n":                                  "the payload is empty",
	"\ufeff{}":                               "byte-order mark",
	"\xff\xfe{\x00}\x00":                     "UTF-16",
	"{\x00}\x00":                             "UTF-16",
	`{"amount":1`:                            "ends too early",
	`{"x":[1,`:                               "ends too early",
	"{\n\"amount\":1,}":                      "a trailing comma (line 2, column 11)",
	`{"amount":NaN}`:                         "invalid JSON",
	`{"amount":01}`:                          "invalid JSON",
	`{'amount':1}`:                           "double quotes",
	"// order\n{}":                           "a comment",
}

func TestTextThatParsersDisagreeOnIsRefusedWithItsCause(t *testing.T) {
	s := mustCompile(t, amountSchema)
	for payload, cause := range unreadable {
		reason := verdict.Malformed
		if strings.Contains(cause, "repeated") {
			reason = verdict.Ambiguous
		}
		_, decodeErr := schema.Decode[struct{}]([]byte(payload))
		_, anyErr := schema.Decode[any]([]byte(payload))
		for _, err := range []error{s.Validate([]byte(payload)), decodeErr, anyErr} {
			if verdict.ReasonOf(err) != reason || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got %v, want %s: %s", payload, err, reason, cause)
			}
		}
	}
}

func TestANameThatDiffersOnlyByCaseFromADeclaredOneIsAmbiguous(t *testing.T) {
	const a, top = amountSchema, `ambiguous: a member name differs only by case from "amount"`
	rows := []row{
		{a, `{"amount":1,"AMOUNT":900}`, top},
		{a, `{"\u0041mount":900}`, top},
		{`{"properties":{"sku":true}}`, `{"ſku":1}`, "ambiguous"},
		{`{"properties":{"sku":true}}`, `{"s\u212au":1}`, "ambiguous"},
		{`{"properties":{"größe":true}}`, `{"GRÖßE":1}`, "ambiguous"},
		{`{"properties":{"order":` + a + `}}`, `{"order":{"Amount":900}}`, "ambiguous: at /order:"},
		{`{"items":` + a + `}`, `[{},{"Amount":900}]`, "ambiguous: at /1:"},
		{`{"prefixItems":[true,` + a + `]}`, `[{},{"Amount":900}]`, "ambiguous: at /1:"},
		{`{"contains":` + a + `}`, `[{"Amount":900}]`, "ambiguous: at /0:"},
		{`{"unevaluatedItems":` + a + `}`, `[{"Amount":900}]`, "ambiguous: at /0:"},
		{`{"additionalProperties":` + a + `}`, `{"k":{"Amount":900}}`, "ambiguous: at /*:"},
		{`{"unevaluatedProperties":` + a + `}`, `{"k":{"Amount":900}}`, "ambiguous: at /*:"},
		{`{"patternProperties":{"^k":` + a + `}}`, `{"k":{"Amount":900}}`, "ambiguous: at /*:"},
		{`{"properties":{"amount":true,"next":{"$ref":"#"}}}`, `{"next":{"next":{"Amount":9}}}`, "ambiguous: at /next/next:"},

		{a, `{"a":1,"A":2}`, "ok"},
		{a, `{"labels":{"amount":1,"AMOUNT":2}}`, "ok"},
		{a, `{"a_mount":900}`, "ok"},
		{`{"properties":{"a":true,"A":true}}`, `{"a":1,"A":2}`, "ok"},
		{`{"properties":{"id":true,"user":{"required":["ID"]}}}`, `{"id":1,"user":{"ID":2}}`, "ok"},
		{`{"properties":{"id":true,"user":{"required":["ID"]}}}`, `{"ID":1}`, "ambiguous"},
		{`{"prefixItems":[true],"items":` + a + `}`, `[{"Amount":900}]`, "ok"},
		{`{"properties":{"k":true},"additionalProperties":` + a + `}`, `{"k":{"Amount":900}}`, "ok"},
		{`{"patternProperties":{"^k":` + a + `}}`, `{"j":{"Amount":900}}`, "ok"},
	}
	for _, declares := range []string{
		a, `{"$ref":"#/$defs/a","$defs":{"a":` + a + `}}`,
		`{"$dynamicRef":"#a","$defs":{"a":{"$dynamicAnchor":"a","allOf":[` + a + `]}}}`,
		`{"allOf":[` + a + `]}`, `{"anyOf":[true,` + a + `]}`, `{"oneOf":[false,` + a + `]}`,
		`{"if":` + a + `}`, `{"if":false,"then":` + a + `}`, `{"if":true,"else":` + a + `}`,
		`{"not":{"required":["amount"]}}`, `{"required":["amount"]}`, `{"not":{"const":{"amount":900}}}`,
		`{"dependentRequired":{"amount":["x"]}}`, `{"dependentRequired":{"x":["amount"]}}`,
		`{"dependentSchemas":{"amount":false}}`, `{"dependentSchemas":{"x":` + a + `}}`,
		`{"dependencies":{"amount":false}}`, `{"dependencies":{"x":["amount"]}}`,
		`{"propertyNames":{"not":{"enum":["amount"]}}}`,
	} {
		rows = append(rows, row{declares, `{"Amount":900}`, top})
	}
	expectRows(t, rows)
	expectRows(t, rows, schema.InsecureLax())
}

func TestANameAtAnyDepthOfAConstOrEnumIsDeclaredAtItsPlace(t *testing.T) {
	var rows []row
	for _, forbids := range []string{
		`{"not":{"const":%s}}`, `{"not":{"enum":[1,{"order":[]},{"other":{}},%s]}}`, `{"if":{"const":%s},"then":false}`,
		`{"not":{"$ref":"#/$defs/a"},"$defs":{"a":{"const":%s}}}`,
	} {
		for _, r := range []row{
			{`{"order":{"amount":900}}`, `{"order":{"Amount":900}}`, `ambiguous: at /order: a member name differs only by case from "amount"`},
			{`{"a":{"b":{"amount":900}}}`, `{"a":{"b":{"Amount":900}}}`, "ambiguous: at /a/b:"},
			{`[{"amount":900}]`, `[{"Amount":900}]`, "ambiguous: at /0:"},
			{`{"order":[1,{"amount":900}]}`, `{"order":[1,{"Amount":900}]}`, "ambiguous: at /order/1:"},

			{`{"order":{"amount":900}}`, `{"order":{"amount":1}}`, "ok"},
			{`{"order":{"amount":900}}`, `{"Amount":900,"labels":{"Amount":900}}`, "ok"},
			{`{"order":{"amount":900}}`, `{"order":[{"Amount":900}]}`, "ok"},
			{`[{"amount":900}]`, `[{},{"Amount":900}]`, "ok"},
			{`{"order":{"a":1,"A":2}}`, `{"order":{"A":1}}`, "ok"},
		} {
			r.schema = fmt.Sprintf(forbids, r.schema)
			rows = append(rows, r)
		}
	}
	rows = append(rows,
		row{`{"items":{"not":{"const":{"order":{"amount":900}}}}}`, `[1,{"order":{"Amount":900}}]`, "ambiguous: at /1/order:"},
		row{`{"not":{"const":{"k":{"id":1}}},"additionalProperties":` + amountSchema + `}`, `{"k":{"Amount":900}}`, "ambiguous: at /k:"})
	expectRows(t, rows)
	expectRows(t, rows, schema.InsecureLax())
}

func TestEachFieldBoundHoldsExactlyAndCanBeRaised(t *testing.T) {
	for _, bound := range []struct {
		limit   int
		option  func(int) schema.Option
		payload func(n int) string
	}{
		{64, schema.WithMaxDepth, func(n int) string { return nested(n, "1") }},
		{64, schema.WithMaxDepth, func(n int) string { return strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) }},
		{256 << 10, schema.WithMaxStringBytes, func(n int) string { return `"` + strings.Repeat("a", n) + `"` }},
		{256 << 10, schema.WithMaxStringBytes, func(n int) string { return `{"` + strings.Repeat("a", n) + `":1}` }},
		{10_000, schema.WithMaxMembers, func(n int) string { return copies(n, "1") }},
		{10_000, schema.WithMaxMembers, func(n int) string {
			return "{" + list(n, func(i int) string { return fmt.Sprintf(`"%d":1`, i) }) + "}"
		}},
		{100, schema.WithMaxNumberLength, func(n int) string { return "1." + strings.Repeat("0", n-2) }},
		{400, schema.WithMaxExponent, func(n int) string { return fmt.Sprintf("0e%d", n) }},
		{400, schema.WithMaxExponent, func(n int) string { return fmt.Sprintf("0E-%d", n) }},
	} {
		at, over := bound.payload(bound.limit), bound.payload(bound.limit+1)
		expectRows(t, []row{{"true", at, "ok"}, {"true", over, "out_of_bounds"}})
		expectRows(t, []row{{"true", over, "ok"}}, bound.option(bound.limit+1))
		_, err := schema.Decode[any]([]byte(over))
		expect(t, over, err, "ok")
	}
}

func TestAMismatchNamesThePlaceAndTheRule(t *testing.T) {
	const shapes = `{"oneOf":[{"properties":{"kind":{"const":"a"},"n":{"maximum":1}}},{"properties":{"kind":{"const":"b"}},"required":["x"]}]}`
	expectRows(t, []row{
		{amountSchema, `{"amount":100}`, "ok"},
		{amountSchema, `{"amount":1.0e2}`, "ok"},
		{amountSchema, `{"amount":101}`, "schema: at /amount: maximum: must be at most 100"},
		{amountSchema, `{"amount":1.5}`, "schema: at /amount: type: must be integer, not number"},
		{`{"multipleOf":0.01}`, `19.99`, "ok"},
		{`{"multipleOf":0.01}`, `19.999`, "schema: multipleOf: must be a multiple of 0.01"},
		{`{"required":["id"]}`, `{}`, "schema: required: missing properties: 'id'"},
		{`{"items":{"enum":["a",1]}}`, `["a",1.0,2]`, `schema: at /2: enum: must be one of "a", 1`},
		{`{"properties":{"a/b é%":false}}`, `{"a/b é%":1}`, "schema: at /a~1b é%: no value is allowed here"},
		{`{"type":"object","properties":{"é%":{"$ref":"#"}}}`, `{"é%":{"é%":1}}`, "schema: at /é%/é%: type"},
		{`{"additionalProperties":{"items":{"maxLength":1}}}`, `{"k":["","ab"]}`, "schema: at /*/1: maxLength"},
		{`{"propertyNames":{"pattern":"^a"}}`, `{"b":1}`, "schema: at /*: propertyNames: pattern: must match ^a"},
		{`{"anyOf":[{"type":"null"},{"type":"string","maxLength":1}]}`, `"ab"`, "schema: maxLength"},
		{`{"anyOf":[{"type":"null"},{"type":"string"}]}`, `1`, "schema: anyOf: matches none of the alternatives"},
		{shapes, `{"kind":"a","n":2}`, "schema: at /n: maximum"},
		{shapes, `{"x":1}`, "schema: oneOf: matches more than one"},
		{`{"enum":[]}`, `1`, "schema: enum: no value is allowed"},
		{`{"minLength":1e30}`, `"a"`, "schema: minLength"},
		{`{"maxLength":1e30}`, `"a"`, "ok"},
		{`{"uniqueItems":true}`, `[1,-1,[[],[]],[[[]]],"1",{"a":0},{"a":-0.0}]`, "schema: uniqueItems: items 5 and 6 are equal"},
	})
}

func TestNoErrorHoldsAValueOrAnUndeclaredName(t *testing.T) {
	const secret = "ann4812@example.org"
	quoted := `"` + secret + `"`
	rejected := map[string][]string{
		`true`: {
			`{` + quoted + `:1,` + quoted + `:2}`, `{` + quoted + `:1e4812}`, `{` + quoted + `:[` + secret + `]}`,
			`{"4812":"\ud800` + secret + `"}`, `{}` + secret, `{` + quoted + `:` + nested(70, "") + `}`,
		},
		`{"additionalProperties":` + amountSchema + `}`:         {`{` + quoted + `:{"Amount":1}}`, `{"4812":{"amount":4812}}`},
		`{"propertyNames":{"format":"uuid"}}`:                   {`{` + quoted + `:1}`},
		`{"additionalProperties":false}`:                        {`{` + quoted + `:1}`},
		`{"unevaluatedProperties":false}`:                       {`{` + quoted + `:1}`},
		`{"patternProperties":{"@":false}}`:                     {`{` + quoted + `:1}`},
		`{"type":"object","additionalProperties":{"$ref":"#"}}`: {`{` + quoted + `:{"":{"4812":{"":1}}}}`},
	}
	for _, rule := range []string{
		`"format":"uuid"`, `"pattern":"^x"`, `"const":1`, `"enum":[1]`, `"maxLength":1`, `"type":"null"`, `"not":true`,
	} {
		rejected["{"+rule+"}"] = []string{quoted}
	}
	for _, rule := range []string{"minimum", "exclusiveMinimum", "multipleOf"} {
		rejected[`{"`+rule+`":5000}`] = []string{"4812"}
	}
	rejected[`{"maximum":1}`], rejected[`{"exclusiveMaximum":1}`] = []string{"4812"}, []string{"4812"}
	for src, payloads := range rejected {
		for _, payload := range payloads {
			err := mustCompile(t, src).Validate([]byte(payload))
			// The cause may have a name, and no value.
			isName := strings.Contains(payload, quoted+":") || strings.Contains(payload, `"4812":`)
			if err == nil || strings.Contains(err.Error(), "4812") || !isName && errors.Unwrap(err) != nil {
				t.Errorf("%s on %s: %v", src, payload, err)
			}
		}
	}
}

func TestFormatsAreAssertedUnlessLax(t *testing.T) {
	for _, draft := range []schema.Draft{schema.Draft4, schema.Draft6, schema.Draft7, schema.Draft2019, schema.Draft2020} {
		expectRows(t, []row{
			{`{"format":"email"}`, `"a@example.org"`, "ok"},
			{`{"format":"email"}`, `"a"`, "schema: format: must be a valid email"},
			{`{"format":"regex"}`, `"^(?i)a+$"`, "ok"},
			{`{"format":"regex"}`, `"("`, "schema: format"},
		}, schema.WithDraft(draft))
		expectRows(t, []row{{`{"format":"email"}`, `"a"`, "ok"}}, schema.WithDraft(draft), schema.InsecureLax())
	}
}

func TestOlderDraftsKeepTheirMeaning(t *testing.T) {
	expectRows(t, []row{
		{`{"maximum":3,"exclusiveMaximum":true}`, `3`, "schema: exclusiveMaximum"},
		{`{"items":[{}],"additionalItems":false}`, `[1,2]`, "schema: additionalItems"},
	}, schema.WithDraft(schema.Draft4))
	const closedTree = `{"$schema":"https://json-schema.org/draft/2019-09/schema","$id":"https://example.com/closed",
		"$recursiveAnchor":true,"$ref":"tree","unevaluatedProperties":false,
		"$defs":{"tree":{"$id":"tree","$recursiveAnchor":true,"properties":{"child":{"$recursiveRef":"#"}}}}}`
	expectRows(t, []row{
		{closedTree, `{"child":{"child":{}}}`, "ok"},
		{closedTree, `{"child":{"extra":1}}`, "schema: at /child/*"},
	})
	for _, meta := range []string{"draft-04", "draft-06", "draft-07", "draft/2019-09", "draft/2020-12"} {
		src := `{"$ref":"https://json-schema.org/` + meta + `/schema"}`
		expectRows(t, []row{{src, amountSchema, "ok"}, {src, `{"not":{"not":{"minLength":-1}}}`, "schema: at /not/not/minLength"}})
	}
}

func TestASchemaThatWasNeverCompiledRejectsEverything(t *testing.T) {
	for _, s := range []*schema.Schema{nil, {}} {
		expect(t, "{}", s.Validate([]byte("{}")), "schema: the schema was not made by Compile")
	}
}

func TestConcurrentCallsGetTheSameAnswersAsLoneOnes(t *testing.T) {
	s := mustCompile(t, `{"anyOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}],"not":{"const":1},
		"properties":{"a":false,"b":false,"c":false},"additionalProperties":{"type":"null"}}`, schema.WithWorkBudget(10))
	answers := map[string]string{
		nested(4, ""): "ok", nested(40, ""): "ok", nested(40, "1"): "out_of_bounds", `{"c":1,"b":1,"a":1,"d":1}`: "schema: at /*: type",
		`{"c":1,"b":1,"a":1}`: "schema: at /a:", `{"C":1,"B":1}`: `ambiguous: a member name differs only by case from "b"`,
	}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 10 {
				for payload, want := range answers {
					expect(t, payload, s.Validate([]byte(payload)), want)
				}
			}
		})
	}
	wg.Wait()
}
