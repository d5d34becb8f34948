package schema

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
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
		"{\"a\":\"\xff\"}", "\ufeff{}", `{} {}`, ``,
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
		if err := json.Unmarshal(payload, &loose); err != nil || decodeErr != nil {
			t.Fatalf("a valid payload does not decode: %v, %v", err, decodeErr)
		}
		compareLines(t, saw, loose, strict)
	})
}

type line[N any] struct {
	Amount N         `json:"amount"`
	Items  []line[N] `json:"items"`
}

func compareLines(t *testing.T, saw any, loose line[json.Number], strict line[int]) {
	object := saw.(map[string]any)
	amount, _ := object["amount"].(json.Number)
	exact, ok := new(big.Rat).SetString(string(amount))
	if !ok {
		exact = new(big.Rat)
	}
	items, _ := object["items"].([]any)
	if loose.Amount != amount || exact.RatString() != strconv.Itoa(strict.Amount) ||
		len(loose.Items) != len(items) || len(strict.Items) != len(items) {
		t.Fatalf("the schema saw %v, encoding/json %v, Decode %v", saw, loose, strict)
	}
	for i, item := range items {
		compareLines(t, item, loose.Items[i], strict.Items[i])
	}
}
