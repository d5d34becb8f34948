package authz_test

import (
	"strings"
	"testing"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/verdict"
)

func TestAVerifierTakesSeveralAudiencesAndPatternsOnlyWhenTold(t *testing.T) {
	key := newKey()
	signer, trust := must(authz.NewSigner("checkout", key)), authz.Trust("checkout", key.Public())
	more := authz.WithAudiences("refunds", "eu-*.paid.>", "audit.#")
	literal, patterns := must(authz.NewVerifier("orders.*", trust, more)), must(authz.NewVerifier("orders.*", trust, more, authz.WithAudiencePatterns()))
	for topic, want := range map[string][2]bool{
		"refunds": {true, true}, "orders.*": {true, true}, "orders.placed": {false, true}, "eu-1.paid.a.b": {false, true},
		"audit": {false, true}, "audit.a.b": {false, true},
		"orders": {}, "orders.": {}, "orders.a.b": {}, "ordersXplaced": {}, "my.orders.placed": {}, "refunds\n": {}, "eu-1.paid": {}, "audits": {},
	} {
		for i, v := range []*authz.Verifier{literal, patterns} {
			_, err := v.Verify(t.Context(), must(signer.Sign(topic, newOrder(t))))
			if (err == nil) != want[i] || err != nil && (verdict.ReasonOf(err) != verdict.WrongAudience || strings.Contains(err.Error(), "WithAudiencePatterns") != (i == 0)) {
				t.Errorf("%q, verifier %d: %v", topic, i, err)
			}
		}
	}
	for _, opt := range []authz.VerifierOption{authz.WithAudiences(), authz.WithAudiences(" "), authz.WithAudiences("a.#.b"), authz.WithAudiences("a>")} {
		if _, err := authz.NewVerifier("orders", trust, opt, authz.WithAudiencePatterns()); err == nil {
			t.Error("a wrong audience is accepted")
		}
	}
}
