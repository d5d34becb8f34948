package schema_test

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/millguard/millguard/schema"
)

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func TestAPatternMeansWhatECMA262SaysAndRE2SyntaxStillWorks(t *testing.T) {
	a := func(n int) string { return strings.Repeat("a", n) }
	for _, c := range []struct {
		pattern string
		yes, no []string
	}{
		{`^.+$`, []string{"a é😀"}, []string{"a\rBcc: x", "a\n", "a\u2028", "a\u2029"}},
		{`^\S+$`, []string{"a\u200b"}, []string{"a\u00a0b", "a\v", "\ufeff"}},
		{`^[\s-a]+$`, []string{"\u00a0-a"}, []string{"b"}},
		{`^[^\S\n]$`, []string{"\u3000"}, []string{"\n", "a"}},
		{`^[.\]]$`, []string{".", "]"}, []string{"a"}},
		{`^[\u0020-\u007e]+$`, []string{" ~"}, []string{"é", "\x7f"}},
		{`^\ud83d\ude00\u{1F601}[\ud83d\ude02-\ud83d\ude04]\cJ\0[\b]\/$`, []string{"😀😁😃\n\x00\b/"}, []string{""}},
		{`^\p{Script=Latin}\P{sc=Greek}\p{gc=Lu}\p{Script=Old_Italic}$`, []string{"éaÉ𐌀"}, []string{"αaÉ𐌀", "éαÉ𐌀"}},
		{`^\p{Alphabetic}[\P{White_Space}]$`, []string{"Ⅳa"}, []string{"1a", "a\u0085"}},
		{`^[^]*[a]$`, []string{"\n]a"}, []string{"\n"}},
		{`[]`, nil, []string{"", "a"}},
		{`^(?<year$>\d+?)$`, []string{"12"}, []string{"a"}},
		{`^.{1,2000}$`, []string{a(1), a(1000), a(1001), a(1002), a(2000)}, []string{"", a(2001)}},
		{`^a{2500}$`, []string{a(2500)}, []string{a(2499), a(2501)}},
		{`^a{1001,}?$`, []string{a(1001), a(3000)}, []string{a(1000)}},
		{`^[a-z]{0,65535}$`, []string{"", a(999), a(1000), a(65535)}, []string{a(65536)}},
		{`^([a-z]{1,63}\.){1,127}$`, []string{strings.Repeat("ab.", 127)}, []string{strings.Repeat("ab.", 128), a(64) + "."}},

		{`(?i)^ab$`, []string{"AB"}, []string{"A"}},
		{`^(?s:.).$`, []string{"\na"}, []string{"a\r"}},
		{`^((?s).).$`, []string{"\ra"}, []string{"a\r"}},
		{`\A[[:alpha:]]\pL\p{^Greek}\x{e9}\101(?P<n>a)\z`, []string{"aéaéAa"}, []string{"1éaéAa"}},
		{`^\Q.{2}.\E{2}$`, []string{".{2}.."}, []string{"a{2}.."}},
		{`^[]a][^][]$`, []string{"]a"}, []string{"a["}},
		{`^[][A-Z]+[^][{}][^][:space:]][]a[]$`, []string{"[A]aa["}, []string{"A{aa", "Aa a"}},
		{`^[\p{L}\p{N} ]{1,5000}$`, []string{strings.Repeat("é", 5000)}, []string{a(5001)}},
		{`^a{,2}$`, []string{"a{,2}"}, []string{"a"}},
	} {
		value, name := mustCompile(t, `{"pattern":`+quote(c.pattern)+`}`), mustCompile(t, `{"patternProperties":{`+quote(c.pattern)+`:true},"additionalProperties":false}`)
		for valid, texts := range map[bool][]string{true: c.yes, false: c.no} {
			for _, text := range texts {
				expectCase(t, c.pattern, value, []byte(quote(text)), valid)
				expectCase(t, c.pattern, name, []byte("{"+quote(text)+":1}"), valid)
			}
		}
	}
}

func TestAPatternThatCannotBeMatchedIsAnErrorThatSaysWhy(t *testing.T) {
	for pattern, want := range map[string]string{
		`(?<!a)`: "lookahead, lookbehind", `(a)\1`: "backreferences", `(?<n>a)\k<n>`: "backreferences", `a{100001}`: "more than 100000",
		`((a{99}){99}){99}`: "more than 100000", `a{2000,1500}`: "invalid repeat count", `(a`: "missing closing )", `a)`: "unexpected )",
		`\p{Emoji}`: "`\\p{Emoji}`", `[z-a]`: "invalid character class range", `a\`: "trailing backslash",
	} {
		expectCompileError(t, `{"$defs":{"unused":{"pattern":`+quote(pattern)+`}}}`, want)
	}
}

func FuzzWhatRE2CompilesStillCompilesAndMatchesPlainText(f *testing.F) {
	for _, seed := range []string{`^a.(?i:b|[^c-e\s]{2,3})+\Q*\E$`, `[[:^alpha:]\pN-]\x41\b`, `(?sU)(?P<a>.){0}{`, `[]-a]\S`} {
		f.Add(seed, "abB1-")
	}
	plain, emptyClass := regexp.MustCompile(`^[ -~\n]*$`), regexp.MustCompile(`\[\^?\]`)
	f.Fuzz(func(t *testing.T, pattern, text string) {
		re, err := regexp.Compile(pattern)
		if err != nil || !plain.MatchString(text) || emptyClass.MatchString(pattern) {
			return
		}
		if err := mustCompile(t, `{"pattern":`+quote(pattern)+`}`, schema.WithWorkBudget(1e6)).Validate([]byte(quote(text))); (err == nil) != re.MatchString(text) {
			t.Errorf("%q on %q: %v", pattern, text, err)
		}
	})
}

func TestASmallPatternMatchesAsPackageRegexpDoes(t *testing.T) {
	m := maker{rand.New(rand.NewPCG(1, 2))}
	var part func(depth int) string
	part = func(depth int) string {
		if depth == 0 {
			return m.one("a", "b", "[ab]", "[^a]", ".", "^", "$", `\d`, "(?i:A)", "é", `\b`, "")
		}
		a, b := part(depth-1), part(m.IntN(depth))
		return m.one(a+b, a+b, "(?:"+a+"|"+b+")", "(?:"+a+")"+m.one("*", "+", "?", "{2}", "{1,3}")+b)
	}
	for range 400 {
		pattern := part(3)
		s, re := mustCompile(t, `{"pattern":`+quote(pattern)+`}`), regexp.MustCompile(pattern)
		for range 20 {
			text := strings.ReplaceAll(list(m.IntN(6), func(int) string { return m.one("a", "a", "b", "b", "A", "1", "\n", "é") }), ",", "")
			expectCase(t, pattern, s, []byte(quote(text)), re.MatchString(text))
		}
	}
}
