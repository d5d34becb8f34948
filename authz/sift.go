package authz

import (
	"crypto"
	"errors"
	"fmt"
	"slices"
)

// errWithdrawn marks a JWKS that names keys, of which none can be used. Unlike an empty or broken one, it says that the
// earlier keys are no longer the issuer's.
var errWithdrawn = errors.New("no key in the set is usable, and those read before are revoked")

// skippedKey is a key that a live source left out.
type skippedKey struct{ id, why string }

// siftKeys is parseKeys for a live source. It leaves a bad key out, as RFC 7517 section 5 asks, since to refuse the set
// would keep revoked keys alive. Of two keys with one ID it keeps the one in before, or else the first. If published is
// set then strangers can read data, so it can hold no secret.
func siftKeys(data []byte, before []*key, published bool) (*KeySet, error) {
	entries, err := readEntries(data, "verify")
	if err != nil {
		return nil, err
	}
	set := &KeySet{byID: make(map[string]*key, len(entries)), revoked: revokedIn(data)}
	set.revoked = slices.DeleteFunc(set.revoked, func(k *key) bool { return published && k.isSecret() })
	keys, faults := make([]*key, len(entries)), make([]error, len(entries))
	var exposed []*key
	for i, entry := range entries {
		keys[i], faults[i] = entry.verifyingKey()
		if faults[i] == nil && published && keys[i].isSecret() {
			keys[i], faults[i] = nil, fmt.Errorf("%s is an HMAC secret, with which whoever can fetch it can sign", entry.place)
		}
		if k := entry.publicPart(); k != nil {
			exposed = append(exposed, k)
		}
	}
	inUse := map[string]*key{}
	for i, k := range keys {
		switch {
		case k == nil:
		case slices.ContainsFunc(exposed, k.sameAs):
			faults[i] = fmt.Errorf("%s has its private key beside it, so others can sign with it", entries[i].place)
		case slices.ContainsFunc(before, func(old *key) bool { return old.id == k.id && old.sameAs(k) }):
			inUse[k.id] = k
		}
	}
	var firstFault error
	for i, k := range keys {
		if faults[i] == nil && (inUse[k.id] != nil && !inUse[k.id].sameAs(k) || !set.add(k)) {
			faults[i] = fmt.Errorf("%s has the kid of another, different key", entries[i].place)
		}
		if firstFault == nil {
			firstFault = faults[i]
		}
		if faults[i] != nil && !entries[i].otherUse {
			set.skipped = append(set.skipped, skippedKey{entries[i].id, faults[i].Error()})
		}
	}
	switch {
	case len(set.keys) > 0:
		return set, nil
	case before != nil && slices.ContainsFunc(entries, func(e keyEntry) bool { return e.listed }):
		return nil, fmt.Errorf("%w: %w", errWithdrawn, firstFault)
	}
	return nil, fmt.Errorf("no key is usable: %w", firstFault)
}

// publicPart returns the public key of an entry that is a private one, or nil.
func (e keyEntry) publicPart() *key {
	if !e.private {
		return nil
	}
	material := e.material
	if pair, ok := material.(crypto.Signer); ok {
		material = pair.Public()
	}
	k, _ := newKey(e.id, material) // What is no key has no twin.
	return k
}

// whySkipped returns "" unless the set left out a key with that ID.
func (s *KeySet) whySkipped(id string) string {
	if i := slices.IndexFunc(s.skipped, func(k skippedKey) bool { return k.id == id }); i >= 0 {
		return s.skipped[i].why
	}
	return ""
}
