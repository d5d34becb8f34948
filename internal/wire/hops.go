package wire

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/requeuer"
)

// maxSearched bounds the entries among which a renamed token is looked for, so that refusing a huge message stays quick.
const maxSearched = 1 << 14

// SameName reports whether a hop may have made one name of the other. HTTP changes case, and swaps '_' and '-'.
func SameName(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if fold(a[i]) != fold(b[i]) {
			return false
		}
	}
	return true
}

func fold(c byte) byte {
	switch {
	case c == '-':
		return '_'
	case 'A' <= c && c <= 'Z':
		return c + 'a' - 'A'
	}
	return c
}

// Find returns the name under which an entry arrived: its own, or else the least that a hop may have made of it.
func Find(metadata map[string]string, name string) (arrived string, found bool) {
	if _, found = metadata[name]; found || len(metadata) > maxSearched {
		return name, found
	}
	arrived = name
	for other := range metadata {
		if SameName(other, name) && (!found || other < arrived) {
			arrived, found = other, true
		}
	}
	return arrived, found
}

// Entry returns an entry's value, under whatever name it arrived, or "".
func Entry(metadata map[string]string, name string) string {
	arrived, _ := Find(metadata, name)
	return metadata[arrived]
}

// Token returns the Entry that is a message's token.
func Token(metadata map[string]string) string { return Entry(metadata, TokenKey) }

// historyKeys are written by Watermill and RabbitMQ, to tell what has happened to one message.
var historyKeys = []string{
	requeuer.RetriesKey, "_watermill_amqp_redelivered",
	PoisonReasonKey, "topic_poisoned", "handler_poisoned", "subscriber_poisoned",
	"x-first-death-exchange", "x-first-death-queue", "x-first-death-reason",
	"x-last-death-exchange", "x-last-death-queue", "x-last-death-reason",
}

// HistoryKeys returns the entries that tell what has happened to one message. The caller must not change them.
func HistoryKeys() []string { return historyKeys }

// rewrittenKeys are the entries that hops set as a matter of course, whatever a producer put there.
var rewrittenKeys = slices.Concat(UnsignedKeys(), historyKeys, []string{"baggage", delay.DelayedUntilKey, delay.DelayedForKey})

// Survived reports whether an entry that arrived is the signed one, but for what transports do to it. Nothing may rest
// on the value that arrived: the signed one is the one to use.
func Survived(name, signed, arrived string) bool {
	if arrived == signed || strings.HasPrefix(name, "Nats-") || slices.ContainsFunc(rewrittenKeys, func(key string) bool { return SameName(key, name) }) {
		return true
	}
	want := spaced(signed)
	if want == signed && fromLatin1(signed) == signed { // No header has trouble with it.
		return false
	}
	return spaced(arrived) == want || spaced(fromLatin1(arrived)) == want || spaced(arrived) == spaced(fromLatin1(signed))
}

// spaced trims text, and makes one space of each run of white space and control characters.
func spaced(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

// fromLatin1 reads bytes as ISO 8859-1, as many HTTP libraries read a header.
func fromLatin1(data string) string {
	text := make([]byte, 0, len(data))
	for i := range len(data) {
		text = utf8.AppendRune(text, rune(data[i]))
	}
	return string(text)
}
