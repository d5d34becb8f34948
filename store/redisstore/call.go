package redisstore

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/internal/backend"
)

//go:embed lua/*.lua
var sources embed.FS

// script joins the named files of the lua folder, after the contract's constants and the clock.
func script(names ...string) *redis.Script { return join(append([]string{"clock"}, names...)) }

// scriptWithShortcut is script, with a file before the clock that may answer the common case at once.
func scriptWithShortcut(shortcut string, names ...string) *redis.Script {
	return join(append([]string{shortcut, "clock"}, names...))
}

func join(names []string) *redis.Script {
	source := fmt.Appendf(nil, "local max_groups, history_retention, result_retention, held_release = %d, %d, %d, %q\n",
		backend.MaxGroups, millis(backend.HistoryRetention), millis(backend.ResultRetention), backend.HeldRelease)
	for _, name := range names {
		part, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, part...)
	}
	return redis.NewScript(string(source))
}

// run runs a script on one key, or on the family of keys that it stands for.
func (s *store) run(ctx context.Context, script *redis.Script, key string, args ...any) (*redis.Cmd, error) {
	return s.runOn(ctx, script, declared(key), args)
}

// read runs a script that only reads one key. It waits for no replica.
func (s *store) read(ctx context.Context, script *redis.Script, key string, args ...any) (*redis.Cmd, error) {
	return bounded(ctx, s, func(ctx context.Context) (*redis.Cmd, error) {
		cmd := script.Run(ctx, s.client, []string{key}, args...)
		return cmd, cmd.Err()
	})
}

func (s *store) runOn(ctx context.Context, script *redis.Script, keys []string, args []any) (*redis.Cmd, error) {
	return bounded(ctx, s, func(ctx context.Context) (*redis.Cmd, error) {
		return s.outwaitMove(ctx, func() (*redis.Cmd, error) {
			if s.replicas.n > 0 {
				return s.runReplicated(ctx, script, keys, args)
			}
			cmd := script.Run(ctx, s.client, keys, args...)
			return cmd, cmd.Err()
		})
	})
}

func noScript(err error) bool {
	return err != nil && (errors.Is(err, redis.ErrNoScript) || redis.HasErrorPrefix(err, "NOSCRIPT"))
}

var commandScript = join([]string{"command"})

// do runs one plain command on one key.
func (s *store) do(ctx context.Context, command, key string, args ...any) (*redis.Cmd, error) {
	return s.run(ctx, commandScript, key, append([]any{command}, args...)...)
}

// bounded returns when call does, or when ctx or the store's timeout ends. It takes a goroutine because go-redis does
// not watch a context while it reads; the goroutine ends with the client's own read timeout.
func bounded[T any](ctx context.Context, s *store, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	type result struct {
		value T
		err   error
	}
	answered := make(chan result, 1)
	go func() {
		value, err := call(ctx)
		answered <- result{value, err}
	}()
	select {
	case r := <-answered:
		if errors.Is(r.err, redis.ErrClosed) {
			r.err = backend.ErrClosed
		}
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, fmt.Errorf("no answer from Redis: %w", ctx.Err())
	}
}

// standIn returns a new client for the servers of one that has been closed, or nil if there can be none.
func standIn(closed redis.UniversalClient) redis.UniversalClient {
	switch closed := closed.(type) {
	case *redis.Client:
		o := closed.Options()
		return redis.NewClient(&redis.Options{
			Network: o.Network, Addr: o.Addr, DB: o.DB, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
			Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
			CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
			Protocol: 2, PoolSize: 1, DialerRetries: 1, MaxRetries: -1,
		})
	case *redis.ClusterClient:
		o := closed.Options()
		return redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: o.Addrs, ClusterSlots: o.ClusterSlots, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
			Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
			CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
			Protocol: 2, PoolSize: 1,
		})
	}
	return nil
}

// millis rounds up, so that no wait is cut short and no positive time becomes zero.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
