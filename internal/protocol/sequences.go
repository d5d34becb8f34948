package protocol

import (
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// sequence is the head of its partition. Its waiters are under the time of its birth, so none outlives it into the next.
type sequence struct {
	backend.Sequence
	born, advanced int64
}

func (s *sequence) fields(r *record) {
	number(r, &s.Done, &s.Started, &s.Lowest, &s.born, &s.advanced)
	r.digest(s.Holder[:])
	r.name(&s.Owner)
}

type waiter backend.Waiter

func (w *waiter) fields(r *record) {
	number(r, &w.Seq)
	r.name(&w.Guard, &w.ID)
}

func sequenceKey(key backend.Key) string { return digestKey("s ", key[:]) }

func (st *step) sequence() *sequence {
	s := &sequence{born: st.now}
	if decode(st.head, s) && s.Done > 0 {
		s.Idle = time.Duration(max(0, st.now-s.advanced))
	}
	return s
}

// putSequence is taken even past a store's bound, since each follows a claim that was within it.
func (st *step) putSequence(s *sequence, retention time.Duration) {
	st.write(Row{Key: st.key, Value: encode(s), Expires: st.in(retention), Cost: overhead})
}

func (s *sequence) advance(turn backend.Turn, now int64) {
	if turn.Seq > s.Done {
		s.Done, s.advanced = turn.Seq, now
	}
	if s.Holder == turn.Claim {
		s.Holder, s.Owner = backend.Key{}, ""
	}
}

func (s *sequence) wakes() bool { return s.Lowest > 0 && s.Lowest <= s.Done+1 }

func (s *store) Sequence(ctx context.Context, key backend.Key) (backend.Sequence, error) {
	return run(ctx, s, sequenceKey(key), reading, func(st *step) backend.Sequence { return st.sequence().Sequence })
}

func (s *store) Enter(ctx context.Context, turn backend.Turn, latest bool, evict string) (backend.Sequence, error) {
	return run(ctx, s, sequenceKey(turn.Key), writing, func(st *step) backend.Sequence {
		seq := st.sequence()
		if turn.Seq <= seq.Done || (latest && turn.Seq < seq.Started) || (!latest && turn.Seq > seq.Done+1) ||
			(seq.Owner != "" && seq.Holder != turn.Claim && seq.Owner != evict) {
			return seq.Sequence
		}
		seq.Holder, seq.Owner, seq.Started = turn.Claim, turn.Owner, max(seq.Started, turn.Seq)
		st.putSequence(seq, turn.Retention)
		return seq.Sequence
	})
}

func (s *store) Advance(ctx context.Context, turn backend.Turn) ([]backend.Waiter, error) {
	return run(ctx, s, sequenceKey(turn.Key), writing, func(st *step) (next []backend.Waiter) {
		seq := st.sequence()
		if seq.advance(turn, st.now); seq.wakes() {
			waiters := st.key + digits(seq.born)
			seq.Lowest = 0
			for _, row := range must(st.Scan(waiters, waiters+digits(seq.Done+2), all, false)) {
				var w waiter
				decode(row.Value, &w)
				if next = append(next, backend.Waiter(w)); w.Seq <= seq.Done {
					st.delete(row.Key)
				} else {
					seq.Lowest = w.Seq
				}
			}
			if seq.Lowest == 0 {
				for _, row := range st.scan(waiters, digits(seq.Done+2), 1) {
					seq.Lowest = timeIn(row.Key, waiters)
				}
			}
		}
		st.putSequence(seq, turn.Retention)
		return next
	})
}

// AddWaiter keeps the waiter for the retention, which is longer than a message waits for its turn.
func (s *store) AddWaiter(ctx context.Context, key backend.Key, w backend.Waiter, retention time.Duration) (backend.Sequence, error) {
	return run(ctx, s, sequenceKey(key), writing, func(st *step) backend.Sequence {
		seq := st.sequence()
		if seq.Lowest == 0 || w.Seq < seq.Lowest {
			seq.Lowest = w.Seq
		}
		st.putSequence(seq, retention)
		st.put(st.key+digits(seq.born)+digits(w.Seq)+word(w.Guard)+word(w.ID), encode((*waiter)(&w)), st.in(retention))
		return seq.Sequence
	})
}
