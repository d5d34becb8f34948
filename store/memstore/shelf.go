package memstore

import (
	"bytes"
	"container/heap"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// shelf holds one guard's letters.
type shelf struct {
	byID             map[string]*letter
	all              *index
	groups, subjects indexes
	lanes            indexes
	unparsed         int
	// due and lapses each hold the letters that are in a release, by when they are due and by when it lapses.
	due, lapses tree[*letter]
	// results is each release's progress, and aging has the same by expiry.
	results map[string]*results
	aging   tree[*results]
	// expiries are the entries for expired letters, and history the others.
	history, expiries []backend.Entry
	facts             map[string][]byte
	last              time.Time
	// spent is what the letters under the quota take, senders the same by sender, and trusted and blocked what the others take.
	spent, trusted, blocked backend.Quota
	senders                 map[string]backend.Quota
	// counts has the tally's drops and expiries.
	counts backend.Tally
}

type letter struct {
	lifetime
	backend.Letter
	weight
	release release
	lane    string
}

func newShelf() *shelf {
	return &shelf{
		byID: map[string]*letter{}, all: newIndex(), groups: indexes{}, subjects: indexes{}, lanes: indexes{},
		due: tree[*letter]{compare: byDue}, lapses: tree[*letter]{compare: byLapse}, aging: tree[*results]{compare: byExpiry},
		results: map[string]*results{}, facts: map[string][]byte{}, senders: map[string]backend.Quota{},
	}
}

// open locks the store for a writer, and returns the guard's shelf and the time.
func (m *memory) open(guard string) (*shelf, time.Time) {
	s, now := m.peek(guard)
	m.guards[guard] = s
	return s, now
}

// peek is open for a caller that must not make the guard known.
func (m *memory) peek(guard string) (*shelf, time.Time) {
	now := m.lock()
	s := m.guards[guard]
	if s == nil {
		return newShelf(), now
	}
	s.lapse(now)
	for len(s.history) > 0 && now.Sub(s.history[0].At) > backend.HistoryRetention {
		s.history = s.history[1:]
	}
	for len(s.expiries) > 0 && now.Sub(s.expiries[0].At) > backend.HistoryRetention {
		s.expiries = s.expiries[1:]
	}
	return s, now
}

// tick returns a time that the shelf has not used yet.
func (s *shelf) tick(now time.Time) time.Time {
	if now = now.Truncate(time.Microsecond); now.After(s.last) {
		s.last = now
	} else {
		s.last = s.last.Add(time.Microsecond)
	}
	return s.last
}

// maxHistory bounds a guard's history, which is not charged to the store, by forgetting the oldest entries.
const maxHistory = 100_000

func (s *shelf) note(now time.Time, note []byte, ids []string) {
	s.history = append(s.history[max(0, len(s.history)+1-maxHistory):], backend.Entry{At: s.tick(now), Note: bytes.Clone(note), Letters: slices.Clone(ids)})
}

func (s *shelf) noteExpiry(now time.Time, id string) {
	most := int(backend.MaxExpiryHistory / backend.ExpiryCost(1))
	s.expiries = append(s.expiries[max(0, len(s.expiries)+1-most):], backend.Entry{At: s.tick(now), Letters: []string{id}})
}

func (s *shelf) countDropped(now time.Time) {
	s.counts.Dropped, s.counts.DroppedAt = s.counts.Dropped+1, now
}

// join puts a letter in a group.
func (s *shelf) join(l *letter, group string) {
	if s.groups[group] == nil && len(s.groups) >= backend.MaxGroups {
		group = backend.OtherGroup(group)
	}
	l.Group = group
	s.groups.add(group, l)
}

// tag adds to the people that a letter is about.
func (s *shelf) tag(l *letter, subjects []string, unparsed bool) {
	for _, subject := range subjects {
		if s.subjects.add(subject, l) {
			l.Subjects = append(l.Subjects, subject)
		}
	}
	if unparsed && !l.Unparsed {
		l.Unparsed, s.unparsed = true, s.unparsed+1
	}
}

// delete removes a letter before its time.
func (m *memory) delete(s *shelf, l *letter) {
	heap.Remove(&m.expiries, l.index)
	m.forget(s, l)
}

func (m *memory) forget(s *shelf, l *letter) {
	m.book(s, l.weight, -1)
	s.all.remove(l)
	s.groups.remove(l.Group, l)
	for _, subject := range l.Subjects {
		s.subjects.remove(subject, l)
	}
	if l.Unparsed {
		s.unparsed--
	}
	delete(s.byID, l.ID)
	s.unschedule(l)
	s.leaveLane(l)
	l.Head, l.Body, l.Subjects = nil, nil, nil
}

// view returns the letter as the store answers with it.
func (l *letter) view(whole bool) backend.Letter {
	view := l.Letter
	view.Head, view.Body, view.Subjects, view.Unparsed = bytes.Clone(l.Head), nil, nil, false
	if whole {
		view.Body = bytes.Clone(l.Body)
	}
	return view
}

// replace gives a letter the group, head and body of another, and adds that one's subjects.
func (m *memory) replace(s *shelf, l *letter, with backend.Letter) {
	s.groups.remove(l.Group, l)
	s.join(l, with.Group)
	s.tag(l, with.Subjects, with.Unparsed)
	m.rewrite(s, l, with.Head, with.Body)
}

// rewrite gives a letter a new head and body.
func (m *memory) rewrite(s *shelf, l *letter, head, body []byte) {
	m.book(s, l.weight, -1)
	switch {
	case l.trusted.Letters > 0:
		l.trusted.Bytes += l.growth(head, body)
	case l.blocked.Letters > 0:
		l.blocked.Bytes += l.growth(head, body)
	default:
		l.charged.Bytes += l.growth(head, body)
	}
	l.Head, l.Body = bytes.Clone(head), bytes.Clone(body)
	m.book(s, l.weight, 1)
}
