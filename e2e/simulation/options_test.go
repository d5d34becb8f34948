package simulation_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// settings are a worker's options, in the simulation's own words. A deploy replaces their slices, and never edits one.
type settings struct {
	workers int
	// signed is false for a guard that takes the ID, the date and the order from the payload.
	signed      bool
	trustedKeys []int
	window      time.Duration
	observed    []string

	order          order
	gapTimeout     time.Duration
	orderRetention time.Duration
	rate           rate
	heldQuota      int
	// budget is 0 for none.
	budget int64

	// A guard whose de-duplication is only observed goes without these. keyed gives the inbox a key, if it can have one.
	nonBlocking, inbox, keyed bool
	// breaker is how many failures open it, or 0.
	breaker int

	// types is empty for a guard that has none.
	types         []string
	ignoreUnknown bool
	typeEntry     bool

	outputs, transactions, replayChecked bool
	// coded reads the payload with a codec, and takes the ID from it even under a verifier. byValue compares payloads so.
	coded, byValue bool
	// claimCarries says that the store makes the calls for the rate and the turn with the claim.
	claimCarries bool
	// refusesWhenDone is a policy that refuses an order once it is paid.
	refusesWhenDone bool
	guardedTwice    bool

	attempts, concurrency           int
	lease, retryAge, timeout        time.Duration
	claimRetention, letterRetention time.Duration

	// The broker may offer to delay a redelivery, and may give a worker one message at a time.
	brokerDelays, oneAtATime bool
}

type order string

const (
	unordered     order = ""
	inSequence    order = "InSequence"
	startAnywhere order = "StartAnywhere"
	latestWins    order = "LatestWins"
)

// rate is no limit while messages is 0.
type rate struct {
	messages          int
	period            time.Duration
	perPerson, reject bool
}

const clockSkew = 30 * time.Second

var kinds = []string{"opened", "changed", "closed"}

// words returns the settings that are not zero, each as name=value.
func (s settings) words() []string { return wordsOf("", reflect.ValueOf(s)) }

func wordsOf(name string, value reflect.Value) (words []string) {
	switch {
	case value.IsZero():
	case value.Kind() == reflect.Struct:
		for field, inner := range value.Fields() {
			words = append(words, wordsOf(strings.TrimPrefix(name+"."+field.Name, "."), inner)...)
		}
	case value.Kind() == reflect.Bool:
		words = []string{name}
	case value.Type() == reflect.TypeFor[time.Duration]():
		words = []string{fmt.Sprintf("%s=%s", name, time.Duration(value.Int()))}
	default:
		words = []string{fmt.Sprintf("%s=%v", name, value)}
	}
	return words
}

func (s settings) String() string { return strings.Join(s.words(), " ") }

// changesSince tells how s differs from old.
func (s settings) changesSince(old settings) string {
	text := ""
	for _, word := range old.words() {
		if !slices.Contains(s.words(), word) {
			text += " -" + word
		}
	}
	for _, word := range s.words() {
		if !slices.Contains(old.words(), word) {
			text += " +" + word
		}
	}
	return text
}

func drawSettings(d dice) settings {
	s := settings{
		workers: 2 + d.IntN(3), signed: d.percent(85), trustedKeys: []int{1},
		window: oneOf(d, 5*time.Minute, time.Hour, 6*time.Hour),

		order:      oneOf(d, unordered, inSequence, inSequence, startAnywhere, latestWins, latestWins),
		gapTimeout: oneOf(d, 5*time.Minute, time.Hour, 12*time.Hour), orderRetention: 1000 * day,
		heldQuota: oneOf(d, 2, 1000, 1000, 1000),

		outputs: d.percent(50), transactions: d.percent(40), replayChecked: d.percent(30),
		claimCarries:    d.percent(60),
		refusesWhenDone: d.percent(30), guardedTwice: d.percent(4),

		attempts: oneOf(d, 2, 3, 6), concurrency: oneOf(d, 1, 4, 64),
		lease: oneOf(d, 10*time.Second, 30*time.Second), retryAge: oneOf(d, 2*time.Minute, time.Hour), timeout: time.Minute,
		claimRetention: oneOf(d, 3*day, 15*day), letterRetention: oneOf(d, 3*day, 14*day),

		brokerDelays: d.percent(50), oneAtATime: d.percent(25),
	}
	if s.order == latestWins && d.percent(60) {
		s.orderRetention = day
	}
	if s.signed && d.percent(40) {
		s.rate = rate{1 + d.IntN(4), oneOf(d, time.Minute, time.Hour, 8*time.Hour), d.percent(50), d.percent(50)}
	}
	if d.percent(40) {
		s.types, s.ignoreUnknown = drawTypes(d), d.percent(60)
	}
	if d.percent(15) {
		s.observed = drawObserved(d)
	}
	if d.percent(15) {
		s.budget = oneOf[int64](d, 5000, 20_000)
	}
	if d.percent(50) {
		drawFlow(d, &s)
	}
	s.coded, s.byValue = d.percent(30), d.percent(20)
	return s
}

func drawFlow(d dice, s *settings) {
	s.nonBlocking, s.inbox, s.breaker = d.percent(85), d.percent(60), oneOf(d, 0, 0, 2, 5)
	s.keyed = s.inbox && d.percent(80)
}

func drawTypes(d dice) []string { return oneOf(d, kinds, kinds, kinds[:2], kinds[1:]) }

func drawObserved(d dice) []string {
	return oneOf(d,
		[]string{"bounds", "token", "type", "freshness", "schema", "policy", "deduplication", "rate", "order"},
		[]string{"token"}, []string{"deduplication", "rate", "order"}, []string{"rate", "order"}, []string{"policy"},
		[]string{"freshness", "schema"}, []string{"type"},
	)
}

