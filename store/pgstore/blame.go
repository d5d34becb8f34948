package pgstore

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// To a handler, a slow statement and a silent server look the same: its time runs out. The first must use an attempt and
// the second must not, so the store asks the server something else at that moment, and sees whether it answers.

// patience is how long a server that is well may take to answer a trivial question, or to cancel a statement.
const patience = time.Second

// judgement reports whether the store is to blame. It may wait for an answer, for at most twice the patience.
type judgement func() bool

func storesFault() bool { return true }

// note looks at how a statement ended. The caller holds the mutex.
func (t *transaction) note(ctx context.Context, err error) {
	if t.mishap != nil || t.conn == nil {
		return
	}
	conn, state := t.conn.PgConn(), sqlState(err)
	idled := state == stateIdleTooLong || (t.idle > 0 && time.Since(t.active) > t.idle)
	t.active = time.Now()
	t.conflicted = t.conflicted || (t.view != nil && (state == stateDeadlock || state == stateSerialization || state == stateLockTimeout))
	switch lost := conn.IsClosed(); {
	case state == stateReadOnly, lost && (ctx.Err() != nil || idled): // pgx closes the connection to cancel a statement.
		t.mishap = t.s.investigate(ctx, conn)
	case state == stateDiskFull, lost:
		t.mishap = storesFault
	}
}

// broken reports whether the store is to blame for a failure. The caller holds the mutex.
func (t *transaction) broken() bool {
	return (t.mishap != nil && t.mishap()) || (t.lastCheck != nil && t.lastCheck.failed())
}

// investigate judges a mishap that is the handler's doing if the server and the connection are well. It starts at once,
// since an outage may be over by the time that the handler returns. conn may be nil.
func (s *store) investigate(ctx context.Context, conn *pgconn.PgConn) judgement {
	unwell, unreachable := inBackground(func() bool { return !s.isWell(ctx) }), judgement(func() bool { return false })
	if conn != nil && conn.IsClosed() {
		closed, pid := conn.CleanupDone(), conn.PID()
		unreachable = inBackground(func() bool { return s.isDead(ctx, closed, pid) })
	}
	return func() bool { return unwell() || unreachable() }
}

func inBackground(judge judgement) judgement {
	once := sync.OnceValue(judge)
	go once()
	return once
}

func (s *store) isWell(ctx context.Context) bool {
	return s.confirms(ctx, "SELECT current_setting('transaction_read_only') = 'off'")
}

// isDead reports whether a connection that pgx gave up on had stopped carrying anything, as after a failover. On one
// that works, the server soon closes its end, unless it is still busy with a statement that it could not cancel.
func (s *store) isDead(ctx context.Context, closed <-chan struct{}, pid uint32) bool {
	select {
	case <-closed:
		return false
	case <-time.After(patience):
		return !s.confirms(ctx, "SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_activity WHERE pid = $1::bigint AND state = 'active')", int64(pid))
	}
}

// confirms reports whether the server answers true in time. A late call is left to finish, since to cancel it would
// close one of the store's few connections.
func (s *store) confirms(ctx context.Context, sql string, args ...any) bool {
	answered := make(chan bool, 1)
	go func() {
		var yes bool
		err := s.scan(context.WithoutCancel(ctx), sql, args, &yes)
		answered <- err == nil && yes
	}()
	select {
	case yes := <-answered:
		return yes
	case <-time.After(patience):
		return false
	}
}

// lastCheck asks whether the server is well shortly before a handler's deadline, if the handler is still running. It
// finds a silence that took the handler's time and ended just after it.
type lastCheck struct {
	deadline time.Time
	timer    *time.Timer
	unwell   judgement
}

func (s *store) checkBefore(ctx context.Context, deadline time.Time) *lastCheck {
	c := &lastCheck{deadline: deadline, unwell: sync.OnceValue(func() bool { return !s.isWell(ctx) })}
	left := time.Until(deadline)
	c.timer = time.AfterFunc(left-min(patience, left/2), func() { c.unwell() })
	return c
}

// failed is false for a handler that ended before its deadline.
func (c *lastCheck) failed() bool { return !time.Now().Before(c.deadline) && c.unwell() }
