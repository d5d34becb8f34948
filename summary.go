package millguard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/schema"
)

// summary returns the settings by which operators compare a guard's workers: those that decide what becomes of a message.
// It has no secret, and cannot see into a function.
func (c *config) summary(e *engine.Engine) map[string]string {
	all := map[string]string{}
	set := func(name string, on bool, format string, args ...any) {
		if on {
			all[name] = letter.ClipTo(fmt.Sprintf(format, args...), 1000)
		}
	}
	enforced, observed := c.checks()
	x, rules := e.Claims, c.order()
	set("checks", true, "%s", strings.Join(enforced, ", "))
	set("observed", len(observed) > 0, "%s", strings.Join(observed, ", "))
	set("irreversible", c.irreversible, "yes")
	set("bounds", true, "%d bytes, with %d entries of %d bytes and a token of %d", cmp.Or(c.bounds.PayloadBytes, bounds.Payload),
		cmp.Or(c.bounds.MetadataEntries, bounds.MetadataEntries), cmp.Or(c.bounds.MetadataBytes, bounds.MetadataBytes), cmp.Or(c.bounds.TokenBytes, bounds.Token))
	set("codec", c.codec != nil, "%T", c.codec)
	set("freshness", c.dated(), "%s, with a skew of %s", cmp.Or(c.window, wire.DefaultWindow), c.skew())
	set("schema", c.schema != nil, "%s", digestOf(c.schema))
	set("policies", len(c.policies) > 0, "%d", len(c.policies))
	for name, own := range c.types {
		set("type "+name, true, "schema %s, %d policies, freshness %s", digestOf(own.schema), len(own.policies), cmp.Or(own.window, c.window, wire.DefaultWindow))
	}
	set("unknown types", c.typing.IgnoreUnknown, "ignored")
	if c.signed() {
		for issuer, grants := range c.token.Verifier.Grants() {
			set("issuer "+issuer, true, "%s", cmp.Or(strings.Join(slices.Sorted(slices.Values(grants)), ", "), "no grants"))
		}
	}
	if e.Amenders != nil {
		set("amenders", true, "%s", strings.Join(slices.Sorted(maps.Keys(e.Amenders.Grants())), ", "))
	}
	set("ID", len(x.ID) > 0, "%s", x.ID)
	set("copies", x.ByValue, "compared by value")
	set("attempts", true, "%d of up to %s, %s to %s apart", e.MaxAttempts, c.timeout, e.FirstBackoff, e.MaxBackoff)
	set("retry age", true, "%s", e.MaxRetryAge)
	set("lease", true, "%s", x.Lease)
	set("retention", true, "claims %s, letters %s", x.Retention, e.LetterRetention)
	set("quotas", true, "untrusted %d and %d bytes, blocked %d and %d, held %d and %d, a budget of %d",
		e.UntrustedLetters, e.UntrustedBytes, e.BlockedLetters, e.BlockedBytes, e.HeldMessages, e.HeldBytes, e.LetterBudget)
	set("rate limits", len(x.Limits) > 0, "%+v", x.Limits)
	if rules != nil {
		set("order", true, "%+v", rules.Decide())
	}
	set("non-blocking retries", e.NonBlocking, "yes")
	set("inbox", e.Inbox != nil, "yes")
	set("inbox key", e.Inbox != nil && e.Inbox.Key != nil, "yes")
	if e.Breaker != nil {
		set("circuit breaker", true, "after %d failures", e.Breaker.Failures)
	}
	set("replay", true, "%s", c.replayMode())
	set("encryption", e.Keys != nil, "yes")
	set("subject fields", len(c.subjectFields) > 0, "%s", strings.Join(c.subjectFields, ", "))
	return all
}

func digestOf(s *schema.Schema) string {
	if s == nil {
		return "none"
	}
	return hidden.Of(s)
}
