// Package sqlstore keeps claims, dead letters, held messages, sequences and rate limits in one table of MySQL, MariaDB or
// SQLite, through database/sql. It links no driver: you bring the *sql.DB.
//
// A handler that writes through [TxFrom] has its writes, the record that the message is done, its outputs and the advance of
// its sequence committed together or not at all. That also holds on PostgreSQL, with the store of pgstore.NewFromDB.
//
// The store is trusted like a signing key, so keep publishers from its table.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/protocol"
	"github.com/millguard/millguard/internal/sqltx"
)

// Store is a store in MySQL, MariaDB or SQLite. It is safe for concurrent use.
type Store struct {
	handle
	close func()
}

type handle = backend.Handle

// ErrNotMigrated says that the store's table is missing, and that [WithoutMigrations] kept it from being created.
var ErrNotMigrated = errors.New("the store is not migrated")

// NewMySQL returns a store in the database of db, on MySQL or MariaDB, and creates its table if that is missing. It fails if
// any table there has an engine that cannot roll back, and warns if the server is read-only or can forget a commit.
//
// It keeps up to four of db's connections for its own calls. Call [Store.Close] after the router has stopped.
func NewMySQL(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	return open(ctx, db, opts, &mysql{})
}

// NewSQLite returns a store in the file of db, and creates its table if that is missing. The file must be in WAL mode, or
// empty; a pragma that can lose or expose a commit is refused. Several processes on one machine can share it.
//
// SQLite has one writer, so handlers that call [TxFrom] run one at a time. Leases are renewed meanwhile, in a second file
// whose name ends in -leases. The store keeps four of db's connections. Call [Store.Close] after the router has stopped.
func NewSQLite(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	return open(ctx, db, opts, &sqlite{})
}

// Close stops the clean-up and closes the store's own connections. It leaves the *sql.DB open.
func (s *Store) Close() { s.close() }

// database is what differs between the kinds.
type database interface {
	// open fills in the store's table and pools, and refuses a setting that would break a promise.
	open(ctx context.Context, s *store) error
	// hasTable also refuses a table that has been altered so that it would.
	hasTable(ctx context.Context) (bool, error)
	createTable(ctx context.Context) error
	backend.Inspector

	// begin returns a connection in a transaction of the store's own.
	begin(ctx context.Context, writes bool) (*sqltx.Conn, error)
	// headQuery has an expression for the time in microseconds, or 0 for this process's, and a clause that locks a row.
	headQuery() (now, lock string)
	// beginHandler returns a handler's transaction, whose deadline is that of ctx.
	beginHandler(ctx context.Context) (*session, error)
	faultOf(err error) fault
}

type store struct {
	settings
	backend.Backend
	database
	db *sql.DB
	// quoted is the table as statements name it.
	quoted string
	// readers may be the writers. pools has each that is to be closed.
	readers *sqltx.Pool
	pools   []*sqltx.Pool
	line    sqltx.Line
}

func open(ctx context.Context, db *sql.DB, opts []Option, kind database) (*Store, error) {
	s := &store{db: db, database: kind, settings: settings{
		table: "millguard", timeout: 10 * time.Second, cleanupEvery: time.Minute, migrates: true, logger: slog.Default(),
	}}
	renewals, _ := kind.(protocol.Renewals)
	s.Backend = protocol.New(&table{s: s}, renewals)
	closePools := func() {
		for _, pool := range s.pools {
			pool.Close()
		}
	}
	if err := s.start(ctx, opts); err != nil {
		closePools()
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var cleaning sync.WaitGroup
	cleaning.Go(func() {
		for more := s.cleanupEvery > 0; more; more = backoff.Sleep(ctx, s.cleanupEvery) {
			if err := s.cleanUp(ctx); err != nil && ctx.Err() == nil {
				s.logger.WarnContext(ctx, "millguard: expired rows could not be deleted", "table", s.table, "error", err)
			}
		}
	})
	return &Store{backend.NewHandle(s), func() {
		cancel()
		cleaning.Wait()
		closePools()
	}}, nil
}

func (s *store) start(ctx context.Context, opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			return errors.New("an option is nil")
		} else if err := opt(&s.settings); err != nil {
			return err
		}
	}
	if s.db == nil {
		return errors.New("the *sql.DB is nil")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*s.timeout)
	defer cancel()
	if err := s.open(ctx, s); err != nil {
		return err
	}
	if err := s.migrate(ctx); err != nil {
		return err
	}
	findings, err := s.Inspect(ctx)
	for _, finding := range findings {
		if finding.State != backend.Sound {
			s.logger.WarnContext(ctx, "millguard: "+finding.Detail)
		}
	}
	return err
}

func (s *store) newPool(size int, tuning sqltx.Tuning, setup ...string) *sqltx.Pool {
	s.pools = append(s.pools, sqltx.NewPool(s.db, size, tuning, setup...))
	return s.pools[len(s.pools)-1]
}

// versionKey is the row that has the version of all the others.
const versionKey = "v"

// migrate only reads when the table is up to date, so that needs no right to change it. Several workers may run it at once.
func (s *store) migrate(ctx context.Context) error {
	there, err := s.hasTable(ctx)
	switch {
	case err != nil:
		return err
	case !there && !s.migrates:
		return fmt.Errorf("%w: there is no table %q", ErrNotMigrated, s.table)
	case !there:
		if err := s.createTable(ctx); err != nil {
			return fmt.Errorf("cannot create the table %q: %w", s.table, err)
		}
	}
	var version []byte
	current := []byte(strconv.Itoa(protocol.Version))
	for _, writes := range []bool{false, true} {
		if err == nil && version == nil && (!writes || s.migrates) {
			err = (&table{s: s}).Step(ctx, versionKey, writes, func(tx protocol.Tx) error {
				if version, _ = tx.Head(); version == nil && writes {
					version = current
					tx.Put(protocol.Row{Key: versionKey, Value: version, Expires: protocol.Never})
				}
				return nil
			})
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("the table %q cannot be used as a store: %w", s.table, err)
	case version == nil:
		return fmt.Errorf("%w: the table %q has no version", ErrNotMigrated, s.table)
	case string(version) != string(current):
		return fmt.Errorf("a later release of millguard migrated the table %q to version %.8q, and this one knows only %s; upgrade it", s.table, version, current)
	}
	return nil
}

// query runs a statement that only reads, outside any transaction.
func (s *store) query(ctx context.Context, query string, args, targets []any, visit func()) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return s.retry(ctx, func() error {
		c, err := s.readers.Get(ctx)
		if err == nil {
			err = c.Query(ctx, query, args, targets, visit)
			c.Release(err == nil)
		}
		return err
	})
}

func unsoundIf(bad bool, subject, detail string) backend.Finding {
	if bad {
		return backend.Finding{Subject: subject, State: backend.Unsound, Detail: detail}
	}
	return backend.Finding{Subject: subject}
}
