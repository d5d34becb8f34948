package authz_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/verdict"
)

// issuer is a transport that answers with a JWKS, and the source that fetches it.
type issuer struct {
	body     atomic.Pointer[string]
	log      bytes.Buffer
	verifier *authz.Verifier
}

func (i *issuer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(*i.body.Load()))}, nil
}

func (i *issuer) set(members ...string) {
	i.body.Store(new(`{"keys":[` + strings.Join(members, ",") + `]}`))
}

func (i *issuer) publish(members ...string) {
	i.set(members...)
	pass(time.Minute)
}

func newIssuer(t *testing.T, members ...string) *issuer {
	i := &issuer{}
	i.set(members...)
	live := must(authz.FetchKeys(t.Context(), "http://127.0.0.1/keys",
		authz.WithHTTPClient(&http.Client{Transport: i}), authz.WithLogger(slog.New(slog.NewTextHandler(&i.log, nil)))))
	i.verifier = must(authz.NewVerifier("orders", authz.Trust("checkout", live)))
	return i
}

func member(key *authz.SigningKey) string {
	set := string(must(key.Public().JWKS()))
	return set[strings.Index(set, "[")+1 : strings.LastIndex(set, "]")]
}

// named returns a new key with an ID.
func named(id string) *authz.SigningKey {
	_, private, _ := ed25519.GenerateKey(rand.Reader)
	return must(authz.SigningKeyFromCryptoSigner(private, id))
}

var weakJWK = toJSON(object{"kty": "RSA", "kid": "weak", "e": "AQAB", "n": b64(bytes.Repeat([]byte{255}, 128))})

func TestBadKeyInAFetchedSetIsLeftOutAndTheRestTakesEffect(t *testing.T) {
	for want, bad := range map[string]string{
		"1024 bits":       weakJWK,
		"is not an Ed25":  `{"kty":"AKP","alg":"ML-DSA-65","pub":"AA"}`,
		"other than":      toJSON(edJWK("alg", "Ed448")),
		"numbers":         `{"kty":"EC","crv":"P-256","x":"AA"}`,
		"small order":     toJSON(edJWK("x", b64(make([]byte, 32)))),
		"wrong JSON type": `{"kty":"OKP","kid":7}`,
		"not an object":   `"hunter2"`,
		"repeats":         `{"kty":"OKP","x":"AA","x":"AQ"}`,
		"a private key":   toJSON(edJWK("d", b64(edPrivate.Seed()))),
		"an HMAC secret":  octJWK(strings.Repeat("hunter2", 5)),
	} {
		synctest.Test(t, func(t *testing.T) {
			revoked, kept, added := newKey(), newKey(), newKey()
			i := newIssuer(t, member(revoked), member(kept))
			i.publish(member(kept), bad, member(added))
			pass(10 * time.Minute)
			expect(t, i.verifier, "checkout", revoked, verdict.RevokedKey)
			expect(t, i.verifier, "checkout", edKey, verdict.UnknownKey)
			expect(t, i.verifier, "checkout", kept, "")
			expect(t, i.verifier, "checkout", added, "")
			log := i.log.String()
			if strings.Count(log, "WARN") != 1 || !strings.Contains(log, want) || strings.Contains(log, "hunter2") {
				t.Errorf("want one warning with %q, got %s", want, log)
			}
			expect(t, newIssuer(t, bad, member(kept)).verifier, "checkout", kept, "")
		})
	}
}

func TestKeyForEncryptionIsLeftOutInSilence(t *testing.T) {
	if log := newIssuer(t, toJSON(edJWK("use", "enc")), member(newKey())).log.String(); log != "" {
		t.Error(log)
	}
}

func TestTokenOfAKeyThatIsLeftOutSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msg := must(must(authz.NewSigner("checkout", named("weak"))).Sign("orders", newOrder(t)))
		pass(time.Minute)
		_, err := newIssuer(t, weakJWK, member(edKey)).verifier.Verify(t.Context(), msg)
		wantReason(t, err, verdict.UnknownKey)
		wantError(t, err, "1024 bits")
	})
}

func TestKeyWhosePrivatePartIsPublishedSignsUnderNoID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newKey()
		i := newIssuer(t, member(edKey), member(other))
		i.publish(member(edKey), member(other), toJSON(edJWK("kid", "leaked", "d", b64(edPrivate.Seed()))))
		expect(t, i.verifier, "checkout", edKey, verdict.RevokedKey)
		expect(t, i.verifier, "checkout", other, "")
	})
}

