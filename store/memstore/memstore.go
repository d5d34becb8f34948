// Package memstore keeps claims and dead letters in this process's memory. It suits tests, examples and handlers that
// can afford to forget: nothing outlives the process or is shared with another, so an irreversible guard refuses it.
//
// It is bounded. When it is full it evicts nothing, and acts as a store that is down until records expire.
package memstore

import (
	"errors"
	"fmt"
	"sync"

	"github.com/millguard/millguard/internal/backend"
)

// Store is an in-memory store. It is safe for concurrent use, and needs no closing.
type Store struct{ handle }

type handle = backend.Handle

// Option configures a Store.
type Option func(*settings) error

// settings is apart from the store, so that Option does not put the store's methods into the API.
type settings struct{ limit int64 }

// WithMaxBytes bounds what the store holds, claims and letters together. The default, 512 MiB, is about a million
// claims.
func WithMaxBytes(limit int64) Option {
	return func(s *settings) error {
		if limit <= 0 {
			return fmt.Errorf("WithMaxBytes: the limit must be positive, not %d", limit)
		}
		s.limit = limit
		return nil
	}
}

// New returns an empty store.
func New(opts ...Option) (*Store, error) {
	m := &memory{
		settings: settings{limit: 512 << 20}, claims: map[backend.Key]*claim{}, guards: map[string]*shelf{},
		sequences: map[backend.Key]*sequence{}, buckets: map[backend.Key]*bucket{}, withOutputs: map[backend.Key]*claim{},
		boards: map[string]map[string][]byte{},
	}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("memstore: an option is nil")
		}
		if err := opt(&m.settings); err != nil {
			return nil, fmt.Errorf("memstore: %w", err)
		}
	}
	return &Store{backend.NewHandle(m)}, nil
}

// overhead is what a record other than a letter is charged beside its variable parts.
const overhead = 512

var errFull = errors.New("memstore: the store is full; raise WithMaxBytes or shorten the retention")

type memory struct {
	settings
	mu        sync.Mutex
	used      int64
	expiries  expiries
	claims    map[backend.Key]*claim
	guards    map[string]*shelf
	sequences map[backend.Key]*sequence
	buckets   map[backend.Key]*bucket
	boards    map[string]map[string][]byte
	// withOutputs has those of the claims that hold outputs.
	withOutputs map[backend.Key]*claim
}

func (*memory) Durable() bool { return false }
