package schema_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/millguard/millguard/schema"
)

const (
	overBudget = "out_of_bounds: validating takes more than the work budget"
	twoWays    = `{"anyOf":[{"properties":{"a":{"$ref":"#"}},"required":["x"]},{"properties":{"a":{"$ref":"#"}},"required":["y"]}]}`
	unique     = `{"uniqueItems":true}`
)

// doubling returns a schema that applies leaf twice as often at each level of nested arrays.
func doubling(leaf string) string {
	return `{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}},` + leaf + `]}`
}

// bitsOf returns distinct arrays that differ only in which of two items stands where.
func bitsOf(zero, one string) string {
	return "[" + list(10_000, func(i int) string {
		return "[" + list(14, func(bit int) string { return []string{zero, one}[i>>bit&1] }) + "]"
	}) + "]"
}

type hostile struct {
	name string
	row
}

func hostilePayloads() []hostile {
	text := func(n int, unit string) string { return `"` + strings.Repeat(unit, n/len(unit)) + `"` }
	deep := strings.Repeat(`{"a":`, 20) + "1" + strings.Repeat("}", 20)
	objects := "[" + list(10_000, func(i int) string { return fmt.Sprintf(`{"id":%d}`, i) }) + "]"
	return []hostile{
		{"huge exponent", row{amountSchema, `{"amount":1e999999999}`, "out_of_bounds: at /amount: a number has an exponent"}},
		{"overflowing exponent", row{amountSchema, `{"amount":1e-99999999999999999999999}`, "out_of_bounds: at /amount"}},
		{"100 large exponents", row{unique, copies(100, "1e1000000"), "out_of_bounds: at /0"}},
		{"a million digits", row{amountSchema, `{"amount":` + strings.Repeat("9", 1e6) + `}`, "out_of_bounds: at /amount"}},
		{"two branches 20 deep", row{twoWays, deep, overBudget}},
		{"two branches under not", row{`{"not":{"$ref":"#/$defs/d"},"$defs":{"d":` +
			strings.ReplaceAll(twoWays, `"#"`, `"#/$defs/d"`) + `}}`, deep, overBudget}},
		{"unique objects", row{unique, objects, "ok"}},
		{"unique by sign", row{unique, bitsOf("1", "-1"), "ok"}},
		{"unique by nesting", row{unique, bitsOf("[[]]", "[],[]"), "ok"}},
		{"large enum", row{`{"items":{"enum":[` + list(5000, strconv.Itoa) + `]}}`, copies(10_000, "4999"), "ok"}},
		{"long name over many failures", row{`{"additionalProperties":{"items":false}}`,
			`{` + text(200_000, "é") + `:` + copies(10_000, "1") + `}`, "schema: at /*/0"}},
		{"deep over many failures", row{`{"type":"array","items":{"$ref":"#"}}`, nested(62, copies(1000, "1")), "schema: at /0/0"}},
		{"repeated pattern", row{doubling(`{"pattern":"[a-z]+@"}`), nested(8, text(20_000, "a")), overBudget}},
		{"wide pattern", row{`{"pattern":"[a-z]{1000}@"}`, text(200_000, "a"), overBudget}},
		{"wide name pattern", row{`{"patternProperties":{"[a-z]{1000}@":true}}`, `{` + text(200_000, "a") + `:1}`, overBudget}},
		{"repeated format", row{doubling(`{"format":"uri-reference"}`), nested(9, text(20_000, "a")), overBudget}},
		{"repeated length", row{doubling(`{"minLength":1}`), nested(11, text(20_000, "é")), overBudget}},
		{"repeated enum", row{doubling(`{"not":{"enum":[[1]]}}`), nested(7, text(20_000, "a")), overBudget}},
		{"repeated unique", row{doubling(unique), nested(7, text(20_000, "a")), overBudget}},
		{"repeated names", row{doubling(`{"additionalProperties":false}`), nested(10, `{`+text(20_000, "é")+`:1}`), overBudget}},
		{"fractions", row{`{"items":{"multipleOf":0.3,"minimum":0}}`, copies(5000, "7e-400"), overBudget}},
		{"regex of folded ranges", row{`{"format":"regex"}`, `"(?i)` + strings.Repeat("[B-𞥂]", 100) + `"`, overBudget}},
		{"regex of tables", row{`{"format":"regex"}`, text(20_000, `\\pL`), overBudget}},
		{"meta-schema", row{doubling(`{"if":{"type":"object"},"then":{"$ref":"https://json-schema.org/draft/2020-12/schema"}}`),
			nested(5, `{"allOf":`+copies(200, "{}")+`}`), overBudget}},
	}
}

