package pgstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/sqltx"
)

// connections is where a store gets them. Its own calls have some to themselves, so that busy handlers cannot keep a lease from
// being renewed.
type connections interface {
	own(ctx context.Context) (*loan, error)
	// borrow is for a handler's transaction, and passing for a moment's use beside one of the store's own.
	borrow(ctx context.Context) (*loan, error)
	passing(ctx context.Context) (*loan, error)
	// reset has the store's own connections made anew.
	reset()
	close()
}

// loan is a connection for one call or transaction.
type loan struct {
	*pgx.Conn
	// sql is the same connection, if it is of a *sql.DB.
	sql *sql.Conn
	// queued is how long its borrower stood in line.
	queued   time.Duration
	giveBack func()
}

// fromDB is the connections of a *sql.DB.
type fromDB struct {
	db   *sql.DB
	kept *sqltx.Pool
	line sqltx.Line
}

func (s *store) fromDB(db *sql.DB) (connections, error) {
	if db == nil {
		return nil, errors.New("the *sql.DB is nil")
	}
	own, err := sqltx.Share(db, int(s.ownConnections))
	if err != nil {
		return nil, err
	}
	return fromDB{db, sqltx.NewPool(db, own, sqltx.Tuning{Ping: time.Second}), sqltx.NewLine(db, own)}, nil
}

// loanOf reaches under database/sql, which leaves the connection alone for as long as it is held.
func (f fromDB) loanOf(held *sqltx.Conn, err error) (*loan, error) {
	if err != nil {
		return nil, err
	}
	got := &loan{sql: held.Conn}
	err = held.Raw(func(driverConn any) error {
		under, ok := driverConn.(interface{ Conn() *pgx.Conn })
		if !ok {
			return fmt.Errorf(`the *sql.DB has the driver %T; import github.com/jackc/pgx/v5/stdlib and open it as "pgx", with no wrapper`, f.db.Driver())
		}
		got.Conn = under.Conn()
		return nil
	})
	if err != nil {
		held.Release(true)
		return nil, err
	}
	got.giveBack = func() { held.Release(!got.IsClosed() && !got.PgConn().IsBusy() && got.PgConn().TxStatus() == 'I') }
	return got, nil
}

func (f fromDB) own(ctx context.Context) (*loan, error)     { return f.loanOf(f.kept.Get(ctx)) }
func (f fromDB) passing(ctx context.Context) (*loan, error) { return f.loanOf(sqltx.Borrow(ctx, f.db)) }
func (f fromDB) reset()                                     { f.kept.Reset() }
func (f fromDB) close()                                     { f.kept.Close() }

func (f fromDB) borrow(ctx context.Context) (*loan, error) {
	asked := time.Now()
	got, err := f.loanOf(f.line.Join(ctx, func(ctx context.Context) (*sqltx.Conn, error) { return sqltx.Borrow(ctx, f.db) }))
	if sqlState(err) == stateTooMany {
		return nil, fmt.Errorf("%w: %w", backend.ErrNoConnection, err)
	} else if err == nil {
		got.queued = time.Since(asked)
	}
	return got, err
}
