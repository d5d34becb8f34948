package schema_test

import "testing"

func TestOwnFormatsNeedNoSetUp(t *testing.T) {
	expectRows(t, []row{
		{`{"format":"safe-filename"}`, `"a.pdf"`, "ok"},
		{`{"format":"safe-filename"}`, `"..\\a.pdf"`, "schema: format: must be a valid safe-filename"},
		{`{"format":"safe-argument"}`, `"main"`, "ok"},
		{`{"format":"safe-argument"}`, `"\u002df"`, "schema: format: must be a valid safe-argument"},
		{`{"format":"public-https-url"}`, `"https://example.com/a"`, "ok"},
		{`{"format":"public-https-url"}`, `"https://127.1/"`, "schema: format: must be a valid public-https-url"},
		{`{"$schema":"http://json-schema.org/draft-04/schema#","format":"safe-filename"}`, `".."`, "schema: format"},
	})
}

func TestAnIPv4AddressHasOneSpelling(t *testing.T) {
	expectRows(t, []row{
		{`{"format":"ipv4"}`, `"10.0.0.1"`, "ok"},
		{`{"format":"ipv4"}`, `"10.000.0.1"`, "schema: format"},
		{`{"format":"ipv4"}`, `"+010.0.0.1"`, "schema: format"},
		{`{"format":"ipv4"}`, `"::ffff:10.0.0.1"`, "schema: format"},
	})
}

func TestFormatsFollowTheirRFCs(t *testing.T) {
	for format, c := range map[string]struct{ yes, no []string }{
		"uri-template": {[]string{"https://shop.example/carts{/cart}", "https://shop.example{/a,b}{?c*}"}, []string{"{a", "a b"}},
		"uri": {
			[]string{"https://a:b@[::1]:8/a%20b?c=/?#d", "urn:a", "file:///a"},
			[]string{`https://example.org/a b"><x>`, "https://example.org/?a b", "https://example.org/#a#b", "https://é.example", "https://[::1%25e]/", "/a"},
		},
		"iri":       {[]string{"https://é.example/?\ue000"}, []string{"https://example.org/\ue000", "https://example.org/\u0085", "a:b c"}},
		"email":     {[]string{"a+b@example.com", `"a b"@[IPv6:::1]`}, []string{" a@example.com", "<a@example.com", "a(b)@example.com", "a\n@[10.0.0.1]", "é@example.com"}},
		"hostname":  {[]string{"a-b.example"}, []string{"a.-b.example", "example."}},
		"date-time": {[]string{"2026-01-31T00:59:60.5+01:00"}, []string{"2026-01-31T+1:00:00Z", "2026-01-31T01:00:00+-1:00", "2026-01-31T01:00:00.Z"}},
		"period":    {[]string{"2026-01-31T01:00:00Z/P1D", "P1D/2026-01-31T01:00:00Z"}, []string{"P1D/P1D", "2026-01-31T01:00:00Z"}},
	} {
		s := mustCompile(t, `{"format":"`+format+`"}`)
		for valid, texts := range map[bool][]string{true: c.yes, false: c.no} {
			for _, text := range texts {
				expectCase(t, format, s, []byte(quote(text)), valid)
			}
		}
	}
}
