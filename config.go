package millguard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/order"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/middleware"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// kind is what a guard asks of every message, or of those of one type.
type kind struct {
	schema        *schema.Schema
	decodes       []decoding
	handler       *typedHandler
	policies      []authz.Policy
	window        time.Duration
	subjectFields []string
	replayCheck   replayCheck
	replayType    reflect.Type
	// validated says that the codec's own rules take the schema's place.
	validated bool
}

func (k kind) parses() bool { return k.schema != nil || len(k.decodings()) > 0 || k.validated }

func (k kind) validates() bool { return k.schema != nil || k.validated }

// config is what the options have asked for.
type config struct {
	kind
	types map[string]kind
	// typed says that the last option was one that a type can have.
	typed bool

	settle    engine.Config
	bounds    middleware.BoundsConfig
	token     middleware.TokenConfig
	freshness middleware.FreshnessConfig
	typing    middleware.TypesConfig
	dedup     middleware.DeduplicatorConfig

	codec codec.Codec
	// optionalDate says that the date's source is an envelope's, for which a token's dates can stand in.
	optionalDate bool
	handlerName  string
	warnings     []string

	replayUnchecked bool
	alarm           deadletter.AlarmConfig
	amenders        []authz.VerifierOption

	store        Store
	concurrency  int
	maxInFlight  int
	timeout      time.Duration
	drain        time.Duration
	irreversible bool
	shared       bool
	standing     bool
	// sole is set with the stages, unless the guard may serve several handlers.
	sole *soleHandler
}

func newConfig(name string) *config {
	return &config{
		settle: engine.Config{
			Name: name, MaxAttempts: defaults.MaxAttempts, MaxBackoff: defaults.MaxBackoff, MaxRetryAge: defaults.MaxRetryAge,
		},
		types:       map[string]kind{},
		dedup:       middleware.DeduplicatorConfig{Name: name},
		concurrency: defaults.Concurrency,
		timeout:     defaults.Timeout,
		drain:       defaults.Drain,
	}
}

func (c *config) signed() bool { return c.token.Verifier != nil }

func (c *config) dated() bool { return c.signed() || c.ownDate() }

// some reports whether the guard or any of its types has something.
func (c *config) some(has func(kind) bool) bool {
	return has(c.kind) || slices.ContainsFunc(slices.Collect(maps.Values(c.types)), has)
}

// every reports whether the guard has something, or else each of its types.
func (c *config) every(has func(kind) bool) bool {
	lacks := func(k kind) bool { return !has(k) }
	return has(c.kind) || (len(c.types) > 0 && !slices.ContainsFunc(slices.Collect(maps.Values(c.types)), lacks))
}

// order returns nil for a guard that keeps none, and for a policy that the Deduplicator will refuse.
func (c *config) order() *order.Rules {
	if c.dedup.Order == nil {
		return nil
	}
	rules, _ := order.Of(c.dedup.Order)
	return rules
}

// longestHold returns the longest timeout of a held message, or 0 if the guard holds none.
func (c *config) longestHold() (longest time.Duration) {
	if rules := c.order(); rules != nil {
		longest = rules.GapTimeout
	}
	for _, limit := range c.dedup.RateLimits {
		if !limit.Reject {
			longest = max(longest, cmp.Or(limit.MaxWait, defaults.RateWait))
		}
	}
	return longest
}

// inFlight leaves room for messages that are waiting out a backoff, which hold no slot.
func (c *config) inFlight() int { return cmp.Or(c.maxInFlight, 4*c.concurrency) }

func (c *config) skew() time.Duration {
	if c.freshness.ClockSkew == 0 && c.signed() {
		// A stage takes zero for its default.
		return max(c.token.Verifier.ClockSkew(), time.Nanosecond)
	}
	return cmp.Or(c.freshness.ClockSkew, wire.DefaultSkew)
}

