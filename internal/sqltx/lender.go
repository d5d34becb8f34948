package sqltx

import (
	"context"
	"database/sql"
	"errors"

	"github.com/millguard/millguard/internal/backend"
)

// Line is where handlers wait for a transaction. A nil one has no bound.
type Line chan struct{}

// NewLine returns the line for a pool of which the store keeps own. It leaves one connection free, or handlers that query the
// pool in their transactions would wait for each other for ever.
func NewLine(db *sql.DB, own int) Line {
	if most := db.Stats().MaxOpenConnections; most > 0 {
		return make(Line, most-own-1)
	}
	return nil
}

// Join waits for a place and then calls open, for as long as backend.InLine allows. After that it returns
// backend.ErrNoConnection. To release the connection gives the place up.
func (l Line) Join(ctx context.Context, open func(context.Context) (*Conn, error)) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	waiting, cancel := backend.InLine(ctx)
	defer cancel()
	c, err := l.join(waiting, open)
	if err != nil && waiting.Err() != nil && !errors.Is(ctx.Err(), context.Canceled) {
		return nil, backend.ErrNoConnection
	}
	return c, err
}

func (l Line) join(ctx context.Context, open func(context.Context) (*Conn, error)) (*Conn, error) {
	if l == nil {
		return open(ctx)
	}
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c, err := open(ctx)
	if err != nil {
		<-l
		return nil, err
	}
	lent := *c
	lent.release = func(keep bool) {
		c.Release(keep)
		<-l
	}
	return &lent, nil
}

// Borrow returns a connection that goes back to the user's pool.
func Borrow(ctx context.Context, db *sql.DB) (*Conn, error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: conn}
	c.release = func(keep bool) {
		if !keep {
			c.discard()
		}
		_ = c.Close() // It fails only if it is closed already.
	}
	return c, nil
}
