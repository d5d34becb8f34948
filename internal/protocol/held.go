package protocol

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

func (s *store) Hold(ctx context.Context, h backend.Holding) (bool, error) {
	return onShelf(ctx, s, h.Letter.Guard, creating, func(sh *shelf) bool {
		l := sh.letter(h.Letter.ID)
		isNew, lane := l == nil, h.Lane
		if !isNew {
			lane = l.lane
		}
		first := sh.firstIn(lane)
		if isNew {
			if l = sh.add(h.Letter, h.Retention, &h.Quota, h.Sender, lane); l == nil {
				sh.refusal = cmp.Or(sh.refusal, backend.ErrNoRoom)
				return false
			}
		}
		if l.release.id == "" && (first == nil || first.id == l.id) {
			sh.startRelease(l, release{id: backend.HeldRelease, patience: h.Retention, due: sh.in(h.Delay)})
		}
		if isNew {
			return true
		}
		held := sh.whole(l)
		if same := bytes.Equal(held.Head, h.Letter.Head) && bytes.Equal(held.Body, h.Letter.Body); same || !h.Replace {
			return same
		}
		return sh.replaceHeld(l, h)
	})
}

func (sh *shelf) replaceHeld(l *letter, h backend.Holding) bool {
	if own, growth := sh.shareOf(l.sender), l.growth(h.Letter.Head, h.Letter.Body); l.charged.Letters > 0 && growth > 0 &&
		(!sh.canSpare(sh.spent, h.Quota, growth) || (own.Letters > 1 && !h.Quota.WithinShareOfBytes(own, sh.spent, growth))) {
		sh.countDropped()
		sh.refusal = backend.ErrNoRoom
		return false
	}
	sh.update(l, func() {
		if sh.replace(l, h.Letter); l.takes > 0 {
			l.takes++
		}
	})
	return true
}

func (s *store) RemoveHeld(ctx context.Context, parcel backend.Parcel) error {
	return s.change(ctx, parcel.Guard, changing, func(sh *shelf) {
		if l := sh.letter(parcel.ID); l != nil && l.stored == nanosOf(parcel.Stored) && l.takes == parcel.Takes {
			sh.remove(l)
		}
	})
}

func (s *store) TakeLast(ctx context.Context, name string, hide time.Duration) ([]backend.Parcel, error) {
	return onShelf(ctx, s, name, looking, func(sh *shelf) []backend.Parcel {
		for _, l := range sh.listed(sh.scanBack(sh.key+byStored, backend.Newest)) {
			if l.release.id != "" && l.takes == 0 && l.due <= sh.now {
				return sh.take([]*letter{l}, hide)
			}
		}
		return nil
	})
}

func (s *store) Backlog(ctx context.Context, name string, limit int) (backend.Backlog, error) {
	return onShelf(ctx, s, name, looking, func(sh *shelf) backend.Backlog {
		return backend.Backlog{Ready: len(sh.due(limit)), Behind: sh.letters - sh.released, All: sh.letters}
	})
}

func (*store) CheckLanes() error { return nil }
