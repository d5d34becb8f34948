package schema_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"github.com/millguard/millguard/schema"
)

func expectCompileError(t *testing.T, src, want string, opts ...schema.Option) {
	t.Helper()
	if _, err := schema.Compile([]byte(src), opts...); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.200s:\n got %v\nwant %s", src, err, want)
	}
}

func TestAKeywordThatWouldCheckNothingIsAnErrorUnlessLax(t *testing.T) {
	const draft7 = `{"$schema":"http://json-schema.org/draft-07/schema#",`
	for src, want := range map[string]string{
		`{"maxLenght":3}`: `#: unknown keyword "maxLenght"`,
		`{"properties":{"a":{"anyOf":[{"maxLenght":3}]}}}`:   `#/properties/a/anyOf/0: unknown keyword "maxLenght"`,
		`{"$defs":{"unused":{"maxLenght":3}}}`:               `#/$defs/unused: unknown keyword`,
		`{"$ref":"#/x-a/b c","x-a":{"b c":{"maxLenght":3}}}`: `#/x-a/b c: unknown keyword`,
		`{"format":"emial"}`:                                 `unknown format "emial"`,
		`{"then":false}`:                                     `"then" is ignored without "if"`,
		`{"additionalItems":false}`:                          `"additionalItems" is not part of draft 2020`,
		draft7 + `"unevaluatedProperties":false}`:            `"unevaluatedProperties" is not part of draft 7`,
		draft7 + `"items":{"$ref":"#","maxLength":3}}`:       `ignores "maxLength" beside $ref`,
	} {
		expectCompileError(t, src, want)
		mustCompile(t, src, schema.InsecureLax())
	}
	mustCompile(t, `{"x-owner":{"maxLenght":1},"title":"t","description":"d","$comment":"c","deprecated":true,
		"default":{"maxLenght":1},"examples":[{"format":"x"}],"properties":{"maxLenght":{"const":{"pattern":"(?=a)"}}}}`)
}

func TestABrokenSchemaIsAnErrorThatNamesTheCause(t *testing.T) {
	laughs := "x-0: &a0 [a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 20; i++ {
		laughs += fmt.Sprintf("x-%d: &a%d %s\n", i, i, copies(8, fmt.Sprintf("*a%d", i-1)))
	}
	laughs = strings.Replace(laughs, "[a,", "["+strings.Repeat("a", 1000)+",", 1)
	for src, want := range map[string]string{
		`{"items":{"pattern":"^(?=a)"}}`:     "#/items: the pattern `^(?=a)`: lookahead",
		`{"patternProperties":{"(?!a)":{}}}`: "the pattern `(?!a)`",
		`{"items":{"type":"strng"}}`:         "#/items/type: not valid JSON Schema",
		`{"regexProperties":1}`:              "wrong kind",
		`{"maximum":1,"maximum":2}`:          "a member name is repeated (line 1",
		`{"maximum":1e999999999}`:            "exponent",
		`{"type":"string",}`:                 "trailing comma",
		`{"$ref":"#/$defs/none"}`:            "#/$defs/none not found",
		`{"$ref":"#"}`:                       "infinite loop",
		`{"$defs":{"a":{"$id":"a","$schema":"http://json-schema.org/draft-07/schema#"}}}`: "another draft",
		`{"$id":"https://example.com/r","$dynamicAnchor":"a","$ref":"s",
			"$defs":{"s":{"$id":"s","$dynamicRef":"#a","$defs":{"a":{"$dynamicAnchor":"a"}}}}}`: "infinite loop",
		"":                                     "empty",
		"# nothing\n":                          "empty",
		"[]":                                   "not valid JSON Schema",
		"maximum: 1\nmaximum: 2":               `line 2: the key "maximum" is repeated`,
		"```json\n{}\n```":                     "line 1 has a Markdown code fence",
		"not:\n\ttype: string":                 "line 2 has a tab",
		"title: a\ntype:\u00a0string\nnot: {}": "line 2 has a no-break space",
		"maximum: 010":                         "leading zero",
		"maximum: .inf":                        "no such number",
		"type: string\n---\ntype: int":         "second YAML document",
		"not: &a\n  not: *a":                   "aliases",
		laughs:                                 "aliases",
	} {
		expectCompileError(t, src, want)
		expectCompileError(t, src, want, schema.InsecureLax())
	}
}

