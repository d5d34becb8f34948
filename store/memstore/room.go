package memstore

import (
	"context"

	"github.com/millguard/millguard/internal/backend"
)

// weight is what a letter is charged: to the quota, and to the trusted letters or its sender; or else to the blocked letters.
type weight struct {
	charged, trusted, blocked backend.Quota
	sender                    string
}

func (m *memory) Room(_ context.Context, shelf string) (backend.Room, error) {
	s, _ := m.peek(shelf)
	defer m.mu.Unlock()
	return m.room(s), nil
}

func (*memory) CheckBudget() error { return nil }

func (m *memory) room(s *shelf) backend.Room {
	return backend.Room{Charged: s.spent, Trusted: s.trusted, Blocked: s.blocked, Used: m.used, Size: m.limit}
}

// weigh returns what a new letter is to be charged.
func weigh(l backend.Letter, underQuota bool, sender string) weight {
	whole := backend.Quota{Letters: 1, Bytes: l.Cost()}
	switch {
	case !underQuota:
		return weight{trusted: whole}
	case l.Blocked:
		return weight{blocked: whole}
	case l.Padding > 0:
		return weight{charged: backend.Quota{Letters: 1, Bytes: l.Padding}, trusted: backend.Quota{Letters: 1, Bytes: whole.Bytes - l.Padding}}
	}
	return weight{charged: whole, sender: sender}
}

// canSpare reports whether the quota has that many more bytes. Letters under a quota leave half of a small store to the
// others, or a flood would stop the guard.
func (m *memory) canSpare(spent, quota backend.Quota, bytes int64) bool {
	return spent.Bytes+bytes <= quota.Bytes && m.used+bytes <= m.limit/2
}

// book adds a letter's weight to the counts, or with a sign of -1 takes it out.
func (m *memory) book(s *shelf, w weight, sign int) {
	plus := func(a, b backend.Quota) backend.Quota {
		return backend.Quota{Letters: a.Letters + sign*b.Letters, Bytes: a.Bytes + int64(sign)*b.Bytes}
	}
	m.used += int64(sign) * (w.charged.Bytes + w.trusted.Bytes + w.blocked.Bytes)
	s.spent, s.trusted, s.blocked = plus(s.spent, w.charged), plus(s.trusted, w.trusted), plus(s.blocked, w.blocked)
	if own := plus(s.senders[w.sender], w.charged); w.sender != "" && own.Letters > 0 {
		s.senders[w.sender] = own
	} else {
		delete(s.senders, w.sender)
	}
}

func (l *letter) growth(head, body []byte) int64 {
	return backend.ContentCost(head, body) - backend.ContentCost(l.Head, l.Body)
}
