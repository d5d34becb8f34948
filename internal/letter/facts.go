package letter

import (
	"context"
	"fmt"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// Rules is how a guard keeps message data. It is registered before the guard stores any.
type Rules struct {
	Versioned
	SubjectFields   []string      `json:"subject_fields,omitzero"`
	LetterRetention time.Duration `json:"letter_retention_ns"`
	// ClaimRetention is zero for a chain that does not de-duplicate.
	ClaimRetention time.Duration `json:"claim_retention_ns,omitzero"`
	// OrderRetention is zero for a guard that keeps no order, and RatePeriod, the longest, for one with no rate limit.
	OrderRetention time.Duration `json:"order_retention_ns,omitzero"`
	RatePeriod     time.Duration `json:"rate_period_ns,omitzero"`
	// TypeFields are further subject fields, for every message type if any has some. The type is in the metadata entry
	// TypeKey, or else at the JSON Pointer TypeField.
	TypeFields map[string][]string `json:"type_fields,omitzero"`
	TypeKey    string              `json:"type_key,omitzero"`
	TypeField  string              `json:"type_field,omitzero"`
	// Coded says that only the guard itself can find the subject fields: it has a codec, or a function that names the type.
	Coded     bool `json:"coded,omitzero"`
	Encrypted bool `json:"encrypted,omitzero"`
}

// TypeFieldsOf returns a Rules' TypeFields.
func TypeFieldsOf[T any](types map[string]T, fieldsOf func(T) []string) map[string][]string {
	all, some := map[string][]string{}, false
	for name, kind := range types {
		all[name] = append([]string{}, fieldsOf(kind)...)
		some = some || len(all[name]) > 0
	}
	if !some {
		return nil
	}
	return all
}

// What a consumer does with a released letter.
const (
	ReplayChecked   = "checked"
	ReplayUnchecked = "unchecked"
	ReplayRefused   = "refused"
)

// Consumer is what a guard's subscriber says of itself when it starts, and every hour.
type Consumer struct {
	Versioned
	Seen  time.Time `json:"seen"`
	Topic string    `json:"topic"`
	// Checks are enforced, and Observing only reported.
	Checks       []string `json:"checks"`
	Observing    []string `json:"observing,omitzero"`
	Irreversible bool     `json:"irreversible,omitzero"`
	Replay       string   `json:"replay"`
	// Kind is empty if a worker of the first release wrote this, and such a one knows no pause.
	Kind string `json:"kind,omitzero"`
	// OldSeen is the Seen of the last such worker that a newer one has written over, while it may still be running.
	OldSeen time.Time `json:"old_seen,omitzero"`
}

// The kinds of Consumer.
const (
	Subscriber = "subscriber" // It ends its subscription in a stop.
	Runner     = "runner"     // It has none, so it cannot stop deliveries.
)

// AnnounceInterval is how often a consumer announces itself.
const AnnounceInterval = time.Hour

// mayRun reports whether a worker that was last seen then has not yet missed an announcement.
func mayRun(seen, now time.Time) bool { return now.Sub(seen) < AnnounceInterval+10*time.Minute }

// Running reports whether the worker that wrote this may still be there.
func (c *Consumer) Running(now time.Time) bool { return mayRun(c.Seen, now) }

// OldWorker returns when a worker of the first release that may still be there was last seen, or zero.
func (c *Consumer) OldWorker(now time.Time) time.Time {
	seen := c.OldSeen
	if c.Kind == "" {
		seen = c.Seen
	}
	if !mayRun(seen, now) {
		return time.Time{}
	}
	return seen
}

// AnnounceConsumer stores a Consumer that is seen now, and keeps what the last one tells of older workers.
func AnnounceConsumer(ctx context.Context, store backend.Letters, guard string, c Consumer) error {
	stored, err := store.Facts(ctx, guard)
	if err != nil {
		return err
	}
	var last Consumer
	_ = Decode(stored[last.name()], &last) // One that is missing or damaged tells of none.
	c.Seen = time.Now().UTC()
	c.OldSeen = last.OldWorker(c.Seen)
	return SetFact(ctx, store, guard, &c)
}

// Watcher says that an alarm with a callback is watching a guard's letters.
type Watcher struct {
	Versioned
	// Until is when it would have said so again, twice over.
	Until time.Time `json:"until"`
}

// Quotas are a guard's limits on what it stores. They are apart from its Rules, which a worker of the first release
// would write without them.
type Quotas struct {
	Versioned
	UntrustedLetters int   `json:"untrusted_letters"`
	UntrustedBytes   int64 `json:"untrusted_bytes"`
	HeldMessages     int   `json:"held_messages"`
	HeldBytes        int64 `json:"held_bytes"`
	LetterBudget     int64 `json:"letter_budget,omitzero"`
	BlockedLetters   int   `json:"blocked_letters,omitzero"`
	BlockedBytes     int64 `json:"blocked_bytes,omitzero"`
}

// ReadQuotas returns a guard's Quotas, which are zero if no worker has set them.
func ReadQuotas(ctx context.Context, store backend.Letters, guard string) (quotas Quotas, err error) {
	err = readFacts(ctx, store, guard, &quotas)
	return quotas, err
}

type fact interface {
	record
	name() string
}

func (*Rules) name() string    { return "rules" }
func (*Consumer) name() string { return "consumer" }
func (*Watcher) name() string  { return "watcher" }
func (*Quotas) name() string   { return "quotas" }

// SetFact stores a guard's Rules, Quotas, Consumer or Watcher.
func SetFact(ctx context.Context, store backend.Letters, guard string, f fact) error {
	value, err := Encode(f)
	if err != nil {
		return err
	}
	return store.SetFact(ctx, guard, f.name(), value)
}

// Facts is what a store knows of a guard. A part that was never set has version 0.
type Facts struct {
	Rules    Rules
	Consumer Consumer
	Watcher  Watcher
}

// ReadFacts returns what the store knows of a guard.
func ReadFacts(ctx context.Context, store backend.Letters, guard string) (Facts, error) {
	var facts Facts
	err := readFacts(ctx, store, guard, &facts.Rules, &facts.Consumer, &facts.Watcher)
	return facts, err
}

func readFacts(ctx context.Context, store backend.Letters, guard string, into ...fact) error {
	stored, err := store.Facts(ctx, guard)
	if err != nil {
		return err
	}
	for _, f := range into {
		if value, set := stored[f.name()]; set {
			if err := Decode(value, f); err != nil {
				return fmt.Errorf("the %s of guard %s: %w", f.name(), guard, err)
			}
		}
	}
	return nil
}
