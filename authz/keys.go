package authz

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Algorithm is a JWS signature algorithm. A key's type decides its algorithm; a token never does.
type Algorithm string

// The algorithms.
const (
	EdDSA Algorithm = "EdDSA" // Ed25519. Choose it unless something rules it out.
	ES256 Algorithm = "ES256" // ECDSA on P-256.
	RS256 Algorithm = "RS256" // RSA of 2048 to 8192 bits.
	HS256 Algorithm = "HS256" // HMAC with a secret of at least 32 bytes. Whoever can verify can also sign.
)

// algorithmNamed reads an alg. RFC 9864 calls EdDSA on its one curve here Ed25519; signers keep to the name that every
// verifier knows.
func algorithmNamed(name string) Algorithm {
	if name == "Ed25519" {
		return EdDSA
	}
	return Algorithm(name)
}

// method returns nil for an algorithm that is not one of the four.
func (a Algorithm) method() jwt.SigningMethod {
	switch a {
	case EdDSA:
		return jwt.SigningMethodEdDSA
	case ES256:
		return jwt.SigningMethodES256
	case RS256:
		return jwt.SigningMethodRS256
	case HS256:
		return jwt.SigningMethodHS256
	}
	return nil
}

// KeySource gives a [Verifier] the keys of one issuer: a [*KeySet] or [*LiveKeys]. Other packages cannot implement it.
type KeySource interface {
	// find returns nil if the key does not exist, and a *verdict.Deferral if that is not known yet. issued is the
	// token's iat, which is not verified.
	find(ctx context.Context, id string, issued time.Time, skew time.Duration) (*key, error)
	// current returns the keys that are known now.
	current() []*key
	// last returns the set that those are from, or nil.
	last() *KeySet
}

// isMissing reports whether source is nil, or does not come from a constructor.
func isMissing(source KeySource) bool {
	if live, ok := source.(*LiveKeys); ok {
		return live == nil || live.life == nil
	}
	return source == nil || len(source.current()) == 0
}

// KeySet holds the keys that verify one issuer's tokens. It is immutable. Printing, logging or encoding it shows no
// key material.
type KeySet struct {
	keys []*key
	byID map[string]*key
	// skipped is empty unless a live source read the set.
	skipped []skippedKey
	// revoked are the keys that it lists as such, and dropped those that its live source has had before.
	revoked, dropped []*key
}

// ParseKeys reads public keys or HMAC secrets from PEM (public keys and certificates, any number), a JWK or a JWKS.
// The text may be UTF-8 or UTF-16 with any line ends, and PEM may have the \n escapes of an environment variable.
//
// A key goes by its kid, or else by its RFC 7638 thumbprint. Of a certificate only the key counts, not the dates, and
// a certificate that issued another one in data is left out. So are the members of a JWKS that are meant for other
// uses or algorithms. A private key, a weak or broken key, two keys with one ID, or no usable key at all is an error.
func ParseKeys(data []byte) (*KeySet, error) {
	set, err := parseKeys(data)
	if err != nil {
		return nil, fmt.Errorf("authz: keys: %w", err)
	}
	return set, nil
}

func parseKeys(data []byte) (*KeySet, error) {
	entries, err := readKeyFile(data, "verify")
	if err != nil {
		return nil, err
	}
	set := &KeySet{byID: make(map[string]*key, len(entries)), revoked: revokedIn(data)}
	for _, entry := range entries {
		k, err := entry.verifyingKey()
		if err != nil {
			return nil, err
		}
		if !set.add(k) {
			return nil, fmt.Errorf("%s has the kid of an earlier, different key", entry.place)
		}
	}
	return set, nil
}

func (e keyEntry) verifyingKey() (*key, error) {
	switch {
	case e.fault != nil:
		return nil, e.fault
	case e.private:
		return nil, e.errPrivate()
	}
	k, err := newKey(e.id, e.material)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.place, err)
	}
	return k, nil
}

func (e keyEntry) errPrivate() error {
	return fmt.Errorf("%s is a private key, which only its signer may hold; give the public key "+
		"(millguard keys public, or openssl pkey -pubout)", e.place)
}

// add is for a set that is being built. It reports false if another key has k's ID.
func (s *KeySet) add(k *key) bool {
	if earlier, taken := s.byID[k.id]; taken {
		return earlier.sameAs(k)
	}
	s.keys, s.byID[k.id] = append(s.keys, k), k
	return true
}

// IDs returns the ID of each key: the kid that a token must name.
func (s *KeySet) IDs() []string {
	var ids []string
	for _, k := range s.current() {
		ids = append(ids, k.id)
	}
	return ids
}

func (s *KeySet) find(_ context.Context, id string, _ time.Time, _ time.Duration) (*key, error) {
	return s.byID[id], nil
}

func (s *KeySet) last() *KeySet { return s }

func (s *KeySet) current() []*key {
	if s == nil {
		return nil
	}
	return s.keys
}

// SigningKey is a private key or an HMAC secret. Printing, logging or encoding it shows no key material.
type SigningKey struct {
	public *key
	// sign and export close over the private key, which puts it out of the reach of reflection.
	sign   func(input string) ([]byte, error)
	export func() ([]byte, error)
}

// ParseSigningKey reads one private key from PEM (PKCS #8, PKCS #1 or SEC 1, not encrypted), a JWK or a JWKS, or an
// HMAC secret from a JWK of type oct. It takes the same text as [ParseKeys], and passes over public keys and
// certificates beside the private key.
func ParseSigningKey(data []byte) (*SigningKey, error) {
	signing, err := parseSigningKey(data)
	if err != nil {
		return nil, fmt.Errorf("authz: signing key: %w", err)
	}
	return signing, nil
}

func parseSigningKey(data []byte) (*SigningKey, error) {
	entries, err := readKeyFile(data, "sign")
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e keyEntry) bool {
		_, secret := e.material.([]byte)
		return !e.private && !secret
	})
	switch len(entries) {
	case 0:
		return nil, errors.New("there are only public keys; signing takes the private key")
	case 1:
		return newSigningKey(entries[0].id, entries[0].material)
	}
	return nil, fmt.Errorf("there are %d private keys; give only the one to sign with", len(entries))
}

// GenerateKey makes a new key; [SigningKey.InsecureExport] saves it. An RSA key has 2048 bits.
func GenerateKey(alg Algorithm) (*SigningKey, error) {
	var private any
	var err error
	switch alg {
	case EdDSA:
		_, private, err = ed25519.GenerateKey(rand.Reader)
	case ES256:
		private, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case RS256:
		private, err = rsa.GenerateKey(rand.Reader, minRSABits)
	case HS256:
		secret := make([]byte, minSecretBytes)
		_, err = rand.Read(secret)
		private = secret
	default:
		err = fmt.Errorf("the algorithm %q is not one of EdDSA, ES256, RS256 and HS256", alg)
	}
	if err != nil {
		return nil, fmt.Errorf("authz: GenerateKey: %w", err)
	}
	return newSigningKey("", private)
}

// Public returns the set that verifies what k signs. For HS256 that set holds the secret itself.
func (k *SigningKey) Public() *KeySet {
	if k == nil || k.public == nil {
		return nil
	}
	return &KeySet{keys: []*key{k.public}, byID: map[string]*key{k.public.id: k.public}}
}
