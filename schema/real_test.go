package schema_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/millguard/millguard/schema"
)

// eventsSchema is a choice of event types that share a large account. tag has the number of the type.
func eventsSchema(types int, tag string) string {
	return `{"$defs":{"account":{"type":"object","properties":{` + list(100, func(i int) string { return fmt.Sprintf(`"f%d":{"type":"string","format":"uri"}`, i) }) +
		`}}},"oneOf":[` + list(types, func(i int) string {
		return `{"type":"object","required":["kind"],"properties":{"account":{"$ref":"#/$defs/account"},"state":{"enum":["on"]},"kind":{` + fmt.Sprintf(tag, i) + `}}}`
	}) + `]}`
}

func event(kind, last string) string {
	return `{"account":{` + list(99, func(i int) string { return fmt.Sprintf(`"f%d":"https://shop.example/accounts/%d"`, i, i) }) +
		`,"f99":` + last + `},"kind":"` + kind + `"}`
}

func TestAWideChoiceAcceptsAnEventOrNamesTheFaultInTheBranchThatWasMeant(t *testing.T) {
	for _, tag := range []string{`"const":"k%d"`, `"type":"string","enum":["k%d"]`, `"allOf":[{"enum":["k%d","old"]}]`} {
		s := mustCompile(t, eventsSchema(200, tag))
		for payload, want := range map[string]string{
			event("k7", `"a:b"`):                                     "ok",
			event("k7", `"a b"`):                                     "schema: at /account/f99: format: must be a valid uri",
			`{"kind":"k199","state":"of"}`:                           `schema: at /state: enum: must be one of "on"`,
			event("k200", `"a:b"`):                                   "schema: oneOf: matches none of the alternatives by its /kind",
			strings.Replace(event("k7", `"a:b"`), "kind", "sort", 1): "schema: oneOf: matches none of the alternatives by its /kind",
		} {
			expect(t, payload, s.Validate([]byte(payload)), want)
			expect(t, payload, s.ValidateByLibrary([]byte(payload)), want)
		}
	}
	typed := func(name, rest string) string {
		return `{"properties":{"meta":{"properties":{"type":{"enum":["` + name + `"]}}},` + rest + `}}`
	}
	inner := `"pay":{"oneOf":[{"properties":{"by":{"const":1}}},{"properties":{"by":{"const":2}}}]}`
	choice := `{"anyOf":[{"type":"null"},` + typed("a", `"n":{"maximum":1}`) + "," + typed("b", inner) + `]}`
	expectRows(t, []row{
		{choice, `{"meta":{"type":"a"},"n":2}`, "schema: at /n: maximum"},
		{choice, `{"meta":{"type":"b"},"pay":{"by":3}}`, "schema: at /pay: oneOf: matches none of the alternatives by its /by"},
		{choice, `{"meta":{"type":"c"}}`, "schema: anyOf: matches none of the alternatives by its /meta/type"},
	})
}

func TestOpenAPIsFormatsAndAnnotations(t *testing.T) {
	const annotated = `{"type":"string","format":"password","example":1,"xml":{},"externalDocs":{},"discriminator":{},"nullable":false}`
	expectRows(t, []row{
		{annotated, `"a"`, "ok"},
		{annotated, `null`, "schema: type"},
		{`{"type":"string","nullable":true}`, `null`, "ok"},
		{`{"type":"string","nullable":true}`, `1`, "schema: type"},
		{`{"items":{"format":"int64"}}`, `[9223372036854775807,-9223372036854775808,1e2,"-12",null]`, "ok"},
		{`{"format":"int64"}`, `9223372036854775808`, "schema: format: must be a valid int64"},
		{`{"format":"int64"}`, `"9223372036854775808"`, "schema: format"},
		{`{"format":"int64"}`, `"1e2"`, "schema: format"},
		{`{"format":"int32"}`, `-2147483649`, "schema: format"},
		{`{"format":"int32"}`, `1.5`, "schema: format"},
		{`{"format":"uint8"}`, `255`, "ok"},
		{`{"format":"uint8"}`, `256`, "schema: format"},
		{`{"format":"uint64"}`, `-1`, "schema: format"},
		{`{"format":"uint64"}`, `18446744073709551615`, "ok"},
		{`{"format":"double"}`, `1.5`, "ok"},
		{`{"format":"byte"}`, `"YQ=="`, "ok"},
		{`{"format":"byte"}`, `"a b"`, "schema: format"},
	})
	expectRows(t, []row{{`{"type":"string","nullable":true}`, `null`, "schema: type"}}, schema.InsecureLax())
	expectCompileError(t, `{"nullable":true,"allOf":[{"type":"string"}]}`, `"nullable" is ignored without "type"`)
	mustCompile(t, `{"type":"integer","format":"int32"}`, schema.WithLint())
}

