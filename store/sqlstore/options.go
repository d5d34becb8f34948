package sqlstore

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"
)

// Option configures a Store.
type Option func(*settings) error

type settings struct {
	table                 string
	timeout, cleanupEvery time.Duration
	migrates              bool
	allowed               []string
	logger                *slog.Logger
}

var tableName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,47}$`)

// WithTable names the store's table. The default is "millguard". Stores in different tables share nothing.
func WithTable(name string) Option {
	return func(s *settings) error {
		if !tableName.MatchString(name) {
			return fmt.Errorf("WithTable: %q must be 1 to 48 small letters, digits and underscores, and start with a letter", name)
		}
		s.table = name
		return nil
	}
}

// WithoutMigrations makes the store fail with [ErrNotMigrated] where it would have created or upgraded its table.
func WithoutMigrations() Option {
	return func(s *settings) error {
		s.migrates = false
		return nil
	}
}

// InsecureAllowTables lets [NewMySQL] start although these tables have an engine that cannot roll back, such as MyISAM; "*" is
// any but its own. What a handler writes to one of them stays if it then fails, and is written again.
func InsecureAllowTables(names ...string) Option {
	return func(s *settings) error {
		if len(names) == 0 {
			return errors.New("InsecureAllowTables: there is no name")
		}
		s.allowed = append(s.allowed, names...)
		return nil
	}
}

// WithTimeout bounds each of the store's calls, and the commit of a handler's transaction. The default is 10 seconds.
func WithTimeout(timeout time.Duration) Option {
	return func(s *settings) error {
		if timeout <= 0 || timeout > time.Hour {
			return fmt.Errorf("WithTimeout: the timeout must be positive and at most an hour, not %s", timeout)
		}
		s.timeout = timeout
		return nil
	}
}

// WithCleanupInterval sets how often the store deletes rows that have expired. The default is a minute. With 0 it never does,
// and another store on the table must. An expired row is in no answer either way.
func WithCleanupInterval(interval time.Duration) Option {
	return func(s *settings) error {
		if interval < 0 {
			return fmt.Errorf("WithCleanupInterval: the interval must not be negative, and is %s", interval)
		}
		s.cleanupEvery = interval
		return nil
	}
}

// WithLogger sets where warnings about the database's settings and failed clean-ups go. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		s.logger = logger
		return nil
	}
}
