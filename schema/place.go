package schema

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millguard/millguard/verdict"
)

// anyName stands in a place for a member name that came from the payload alone, and may be somebody's address.
const anyName = "*"

// fault is why a payload is refused. Its place is built while the recursion unwinds, so good payloads pay nothing.
type fault struct {
	reason verdict.Reason
	rule   string
	place  string // a JSON pointer
	// path is place with every name in it, and names quotes the members that are not allowed there. No log may have them.
	path, names string
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (f *fault) inMember(name string) *fault {
	step := "/" + pointerEscapes.Replace(name)
	f.place, f.path = step+f.place, step+f.path
	return f
}

func (f *fault) inUndeclared(name string) *fault {
	f.place, f.path = "/"+anyName+f.place, "/"+pointerEscapes.Replace(clip(name))+f.path
	return f
}

func (f *fault) inItem(index int) *fault { return f.inMember(strconv.Itoa(index)) }

func (f *fault) Error() string {
	if f.place == "" {
		return clip(f.rule)
	}
	return "at " + clip(f.place) + ": " + clip(f.rule)
}

// unquotable keeps a name from ending its quotation.
var unquotable = strings.NewReplacer(`\'`, `\x27`, `'`, `\x27`, `"`, `\x22`)

// rejection has the undeclared names in its Err. They are quoted, and package letter knows this text: it groups
// letters by the first member that is not declared, and not by the place.
func (f *fault) rejection() error {
	rejection := &verdict.Rejection{Reason: f.reason, Detail: f.Error()}
	switch path := cmp.Or(unquotable.Replace(clip(f.path)), "/"); {
	case f.names != "":
		rejection.Err = fmt.Errorf("not declared at \"%s\": %s", path, f.names)
	case f.path != f.place:
		rejection.Err = fmt.Errorf("the place is \"%s\"", path)
	}
	return rejection
}

// clip makes text fit for one line of a log.
func clip(text string) string {
	const most = 300
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return utf8.RuneError
	}, text)
}

// appendFolded appends a form of name that is the same for all names that encoding/json takes for one struct field.
func appendFolded(out []byte, name string) []byte {
	for _, r := range name {
		switch {
		case 'a' <= r && r <= 'z':
			r -= 'a' - 'A'
		case r >= utf8.RuneSelf:
			for first, next := r, unicode.SimpleFold(r); next != first; next = unicode.SimpleFold(next) {
				r = min(r, next)
			}
		}
		out = utf8.AppendRune(out, r)
	}
	return out
}