func TestAWrongOptionIsNamed(t *testing.T) {
	for want, option := range map[string]schema.Option{
		"WithDraft": schema.WithDraft("3"), "WithMaxDepth": schema.WithMaxDepth(1001),
		"WithMaxMembers": schema.WithMaxMembers(0), "WithMaxStringBytes": schema.WithMaxStringBytes(-1),
		"WithMaxNumberLength": schema.WithMaxNumberLength(1e6), "WithMaxExponent": schema.WithMaxExponent(1e6),
		"WithWorkBudget": schema.WithWorkBudget(0), "absolute URL": schema.WithRef("schemas", fstest.MapFS{}),
		"file system": schema.WithRef("https://example.com/", nil), "an option is nil": nil,
	} {
		expectCompileError(t, "{}", want, option)
	}
}

func files(pairs ...string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		fsys[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1])}
	}
	return fsys
}

func TestReferencesLeadToTheFilesThatWereSupplied(t *testing.T) {
	remote := schema.WithRef("https://example.org/v1", files("max.json", `{"maximum":3}`))
	for _, root := range []string{
		`{"$ref":"../common/my%20max.yaml#/$defs/max"}`,
		`{"$ref":"sibling.json"}`,
		`{"$id":"https://example.com/s/root.json","$ref":"sibling.json"}`,
		`{"$ref":"https://example.org/v1/max.json"}`,
	} {
		s, err := schema.CompileFS(files("a b/root #1.json", root, "a b/sibling.json", `{"maximum":3}`,
			"common/my max.yaml", "$defs:\n  max: {maximum: 3}"), "a b/root #1.json", remote)
		if err != nil {
			t.Fatalf("%s: %v", root, err)
		}
		expect(t, root, s.Validate([]byte("3")), "ok")
		expect(t, root, s.Validate([]byte("4")), "schema: maximum")
	}
}

func TestAFaultInAReferencedFileNamesThatFile(t *testing.T) {
	for _, other := range []string{`{"maxLenght":1}`, `{"type":1}`, `{"pattern":"(?=a)"}`, `{`} {
		_, err := schema.CompileFS(files("root.json", `{"$ref":"other.json"}`, "other.json", other), "root.json")
		if err == nil || !strings.Contains(err.Error(), " other.json") {
			t.Errorf("%s: %v", other, err)
		}
	}
	if _, err := schema.CompileFS(files("root.json", `{"$ref":"other.json"}`), "root.json"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	expectCompileError(t, `{"$schema":"https://example.com/a"}`, "never leads to a known draft", schema.WithRef("https://example.com/",
		files("a", `{"$schema":"https://example.com/b"}`, "b", `{"$schema":"https://example.com/a"}`)))
}

func TestNothingElseIsReadOrFetched(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		t.Error("a schema was fetched")
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	dir := t.TempDir()
	t.Chdir(dir)
	if err := os.CopyFS(dir, files("outside.json", "{}", "in/outside.json", "{}")); err != nil {
		t.Fatal(err)
	}
	inside := os.DirFS("in")
	for _, ref := range []string{
		server.URL + "/s.json", "file://" + filepath.ToSlash(dir) + "/outside.json", filepath.ToSlash(dir) + "/outside.json",
		"../outside.json", "%2e%2e/outside.json", "https://example.com/in/../outside.json", "https://example.com/inoutside.json",
	} {
		src := []byte(`{"$ref":"` + ref + `"}`)
		if err := os.WriteFile("in/root.json", src, 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := schema.CompileFS(inside, "root.json", schema.WithRef("https://example.com/in", inside))
		if err == nil || !strings.Contains(err.Error(), "supplied") {
			t.Errorf("%s: %v", ref, err)
		}
	}
	expectCompileError(t, `{"$ref":"outside.json"}`, "outside.json: it is not among the files that were supplied")
	expectCompileError(t, `{"$schema":"`+server.URL+`/meta"}`, "nothing is fetched")
}

func TestASchemaReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "{\n\"properties\": {\"größe\": {\"maximum\": 9007199254740993}, \"1\": {\"enum\": [\"2026-01-02\", \"no\", 0.5, 16]}}\n}\n"
	const asYAML = "---\nx-base: &base\n  maximum: 9_007_199_254_740_993\nproperties:\n  größe:\n    <<: *base\n  1: # a comment\n    enum: [2026-01-02, no, +.5, 0x10]\n---\n"
	for _, text := range []string{clean, asYAML} {
		little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		big, _ := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().String(text)
		for _, src := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), little, big} {
			expectRows(t, []row{
				{src, `{"größe":9007199254740993,"1":"2026-01-02"}`, "ok"},
				{src, `{"größe":9007199254740994}`, "schema: at /größe: maximum: must be at most 9007199254740993"},
				{src, `{"1":false}`, `schema: at /1: enum: must be one of "2026-01-02", "no", 0.5, 16`},
			})
		}
	}
}
