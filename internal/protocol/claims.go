package protocol

import (
	"bytes"
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// claim is the head of its partition. Its outputs are a blob, and are listed under their guard.
type claim struct {
	backend.Record
	guard string
	// until is the end of the lease or the backoff, and lease how long the last of those was.
	until, expires int64
	lease          time.Duration
	chunks         int
	found          bool
}

func (c *claim) fields(r *record) {
	number(r, &c.State)
	r.digest(c.Fingerprint[:])
	r.name(&c.guard, &c.Owner, &c.Release)
	r.flag(&c.Ran)
	seen := nanosOf(c.FirstSeen)
	number(r, &c.Attempts, &c.chunks)
	number(r, &seen, &c.until, &c.expires)
	number(r, &c.lease)
	c.FirstSeen = timeOf(seen)
}

func claimKey(key backend.Key) string { return digestKey("c ", key[:]) }

func outputsOf(guard string) string { return "o " + word(guard) }

// claim returns the step's, without its outputs.
func (st *step) claim() *claim {
	c := &claim{}
	c.found = decode(st.head, c)
	c.Wait = time.Duration(max(0, c.until-st.now))
	return c
}

func (st *step) outputs(c *claim) []byte {
	if c.chunks == 0 {
		return nil
	}
	return bytes.Join(st.get(chunkKeys(st.key, c.chunks)...), nil)
}

// putClaim writes w in place of old.
func (st *step) putClaim(old *claim, w backend.Write) {
	c := &claim{Record: w.Record, guard: w.Guard, until: st.in(w.Wait), lease: w.Wait}
	if c.expires = plus(c.until, w.Retention); old.found {
		c.guard = old.guard
	}
	c.chunks = st.putBlob(st.key, w.Outputs, c.expires, old.chunks)
	if listed := digestKey(outputsOf(c.guard), w.Key[:]); c.State.HasOutputs() {
		st.put(listed, nil, c.expires)
	} else if old.State.HasOutputs() {
		st.delete(listed)
	}
	st.write(Row{Key: st.key, Value: encode(c), Expires: c.expires, Cost: overhead + int64(len(w.Outputs))})
}

func (s *store) Look(ctx context.Context, key backend.Key) (backend.Record, error) {
	return run(ctx, s, claimKey(key), reading, func(st *step) backend.Record { return s.renewedClaim(ctx, st).Record })
}

func (s *store) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	if s.Renewals != nil { // A lease counts from before it was asked for, so one that has had to wait long is of no use.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(req.Lease/3, time.Second))
		defer cancel()
	}
	isNew := false
	rec, err := run(ctx, s, claimKey(req.Key), writing, func(st *step) backend.Record {
		old := s.renewedClaim(ctx, st)
		if isNew = !old.found; isNew && !st.fits(overhead) {
			st.refusal = ErrNoSpace
			return backend.Record{}
		}
		rec, granted := grant(old.Record, req)
		if !granted {
			return rec
		}
		if rec.State.HasOutputs() {
			rec.Outputs = st.outputs(old)
		}
		st.putClaim(old, backend.Write{Guard: req.Guard, Key: req.Key, Record: rec, Retention: req.Retention})
		rec.Known, rec.RanBefore = old.found, old.Ran
		if old.Fingerprint != rec.Fingerprint && !old.FirstSeen.IsZero() {
			rec.Replaced = old.Fingerprint
		}
		return rec
	})
	if err == nil && isNew && req.Admission != nil {
		rec.Admitted = s.admit(ctx, req.Admission)
	}
	return rec, err
}

// grant applies the rules of [backend.Claims.Claim] to a record.
func grant(rec backend.Record, req backend.Request) (_ backend.Record, granted bool) {
	if rec.State == backend.Absent || rec.Fingerprint != req.Fingerprint {
		if rec.Ran || (rec.State.Leased() && rec.Wait > 0) {
			return rec, false
		}
		rec = backend.Record{State: backend.Waiting, Fingerprint: req.Fingerprint}
	}
	if rec.State == backend.Rejected && req.WillRun && req.Release != "" && req.Release != rec.Release {
		rec.State, rec.Attempts, rec.FirstSeen = backend.Waiting, 0, time.Time{}
	}
	if mine := rec.State.Leased() && (rec.Owner == req.Owner || rec.Owner == req.Forgive); !mine {
		if rec.State.Settled() || rec.Owner == req.Owner || rec.Wait > 0 || (rec.Release != "" && req.Release == "") {
			return rec, false
		}
		rec.Attempts++
	}
	if rec.State.HasOutputs() {
		rec.State = backend.Publishing
	} else {
		rec.State = backend.Running
	}
	if rec.FirstSeen.IsZero() {
		rec.FirstSeen = req.FirstSeen.Truncate(time.Millisecond)
	}
	if rec.Owner, rec.Wait = req.Owner, req.Lease; req.WillRun {
		rec.Ran, rec.Release = true, req.Release
	}
	return rec, true
}

