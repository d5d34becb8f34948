package schema

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON Schema's patterns are ECMA-262's, with the u flag. Go's engine matches in linear time and reads RE2, so a pattern
// is translated. What ECMA-262 does not know is passed through, and keeps the meaning that RE2 gives it.

const (
	// re2Repeats is the most that RE2 lets nested counts multiply to. Greater ones are split, up to mostRepeats.
	re2Repeats  = 1000
	mostRepeats = 100_000

	anyCharacter = `\x00-\x{10FFFF}`
	lineEnds     = `\n\r\x{2028}\x{2029}`
	whiteSpace   = `\t\v\f\x{FEFF}\p{Zs}` + lineEnds
)

var (
	errNotLinear = errors.New("lookahead, lookbehind and backreferences cannot be matched in linear time")
	errRepeats   = fmt.Errorf("its counts multiply to more than %d, which is the limit; use maxLength", mostRepeats)

	counts     = regexp.MustCompile(`^\{(0|[1-9]\d*)(,(0|[1-9]\d*)?)?\}`)
	groupStart = regexp.MustCompile(`^\((?:\?(?:P?<[^=!>][^>]*>|(([imsU]*)(?:-([imsU]+))?)([:)])))?`)
	notLinear  = regexp.MustCompile(`^(?:\(\?<?[=!]|\\k<|\\[89]|\\[1-7](?:[^0-7]|$))`)
	posixClass = regexp.MustCompile(`^\[:\^?[a-z]+:\]`)
	// In ECMA-262 [] and [^] are whole classes. In RE2 that bracket is a member, which is what is meant if another closes it.
	closesLater = regexp.MustCompile(`(?s)^\](?:\[.*|(?:\\.|[^\\\[\]])*)\]`)
	escape      = regexp.MustCompile(`(?s)^\\(?:u\{([[:xdigit:]]+)\}|u([[:xdigit:]]{4})(?:\\u([dD][c-fC-F][[:xdigit:]]{2}))?|c([A-Za-z])|` +
		`[pP]\{([^}]*)\}|[pP].|x\{[^}]*\}|x..|[0-7]{1,3}|.)?`)
)

// translation is a pattern that is being read.
type translation struct {
	rest   string
	dotAll bool
	depth  int
	err    error
}

// piece is part of a translated pattern.
type piece struct {
	text string
	// nested is the greatest product of nested counts in text, and repeats the same of the pattern as it was written.
	nested, repeats int
}

func translate(pattern string) (string, error) {
	t := translation{rest: pattern}
	whole := t.sequence()
	return whole.text + t.rest, t.err // RE2 reports a stray parenthesis.
}

func (t *translation) take(n int) (taken string) {
	taken, t.rest = t.rest[:n], t.rest[n:]
	return taken
}

func (t *translation) skip(prefix string) (found bool) {
	t.rest, found = strings.CutPrefix(t.rest, prefix)
	return found
}

func (t *translation) character() string {
	_, size := utf8.DecodeRuneInString(t.rest)
	return t.take(size)
}

// sequence reads up to the end of a group.
func (t *translation) sequence() piece {
	var text strings.Builder
	all := piece{nested: 1, repeats: 1}
	for t.err == nil && t.rest != "" && t.rest[0] != ')' {
		next := t.atom()
		if count := counts.FindStringSubmatch(t.rest); count != nil {
			next = t.repeat(next, count)
		}
		text.WriteString(next.text)
		all.nested, all.repeats = max(all.nested, next.nested), max(all.repeats, next.repeats)
	}
	all.text = text.String()
	return all
}

func (t *translation) atom() piece {
	one := piece{nested: 1, repeats: 1}
	switch {
	case notLinear.MatchString(t.rest):
		t.err = errNotLinear
	case t.rest[0] == '(':
		return t.group()
	case t.skip("["):
		one.text = t.class()
	case !t.dotAll && t.skip("."):
		one.text = "[^" + lineEnds + "]"
	case t.skip(`\Q`):
		// A count that follows is for the last character alone, so they are read again one by one.
		quoted, after, _ := strings.Cut(t.rest, `\E`)
		t.rest = strings.ReplaceAll(regexp.QuoteMeta(quoted), ",", `\,`) + after
	case t.rest[0] == '\\':
		var isSet bool
		if one.text, isSet = t.escape(); isSet {
			one.text = "[" + one.text + "]"
		}
	default:
		one.text = t.character()
	}
	return one
}

func (t *translation) group() piece {
	start := groupStart.FindStringSubmatch(t.rest)
	t.take(len(start[0]))
	flags, set, cleared, outer := start[1], start[2], start[3], t.dotAll
	t.dotAll = (t.dotAll || strings.Contains(set, "s")) && !strings.Contains(cleared, "s")
	if start[4] == ")" { // Flags alone, for the rest of the group that they are in.
		return piece{text: start[0], nested: 1, repeats: 1}
	}
	if t.depth++; t.depth > 10*re2Repeats {
		t.err = errors.New("its groups nest too deep")
	}
	inner := t.sequence()
	if inner.text = "(?" + flags + ":" + inner.text; t.skip(")") {
		inner.text += ")"
	}
	t.dotAll, t.depth = outer, t.depth-1
	return inner
}

