package protocol

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// known lists the shelves. A guard's facts are written under its shelf, and are apart from it so that to read them tidies nothing.
const known = "k "

func factsOf(guard string) string { return "f " + word(guard) }

func boardOf(board string) string { return "b " + word(board) }

// named returns the values under a prefix, by the names that follow it.
func (s *store) named(ctx context.Context, prefix string) (map[string][]byte, error) {
	return run(ctx, s, prefix, reading, func(st *step) map[string][]byte {
		values := map[string][]byte{}
		for _, row := range st.scan(prefix, "", all) {
			values[nameIn(row.Key, prefix)] = bytes.Clone(row.Value)
		}
		return values
	})
}

func (s *store) Guards(ctx context.Context) (guards []string, err error) {
	shelves, err := s.named(ctx, known)
	for name := range shelves {
		guards = append(guards, name)
	}
	slices.Sort(guards)
	return guards, err
}

func (s *store) Facts(ctx context.Context, guard string) (map[string][]byte, error) {
	return s.named(ctx, factsOf(guard))
}

func (s *store) SetFact(ctx context.Context, guard, name string, value []byte) error {
	return s.change(ctx, guard, creating, func(sh *shelf) { sh.put(factsOf(guard)+word(name), value, Never) })
}

func (s *store) Flow(ctx context.Context, guard string) (value []byte, now time.Time, err error) {
	now, err = run(ctx, s, factsOf(guard)+word(backend.FlowFact), reading, func(st *step) time.Time {
		value = bytes.Clone(st.head)
		return timeOf(st.now)
	})
	return value, now, err
}

func (s *store) SwapFlow(ctx context.Context, guard string, old, value, note []byte) (bool, error) {
	return onShelf(ctx, s, guard, creating, func(sh *shelf) bool {
		key := factsOf(guard) + word(backend.FlowFact)
		if stored := sh.get(key)[0]; bytes.Equal(stored, value) || !bytes.Equal(stored, old) {
			return bytes.Equal(stored, value)
		}
		if sh.put(key, value, Never); len(note) > 0 {
			sh.note(note, nil)
		}
		return true
	})
}

func (s *store) Board(ctx context.Context, board string) (map[string][]byte, error) {
	return s.named(ctx, boardOf(board))
}

// Post puts no head, since it reads nothing.
func (s *store) Post(ctx context.Context, board string, records map[string][]byte) error {
	_, err := run(ctx, s, boardOf(board), writing, func(st *step) bool {
		for name, value := range records {
			if len(value) > 0 {
				st.put(st.key+word(name), value, Never)
			} else {
				st.delete(st.key + word(name))
			}
		}
		return true
	})
	return err
}
