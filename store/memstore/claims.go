package memstore

import (
	"bytes"
	"container/heap"
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

type claim struct {
	lifetime
	guard  string
	record backend.Record
	// until is the end of the lease or the backoff.
	until time.Time
}

// look returns the record without its outputs. A nil claim is absent.
func (c *claim) look(now time.Time) backend.Record {
	if c == nil {
		return backend.Record{}
	}
	rec := c.record
	rec.Wait, rec.Outputs = max(0, c.until.Sub(now)), nil
	return rec
}

func (m *memory) Look(_ context.Context, key backend.Key) (backend.Record, error) {
	now := m.lock()
	defer m.mu.Unlock()
	return m.claims[key].look(now), nil
}

func (m *memory) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	rec, isNew, err := m.claim(req)
	if isNew && req.Admission != nil {
		rec.Admitted = m.admit(ctx, req.Admission)
	}
	return rec, err
}

// admit makes calls that cannot fail.
func (m *memory) admit(ctx context.Context, a *backend.Admission) backend.Admitted {
	for _, spending := range a.Spendings {
		spending.Queue = -1
		if wait, _ := m.Spend(ctx, spending); wait > 0 {
			return backend.Admitted{}
		}
	}
	if len(a.Spendings) > 0 {
		_, _ = m.Advance(ctx, a.Pass)
	}
	if seq, _ := m.Enter(ctx, a.Turn, a.Latest, ""); a.Turn.Seq > 0 && seq.Owner == a.Turn.Owner {
		return backend.Admitted{Spent: true, Entered: true, Done: seq.Done}
	}
	return backend.Admitted{Spent: true}
}

func (m *memory) claim(req backend.Request) (_ backend.Record, isNew bool, _ error) {
	now := m.lock()
	defer m.mu.Unlock()
	existing := m.claims[req.Key]
	if existing == nil && m.used+overhead > m.limit {
		return backend.Record{}, false, errFull
	}
	rec := existing.look(now)
	before := rec
	if existing == nil || rec.Fingerprint != req.Fingerprint {
		if rec.Ran || (rec.State.Leased() && rec.Wait > 0) {
			return rec, false, nil
		}
		rec = backend.Record{State: backend.Waiting, Fingerprint: req.Fingerprint}
	}
	if rec.State == backend.Rejected && req.WillRun && req.Release != "" && req.Release != rec.Release {
		rec.State, rec.Attempts, rec.FirstSeen = backend.Waiting, 0, time.Time{}
	}
	mine := rec.State.Leased() && (rec.Owner == req.Owner || rec.Owner == req.Forgive)
	if !mine {
		if rec.State.Settled() || rec.Owner == req.Owner || rec.Wait > 0 || (rec.Release != "" && req.Release == "") {
			return rec, false, nil
		}
		rec.Attempts++
	}
	if rec.State.HasOutputs() {
		rec.State, rec.Outputs = backend.Publishing, bytes.Clone(existing.record.Outputs)
	} else {
		rec.State = backend.Running
	}
	if rec.FirstSeen.IsZero() {
		rec.FirstSeen = req.FirstSeen.Truncate(time.Millisecond)
	}
	if rec.Owner, rec.Wait = req.Owner, req.Lease; req.WillRun {
		rec.Ran, rec.Release = true, req.Release
	}
	m.put(backend.Write{Guard: req.Guard, Key: req.Key, Record: rec, Retention: req.Retention}, now)
	rec.Known, rec.RanBefore = existing != nil, before.Ran
	if before.Fingerprint != rec.Fingerprint && !before.FirstSeen.IsZero() {
		rec.Replaced = before.Fingerprint
	}
	return rec, existing == nil, nil
}

// Write takes outputs even past the limit, since to refuse them would repeat the handler's effect. The excess is at
// most the outputs of the handlers that are running.
func (m *memory) Write(_ context.Context, w backend.Write) (bool, error) {
	now := m.lock()
	defer m.mu.Unlock()
	if existing := m.claims[w.Key]; existing != nil {
		old, rec := existing.record, w.Record
		if old.Owner != rec.Owner || (old.State == backend.Publishing && (rec.State == backend.Running || rec.State == backend.Waiting)) {
			return false, nil
		}
		if !old.State.Leased() {
			return old.State == rec.State, nil
		}
	}
	m.put(w, now)
	return true, nil
}

func (m *memory) EachOutputs(_ context.Context, guard string, visit func(backend.Key, []byte) error) error {
	m.lock()
	found := map[backend.Key][]byte{}
	for key, c := range m.withOutputs {
		if c.guard == guard {
			found[key] = bytes.Clone(c.record.Outputs)
		}
	}
	m.mu.Unlock()
	for key, outputs := range found {
		if err := visit(key, outputs); err != nil {
			return err
		}
	}
	return nil
}

func (m *memory) DropOutputs(_ context.Context, _ string, key backend.Key) error {
	m.lock()
	defer m.mu.Unlock()
	if c := m.claims[key]; c != nil && c.record.State.HasOutputs() {
		m.used -= int64(len(c.record.Outputs))
		c.record.State, c.record.Outputs, c.until = backend.Done, nil, time.Time{}
		delete(m.withOutputs, key)
	}
	return nil
}

func (m *memory) put(w backend.Write, now time.Time) {
	key, rec := w.Key, w.Record
	c := m.claims[key]
	if c == nil {
		c = &claim{guard: w.Guard}
		m.claims[key] = c
		m.track(&c.lifetime, func() {
			m.used -= int64(len(c.record.Outputs))
			delete(m.claims, key)
			delete(m.withOutputs, key)
		})
	}
	m.used += int64(len(rec.Outputs) - len(c.record.Outputs))
	rec.Outputs, rec.Known, rec.RanBefore, rec.Replaced = bytes.Clone(rec.Outputs), false, false, backend.Fingerprint{}
	rec.Admitted = backend.Admitted{}
	c.record, c.until = rec, now.Add(rec.Wait)
	if rec.State.HasOutputs() {
		m.withOutputs[key] = c
	} else {
		delete(m.withOutputs, key)
	}
	c.expires = c.until.Add(w.Retention)
	heap.Fix(&m.expiries, c.index)
}

func (m *memory) EndBackoff(_ context.Context, key backend.Key) (bool, error) {
	now := m.lock()
	defer m.mu.Unlock()
	c := m.claims[key]
	failed := c != nil && c.record.State == backend.Waiting && c.record.Attempts > 0
	if failed {
		c.until = now
	}
	return failed, nil
}
