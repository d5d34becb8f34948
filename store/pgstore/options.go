package pgstore

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

// Option configures a Store.
type Option func(*settings) error

// settings is apart from the store, so that Option does not put the store's methods into the API.
type settings struct {
	schema                string
	timeout, cleanupEvery time.Duration
	idle                  time.Duration
	ownConnections        int32
	isolation             pgx.TxIsoLevel
	migrates              bool
	logger                *slog.Logger
}

// WithSchema sets the schema that holds the store's tables. The default is "millguard". The name is taken exactly as
// it is, with its case. Stores in different schemas share nothing.
func WithSchema(name string) Option {
	return func(s *settings) error {
		// Postgres would cut a longer name short, and reads the last two kinds as other schemas in a search path.
		if name == "" || len(name) > 63 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) ||
			strings.HasPrefix(name, "pg_") || name == "$user" {
			return fmt.Errorf("WithSchema: %q must be 1 to 63 bytes of printable text, and neither start with pg_ nor be $user", name)
		}
		s.schema = name
		return nil
	}
}

// WithoutMigrations makes [New] fail with [ErrNotMigrated] where it would have created or upgraded the tables. Run
// [Migrate] first.
func WithoutMigrations() Option {
	return func(s *settings) error {
		s.migrates = false
		return nil
	}
}

// WithConnections sets how many connections the store may open for its own calls, beside those of the pool that it
// is given. The default is 4. Each call holds one for a single round trip. The store opens one more, for a handler's
// transaction, when that pool is down to its last connection. [NewFromDB] takes them all out of its pool, and by default
// fewer if that is small.
func WithConnections(n int) Option {
	return func(s *settings) error {
		if n < 1 || n > math.MaxInt32 {
			return fmt.Errorf("WithConnections: the number must be from 1 to %d, not %d", math.MaxInt32, n)
		}
		s.ownConnections = int32(n)
		return nil
	}
}

// WithIsolation sets the isolation level of handlers' transactions. The default is the database's.
func WithIsolation(level pgx.TxIsoLevel) Option {
	return func(s *settings) error {
		if level != pgx.ReadCommitted && level != pgx.RepeatableRead && level != pgx.Serializable {
			return fmt.Errorf("WithIsolation: %q is not pgx.ReadCommitted, pgx.RepeatableRead or pgx.Serializable", level)
		}
		s.isolation = level
		return nil
	}
}

// WithIdleTransactionTimeout sets how long a handler's transaction may be idle before the server ends it, and so how
// long a worker that freezes keeps its locks. It replaces the server's idle_in_transaction_session_timeout in those
// transactions alone. A handler that pauses for longer between two statements fails, and uses an attempt.
//
// The default is the server's setting or, if it has none, a second more than the handler has left.
func WithIdleTransactionTimeout(timeout time.Duration) Option {
	return func(s *settings) error {
		if timeout < time.Millisecond || timeout > longestIdle {
			return fmt.Errorf("WithIdleTransactionTimeout: the timeout must be from 1ms to 24 days, not %s", timeout)
		}
		s.idle = timeout
		return nil
	}
}

// WithTimeout bounds each of the store's calls, and the commit of a handler's transaction. The default is 10 seconds.
func WithTimeout(timeout time.Duration) Option {
	return func(s *settings) error {
		if timeout <= 0 {
			return fmt.Errorf("WithTimeout: the timeout must be positive, not %s", timeout)
		}
		s.timeout = timeout
		return nil
	}
}

// WithCleanupInterval sets how often the store deletes rows that have expired. The default is a minute. With 0 it
// never does, and something else must call the schema's clean_up function. An expired row is in no answer either way.
func WithCleanupInterval(interval time.Duration) Option {
	return func(s *settings) error {
		if interval < 0 {
			return fmt.Errorf("WithCleanupInterval: the interval must not be negative, and is %s", interval)
		}
		s.cleanupEvery = interval
		return nil
	}
}

// WithLogger sets where warnings about the server's settings and failed clean-ups go. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		s.logger = logger
		return nil
	}
}
