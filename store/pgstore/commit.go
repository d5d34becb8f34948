package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/verdict"
)

// These run in the handler's transaction, at any isolation level, and fail unless they find their row.
const (
	completeClaim = `WITH completed AS (
		UPDATE @claims SET guard = $1, state = $3, fingerprint = $4, attempts = $6, first_seen = $7, ran = $8, release = $9,
			until = statement_timestamp() + $10::interval, outputs = $11, expires = statement_timestamp() + $10::interval + $12::interval,
			review = least(review, statement_timestamp() + $12::interval)
		WHERE key = $2 AND owner = $5 AND state = 'r' RETURNING 1
	) SELECT @refuse_completion() WHERE NOT EXISTS (SELECT FROM completed)`

	completeTurn = `WITH completed AS (
		UPDATE @sequences SET done = greatest(done, $2), advanced = CASE WHEN $2 > done THEN statement_timestamp() ELSE advanced END,
			holder = NULL, owner = NULL
		WHERE key = $1 AND holder = $3 AND owner = $4 AND expires > statement_timestamp() RETURNING 1
	) SELECT @refuse_completion() WHERE NOT EXISTS (SELECT FROM completed)`
)

func (t *transaction) Commit(ctx context.Context, w backend.Write, turn *backend.Turn) (bool, []backend.Waiter, error) {
	unended := t.seal()
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx = context.WithoutCancel(ctx)
	defer t.end(ctx)
	if err := cmp.Or(t.unfit(), unended); err != nil {
		if t.broken() {
			return false, nil, err
		}
		return false, nil, fmt.Errorf("%w: %w", backend.ErrAborted, err)
	}
	committed, waiters, err := t.send(ctx, w, turn)
	t.note(ctx, err)
	switch state := sqlState(err); {
	case committed:
		return err == nil, waiters, err
	case state == stateTakenOver:
		return false, nil, nil
	case state == stateSerialization || state == stateDeadlock:
		return false, nil, t.conflict(ctx, w, err)
	case state == stateIdleTooLong, handlersFault(state) && !t.broken():
		return false, nil, fmt.Errorf("%w: %w", backend.ErrAborted, err)
	}
	return false, nil, err
}

// unfit says why the transaction cannot commit, where that is known without asking the server.
func (t *transaction) unfit() error {
	if t.failure != nil {
		return t.failure
	}
	if t.conn == nil {
		return pgx.ErrTxClosed
	}
	switch conn := t.conn.PgConn(); {
	case conn.IsClosed():
		return errors.New("its connection was closed")
	case conn.IsBusy():
		return errors.New("the handler left rows or a batch open")
	case conn.TxStatus() == 'E':
		return errors.New("a statement in it failed, and the handler returned no error")
	case conn.TxStatus() == 'I':
		return errEnded
	}
	return nil
}

// send completes the claim and commits, in one round trip. That is safe because the server skips the rest of a batch
// after an error, and a refusal is an error. It also means that a worker cannot stall with the claim locked.
func (t *transaction) send(ctx context.Context, w backend.Write, turn *backend.Turn) (committed bool, waiters []backend.Waiter, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.s.timeout)
	defer cancel()
	var batch pgx.Batch
	batch.Queue(unlockCommit)
	if t.s.serializable { // To scan a small table would conflict with every other handler.
		batch.Queue("SET LOCAL enable_seqscan = off")
	}
	batch.Queue(t.s.inSchema(completeClaim), writeArgs(w)...)
	if turn != nil {
		batch.Queue(t.s.inSchema(completeTurn), turn.Key[:], turn.Seq, turn.Claim[:], raw(turn.Owner))
	}
	if t.s.serializable {
		batch.Queue("SET LOCAL enable_seqscan TO DEFAULT")
	}
	batch.Queue("COMMIT").Fn = func(results pgx.BatchResults) error {
		tag, err := results.Exec()
		if committed = err == nil && tag.String() == "COMMIT"; err == nil && !committed {
			return pgx.ErrTxCommitRollback
		}
		return err
	}
	if turn != nil {
		args := []any{turn.Key[:], turn.Retention}
		t.s.queueBegin(&batch)
		batch.Queue(t.s.selectFrom(waiterColumns, "after_complete", args), args...).Query(eachRow(collectWaiters(&waiters)))
		batch.Queue("COMMIT")
	}
	err = t.conn.SendBatch(ctx, &batch).Close()
	return committed, waiters, err
}

// conflict returns the error for a commit that lost to another transaction, or nil if that was a worker taking the
// claim over. Nobody is at fault, so it is no attempt.
func (t *transaction) conflict(ctx context.Context, w backend.Write, cause error) error {
	if rec, err := t.s.Look(ctx, w.Key); err == nil && (rec.State != backend.Running || rec.Owner != w.Owner) {
		return nil
	}
	return verdict.Later(0, fmt.Errorf("%w: %w", backend.ErrAborted, cause))
}

// handlersFault reports whether a code is one that a server in good health gives. The classes that it leaves out are
// for connections, resources, operators' actions, and the system.
func handlersFault(state string) bool {
	return len(state) == 5 && (state == "57014" || !slices.Contains([]string{"08", "53", "57", "58", "XX"}, state[:2]))
}
