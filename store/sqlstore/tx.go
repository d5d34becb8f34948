package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/protocol"
	"github.com/millguard/millguard/internal/sqltx"
	"github.com/millguard/millguard/verdict"
)

// ErrNoTx is what [TxFrom] returns for a context that is not that of a handler whose guard has a store on database/sql.
var ErrNoTx = errors.New("sqlstore: the context is not that of a handler whose guard has a store from sqlstore or pgstore.NewFromDB")

// TxFrom returns the transaction of the handler whose message has the context ctx. The first call begins it. If it cannot
// begin in half of the time that ctx has left, return the error: the message is tried again, and has used no attempt.
//
// The transaction has the form of a *sql.DB, so that sqlc, GORM, ent and code that begins transactions of its own all take it
// as it is. Every statement runs in the one transaction, and a query's rows are read whole. BeginTx makes a savepoint.
//
// If the handler succeeds, the guard commits it with the record that the message is done, the handler's outputs and the
// advance of its sequence. If the handler fails, or another worker has taken the message over, the guard rolls it back. The
// handler can do neither: a statement that would end the transaction fails the run. It is closed once the handler has returned.
func TxFrom(ctx context.Context) (*sql.DB, error) {
	source, ok := ctx.Value(ctxkey.Tx).(sqltx.Source)
	if !ok {
		return nil, ErrNoTx
	}
	db, err := source.DB(ctx)
	if db == nil && err == nil {
		return nil, ErrNoTx
	}
	return db, err
}

// session is a handler's open transaction, as its kind of database keeps one.
type session struct {
	*sqltx.Conn
	// ends reports whether a statement would end it unless it is refused here. It may be nil.
	ends func(query string) bool
	// survives reports whether it is still open after a statement has failed. It may be nil.
	survives func(context.Context) bool
	// adapt rewrites the store's own statements in it, to take no arguments. It may be nil.
	adapt func(query string, args []any) string
	// end commits or rolls back, and releases the connection. A rollback fails only if that was lost.
	end func(ctx context.Context, commit bool) error
}

var errEnded = errors.New("sqlstore: the guard ends the handler's transaction: return nil to commit it, or an error to roll it back")

// transaction is the guard's side of one run's transaction.
type transaction struct {
	s *store
	// open can be read while a statement runs. heldOff counts the actions that it must not begin under.
	open    atomic.Bool
	heldOff atomic.Int32

	mu            sync.Mutex
	session       *session
	view          *sqltx.View
	asked, sealed bool
	// over is why it cannot go on, and excuse why that is not the handler's fault.
	over, excuse error
	// gaveUp says that a statement's context ended, on which a driver closes the connection.
	gaveUp bool
	// delayed says that the wait for its start took more than a tenth of the handler's time.
	delayed  bool
	deadline time.Time
}

func (s *store) Begin(ctx context.Context) (context.Context, backend.Tx) {
	t := &transaction{s: s}
	return context.WithValue(ctx, ctxkey.Tx, t), t
}

func (s *store) OneWriter() bool {
	_, renewsApart := s.database.(protocol.Renewals)
	return renewsApart
}

func (t *transaction) DB(ctx context.Context) (*sql.DB, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed {
		return nil, sql.ErrTxDone
	}
	if !t.asked && t.heldOff.Load() > 0 {
		return nil, errUnderAction
	} else if !t.asked {
		t.asked = true
		t.start(ctx)
	}
	if t.view == nil {
		return nil, t.over
	}
	return t.view.DB, nil
}

var errUnderAction = errors.New("sqlstore: on SQLite the transaction cannot begin during idempotency.Do, which could then record nothing")

// HoldOff is for [backend.HoldOffTx].
func (t *transaction) HoldOff(store backend.Claims) (end func()) {
	if store != backend.Claims(t.s) || !t.s.OneWriter() {
		return func() {}
	}
	t.heldOff.Add(1)
	return func() { t.heldOff.Add(-1) }
}