func TestHostilePayloadsGetAnAnswerOrRunOutOfBudget(t *testing.T) {
	for _, h := range hostilePayloads() {
		s := mustCompile(t, h.schema)
		expect(t, h.name, s.ValidateByLibrary([]byte(h.payload)), h.want)
		// The single pass applies a subschema to a value once, however many ways lead there.
		valid := slices.Contains([]string{"two branches under not", "repeated format", "repeated length", "repeated unique", "meta-schema"}, h.name)
		if decided := s.Decides([]byte(h.payload)); decided != (valid || h.want == "ok") {
			t.Errorf("%s: decided in one pass: %t", h.name, decided)
		}
	}
}

func TestTheBudgetFitsLargeOrdinaryPayloads(t *testing.T) {
	events := list(200, func(i int) string {
		return fmt.Sprintf(`{"type":"object","properties":{"kind":{"const":%d},"id":{"type":"string"}},"required":["kind","id"]}`, i)
	})
	const anyJSON = `{"anyOf":[{"type":["null","boolean"]},{"type":"number"},{"type":"string"},
		{"type":"array","items":{"$ref":"#"}},{"type":"object","additionalProperties":{"$ref":"#"}}]}`
	expectRows(t, []row{
		{orderSchema, order(5000), "ok"},
		{anyJSON, order(1000), "ok"},
		{`{"oneOf":[` + events + `]}`, `{"kind":199,"id":"a"}`, "ok"},
		{`{"items":{"items":{"type":"integer","minimum":0,"maximum":9}}}`, copies(5, copies(10_000, "1")), "ok"},
		{`{"items":{"pattern":"^.{1,1000}$"}}`, copies(100, `"`+strings.Repeat("a", 1000)+`"`), "ok"},
		{`{"pattern":"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==)?$"}`, `"` + strings.Repeat("a", 256<<10) + `"`, "ok"},
	})
}

func TestTheBudgetIsCountedNotTimed(t *testing.T) {
	const src = `{"anyOf":[{"additionalProperties":{"$ref":"#"}},{"patternProperties":{"a":{"$ref":"#"},"b":false}}]}`
	payload := []byte(strings.Repeat(`{"b":1,"c":2,"a":`, 6) + "1" + strings.Repeat("}", 6))
	least := 1
	for mustCompile(t, src, schema.WithWorkBudget(least)).ValidateByLibrary(payload) != nil {
		if least++; least > 200 {
			t.Fatal("no budget is enough")
		}
	}
	enough, short := mustCompile(t, src, schema.WithWorkBudget(least)), mustCompile(t, src, schema.WithWorkBudget(least-1))
	for range 20 {
		expect(t, "enough", enough.ValidateByLibrary(payload), "ok")
		expect(t, "short", short.ValidateByLibrary(payload), overBudget)
	}
	expect(t, "longer payload", short.ValidateByLibrary(append(payload, strings.Repeat(" ", 10_000)...)), "ok")
}

const orderSchema = `{"type":"object","additionalProperties":false,"required":["id","email","currency","items"],"properties":{
	"id":{"type":"string","format":"uuid"},"email":{"type":"string","format":"email"},"currency":{"enum":["EUR","USD"]},
	"items":{"type":"array","minItems":1,"items":{"$ref":"#/$defs/item"}}},
	"$defs":{"item":{"type":"object","additionalProperties":false,"required":["sku","quantity","price"],"properties":{
	"sku":{"type":"string","pattern":"^[A-Z]{3}-[0-9]+$"},"name":{"type":"string","maxLength":100},
	"quantity":{"type":"integer","minimum":1,"maximum":100},"price":{"type":"number","exclusiveMinimum":0}}}}}`

