package schema

import (
	"encoding/base64"
	"fmt"
	"mime"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/millguard/millguard/verdict"
)

// parseSteps is what building the tree of a string's content costs for each byte.
const parseSteps = 20

// content is a contentSchema that is checked: the string holds JSON.
type content struct {
	schema *jsonschema.Schema
	base64 bool
}

func compileContent(context jsonschema.CompilerContext, object map[string]any) (*content, error) {
	encoding, _ := object["contentEncoding"].(string)
	if encoding != "" && !strings.EqualFold(encoding, "base64") {
		return nil, fmt.Errorf("a contentSchema cannot be checked under the contentEncoding %q, only under base64 or none", encoding)
	}
	if declared, ok := object["contentMediaType"].(string); ok {
		if kind, _, _ := mime.ParseMediaType(declared); kind != "application/json" && !strings.HasSuffix(kind, "+json") {
			return nil, fmt.Errorf("a contentSchema cannot be checked for the contentMediaType %q, only for JSON", declared)
		}
	}
	s, err := context.Compile("contentSchema", false)
	return &content{schema: s, base64: encoding != ""}, err
}

// checkContent holds the JSON in a string to all that a payload is held to. To be no JSON is a mismatch like any other.
// To be ambiguous or out of bounds ends the evaluation, or "not" would turn it into a match.
func (e *engine) checkContent(n *node, text string) *fault {
	e.spend(visitSteps + parseSteps*int64(len(text)))
	raw := []byte(text)
	if n.content.base64 {
		var err error
		if raw, err = base64.StdEncoding.DecodeString(text); err != nil {
			return &fault{reason: verdict.Schema, rule: "the string is not base64"}
		}
	}
	f := e.check(n.subschemas("contentSchema")[0], raw)
	if f != nil && f.reason != verdict.Schema && f.reason != verdict.Malformed {
		panic(&fault{reason: f.reason, rule: "in the JSON that a string holds: " + f.Error()})
	}
	return f
}
