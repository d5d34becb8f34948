// Package locate is the inside of a codec.Source: where a message has its ID, its date, its type or its order.
package locate

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/wire"
)

// Spec has one of Field, Key and Func, or else Err.
type Spec struct {
	Field *jsonfield.Path
	Key   string
	Func  func(*message.Message) (string, error)
	Err   error
}

// Field returns the Spec of a JSON Pointer.
func Field(pointer string) *Spec {
	path, err := jsonfield.Parse(pointer)
	return &Spec{Field: path, Err: err}
}

// String names the place in an error.
func (s *Spec) String() string {
	switch {
	case s.Field != nil:
		return s.Field.String()
	case s.Func != nil:
		return "the function's result"
	}
	return fmt.Sprintf("the metadata entry %q", s.Key)
}

// Of returns the Spec of a source, and what is wrong with it.
func Of(source hidden.Carrier[*Spec]) (*Spec, error) {
	spec := hidden.Of(source)
	if spec == nil {
		return nil, errors.New("the source was not made by codec.Field, codec.Metadata or codec.Func")
	}
	return spec, spec.Err
}

// ParseTime reads RFC 3339, also with an offset that has no colon.
func ParseTime(text string) (time.Time, bool) {
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		at, err = time.Parse("2006-01-02T15:04:05Z0700", text)
	}
	return at, err == nil
}

// ParseDate is ParseTime, or a number of seconds, milliseconds, microseconds or nanoseconds since the epoch. It takes the
// first of those units that gives a year before 10000, which is the right one for any date since 1979.
func ParseDate(text string) (time.Time, bool) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return ParseTime(text)
	}
	for _, perSecond := range []float64{1, 1e3, 1e6, 1e9} {
		if n >= 0 && n <= wire.LastSecond*perSecond {
			return time.UnixMilli(int64(n * 1000 / perSecond)), true
		}
	}
	return time.Time{}, false
}