func TestAllowingTheUnknownWarnsOfEachAndChecksTheRest(t *testing.T) {
	const src = `{"$schema":"http://json-schema.org/draft-07/schema#","self":{},"vendor":1,"definitions":{"mail":{"format":"email"}},
		"properties":{"a":{"$ref":"#/definitions/mail","maxLength":1},"b":{"format":"sku","maxLength":1}}}`
	expectCompileError(t, src, "--allow-unknown")
	want := []string{
		`#/properties/a: draft 7 ignores "maxLength" beside $ref`, `#/properties/b: unknown format "sku"`,
		`#: unknown keyword "self"`, `#: unknown keyword "vendor"`,
	}
	if got := mustCompile(t, src, schema.InsecureAllowUnknown()).Warnings(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	expectRows(t, []row{
		{src, `{"a":"a@example.com","b":"x"}`, "ok"}, {src, `{"a":"a"}`, "schema: at /a: format"}, {src, `{"b":"xx"}`, "schema: at /b: maxLength"},
	}, schema.InsecureAllowUnknown())
	expectCompileError(t, "{}", "give one of them", schema.InsecureAllowUnknown(), schema.InsecureLax())
}

func TestTheNamedDraftAppliesUnderAMetaSchemaThatIsNotSupplied(t *testing.T) {
	const src = `{"$schema":"https://shop.example/meta#","id":"https://shop.example/order","maximum":3,"exclusiveMaximum":true}`
	expectCompileError(t, src, "name the draft")
	s, err := schema.CompileFS(files("order.json", src), "order.json", schema.WithDraft(schema.Draft4))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, src, s.Validate([]byte("3")), "schema: exclusiveMaximum")
	supplied := schema.WithRef("https://shop.example/", files("meta", `{"$schema":"http://json-schema.org/draft-04/schema#"}`))
	expectRows(t, []row{{src, "3", "schema: exclusiveMaximum"}}, schema.WithDraft(schema.Draft2020), supplied)
}

func TestAnIDMayStandTwiceUnlessAReferenceLeadsToIt(t *testing.T) {
	user := func(most int) string {
		return fmt.Sprintf(`{"$id":"/fragment/user/1.0.0","definitions":{"n":{"maximum":%d}},"items":{"$ref":"#/definitions/n"}}`, most)
	}
	start := `{"$id":"https://shop.example/event","properties":{"a":` + user(1) + `,"b":` + user(2) + `,"c":` + user(3)
	expectRows(t, []row{
		{start + `}}`, `{"a":[1],"b":[2],"c":[3]}`, "ok"},
		{start + `}}`, `{"b":[3]}`, "schema: at /b/0: maximum: must be at most 2"},
	})
	expectCompileError(t, start+`,"d":{"$ref":"fragment/user/1.0.0"}}}`,
		"a $ref leads to https://shop.example/fragment/user/1.0.0, which is the $id of both #/properties/a and #/properties/b")
	expectRows(t, []row{{`{"properties":{"a":{"id":"u","maximum":1},"b":{"id":"u","maximum":2}}}`, `{"b":2}`, "ok"}}, schema.WithDraft(schema.Draft4))
}