func (t *transaction) start(ctx context.Context) {
	asked, late := time.Now(), ctx.Err() != nil
	t.deadline, _ = ctx.Deadline()
	var err error
	switch t.session, err = t.s.beginHandler(ctx); {
	case err == nil:
		t.view, t.delayed = sqltx.NewView(t.session.Conn.Conn, t.around), backend.Delayed(asked, t.deadline, time.Since(asked))
		t.open.Store(true)
		return
	case errors.Is(err, backend.ErrNoConnection), t.s.faultOf(err) == crowded:
		t.excuse = backend.ErrNoConnection
	case !late:
		t.excuse = backend.ErrBroken
	}
	t.over = fmt.Errorf("sqlstore: cannot begin the handler's transaction: %w", err)
}

// around runs no statement once the transaction may be over, since it would commit by itself.
func (t *transaction) around(ctx context.Context, query string, run func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.sealed:
		return sql.ErrTxDone
	case t.over == nil && t.session.ends != nil && t.session.ends(query):
		t.over = errEnded
	}
	if t.over != nil {
		return t.over
	}
	err := run()
	switch kind := t.s.faultOf(err); {
	case err == nil:
	case kind == conflict:
		t.over, t.excuse = err, backend.ErrConflict
	case kind == unwell:
		t.over, t.excuse = err, backend.ErrBroken
	case ctx.Err() != nil:
		t.over, t.gaveUp = err, true
	case kind == refused && t.session.survives == nil:
		t.over = fmt.Errorf("%w: %w", errEnded, err)
		return t.over
	case t.session.survives != nil && !t.session.survives(ctx):
		t.over = err
	}
	return err
}

func (t *transaction) Used() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealed = true
	return t.asked
}

// end is for a transaction that is sealed, so that nothing else changes it.
func (t *transaction) end(ctx context.Context, commit bool) error {
	if !t.open.Swap(false) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.s.timeout)
	defer cancel()
	return t.session.end(ctx, commit)
}

func (t *transaction) Rollback(ctx context.Context) error {
	t.Used()
	_ = t.view.End() // It is rolled back whatever that says.
	lost, overdue := t.end(ctx, false) != nil, !t.deadline.IsZero() && !time.Now().Before(t.deadline)
	switch {
	case t.excuse != nil:
		return t.excuse
	case lost && ((!t.gaveUp && !overdue) || !t.s.answers(ctx)):
		return backend.ErrBroken
	case t.delayed && overdue:
		return backend.ErrDelayed
	}
	return nil
}

// answers tells a silent server from a slow statement, which look the same to a handler whose time runs out.
func (s *store) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _, err := s.Flow(ctx, "")
	return err == nil
}

func (t *transaction) Commit(ctx context.Context, w backend.Write, turn *backend.Turn) (bool, []backend.Waiter, error) {
	t.Used()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.s.timeout)
	defer cancel()
	unfit := cmp.Or(t.over, t.view.End())
	if unfit == nil && t.session.survives != nil && !t.session.survives(ctx) {
		unfit = errEnded
	}
	if unfit != nil {
		return false, nil, failedFor(t.Rollback(ctx), unfit)
	}
	var waiters []backend.Waiter
	held, wakes, err := protocol.Complete(ctx, t, w, turn)
	if wakes && t.s.OneWriter() { // Afterwards it might wait for another's transaction, with nobody renewing the lease.
		waiters, err = protocol.New(t, nil).Advance(ctx, *turn)
		wakes = false
	}
	if ended := t.end(ctx, held && err == nil); held && err == nil {
		err = ended
	}
	switch kind := t.s.faultOf(err); {
	case kind == conflict:
		return false, nil, failedFor(backend.ErrConflict, err)
	case kind == refused:
		return false, nil, failedFor(nil, err)
	case err != nil || !wakes:
		return held && err == nil, waiters, err
	}
	waiters, err = t.s.Advance(ctx, *turn)
	return err == nil, waiters, err
}

// failedFor returns the error of a commit that is known not to have happened.
func failedFor(excuse, cause error) error {
	aborted := fmt.Errorf("%w: %w", backend.ErrAborted, cause)
	switch {
	case excuse == nil:
		return aborted
	case errors.Is(excuse, backend.ErrConflict):
		return verdict.Later(0, aborted)
	}
	return cause
}

// Step makes the transaction a protocol.Rows, whose steps commit with it.
func (t *transaction) Step(ctx context.Context, head string, _ bool, do func(protocol.Tx) error) error {
	return (&step{s: t.s, ctx: ctx, c: t.session.Conn, adapt: t.session.adapt, key: head, writes: true, consistent: true}).run(do)
}

func (*transaction) Durable() bool { return true }
