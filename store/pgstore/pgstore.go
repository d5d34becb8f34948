// Package pgstore keeps claims, dead letters, held messages, sequences and rate limits in PostgreSQL.
//
// A handler that writes through [TxFrom] has its writes, the record that the
// message is done, its outputs and the advance of its sequence committed together or not at all.
//
// The store is trusted like a signing key, so give it a role that publishers do not have.
package pgstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millguard/millguard/internal/backend"
)

// Store is a store in PostgreSQL. It is safe for concurrent use.
type Store struct {
	handle
	s *store
}

type handle = backend.Handle

type store struct {
	settings
	connections
	// prefix is the quoted schema and a dot.
	prefix string
	// boundsIdle says that the server ends idle transactions by a setting of its own.
	boundsIdle bool
	// serializable says that handlers' transactions are.
	serializable bool
	// weighs says that the schema counts what letters cost.
	weighs bool
	// hasLanes says that it keeps held messages in lanes.
	hasLanes bool
	// readsText says that pgx's mode has results sent as text.
	readsText bool
	// unprepared has its own connections prepare no statement, since those do not get through every pooler.
	unprepared bool

	closed      atomic.Bool
	stopCleanup func()
}

// New returns a store in pool's database, and creates or upgrades its tables if they need it. It fails if the server
// does not answer, a pooler in front of it is in a mode that cannot work, or a later release has migrated the tables. It
// warns if the server is read-only, can forget a commit, or lets a frozen worker keep its locks for long.
//
// Handlers' transactions come from pool, but never take its last connection. For that one and for its own calls the
// store opens a few more with the same settings; see [WithConnections]. Call [Store.Close] after the router has stopped.
func New(ctx context.Context, pool *pgxpool.Pool, opts ...Option) (*Store, error) {
	return open(ctx, opts, func(s *store) (connections, error) { return s.fromPool(ctx, pool) })
}

// NewFromDB is [New] for a program on database/sql, whose handlers get their transaction from sqlstore.TxFrom. db must have
// pgx's driver, from github.com/jackc/pgx/v5/stdlib. The tables are the same, so both kinds of worker can share them.
//
// The store keeps up to four of db's connections for its own calls; see [WithConnections].
func NewFromDB(ctx context.Context, db *sql.DB, opts ...Option) (*Store, error) {
	return open(ctx, opts, func(s *store) (connections, error) { return s.fromDB(db) })
}

func open(ctx context.Context, opts []Option, connect func(*store) (connections, error)) (*Store, error) {
	s, err := configure(opts)
	if err == nil {
		s.connections, err = connect(s)
	}
	if err == nil {
		err = s.start(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	return &Store{backend.NewHandle(s), s}, nil
}

// Close stops the clean-up and closes the store's own connections. It leaves the pool that the store was given open.
func (s *Store) Close() {
	if !s.s.closed.Swap(true) {
		s.s.stopCleanup()
		s.s.close()
	}
}

func configure(opts []Option) (*store, error) {
	s := &store{settings: settings{
		schema: "millguard", timeout: 10 * time.Second, cleanupEvery: time.Minute, migrates: true, logger: slog.Default(),
	}}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		if err := opt(&s.settings); err != nil {
			return nil, err
		}
	}
	s.prefix = pgx.Identifier{s.schema}.Sanitize() + "."
	return s, nil
}

func (s *store) start(ctx context.Context) (err error) {
	if err = s.checkPooler(ctx); err == nil {
		err = s.inspect(ctx)
	}
	if err == nil {
		err = s.migrate(ctx)
	}
	if err == nil {
		err = s.startExtended(ctx)
	}
	if err != nil {
		s.close()
		return err
	}
	s.startCleanup(ctx)
	return nil
}

func (*store) Durable() bool { return true }
