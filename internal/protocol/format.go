package protocol

import (
	"encoding/hex"
	"errors"
	"strconv"
	"strings"
	"time"
)

// Keys and records are text: words between spaces. A name is quoted as Go does, a digest is hexadecimal, and a number in a key
// has 19 digits, so that it sorts. A record's fields have fixed places, and a later release may only add to their end.

func word(name string) string { return strconv.Quote(name) + " " }

func digits(n int64) string {
	text := strconv.FormatInt(max(n, 0), 10)
	return "0000000000000000000"[len(text):] + text + " "
}

func digestKey(kind string, digest []byte) string { return kind + hex.EncodeToString(digest) + " " }

func chunkKeys(key string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = key + strconv.Itoa(i)
	}
	return keys
}

var errDamaged = errors.New("a row of the store is damaged, or is of a later release")

// record reads or writes one, so that each kind lists its fields once.
type record struct {
	reads bool
	rest  string
	text  []byte
}

type fielded interface{ fields(*record) }

func encode(v fielded) []byte {
	r := record{text: make([]byte, 0, 160)}
	v.fields(&r)
	return r.text
}

// decode leaves v as it is for a row that is absent, and reports whether there was one.
func decode(value []byte, v fielded) bool {
	if value != nil {
		v.fields(&record{reads: true, rest: string(value)})
	}
	return value != nil
}

func readable[T any](value T, err error) T {
	if err != nil {
		panic(abort{errDamaged})
	}
	return value
}

func (r *record) next() (word string) {
	word, r.rest, _ = strings.Cut(r.rest, " ")
	return word
}

func number[T ~int | ~int64 | ~byte](r *record, fields ...*T) {
	for _, n := range fields {
		if r.reads {
			*n = T(readable(strconv.ParseInt(r.next(), 10, 64)))
		} else {
			r.text = append(strconv.AppendInt(r.text, int64(*n), 10), ' ')
		}
	}
}

func (r *record) flag(b *bool) {
	n := 0
	if *b {
		n = 1
	}
	number(r, &n)
	*b = n != 0
}

func (r *record) name(fields ...*string) {
	for _, s := range fields {
		if r.reads {
			quoted := readable(strconv.QuotedPrefix(r.rest))
			*s, r.rest = readable(strconv.Unquote(quoted)), strings.TrimPrefix(r.rest[len(quoted):], " ")
		} else {
			r.text = append(strconv.AppendQuote(r.text, *s), ' ')
		}
	}
}

func (r *record) digest(sum []byte) {
	if !r.reads {
		r.text = append(hex.AppendEncode(r.text, sum), ' ')
	} else if copy(sum, readable(hex.DecodeString(r.next()))) != len(sum) {
		panic(abort{errDamaged})
	}
}

// list has the number of items, and then each.
func list[T any](r *record, items *[]T, each func(*T)) {
	n := len(*items)
	if number(r, &n); r.reads && (n < 0 || n > len(r.rest)) {
		panic(abort{errDamaged})
	} else if r.reads && n > 0 {
		*items = make([]T, n)
	}
	for i := range *items {
		each(&(*items)[i])
	}
}

// names and count are records of one field.
type (
	names []string
	count int64
)

func (n *names) fields(r *record) { list(r, (*[]string)(n), func(s *string) { r.name(s) }) }
func (c *count) fields(r *record) { number(r, c) }

// nameIn reads the name that a key ends with.
func nameIn(key, prefix string) (name string) {
	(&record{reads: true, rest: key[len(prefix):]}).name(&name)
	return name
}

// timeIn reads the number that follows a prefix.
func timeIn(key, prefix string) (at int64) {
	number(&record{reads: true, rest: key[len(prefix):]}, &at)
	return at
}

// timeOf and nanosOf keep the zero time as 0.
func timeOf(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}

func nanosOf(t time.Time) int64 {
	switch {
	case t.Before(time.Unix(0, 0)):
		return 0
	case t.After(time.Unix(0, Never-1)):
		return Never - 1
	}
	return t.UnixNano()
}
