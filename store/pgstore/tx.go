package pgstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/sqltx"
)

// ErrNoTx is what [TxFrom] returns for a context that is not that of a handler whose guard has a pgstore.
var ErrNoTx = errors.New("pgstore: the context is not that of a handler whose guard has a Postgres store")

// TxFrom returns the transaction of the handler whose message has the context ctx. The first call begins it, on a
// connection from the pool that [New] was given. It leaves that pool's last connection free, so the handler may query
// the pool too. If none comes free in half of the time that ctx has left, return the error: the message is tried
// again, and has used no attempt.
//
// If the handler succeeds, the guard commits it with the record that the message is done, the handler's outputs and
// the advance of its sequence. If the handler fails, or another worker has taken the message over, the guard rolls it
// back. The handler can do neither: Commit and Rollback return an error and change nothing, and the server refuses a
// COMMIT statement. Begin makes a savepoint, which the handler does end itself.
//
// Like any pgx.Tx it is for one goroutine at a time, and it is closed once the handler has returned.
func TxFrom(ctx context.Context) (pgx.Tx, error) {
	t, ok := ctx.Value(ctxkey.Tx).(*transaction)
	if !ok {
		return nil, ErrNoTx
	}
	if err := t.start(ctx); err != nil {
		return nil, err
	}
	return &handlerTx{t: t}, nil
}

// DB is for sqlstore.TxFrom.
func (t *transaction) DB(ctx context.Context) (*sql.DB, error) {
	if _, onSQL := t.s.connections.(fromDB); !onSQL {
		return nil, nil
	}
	if err := t.start(ctx); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed {
		return nil, sql.ErrTxDone
	}
	if t.view == nil {
		t.view = sqltx.NewView(t.conn.sql, func(ctx context.Context, _ string, run func() error) error {
			_, err := use(ctx, &handlerTx{t: t}, func(pgx.Tx) (bool, error) { return true, run() })
			return err
		})
	}
	return t.view.DB, nil
}

// seal ends the handler's use of the transaction, and says why it must not commit, if its view knows a reason.
func (t *transaction) seal() error {
	t.Used()
	return t.view.End()
}

func (s *store) Begin(ctx context.Context) (context.Context, backend.Tx) {
	t := &transaction{s: s}
	return context.WithValue(ctx, ctxkey.Tx, t), t
}

// transaction is the guard's side of one run's transaction.
type transaction struct {
	s *store

	mu sync.Mutex
	// conn and tx are nil until the transaction has started, and after it has ended.
	conn *loan
	tx   pgx.Tx
	// sealed says that the handler can no longer use it.
	asked, sealed bool
	// failure is why it could not start.
	failure error
	// idle is the bound that the store has set on its being idle, or zero, and active is when a statement last ended.
	idle   time.Duration
	active time.Time
	// delayed says that the wait for a connection took more than a tenth of the handler's time.
	delayed bool
	// mishap judges the first thing that went wrong and may not be the handler's fault. It is nil until then.
	mishap judgement
	// lastCheck is nil if the handler has no deadline.
	lastCheck *lastCheck
	// exposed says that the handler holds something that reaches the connection without passing through here.
	exposed    bool
	savepoints int
	// view is the handler's side on database/sql, once it has asked for that.
	view *sqltx.View
	// conflicted says that one of its statements lost to another transaction. A handler on pgx decides that for itself.
	conflicted bool
}

// unlockCommit closes the cursor of beginQuery.
const unlockCommit = "CLOSE millguard_commits"

// The least time for which the store by itself lets a handler's transaction be idle, and about the most that Postgres takes.
const (
	shortestIdle = 5 * time.Second
	longestIdle  = 24 * 24 * time.Hour
)

// beginQuery begins a handler's transaction, in one round trip and with no prepared statement.
//
// It fails on a read-only server, where the handler would otherwise take the blame. Its cursor makes any COMMIT fail
// until it is closed, and is gone if the handler ended the transaction by other means. Since it never outlives the
// transaction, it is declared in a block: a DECLARE statement would pin RDS Proxy, as would set_config.
func (s *store) beginQuery(idle time.Duration) string {
	query := "BEGIN"
	if s.isolation != "" {
		query += " ISOLATION LEVEL " + string(s.isolation)
	}
	if idle > 0 {
		query += fmt.Sprint("; SET LOCAL idle_in_transaction_session_timeout = ", idle.Milliseconds())
	}
	return query + "; DO " + literal(`BEGIN IF current_setting('transaction_read_only') = 'on' THEN `+
		`RAISE 'millguard: the server is read-only' USING ERRCODE = '`+stateReadOnly+`'; END IF; `+
		`EXECUTE `+literal("DECLARE millguard_commits CURSOR WITH HOLD FOR SELECT "+s.prefix+"refuse_commit()")+`; END`)
}

// idleBound keeps a worker that stalls from keeping its row locks from the one that takes its message over. It returns
// zero to leave that to the server.
func (s *store) idleBound(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok && s.idle == 0 && !s.boundsIdle {
		return min(max(shortestIdle, time.Until(deadline)+time.Second), longestIdle)
	}
	return s.idle
}

func (t *transaction) start(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed {
		return pgx.ErrTxClosed
	}
	if t.asked {
		return t.failure
	}
	t.asked = true
	deadline, hasDeadline := ctx.Deadline()
	if hasDeadline {
		t.lastCheck = t.s.checkBefore(ctx, deadline)
	}
	asked := time.Now()
	var wire *pgconn.PgConn
	conn, err := t.s.borrow(ctx)
	if err == nil {
		wire, t.idle, t.active = conn.PgConn(), t.s.idleBound(ctx), time.Now()
		t.delayed = backend.Delayed(asked, deadline, conn.queued)
		// pgx closes a connection on which this fails.
		if t.tx, err = conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: t.s.beginQuery(t.idle)}); err == nil {
			t.conn = conn
			return nil
		}
		defer conn.giveBack()
	}
	t.tx, t.mishap, t.failure = nil, storesFault, fmt.Errorf("pgstore: cannot begin the handler's transaction: %w", err)
	if ctx.Err() != nil { // The handler may have used up its time before it asked.
		t.mishap = t.s.investigate(ctx, wire)
	}
	return t.failure
}

func (t *transaction) Used() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealed = true
	return t.asked
}

func (t *transaction) Rollback(ctx context.Context) error {
	_ = t.seal() // It is rolled back whatever that says.
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end(context.WithoutCancel(ctx))
	switch {
	case errors.Is(t.failure, backend.ErrNoConnection):
		return backend.ErrNoConnection
	case t.broken():
		return backend.ErrBroken
	case t.conflicted:
		return backend.ErrConflict
	case t.delayed && !time.Now().Before(t.lastCheck.deadline):
		return backend.ErrDelayed
	}
	return nil
}

// end rolls back what is still open, and gives the connection up.
func (t *transaction) end(ctx context.Context) {
	if t.lastCheck != nil {
		t.lastCheck.timer.Stop()
	}
	if t.sealed = true; t.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, t.s.timeout)
	defer cancel()
	conn := t.conn.PgConn()
	if !conn.IsClosed() && !conn.IsBusy() && (conn.TxStatus() != 'I' || t.exposed) {
		_ = t.tx.Rollback(ctx) // Failing that, the pool closes the connection, which rolls back too.
	}
	if conn.IsClosed() && t.mishap == nil { // The handler did not meet that, or met it through Conn or LargeObjects.
		t.mishap = t.s.investigate(ctx, conn)
	}
	t.conn.giveBack()
	t.conn, t.tx = nil, nil
}