// changes are what a deploy can do to the options.
var changes = []func(dice, *settings){
	func(dice, *settings) {},
	drawFlow,
	func(_ dice, s *settings) { s.coded, s.byValue = !s.coded, true },
	func(d dice, s *settings) { s.window = oneOf(d, 5*time.Minute, time.Hour, 6*time.Hour) },
	func(d dice, s *settings) { s.attempts = oneOf(d, 2, 3, 6) },
	func(_ dice, s *settings) { s.replayChecked = !s.replayChecked },
	func(d dice, s *settings) { s.types = drawTypes(d) },
	func(_ dice, s *settings) { s.typeEntry = len(s.types) > 0 },
	func(d dice, s *settings) {
		if s.rate.messages > 0 {
			s.rate.messages = 1 + d.IntN(4)
		}
	},
	func(d dice, s *settings) {
		if len(s.observed) == 0 && d.percent(30) {
			s.observed = drawObserved(d)
		} else {
			s.observed = nil
		}
	},
}

var payloadSchema = rig.Must(schema.Compile([]byte(`{"type":"object","properties":{"amount":{"type":"integer","minimum":1}}}`)))

// guardOptions turns a worker's settings into the guard's.
func (wk *worker) guardOptions() []millguard.Option {
	s := wk.settings
	opts := []millguard.Option{
		millguard.WithSchema(payloadSchema), millguard.WithSubjectFields("/person"), millguard.WithFreshness(s.window),
		millguard.WithMaxAttempts(s.attempts), millguard.WithConcurrency(s.concurrency), millguard.WithLease(s.lease),
		millguard.WithMaxRetryAge(s.retryAge), millguard.WithTimeout(s.timeout),
		millguard.WithClaimRetention(s.claimRetention), millguard.WithLetterRetention(s.letterRetention),
	}
	add := func(on bool, more ...millguard.Option) {
		if on {
			opts = append(opts, more...)
		}
	}
	add(s.signed, millguard.WithVerifier(verifierOf(s.trustedKeys)), millguard.WithPolicy(authz.Policy(wk.policy)))
	add(!s.signed && !s.coded, millguard.WithIDField("/id"), millguard.WithTimestampField("/date"))
	add(!s.signed && s.coded, millguard.WithDate(codec.Field("/date")))
	add(s.coded, millguard.WithCodec(reencoding), millguard.WithID(codec.Field("/id")), millguard.WithPayloadType[payload]())
	add(s.amends(), millguard.WithAmender("operator", rig.Must(authz.ParseKeys([]byte(jwk(amendersKey))))))
	add(s.byValue, millguard.CompareByValue())
	add(s.order != unordered, millguard.WithOrder(orderPolicy(s)))
	add(s.rate.messages > 0, millguard.WithRateLimit(rateLimit(s.rate)))
	add(s.holdsRetries(), wk.flowOptions()...)
	add(s.sequenced() || (s.rate.messages > 0 && !s.rate.reject) || s.holdsRetries(), millguard.WithHeldQuota(s.heldQuota, 1<<20))
	add(s.budget > 0, millguard.WithLetterBudget(s.budget))
	add(s.replayChecked, millguard.WithReplayCheck(wk.stillCorrect))
	for _, kind := range s.types {
		add(true, millguard.WithType(kind))
	}
	add(s.ignoreUnknown, millguard.IgnoreUnknownTypes())
	add(s.typeEntry, millguard.WithTypeMetadata("kind"))
	for _, check := range s.observed {
		add(s.signed || !slices.Contains([]string{"token", "policy"}, check), millguard.InsecureObserve(verdict.Check(check)))
	}
	return opts
}

var reencoding = codec.Unmarshal(func(msg *message.Message, into any) error { return json.Unmarshal(msg.Payload, into) })

func (wk *worker) flowOptions() []millguard.Option {
	s, opts := wk.settings, []millguard.Option{millguard.WithNonBlockingRetries()}
	if s.breaker > 0 {
		opts = append(opts, millguard.WithCircuitBreaker(millguard.BreakerFailures(s.breaker)))
	}
	switch {
	case s.inbox && s.keyed && s.order == unordered && (s.rate.messages == 0 || s.rate.reject):
		return append(opts, millguard.WithInbox(millguard.InboxKey(func(msg *message.Message) (person string) {
			wk.locked(func() { person = wk.envelopeOf(msg).person })
			return person
		})))
	case s.inbox:
		return append(opts, millguard.WithInbox())
	}
	return opts
}

func orderPolicy(s settings) *ordering.Policy {
	common := []ordering.Option{ordering.AllowUnordered(), ordering.WithRetention(s.orderRetention)}
	if !s.signed {
		common = append(common, ordering.ByFields("/key", "/seq"))
	}
	if s.order == latestWins {
		return rig.Must(ordering.LatestWins(common...))
	}
	opts := []ordering.SequenceOption{ordering.WithGapTimeout(s.gapTimeout)}
	if s.order == startAnywhere {
		opts = append(opts, ordering.StartAnywhere(time.Minute))
	}
	for _, opt := range common {
		opts = append(opts, opt)
	}
	return rig.Must(ordering.InSequence(opts...))
}

func rateLimit(r rate) ratelimit.Limit {
	limit := ratelimit.Limit{Per: ratelimit.Issuer, Messages: r.messages, Period: r.period, Reject: r.reject}
	if r.perPerson {
		limit.Per = ratelimit.Originator
	}
	return limit
}
