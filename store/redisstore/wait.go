package redisstore

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/internal/backoff"
)

// WithReplicas counts a claim, a completion, a dead letter or a held message as written only once the master's replicas
// have it, by Redis's WAIT: all that have been in step lately, and at least n. So a handler starts, and a message is
// acked, only on records that a failover keeps. If fewer than n answer within timeout, the store is down: New fails, and
// messages wait. They also wait for a further replica that falls silent, for [WithReplicaGrace]. The default is to wait
// for none.
//
// The timeout must be shorter than that of [WithTimeout], and should be shorter than the client's ReadTimeout. The
// client must be a [*redis.Client], which is also what Sentinel gives, or a [*redis.ClusterClient].
func WithReplicas(n int, timeout time.Duration) Option {
	return func(s *settings) error {
		if n < 1 || timeout <= 0 {
			return fmt.Errorf("WithReplicas: the number and the timeout must be positive, not %d and %s", n, timeout)
		}
		s.replicas.n, s.replicas.timeout = n, timeout
		return nil
	}
}

// WithReplicaGrace sets how long messages wait for a replica that has fallen silent, before [WithReplicas] goes on without
// it. It must outlast a failover, in which that replica is the new master, and should be well below the guard's lease. The
// default is 10 seconds. Zero waits for no more than the n of WithReplicas, which can lose writes in a planned failover.
func WithReplicaGrace(grace time.Duration) Option {
	return func(s *settings) error {
		if grace < 0 {
			return fmt.Errorf("WithReplicaGrace: the time must not be negative, as %s is", grace)
		}
		s.replicas.grace, s.replicas.hasGrace = grace, true
		return nil
	}
}

// replicas is what a call waits for. The zero value waits for nothing.
type replicas struct {
	n              int
	timeout, grace time.Duration
	hasGrace       bool
	need           need
	// rosters has a *roster for each master's address.
	rosters *sync.Map
}

// forget is how long a replica's silence is remembered with no call to confirm it. A worker that waits calls more often.
func (r replicas) forget() time.Duration { return r.grace + r.timeout + backoff.Store.Max }

// need is how many replicas must answer for a call to succeed.
type need int

const (
	everyReplica need = iota
	// leastReplicas is for New, which should not fail for a replica that is about to be given up.
	leastReplicas
	// noReplica is for Take, whose loss only delivers a letter twice. Were it to fail after the master had applied it, each
	// poll during an outage would count as a delivery. Its polls still tell an idle worker of new replicas.
	noReplica
)

func (s *store) needing(need need) *store {
	other := *s
	other.replicas.need = need
	return &other
}

// unreplicated is for a read on which no ack and no effect depends.
func (s *store) unreplicated() *store {
	other := *s
	other.replicas = replicas{}
	return &other
}

func (s *store) checkReplicas() error {
	if s.replicas.n == 0 {
		if s.replicas.hasGrace {
			return errors.New("WithReplicaGrace: it has no effect without WithReplicas")
		}
		return nil
	}
	if s.replicas.rosters = new(sync.Map); !s.replicas.hasGrace {
		s.replicas.grace = 10 * time.Second
	}
	if s.replicas.timeout >= s.timeout {
		return fmt.Errorf("WithReplicas: the timeout, %s, must be shorter than that of WithTimeout, %s", s.replicas.timeout, s.timeout)
	}
	switch s.client.(type) {
	case *redis.Client, *redis.ClusterClient:
		return nil
	}
	return fmt.Errorf("WithReplicas: a %T may send a write and its WAIT on different connections; "+
		"use a *redis.Client or a *redis.ClusterClient", s.client)
}

//go:embed lua/mark.lua
var markSource string

// runReplicated runs a script, and waits for the replicas.
func (s *store) runReplicated(ctx context.Context, script *redis.Script, keys []string, args []any) (*redis.Cmd, error) {
	key := keys[0]
	cmd, err := s.replicated(ctx, key, func(pipe redis.Pipeliner) *redis.Cmd { return script.EvalSha(ctx, pipe, keys, args...) })
	if noScript(err) {
		return s.replicated(ctx, key, func(pipe redis.Pipeliner) *redis.Cmd { return script.Eval(ctx, pipe, keys, args...) })
	}
	return cmd, err
}

