package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millguard/millguard/internal/backend"
)

// lookAgain is how often the first in line looks whether someone else has given a connection back to the user's pool.
const lookAgain = 10 * time.Millisecond

// lender is the connections from a pgx pool. For a handler's transaction it never takes the last one of the user's pool, or
// handlers that query the pool in their transactions would wait for each other for ever. It goes by what the pool has free,
// so that holds however many stores, or other users, the pool has.
type lender struct {
	// spare has one connection of the store's own, in place of that last one, and kept has those for its own calls.
	handlers, spare, kept *pgxpool.Pool
	// first and spareTaken each hold a value while it is so; returned wakes the first in line.
	first, spareTaken, returned chan struct{}
	// acquiring counts those that have left the line for handlers, and have no connection yet.
	acquiring atomic.Int32
}

func (s *store) fromPool(ctx context.Context, pool *pgxpool.Pool) (_ connections, err error) {
	if pool == nil {
		return nil, errors.New("the pool is nil")
	}
	side := func(size int32) (*pgxpool.Pool, error) {
		config := pool.Config()
		config.MaxConns, config.MinConns, config.MinIdleConns = size, 0, 0
		// A connection that is being made holds its place in the pool, whether or not its caller still waits.
		if limit := &config.ConnConfig.ConnectTimeout; *limit <= 0 {
			*limit = s.timeout
		}
		if mode := &config.ConnConfig.DefaultQueryExecMode; s.unprepared && *mode != pgx.QueryExecModeSimpleProtocol {
			*mode = pgx.QueryExecModeExec
		}
		return pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	}
	l := &lender{handlers: pool, first: make(chan struct{}, 1), spareTaken: make(chan struct{}, 1), returned: make(chan struct{}, 1)}
	if l.kept, err = side(cmp.Or(s.ownConnections, backend.OwnConnections)); err != nil {
		return nil, err
	}
	if l.spare, err = side(1); err != nil {
		l.kept.Close()
		return nil, err
	}
	return l, nil
}

func (l *lender) own(ctx context.Context) (*loan, error) {
	conn, err := l.kept.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &loan{Conn: conn.Conn(), giveBack: conn.Release}, nil
}

func (l *lender) passing(ctx context.Context) (*loan, error) {
	conn, err := l.spare.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &loan{Conn: conn.Conn(), giveBack: func() {
		conn.Release()
		l.spare.Reset()
	}}, nil
}

func (l *lender) reset() { l.kept.Reset() }

func (l *lender) close() {
	l.kept.Close()
	l.spare.Close()
}

// borrow returns backend.ErrNoConnection once it has waited as backend.InLine allows, and if the server has no room for another.
func (l *lender) borrow(ctx context.Context) (*loan, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	asked := time.Now()
	waiting, cancel := backend.InLine(ctx)
	defer cancel()
	for {
		spare, err := l.queue(waiting)
		if err != nil {
			if ctx.Err() == nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
				err = backend.ErrNoConnection
			}
			return nil, err
		}
		var conn *pgxpool.Conn
		queued := time.Since(asked)
		if spare {
			conn, err = l.spare.Acquire(ctx)
		} else {
			conn, err = l.handlers.Acquire(waiting)
			l.acquiring.Add(-1)
		}
		if err == nil && (spare || l.free(0) > 0) { // Another may have taken one meanwhile.
			return &loan{Conn: conn.Conn(), queued: queued, giveBack: func() { l.giveBack(conn, spare) }}, nil
		}
		l.giveBack(conn, spare)
		switch {
		case sqlState(err) == stateTooMany, err != nil && !spare && waiting.Err() != nil && ctx.Err() == nil:
			return nil, fmt.Errorf("%w: %w", backend.ErrNoConnection, err)
		case err != nil:
			return nil, err
		}
	}
}

// queue waits, behind those who came earlier, until the user's pool has two connections free or the spare one is.
func (l *lender) queue(ctx context.Context) (spare bool, err error) {
	select {
	case l.first <- struct{}{}:
		defer func() { <-l.first }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	for l.free(l.acquiring.Load()) < 2 {
		select {
		case l.spareTaken <- struct{}{}:
			return true, nil
		case <-l.returned:
		case <-time.After(lookAgain):
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	l.acquiring.Add(1)
	return false, nil
}

// free returns how many connections the user's pool can still give out, once it has served the acquiring.
func (l *lender) free(acquiring int32) int32 {
	stat := l.handlers.Stat()
	return stat.MaxConns() - stat.AcquiredConns() - max(stat.ConstructingConns(), acquiring)
}

func (l *lender) giveBack(conn *pgxpool.Conn, spare bool) {
	if conn != nil {
		conn.Release()
	}
	if spare {
		<-l.spareTaken
		return
	}
	select {
	case l.returned <- struct{}{}:
	default:
	}
}
