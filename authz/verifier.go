package authz

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/sigmemo"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// Verifier checks the tokens of one topic, or of several. It is safe for concurrent use.
type Verifier struct {
	verifierSettings
	issuersOfVerifier
	// lastHeader is that of the last token that was right. Most have the same.
	lastHeader atomic.Pointer[header]
}

type verifierSettings struct {
	issuers   map[string]trusted
	skew      time.Duration
	audiences []string
	// patterns is set by WithAudiencePatterns, and matching then has all the audiences.
	patterns bool
	matching *regexp.Regexp
}

type trusted struct {
	keys   KeySource
	grants []string
}

// VerifierOption is a setting of [NewVerifier].
type VerifierOption func(*verifierSettings) error

// Trust accepts tokens that name issuer and are signed with one of keys. No two issuers may share a key: if
// [LiveKeys] come to hold another issuer's key later on, that key signs only for the issuer that had it first.
//
// grants are the scopes that the issuer may assert. Any other scope in its tokens is dropped, and a token that asserts
// none of them is forbidden. An issuer with no grants is accepted, and its originators have no scopes.
func Trust(issuer string, keys KeySource, grants ...string) VerifierOption {
	return func(v *verifierSettings) error {
		if !isName(issuer) {
			return errors.New("Trust: the issuer " + nameRule)
		}
		if _, repeated := v.issuers[issuer]; repeated {
			return fmt.Errorf("Trust: the issuer %q is given twice; put all its keys in one set", issuer)
		}
		if isMissing(keys) {
			return fmt.Errorf("Trust: the issuer %q has no keys; get them from ParseKeys, FetchKeys or WatchKeys", issuer)
		}
		if err := checkScopes(grants); err != nil {
			return fmt.Errorf("Trust: in the grants of %q, %w", issuer, err)
		}
		v.issuers[issuer] = trusted{keys: keys, grants: slices.Clone(grants)}
		return nil
	}
}

// WithClockSkew sets how far a producer's clock may differ from this one. The default is 30 seconds, and the most is
// 10 minutes.
func WithClockSkew(d time.Duration) VerifierOption {
	return func(v *verifierSettings) error {
		if d < 0 || d > wire.MaxSkew {
			return fmt.Errorf("WithClockSkew: %s is not from 0 to %s", d, wire.MaxSkew)
		}
		v.skew = d
		return nil
	}
}

// NewVerifier returns a verifier for messages that were published to the topic audience. It needs at least one
// [Trust].
func NewVerifier(audience string, opts ...VerifierOption) (*Verifier, error) {
	v := &Verifier{verifierSettings: verifierSettings{audiences: []string{audience}, issuers: map[string]trusted{}, skew: wire.DefaultSkew}}
	v.issuersOfVerifier = hidden.New[hidden.Issuers](v.issuerKeys)
	if err := v.configure(opts); err != nil {
		return nil, fmt.Errorf("authz: NewVerifier: %w", err)
	}
	return v, nil
}

func (v *Verifier) configure(opts []VerifierOption) error {
	for _, opt := range opts {
		if opt == nil {
			return errors.New("an option is nil")
		}
		if err := opt(&v.verifierSettings); err != nil {
			return err
		}
	}
	if err := v.compileAudiences(); err != nil {
		return err
	}
	if len(v.issuers) == 0 {
		return errors.New("no issuer is trusted; add Trust")
	}
	owners := map[[sha256.Size]byte]string{}
	for _, issuer := range slices.Sorted(maps.Keys(v.issuers)) {
		for _, k := range v.issuers[issuer].keys.current() {
			if other, taken := owners[k.identity]; taken && other != issuer {
				return fmt.Errorf("Trust: %q and %q share a key, so each could sign as the other", other, issuer)
			}
			owners[k.identity] = issuer
		}
	}
	return nil
}

// ClockSkew returns how far a producer's clock may differ from this one.
func (v *Verifier) ClockSkew() time.Duration { return v.skew }

// Grants returns every trusted issuer with its grants, as a copy.
func (v *Verifier) Grants() map[string][]string {
	grants := make(map[string][]string, len(v.issuers))
	for name, issuer := range v.issuers {
		grants[name] = slices.Clone(issuer.grants)
	}
	return grants
}

// VerifyOption is a setting of one call of [Verifier.Verify].
type VerifyOption func(*verifySettings)

type verifySettings struct{ window time.Duration }

// WithFreshness sets how long a message is fresh after it was signed, or was due. The default is 1 hour. A guard
// has its own option of this name.
func WithFreshness(window time.Duration) VerifyOption {
	return func(s *verifySettings) { s.window = window }
}

