// Package engine owns a delivery from its arrival to the decision on it, and is the only owner of a lease.
//
// The checks are a chain of stages, which end in [Claims.Run] and the handler. A stage that stops a message returns a
// [decide.Stop] as an error, and [Engine.Process] sees to the rest. What a stop means is for package decide to say.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/hold"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/order"
	"github.com/millguard/millguard/internal/outage"
	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/internal/seal"
	"github.com/millguard/millguard/internal/sigmemo"
	"github.com/millguard/millguard/verdict"
)

// Config has the fields of middleware.SettleConfig, which documents them.
type Config struct {
	Name                                           string
	Store                                          backend.Provider
	LetterRetention                                time.Duration
	SubjectFields                                  []string
	Keys                                           *seal.Keys
	UntrustedLetters, BlockedLetters, HeldMessages int
	UntrustedBytes, BlockedBytes, HeldBytes        int64
	LetterBudget                                   int64
	PoisonPublisher                                message.Publisher
	PoisonTopic                                    string
	InsecureDiscard, InsecureLogErrorText          bool
	InsecureObserve                                []verdict.Check
	MaxAttempts                                    int
	FirstBackoff, MaxBackoff, MaxRetryAge          time.Duration
	Logger                                         *slog.Logger
	Observers                                      []verdict.Observer
	Clock                                          func() time.Time

	// Claims is the chain's de-duplication, if it has any, and Types holds the rules that its message types add.
	Claims *Claims
	Types  letter.Rules

	// The rest is a whole guard's. Concurrency and MaxInFlight are its limits, and Skew is 0 unless it reads dates.
	Concurrency, MaxInFlight int
	Skew                     time.Duration
	NonBlocking              bool
	Inbox                    *Inbox
	Breaker                  *Breaker
	// Layout is nil in a chain that is put together by hand, which reads JSON, and Coded says that subjects must be read through it.
	Layout *payload.Layout
	Coded  bool
	// KeepsGroups makes a transport's FIFO group the key of its messages.
	KeepsGroups bool
	// Amenders verifies amendments, and is nil for a guard that takes none.
	Amenders *authz.Verifier
}

// Inbox has the settings of millguard.WithInbox.
type Inbox struct {
	Key       func(*message.Message) string
	MaxBehind int
}

// Breaker has those of millguard.WithCircuitBreaker.
type Breaker struct {
	Counts   func(error) bool
	Failures int
}

// Engine settles one guard's deliveries. It is safe for concurrent use.
type Engine struct {
	Config
	// Flow is nil for a guard with no store, and Poller unless it has claims and keeps its letters there.
	Flow   *flow.Watch
	Poller *hold.Poller

	retries decide.Retries
	custody *letter.Custody
	outages *outage.Log
	// letters is the store that keeps them, and is nil where they have another home. memory is nil where there is no Settle stage.
	letters backend.Backend
	memory  *memory
	passed  order.Passed
	spared  atomic.Pointer[time.Time]
	// signatures is nil unless messages are checked twice as a rule.
	signatures *sigmemo.Memo
	// advised is for what is logged once.
	advised, outerSeen sync.Once
	*modes
}

// New returns an engine, or an error that names every setting that is wrong.
func New(cfg Config) (*Engine, error) {
	faults := []error{
		backend.CheckGuardName(cfg.Name),
		defaults.Set("LetterRetention", &cfg.LetterRetention, defaults.LetterRetention),
		defaults.Set("UntrustedLetters", &cfg.UntrustedLetters, defaults.UntrustedLetters),
		defaults.Set("UntrustedBytes", &cfg.UntrustedBytes, defaults.UntrustedBytes),
		defaults.Set("BlockedLetters", &cfg.BlockedLetters, defaults.BlockedLetters),
		defaults.Set("BlockedBytes", &cfg.BlockedBytes, defaults.BlockedBytes),
		defaults.Set("HeldMessages", &cfg.HeldMessages, defaults.HeldMessages),
		defaults.Set("HeldBytes", &cfg.HeldBytes, defaults.HeldBytes),
		defaults.Set("LetterBudget", &cfg.LetterBudget, 0),
		defaults.Set("MaxAttempts", &cfg.MaxAttempts, defaults.MaxAttempts),
		defaults.Set("FirstBackoff", &cfg.FirstBackoff, defaults.FirstBackoff),
		defaults.Set("MaxBackoff", &cfg.MaxBackoff, max(defaults.MaxBackoff, cfg.FirstBackoff)),
		defaults.Set("MaxRetryAge", &cfg.MaxRetryAge, defaults.MaxRetryAge),
	}
	if cfg.MaxBackoff < cfg.FirstBackoff {
		faults = append(faults, fmt.Errorf("MaxBackoff (%s) is below FirstBackoff (%s)", cfg.MaxBackoff, cfg.FirstBackoff))
	}
	if cfg.Claims != nil && cfg.Claims.Name != cfg.Name {
		faults = append(faults, errors.New("the Deduplicator has another Name"))
	}
	cfg.Observers = slices.Clone(cfg.Observers)
	e := bare(cfg)
	var err error
	e.custody, err = letter.NewCustody(cfg.Name, cfg.rules(), cfg.Keys)
	if err == nil && cfg.Store != nil {
		e.custody.Quotas = letter.Quotas{
			UntrustedLetters: cfg.UntrustedLetters, UntrustedBytes: cfg.UntrustedBytes, HeldMessages: cfg.HeldMessages, HeldBytes: cfg.HeldBytes,
			LetterBudget: cfg.LetterBudget, BlockedLetters: cfg.BlockedLetters, BlockedBytes: cfg.BlockedBytes,
		}
	}
	if err == nil && cfg.Coded {
		e.custody.Read = cfg.Layout.Subjects
	}
	e.memory = newMemory(cfg.MaxRetryAge + cfg.MaxBackoff)
	if err := errors.Join(append(faults, e.chooseObserved(), e.checkHome(), err)...); err != nil {
		return nil, err
	}
	e.watchStore()
	return e, nil
}

