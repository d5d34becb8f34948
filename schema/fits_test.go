package schema_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millguard/millguard/schema"
)

func TestATypeFitsUnlessItCannotHoldWhatTheSchemaDescribes(t *testing.T) {
	type item struct {
		ID    int64     `json:"item_id,string"`
		Count int       `json:"count"`
		At    time.Time `json:"at"`
		Parts []*item   `json:"parts"`
		Tags  map[string]bool
	}
	for src, want := range map[string]string{
		`true`: "", `{"type":"object"}`: "", `{"properties":{"count":false,"other":{"type":"string"}}}`: "",
		`{"properties":{"item_id":{"type":"string"},"count":{"type":["number","null"]},"at":{"type":"string"},"parts":{"items":{"$ref":"#"}}}}`: "",
		`{"oneOf":[{"type":"array"},{"properties":{"count":{"anyOf":[{"type":"null"},{"type":"integer"}]}}}]}`:                                  "",
		`{"properties":{"item_id":true,"itemId":true}}`:                                                                                         "",

		`{"type":"array"}`: "allows no value that fits a Go struct",
		`{"allOf":[{"properties":{"count":{"type":"string"}}}]}`:                       "at /count: the schema allows no value that fits a Go int",
		`{"properties":{"count":{"enum":["one","two"]}}}`:                              "at /count:",
		`{"properties":{"count":{"anyOf":[{"type":"null"},{"type":"string"}]}}}`:       "at /count:",
		`{"properties":{"parts":{"items":{"properties":{"count":{"type":"array"}}}}}}`: "at /parts/*/count:",
		`{"properties":{"Tags":{"additionalProperties":{"type":"string"}}}}`:           "at /Tags/*:",
		`{"properties":{"count":true,"itemId":true}}`:                                  `the schema has "itemId", and the Go field is "item_id"`,
		`{"properties":{"count":true,"tags":true}}`:                                    `the schema has "tags", and the Go field is "Tags"`,
		`{"required":["specversion","data"]}`:                                          "none of the members",
	} {
		if err := schema.Fits[item](mustCompile(t, src)); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", src, err, want)
		}
	}
	own, err := schema.For[invoice]()
	if err == nil {
		err = schema.Fits[invoice](own)
	}
	if err != nil {
		t.Errorf("a type's own schema: %v", err)
	}
}