type typedOrder struct {
	ID       string `json:"id"`
	Email    string `json:"email"`
	Currency string `json:"currency"`
	Items    []struct {
		SKU      string  `json:"sku"`
		Name     string  `json:"name"`
		Quantity int     `json:"quantity"`
		Price    float64 `json:"price"`
	} `json:"items"`
}

func order(items int) string {
	return `{"id":"0b8f6c1e-3d0a-4f0e-9b57-2f6d1c7a9e44","email":"buyer@example.org","currency":"EUR","items":[` +
		list(items, func(i int) string {
			return fmt.Sprintf(`{"sku":"MUG-%04d","name":"Enamel mug, speckled blue, 350 ml","quantity":2,"price":19.99}`, i)
		}) + `]}`
}

func BenchmarkOrder(b *testing.B) {
	payload, s := []byte(order(10)), mustCompile(b, orderSchema)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat = true
	if err := compiler.AddResource("urn:order", strings.NewReader(orderSchema)); err != nil {
		b.Fatal(err)
	}
	plain := compiler.MustCompile("urn:order")
	run := func(name string, check func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(payload)))
			for b.Loop() {
				if err := check(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("Validate", func() error { return s.Validate(payload) })
	run("plain validate", func() error {
		var value any
		decoder := json.NewDecoder(bytes.NewReader(payload))
		decoder.UseNumber()
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		return plain.Validate(value)
	})
	run("Decode", func() error {
		_, err := schema.Decode[typedOrder](payload)
		return err
	})
	run("plain decode", func() error { return json.Unmarshal(payload, new(typedOrder)) })
}

func BenchmarkHostile(b *testing.B) {
	padded := hostile{"two branches in 1 MiB", row{twoWays,
		strings.Repeat(`{"a":`, 60) + "1" + strings.Repeat("}", 60) + strings.Repeat(" ", 1<<20-361), overBudget}}
	for _, h := range append(hostilePayloads(), padded) {
		b.Run(h.name, func(b *testing.B) {
			s, payload := mustCompile(b, h.schema), []byte(h.payload)
			b.ReportAllocs()
			for b.Loop() {
				if err := s.Validate(payload); err != nil && h.want == "ok" {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(len(payload)), "payload-bytes")
		})
	}
}

func TestTheSinglePassHasABudgetToo(t *testing.T) {
	const src = `{"pattern":"[a-z]{1000}@|a$"}`
	payload := []byte(`"` + strings.Repeat("a", 3000) + `"`)
	expect(t, "default", mustCompile(t, src).Validate(payload), overBudget)
	if !mustCompile(t, src, schema.WithWorkBudget(1000)).Decides(payload) {
		t.Error("it is not valid with a greater budget")
	}
}

// An op is 64 payloads at once. It reports the most memory that the process has had from the system.
func BenchmarkManyLargePayloadsAtOnce(b *testing.B) {
	const src = `{"items":{"items":{"type":"object","properties":{"a":{"type":"integer"}}}}}`
	for _, c := range []struct{ name, item string }{{"valid", `{"a":1}`}, {"invalid", `{"a":""}`}, {"invalid numbers", `1`}} {
		b.Run(c.name, func(b *testing.B) {
			s, row := mustCompile(b, src), copies(5000, c.item)
			payload := copies(1_000_000/len(row), row)
			for b.Loop() {
				var wg sync.WaitGroup
				for range 64 {
					wg.Go(func() {
						if err := s.Validate([]byte(payload)); (err == nil) != (c.name == "valid") {
							b.Error(err)
						}
					})
				}
				wg.Wait()
			}
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			b.ReportMetric(float64(stats.Sys>>20), "peak-MiB")
		})
	}
}
