package authz

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

const (
	tokenType      = "millguard+jwt"
	reservedPrefix = "mg_"
	// maxSeconds is the end of the year 9999. A time in milliseconds is beyond it.
	maxSeconds = wire.LastSecond
	// maxSeq is the largest integer that every JSON reader keeps exact.
	maxSeq    = 1<<53 - 1
	maxActors = 64
)

var (
	b64 = base64.RawURLEncoding.Strict()

	requiredClaims = []string{"iss", "sub", "aud", "jti", "iat", "exp", "bh"}
	knownClaims    = slices.Concat(requiredClaims, []string{"nbf", "scope", "meta", "ord", "act"})
	// refusedHeaders bring a key of their own, or change what the signature covers.
	refusedHeaders = []string{"crit", "jku", "jwk", "x5u", "x5c", "b64", "zip"}
	knownHeaders   = slices.Concat(refusedHeaders, []string{"typ", "alg", "kid"})
)

// claims is a well-formed token's content. It says nothing of the signature.
type claims struct {
	issuer, subject, id string
	audience            []string
	dates               wire.Dates
	bodyHash            string
	scope               string
	meta                map[string]string
	order               order
	actors              []string
	own                 members
}

type order struct {
	Key string `json:"key"`
	Seq int64  `json:"seq"`
}

// header is what a token's first part says, and that part.
type header struct {
	encoded string
	alg     Algorithm
	keyID   string
}

// jws is a token taken apart.
type jws struct {
	header
	claims    claims
	input     string // what the signature covers
	signature []byte
}

func badToken(format string, args ...any) error {
	return &verdict.Rejection{Reason: verdict.BadToken, Detail: fmt.Sprintf(format, args...)}
}

// parse checks a token's form. golang-jwt's parser is not used for it, since that one matches names in any case,
// merges repeated ones and repairs invalid UTF-8. Errors name only what this package defines, never the token's text.
// A header that has been read before is not read again.
func (t *jws) parse(compact string, seen *header) error {
	// Even the strict base64 decoder skips line ends.
	if strings.Count(compact, ".") != 2 || strings.Contains(compact, "\r") || strings.Contains(compact, "\n") {
		return badToken("the token is not three base64url parts joined by dots")
	}
	first, last := strings.IndexByte(compact, '.'), strings.LastIndexByte(compact, '.')
	if t.input = compact[:last]; seen != nil && seen.encoded == compact[:first] {
		t.header = *seen
	} else if err := t.readHeader(compact[:first]); err != nil {
		return err
	}
	err := t.claims.read(compact[first+1 : last])
	if err != nil {
		return err
	}
	if t.signature, err = b64.DecodeString(compact[last+1:]); err != nil {
		return badToken("the signature is not canonical base64url")
	}
	return nil
}

func decodePart(name, part string, use func(name []byte, value jsontext.Value)) error {
	raw, err := b64.DecodeString(part)
	if err != nil {
		return badToken("the %s is not canonical base64url", name)
	}
	if !eachMember(raw, use) {
		return badToken("the %s is not a JSON object in UTF-8 with no repeated name", name)
	}
	return nil
}

func (h *header) readHeader(encoded string) error {
	header := members{}
	if err := decodePart("header", encoded, func(name []byte, value jsontext.Value) { header[string(name)] = value }); err != nil {
		return err
	}
	h.encoded = encoded
	for name := range header {
		if known, ok := foldsTo(name, knownHeaders); ok && known != name {
			return badToken("a header's name differs from %s only by case", known)
		}
	}
	for _, name := range refusedHeaders {
		if _, present := header[name]; present {
			return badToken("the header has %s, which is not allowed", name)
		}
	}
	if typ, _ := readString(header["typ"]); typ != tokenType {
		return badToken("the header's typ is not %s", tokenType)
	}
	alg, _ := readString(header["alg"])
	if h.alg = algorithmNamed(alg); h.alg.method() == nil {
		return badToken("the header's alg is not one of EdDSA, Ed25519, ES256, RS256 and HS256")
	}
	if h.keyID, _ = readString(header["kid"]); h.keyID == "" {
		return badToken("the header has no kid")
	}
	return nil
}

// read takes the defined claims, and keeps the rest as the producer's own.
func (c *claims) read(encoded string) error {
	known := make([]jsontext.Value, len(knownClaims), 16)
	if err := decodePart("claim set", encoded, func(name []byte, value jsontext.Value) {
		if i := slices.Index(knownClaims, string(name)); i >= 0 {
			known[i] = value
		} else if c.own == nil {
			c.own = members{string(name): value}
		} else {
			c.own[string(name)] = value
		}
	}); err != nil {
		return err
	}
	for i, name := range requiredClaims {
		if known[i] == nil {
			return badToken("the claim %s is missing", name)
		}
	}
	for i, value := range known {
		if value != nil {
			if ok, want := c.readClaim(knownClaims[i], value); !ok {
				return badToken("the claim %s is not %s", knownClaims[i], want)
			}
		}
	}
	for name := range c.own {
		if why := reserved(name); why != "" {
			return badToken("a claim's name %s", why)
		}
	}
	return nil
}

