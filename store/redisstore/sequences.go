package redisstore

import (
	"context"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

var sequenceScript = script("sequence", "on_sequence")

// sequenceKey has the version of its layout in it.
func (s *store) sequenceKey(key backend.Key) string {
	return s.prefix + ":s1:{" + compact.EncodeToString(key[:]) + "}"
}

func (s *store) onSequence(ctx context.Context, key backend.Key, args ...any) (backend.Sequence, error) {
	reply := fieldsOf(s.runSmall(ctx, sequenceScript, s.sequenceKey(key), args...))
	sequence := backend.Sequence{Done: reply.number(), Started: reply.number()}
	copy(sequence.Holder[:], reply.text())
	sequence.Owner, sequence.Lowest, sequence.Idle = reply.text(), reply.number(), time.Duration(reply.number())*time.Millisecond
	return sequence, reply.err
}

func (s *store) Sequence(ctx context.Context, key backend.Key) (backend.Sequence, error) {
	return s.onSequence(ctx, key, "read")
}

func (s *store) Enter(ctx context.Context, turn backend.Turn, latest bool, evict string) (backend.Sequence, error) {
	return s.onSequence(ctx, turn.Key, "enter", turn.Seq, turn.Claim[:], turn.Owner, millis(turn.Retention), latest, evict)
}

func (s *store) AddWaiter(ctx context.Context, key backend.Key, waiter backend.Waiter, retention time.Duration) (backend.Sequence, error) {
	return s.onSequence(ctx, key, "wait", waiter.Seq, waiter.Guard+" "+waiter.ID, millis(retention))
}

func (s *store) Advance(ctx context.Context, turn backend.Turn) ([]backend.Waiter, error) {
	reply := fieldsOf(s.runSmall(ctx, sequenceScript, s.sequenceKey(turn.Key), "advance", turn.Seq, turn.Claim[:], millis(turn.Retention)))
	var waiters []backend.Waiter
	for reply.more() {
		guard, id, _ := strings.Cut(reply.text(), " ")
		waiters = append(waiters, backend.Waiter{Seq: reply.number(), Guard: guard, ID: id})
	}
	return waiters, reply.err
}