// replicated sends a command on key, a mark and a WAIT as one pipeline to the key's master. WAIT covers only the writes
// of its own connection, and go-redis keeps a server's pipeline on one, also when it sends it again.
//
// The mark is for a command that writes nothing, because an earlier try or another worker has: replicas that have the
// mark have all that came before it.
func (s *store) replicated(ctx context.Context, key string, queue func(redis.Pipeliner) *redis.Cmd) (_ *redis.Cmd, err error) {
	master, _ := s.client.(*redis.Client)
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		// A cluster's own pipeline would send the WAIT, which has no key, to any node.
		if master, err = cluster.MasterForKey(ctx, key); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil && !errors.Is(err, redis.Nil) {
				cluster.ReloadState(ctx) // The slot may have another master by now.
			}
		}()
	}
	rules := s.replicas
	roster, err := s.rosterOf(ctx, master)
	if err != nil {
		return nil, err
	}
	known, await := roster.ask(time.Now(), rules)
	need := [...]int{everyReplica: known, leastReplicas: rules.n, noReplica: 0}[rules.need]
	pipe := master.Pipeline()
	// Before the write, WAIT counts at once the replicas that have an earlier one. INFO would need a wider ACL.
	online := pipe.Do(ctx, "WAIT", 0, 1)
	cmd := queue(pipe)
	mark := pipe.Eval(ctx, markSource, []string{key, s.markKey(key)})
	wait := pipe.Do(ctx, "WAIT", await, millis(rules.timeout))
	if _, err := pipe.Exec(ctx); cmd.Err() == nil && cmd.Val() == nil && err != nil { // A client's hook did not send it.
		return nil, err
	}
	if redis.IsReadOnlyError(mark.Err()) {
		// The master has stepped down, and its name may lead to the new one. go-redis replaces such connections, but only if
		// a pipeline's first command is refused in this way.
		_, _ = master.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Del(ctx, s.markKey(key)).Err() })
	}
	if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	answered, err := wait.Int()
	if err = cmp.Or(mark.Err(), err); err != nil && need > 0 {
		return nil, err
	}
	if seen, _ := online.Int(); err == nil && rules.grace > 0 {
		s.share(ctx, master, roster, seen, answered)
	}
	switch {
	case answered >= need:
		return cmd, cmd.Err()
	case answered < rules.n:
		return nil, fmt.Errorf("%d of the %d replicas that WithReplicas asks for answered within %s", answered, rules.n, rules.timeout)
	}
	return nil, fmt.Errorf("%d of the master's %d replicas answered within %s; a failover may be under way, "+
		"so a silent one is given up only after %s", answered, need, rules.timeout, rules.grace)
}

// rosterKey has a master's count of replicas, for a worker that starts in the middle of a failover. The 1 is its version.
// It is sent straight to the master, and all of a cluster's but one refuse it; there a planned failover is safe by itself.
func (s *store) rosterKey() string { return s.prefix + ":replicas1" }

func (s *store) rosterOf(ctx context.Context, master *redis.Client) (*roster, error) {
	addr := master.Options().Addr
	found, known := s.replicas.rosters.Load(addr)
	if !known {
		stored := master.Get(ctx, s.rosterKey())
		if err := stored.Err(); err != nil && !errors.Is(err, redis.Nil) && !moving(err) && !redis.HasErrorPrefix(err, "NOPERM") {
			return nil, err
		}
		count, _ := stored.Int()
		if s.replicas.grace == 0 {
			count = 0
		}
		found, _ = s.replicas.rosters.LoadOrStore(addr, &roster{known: max(count, s.replicas.n)})
	}
	return found.(*roster), nil
}

// share tells the roster of a call's answers, and other workers of any change.
func (s *store) share(ctx context.Context, master *redis.Client, r *roster, online, answered int) {
	known, change := r.count(time.Now(), s.replicas, online, answered)
	if change < 0 {
		s.logger.WarnContext(ctx, "millguard: a Redis replica does not answer, and writes no longer wait for it", "replicas", known)
	}
	if change != 0 {
		master.Set(ctx, s.rosterKey(), known, 0)
	}
}