func (c *claims) readClaim(name string, value jsontext.Value) (ok bool, want string) {
	const (
		wantName = "a string that is not blank and has no NUL"
		wantTime = "a number of seconds from 1970 to 9999"
	)
	switch name {
	case "iss":
		c.issuer, ok = readName(value)
		return ok, wantName
	case "sub":
		c.subject, ok = readName(value)
		return ok, wantName
	case "jti":
		c.id, ok = readName(value)
		return ok, wantName
	case "aud":
		c.audience, ok = readAudience(value)
		return ok, "a topic or a list of topics"
	case "iat":
		c.dates.Issued, ok = readTime(value)
		return ok, wantTime
	case "exp":
		c.dates.Expires, ok = readTime(value)
		return ok, wantTime
	case "nbf":
		c.dates.Due, ok = readTime(value)
		return ok, wantTime
	case "bh":
		c.bodyHash, _ = readString(value)
		hash, err := b64.DecodeString(c.bodyHash)
		// The decoder skips line ends.
		ok = err == nil && len(hash) == sha256.Size && len(c.bodyHash) == b64.EncodedLen(sha256.Size)
		return ok, "a SHA-256 hash in base64url without padding"
	case "scope":
		c.scope, ok = readString(value)
		return ok, "a string"
	case "meta":
		c.meta, ok = readMeta(value)
		return ok, "an object of strings without " + TokenKey
	case "ord":
		ok = json.Unmarshal(value, &c.order, json.RejectUnknownMembers(true)) == nil && c.order.valid()
		return ok, "an object with just a key and an integer seq from 1 to 2^53-1"
	default:
		c.actors, ok = readActors(value)
		return ok, fmt.Sprintf("a chain of at most %d objects, each with a sub", maxActors)
	}
}

func readName(value jsontext.Value) (string, bool) {
	name, ok := readString(value)
	return name, ok && isName(name)
}

func readAudience(value jsontext.Value) ([]string, bool) {
	if topic, ok := readName(value); ok {
		return []string{topic}, true
	}
	var topics []string
	if json.Unmarshal(value, &topics) != nil {
		return nil, false
	}
	return topics, len(topics) > 0 && !slices.ContainsFunc(topics, func(topic string) bool { return !isName(topic) })
}

// readTime keeps a fraction, which RFC 7519 allows, to the millisecond.
func readTime(value jsontext.Value) (time.Time, bool) {
	seconds, err := strconv.ParseFloat(string(value), 64)
	if err != nil || seconds < 0 || seconds > maxSeconds {
		return time.Time{}, false
	}
	return time.UnixMilli(int64(math.Round(seconds * 1000))), true
}

func readMeta(value jsontext.Value) (map[string]string, bool) {
	meta, right := map[string]string{}, true
	isObject := eachMember(value, func(name []byte, raw jsontext.Value) {
		text, ok := readString(raw)
		meta[string(name)], right = text, right && ok && string(name) != TokenKey
	})
	return meta, isObject && right
}

// actor is one link of the act claim. The outermost is the latest.
type actor struct {
	Subject string `json:"sub"`
	Before  *actor `json:"act,omitzero"`
}

func readActors(value jsontext.Value) ([]string, bool) {
	var latest actor
	if json.Unmarshal(value, &latest) != nil {
		return nil, false
	}
	var names []string
	for link := &latest; link != nil; link = link.Before {
		if !isName(link.Subject) || len(names) == maxActors {
			return nil, false
		}
		names = append(names, link.Subject)
	}
	return names, true
}

func (o order) valid() bool { return isName(o.Key) && o.Seq >= 1 && o.Seq <= maxSeq }

// nameRule is what isName asks, as the end of an error.
const nameRule = "must be UTF-8 text that is not blank and has no NUL"

// isName reports whether text can identify something in JSON and in every store.
func isName(text string) bool {
	return strings.TrimSpace(text) != "" && utf8.ValidString(text) && !strings.ContainsRune(text, 0)
}

// reserved says why name cannot be one of the producer's own claims, or returns "".
func reserved(name string) string {
	if known, ok := foldsTo(name, knownClaims); ok {
		return "is, or differs only by case from, the defined claim " + known
	}
	if len(name) >= len(reservedPrefix) && strings.EqualFold(name[:len(reservedPrefix)], reservedPrefix) {
		return "starts with " + reservedPrefix + ", which is reserved"
	}
	return ""
}

func foldsTo(name string, names []string) (string, bool) {
	for _, known := range names {
		if strings.EqualFold(name, known) {
			return known, true
		}
	}
	return "", false
}

func hashOf(payload []byte) string {
	sum := sha256.Sum256(payload)
	return b64.EncodeToString(sum[:])
}
