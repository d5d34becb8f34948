package authz

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/MicahParks/jwkset"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// JWKS returns the public keys as a JWK Set, each with its kid, alg and use. A set that holds an HMAC secret has no
// public form, and gives an error.
func (s *KeySet) JWKS() ([]byte, error) {
	encoded, err := encodeJWKS(s.current(), nil)
	if err != nil {
		return nil, fmt.Errorf("authz: JWKS: %w", err)
	}
	return encoded, nil
}

func encodeJWKS(keys, revoked []*key) ([]byte, error) {
	if len(keys) == 0 {
		return nil, errors.New("there are no keys")
	}
	var all []jwkset.JWKMarshal
	for _, k := range slices.Concat(keys, revoked) {
		if k.isSecret() {
			return nil, errors.New("an HMAC secret has no public part: whoever has it can sign")
		}
		jwk, err := toJWK(k, k.public)
		if err != nil {
			return nil, err
		}
		all = append(all, jwk)
	}
	return indented(struct {
		Keys    []jwkset.JWKMarshal `json:"keys"`
		Revoked []jwkset.JWKMarshal `json:"mg_revoked,omitempty"`
	}{all[:len(keys)], all[len(keys):]})
}

// toJWK states material, which is k's public key, private key or secret.
func toJWK(k *key, material any) (jwkset.JWKMarshal, error) {
	jwk, err := jwkset.NewJWKFromKey(material, jwkset.JWKOptions{
		Marshal:  jwkset.JWKMarshalOptions{Private: true},
		Metadata: jwkset.JWKMetadataOptions{KID: k.id, ALG: jwkset.ALG(k.alg), USE: jwkset.UseSig},
		Validate: jwkset.JWKValidateOptions{SkipAll: true},
	})
	if err != nil {
		return jwkset.JWKMarshal{}, errors.New("the key cannot be written as a JWK")
	}
	return jwk.Marshal(), nil
}

func indented(value any) ([]byte, error) {
	encoded, err := json.Marshal(value, jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.WithIndent("  "))
	return append(encoded, '\n'), err
}

// InsecureExport returns the private key, unencrypted, in a form that [ParseSigningKey] reads: PKCS #8 PEM, or a JWK
// for an HMAC secret and for a key whose kid is not its thumbprint. A key from [SigningKeyFromCryptoSigner] gives
// an error.
func (k *SigningKey) InsecureExport() ([]byte, error) {
	if k == nil || k.export == nil {
		return nil, errors.New("authz: InsecureExport: the private key is not in this process")
	}
	encoded, err := k.export()
	if err != nil {
		return nil, fmt.Errorf("authz: InsecureExport: %w", err)
	}
	return encoded, nil
}

func encodePrivate(public *key, private any) ([]byte, error) {
	if public.isSecret() || public.id != b64.EncodeToString(public.identity[:]) {
		jwk, err := toJWK(public, private)
		if err != nil {
			return nil, err
		}
		return indented(jwk)
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, errors.New("the key cannot be written as PKCS #8")
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}
