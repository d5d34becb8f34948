package schema_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

func decodes[T any](t *testing.T, payload string, want T) {
	t.Helper()
	given := []byte(payload)
	if got, err := schema.Decode[T](given); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s into %T: got %v, %v; want %v", payload, want, got, err, want)
	}
	if string(given) != payload {
		t.Errorf("%s was changed to %s", payload, given)
	}
}

func refuses[T any](t *testing.T, payload, want string) {
	t.Helper()
	got, err := schema.Decode[T]([]byte(payload))
	expect(t, payload, err, want)
	if !reflect.ValueOf(&got).Elem().IsZero() {
		t.Errorf("%s: a rejection came with the value %v", payload, got)
	}
}

type (
	price  float64
	cents  int64
	charge struct {
		Amount cents `json:"amount"`
	}
)

func TestANumberIsDecodedFaithfullyOrRefused(t *testing.T) {
	decodes(t, "[0.1,19.99,1e23,5e-324,9007199254740992,1152921504606846976,1.50]",
		[]float64{0.1, 19.99, 1e23, 5e-324, 1 << 53, 1 << 60, 1.5})
	decodes(t, "[0.1,19.99]", []float32{0.1, 19.99})
	// As C prints them.
	decodes(t, "[9.9900000000000002,0.10000000000000001,0.07000000000000001]", []float64{9.99, 0.1, 0.07})
	decodes(t, "[9.9900000000000002,9.9899997711181641,9.98999977]", []float32{9.99, 9.99, 9.99})
	refuses[float64](t, "9.9900000000000001", "schema")
	refuses[float32](t, "9.99000001", "schema")
	decodes(t, "[1.0, 1e2,7,-0,-12.50e1,9007199254740993.0 ]", []cents{1, 100, 7, 0, -125, 1<<53 + 1})
	decodes(t, "[-0.0,1.8446744073709551615e19]", []uint64{0, 1<<64 - 1})
	decodes(t, "1e-400", json.Number("1e-400"))
	decodes(t, `{"amount":1,"other":1e999999999}`, charge{1})

	for _, lossy := range []string{"1e-400", "1e400", "9007199254740993", "1152921504606847000", "0.10000000000000000001", "3e-324"} {
		refuses[float64](t, lossy, "schema: the number does not fit a Go float64")
		refuses[*price](t, lossy, "schema")
		refuses[any](t, `{"a":[`+lossy+`]}`, "schema: at /*/0")
		refuses[map[string][]price](t, `{"a":[`+lossy+`]}`, "schema: at /*/0")
		refuses[struct {
			P price `json:"p,string"`
		}](t, `{"p":"`+lossy+`"}`, "schema: at /p")
	}
	refuses[float32](t, "16777217", "schema")
	for _, misfit := range []string{"1.5", "256", "-1", "1e-400", "1e400"} {
		refuses[uint8](t, misfit, "schema: the number does not fit a Go uint8")
	}
	for _, huge := range []string{"1e999999999", strings.Repeat("9", 1e6)} {
		refuses[charge](t, `{"amount":`+huge+`}`, "out_of_bounds: at /amount")
		refuses[any](t, huge, "out_of_bounds")
		refuses[json.RawMessage](t, huge, "out_of_bounds")
	}
}

// viaAlias has the usual kind of UnmarshalJSON, which calls encoding/json.
type viaAlias struct {
	Amount int `json:"amount"`
	Note   string
}

func (v *viaAlias) UnmarshalJSON(text []byte) error {
	type plain viaAlias
	return json.Unmarshal(text, (*plain)(v))
}

func TestANameThatMatchesAFieldOnlyByCaseIsAmbiguous(t *testing.T) {
	const want = `ambiguous: a member name matches the Go field "amount" only when case is ignored`
	for _, payload := range []string{`{"amount":1,"AMOUNT":900}`, `{"Amount":900}`} {
		refuses[charge](t, payload, want)
		refuses[struct{ charge }](t, payload, want)
		refuses[viaAlias](t, payload, want)
		refuses[map[string][]*charge](t, `{"k":[`+payload+`]}`, "ambiguous: at /*/0")
	}
	refuses[struct{ SK int }](t, `{"ſ\u212a":1}`, "ambiguous")
	decodes(t, `{"amount":1,"note":"n"}`, viaAlias{1, "n"})
	decodes(t, `{"a":1,"A":2}`, map[string]int{"a": 1, "A": 2})
	decodes(t, `{"amount":1,"a_mount":2,"other":{"AMOUNT":3}}`, charge{1})
}

func TestNothingIsMergedOrDroppedOnTheWayIn(t *testing.T) {
	refuses[map[int]int](t, `{"1":1,"01":900}`, "schema: a member name does not fit a Go int")
	refuses[map[netip.Addr]int](t, `{"::a":1,"::A":900}`, "ambiguous")
	refuses[[2]int](t, `[1,2,3]`, "schema: 3 items do not fit")
	refuses[[2]int](t, `[1]`, "schema")
	refuses[*charge](t, `null`, "schema: null does not fit")
	refuses[charge](t, `{"amount":"1"}`, "schema: at /amount: a string does not fit a Go int64")
	refuses[any](t, nested(100_000, ""), "out_of_bounds")
	refuses[charge](t, `{"other":`+nested(100_000, "")+`}`, "out_of_bounds")
}

func TestTagsAndMethodsWorkAsInEncodingJSON(t *testing.T) {
	type Left struct {
		Tie    bool
		Hidden bool `json:"at"`
		Wins   bool
	}
	type Right struct {
		Tie    bool
		Tagged float64 `json:"Wins"`
	}
	type everything struct {
		Left
		*Right
		At      time.Time          `json:"at"`
		Wait    time.Duration      `json:"wait,omitempty"`
		Skipped int                `json:"-"`
		Quoted  *int64             `json:"quoted,string"`
		Rate    float64            `json:"rate,string"`
		Blob    []byte             `json:"blob"`
		Raw     json.RawMessage    `json:"raw"`
		Hosts   map[netip.Addr]int `json:"hosts"`
		ByID    map[int8]string    `json:"by_id"`
		Next    *everything        `json:"next"`
	}
	const payload = `{"Tie":"nobody's","Wins":0.5,"at":"2026-01-02T03:04:05Z","wait":5,"skipped":"x","quoted":"9007199254740993",
		"rate":"0.1","blob":"aGk=","raw":{"n": 1.0e-400},"hosts":{"::1":1},"by_id":{"-3":"x"},"next":{"next":null}}`
	var want everything
	if err := json.Unmarshal([]byte(payload), &want); err != nil {
		t.Fatal(err)
	}
	decodes(t, payload, want)
}

type quotesItsInput struct{}

func (*quotesItsInput) UnmarshalJSON(text []byte) error {
	if text[0] == '[' {
		panic(string(text))
	}
	return verdict.Later(0, errors.New(string(text)))
}

func TestAFailingMethodRejectsWithoutItsText(t *testing.T) {
	for _, payload := range []string{`"ann@example.org"`, `["ann@example.org"]`} {
		_, err := schema.Decode[quotesItsInput]([]byte(payload))
		if verdict.ReasonOf(err) != verdict.Schema || strings.Contains(err.Error(), "ann@") || errors.Unwrap(err) == nil {
			t.Errorf("%s: %v", payload, err)
		}
	}
	refuses[map[string]int](t, `{"ann@example.org":true}`, "schema: at /*: a boolean does not fit a Go int")
}
