package protocol

import (
	"cmp"
	"context"

	"github.com/millguard/millguard/internal/backend"
)

// weight is what a letter is charged: to the quota, and to the trusted letters or its sender; or else to the blocked letters.
type weight struct {
	charged, trusted, blocked backend.Quota
	sender                    string
}

// share is what one sender has spent of the quota.
type share backend.Quota

func (s *share) fields(r *record) { r.quota((*backend.Quota)(s)) }

func (r *record) quota(fields ...*backend.Quota) {
	for _, q := range fields {
		number(r, &q.Letters)
		number(r, &q.Bytes)
	}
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

func (w *weight) cost() int64 { return w.charged.Bytes + w.trusted.Bytes + w.blocked.Bytes }

func (w *weight) grow(bytes int64) {
	switch {
	case w.trusted.Letters > 0:
		w.trusted.Bytes += bytes
	case w.blocked.Letters > 0:
		w.blocked.Bytes += bytes
	default:
		w.charged.Bytes += bytes
	}
}

func (l *letter) growth(head, body []byte) int64 { return backend.ContentCost(head, body) - l.content }

// admits reports whether there is room for a new letter. If not, it counts a drop or sets the refusal, as the contract says.
func (sh *shelf) admits(put backend.Letter, w weight, quota *backend.Quota) bool {
	trusted := w.trusted.Letters > 0
	if trusted && sh.room().Full(put.Budget) {
		sh.refusal = backend.ErrFull
		return false
	}
	spent, cost := sh.spent, w.charged.Bytes
	if put.Blocked {
		spent, cost = sh.blocked, w.blocked.Bytes
	}
	if quota != nil && (spent.Letters >= quota.Letters || !sh.canSpare(spent, *quota, cost) || !quota.WithinShare(sh.shareOf(w.sender), spent, cost)) {
		if !trusted {
			sh.countDropped()
		}
		return false
	}
	if !sh.fits(w.cost()) {
		sh.refusal = ErrNoSpace
	}
	return sh.refusal == nil
}

// canSpare reports whether the quota has that many more bytes. Letters under a quota leave half of a bounded store to the
// others, or a flood would stop the guard.
func (sh *shelf) canSpare(spent, quota backend.Quota, bytes int64) bool {
	used, size := sh.Space()
	return spent.Bytes+bytes <= quota.Bytes && (size == 0 || used+bytes <= size/2)
}

func (sh *shelf) shareOf(sender string) backend.Quota {
	var own share
	if sender != "" {
		decode(sh.get(sh.row(senderRow, sender))[0], &own)
	}
	return backend.Quota(own)
}

// book adds a letter's weight to the counts, or with a sign of -1 takes it out.
func (sh *shelf) book(w weight, sign int) {
	sum := func(a, b backend.Quota) backend.Quota {
		return backend.Quota{Letters: a.Letters + sign*b.Letters, Bytes: a.Bytes + int64(sign)*b.Bytes}
	}
	sh.spent, sh.trusted, sh.blocked = sum(sh.spent, w.charged), sum(sh.trusted, w.trusted), sum(sh.blocked, w.blocked)
	switch own := share(sum(sh.shareOf(w.sender), w.charged)); {
	case w.sender == "":
	case own.Letters > 0:
		sh.put(sh.row(senderRow, w.sender), encode(&own), Never)
	default:
		sh.delete(sh.row(senderRow, w.sender))
	}
}

func (sh *shelf) room() backend.Room {
	room := backend.Room{Charged: sh.spent, Trusted: sh.trusted, Blocked: sh.blocked}
	room.Used, room.Size = sh.Space()
	return room
}

func (s *store) Room(ctx context.Context, name string) (backend.Room, error) {
	room, err := onShelf(ctx, s, name, looking, func(sh *shelf) *backend.Room { return new(sh.room()) })
	if room != nil || err != nil {
		return *cmp.Or(room, &backend.Room{}), err
	}
	return run(ctx, s, known, reading, func(st *step) backend.Room { return (&shelf{step: st}).room() })
}

func (*store) CheckBudget() error { return nil }
