package authz

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millguard/millguard/internal/textfile"
	"github.com/millguard/millguard/verdict"
)

// A key that is no longer the issuer's lets no token through. It is kept only to tell the issuer's own messages, which may
// still be waiting, from forgeries.

// revokedIn returns the keys that a JWKS lists under mg_revoked. What cannot be read there is left out, since it must not
// keep the rest of the set from taking effect.
func revokedIn(data []byte) (keys []*key) {
	text, _ := textfile.Decode(data)
	var file struct {
		Revoked []jsontext.Value `json:"mg_revoked"`
	}
	_ = json.Unmarshal([]byte(strings.Trim(strings.TrimSpace(string(text)), `"'`)), &file)
	for _, raw := range file.Revoked[max(0, len(file.Revoked)-maxKeys):] {
		if k, err := readJWK("", raw, "verify").verifyingKey(); err == nil {
			keys = append(keys, k)
		}
	}
	return keys
}

// succeed has a live source's new set remember the keys that its last one had, or remembered, and that it lacks.
func (s *KeySet) succeed(last *KeySet) {
	s.dropped = slices.DeleteFunc(slices.Concat(last.dropped, last.revoked, last.keys), func(k *key) bool {
		return s.byID[k.id] != nil || withID(s.revoked, k.id) != nil
	})
	s.dropped = s.dropped[max(0, len(s.dropped)-maxKeys):]
}

func withID(keys []*key, id string) *key {
	if i := slices.IndexFunc(keys, func(k *key) bool { return k.id == id }); i >= 0 {
		return keys[i]
	}
	return nil
}

// findKey is a source's find, and also returns a key that is revoked. One that has merely gone from the set is first waited
// for as a new one is, since the last reading may have come from a replica that lags.
func findKey(ctx context.Context, source KeySource, id string, issued time.Time, skew time.Duration) (k *key, revoked bool, err error) {
	if set := source.last(); set != nil {
		if k = withID(set.revoked, id); k != nil && set.byID[id] == nil {
			return k, true, nil
		}
	}
	k, err = source.find(ctx, id, issued, skew)
	if _, later := errors.AsType[*verdict.Deferral](err); k != nil || later {
		return k, false, err
	}
	if set := source.last(); set != nil {
		if k = withID(slices.Concat(set.revoked, set.dropped), id); k != nil {
			return k, true, nil
		}
	}
	return nil, false, err
}
