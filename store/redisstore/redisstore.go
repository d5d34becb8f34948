// Package redisstore keeps claims and dead letters in Redis 6.2 or later: one server, Sentinel or Cluster.
//
// The store is trusted like a signing key, so give it a credential that publishers do not have. Every operation is one
// script, which in a cluster keeps to one slot, and is safe when go-redis sends it twice.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/internal/backend"
)

// Store is a store in Redis. It is safe for concurrent use. It does not own its client, and needs no closing.
type Store struct{ handle }

type handle = backend.Handle

// Option configures a Store.
type Option func(*settings) error

// settings is apart from the store, so that Option does not put the store's methods into the API.
type settings struct {
	prefix        string
	timeout       time.Duration
	logger        *slog.Logger
	allowEviction bool
	replicas      replicas
}

// WithPrefix sets what every key starts with. The default is "millguard". Stores with different prefixes share nothing.
func WithPrefix(prefix string) Option {
	return func(s *settings) error {
		if prefix == "" || strings.ContainsAny(prefix, "{}") {
			return fmt.Errorf("WithPrefix: %q is empty or has a brace, which Redis Cluster reads as a hash tag", prefix)
		}
		s.prefix = prefix
		return nil
	}
}

// WithTimeout bounds each call to Redis, whatever the client's own settings are. The default is 10 seconds.
func WithTimeout(timeout time.Duration) Option {
	return func(s *settings) error {
		if timeout <= 0 {
			return fmt.Errorf("WithTimeout: the timeout must be positive, not %s", timeout)
		}
		s.timeout = timeout
		return nil
	}
}

// WithLogger sets where warnings about the server's configuration go. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		s.logger = logger
		return nil
	}
}

// InsecureAllowEviction lets the store start on a server that evicts keys when it is full. An evicted claim lets an
// effect repeat, and an evicted dead letter is lost, so an irreversible guard refuses such a store.
func InsecureAllowEviction() Option {
	return func(s *settings) error {
		s.allowEviction = true
		return nil
	}
}

// New returns a store on client. It fails if Redis does not answer, does not run scripts, or has a maxmemory-policy
// other than noeviction. It warns if the server does not tell its policy, or keeps no append-only file.
func New(ctx context.Context, client redis.UniversalClient, opts ...Option) (*Store, error) {
	s := &store{client: client, listed: new(sync.Map), oneServer: new(atomic.Pointer[probe]), settings: settings{prefix: "millguard", timeout: 10 * time.Second, logger: slog.Default()}}
	if err := s.start(ctx, opts); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	// go-redis sends pipelines on connections of their own, and the first message should not wait for one.
	s.lanes = new(sync.Map)
	if _, err := s.needing(leastReplicas).Look(ctx, backend.Key{}); err != nil {
		return nil, fmt.Errorf("redisstore: cannot send a pipeline to Redis: %w", err)
	}
	return &Store{backend.NewHandle(s)}, nil
}

type store struct {
	settings
	client redis.UniversalClient
	// lanes has a *lane for each server, once the store has started.
	lanes *sync.Map
	// listed has the time at which each shelf of held messages was last added to the set of guards.
	listed *sync.Map
	// oneServer is nil until hasOneServer has been asked.
	oneServer *atomic.Pointer[probe]
}

func (s *store) start(ctx context.Context, opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			return errors.New("an option is nil")
		}
		if err := opt(&s.settings); err != nil {
			return err
		}
	}
	if value := reflect.ValueOf(s.client); s.client == nil || (value.Kind() == reflect.Pointer && value.IsNil()) {
		return errors.New("the client is nil")
	}
	if _, ring := s.client.(*redis.Ring); ring {
		return errors.New("a redis.Ring moves keys to another server when one is down, which would forget claims")
	}
	if err := s.checkReplicas(); err != nil {
		return err
	}
	if _, err := s.needing(leastReplicas).Look(ctx, backend.Key{}); err != nil {
		return fmt.Errorf("cannot run a script in Redis: %w", err)
	}
	_, err := bounded(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.inspect(ctx) })
	return err
}

func (s *store) Durable() bool { return !s.allowEviction }
