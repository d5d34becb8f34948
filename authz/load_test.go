package authz_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/verdict"
)

func newKey() *authz.SigningKey { return must(authz.GenerateKey(authz.EdDSA)) }

func writeKeys(path string, keys ...*authz.SigningKey) {
	var members []string
	for _, key := range keys {
		set := string(must(key.Public().JWKS()))
		members = append(members, set[strings.Index(set, "[")+1:strings.LastIndex(set, "]")])
	}
	check(os.WriteFile(path, []byte(`{"keys":[`+strings.Join(members, ",")+`]}`), 0o600))
}

// watched returns a file with the keys, and its source.
func watched(t *testing.T, keys ...*authz.SigningKey) (string, *authz.LiveKeys) {
	path := filepath.Join(t.TempDir(), "keys.json")
	writeKeys(path, keys...)
	return path, must(authz.WatchKeys(t.Context(), path, quiet))
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// expect verifies a message that issuer signed with key a minute ago, so that an unknown key is final.
func expect(t *testing.T, verifier *authz.Verifier, issuer string, key *authz.SigningKey, want verdict.Reason) {
	t.Helper()
	signer := must(authz.NewSigner(issuer, key, authz.WithClock(func() time.Time { return time.Now().Add(-time.Minute) })))
	if _, err := verifier.Verify(t.Context(), must(signer.Sign("orders", newOrder(t)))); verdict.ReasonOf(err) != want {
		t.Errorf("got %v, want the reason %q", err, want)
	}
}

// A bubble fails if a goroutine is left in it, so these tests also show that a source ends with its context.

func TestWatchedFileIsFollowedThroughASwappedLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, next := t.TempDir(), newKey()
		mount := func(version string, key *authz.SigningKey) {
			writeKeys(filepath.Join(dir, version), key)
			check(os.Symlink(version, filepath.Join(dir, "new")))
			check(os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, "keys")))
		}
		mount("1", edKey)
		verifier := must(authz.NewVerifier("orders", authz.Trust("checkout", must(authz.WatchKeys(t.Context(), filepath.Join(dir, "keys"), quiet)))))
		expect(t, verifier, "checkout", edKey, "")
		mount("2", next)
		pass(5 * time.Second)
		expect(t, verifier, "checkout", next, "")
		expect(t, verifier, "checkout", edKey, verdict.RevokedKey)
	})
}

func TestDamagedFileKeepsTheLastKeysUntilTheyAreTooOld(t *testing.T) {
	for _, content := range []string{"", `{"keys":[]}`, `{"kty":"oct","k":"c2hvcnQ"}`, string(privatePEM(edPrivate))} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "keys.json")
			writeKeys(path, edKey)
			live := must(authz.WatchKeys(t.Context(), path, quiet, authz.WithMaxKeyAge(time.Minute)))
			verifier, handler := must(authz.NewVerifier("orders", authz.Trust("checkout", live))), must(authz.KeysHandler(live))
			check(os.WriteFile(path, []byte(content), 0o600))
			pass(59 * time.Second)
			expect(t, verifier, "checkout", edKey, "")
			pass(time.Second)
			expect(t, verifier, "checkout", edKey, verdict.KeysUnavailable)
			if got := request(handler, "GET").Code; got != http.StatusServiceUnavailable {
				t.Errorf("keys that are too old were served with the status %d", got)
			}
			writeKeys(path, edKey)
			pass(time.Second)
			expect(t, verifier, "checkout", edKey, "")
		})
	}
}

func TestKeyThatComesToBeSharedSignsOnlyForItsFirstIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixed, shop, mail := newKey(), newKey(), newKey()
		mailPath, mailKeys := watched(t, mail)
		_, shopKeys := watched(t, shop)
		trust := []authz.VerifierOption{authz.Trust("fixed", fixed.Public()), authz.Trust("shop", shopKeys), authz.Trust("mail", mailKeys)}
		verifier := must(authz.NewVerifier("orders", trust...))
		writeKeys(mailPath, mail, shop, fixed)
		pass(time.Minute)
		for issuer, key := range map[string]*authz.SigningKey{"fixed": fixed, "shop": shop} {
			expect(t, verifier, "mail", key, verdict.UnknownKey)
			expect(t, verifier, issuer, key, "")
		}
		expect(t, verifier, "mail", mail, "")
		_, err := authz.NewVerifier("orders", trust...)
		wantError(t, err, "share a key")
	})
}

func TestSourceThatHasEndedVouchesForNoKey(t *testing.T) {
	for _, byClose := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			path, _ := watched(t, edKey)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			live := must(authz.WatchKeys(ctx, path))
			verifier := must(authz.NewVerifier("orders", authz.Trust("checkout", live)))
			if byClose {
				check(live.Close())
			} else {
				cancel()
			}
			expect(t, verifier, "checkout", edKey, verdict.KeysUnavailable)
			check(live.Close())
		})
	}
}

func TestKeyErrorsNameTheFileOrVariableAndNoKey(t *testing.T) {
	dir, secret := t.TempDir(), string(privatePEM(edPrivate))
	private, public := filepath.Join(dir, "a.key"), filepath.Join(dir, "a.json")
	check(os.WriteFile(private, []byte(secret), 0o600))
	writeKeys(public, edKey)
	t.Setenv("PRIVATE", strings.ReplaceAll(secret, "\n", `\n`))
	t.Setenv("PUBLIC", string(publicPEM(edPublic)))

	for _, keys := range []*authz.KeySet{
		must(authz.KeysFromFile(public)), must(authz.KeysFromEnv("PUBLIC")),
		must(authz.SigningKeyFromFile(private)).Public(), must(authz.SigningKeyFromEnv("PRIVATE")).Public(),
	} {
		if !slices.Equal(keys.IDs(), edKey.Public().IDs()) {
			t.Errorf("got %v", keys.IDs())
		}
	}
	for want, err := range map[string]error{
		private + ": PEM block 1 is a private key":   errorOf(authz.KeysFromFile(private)),
		"WatchKeys: " + private + ": PEM block 1 is": errorOf(authz.WatchKeys(t.Context(), private)),
		public + ": there are only public keys":      errorOf(authz.SigningKeyFromFile(public)),
		dir + ": this is not a regular file":         errorOf(authz.WatchKeys(t.Context(), dir)),
		public + "x: no such file":                   errorOf(authz.KeysFromFile(public + "x")),
		"$PRIVATE: PEM block 1 is a private key":     errorOf(authz.KeysFromEnv("PRIVATE")),
		"$NO_SUCH_KEYS is not set":                   errorOf(authz.KeysFromEnv("NO_SUCH_KEYS")),
		"not its value":                              errorOf(authz.SigningKeyFromEnv(secret)),
		"not a path":                                 errorOf(authz.SigningKeyFromFile(secret)),
	} {
		wantError(t, err, want)
		if strings.Contains(fmt.Sprint(err), strings.Split(secret, "\n")[1]) {
			t.Errorf("%v holds the key", err)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }
