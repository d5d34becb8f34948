package authz_test

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

func TestARevokedKeyIsServedAsSuchAndLetsNothingThrough(t *testing.T) {
	old, next := rig.Must(authz.GenerateKey(authz.EdDSA)), rig.Must(authz.GenerateKey(authz.EdDSA))
	secret := rig.Must(authz.GenerateKey(authz.HS256))
	file := fmt.Sprintf(`{"keys":[%s],"mg_revoked":[7,%s,%s]}`, member(next), member(old), rig.Must(secret.InsecureExport()))
	served := httptest.NewRecorder()
	rig.Must(authz.KeysHandler(rig.Must(authz.ParseKeys([]byte(file))))).ServeHTTP(served, httptest.NewRequest("GET", "/", nil))
	rig.Equal(t, "a secret is served", strings.Contains(served.Body.String(), `"oct"`), false)
	keys := rig.Must(authz.ParseKeys(served.Body.Bytes()))
	rig.Equal(t, "the keys", fmt.Sprint(keys.IDs()), fmt.Sprint(next.Public().IDs()))
	verifier := rig.Must(authz.NewVerifier(rig.Topic, authz.Trust(rig.Issuer, keys)))
	reason := func(key *authz.SigningKey, change func(*message.Message)) verdict.Reason {
		msg := rig.Must(rig.Must(authz.NewSigner(rig.Issuer, key)).Sign(rig.Topic, rig.Draft("a", rig.Order)))
		change(msg)
		token, err := verifier.Verify(t.Context(), msg)
		rig.Equal(t, "there is a token", token != nil, err == nil)
		return verdict.ReasonOf(err)
	}
	keep, tamper := func(*message.Message) {}, func(msg *message.Message) { msg.Payload = nil }
	rig.Equal(t, "the reasons", fmt.Sprint([]verdict.Reason{reason(next, keep), reason(old, keep), reason(old, tamper), reason(secret, keep)}), "[ revoked_key tampered unknown_key]")
}
