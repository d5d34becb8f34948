package memstore

import (
	"bytes"
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

func (m *memory) Hold(_ context.Context, h backend.Holding) (bool, error) {
	s, now := m.open(h.Letter.Guard)
	defer m.mu.Unlock()
	if s.byID[h.Letter.ID] == nil {
		if kept, err := m.add(s, h.Letter, h.Retention, &h.Quota, h.Sender, now); err != nil {
			return false, err
		} else if !kept {
			return false, backend.ErrNoRoom
		}
		if l := s.byID[h.Letter.ID]; h.Lane != "" {
			l.lane = h.Lane
			s.lanes.add(l.lane, l)
		}
	}
	l := s.byID[h.Letter.ID]
	if l.Release == "" && (l.lane == "" || s.lanes[l.lane].first() == l) {
		s.startRelease(l, backend.HeldRelease, release{patience: h.Retention}, now.Add(h.Delay))
	}
	if same := bytes.Equal(l.Head, h.Letter.Head) && bytes.Equal(l.Body, h.Letter.Body); same || !h.Replace {
		return same, nil
	}
	if own, growth := s.senders[l.sender], l.growth(h.Letter.Head, h.Letter.Body); l.charged.Letters > 0 && growth > 0 &&
		(!m.canSpare(s.spent, h.Quota, growth) || (own.Letters > 1 && !h.Quota.WithinShareOfBytes(own, s.spent, growth))) {
		s.countDropped(now)
		return false, backend.ErrNoRoom
	}
	m.replace(s, l, h.Letter)
	if l.release.takes > 0 {
		l.release.takes++
	}
	return true, nil
}

func (m *memory) RemoveHeld(_ context.Context, parcel backend.Parcel) error {
	s, _ := m.peek(parcel.Guard)
	defer m.mu.Unlock()
	if l := s.byID[parcel.ID]; l != nil && l.Stored.Equal(parcel.Stored) && l.release.takes == parcel.Takes {
		m.delete(s, l)
	}
	return nil
}

// leaveLane makes the next letter of a lane due, if the one that goes was its first.
func (s *shelf) leaveLane(l *letter) {
	if l.lane == "" {
		return
	}
	if s.lanes.remove(l.lane, l); s.lanes[l.lane] == nil {
		return
	}
	if next := s.lanes[l.lane].first(); next.Release == "" {
		s.startRelease(next, backend.HeldRelease, release{patience: next.Expires.Sub(next.Stored)}, time.Now())
	}
}

func (m *memory) TakeLast(_ context.Context, shelf string, hide time.Duration) ([]backend.Parcel, error) {
	s, now := m.peek(shelf)
	defer m.mu.Unlock()
	for _, l := range s.all.root.appendLast(nil, backend.Newest) {
		if l.Release != "" && l.release.takes == 0 && !l.release.due.After(now) {
			return s.take([]*letter{l}, now, hide), nil
		}
	}
	return nil, nil
}

func (m *memory) Backlog(_ context.Context, shelf string, limit int) (backend.Backlog, error) {
	s, now := m.peek(shelf)
	defer m.mu.Unlock()
	return backend.Backlog{Ready: len(s.dueAt(now, limit)), Behind: len(s.byID) - s.due.count, All: len(s.byID)}, nil
}

func (*memory) CheckLanes() error { return nil }
