package backend

import (
	"context"
	"errors"
	"time"

	"github.com/millguard/millguard/internal/ctxkey"
)

// ErrAborted wraps the error of a transaction that the server refused to commit because of what the handler did in
// it. Nothing of it was kept, and it counts as the handler's failure.
var ErrAborted = errors.New("the handler's transaction could not commit")

// These say why a handler's failure in a transaction is not its own.
var (
	// ErrBroken says that the transaction could not start or lost its connection, or that the store was silent when the
	// handler's time ran out.
	ErrBroken = errors.New("the handler's transaction lost its connection")
	// ErrNoConnection says that the transaction never started, because all connections were in use.
	ErrNoConnection = errors.New("no connection was free for the handler's transaction; enlarge the pool, or lower WithConcurrency")
	// ErrConflict says that one of its statements met a deadlock, a lock's timeout or a busy database.
	ErrConflict = errors.New("the handler's transaction lost to another")
	// ErrDelayed says that the handler's time ran out after a good part of it had gone on waiting for a connection.
	ErrDelayed = errors.New("the handler ran out of time after waiting for a connection; enlarge the pool, or lower WithConcurrency")
)

// OwnConnections is how many connections a SQL store keeps for its own calls, unless it is told otherwise or the pool is small.
const OwnConnections = 4

// InLine bounds a handler's wait for a connection to half of the time that it has left, so that a long line does not leave
// every handler too little to finish in. After that the wait ends in ErrNoConnection.
func InLine(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, time.Until(deadline)/2)
}

// Delayed reports whether a wait for a connection, begun at asked, took enough of the handler's time to count as ErrDelayed.
// A zero deadline is none.
func Delayed(asked, deadline time.Time, waited time.Duration) bool {
	return !deadline.IsZero() && waited > deadline.Sub(asked)/10
}

// Transactor is a Backend whose handlers can write in the transaction that records their success.
type Transactor interface {
	// Begin returns the handler's context, with the transaction under ctxkey.Tx. It makes no call: the transaction
	// starts when the handler first asks for it.
	Begin(ctx context.Context) (context.Context, Tx)
}

// HasOneWriter reports whether a handler's transaction keeps every other write waiting, its own worker's too.
func HasOneWriter(store Claims) bool {
	single, can := store.(interface{ OneWriter() bool })
	return can && single.OneWriter()
}

// HoldOffTx keeps the handler's transaction in ctx, if there is one, from beginning until end is called, if it would keep the
// caller from writing to store.
func HoldOffTx(ctx context.Context, store Claims) (end func()) {
	if tx, can := ctx.Value(ctxkey.Tx).(interface{ HoldOff(Claims) func() }); can {
		return tx.HoldOff(store)
	}
	return func() {}
}

// Tx is one run's transaction. Exactly one of Commit and Rollback ends it, after which the handler cannot use it.
type Tx interface {
	// Used reports whether the handler asked for the transaction, and keeps it from doing so later. An unused one is
	// rolled back.
	Used() bool
	// Commit does Claims.Write and, if turn is not nil, Sequences.Advance in the transaction, and commits all of it or
	// none. It commits none, and reports false, unless the claim is there and Running under w's Owner, and the turn is
	// that owner's too. After any error but ErrAborted it is unknown whether it committed.
	Commit(ctx context.Context, w Write, turn *Turn) (bool, []Waiter, error)
	// Rollback returns ErrBroken, ErrNoConnection, ErrConflict or ErrDelayed if the handler's failure is not its own, and else nil. A
	// handler that runs out of time on a store that is well has only itself to blame, whether it was in a statement or not.
	Rollback(ctx context.Context) (excuse error)
}
