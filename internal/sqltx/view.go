package sqltx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync"
)

// Source is a store's transaction, under ctxkey.Tx, that a handler can have as a *sql.DB.
type Source interface {
	// DB returns nil and no error if this one cannot be had so.
	DB(ctx context.Context) (*sql.DB, error)
}

// Around runs one of a handler's statements, unless the transaction is over, and sees how it ends.
type Around func(ctx context.Context, query string, run func() error) error

// View is a *sql.DB whose every statement runs in one open transaction, and whose own transactions are savepoints in that.
// Libraries take it where they would take no *sql.Tx, and nothing that it offers can end the real one.
type View struct {
	*sql.DB
	conn   *sql.Conn
	around Around

	mu sync.Mutex
	// nested is the connection that has begun a transaction, and failure why one could not be ended.
	nested  *viewConn
	failure error
}

var (
	errBeside   = errors.New("millguard: the handler has begun a transaction, and until that ends every statement must go through it")
	errLeftOpen = errors.New("the handler began a transaction, and neither committed it nor rolled it back")
	errOptions  = errors.New("millguard: a transaction inside the handler's cannot have an isolation level, or be read-only")
)

// NewView returns the view of the transaction that is open on conn.
func NewView(conn *sql.Conn, around Around) *View {
	v := &View{conn: conn, around: around}
	v.DB = sql.OpenDB(connector{v})
	return v
}

// End closes the view, and says why the transaction must not be committed, if the view knows a reason. v may be nil.
func (v *View) End() error {
	if v == nil {
		return nil
	}
	_ = v.Close() // Its connections cannot fail to close.
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.nested != nil {
		return errLeftOpen
	}
	return v.failure
}

type connector struct{ v *View }

func (c connector) Connect(context.Context) (driver.Conn, error) { return &viewConn{c.v}, nil }
func (c connector) Open(string) (driver.Conn, error)             { return &viewConn{c.v}, nil }
func (c connector) Driver() driver.Driver                        { return c }

// viewConn is also the driver.Tx of its savepoint.
type viewConn struct{ v *View }

// run refuses a statement from beside an open savepoint, since to roll that back would undo it too.
func (c *viewConn) run(ctx context.Context, query string, statement func() error) error {
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	if c.v.nested != nil && c.v.nested != c {
		return errBeside
	}
	return c.v.around(ctx, query, statement)
}

// argsOf lets an argument that is going to panic do so here. Inside a query that would lock the real connection for ever.
func argsOf(values []driver.NamedValue) []any {
	args := make([]any, len(values))
	for i, value := range values {
		if valuer, is := value.Value.(driver.Valuer); is {
			_, _ = driver.DefaultParameterConverter.ConvertValue(valuer)
		}
		args[i] = sql.Named(value.Name, value.Value)
	}
	return args
}

func (c *viewConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = c.run(ctx, query, func() (err error) {
		result, err = c.v.conn.ExecContext(ctx, query, argsOf(args)...)
		return err
	})
	return result, err
}

func (c *viewConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	found := new(results)
	err := c.run(ctx, query, func() error {
		rows, err := c.v.conn.QueryContext(ctx, query, argsOf(args)...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return found.read(rows)
	})
	return found, err
}

const savepoint = "SAVEPOINT millguard_nested"

func (c *viewConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if opts != (driver.TxOptions{}) {
		return nil, errOptions
	}
	return c, c.run(ctx, savepoint, func() (err error) {
		if _, err = c.v.conn.ExecContext(ctx, savepoint); err == nil {
			c.v.nested = c
		}
		return err
	})
}

func (c *viewConn) Commit() error   { return c.leave("RELEASE " + savepoint) }
func (c *viewConn) Rollback() error { return c.leave("ROLLBACK TO "+savepoint, "RELEASE "+savepoint) }

func (c *viewConn) leave(statements ...string) (err error) {
	for i := 0; err == nil && i < len(statements); i++ {
		_, err = c.ExecContext(context.Background(), statements[i], nil)
	}
	c.v.mu.Lock()
	defer c.v.mu.Unlock()
	c.v.nested, c.v.failure = nil, errors.Join(c.v.failure, err)
	return err
}

// CheckNamedValue leaves every argument to the real driver.
func (*viewConn) CheckNamedValue(*driver.NamedValue) error { return nil }
func (*viewConn) Close() error                             { return nil }
func (c *viewConn) Begin() (driver.Tx, error) {
	return c.BeginTx(context.Background(), driver.TxOptions{})
}
func (c *viewConn) Prepare(query string) (driver.Stmt, error) {
	return viewStmt{c: c, query: query}, nil
}

// viewStmt is only a text, and is sent each time that it runs.
type viewStmt struct {
	// Stmt is nil. It stands for the methods without a context, which database/sql does not call.
	driver.Stmt
	c     *viewConn
	query string
}

func (viewStmt) Close() error  { return nil }
func (viewStmt) NumInput() int { return -1 }

func (s viewStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.c.ExecContext(ctx, s.query, args)
}

func (s viewStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.c.QueryContext(ctx, s.query, args)
}
