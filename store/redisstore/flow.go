package redisstore

import (
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

var (
	factScript      = join([]string{"fact"})
	listGuardScript = join([]string{"list_guard"})
)

// Flow declares only the key that it reads, so that messages go on while the slot of their guard's letters moves.
func (s *store) Flow(ctx context.Context, guard string) ([]byte, time.Time, error) {
	reply := fieldsOf(s.read(ctx, factScript, s.shelfKey(guard)+"facts", backend.FlowFact))
	return []byte(reply.text()), time.Unix(reply.number(), 1000*reply.number()), reply.err
}

// SwapFlow works on a server that is full, since a pause is one way to stop it from filling.
func (s *store) SwapFlow(ctx context.Context, guard string, old, value, note []byte) (bool, error) {
	if _, err := s.run(ctx, listGuardScript, s.guardsKey(), guard); err != nil {
		return false, err
	}
	return flag(s.onShelf(ctx, guard, "swap_fact", backend.FlowFact, old, value, note))
}
