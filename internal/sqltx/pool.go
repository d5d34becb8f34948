// Package sqltx is what the stores on database/sql share: their own connections from a user's pool, the line in which
// handlers wait for theirs, and the *sql.DB through which a handler writes in its transaction.
package sqltx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"sync"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// Pool keeps connections out of a user's pool, so that busy handlers cannot keep a lease from being renewed. None goes back,
// since its settings may have been changed.
type Pool struct {
	db     *sql.DB
	setup  []string
	tuning Tuning
	taken  chan struct{}

	mu     sync.Mutex
	idle   []*Conn
	closed bool
	// sweeping says that a call of sweep is to come.
	sweeping bool
}

// Tuning is how a pool treats its connections.
type Tuning struct {
	// Ping is how long one is idle before it is pinged at its next use, and Close before it is closed. 0 is never.
	Ping, Close time.Duration
	// InProcess says that the store's statements are short and wait for nothing. They then run to their end whatever their
	// context does, since the goroutines that would watch it cost more than they do.
	InProcess bool
}

// NewPool returns a pool that has no connection yet. Each runs the statements of setup first.
func NewPool(db *sql.DB, size int, tuning Tuning, setup ...string) *Pool {
	return &Pool{db: db, setup: setup, tuning: tuning, taken: make(chan struct{}, size)}
}

// Conn is a connection for one caller, until it is released.
type Conn struct {
	*sql.Conn
	release func(keep bool)
	// prepared is nil for a connection that is only borrowed.
	prepared map[string]*sql.Stmt
	used     time.Time
	// inProcess is that of its pool.
	inProcess bool
}

// Release ends the use of c. Unless keep is set it is closed, which rolls back whatever is open.
func (c *Conn) Release(keep bool) { c.release(keep) }

// Used returns when it was last released.
func (c *Conn) Used() time.Time { return c.used }

func (c *Conn) discard() {
	// database/sql leaves these to us, and until they are closed SQLite keeps the connection's transaction and its locks.
	for _, stmt := range c.prepared {
		_ = stmt.Close()
	}
	_ = c.Raw(func(any) error { return driver.ErrBadConn }) // That is how database/sql is told to close it.
	_ = c.Close()
}

// Get waits for a connection, behind those who asked earlier.
func (p *Pool) Get(ctx context.Context) (*Conn, error) {
	select {
	case p.taken <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c, err := p.open(ctx)
	if err != nil {
		<-p.taken
	}
	return c, err
}

func (p *Pool) open(ctx context.Context) (*Conn, error) {
	for {
		c, closed := p.pop()
		switch {
		case closed:
			return nil, backend.ErrClosed
		case c == nil:
			return p.connect(ctx)
		case p.tuning.Ping == 0 || time.Since(c.used) < p.tuning.Ping || c.PingContext(ctx) == nil:
			return c, nil
		}
		c.discard()
	}
}

func (p *Pool) pop() (c *Conn, closed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle = p.idle[last], p.idle[:last]
	}
	return c, p.closed && c == nil
}

func (p *Pool) connect(ctx context.Context) (*Conn, error) {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: conn, prepared: map[string]*sql.Stmt{}, inProcess: p.tuning.InProcess}
	c.release = func(keep bool) { p.put(c, keep) }
	for _, statement := range p.setup {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			c.discard()
			return nil, err
		}
	}
	return c, nil
}

func (p *Pool) put(c *Conn, keep bool) {
	p.mu.Lock()
	if keep = keep && !p.closed; keep {
		c.used, p.idle = time.Now(), append(p.idle, c)
		p.sweepLater()
	}
	p.mu.Unlock()
	if !keep {
		c.discard()
	}
	<-p.taken
}

// sweepLater is called with the lock held. The first idle connection is the oldest.
func (p *Pool) sweepLater() {
	if p.tuning.Close > 0 && len(p.idle) > 0 && !p.sweeping {
		p.sweeping = true
		time.AfterFunc(p.tuning.Close-time.Since(p.idle[0].used), p.sweep)
	}
}

func (p *Pool) sweep() {
	var old []*Conn
	p.mu.Lock()
	for len(p.idle) > 0 && time.Since(p.idle[0].used) >= p.tuning.Close {
		old, p.idle = append(old, p.idle[0]), p.idle[1:]
	}
	p.sweeping = false
	p.sweepLater()
	p.mu.Unlock()
	for _, c := range old {
		c.discard()
	}
}

// Reset closes the connections that are idle.
func (p *Pool) Reset() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	for _, c := range idle {
		c.discard()
	}
}

// Close is Reset, and closes the others as they are released.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Reset()
}

// maxPrepared is the most arguments of a statement that stays prepared, which bounds how many do.
const maxPrepared = 36

// statement returns the context to run a query under, and its statement unless it is to be sent as text.
func (c *Conn) statement(ctx context.Context, query string, args []any, prepare bool) (_ context.Context, stmt *sql.Stmt, err error) {
	if err := ctx.Err(); err != nil {
		return ctx, nil, err
	} else if c.inProcess {
		ctx = context.WithoutCancel(ctx)
	}
	if stmt = c.prepared[query]; stmt == nil && c.prepared != nil && prepare && len(args) <= maxPrepared {
		if stmt, err = c.PrepareContext(ctx, query); err == nil {
			c.prepared[query] = stmt
		}
	}
	return ctx, stmt, err
}

// Exec runs a statement of the store's own.
func (c *Conn) Exec(ctx context.Context, query string, args ...any) error {
	ctx, stmt, err := c.statement(ctx, query, args, len(args) > 0 || c.inProcess)
	if stmt != nil {
		_, err = stmt.ExecContext(ctx, args...)
	} else if err == nil {
		_, err = c.ExecContext(ctx, query, args...)
	}
	return err
}

// Query is Exec for one that has rows. It scans each into the targets, and then calls visit unless that is nil.
func (c *Conn) Query(ctx context.Context, query string, args, targets []any, visit func()) error {
	var rows *sql.Rows
	ctx, stmt, err := c.statement(ctx, query, args, len(args) > 0)
	if stmt != nil {
		rows, err = stmt.QueryContext(ctx, args...)
	} else if err == nil {
		rows, err = c.QueryContext(ctx, query, args...)
	}
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		} else if visit != nil {
			visit()
		}
	}
	return rows.Err()
}

// Share returns how many of db's connections a store may keep: those that it wants, or for 0 up to four. At least one stays for
// a handler's transaction, and one for whatever else the program does.
func Share(db *sql.DB, wanted int) (own int, err error) {
	most := db.Stats().MaxOpenConnections
	if own = wanted; own == 0 && most > 0 {
		own = min(backend.OwnConnections, max(1, (most-1)/2))
	} else if own == 0 {
		own = backend.OwnConnections
	}
	if most > 0 && most < own+2 {
		return 0, fmt.Errorf("SetMaxOpenConns(%d) is too few: the store keeps %d for itself, and needs 2 more beside them", most, own)
	}
	return own, nil
}
