package authz

import (
	"slices"

	"github.com/millguard/millguard/internal/hidden"
)

// A verifier tells health checks and operators of its keys, and a token tells a block which key it has.
type (
	issuersOfVerifier = hidden.Value[hidden.Issuers]
	keyOfToken        = hidden.Value[hidden.SigningKey]
)

func (v *Verifier) issuerKeys() map[string]hidden.IssuerKeys {
	all := make(map[string]hidden.IssuerKeys, len(v.issuers))
	for name, issuer := range v.issuers {
		keys := hidden.IssuerKeys{IDs: issuer.keys.last().IDs()}
		if live, is := issuer.keys.(*LiveKeys); is {
			live.mu.Lock()
			keys.Stale, keys.Unusable = live.failing, live.Keys() == nil
			live.mu.Unlock()
		}
		all[name] = keys
	}
	return all
}

type tokenKey Token

func (t *tokenKey) IDs() []string {
	ids := []string{t.keyID}
	if t.keys == nil {
		return ids
	}
	keys := t.keys.current()
	if set := t.keys.last(); set != nil {
		keys = slices.Concat(keys, set.revoked, set.dropped)
	}
	for _, k := range keys {
		if k.id != t.keyID && k.sameAs(t.key) {
			ids = append(ids, k.id)
		}
	}
	return ids
}