// validate refuses options that contradict each other, or that would silently do nothing.
func (c *config) validate() error {
	faults := []error{backend.CheckGuardName(c.settle.Name)}
	refuse := func(wrong bool, why string) {
		if wrong {
			faults = append(faults, errors.New(why))
		}
	}
	stored, poison, discard := c.store != nil, c.settle.PoisonPublisher != nil, c.settle.InsecureDiscard
	checked := c.some(func(k kind) bool { return k.replayCheck != nil })
	refuse(!stored && !poison && !discard, "rejected messages need a home: add WithStore, WithPoisonTopic or InsecureDiscardRejected")
	refuse(stored && poison, "WithPoisonTopic cannot go with WithStore: a message requeued from that topic would be a duplicate, and be lost")
	refuse(poison && discard, "WithPoisonTopic cannot go with InsecureDiscardRejected")
	refuse(!stored && (len(c.dedup.ID) > 0 || c.dedup.ByValue), "WithID and CompareByValue need WithStore")
	refuse(!stored && (c.dedup.IDField != "" || c.dedup.Lease != 0 || c.dedup.Retention != 0),
		"WithIDField, WithLease and WithClaimRetention need WithStore")
	refuse((!stored || discard) && (c.settle.LetterRetention != 0 || c.settle.UntrustedLetters != 0 || c.alarm.Notify != nil || checked || c.replayUnchecked),
		"WithLetterRetention, WithUntrustedQuota, WithAlarm and the replay options need a store that keeps dead letters")
	refuse((!stored || discard) && c.settle.LetterBudget != 0, "WithLetterBudget needs a store that keeps dead letters")
	refuse((!stored || discard || !c.signed()) && c.settle.BlockedLetters != 0, "WithBlockedQuota needs WithVerifier, and a store that keeps dead letters")
	refuse(len(c.amenders) > 0 && (!stored || discard || !c.verified() || c.observes(verdict.CheckDeduplication)),
		"WithAmender needs WithVerifier and a store that keeps dead letters, with the token and de-duplication enforced")
	refuse(!stored && (c.settle.Keys != nil || c.some(func(k kind) bool { return len(k.subjectFields) > 0 })),
		"WithEncryption and WithSubjectFields need WithStore")
	refuse(c.replayCheck != nil && c.replayUnchecked, "WithReplayCheck cannot go with InsecureReplayUnchecked")
	refuse(!c.signed() && c.some(func(k kind) bool { return len(k.policies) > 0 }), "WithPolicy needs WithVerifier: without one there is no originator")
	refuse(!c.signed() && len(c.token.InsecureUnsignedKeys) > 0, "InsecureAllowUnsignedMetadata needs WithVerifier")
	refuse(c.verified() && c.dedup.IDField != "", "WithIDField cannot go with WithVerifier: the ID is the signed one, unless WithID names another")
	refuse(len(c.dedup.ID) > 0 && c.dedup.IDField != "", "WithID cannot go with WithIDField")
	refuse(c.freshness.Date != codec.Source{} && c.freshness.TimestampField != "", "WithDate cannot go with WithTimestampField")
	refuse(c.verified() && c.freshness.TimestampField != "", "WithTimestampField cannot go with WithVerifier: the dates are the signed ones")
	refuse(!c.dated() && (c.some(func(k kind) bool { return k.window != 0 }) || c.freshness.ClockSkew != 0 || c.freshness.UseEnqueueTime),
		"WithFreshness, WithClockSkew and WithEnqueueTime need a date: add WithVerifier or WithDate")
	refuse(c.inFlight() < c.concurrency, "WithMaxInFlight must be at least the concurrency")
	refuse(len(c.types) == 0 && (c.typePlaces() > 0 || c.typing.IgnoreUnknown),
		"WithTypeFrom, WithTypeMetadata, WithTypeField and IgnoreUnknownTypes need WithType")
	refuse(c.typePlaces() > 1, "WithTypeMetadata cannot go with WithTypeField, nor either with WithTypeFrom")
	refuse(len(c.types) > 0 && c.isUnsigned(c.typeSource()), "the metadata entry that names the type must be signed, and is one that is allowed unsigned")
	refuse(slices.ContainsFunc(c.dedup.ID, c.isUnsigned) || c.isUnsigned(c.freshness.Date) ||
		c.order() != nil && (c.readsUnsigned(c.order().Key) || c.readsUnsigned(c.order().Seq)),
		"a metadata entry with the ID, the date or the order must be signed, and is one that is allowed unsigned")
	refuse(c.some(hasHandler) && !c.every(hasHandler), "WithHandler is needed for each type, or for the guard")
	refuse(!stored && (c.dedup.Order != nil || len(c.dedup.RateLimits) > 0), "WithOrder and WithRateLimit need WithStore")
	refuse(!c.signed() && len(c.dedup.RateLimits) > 0, "WithRateLimit needs WithVerifier: without one there is no sender")
	refuse(!c.signed() && c.order() != nil && c.order().Key == nil, "WithOrder needs WithVerifier, or a policy with ordering.ByFields or ordering.By")
	refuse(discard && c.longestHold() > 0, "a guard that holds messages cannot go with InsecureDiscardRejected")
	refuse(c.longestHold() == 0 && !c.settle.NonBlocking && c.settle.HeldMessages != 0,
		"WithHeldQuota needs an order or a rate limit that holds messages, or non-blocking retries")
	faults = append(faults, c.layOut(), c.checkObserved(), c.checkFlow())
	if stored {
		faults = append(faults, c.checkRetention())
	}
	if c.irreversible {
		faults = append(faults, c.checkIrreversible()...)
	}
	return errors.Join(faults...)
}

