package authz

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

	"github.com/millguard/millguard/internal/defaults"
)

const (
	defaultMaxKeyAge = 24 * time.Hour
	warnEvery        = time.Minute
)

// LiveKeys is a [KeySource] that keeps reading an issuer's keys, from a URL ([FetchKeys]) or a file ([WatchKeys]). It
// is safe for concurrent use, and several verifiers may share it.
//
// Every reading replaces the keys as a whole, so a key that was removed is revoked by the next one, and its
// tokens are revoked_key. A key that
// [ParseKeys] would refuse is left out with a warning, and the rest take effect. A reading that fails, or finds an
// empty or broken set, is logged and changes nothing: the last good keys work until they are 24 hours old. After that,
// after a JWKS whose keys are all unusable, and once the source is closed, tokens get a *[verdict.Deferral].
//
// A token with an unknown key brings the next reading forward, and is deferred until one has succeeded that began
// after its iat plus the clock skew. Only then is it an unknown_key. Since anyone can write such tokens, the waiting
// that they may cause is limited to a tenth of the time; past that they are rejected on the last reading.
type LiveKeys struct {
	origin
	sourceSettings

	state atomic.Pointer[reading]
	life  context.Context
	stop  context.CancelFunc
	wake  chan struct{}
	done  chan struct{}

	mu sync.Mutex
	// began is when the latest reading began. Until it ends, running is open.
	began   time.Time
	running chan struct{}
	failing bool
	waiting allowance
}

// origin is where a source's keys come from.
type origin struct {
	// name is safe to log.
	name string
	// gap is the least time between two readings.
	gap time.Duration
	// read is given the keys that are in use.
	read func(context.Context, []*key) (*KeySet, error)
}

// reading is the last good set, and when reading it began.
type reading struct {
	keys  *KeySet
	began time.Time
}

type sourceSettings struct {
	refresh, maxAge time.Duration
	logger          *slog.Logger
	startEmpty      bool
}

// SourceOption is a setting of both [FetchKeys] and [WatchKeys].
type SourceOption func(*sourceSettings) error

// WithRefresh sets how often the keys are read, and so how soon a removed key is revoked. For a URL the default is a
// minute and the least 10 seconds; for a file they are 5 seconds and 1.
func WithRefresh(interval time.Duration) SourceOption {
	return func(s *sourceSettings) error { return setDuration("WithRefresh", &s.refresh, interval) }
}

// WithMaxKeyAge sets how long the last good keys work while no reading succeeds, and so the longest that an outage
// can put a revocation off. The default is 24 hours, and the least is twice the refresh interval.
func WithMaxKeyAge(age time.Duration) SourceOption {
	return func(s *sourceSettings) error { return setDuration("WithMaxKeyAge", &s.maxAge, age) }
}

// WithLogger sets where a source reports failed readings and changed keys. The default is [slog.Default].
func WithLogger(logger *slog.Logger) SourceOption {
	return func(s *sourceSettings) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		s.logger = logger
		return nil
	}
}

// StartWithoutKeys makes a failure of the first reading a warning, not an error, for a consumer that must start while
// its issuer is down. The issuer's tokens are deferred until a reading succeeds.
func StartWithoutKeys() SourceOption {
	return func(s *sourceSettings) error {
		s.startEmpty = true
		return nil
	}
}

func setDuration(option string, target *time.Duration, value time.Duration) error {
	if value <= 0 || value > defaults.Longest {
		return fmt.Errorf("%s: %s is not more than zero and at most ten years", option, value)
	}
	*target = value
	return nil
}