// admit has no word of a call that fails, so the caller makes that again.
func (s *store) admit(ctx context.Context, a *backend.Admission) backend.Admitted {
	for _, spending := range a.Spendings {
		spending.Queue = -1
		if wait, err := s.Spend(ctx, spending); wait > 0 || err != nil {
			return backend.Admitted{}
		}
	}
	if len(a.Spendings) > 0 {
		if _, err := s.Advance(ctx, a.Pass); err != nil {
			return backend.Admitted{}
		}
	}
	if a.Turn.Seq > 0 {
		if seq, err := s.Enter(ctx, a.Turn, a.Latest, ""); err == nil && seq.Owner == a.Turn.Owner {
			return backend.Admitted{Spent: true, Entered: true, Done: seq.Done}
		}
	}
	return backend.Admitted{Spent: true}
}

// Write takes outputs even past a store's bound, since to refuse them would repeat the handler's effect. The excess is at
// most the outputs of the handlers that are running.
func (s *store) Write(ctx context.Context, w backend.Write) (bool, error) {
	if s.Renewals != nil {
		if w.State.Leased() && s.renew(ctx, w, true) {
			return true, nil
		}
		defer s.keepAlive(ctx, w)()
	}
	return run(ctx, s, claimKey(w.Key), writing, func(st *step) bool {
		old := st.claim()
		switch {
		case !old.found:
		case old.Owner != w.Owner, old.State == backend.Publishing && (w.State == backend.Running || w.State == backend.Waiting):
			return false
		case !old.State.Leased():
			return old.State == w.State
		}
		st.putClaim(old, w)
		return true
	})
}

// Complete makes the writes of [backend.Tx.Commit], on rows whose steps are all in the handler's transaction. If it reports
// false, that must be rolled back. It only gets rows by their keys, so that it locks no range. wakes says that the caller is to
// call Advance after the commit, since messages wait for it.
func Complete(ctx context.Context, rows Rows, w backend.Write, turn *backend.Turn) (held, wakes bool, err error) {
	held, err = run(ctx, rows, claimKey(w.Key), writing, func(st *step) bool {
		old := st.claim()
		if old.State != backend.Running || old.Owner != w.Owner {
			return false
		}
		st.putClaim(old, w)
		return true
	})
	if !held || turn == nil {
		return held, false, err
	}
	held, err = run(ctx, rows, sequenceKey(turn.Key), writing, func(st *step) bool {
		seq := st.sequence()
		if seq.Holder != turn.Claim || seq.Owner != turn.Owner {
			return false
		}
		seq.advance(*turn, st.now)
		st.putSequence(seq, turn.Retention)
		wakes = seq.wakes()
		return true
	})
	return held, wakes, err
}

func (s *store) EndBackoff(ctx context.Context, key backend.Key) (bool, error) {
	return run(ctx, s, claimKey(key), reading, func(st *step) bool {
		c := st.claim()
		failed := c.State == backend.Waiting && c.Attempts > 0
		if failed && c.Wait > 0 {
			c.until = st.now
			st.write(Row{Key: st.key, Value: encode(c), Expires: c.expires, Cost: overhead})
		}
		return failed
	})
}

func (s *store) EachOutputs(ctx context.Context, guard string, visit func(backend.Key, []byte) error) error {
	prefix := outputsOf(guard)
	keys, err := run(ctx, s, prefix, reading, func(st *step) (keys []backend.Key) {
		for _, row := range st.scan(prefix, "", all) {
			var key backend.Key
			(&record{reads: true, rest: row.Key[len(prefix):]}).digest(key[:])
			keys = append(keys, key)
		}
		return keys
	})
	for i := 0; err == nil && i < len(keys); i++ {
		var c *claim
		c, err = run(ctx, s, claimKey(keys[i]), reading, func(st *step) *claim {
			c := st.claim()
			c.Outputs = st.outputs(c)
			return c
		})
		if err == nil && c.State.HasOutputs() {
			err = visit(keys[i], c.Outputs)
		}
	}
	return err
}

func (s *store) DropOutputs(ctx context.Context, _ string, key backend.Key) error {
	_, err := run(ctx, s, claimKey(key), writing, func(st *step) bool {
		old := st.claim()
		if done := old.Record; done.State.HasOutputs() {
			done.State, done.Wait = backend.Done, 0
			st.putClaim(old, backend.Write{Key: key, Record: done, Retention: time.Duration(old.expires - st.now)})
		}
		return true
	})
	return err
}