func hasHandler(k kind) bool { return k.handler != nil }

// isUnsigned reports whether a source is a metadata entry that a verified message may have unsigned.
func (c *config) isUnsigned(source codec.Source) bool {
	spec, err := locate.Of(source)
	return err == nil && c.readsUnsigned(spec)
}

func (c *config) readsUnsigned(spec *locate.Spec) bool {
	return c.signed() && spec != nil && spec.Key != "" && slices.Contains(append(wire.UnsignedKeys(), c.token.InsecureUnsignedKeys...), spec.Key)
}

// checkRetention makes sure that a claim outlasts every copy that could still be let in or be retrying.
func (c *config) checkRetention() error {
	perAttempt := c.timeout + c.settle.MaxBackoff + cmp.Or(c.dedup.Lease, lease.DefaultDuration)
	needed := c.settle.MaxRetryAge.Seconds() + float64(c.settle.MaxAttempts)*perAttempt.Seconds()
	longest := c.longestHold()
	if c.settle.NonBlocking {
		longest = max(longest, time.Duration(min(needed, defaults.Longest.Seconds())*float64(time.Second)))
	}
	if c.dated() {
		window := cmp.Or(c.window, wire.DefaultWindow)
		for _, own := range c.types {
			window = max(window, own.window)
		}
		needed += (window + 2*c.skew()).Seconds()
	}
	tooShort := func(option string, retention time.Duration) error {
		return fmt.Errorf("%s: %s is shorter than the window, the clock skew and the retries together (%s)",
			option, retention, time.Duration(min(needed, 2*defaults.Longest.Seconds())*float64(time.Second)))
	}
	if retention := cmp.Or(c.dedup.Retention, lease.DefaultRetention); retention.Seconds() < needed {
		return tooShort("WithClaimRetention", retention)
	}
	// An older message that outlasted its key's record would run after a newer one.
	if rules := c.order(); rules != nil && (rules.Latest || rules.StartAnywhere) && rules.Retention.Seconds() < needed {
		return tooShort("ordering.WithRetention", rules.Retention)
	}
	if kept := min(cmp.Or(c.dedup.Retention, lease.DefaultRetention), cmp.Or(c.settle.LetterRetention, defaults.LetterRetention)); kept/2 < longest {
		return fmt.Errorf("a message may be held for %s, so WithLetterRetention and WithClaimRetention must be twice that, and one is %s", longest, kept)
	}
	return nil
}

func (c *config) checkIrreversible() []error {
	var faults []error
	need := func(met bool, what string) {
		if !met {
			faults = append(faults, errors.New("an Irreversible guard needs "+what))
		}
	}
	forEach := ""
	if len(c.types) > 0 {
		forEach = ", for the guard or for each of its types"
	}
	need(c.every(kind.validates), "WithSchema"+forEach+", or a codec with rules of its own")
	need(c.signed(), "WithVerifier")
	need(c.every(func(k kind) bool { return len(k.policies) > 0 }), "WithPolicy"+forEach)
	need(len(c.settle.InsecureObserve) == 0, "every check enforced: remove InsecureObserve")
	need(!c.settle.InsecureDiscard, "its dead letters: remove InsecureDiscardRejected")
	store, err := backend.Of(c.store)
	need(err == nil && store.Durable(), "WithStore, with a store that outlives the process")
	if c.signed() {
		grants := c.token.Verifier.Grants()
		for _, issuer := range slices.Sorted(maps.Keys(grants)) {
			need(len(grants[issuer]) > 0, fmt.Sprintf("grants for every issuer, and authz.Trust gives %q none", issuer))
		}
	}
	return faults
}
