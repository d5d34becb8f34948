package jsonfield

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Collect returns every string and number that the path leads to, and whether the whole payload was JSON. A name of *
// matches every member or item, and an array at the end of the path gives its items. Unlike Find it is lenient: it
// takes repeated members and other spellings of a name, since the payload may have been rejected for having them.
func (p *Path) Collect(payload []byte) ([]string, bool) {
	payload = bytes.TrimPrefix(payload, []byte("\ufeff"))
	dec := jsontext.NewDecoder(bytes.NewBuffer(payload), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var found []string
	if gather(dec, p.names, &found) != nil {
		return found, false
	}
	_, err := dec.ReadToken()
	return found, errors.Is(err, io.EOF)
}

func gather(dec *jsontext.Decoder, names []string, found *[]string) error {
	kind := dec.PeekKind()
	switch {
	case len(names) == 0 && kind == '[':
		names = []string{"*"}
	case len(names) == 0 && (kind == '"' || kind == '0'):
		token, err := dec.ReadToken()
		if err == nil {
			*found = append(*found, token.String())
		}
		return err
	case len(names) == 0 || (kind != '{' && kind != '['):
		return dec.SkipValue()
	}
	return members(dec, kind, func(name string) error {
		if names[0] == "*" || Alike(name, names[0]) {
			return gather(dec, names[1:], found)
		}
		return dec.SkipValue()
	})
}

var separators = strings.NewReplacer("_", "", "-", "")

// Bare returns a name without the characters that part its words.
func Bare(name string) string { return separators.Replace(name) }

// Alike reports whether two names differ only by case, _ or -.
func Alike(a, b string) bool { return strings.EqualFold(Bare(a), Bare(b)) }
