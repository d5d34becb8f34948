// Package textsafe writes lines and JSON in which a sender's text stays text, wherever the output is then opened.
package textsafe

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON returns value as one line, with its newline. encoding/json escapes what HTML acts on. This also escapes what
// a terminal does, and each sign that would start a formula if a spreadsheet split the line into cells.
func JSON(value any) ([]byte, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	line := make([]byte, 0, len(encoded)+1)
	var quoted, escaped bool
	var previous rune
	for _, r := range string(encoded) {
		if !unicode.IsPrint(r) || (quoted && strings.ContainsRune("=+-@", r) && strings.ContainsRune(`",; |`, previous)) {
			for _, unit := range utf16.AppendRune(nil, r) {
				line = fmt.Appendf(line, `\u%04x`, unit)
			}
		} else {
			line = append(line, string(r)...)
		}
		quoted = quoted != (r == '"' && !escaped)
		escaped, previous = r == '\\' && !escaped, r
	}
	return append(line, '\n'), nil
}

// Data is a JSON string if it is UTF-8, and otherwise {"base64": "..."}.
type Data []byte

type binary struct {
	Base64 *[]byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (d Data) MarshalJSON() ([]byte, error) {
	if utf8.Valid(d) {
		return json.Marshal(string(d))
	}
	return json.Marshal(binary{(*[]byte)(&d)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Data) UnmarshalJSON(raw []byte) error {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		*d = Data(text)
		return nil
	}
	var b binary
	if json.Unmarshal(raw, &b) != nil || b.Base64 == nil {
		return errors.New(`neither a string nor {"base64": ...}`)
	}
	*d = *b.Base64
	return nil
}
