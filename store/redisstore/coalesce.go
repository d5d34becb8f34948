package redisstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/internal/backend"
)

// overtake is how long calls wait behind a round trip before they take a connection of their own, so that one that
// hangs holds up nothing else.
const overtake = 10 * time.Millisecond

// enough is how many waiting calls leave without waiting further. Otherwise a busy worker's messages fall into step,
// and it and Redis each idle while the other works.
const enough = 32

// lane sends the small calls for one server. A call that finds it idle leaves at once, and those that come during a
// round trip go together in the next.
type lane struct {
	mu sync.Mutex
	// sender is the goroutine that will send next, or nil.
	sender *sender
	next   *batch
}

type sender struct{ _ byte } // Not of size zero, so that each has an address of its own.

// batch is the calls of one round trip.
type batch struct {
	cmds []redis.Cmder
	// ctx ends when they are answered, or have timed out.
	ctx      context.Context
	end      context.CancelFunc
	answered atomic.Bool
	// err is the first of their errors, or that of a client's hook which did not send them.
	err error
	// late is set for a batch that waits behind another.
	late *time.Timer
}

// runSmall is run for a script whose arguments and work are small, and which may share its round trip.
func (s *store) runSmall(ctx context.Context, script *redis.Script, key string, args ...any) (*redis.Cmd, error) {
	return s.runSmallOn(ctx, script, declared(key), args)
}

func (s *store) runSmallOn(ctx context.Context, script *redis.Script, keys []string, args []any) (*redis.Cmd, error) {
	l := s.laneOf(ctx, keys[0])
	if l == nil {
		return s.runOn(ctx, script, slices.Clone(keys), slices.Clone(args)) // The copies let the caller's stay on its stack.
	}
	words := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", script.Hash(), len(keys))
	for _, key := range keys {
		words = append(words, key)
	}
	cmd := redis.NewCmd(ctx, append(words, args...)...)
	cmd.SetFirstKeyPos(3)
	b := l.join(s, cmd)
	select {
	case <-b.ctx.Done():
	case <-ctx.Done():
	}
	switch {
	case !b.answered.Load():
		return nil, fmt.Errorf("no answer from Redis: %w", errors.Join(ctx.Err(), b.ctx.Err()))
	case cmd.Err() == nil && cmd.Val() != nil:
	case errors.Is(cmd.Err(), redis.ErrClosed):
		return nil, backend.ErrClosed
	case noScript(cmd.Err()) || moving(cmd.Err()):
		deadline, _ := b.ctx.Deadline()
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		return s.runOn(ctx, script, slices.Clone(keys), slices.Clone(args))
	case cmd.Err() == nil && b.err != nil:
		return nil, b.err
	}
	return cmd, cmd.Err()
}

// laneOf returns nil for a call that must go alone. Each master of a cluster has its own lane, so that one that is down
// delays no other.
func (s *store) laneOf(ctx context.Context, key string) *lane {
	if s.lanes == nil || s.replicas.n > 0 || ctx.Err() != nil {
		return nil
	}
	var server string
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		master, err := cluster.MasterForKey(ctx, key) // New has loaded the cluster's layout, so this makes no call.
		if err != nil {
			return nil
		}
		server = master.Options().Addr
	}
	l, known := s.lanes.Load(server)
	if !known {
		l, _ = s.lanes.LoadOrStore(server, &lane{})
	}
	return l.(*lane)
}

func (l *lane) join(s *store, cmd redis.Cmder) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.next
	if b == nil {
		b = &batch{}
		b.ctx, b.end = context.WithTimeout(context.Background(), s.timeout)
		if l.next = b; l.sender == nil {
			l.start(s, true)
		} else {
			b.late = time.AfterFunc(overtake, func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				if l.next == b {
					l.start(s, true)
				}
			})
		}
	}
	if b.cmds = append(b.cmds, cmd); len(b.cmds) == enough {
		l.start(s, false)
	}
	return b
}

// start replaces the sender. It takes a goroutine because go-redis does not watch a context while it reads.
//
// Unless enough calls wait, a sender yields before it takes any, so that goroutines which are about to call share the
// round trip. In an idle process there are none, and that costs nothing.
func (l *lane) start(s *store, yield bool) {
	me := &sender{}
	l.sender = me
	go func() {
		if yield {
			runtime.Gosched()
		}
		for b := l.take(me); b != nil; b = l.take(me) {
			pipe := s.client.Pipeline()
			_ = pipe.BatchProcess(b.ctx, b.cmds...) // It only queues them.
			_, b.err = pipe.Exec(b.ctx)
			b.answered.Store(true)
			b.end()
			runtime.Gosched()
		}
	}()
}

// take returns what is waiting, unless this sender has been overtaken.
func (l *lane) take(me *sender) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sender != me {
		return nil
	}
	b := l.next
	if l.next = nil; b == nil {
		l.sender = nil
	} else if b.late != nil {
		b.late.Stop()
	}
	return b
}