// class reads what follows an opening bracket.
func (t *translation) class() string {
	var text strings.Builder
	opening, empty := "[", "[^"+anyCharacter+"]"
	if t.skip("^") {
		opening, empty = "[^", "["+anyCharacter+"]"
	}
	text.WriteString(opening)
	if closesLater.MatchString(t.rest) || opening == "[" && strings.HasPrefix(t.rest, "]") && strings.Count(t.rest, "]") > 1 {
		text.WriteString(t.take(1))
	} else if t.skip("]") {
		return empty
	}
	for t.err == nil && t.rest != "" {
		switch {
		case t.skip("]"):
			return text.String() + "]"
		case t.skip(`\b`):
			text.WriteString(`\x08`)
		case t.rest[0] == '\\':
			members, isSet := t.escape()
			if isSet { // The empty sets keep a hyphen beside it from making a range.
				members = `\P{Any}` + members + `\P{Any}`
			}
			text.WriteString(members)
		case posixClass.MatchString(t.rest):
			text.WriteString(t.take(len(posixClass.FindString(t.rest))))
		default:
			text.WriteString(t.character())
		}
	}
	return text.String()
}

// escape reads what starts with a backslash. A set comes back as the members of a class.
func (t *translation) escape() (text string, isSet bool) {
	parts := escape.FindStringSubmatch(t.rest)
	text = t.take(len(parts[0]))
	hex := func(digits string) rune {
		n, _ := strconv.ParseInt(digits, 16, 32) // RE2 refuses what is too great.
		return rune(n)
	}
	switch point, low, letter, property := parts[1]+parts[2], parts[3], parts[4], parts[5]; {
	case low != "" && utf16.DecodeRune(hex(point), hex(low)) != unicode.ReplacementChar:
		return codePoint(utf16.DecodeRune(hex(point), hex(low))), false
	case point != "":
		t.rest = text[len(text)-strings.Count(text[1:], `\`)*len(`\uDC00`):] + t.rest // A second half that belongs to no first.
		return codePoint(hex(point)), false
	case letter != "":
		return codePoint(rune(letter[0] % 32)), false
	case text == `\s`:
		return whiteSpace, true
	case text == `\S`:
		return t.complement(whiteSpace), true
	case property != "" && text[1] == 'P':
		return t.complement(membersOf(property)), true
	case property != "":
		return membersOf(property), true
	}
	return text, false
}

func codePoint(r rune) string { return fmt.Sprintf(`\x{%X}`, r) }

// complement leaves a set that RE2 has a name for to RE2, which knows what it means where case is ignored.
func (t *translation) complement(members string) string {
	if name, ok := strings.CutPrefix(members, `\p`); ok && strings.Count(members, `\`) == 1 {
		return `\P` + name
	}
	class, err := syntax.Parse("[^"+members+"]", syntax.Perl)
	if t.err = err; err != nil {
		return ""
	}
	var text strings.Builder
	for i := 0; i < len(class.Rune); i += 2 {
		text.WriteString(codePoint(class.Rune[i]) + "-" + codePoint(class.Rune[i+1]))
	}
	return text.String()
}

// derivedProperties are those that Unicode defines as unions of others.
var derivedProperties = map[string][]string{
	"Alphabetic": {"L", "Nl", "Other_Alphabetic", "Other_Lowercase", "Other_Uppercase"},
	"Lowercase":  {"Ll", "Other_Lowercase"},
	"Uppercase":  {"Lu", "Other_Uppercase"},
	"Math":       {"Sm", "Other_Math"},
}

// membersOf returns the characters of \p{property}. RE2 gets the last word on a name that is not known here.
func membersOf(property string) string {
	for _, key := range []string{"Script=", "sc=", "General_Category=", "gc="} {
		property = strings.TrimPrefix(property, key)
	}
	var text strings.Builder
	for _, part := range derivedProperties[property] {
		text.WriteString(membersOf(part))
	}
	table := unicode.Properties[property]
	if strings.Contains(property, "_") && table == nil { // RE2 misses the scripts of two words.
		table = unicode.Scripts[property]
	}
	add := func(low, high, stride uint32) {
		if stride == 1 {
			text.WriteString(codePoint(rune(low)) + "-" + codePoint(rune(high)))
		}
		for r := low; stride > 1 && r <= high; r += stride {
			text.WriteString(codePoint(rune(r)))
		}
	}
	if table != nil {
		for _, r := range table.R16 {
			add(uint32(r.Lo), uint32(r.Hi), uint32(r.Stride))
		}
		for _, r := range table.R32 {
			add(r.Lo, r.Hi, r.Stride)
		}
	}
	if text.Len() == 0 {
		return `\p{` + property + `}`
	}
	return text.String()
}

// repeat reads the count that follows x.
func (t *translation) repeat(x piece, count []string) piece {
	t.take(len(count[0]))
	least, _ := strconv.Atoi(count[1]) // It saturates.
	most, _ := strconv.Atoi(count[3])
	times, chunk := max(least, most, 1), re2Repeats/x.nested
	if count[3] == "0" && least == 0 {
		return piece{x.text + count[0], 1, 1}
	}
	switch {
	case times > mostRepeats/x.repeats, times > chunk && times/chunk*len(x.text) > maxSourceBytes/8:
		t.err = errRepeats
		return x
	case times <= chunk, count[3] != "" && most < least:
		return piece{x.text + count[0], min(x.nested*times, re2Repeats), x.repeats * times}
	}
	of := func(least, most int) string { return fmt.Sprintf("%s{%d,%d}", x.text, least, most) }
	text := strings.Repeat(of(chunk, chunk), least/chunk) + of(least%chunk, least%chunk)
	switch {
	case count[3] != "":
		// Each length has one way through, so few of the matcher's threads are alive at a time.
		steps := max(most-least-1, 0) / chunk
		text += strings.Repeat("(?:"+of(0, chunk-1)+"|"+of(chunk, chunk), steps) + of(0, most-least-steps*chunk) + strings.Repeat(")", steps)
	case count[2] != "":
		text += x.text + "*"
	}
	t.skip("?") // Whether a repeat is lazy changes nothing about whether it matches.
	return piece{"(?:" + text + ")", x.nested * chunk, x.repeats * times}
}