// watchStore adds the parts that read the store by themselves.
func (e *Engine) watchStore() {
	store := e.letters
	if e.Claims != nil && store == nil {
		store = e.Claims.Store
	}
	if store == nil {
		return
	}
	e.Flow = flow.NewWatch(flow.Settings{
		Store: store, Guard: e.Name, Logger: e.Logger, Now: e.Clock, Skew: e.Skew, Failures: cmp.Or(e.Breaker, &Breaker{}).Failures,
	})
	if e.outages.Stops = e.Flow.Stops; e.letters == nil || e.Claims == nil {
		return
	}
	e.Poller = &hold.Poller{
		Store: store, Custody: e.custody, Outages: e.outages, Flow: e.Flow, Logger: e.Logger, Backoff: e.retries.Backoff,
		Hide: e.Claims.Lease, Limit: e.Concurrency, NonBlocking: e.NonBlocking,
	}
	if e.Inbox != nil {
		e.signatures = new(sigmemo.Memo)
		e.Poller.Inbox.MaxReady, e.Poller.Inbox.MaxBehind = e.MaxInFlight, cmp.Or(e.Inbox.MaxBehind, defaults.InboxBacklog)
	}
	if e.NonBlocking && !store.Durable() {
		e.Logger.Warn("millguard: the store is not durable, and has the only copy of a message that is held and acked", "guard", e.Name)
	}
}

// bare, with no settings, is the engine of stages that have no Settle stage: it reports nothing and limits no attempts.
func bare(cfg Config) *Engine {
	if cfg.Logger = cmp.Or(cfg.Logger, slog.Default()); cfg.Clock == nil {
		cfg.Clock = time.Now
	}
	pauses := backoff.Policy{First: cmp.Or(cfg.FirstBackoff, defaults.FirstBackoff), Max: cmp.Or(cfg.MaxBackoff, defaults.MaxBackoff)}
	return &Engine{
		Config: cfg, retries: decide.Retries{MaxAttempts: cfg.MaxAttempts, MaxAge: cfg.MaxRetryAge, Backoff: pauses},
		custody: &letter.Custody{}, outages: &outage.Log{Now: cfg.Clock},
		modes: &modes{enforcedClaims: cfg.Claims, rate: enforcing, order: enforcing, deduplicate: (*claim).enforce, takeTurn: (*claim).enterTurn},
	}
}

// rules says what the guard keeps in the store.
func (cfg Config) rules() letter.Rules {
	rules := cfg.Types
	rules.SubjectFields, rules.LetterRetention, rules.Coded = cfg.SubjectFields, cfg.LetterRetention, cfg.Coded
	if x := cfg.Claims; x != nil {
		rules.ClaimRetention = x.Retention
		for _, limit := range x.Limits {
			rules.RatePeriod = max(rules.RatePeriod, limit.Period)
		}
		if x.Order != nil {
			rules.OrderRetention = x.Order.Retention
		}
	}
	return rules
}

// register records the guard's rules in its store, before any message data goes there.
func (d *Delivery) register(p patience) error {
	e, store := d.e, d.e.letters
	if store == nil && e.enforcedClaims != nil {
		store = e.enforcedClaims.Store
	}
	if store == nil || e.custody.Registered() {
		return nil
	}
	return d.retryStore(p, func(ctx context.Context) error { return e.custody.Register(ctx, store) })
}
