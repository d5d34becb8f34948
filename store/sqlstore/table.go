package sqlstore

import (
	"context"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/protocol"
	"github.com/millguard/millguard/internal/sqltx"
)

// fault is what an error of the database says about its cause.
type fault int

const (
	other fault = iota
	// conflict is a deadlock, a lock's timeout or a busy database, and duplicate a key that is there already.
	conflict
	duplicate
	// unwell is a database that is read-only or full, and crowded one that takes no more connections.
	unwell
	crowded
	// refused is a statement that would have ended a handler's transaction, or a commit that its writes made fail.
	refused
)

// table is the protocol.Rows.
type table struct {
	s *store
	// turns lets one step at a time wait for each head's lock, so that a busy shelf cannot take every connection.
	mu    sync.Mutex
	turns map[string]*turn
}

type turn struct {
	taken chan struct{}
	users int
}

func (*table) Durable() bool { return true }

func (t *table) Step(ctx context.Context, head string, writes bool, do func(protocol.Tx) error) error {
	s := t.s
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if writes {
		turn, leave := t.queue(head)
		defer leave()
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	} else if err := s.retry(ctx, func() error { return s.glance(ctx, head, do) }); !errors.Is(err, errNeedsSnapshot) {
		return err
	}
	return s.transact(ctx, writes, func(c *sqltx.Conn) error {
		return (&step{s: s, ctx: ctx, c: c, key: head, writes: writes, consistent: true}).run(do)
	})
}

func (t *table) queue(head string) (_ chan struct{}, leave func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.turns == nil {
		t.turns = map[string]*turn{}
	}
	if t.turns[head] == nil {
		t.turns[head] = &turn{taken: make(chan struct{}, 1)}
	}
	own := t.turns[head]
	own.users++
	return own.taken, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if own.users--; own.users == 0 {
			delete(t.turns, head)
		}
	}
}

// glance is a step that reads only its head, as most do, and so needs no transaction.
func (s *store) glance(ctx context.Context, head string, do func(protocol.Tx) error) error {
	c, err := s.readers.Get(ctx)
	if err != nil {
		return err
	}
	st := &step{s: s, ctx: ctx, c: c, key: head}
	err = st.readHead()
	if c.Release(err == nil); err != nil {
		return err
	}
	return do(st)
}

// transact runs work in a transaction of the store's own.
func (s *store) transact(ctx context.Context, writes bool, work func(*sqltx.Conn) error) error {
	return s.retry(ctx, func() error {
		c, err := s.begin(ctx, writes)
		if err != nil {
			return err
		}
		if err = work(c); err == nil {
			err = c.Exec(ctx, "COMMIT")
		}
		c.Release(err == nil || c.Exec(ctx, "ROLLBACK") == nil && s.faultOf(err) != unwell)
		return err
	})
}

// retry repeats a call that lost to another, or found its connection closed. Every call of the contract is safe to repeat.
func (s *store) retry(ctx context.Context, call func() error) error {
	for closed := 0; ; {
		err := call()
		switch kind := s.faultOf(err); {
		case errors.Is(err, driver.ErrBadConn) && closed < 5:
			closed++
		case kind == duplicate && ctx.Err() == nil:
		case kind != conflict || !backoff.Sleep(ctx, time.Millisecond/2+rand.N(time.Millisecond)):
			return err
		}
	}
}

// cleanUp deletes what has expired, in small batches, and has each shelf count its letters that did.
func (s *store) cleanUp(ctx context.Context) error {
	const batch = 500
	_, now, err := s.Flow(ctx, "")
	for more := true; more && err == nil; {
		var key []byte
		args := []any{now.UnixNano()}
		err = s.query(ctx, "SELECT k FROM "+s.quoted+" WHERE expires <= ? LIMIT ?", []any{args[0], batch}, []any{&key}, func() { args = append(args, key) })
		if more = len(args) > batch; err == nil && len(args) > 1 {
			call, cancel := context.WithTimeout(ctx, s.timeout)
			err = s.transact(call, true, func(c *sqltx.Conn) error {
				return c.Exec(call, "DELETE FROM "+s.quoted+" WHERE expires + 0 <= ? AND k IN ("+marks("?", len(args)-1)+")", args...)
			})
			cancel()
		}
	}
	if err != nil {
		return err
	}
	shelves, err := s.Guards(ctx)
	for i := 0; err == nil && i < len(shelves); i++ {
		_, err = s.Room(ctx, shelves[i])
	}
	return err
}
