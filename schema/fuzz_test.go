package schema

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/millguard/millguard/verdict"
)

func FuzzEncodingJSONReadsWhatTheSchemaSaw(f *testing.F) {
	for _, seed := range []string{
		`{"amount":1}`, `{"amount":1,"amount":900}`, `{"amount":1,"AMOUNT":900}`, `{"\u0061mount":1.0e1}`,
		`{"items":[{"amount":2},{"Amount":900}]}`, `{"itemſ":[{"amount":900}]}`, `{"items":[{"amount":3,"items":[]}]}`,
		`{"amount":1e999999999}`, `{"x":[1e-400,9007199254740993,-0,null,true]}`, `{"a":"\ud83d\ude00","A":"\ud800"}`,
		"{\"a\":\"\xff\"}", "\ufeff{}", `{} {}`, ``, `{"AMOUNT-":900}`, `{"items":[{"amount":1,"i_tems":[]}]}`, `{"amount":1,"a_mount":900}`,
	} {
		f.Add([]byte(seed))
	}
	s, err := Compile([]byte(`{"type":"object","properties":{"amount":{"type":"integer","minimum":1,"maximum":100},
		"items":{"type":"array","items":{"$ref":"#"}}}}`))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		strict, decodeErr := Decode[line[int]](payload)
		if decodeErr != nil && verdict.ReasonOf(decodeErr) == "" {
			t.Fatalf("Decode: %v is not a rejection", decodeErr)
		}
		if err := s.Validate(payload); err != nil {
			if rejection, ok := err.(*verdict.Rejection); !ok || strings.Contains(rejection.Detail, "the validator failed") { //nolint:errorlint // It must not be wrapped.
				t.Fatalf("Validate: %#v", err)
			}
			return
		}
		saw, _ := (&parser{limits: defaultLimits}).parse(payload)
		var generic any
		decoder := json.NewDecoder(bytes.NewReader(payload))
		decoder.UseNumber()
		if err := decoder.Decode(&generic); err != nil || !reflect.DeepEqual(generic, saw) {
			t.Fatalf("the schema saw %#v, encoding/json %#v, %v", saw, generic, err)
		}
		var loose line[json.Number]
		if err := json.Unmarshal(payload, &loose); err != nil {
			t.Fatalf("encoding/json cannot read a valid payload: %v", err)
		}
		compareLine(t, saw, loose, func(seen, got json.Number) bool { return seen == got })
		switch misspelt := misspellsAField(saw); {
		case misspelt && verdict.ReasonOf(decodeErr) != verdict.Ambiguous, !misspelt && decodeErr != nil:
			t.Fatalf("Decode: %v, where a field is misspelt: %t", decodeErr, misspelt)
		case !misspelt:
			compareLine(t, saw, strict, hasValue)
		}
	})
}

type line[N any] struct {
	Amount N         `json:"amount"`
	Items  []line[N] `json:"items"`
}

func compareLine[N any](t *testing.T, saw any, got line[N], same func(seen json.Number, got N) bool) {
	object := saw.(map[string]any)
	amount, _ := object["amount"].(json.Number)
	items, _ := object["items"].([]any)
	if !same(amount, got.Amount) || len(got.Items) != len(items) {
		t.Fatalf("the schema saw %v, and the %T is %v", saw, got, got)
	}
	for i, item := range items {
		compareLine(t, item, got.Items[i], same)
	}
}

// hasValue takes a number that is absent for 0.
func hasValue(seen json.Number, got int) bool {
	exact, ok := new(big.Rat).SetString(string(seen))
	if !ok {
		exact = new(big.Rat)
	}
	return exact.RatString() == strconv.Itoa(got)
}

// misspellsAField reports whether a line lacks a field, and has a member that is named like it but for case, _ and -. The
// schema takes that for an unknown member, and Decode refuses it.
func misspellsAField(saw any) bool {
	object := saw.(map[string]any)
	for _, field := range []string{"amount", "items"} {
		for name := range object {
			if _, has := object[field]; !has && strings.EqualFold(strings.NewReplacer("_", "", "-", "").Replace(name), field) {
				return true
			}
		}
	}
	items, _ := object["items"].([]any)
	return slices.ContainsFunc(items, misspellsAField)
}
