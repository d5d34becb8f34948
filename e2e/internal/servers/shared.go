package servers

import (
	"slices"
	"sync"
	"testing"
)

// shared is a server that runs for as long as any test that asked for it, or for as long as Keep says.
type shared[T comparable] struct {
	sync.Mutex
	server T
	users  int
	owner  *lasting
}

var kept struct {
	sync.Mutex
	on     bool
	leaves []func()
}

// Keep runs a package's tests, and stops no shared server before the last has ended.
func Keep(m *testing.M) int {
	kept.on = true
	defer func() {
		for _, leave := range kept.leaves {
			leave()
		}
	}()
	return m.Run()
}

func (s *shared[T]) get(tb testing.TB, start func(owner testing.TB) T) T {
	tb.Helper()
	s.Lock()
	defer s.Unlock()
	if s.users++; s.owner == nil {
		s.owner = &lasting{}
	}
	kept.Lock()
	if kept.on {
		kept.leaves = append(kept.leaves, s.leave)
	} else {
		tb.Cleanup(s.leave)
	}
	kept.Unlock()
	if s.server == *new(T) {
		s.owner.TB = tb
		s.server = start(s.owner)
	}
	return s.server
}

func (s *shared[T]) leave() {
	s.Lock()
	defer s.Unlock()
	if s.users--; s.users == 0 {
		for _, cleanup := range slices.Backward(s.owner.cleanups) {
			cleanup()
		}
		s.server, s.owner = *new(T), nil
	}
}

// lasting is a test whose clean-ups outlast it.
type lasting struct {
	testing.TB
	cleanups []func()
}

func (l *lasting) Cleanup(cleanup func()) { l.cleanups = append(l.cleanups, cleanup) }

func (*lasting) Failed() bool { return false }
