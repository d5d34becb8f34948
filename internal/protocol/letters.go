package protocol

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

func (s *store) PutLetter(ctx context.Context, put backend.Letter, retention time.Duration, quota *backend.Quota) (bool, error) {
	return onShelf(ctx, s, put.Guard, creating, func(sh *shelf) bool {
		return sh.letter(put.ID) != nil || sh.add(put, retention, quota, "", "") != nil
	})
}

func (s *store) CountDropped(ctx context.Context, guard string) error {
	return s.change(ctx, guard, creating, (*shelf).countDropped)
}

func (s *store) ListLetters(ctx context.Context, r backend.Range) ([]backend.Letter, error) {
	return onShelf(ctx, s, r.Guard, looking, func(sh *shelf) (page []backend.Letter) {
		index := sh.key + byStored
		if r.Group != "" {
			index = sh.row(byGroup, r.Group)
		} else if r.Subject != "" {
			index = sh.row(bySubject, r.Subject)
		}
		for after := nanosOf(r.After); len(page) < r.Limit; {
			wanted := r.Limit - len(page)
			rows := sh.scan(index, digits(after+1), wanted)
			page = append(page, slices.DeleteFunc(sh.views(sh.listed(rows), false), func(l backend.Letter) bool { return l.Guard == "" })...)
			if len(rows) < wanted {
				break
			}
			after = timeIn(rows[wanted-1].Key, index)
		}
		return page
	})
}

func (s *store) GetLetter(ctx context.Context, guard, id string) (backend.Letter, bool, error) {
	found, err := onShelf(ctx, s, guard, looking, func(sh *shelf) backend.Letter {
		if l := sh.letter(id); l != nil {
			return sh.whole(l)
		}
		return backend.Letter{}
	})
	return found, found.Guard != "", err
}

func (s *store) RewriteLetter(ctx context.Context, rewritten backend.Letter) (bool, error) {
	return onShelf(ctx, s, rewritten.Guard, changing, func(sh *shelf) bool {
		l := sh.letter(rewritten.ID)
		if l == nil || l.replays != rewritten.Replays {
			return false
		}
		sh.update(l, func() { sh.rewrite(l, sh.get(sh.row(headRow, l.id))[0], rewritten.Body) })
		return true
	})
}

func (s *store) RemoveLetters(ctx context.Context, guard string, ids []string, force bool, note []byte) ([]string, error) {
	return onShelf(ctx, s, guard, changing, func(sh *shelf) (left []string) {
		var removed []string
		for _, id := range ids { // Each is read anew, since the one before it may have moved its lane on.
			switch l := sh.letter(id); {
			case l == nil:
			case l.release.id != "" && !force:
				left = append(left, id)
			default:
				sh.remove(l)
				removed = append(removed, id)
			}
		}
		if len(removed) > 0 && len(note) > 0 {
			sh.note(note, removed)
		}
		return left
	})
}

func (s *store) Tally(ctx context.Context, guard string) (backend.Tally, error) {
	return onShelf(ctx, s, guard, looking, func(sh *shelf) backend.Tally {
		tally := backend.Tally{
			Letters: sh.letters, Released: sh.released, Unparsed: sh.unparsed,
			Dropped: sh.dropped, DroppedAt: timeOf(sh.droppedAt), Expired: sh.expired, ExpiredAt: timeOf(sh.expiredAt),
		}
		for _, g := range sh.groups {
			index := sh.row(byGroup, g.name)
			if ends := append(sh.scan(index, "", 1), sh.scanBack(index, 1)...); len(ends) == 2 {
				tally.Groups = append(tally.Groups, backend.Group{
					Name: g.name, Letters: g.letters, Oldest: timeOf(timeIn(ends[0].Key, index)), Newest: timeOf(timeIn(ends[1].Key, index)),
				})
			}
		}
		slices.SortFunc(tally.Groups, func(a, b backend.Group) int { return strings.Compare(a.Name, b.Name) })
		return tally
	})
}
