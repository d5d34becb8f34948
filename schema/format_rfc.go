package schema

import (
	"net/netip"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// These follow the RFCs' grammars. net/url and net/mail read what people type, which is much more.

// asciiSet holds the letters, the digits and some other ASCII characters.
type asciiSet [256]bool

func alphanumericsAnd(others string) *asciiSet {
	var set asciiSet
	for c := range byte(utf8.RuneSelf) {
		set[c] = '0' <= c && c <= '9' || isLetter(c) || strings.IndexByte(others, c) >= 0
	}
	return &set
}

func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// spells reports whether text is one or more characters of the set.
func (set *asciiSet) spells(text string) bool {
	for i := range len(text) {
		if !set[text[i]] {
			return false
		}
	}
	return text != ""
}

func isDigits(text string) bool { return strings.TrimLeft(text, "0123456789") == "" }

func isDate(text string) bool {
	_, err := time.Parse(time.DateOnly, text)
	return err == nil
}

// minutesOf reads hh:mm.
func minutesOf(text string) (minutes int, ok bool) {
	if len(text) != len("00:00") || text[2] != ':' || !isDigits(text[:2]) || !isDigits(text[3:]) || text[:2] > "23" || text[3:] > "59" {
		return 0, false
	}
	return int(text[0]-'0')*600 + int(text[1]-'0')*60 + int(text[3]-'0')*10 + int(text[4]-'0'), true
}

// isTime is RFC 3339's full-time. Package time knows no leap second.
func isTime(text string) bool {
	const day = 24 * 60
	zone := strings.IndexAny(text, "Zz+-")
	if zone < len("00:00:00") || text[5] != ':' {
		return false
	}
	minutes, ok := minutesOf(text[:5])
	seconds, fraction, dotted := strings.Cut(text[6:zone], ".")
	if !ok || len(seconds) != 2 || !isDigits(seconds) || !isDigits(fraction) || dotted && fraction == "" {
		return false
	}
	switch offset, given := minutesOf(text[zone+1:]); text[zone] {
	case '+':
		ok, minutes = given, minutes-offset
	case '-':
		ok, minutes = given, minutes+offset
	default:
		ok = zone == len(text)-1
	}
	return ok && (seconds < "60" || seconds == "60" && (minutes+day)%day == day-1)
}

func isDateTime(text string) bool {
	const t = len(time.DateOnly)
	return len(text) > t && (text[t] == 'T' || text[t] == 't') && isDate(text[:t]) && isTime(text[t+1:])
}

func isPeriod(text string) bool {
	start, end, _ := strings.Cut(text, "/")
	isDuration := jsonschema.Formats["duration"]
	return isDateTime(start) && (isDateTime(end) || isDuration(end)) || isDuration(start) && isDateTime(end)
}

func isIPv4(text string) bool {
	addr, err := netip.ParseAddr(text)
	return err == nil && addr.Is4()
}

func isIPv6(text string) bool {
	if strings.Contains(text, "%") { // A zone.
		return false
	}
	addr, err := netip.ParseAddr(text)
	return err == nil && addr.Is6()
}

var (
	labelCharacters = alphanumericsAnd("-")
	atomCharacters  = alphanumericsAnd("!#$%&'*+-/=?^_`{|}~")
	quotedLocalPart = regexp.MustCompile(`^"(?:[ !#-\[\]-~]|\\[ -~])*"$`)
)

// isHostname is RFC 1123's.
func isHostname(text string) bool {
	for label := range strings.SplitSeq(text, ".") {
		if len(label) > 63 || !labelCharacters.spells(label) || label[0] == '-' || label[len(label)-1] == '-' {
			return false
		}
	}
	return len(text) <= 253
}

// isEmail is RFC 5321's Mailbox.
func isEmail(text string) bool {
	at := strings.LastIndexByte(text, '@')
	if at < 1 || at > 64 || len(text) > 254 {
		return false
	}
	local, domain := text[:at], text[at+1:]
	for atom := range strings.SplitSeq(local, ".") {
		if !atomCharacters.spells(atom) && !quotedLocalPart.MatchString(local) {
			return false
		}
	}
	address, bracketed := inBrackets(domain)
	if v6, tagged := strings.CutPrefix(address, "IPv6:"); tagged {
		return isIPv6(v6)
	}
	return bracketed && isIPv4(address) || isHostname(domain)
}

func inBrackets(text string) (inner string, ok bool) {
	if len(text) < 2 || text[0] != '[' || text[len(text)-1] != ']' {
		return "", false
	}
	return text[1 : len(text)-1], true
}

// uriSyntax is RFC 3986's, or RFC 3987's if it is international.
type uriSyntax struct{ relative, international bool }

const hostMarks = "-._~!$&'()*+,;="

var (
	schemeCharacters = alphanumericsAnd("+-.")
	hostCharacters   = alphanumericsAnd(hostMarks)
	userCharacters   = alphanumericsAnd(hostMarks + ":")
	pathCharacters   = alphanumericsAnd(hostMarks + ":@/?")
	futureAddress    = regexp.MustCompile(`^[vV][[:xdigit:]]+\.[[:alnum:]:` + strings.ReplaceAll(hostMarks, "-", `\-`) + `]+$`)
)

func (u uriSyntax) allows(text string) bool {
	text, fragment, _ := strings.Cut(text, "#")
	path, query, _ := strings.Cut(text, "?")
	if scheme, rest, found := strings.Cut(path, ":"); found && !strings.Contains(scheme, "/") {
		if path = rest; !schemeCharacters.spells(scheme) || !isLetter(scheme[0]) {
			return false
		}
	} else if !u.relative {
		return false
	}
	if rest, found := strings.CutPrefix(path, "//"); found {
		var authority string
		if authority, path, _ = strings.Cut(rest, "/"); !u.allowsAuthority(authority) {
			return false
		}
	}
	return u.spells(path, pathCharacters, false) && u.spells(query, pathCharacters, true) && u.spells(fragment, pathCharacters, false)
}

func (u uriSyntax) allowsAuthority(text string) bool {
	user, host, found := strings.Cut(text, "@")
	if !found {
		user, host = "", text
	}
	if colon := strings.LastIndexByte(host, ':'); colon >= 0 && isDigits(host[colon+1:]) {
		host = host[:colon]
	}
	address, bracketed := inBrackets(host)
	return u.spells(user, userCharacters, false) &&
		(bracketed && (isIPv6(address) || futureAddress.MatchString(address)) || u.spells(host, hostCharacters, false))
}

// spells reports whether text has only characters of the set, escapes, and what an IRI adds. Private ones are for a query.
func (u uriSyntax) spells(text string, set *asciiSet, private bool) bool {
	for i, r := range text {
		switch {
		case set[text[i]]:
		case r == '%':
			if len(text) < i+3 || strings.Trim(text[i+1:i+3], "0123456789abcdefABCDEF") != "" {
				return false
			}
		case 0xE000 <= r && r <= 0xF8FF, r >= 0xF0000:
			if !u.international || !private || r&0xFFFE == 0xFFFE {
				return false
			}
		case !u.international, r < 0xA0, 0xFDD0 <= r && r <= 0xFDEF, 0xFFF0 <= r && r <= 0xFFFF, r&0xFFFE == 0xFFFE, 0xE0000 <= r && r <= 0xE0FFF:
			return false
		}
	}
	return true
}
