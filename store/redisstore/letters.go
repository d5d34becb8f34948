package redisstore

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

func (s *store) PutLetter(ctx context.Context, l backend.Letter, retention time.Duration, quota *backend.Quota) (bool, error) {
	sender := "-"
	if quota == nil {
		quota = &backend.Quota{Letters: -1}
	} else if l.Blocked {
		sender = "!"
	}
	reply, err := s.onKnownShelf(ctx, l.Guard, "put", l.ID, l.Group, l.Head, l.Body, strings.Join(l.Subjects, " "), l.Unparsed,
		millis(retention), quota.Letters, quota.Bytes, l.Padding, l.Budget, sender)
	if err == nil && reply.Val() == "full" {
		return false, backend.ErrFull
	}
	return flag(reply, err)
}

func (s *store) CountDropped(ctx context.Context, guard string) error {
	_, err := s.onKnownShelf(ctx, guard, "dropped")
	return err
}

func (s *store) ListLetters(ctx context.Context, r backend.Range) ([]backend.Letter, error) {
	index := "stored"
	if r.Group != "" {
		index = "group:" + r.Group
	} else if r.Subject != "" {
		index = "subject:" + r.Subject
	}
	reply := fieldsOf(s.onShelf(ctx, r.Guard, "list", index, max(0, r.After.UnixMicro()), r.Limit))
	var page []backend.Letter
	for reply.more() {
		page = append(page, reply.letter(r.Guard, false))
	}
	return page, reply.err
}

func (s *store) GetLetter(ctx context.Context, guard, id string) (backend.Letter, bool, error) {
	reply := fieldsOf(s.onShelf(ctx, guard, "get", id))
	if !reply.more() {
		return backend.Letter{}, false, reply.err
	}
	letter := reply.letter(guard, true)
	return letter, reply.err == nil, reply.err
}

func (s *store) RewriteLetter(ctx context.Context, l backend.Letter) (bool, error) {
	return flag(s.onShelf(ctx, l.Guard, "rewrite", l.ID, l.Replays, l.Body))
}

func (s *store) RemoveLetters(ctx context.Context, guard string, ids []string, force bool, note []byte) ([]string, error) {
	reply := fieldsOf(s.onShelf(ctx, guard, "remove", strings.Join(ids, " "), force, note))
	return reply.rest, reply.err
}

func (s *store) Tally(ctx context.Context, guard string) (backend.Tally, error) {
	reply := fieldsOf(s.onShelf(ctx, guard, "tally"))
	tally := backend.Tally{
		Letters: int(reply.number()), Released: int(reply.number()), Unparsed: int(reply.number()),
		Dropped: reply.number(), DroppedAt: reply.millis(), Expired: reply.number(), ExpiredAt: reply.millis(),
	}
	for reply.more() {
		tally.Groups = append(tally.Groups, backend.Group{
			Name: reply.text(), Letters: int(reply.number()), Oldest: reply.micros(), Newest: reply.micros(),
		})
	}
	slices.SortFunc(tally.Groups, func(a, b backend.Group) int { return strings.Compare(a.Name, b.Name) })
	return tally, reply.err
}

func (s *store) Note(ctx context.Context, guard string, note []byte, ids []string) error {
	_, err := s.onKnownShelf(ctx, guard, "note", strings.Join(ids, " "), note)
	return err
}

func (s *store) History(ctx context.Context, guard string, after time.Time, limit int) ([]backend.Entry, error) {
	reply := fieldsOf(s.onShelf(ctx, guard, "history", max(0, after.UnixMicro()), limit))
	var entries []backend.Entry
	for reply.more() {
		line := &fields{rest: strings.SplitN(reply.text(), " ", 3)}
		entries = append(entries, backend.Entry{
			At: line.micros(), Letters: strings.FieldsFunc(line.text(), func(r rune) bool { return r == ',' }), Note: []byte(line.text()),
		})
		reply.err = line.err
	}
	return entries, reply.err
}

func (s *store) SetFact(ctx context.Context, guard, name string, value []byte) error {
	_, err := s.onKnownShelf(ctx, guard, "set_fact", name, value)
	return err
}

func (s *store) Facts(ctx context.Context, guard string) (map[string][]byte, error) {
	return fieldsOf(s.onShelf(ctx, guard, "facts")).hash()
}

func (s *store) Guards(ctx context.Context) ([]string, error) {
	reply := fieldsOf(s.do(ctx, "SMEMBERS", s.guardsKey()))
	slices.Sort(reply.rest)
	return reply.rest, reply.err
}