func TestAFragmentNamesASchemaInsideAFile(t *testing.T) {
	const components = `
paths:
  /orders/{id}: {get: {responses: {default: {content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}}}}}
components:
  schemas:
    Other: {maxLenght: 1}
    Name: {type: string, pattern: '^[\u0020-\u007e]+$', example: Ann}
    Order: {type: object, properties: {name: {$ref: "#/components/schemas/Name"}, n: {%s}}}
`
	fsys := files(
		"v3.0.yaml", "openapi: 3.0.3"+fmt.Sprintf(components, "minimum: 0, exclusiveMinimum: true"),
		"v3.1.yaml", "openapi: 3.1.0"+fmt.Sprintf(components, "exclusiveMinimum: 0"),
		"async.yaml", "asyncapi: 3.0.0\nid: urn:shop"+fmt.Sprintf(components, "exclusiveMinimum: 0"),
		"all.json", `{"vendor":1,"definitions":{"a$b":{"$ref":"v3.1.yaml#/components/schemas/Order"}}}`)
	for _, name := range []string{
		"v3.0.yaml#/components/schemas/Order", "v3.1.yaml#/components/schemas/Order", "async.yaml#/components/schemas/Order", "all.json#/definitions/a$b",
		"v3.0.yaml#/paths/~1orders~1{id}/get/responses/default/content/application~1json/schema",
	} {
		s, err := schema.CompileFS(fsys, name)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		expect(t, name, s.Validate([]byte(`{"name":"Ann","n":1}`)), "ok")
		expect(t, name, s.Validate([]byte(`{"name":"é"}`)), `schema: at /name: pattern: must match ^[\u0020-\u007e]+$`)
		expect(t, name, s.Validate([]byte(`{"n":0}`)), "schema: at /n: exclusiveMinimum")
	}
	for name, want := range map[string]string{
		"v3.1.yaml": "name one of its schemas", "v3.1.yaml#": "name one of its schemas", "v3.1.yaml#/": "name one of its schemas",
		"v3.1.yaml#/components/schemas/None": "None not found", "v3.1.yaml#/components/schemas/Other": `unknown keyword "maxLenght"`,
		"v3.1.yaml#/openapi": "not valid JSON Schema", "none.yaml#/a": "none.yaml: file does not exist",
	} {
		if _, err := schema.CompileFS(fsys, name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}

func TestAContentSchemaIsCheckedByAnOptionAndOtherwiseAFinding(t *testing.T) {
	const plain = `{"type":"string","maxLength":99,"contentMediaType":"application/json","contentSchema":` + amountSchema + `}`
	const encoded = `{"properties":{"data":{"contentEncoding":"base64","contentSchema":` + amountSchema + `}}}`
	data := func(text string) string { return `{"data":"` + base64.StdEncoding.EncodeToString([]byte(text)) + `"}` }
	for _, draft := range []schema.Draft{schema.Draft7, schema.Draft2020} {
		expectRows(t, []row{{plain, strconv.Quote(`{"amount":900}`), "ok"}}, schema.WithDraft(draft))
		expectRows(t, []row{
			{plain, strconv.Quote(`{"amount":1}`), "ok"},
			{plain, strconv.Quote(`{"amount":900}`), "schema: at /amount: contentSchema: maximum"},
			{plain, `"{"`, "schema: contentSchema: the JSON ends too early"},
			{encoded, data(`{"amount":1}`), "ok"},
			{encoded, data(`{"amount":900}`), "schema: at /data/amount: contentSchema: maximum"},
			{encoded, `{"data":"?"}`, "schema: at /data: contentSchema: the string is not base64"},
			{`{"not":` + plain + `}`, strconv.Quote(`{"Amount":1}`), "ambiguous: in the JSON that a string holds"},
			{`{"not":` + plain + `}`, strconv.Quote(`{"amount":1,"amount":1}`), "ambiguous"},
			{`{"not":` + plain + `}`, strconv.Quote(`1e999`), "out_of_bounds"},
		}, schema.WithDraft(draft), schema.WithContentSchema())
	}
	expectCompileError(t, plain, "/: unchecked_content", schema.WithLint())
	expectCompileError(t, plain, "/: any_value", schema.WithLint(), schema.WithContentSchema())
	expectCompileError(t, `{"contentMediaType":"text/xml","contentSchema":{}}`, "only for JSON", schema.WithContentSchema())
	expectCompileError(t, `{"contentEncoding":"base32","contentSchema":{}}`, "only under base64", schema.WithContentSchema())
}

func TestAnUndeclaredNameIsInTheCause(t *testing.T) {
	const closed = `{"properties":{"a":true},"additionalProperties":false}`
	for _, r := range []row{
		{closed, `{"z":1,"a":1,"coupon":1}`, `not declared at "/": 'coupon', 'z'`},
		{`{"items":` + closed + `}`, `[{},{"x\n\u001b":1}]`, `not declared at "/1": 'x\n\x1b'`},
		{`{"properties":{"m":{"additionalProperties":` + closed + `}}}`, `{"m":{"k/%":{"x":1}}}`, `not declared at "/m/k~1%": 'x'`},
		{`{"unevaluatedProperties":false}`, `{"y":1,"x":1}`, `the place is "/x"`},
		{`{"properties":{"next":{"$ref":"#"}},"additionalProperties":false}`, `{"next":{"next":{"x":1}}}`, `not declared at "/next/next": 'x'`},
		{closed, `{"it's \"a\"":1}`, `not declared at "/": 'it\x27s \x22a\x22'`},
		{`true`, `{"x":1e999}`, `the place is "/x"`},
		{amountSchema, `{"amount":900}`, `<nil>`},
	} {
		for range 5 {
			if got := fmt.Sprint(errors.Unwrap(mustCompile(t, r.schema).Validate([]byte(r.payload)))); got != r.want {
				t.Fatalf("%s on %s: got %s, want %s", r.schema, r.payload, got, r.want)
			}
		}
	}
}

func TestWhatTheFirstReleaseCheckedOrLetBeIsStillSo(t *testing.T) {
	mustCompile(t, `{"$defs":{"unused":{"pattern":"(?!a)"}}}`, schema.WithDraft(schema.Draft7))
	expectCompileError(t, `{"$ref":"#/$defs/a","$defs":{"a":{"pattern":"(?!a)"}}}`, "#/$defs/a: the pattern", schema.WithDraft(schema.Draft7))
	expectRows(t, []row{{`{"asyncapi":"2.0","dependentRequired":{"a":["b"]}}`, `{"a":1}`, "schema: dependentRequired"}}, schema.InsecureLax())
	saved := maps.Clone(jsonschema.Formats)
	defer func() { jsonschema.Formats = saved }()
	for _, name := range []string{"decimal", "email", "sku"} {
		jsonschema.Formats[name] = func(value any) bool { return value == "1" }
		expectRows(t, []row{{`{"format":"` + name + `"}`, `"1"`, "ok"}, {`{"format":"` + name + `"}`, `"a@example.com"`, "schema: format"}})
	}
}
