package memstore

import (
	"bytes"
	"container/heap"
	"context"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

func (m *memory) PutLetter(_ context.Context, put backend.Letter, retention time.Duration, quota *backend.Quota) (bool, error) {
	s, now := m.open(put.Guard)
	defer m.mu.Unlock()
	if s.byID[put.ID] != nil {
		return true, nil
	}
	return m.add(s, put, retention, quota, "", now)
}

// add stores a new letter, and reports whether it fits in the quota.
func (m *memory) add(s *shelf, put backend.Letter, retention time.Duration, quota *backend.Quota, sender string, now time.Time) (bool, error) {
	l := &letter{Letter: put, weight: weigh(put, quota != nil, sender)}
	trusted := l.trusted.Letters > 0
	if trusted && m.room(s).Full(put.Budget) {
		return false, backend.ErrFull
	}
	spent, cost := s.spent, l.charged.Bytes
	if put.Blocked {
		spent, cost = s.blocked, l.blocked.Bytes
	}
	if quota != nil && (spent.Letters >= quota.Letters || !m.canSpare(spent, *quota, cost) || !quota.WithinShare(s.senders[sender], spent, cost)) {
		if !trusted {
			s.countDropped(now)
		}
		return false, nil
	}
	if m.used+put.Cost() > m.limit {
		return false, errFull
	}
	l.Head, l.Body, l.Subjects, l.Unparsed = bytes.Clone(put.Head), bytes.Clone(put.Body), nil, false
	l.Stored, l.Expires, l.Replays, l.Release, l.Budget, l.Padding, l.Blocked = s.tick(now), now.Add(retention), 0, "", 0, 0, false
	l.expires = l.Expires
	l.remove = func() {
		m.forget(s, l)
		s.counts.Expired, s.counts.ExpiredAt = s.counts.Expired+1, time.Now()
		s.noteExpiry(time.Now(), l.ID)
	}
	m.book(s, l.weight, 1)
	s.join(l, put.Group)
	s.tag(l, put.Subjects, put.Unparsed)
	s.all.add(l)
	s.byID[put.ID] = l
	heap.Push(&m.expiries, &l.lifetime)
	return true, nil
}

func (m *memory) CountDropped(_ context.Context, guard string) error {
	s, now := m.open(guard)
	defer m.mu.Unlock()
	s.countDropped(now)
	return nil
}

func (m *memory) ListLetters(_ context.Context, r backend.Range) ([]backend.Letter, error) {
	s, _ := m.peek(r.Guard)
	defer m.mu.Unlock()
	from := s.all
	if r.Group != "" {
		from = s.groups[r.Group]
	} else if r.Subject != "" {
		from = s.subjects[r.Subject]
	}
	var page []backend.Letter
	for _, l := range pageOf(from, r.After, r.Limit) {
		page = append(page, l.view(false))
	}
	return page, nil
}

func (m *memory) GetLetter(_ context.Context, guard, id string) (backend.Letter, bool, error) {
	s, _ := m.peek(guard)
	defer m.mu.Unlock()
	if l := s.byID[id]; l != nil {
		return l.view(true), true, nil
	}
	return backend.Letter{}, false, nil
}

func (m *memory) RewriteLetter(_ context.Context, rewritten backend.Letter) (bool, error) {
	s, _ := m.peek(rewritten.Guard)
	defer m.mu.Unlock()
	l := s.byID[rewritten.ID]
	if l == nil || l.Replays != rewritten.Replays {
		return false, nil
	}
	m.rewrite(s, l, l.Head, rewritten.Body)
	return true, nil
}

func (m *memory) RemoveLetters(_ context.Context, guard string, ids []string, force bool, note []byte) ([]string, error) {
	s, now := m.peek(guard)
	defer m.mu.Unlock()
	var removed, left []string
	for _, id := range ids {
		switch l := s.byID[id]; {
		case l == nil:
		case l.Release != "" && !force:
			left = append(left, id)
		default:
			m.delete(s, l)
			removed = append(removed, id)
		}
	}
	if len(removed) > 0 && len(note) > 0 {
		s.note(now, note, removed)
	}
	return left, nil
}

func (m *memory) Tally(_ context.Context, guard string) (backend.Tally, error) {
	s, _ := m.peek(guard)
	defer m.mu.Unlock()
	tally := s.counts
	tally.Letters, tally.Released, tally.Unparsed = len(s.byID), s.due.count, s.unparsed
	for _, name := range slices.Sorted(maps.Keys(s.groups)) {
		group := s.groups[name]
		tally.Groups = append(tally.Groups, backend.Group{
			Name: name, Letters: group.count, Oldest: group.first().Stored, Newest: group.last().Stored,
		})
	}
	return tally, nil
}

func (m *memory) Note(_ context.Context, guard string, note []byte, ids []string) error {
	s, now := m.open(guard)
	defer m.mu.Unlock()
	s.note(now, note, ids)
	return nil
}

func (m *memory) History(_ context.Context, guard string, after time.Time, limit int) ([]backend.Entry, error) {
	s, _ := m.peek(guard)
	defer m.mu.Unlock()
	var page []backend.Entry
	for _, entries := range [][]backend.Entry{s.history, s.expiries} {
		rest := entries[sort.Search(len(entries), func(i int) bool { return entries[i].At.After(after) }):]
		page = append(page, rest[:min(limit, len(rest))]...)
	}
	slices.SortFunc(page, func(a, b backend.Entry) int { return a.At.Compare(b.At) })
	return page[:min(limit, len(page))], nil
}

func (m *memory) SetFact(_ context.Context, guard, name string, value []byte) error {
	s, _ := m.open(guard)
	defer m.mu.Unlock()
	s.facts[name] = bytes.Clone(value)
	return nil
}

func (m *memory) Facts(_ context.Context, guard string) (map[string][]byte, error) {
	s, _ := m.peek(guard)
	defer m.mu.Unlock()
	return maps.Clone(s.facts), nil
}

func (m *memory) Guards(context.Context) ([]string, error) {
	m.lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.guards)), nil
}
