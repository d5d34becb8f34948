package authz

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
)

const jwksMediaType = "application/jwk-set+json"

// Caller is who made an HTTP request, as the service's own authentication found.
type Caller struct {
	// Subject becomes the originator.
	Subject string
	// Scopes are exactly the scopes that are signed. With none, none are: the signer's default does not apply.
	Scopes []string
}

// CallerMiddleware returns net/http middleware that makes a request's caller the originator of every message that is
// published with the request's context. Put it inside the middleware that authenticates; it authenticates nobody.
//
// If identify returns false the request goes on, but has no originator: signing with its context is an error, even
// with [SignAsSelf], until the handler names one with [OnBehalfOf].
func CallerMiddleware(identify func(*http.Request) (Caller, bool)) (func(http.Handler) http.Handler, error) {
	if identify == nil {
		return nil, errors.New("authz: CallerMiddleware: the function is nil")
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			caller, known := identify(r)
			if !known {
				caller = Caller{}
			}
			if caller.Scopes == nil {
				caller.Scopes = []string{}
			}
			next.ServeHTTP(w, r.WithContext(OnBehalfOf(r.Context(), caller.Subject, caller.Scopes...)))
		})
	}, nil
}

// KeysHandler returns a handler that serves the public keys of the sources as one JWKS, for [FetchKeys]. Give it the
// old keys beside the signer's own: what it stops serving is revoked.
//
// It never serves an HMAC secret. A source that holds one, or two keys with one kid, is an error now; should that come
// about later, or a source's keys be too old, the handler answers 503 and consumers keep the keys that they have.
func KeysHandler(source KeySource, more ...KeySource) (http.Handler, error) {
	sources := append([]KeySource{source}, more...)
	if slices.ContainsFunc(sources, isMissing) {
		return nil, errors.New("authz: KeysHandler: a source is nil or has no keys")
	}
	if _, err := publicSet(sources); err != nil && !errors.Is(err, errKeysUnread) {
		return nil, fmt.Errorf("authz: KeysHandler: %w", err)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A copy in a cache would hide a new key, and put a revocation off.
		w.Header().Set("Cache-Control", "no-store")
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "only GET and HEAD are allowed", http.StatusMethodNotAllowed)
			return
		}
		body, err := publicSet(sources)
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", jwksMediaType)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = w.Write(body) // The client has gone.
	}), nil
}

var errKeysUnread = errors.New("the keys could not be read")

func publicSet(sources []KeySource) ([]byte, error) {
	all := &KeySet{byID: map[string]*key{}}
	for _, source := range sources {
		if live, ok := source.(*LiveKeys); ok {
			source = live.Keys()
		}
		keys := source.current()
		if len(keys) == 0 {
			return nil, errKeysUnread
		}
		for _, k := range keys {
			if !all.add(k) {
				return nil, errors.New("two different keys have the same kid")
			}
		}
		all.revoked = append(all.revoked, source.last().revoked...)
	}
	if len(all.keys) > maxKeys {
		return nil, fmt.Errorf("there are %d keys, and consumers accept %d", len(all.keys), maxKeys)
	}
	return encodeJWKS(all.keys, slices.DeleteFunc(all.revoked, (*key).isSecret))
}