func TestOfTwoKeysWithOneIDTheOneInUseStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inUse, newcomer, revoked := named("1"), named("1"), newKey()
		i := newIssuer(t, member(inUse), member(revoked))
		i.publish(member(newcomer), member(inUse), member(inUse))
		expect(t, i.verifier, "checkout", inUse, "")
		expect(t, i.verifier, "checkout", newcomer, verdict.BadToken)
		expect(t, i.verifier, "checkout", revoked, verdict.RevokedKey)
		i.publish(member(newcomer))
		expect(t, i.verifier, "checkout", newcomer, "")
	})
}

func TestSetWithNoUsableKeyRevokesTheOldOnesAndRejectsNothing(t *testing.T) {
	for _, only := range []string{weakJWK, `{"kty":"EC","crv":"P-384","x":"AA","y":"AA"}`, toJSON(edJWK("d", b64(edPrivate.Seed())))} {
		synctest.Test(t, func(t *testing.T) {
			i, next := newIssuer(t, member(edKey)), newKey()
			i.publish(only)
			expect(t, i.verifier, "checkout", edKey, verdict.KeysUnavailable)
			expect(t, i.verifier, "checkout", next, verdict.KeysUnavailable)
			_, err := authz.FetchKeys(t.Context(), "http://127.0.0.1/keys", authz.WithHTTPClient(&http.Client{Transport: i}))
			wantError(t, err, "no key is usable")
			i.publish(only, member(next))
			expect(t, i.verifier, "checkout", edKey, verdict.UnknownKey)
			expect(t, i.verifier, "checkout", next, "")
		})
	}
}

func TestBadKeyInAWatchedFileIsAnErrorAtStartAndLeftOutLater(t *testing.T) {
	p384 := must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	for _, content := range []string{
		`{"keys":[` + weakJWK + "," + member(edKey) + `]}`,
		string(publicPEM(p384.Public())) + string(toPEM("PUBLIC KEY", []byte("damaged"))) + string(publicPEM(edPublic)),
	} {
		synctest.Test(t, func(t *testing.T) {
			revoked := newKey()
			path, live := watched(t, revoked)
			verifier := must(authz.NewVerifier("orders", authz.Trust("checkout", live)))
			check(os.WriteFile(path, []byte(content), 0o600))
			pass(5 * time.Second)
			expect(t, verifier, "checkout", revoked, verdict.RevokedKey)
			expect(t, verifier, "checkout", edKey, "")
			_, err := authz.WatchKeys(t.Context(), path)
			wantError(t, err, filepath.Base(path))
		})
	}
}

func TestEd25519IsAnotherNameForEdDSAAndForNothingElse(t *testing.T) {
	token := func(alg string, sign func(input string) []byte) string {
		header, claims := goodParts()
		header["alg"], header["kid"] = alg, "k"
		input := b64([]byte(toJSON(header))) + "." + b64([]byte(toJSON(claims)))
		return input + "." + b64(sign(input))
	}
	verify := func(jwk object, token string) error {
		keys := must(authz.ParseKeys([]byte(toJSON(jwk))))
		_, err := must(authz.NewVerifier("orders", authz.Trust("checkout", keys))).Verify(t.Context(), carrying(token))
		return err
	}
	withEd := func(input string) []byte { return ed25519.Sign(edPrivate, []byte(input)) }
	for _, inKey := range []string{"", "EdDSA", "Ed25519"} {
		for inToken, want := range map[string]verdict.Reason{"EdDSA": "", "Ed25519": "", "ed25519": verdict.BadToken, "Ed448": verdict.BadToken} {
			wantReason(t, verify(edJWK("kid", "k", "alg", inKey), token(inToken, withEd)), want)
		}
	}
	rsaJWK := object{"kty": "RSA", "kid": "k", "e": "AQAB", "n": b64(rsaKey().N.Bytes())}
	withRSA := func(input string) []byte { return must(jwt.SigningMethodRS256.Sign(input, rsaKey())) }
	wantReason(t, verify(rsaJWK, token("RS256", withRSA)), "")
	wantReason(t, verify(rsaJWK, token("Ed25519", withRSA)), verdict.BadToken)
	rsaJWK["alg"] = "Ed25519"
	_, err := authz.ParseKeys([]byte(toJSON(rsaJWK)))
	wantError(t, err, `"alg"`)

	key := must(authz.ParseSigningKey([]byte(toJSON(edJWK("alg", "Ed25519", "d", b64(edPrivate.Seed()))))))
	signed := must(must(authz.NewSigner("checkout", key)).Sign("orders", newOrder(t))).Metadata[authz.TokenKey]
	if !strings.HasPrefix(signed, b64([]byte(`{"alg":"EdDSA",`))) {
		t.Errorf("a signer wrote another alg: %s", signed)
	}
}