// follow reads the keys once, and then in the background.
func follow(ctx context.Context, from origin, settings sourceSettings) (*LiveKeys, error) {
	settings.maxAge, settings.logger = cmp.Or(settings.maxAge, defaultMaxKeyAge), cmp.Or(settings.logger, slog.Default())
	switch {
	case settings.refresh < from.gap:
		return nil, fmt.Errorf("WithRefresh: %s is less than %s", settings.refresh, from.gap)
	case settings.maxAge < 2*settings.refresh:
		return nil, fmt.Errorf("WithMaxKeyAge: %s is less than twice the refresh interval of %s", settings.maxAge, settings.refresh)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	l := &LiveKeys{origin: from, sourceSettings: settings, wake: make(chan struct{}, 1), done: make(chan struct{})}
	l.life, l.stop = context.WithCancel(ctx)
	l.began, l.running = time.Now(), make(chan struct{})
	if err := l.update(); err != nil {
		if !settings.startEmpty {
			l.stop()
			return nil, fmt.Errorf("%s: %w", from.name, err)
		}
		l.warn(err)
	}
	go l.run()
	return l, nil
}

// run does every later reading, so that none depends on a message's context, and two never overlap.
func (l *LiveKeys) run() {
	defer close(l.done)
	var warned time.Time
	for {
		l.mu.Lock()
		due := l.began.Add(l.refresh)
		if l.failing {
			due = l.began.Add(l.gap)
		}
		l.mu.Unlock()
		select {
		case <-l.life.Done():
			return
		case <-l.wake:
		case <-time.After(time.Until(due)):
			l.mu.Lock()
			l.request(time.Now())
			l.mu.Unlock()
			continue
		}
		if err := l.update(); err == nil {
			warned = time.Time{}
		} else if l.life.Err() == nil && (time.Since(warned) >= warnEvery || errors.Is(err, errWithdrawn)) {
			warned = time.Now()
			l.warn(err)
		}
	}
}

// request begins a reading, unless one is running or the last was too recent. The caller holds mu.
func (l *LiveKeys) request(now time.Time) {
	if l.running == nil && now.Sub(l.began) >= l.gap {
		l.began, l.running = now, make(chan struct{})
		l.wake <- struct{}{}
	}
}

// arrivals orders the keys of all sources by when they were first read.
var arrivals atomic.Uint64

// update carries out the reading that has begun.
func (l *LiveKeys) update() error {
	last, before, added := l.state.Load(), l.current(), 0
	set, err := l.read(l.life, before)
	if set != nil && last != nil {
		set.succeed(last.keys)
	}
	for _, k := range set.current() {
		if i := slices.IndexFunc(before, k.sameAs); i >= 0 {
			k.arrival = before[i].arrival
		} else {
			k.arrival = arrivals.Add(1)
			added++
		}
	}

	l.mu.Lock()
	recovered := l.failing
	if l.failing = err != nil; !l.failing {
		l.state.Store(&reading{keys: set, began: l.began})
	} else if errors.Is(err, errWithdrawn) {
		l.state.Store(nil)
	}
	if l.failing || added > 0 {
		// Tokens had good cause to wait.
		l.waiting = allowance{}
	}
	close(l.running)
	l.running = nil
	l.mu.Unlock()

	if err == nil && (last == nil || !slices.Equal(last.keys.skipped, set.skipped)) {
		for _, k := range set.skipped {
			l.logger.Warn("millguard: a key is left out, and its tokens are refused", "source", l.name, "kid", fmt.Sprintf("%.64s", k.id), "why", k.why)
		}
	}
	if err == nil && (recovered || before != nil && (added > 0 || len(before) != len(set.keys))) {
		l.logger.Info("millguard: keys were read anew", "source", l.name, "keys", len(set.keys), "new", added)
	}
	return err
}

func (l *LiveKeys) warn(err error) {
	attrs := []any{"source", l.name, "error", err}
	if last := l.state.Load(); last != nil {
		attrs = append(attrs, "last_keys_work_until", last.began.Add(l.maxAge))
	}
	l.logger.Warn("millguard: keys could not be read", attrs...)
}

// usable returns the last good reading, or nil if it may no longer be relied on.
func (l *LiveKeys) usable(now time.Time) *reading {
	if last := l.state.Load(); last != nil && l.life.Err() == nil && now.Sub(last.began) < l.maxAge {
		return last
	}
	return nil
}

func (l *LiveKeys) current() []*key { return l.last().current() }

func (l *LiveKeys) last() *KeySet {
	if last := l.state.Load(); last != nil {
		return last.keys
	}
	return nil
}

// Keys returns the keys that verify tokens just now, or nil if none do. It suits a readiness check.
func (l *LiveKeys) Keys() *KeySet {
	if last := l.usable(time.Now()); last != nil {
		return last.keys
	}
	return nil
}

// Close stops the readings and waits for one that is running. It always returns nil.
func (l *LiveKeys) Close() error {
	if l != nil && l.stop != nil {
		l.stop()
		<-l.done
	}
	return nil
}
