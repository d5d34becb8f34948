package millguard

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/verdict"
)

// WithStore de-duplicates in store, and keeps rejected messages there as dead letters. While the store is down,
// messages wait.
func WithStore(store Store) Option {
	return func(c *config) error {
		if _, err := backend.Of(store); err != nil {
			return fmt.Errorf("WithStore: %w", err)
		}
		if c.store != nil {
			return errors.New("WithStore is given twice")
		}
		c.store = store
		return nil
	}
}

// InsecureShareAcrossHandlers lets one guard with a store serve several of a router's handlers, which is right only if
// they are parallel workers of one job: a message that one has done is a duplicate to the others. Without it, the
// messages of a second handler are refused and not acked.
func InsecureShareAcrossHandlers() Option {
	return func(c *config) error {
		c.shared = true
		return nil
	}
}

// WithPoisonTopic publishes rejected messages to a topic, for a guard that has no store. Each is as it arrived, with
// the metadata of Watermill's PoisonQueue; reason_poisoned starts with the reason code. pub should not sign.
func WithPoisonTopic(pub message.Publisher, topic string) Option {
	return func(c *config) error {
		if pub == nil || topic == "" {
			return errors.New("WithPoisonTopic needs a publisher and a topic")
		}
		c.settle.PoisonPublisher, c.settle.PoisonTopic = pub, topic
		return nil
	}
}

// InsecureDiscardRejected logs rejected messages and drops them, those whose attempts ran out included.
func InsecureDiscardRejected() Option {
	return func(c *config) error {
		c.settle.InsecureDiscard = true
		return nil
	}
}

// WithLetterRetention sets how long dead letters are kept. The default is 14 days.
func WithLetterRetention(retention time.Duration) Option {
	return func(c *config) error { return positive("WithLetterRetention", &c.settle.LetterRetention, retention) }
}

// WithUntrustedQuota bounds the dead letters of messages that failed the byte bounds or the token, which anyone who
// can publish can make. Past it they are counted and dropped. It also covers the unsigned metadata of a signed message
// beyond 1 KiB, whose letter is then kept without that. The default is 10,000 letters and 64 MiB, indexes included.
func WithUntrustedQuota(letters int, bytes int64) Option {
	return func(c *config) error {
		return errors.Join(
			positive("WithUntrustedQuota's letters", &c.settle.UntrustedLetters, letters),
			positive("WithUntrustedQuota's bytes", &c.settle.UntrustedBytes, bytes),
		)
	}
}

// WithBlockedQuota bounds the dead letters of messages whose key is blocked or revoked. Their signatures are right, but a
// thief can send them too, so past it they are counted and dropped. The default is 100,000 letters and 512 MiB.
func WithBlockedQuota(letters int, bytes int64) Option {
	return func(c *config) error {
		return errors.Join(
			positive("WithBlockedQuota's letters", &c.settle.BlockedLetters, letters),
			positive("WithBlockedQuota's bytes", &c.settle.BlockedBytes, bytes),
		)
	}
}

// WithLetterBudget bounds the bytes that the store spends on the letters that are under neither of those quotas. They
// are never dropped: once the budget is spent, a message that would be rejected waits unacked, and the alarm fires, until
// letters are drained, discarded or expire. The default is no budget. With or without one, the same happens to a guard
// with over 4 MiB of such letters while Redis is past three quarters of its maxmemory.
func WithLetterBudget(bytes int64) Option {
	return func(c *config) error { return positive("WithLetterBudget", &c.settle.LetterBudget, bytes) }
}

// WithClaimRetention sets how long a settled message's copies are duplicates. The default is 15 days. It must cover
// the freshness window, the clock skew and the retries.
func WithClaimRetention(retention time.Duration) Option {
	return func(c *config) error { return positive("WithClaimRetention", &c.dedup.Retention, retention) }
}

// WithLease sets how long a dead or stalled worker keeps a message from the others, from 100 milliseconds up. The
// default is 30 seconds. The lease is renewed while the handler runs, so it need not cover the handler's time.
func WithLease(lease time.Duration) Option {
	return func(c *config) error { return positive("WithLease", &c.dedup.Lease, lease) }
}

// WithMaxAttempts sets how often the handler may fail, time out or die on one message before that becomes a dead
// letter. The default is 10.
func WithMaxAttempts(attempts int) Option {
	return func(c *config) error { return positive("WithMaxAttempts", &c.settle.MaxAttempts, attempts) }
}

// WithBackoff sets the wait after a first failure, which doubles up to longest. The default is a second, up to a
// minute. Jitter takes up to a quarter off each wait.
func WithBackoff(first, longest time.Duration) Option {
	return func(c *config) error {
		if first > longest {
			return fmt.Errorf("WithBackoff: the first wait (%s) is over the longest (%s)", first, longest)
		}
		return errors.Join(
			positive("WithBackoff's first wait", &c.settle.FirstBackoff, first),
			positive("WithBackoff's longest wait", &c.settle.MaxBackoff, longest),
		)
	}
}

// WithMaxRetryAge ends the retries that use no attempt: [verdict.Later], a policy that cannot answer, a key that
// cannot be fetched. The message becomes a dead letter this long after it was first seen. The default is an hour.
func WithMaxRetryAge(age time.Duration) Option {
	return func(c *config) error { return positive("WithMaxRetryAge", &c.settle.MaxRetryAge, age) }
}

// WithTimeout sets the deadline on the handler's context, and on the policies'. The default is 5 minutes.
func WithTimeout(timeout time.Duration) Option {
	return func(c *config) error { return positive("WithTimeout", &c.timeout, timeout) }
}

// WithConcurrency bounds how many messages this guard checks or handles at once. The default is 64.
func WithConcurrency(limit int) Option {
	return func(c *config) error { return positive("WithConcurrency", &c.concurrency, limit) }
}

// WithMaxInFlight bounds how many unacked messages [Guard.Subscriber] takes from the transport, those that wait for a
// slot or a backoff included. The default is four times the concurrency.
func WithMaxInFlight(limit int) Option {
	return func(c *config) error { return positive("WithMaxInFlight", &c.maxInFlight, limit) }
}

// WithShutdownTimeout sets how long [Guard.Subscriber] keeps the transport open at shutdown, for messages in flight to
// be recorded and acked. The default is 15 seconds. The router's CloseTimeout must cover it and the
// transport's own closing.
func WithShutdownTimeout(timeout time.Duration) Option {
	return func(c *config) error { return positive("WithShutdownTimeout", &c.drain, timeout) }
}

// WithLogger sets where outcomes are logged. The default is [slog.Default]. Done is logged at the debug level.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		c.settle.Logger = logger
		return nil
	}
}

// InsecureLogErrorText logs the text of the handler's and the policies' errors, which may quote the payload. Without
// it the log has their type, and the text goes to the observer and into the dead letter.
func InsecureLogErrorText() Option {
	return func(c *config) error {
		c.settle.InsecureLogErrorText = true
		return nil
	}
}

// WithObserver offers every outcome to observer, after any that was added before.
func WithObserver(observer verdict.Observer) Option {
	return func(c *config) error {
		if observer == nil {
			return errors.New("WithObserver: the observer is nil")
		}
		c.settle.Observers = append(c.settle.Observers, observer)
		return nil
	}
}

// WithClock replaces [time.Now] for freshness and the retry age. It is for tests.
func WithClock(now func() time.Time) Option {
	return func(c *config) error {
		if now == nil {
			return errors.New("WithClock: the function is nil")
		}
		c.settle.Clock = now
		return nil
	}
}
