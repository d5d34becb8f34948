package letter

import (
	"encoding/hex"
	"regexp"
	"strings"
	"unicode"

	"github.com/millguard/millguard/internal/digest"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// IDOf makes the copies of one message one letter, and keeps different messages apart whatever their UUIDs. A
// verified message goes by what was signed, so that a captured one cannot be multiplied by changing the rest.
func IDOf(guard string, reason verdict.Reason, msg Message, verified bool) string {
	fields := []string{guard, string(reason)}
	if token, _ := msg.entry(wire.TokenKey); verified && strings.Contains(string(token), ".") {
		fields = append(fields, string(token[:strings.LastIndexByte(string(token), '.')]))
	} else {
		fields = append(fields, string(msg.UUID), digest.Bytes(msg.Payload))
		for _, entry := range msg.Metadata {
			fields = append(fields, string(entry[0]), string(entry[1]))
		}
	}
	sum := digest.Of("millguard letter 1", fields...)
	return hex.EncodeToString(sum[:16])
}

// IsID reports whether id has the form that IDOf gives.
var IsID = regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString

// StartsID reports whether id is one, or as much of its start as will do to name a letter.
var StartsID = regexp.MustCompile(`^[0-9a-f]{8,32}$`).MatchString

var (
	numbers    = regexp.MustCompile(`[0-9]+`)
	quotations = regexp.MustCompile(`"[^"]*"|'[^']*'`)
	// statuses are numbers that follow a word which makes them a status or an error code.
	statuses = regexp.MustCompile(`(?i)\b(?:(?:answer|code|error|got|http(?:/[0-9.]+)?|received|replied|respon[sd]e|return|said|say|with)(?:s|e?d)?\W{1,3}([1-5][0-9]{2})` +
		`|(?:status|status[ _]?code|error[ _]?code|errno|sqlstate)\W{1,3}([0-9][0-9a-z]{0,4}))(?:$|[\s,;:)}\]"]|\.(?:$|\s))`)
	// undeclared is package schema's cause for members that are not allowed, if the first has the name of a field.
	undeclared = regexp.MustCompile(`^not declared at "[^"]*": ['"]([A-Za-z_][A-Za-z0-9_-]{0,63})['"]`)
)

// groupOf returns "reason:fingerprint". Failures have one fingerprint if their texts are the same but for what looks
// like data: numbers, quotations, and words with anything but letters in them. A status code is not data, and nor is
// the name of an undeclared member.
func groupOf(head Head, cause string) string {
	var words []string
	for word := range strings.FieldsSeq(quotations.ReplaceAllString(cause, "")) {
		word = strings.Trim(word, ".,:;()")
		if word != "" && len(words) < 12 && !strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsLetter(r) }) {
			words = append(words, word)
		}
	}
	if status := statuses.FindStringSubmatch(cause); status != nil {
		words = append(words, status[1]+status[2])
	}
	if member := undeclared.FindStringSubmatch(cause); member != nil {
		words = append(words, numbers.ReplaceAllString(member[1], "0"))
	}
	sum := digest.Of("millguard failure 1", numbers.ReplaceAllString(head.Detail, "0"), strings.Join(words, " "))
	return string(head.Reason) + ":" + hex.EncodeToString(sum[:4])
}

// Clip bounds a sender's text for a log line or a head.
func Clip(text string) string { return ClipTo(text, 128) }

// ClipTo copies what it keeps of a long text, so that the whole can be freed.
func ClipTo(text string, limit int) string {
	if len(text) > limit {
		text = strings.Clone(text[:limit])
	}
	return strings.ToValidUTF8(text, "?")
}

// MaxCause bounds a Body's Cause.
const MaxCause = 4 << 10
