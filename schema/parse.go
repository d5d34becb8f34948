package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millguard/millguard/verdict"
)

// tokens reads one JSON text with jsontext, which refuses bad UTF-8 and repeated names. Its errors quote the text, so
// they are put into other words here.
type tokens struct {
	decoder jsontext.Decoder
	buffer  bytes.Buffer
	text    []byte
}

var tokensPool = sync.Pool{New: func() any { return new(tokens) }}

// readText calls read for the one value that text must hold.
func readText(text []byte, read func(*tokens) *fault) *fault {
	switch {
	case len(bytes.TrimLeft(text, " \t\r\n")) == 0:
		return &fault{reason: verdict.Malformed, rule: "the payload is empty"}
	case bytes.HasPrefix(text, []byte("\ufeff")):
		return &fault{reason: verdict.Malformed, rule: "the payload starts with a byte-order mark, which JSON forbids"}
	case bytes.HasPrefix(text, []byte{0xff, 0xfe}), bytes.HasPrefix(text, []byte{0xfe, 0xff}):
		return &fault{reason: verdict.Malformed, rule: "the payload starts with a UTF-16 byte-order mark; it must be UTF-8"}
	}
	t := tokensPool.Get().(*tokens)
	defer func() {
		t.reset(nil)
		tokensPool.Put(t)
	}()
	t.reset(text)
	if f := read(t); f != nil {
		return f
	}
	if rest := bytes.TrimLeft(text[t.decoder.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return &fault{reason: verdict.Malformed, rule: "trailing data after the JSON value" + t.position(len(text)-len(rest))}
	}
	return nil
}

func (t *tokens) reset(text []byte) {
	// jsontext reads a bytes.Buffer in place.
	t.text, t.buffer = text, *bytes.NewBuffer(text)
	t.decoder.Reset(&t.buffer)
}

func (t *tokens) next() (jsontext.Token, *fault) {
	token, err := t.decoder.ReadToken()
	if err != nil {
		return token, t.explain(err)
	}
	return token, nil
}

func (t *tokens) explain(err error) *fault {
	offset := int(t.decoder.InputOffset())
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && syntax.Err != nil {
		offset, err = int(syntax.ByteOffset), syntax.Err
	}
	reason, rule := verdict.Malformed, "invalid JSON"
	switch cause := err.Error(); {
	case errors.Is(err, jsontext.ErrDuplicateName):
		reason, rule = verdict.Ambiguous, "a member name is repeated"
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		rule = "the JSON ends too early"
	case strings.Contains(cause, "invalid UTF-8"):
		rule = "invalid UTF-8"
	case strings.Contains(cause, "surrogate"):
		rule = "a lone surrogate escape"
	case strings.Contains(cause, "escape sequence"):
		rule = "an invalid escape in a string"
	case strings.Contains(cause, "max depth"):
		reason, rule = verdict.OutOfBounds, "arrays and objects nest too deep"
	case strings.Contains(cause, "in string"):
		rule = "an unescaped control character in a string"
	default:
		rule += t.commonSlip(offset)
	}
	return &fault{reason: reason, rule: rule + t.position(offset)}
}

// commonSlip names the usual causes of invalid JSON in a file that was typed or saved by hand.
func (t *tokens) commonSlip(offset int) string {
	rest := t.text[min(offset, len(t.text)):]
	afterComma := bytes.TrimLeft(bytes.TrimPrefix(rest, []byte(",")), " \t\r\n")
	switch {
	case len(afterComma) == 0:
		return ""
	case rest[0] == 0:
		return ": a zero byte, as in UTF-16"
	case rest[0] == '/', rest[0] == '#':
		return ": a comment"
	case bytes.HasPrefix(rest, []byte("NaN")), bytes.HasPrefix(rest, []byte("Infinity")):
		return ": NaN or Infinity, which JSON lacks"
	case bytes.HasPrefix(rest, []byte("```")):
		return ": a Markdown code fence"
	case rest[0] == '\'', bytes.HasPrefix(rest, []byte("“")):
		return ": a string without plain double quotes"
	case rest[0] == ',' && (afterComma[0] == '}' || afterComma[0] == ']'):
		return ": a trailing comma"
	}
	return ""
}

func (t *tokens) position(offset int) string {
	before := t.text[:min(offset, len(t.text))]
	return fmt.Sprintf(" (line %d, column %d)",
		bytes.Count(before, []byte("\n"))+1, len(before)-bytes.LastIndexByte(before, '\n'))
}

// parser builds the values that the validator takes, within the field bounds.
type parser struct {
	limits limits
	// names are the member names that a fault may show. With none, the text is a schema and all may be shown.
	names *nameIndex
	// sawLookalike says that some member name differs only by case from one in names.
	sawLookalike bool
}

func (p *parser) parse(text []byte) (value any, f *fault) {
	f = readText(text, func(t *tokens) (f *fault) {
		value, f = p.value(t, 0)
		return f
	})
	return value, f
}

func outOfBounds(format string, args ...any) *fault {
	return &fault{reason: verdict.OutOfBounds, rule: fmt.Sprintf(format, args...)}
}

func (p *parser) value(t *tokens, depth int) (any, *fault) {
	token, f := t.next()
	if f != nil {
		return nil, f
	}
	switch kind := token.Kind(); kind {
	case '"':
		text := token.String()
		if len(text) > p.limits.stringBytes {
			return nil, outOfBounds("a string has %d bytes; the limit is %d", len(text), p.limits.stringBytes)
		}
		return text, nil
	case '0':
		literal := token.String()
		if over := p.limits.checkNumber(literal); over != "" {
			return nil, outOfBounds("%s", over)
		}
		return json.Number(literal), nil
	case 't', 'f':
		return kind == 't', nil
	case '{', '[':
		if depth == p.limits.depth {
			return nil, outOfBounds("arrays and objects nest deeper than the limit of %d", p.limits.depth)
		}
		if kind == '{' {
			return p.object(t, depth+1)
		}
		return p.array(t, depth+1)
	}
	return nil, nil
}

func (p *parser) array(t *tokens, depth int) (any, *fault) {
	items := []any{}
	for t.decoder.PeekKind() != ']' {
		item, f := p.value(t, depth)
		if f != nil {
			return nil, f.inItem(len(items))
		}
		if len(items) == p.limits.members {
			return nil, outOfBounds("an array has more items than the limit of %d", p.limits.members)
		}
		items = append(items, item)
	}
	_, f := t.next()
	return items, f
}

func (p *parser) object(t *tokens, depth int) (any, *fault) {
	members := map[string]any{}
	for {
		token, f := t.next()
		if f != nil || token.Kind() == '}' {
			return members, f
		}
		if len(members) == p.limits.members {
			return nil, outOfBounds("an object has more members than the limit of %d", p.limits.members)
		}
		name := token.String()
		if len(name) > p.limits.stringBytes {
			return nil, outOfBounds("a member name has %d bytes; the limit is %d", len(name), p.limits.stringBytes)
		}
		if p.names != nil && !p.sawLookalike {
			p.sawLookalike = p.names.hasLookalike(name)
		}
		if members[name], f = p.value(t, depth); f != nil {
			if p.names != nil {
				return nil, p.names.inMember(f, name)
			}
			return nil, f.inMember(name)
		}
	}
}
