package pgstore

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millguard/millguard/internal/backend"
)

// beginOwn starts each of the store's own transactions. Its functions lock a row and then read, which needs this
// level whatever the database's default is.
const beginOwn = "BEGIN ISOLATION LEVEL READ COMMITTED"

// indexesOnly comes before statements on letters. They come in floods, when the statistics are wrong, so it leaves the
// planner no choice but to walk an index in its order. It is a block because set_config would pin RDS Proxy.
const indexesOnly = `DO 'BEGIN SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off; END'`

// lockShelf comes before any change to the shelf $1.
const lockShelf = `SELECT FROM @shelves WHERE guard = $1 FOR UPDATE`

// queueBegin starts a transaction of the store's own.
func (s *store) queueBegin(batch *pgx.Batch) {
	batch.Queue(beginOwn)
	if s.readsText {
		batch.Queue("SET LOCAL bytea_output = hex") // pgx reads no other text form.
	}
}

// transact runs the statements that queue adds in a transaction of their own, in one round trip. The server never
// waits for this process while it holds a lock.
func (s *store) transact(ctx context.Context, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	s.queueBegin(&batch)
	queue(&batch)
	batch.Queue("COMMIT")
	return s.bounded(ctx, func(ctx context.Context) error { return s.send(ctx, &batch) })
}

// query is transact for one statement. It scans each row into the targets before it calls visit.
func (s *store) query(ctx context.Context, sql string, args, targets []any, visit func()) error {
	return s.transact(ctx, func(batch *pgx.Batch) {
		if statement := batch.Queue(sql, args...); len(targets) > 0 {
			statement.Query(eachRow(targets, visit))
		}
	})
}

// walk is query for a statement that reads letters.
func (s *store) walk(ctx context.Context, sql string, args, targets []any, visit func()) error {
	return s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(indexesOnly)
		batch.Queue(s.inSchema(sql), args...).Query(eachRow(targets, visit))
	})
}

func (s *store) send(ctx context.Context, batch *pgx.Batch) error {
	return s.withOwn(ctx, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, batch).Close() })
}

func (s *store) withOwn(ctx context.Context, work func(*pgx.Conn) error) error {
	held, err := s.own(ctx)
	if err != nil {
		return err
	}
	defer held.giveBack()
	return work(held.Conn)
}

// bounded makes a call on the store's own pool, within the timeout.
func (s *store) bounded(ctx context.Context, call func(context.Context) error) error {
	if s.closed.Load() {
		return backend.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := call(ctx)
	if err != nil && s.closed.Load() {
		return backend.ErrClosed
	}
	if sqlState(err) == stateReadOnly { // After a failover, new connections may reach another server than the old ones.
		s.reset()
	}
	return err
}

func eachRow(targets []any, visit func()) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, targets, func() error {
			visit()
			return nil
		})
		return err
	}
}

// scan is query for a statement that gives at most one row.
func (s *store) scan(ctx context.Context, sql string, args []any, targets ...any) error {
	return s.query(ctx, sql, args, targets, func() {})
}

// call runs one of the schema's functions, and scans its result into the target, if there is one.
func (s *store) call(ctx context.Context, function string, args []any, target ...any) error {
	return s.scan(ctx, s.selectFrom("*", function, args), args, target...)
}

// selectFrom returns the statement that calls one of the schema's functions with args.
func (s *store) selectFrom(columns, function string, args []any) string {
	sql := make([]byte, 0, 256)
	sql = append(sql, "SELECT "+columns+" FROM "+s.prefix+function+"("...)
	for i := range args {
		if i > 0 {
			sql = append(sql, ',')
		}
		sql = strconv.AppendInt(append(sql, '$'), int64(i+1), 10)
	}
	return string(append(sql, ')'))
}

// inSchema puts the schema in place of each @.
func (s *store) inSchema(sql string) string { return strings.ReplaceAll(sql, "@", s.prefix) }

// literal quotes text as a string in SQL, whatever standard_conforming_strings is.
func literal(text string) string {
	return "E'" + strings.ReplaceAll(strings.ReplaceAll(text, `\`, `\\`), "'", "''") + "'"
}

// sqlState returns the code of an error that the server sent, or "".
func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// The codes that the store tells apart.
const (
	stateTakenOver       = "MG001"
	stateProtocol        = "08P01"
	stateNoStatement     = "26000"
	stateStatementExists = "42P05"
	stateTooMany         = "53300"
	stateReadOnly        = "25006"
	stateIdleTooLong     = "25P03"
	stateSerialization   = "40001"
	stateDeadlock        = "40P01"
	stateLockTimeout     = "55P03"
	stateNoPrivilege     = "42501"
	stateDiskFull        = "53100"
)

// raw returns bytes that pgx does not send as NULL.
func raw[T string | []byte](value T) []byte {
	if len(value) == 0 {
		return []byte{}
	}
	return []byte(value)
}

func rawAll(values []string) [][]byte {
	all := make([][]byte, len(values))
	for i, value := range values {
		all[i] = raw(value)
	}
	return all
}

func texts(values [][]byte) []string {
	var all []string
	for _, value := range values {
		all = append(all, string(value))
	}
	return all
}

// orZero returns the zero value for a NULL.
func orZero[T any](value *T) (result T) {
	if value != nil {
		result = *value
	}
	return result
}

// millisOrNull returns NULL for the zero time.
func millisOrNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.Truncate(time.Millisecond))
}
