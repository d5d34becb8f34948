package authz

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

func FuzzMembersAreThoseOfUnmarshal(f *testing.F) {
	nested := func(depth int) string { return `{"a":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + "}" }
	for _, seed := range []string{
		``, ` `, `null`, `[]`, `"a"`, `{}`, " \t{\n}\r ", `{}{}`, `{} x`, `{},`, `{}]`, `{}"`, `{`, `{"a"`, `{"a":`, `{"a":1`, `{"a":}`,
		`{"a":1,}`, `{,}`, `{1:2}`, `{"a" 1}`, `{"a":1 "b":2}`, `{"a":1]`, "\ufeff{}", `{"":0}`, `{"a":01}`, `{"a":null}`,
		`{ "a" : 1.5e3 , "b" : [ 1 , { } ] , "c" : "x\n" }`, `{"a":1,"a":2}`, `{"a":1,"\u0061":2}`, `{"a":1,"A":2}`,
		`{"a":{"b":1,"b":2}}`, "{\"\xff\":1}", "{\"a\":\"\xff\"}", `{"\ud800":1}`, `{"\ud83d\ude00":"\u0000"}`,
		nested(9999), nested(10000), `{"a":"` + strings.Repeat("x", 70000) + `","b":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var want members
		if json.Unmarshal(text, &want) != nil {
			want = nil
		}
		own := bytes.Clone(text)
		got := members{}
		if !eachMember(own, func(name []byte, value jsontext.Value) { got[string(name)] = value }) {
			got = nil
		}
		eachMember([]byte(`{"another":"use of the same scanner"}`), func([]byte, jsontext.Value) {})
		if !reflect.DeepEqual(got, want) || !bytes.Equal(own, text) {
			t.Fatalf("got %q, want %q; the text became %q", got, want, own)
		}
	})
}
