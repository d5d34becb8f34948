package authz

import (
	"bytes"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// members is a JSON object whose values are valid but not yet decoded.
type members map[string]jsontext.Value

type scanner struct {
	decoder jsontext.Decoder
	buffer  bytes.Buffer
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// reset has the decoder read text in place, as it does a bytes.Buffer.
func (s *scanner) reset(text []byte) {
	s.buffer = *bytes.NewBuffer(text)
	s.decoder.Reset(&s.buffer)
}

// eachMember reports whether text is one object, in UTF-8 and with no repeated name. The values that it gives to use, even
// before it finds a fault, are parts of text.
func eachMember(text []byte, use func(name []byte, value jsontext.Value)) bool {
	s := scanners.Get().(*scanner)
	defer scanners.Put(s)
	defer s.reset(nil)
	s.reset(text)
	next := func() (jsontext.Value, bool) {
		value, err := s.decoder.ReadValue()
		end := int(s.decoder.InputOffset())
		return text[end-len(value) : end : end], err == nil
	}
	if open, err := s.decoder.ReadToken(); err != nil || open.Kind() != '{' {
		return false
	}
	for s.decoder.PeekKind() == '"' {
		name, named := next()
		value, read := next()
		if !named || !read {
			return false
		}
		use(unquote(name), value)
	}
	end, err := s.decoder.ReadToken()
	return err == nil && end.Kind() == '}' && len(bytes.TrimLeft(text[s.decoder.InputOffset():], " \t\r\n")) == 0
}

// unquote takes a string that a decoder has checked.
func unquote(value jsontext.Value) []byte {
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, value)
	return text
}

func readString(value jsontext.Value) (string, bool) {
	if value.Kind() != '"' {
		return "", false
	}
	return string(unquote(value)), true
}
