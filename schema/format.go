package schema

import (
	"encoding/base64"
	"maps"
	"math"
	"reflect"
	"regexp"
	"regexp/syntax"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/santhosh-tekuri/jsonschema/v5"
	"github.com/yosida95/uritemplate/v3"

	"github.com/millguard/millguard/internal/harmless"
)

// format is a "format" that is known. One with neither function only annotates.
type format struct {
	name string
	// text must not keep its argument.
	text   func(string) bool
	number func(decimal) bool
	// short says that it accepts no long string, and fixed that the library's table cannot replace it.
	short, fixed bool
}

// formats are ours, since the library's table is shared with the whole program, and lets much through that the RFCs do not.
var formats = func() map[string]*format {
	table := map[string]*format{}
	add := func(f format, names ...string) {
		for _, f.name = range names {
			table[f.name] = new(f)
		}
	}
	add(format{text: isDateTime}, "date-time")
	add(format{text: isDate, short: true}, "date")
	add(format{text: isTime}, "time")
	add(format{text: isPeriod}, "period")
	add(format{text: isEmail, short: true}, "email")
	add(format{text: isHostname, short: true}, "hostname")
	add(format{text: isIPv4, short: true, fixed: true}, "ipv4", "ip-address")
	add(format{text: isIPv6, short: true}, "ipv6")
	add(format{text: uriSyntax{}.allows}, "uri")
	add(format{text: uriSyntax{relative: true}.allows}, "uri-reference", "uriref")
	add(format{text: uriSyntax{international: true}.allows}, "iri")
	add(format{text: uriSyntax{relative: true, international: true}.allows}, "iri-reference")
	add(format{text: parses(uritemplate.New)}, "uri-template")
	add(format{text: func(text string) bool { return len(text) == 36 && uuid.Validate(text) == nil }, short: true}, "uuid")
	// This only parses: a few bytes of repeats compile to megabytes.
	add(format{text: parses(func(text string) (*syntax.Regexp, error) { return syntax.Parse(text, syntax.Perl) }), fixed: true}, "regex")

	add(format{text: harmless.IsFileName, short: true, fixed: true}, "safe-filename")
	add(format{text: harmless.IsArgument, fixed: true}, "safe-argument")
	add(format{text: harmless.IsPublicHTTPSURL, short: true, fixed: true}, "public-https-url")

	// OpenAPI's.
	for bits := 8; bits <= 64; bits *= 2 {
		add(integers(math.MinInt64>>(64-bits), math.MaxInt64>>(64-bits)), "int"+strconv.Itoa(bits))
		add(integers(0, math.MaxUint64>>(64-bits)), "uint"+strconv.Itoa(bits))
	}
	add(integers(1-1<<53, 1<<53-1), "double-int")
	add(format{text: parses(base64.StdEncoding.DecodeString)}, "byte")
	add(format{}, "float", "double", "decimal", "decimal128", "binary", "base64url", "char", "password", "commonmark", "html",
		"http-date", "media-range", "date-time-local", "time-local", "unixtime",
		"sf-binary", "sf-boolean", "sf-decimal", "sf-integer", "sf-string", "sf-token")
	return table
}()

func parses[T any](parse func(string) (T, error)) func(string) bool {
	return func(text string) bool {
		_, err := parse(text)
		return err == nil
	}
}

var plainInteger = regexp.MustCompile(`^-?(?:0|[1-9]\d{0,19})$`)

// integers is a format for numbers, and for the strings in which APIs send those that a double cannot hold.
func integers(least int64, most uint64) format {
	low, high := toDecimal(strconv.FormatInt(least, 10)), toDecimal(strconv.FormatUint(most, 10))
	fits := func(d decimal) bool { return d.isInteger() && d.compare(low) >= 0 && d.compare(high) <= 0 }
	return format{number: fits, text: func(text string) bool { return plainInteger.MatchString(text) && fits(toDecimal(text)) }, short: true}
}

// formatOf returns the format of that name, or nil. The library has duration and the two kinds of pointer right, and a
// check that the program has put in its table stays in force.
func formatOf(name string) *format {
	valid, own := jsonschema.Formats[name], formats[name]
	if valid == nil || own != nil && (own.fixed || isLibrarys(valid)) {
		return own
	}
	return &format{name: name, text: func(text string) bool { return valid(strings.Clone(text)) }, short: own != nil && own.short}
}

func isLibrarys(check func(any) bool) bool {
	return strings.HasPrefix(runtime.FuncForPC(reflect.ValueOf(check).Pointer()).Name(), reflect.TypeFor[jsonschema.Schema]().PkgPath()+".")
}

func formatNames() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(jsonschema.Formats)), maps.Keys(formats))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return formatOf(name).text == nil })
}

var (
	unicodeClass = regexp.MustCompile(`\\[pP]`)
	ignoresCase  = regexp.MustCompile(`\(\?[msU]*i`)
)

// cost allows for the two things in a regex that are dear even to parse: each \pL builds a table, and under (?i) a range
// is walked rune by rune.
func (f *format) cost(text string) int64 {
	var perByte int64
	switch {
	case f.name != "regex":
		perByte = 4
	case ignoresCase.MatchString(text):
		perByte = 50_000
	case unicodeClass.MatchString(text):
		perByte = 5000
	default:
		perByte = 50
	}
	return visitSteps + perByte*int64(len(text))
}
