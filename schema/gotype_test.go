package schema_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/millguard/millguard/schema"
)

type (
	stamp struct {
		At     time.Time `json:"at"`
		Hidden string    `json:"id"`
	}
	Extra struct {
		Note string `json:"note"`
	}
	branch         map[string]branch
	chain          []chain
	generic[T any] struct{ Value T }
	invoice        struct {
		stamp
		*Extra
		ID      int64               `json:"id,string" jsonschema:"what it is known by"`
		Limit   *int                `json:"limit,string"`
		Count   uint8               `json:"count"`
		Blob    []byte              `json:"blob"`
		Hash    [2]byte             `json:"hash"`
		Prices  map[int]float32     `json:"prices"`
		From    netip.Addr          `json:"from"`
		Due     *time.Time          `json:"due"`
		Raw     json.RawMessage     `json:"raw,omitempty"`
		Exact   json.Number         `json:"exact,omitzero"`
		Huge    *big.Int            `json:"huge"`
		Free    any                 `json:"free"`
		Parts   []*invoice          `json:"parts"`
		Set     map[string]struct{} `json:"set"`
		Tree    branch              `json:"tree"`
		Chain   chain               `json:"chain"`
		Named   Extra               `json:"-,"` //nolint:staticcheck // That is its name.
		Skipped chan int            `json:"-"`
		A       generic[int]
		B       generic[string]
	}
)

func TestASchemaForAGoTypeAcceptsWhatEncodingJSONWrites(t *testing.T) {
	s, err := schema.For[*invoice]()
	if err != nil {
		t.Fatal(err)
	}
	full := invoice{
		stamp: stamp{At: time.Now()}, Extra: &Extra{"a"}, ID: 1 << 60, Limit: new(1), Count: 255, Blob: []byte{0xff}, Prices: map[int]float32{-1: 0.1},
		From: netip.IPv6Loopback(), Due: new(time.Now()), Raw: []byte(`[1]`), Exact: "1e2", Huge: big.NewInt(7), Free: map[string]int{"a": 1},
		Parts: []*invoice{nil, {}}, Tree: branch{"a": {"b": nil}}, Chain: chain{{nil}}, Set: map[string]struct{}{"a": {}},
	}
	for _, value := range []invoice{{}, full} {
		payload, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, string(payload), s.Validate(payload), "ok")
	}
	zero, _ := json.Marshal(invoice{})
	for _, r := range []row{
		{`"count":0`, `"count":256`, "schema: at /count: maximum"}, {`"count":0`, `"count":null`, "schema: at /count: type"},
		{`"count":0,`, ``, "schema: required"}, {`"count":0`, `"count":0,"more":0`, "schema: additionalProperties"},
		{`"id":"0"`, `"id":0`, "schema: at /id: type"}, {`"due":null`, `"due":"soon"`, "schema: at /due: format"},
		{`"parts":null`, `"parts":[{}]`, "schema: at /parts/0: required"}, {`"tree":null`, `"tree":{"a":1}`, "schema: at /tree/*: type"},
		{`"B":{"Value":""}`, `"B":{"Value":1}`, "schema: at /B/Value: type"}, {string(zero), "null", "schema: type"},
	} {
		expect(t, r.payload, s.Validate([]byte(strings.Replace(string(zero), r.schema, r.payload, 1))), r.want)
	}
}

func TestAGoTypeThatCannotBeDescribedIsAnError(t *testing.T) {
	_, channel := schema.For[struct{ C chan int }]()
	_, key := schema.For[map[float64]int]()
	_, tag := schema.For[struct {
		S string `jsonschema:"maxLength=1"`
	}]()
	for want, err := range map[string]error{"chan int": channel, "float64": key, "maxLength=1": tag} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
