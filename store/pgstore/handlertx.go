package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	errNotYours = errors.New("pgstore: the guard ends the handler's transaction: return nil to commit it, or an error to roll it back")
	errEnded    = errors.New("pgstore: the handler ended its transaction with a statement of its own")
)

// handlerTx is the handler's side of a transaction, or of a savepoint in it.
type handlerTx struct {
	t *transaction
	// savepoint is empty for the transaction itself.
	savepoint string
	closed    bool
}

// use runs one statement, unless the transaction is over: on a connection that has none it would commit by itself.
func use[T any](ctx context.Context, h *handlerTx, statement func(pgx.Tx) (T, error)) (result T, err error) {
	t := h.t
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed || h.closed {
		return result, pgx.ErrTxClosed
	}
	if t.conn.PgConn().TxStatus() == 'I' {
		return result, errEnded
	}
	result, err = statement(t.tx)
	t.note(ctx, err)
	return result, err
}

// ended is for a statement whose result is read after use has returned.
func (h *handlerTx) ended(ctx context.Context, err error) error {
	if err != nil {
		h.t.mu.Lock()
		defer h.t.mu.Unlock()
		h.t.note(ctx, err)
	}
	return err
}

func (h *handlerTx) Begin(ctx context.Context) (pgx.Tx, error) {
	return use(ctx, h, func(tx pgx.Tx) (pgx.Tx, error) {
		h.t.savepoints++
		name := fmt.Sprint("millguard_", h.t.savepoints)
		if _, err := tx.Exec(ctx, "SAVEPOINT "+name); err != nil {
			return nil, err
		}
		return &handlerTx{t: h.t, savepoint: name}, nil
	})
}

func (h *handlerTx) Commit(ctx context.Context) error { return h.leave(ctx, "RELEASE SAVEPOINT ") }

func (h *handlerTx) Rollback(ctx context.Context) error {
	return h.leave(ctx, "ROLLBACK TO SAVEPOINT ")
}

func (h *handlerTx) leave(ctx context.Context, command string) error {
	if h.savepoint == "" {
		return errNotYours
	}
	_, err := h.Exec(ctx, command+h.savepoint)
	h.closed = true
	return err
}

func (h *handlerTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return use(ctx, h, func(tx pgx.Tx) (pgconn.CommandTag, error) { return tx.Exec(ctx, sql, args...) })
}

func (h *handlerTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return use(ctx, h, func(tx pgx.Tx) (*pgconn.StatementDescription, error) { return tx.Prepare(ctx, name, sql) })
}

func (h *handlerTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return use(ctx, h, func(tx pgx.Tx) (int64, error) { return tx.CopyFrom(ctx, table, columns, source) })
}

func (h *handlerTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	rows, err := use(ctx, h, func(tx pgx.Tx) (pgx.Rows, error) { return tx.Query(ctx, sql, args...) })
	if rows == nil {
		return refusedRows(err), err
	}
	return watchedRows{rows, func() { _ = h.ended(ctx, rows.Err()) }}, err
}

func (h *handlerTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	row, err := use(ctx, h, func(tx pgx.Tx) (pgx.Row, error) { return tx.QueryRow(ctx, sql, args...), nil })
	if err != nil {
		return rowFunc(func(...any) error { return err })
	}
	return rowFunc(func(targets ...any) error { return h.ended(ctx, row.Scan(targets...)) })
}

func (h *handlerTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	results, err := use(ctx, h, func(tx pgx.Tx) (pgx.BatchResults, error) { return tx.SendBatch(ctx, batch), nil })
	if err != nil {
		return pgx.FailedBatchResults(batch, err)
	}
	return watchedBatch{results, func() error { return h.ended(ctx, results.Close()) }}
}

// LargeObjects returns the zero value once the handler has returned.
func (h *handlerTx) LargeObjects() pgx.LargeObjects {
	objects, _ := use(context.Background(), h, func(tx pgx.Tx) (pgx.LargeObjects, error) {
		h.t.exposed = true
		return tx.LargeObjects(), nil
	})
	return objects
}

// Conn returns nil once the handler has returned.
func (h *handlerTx) Conn() *pgx.Conn {
	conn, _ := use(context.Background(), h, func(tx pgx.Tx) (*pgx.Conn, error) { return tx.Conn(), nil })
	return conn
}