// Verify is the whole check for use without a guard: the default byte bounds, [Verifier.Authenticate], freshness and
// [Token.CheckGrant]. A message that fails gives a *[verdict.Rejection].
//
// Verify remembers nothing, so a copy passes too: de-duplicate by the issuer and [Token.ID]. Take metadata from
// [Token.Metadata], since anyone may have added to the message's own.
func (v *Verifier) Verify(ctx context.Context, msg *message.Message, opts ...VerifyOption) (*Token, error) {
	settings := verifySettings{window: wire.DefaultWindow}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("authz: Verify: an option is nil")
		}
		opt(&settings)
	}
	if settings.window <= 0 {
		return nil, fmt.Errorf("authz: WithFreshness: %s is not more than zero", settings.window)
	}
	if msg == nil {
		return nil, errNilMessage
	}
	if err := bounds.Default().Check(msg); err != nil {
		return nil, err
	}
	token, err := v.Authenticate(ctx, msg)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	if err := token.dates.Early(now, v.skew); err != nil {
		return nil, err
	}
	if err := token.dates.Late(now, settings.window, v.skew); err != nil {
		return nil, err
	}
	if err := token.CheckGrant(); err != nil {
		return nil, err
	}
	return token, nil
}

var errNilMessage = errors.New("authz: the message is nil")

// Authenticate checks only where msg comes from: its token's form and signature, the issuer, the audience, the
// payload and the signed metadata. It checks no size, date or grant; [Verifier.Verify] does it all.
//
// A signed metadata entry with another value is tampering. An entry that was added or removed, or another UUID, is
// not, since transports do that: the signed ones are in the [Token]. Nor is what a header does to white space and to
// text that is not ASCII, a new value in an entry that hops keep for themselves, or the token's name in another case.
//
// The error is a *[verdict.Rejection], or a *[verdict.Deferral] if the issuer's keys are not to be had just now.
func (v *Verifier) Authenticate(ctx context.Context, msg *message.Message) (*Token, error) {
	if msg == nil {
		return nil, errNilMessage
	}
	compact := wire.Token(msg.Metadata)
	if compact == "" {
		return nil, unsigned(msg.Metadata)
	}
	var parsed jws
	seen := v.lastHeader.Load()
	if err := parsed.parse(compact, seen); err != nil {
		return nil, err
	}
	c := &parsed.claims
	issuer, known := v.issuers[c.issuer]
	if !known {
		return nil, reject(verdict.UnknownKey, "the token's issuer is not trusted")
	}
	k, revoked, err := findKey(ctx, issuer.keys, parsed.keyID, c.dates.Issued, v.skew)
	switch {
	case err != nil:
		return nil, err
	case k == nil:
		return nil, reject(verdict.UnknownKey, "the issuer has no key with the token's kid")
	case k.alg != parsed.alg:
		return nil, badToken("the header's alg is not that of the key")
	case !sigmemo.Verify(ctx, k.identity, compact, func() bool { return k.verify(parsed.input, parsed.signature) }):
		return nil, badToken("the signature is wrong")
	case v.isAnothers(k, c.issuer):
		return nil, reject(verdict.UnknownKey, "the token's key is also another issuer's, which had it first")
	case !slices.ContainsFunc(c.audience, v.serves):
		return nil, v.wrongAudience()
	case c.bodyHash != hashOf(msg.Payload):
		return nil, reject(verdict.Tampered, "the payload is not byte for byte the one that was signed")
	}
	if seen == nil || seen.encoded != parsed.encoded {
		v.lastHeader.Store(&header{strings.Clone(parsed.encoded), parsed.alg, parsed.keyID})
	}
	for name, signed := range c.meta {
		if value, present := msg.Metadata[name]; present && !wire.Survived(name, signed, value) {
			return nil, reject(verdict.Tampered, fmt.Sprintf("the metadata entry %.64q is not as it was signed", name))
		}
	}
	if revoked && ctx.Value(ctxkey.Revoked{}) == nil {
		return nil, reject(verdict.RevokedKey, "the token's key has been revoked")
	}
	verified := &Token{
		id: c.id, keyID: parsed.keyID, key: k, keys: issuer.keys, dates: c.dates, meta: c.meta, order: c.order,
		unrestricted: len(issuer.grants) == 0,
		who: Originator{
			issuer: c.issuer, subject: c.subject, actors: c.actors, own: c.own,
			scopes: within(strings.Split(c.scope, " "), issuer.grants),
		},
	}
	verified.keyOfToken = hidden.New[hidden.SigningKey]((*tokenKey)(verified))
	return verified, nil
}

// unsigned points to a token that a hop has given a prefix or a suffix. The name is a sender's text, so it is not repeated.
func unsigned(metadata message.Metadata) error {
	detail := "the message has no " + TokenKey
	for name, value := range metadata {
		if value != "" && renamedToken.MatchString(name) {
			return reject(verdict.Unsigned, detail+", but has an entry whose name holds those words; a hop may have renamed it")
		}
	}
	return reject(verdict.Unsigned, detail)
}

var renamedToken = regexp.MustCompile(`(?i)millguard.?token`)

// isAnothers finds a key that two issuers have come to share since NewVerifier looked. The one that had it first keeps
// it: public keys are public, and an issuer must not be able to shut another out by listing its key.
func (v *Verifier) isAnothers(k *key, issuer string) bool {
	if k.arrival == 0 {
		return false
	}
	for name, other := range v.issuers {
		if name != issuer && slices.ContainsFunc(other.keys.current(), func(o *key) bool { return o.sameAs(k) && o.arrival <= k.arrival }) {
			return true
		}
	}
	return false
}

func reject(reason verdict.Reason, detail string) error {
	return &verdict.Rejection{Reason: reason, Detail: detail}
}
