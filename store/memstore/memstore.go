// Package memstore keeps claims and dead letters in this process's memory. It suits tests, examples and handlers that
// can afford to forget: nothing outlives the process or is shared with another, so an irreversible guard refuses it.
//
// It is bounded. When it is full it evicts nothing, and acts as a store that is down until records expire.
package memstore

import (
	"errors"
	"fmt"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/protocol"
)

// Store is an in-memory store. It is safe for concurrent use, and needs no closing.
type Store struct{ handle }

type handle = backend.Handle

// Option configures a Store.
type Option func(*settings) error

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
	s := settings{limit: 512 << 20}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("memstore: an option is nil")
		}
		if err := opt(&s); err != nil {
			return nil, fmt.Errorf("memstore: %w", err)
		}
	}
	return &Store{backend.NewHandle(protocol.New(newRows(s.limit), nil))}, nil
}
