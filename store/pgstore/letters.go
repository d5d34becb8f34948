package pgstore

import (
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

func (s *store) PutLetter(ctx context.Context, letter backend.Letter, retention time.Duration, quota *backend.Quota) (bool, error) {
	var maxLetters, maxBytes *int64
	sender := ""
	if quota != nil && (s.weighs || letter.Padding == 0) {
		if maxLetters, maxBytes = new(int64(quota.Letters)), &quota.Bytes; letter.Blocked {
			sender = "!"
		}
	}
	function, args := "put_letter", []any{
		letter.Guard, raw(letter.ID), raw(letter.Group), raw(backend.OtherGroup(letter.Group)), backend.MaxGroups,
		raw(letter.Head), raw(letter.Body), rawAll(letter.Subjects), letter.Unparsed, retention, maxLetters, maxBytes,
	}
	if s.weighs {
		function, args = "put_weighed", append(args, letter.Padding, letter.Budget, raw(sender))
	}
	var kept *bool
	if err := s.call(ctx, function, args, &kept); err != nil {
		return false, err
	} else if kept == nil {
		return false, backend.ErrFull
	}
	return *kept, nil
}

func (s *store) CountDropped(ctx context.Context, guard string) error {
	return s.call(ctx, "count_dropped", []any{guard})
}

// letterColumns shows a release that has lapsed as over, whether or not a writer has ended it yet.
const letterColumns = `l.id, l.group_name, l.head, l.stored, l.expires,
	l.replays + CASE WHEN l.lapses <= now() AND l.takes > 0 THEN 1 ELSE 0 END, CASE WHEN l.lapses > now() THEN l.release END`

// letterRow is where letterColumns are scanned to.
type letterRow struct {
	backend.Letter
	id, group, release []byte
}

func (r *letterRow) targets(more ...any) []any {
	return append([]any{&r.id, &r.group, &r.Head, &r.Stored, &r.Expires, &r.Replays, &r.release}, more...)
}

func (r *letterRow) letter(guard string) backend.Letter {
	r.Guard, r.ID, r.Group, r.Release = guard, string(r.id), string(r.group), string(r.release)
	return r.Letter
}

// unexpired is in a form that no index serves.
const unexpired = "coalesce(expires > now(), false)"

// ListLetters gives a group as a range, so that only one index has the page's order.
func (s *store) ListLetters(ctx context.Context, r backend.Range) ([]backend.Letter, error) {
	from, args := "@letters l WHERE l.guard = $1 AND l.stored > $2", []any{r.Guard, r.After, r.Limit}
	order := "l.stored"
	switch {
	case r.Subject != "":
		from, args = `@subjects s, LATERAL (SELECT * FROM @letters WHERE serial = s.letter OFFSET 0) l
			WHERE s.guard = $1 AND s.tag = $4 AND s.stored > $2`, append(args, raw(r.Subject))
		order = "s.stored"
	case r.Group != "":
		from, args = "@letters l WHERE l.guard = $1 AND (l.group_name, l.stored) > ($4, $2) AND l.group_name <= $4", append(args, raw(r.Group))
		order = "l.group_name, l.stored"
	}
	var page []backend.Letter
	var row letterRow
	sql := "SELECT " + letterColumns + " FROM " + from + " AND " + unexpired + " ORDER BY " + order + " LIMIT $3"
	err := s.walk(ctx, sql, args, row.targets(), func() { page = append(page, row.letter(r.Guard)) })
	return page, err
}

func (s *store) GetLetter(ctx context.Context, guard, id string) (letter backend.Letter, found bool, err error) {
	var row letterRow
	sql := "SELECT " + letterColumns + ", l.body FROM @letters l WHERE guard = $1 AND id = $2 AND " + unexpired
	err = s.walk(ctx, sql, []any{guard, raw(id)}, row.targets(&row.Body), func() { letter, found = row.letter(guard), true })
	return letter, found, err
}

func (s *store) RewriteLetter(ctx context.Context, letter backend.Letter) (done bool, err error) {
	err = s.call(ctx, "rewrite_letter", []any{letter.Guard, raw(letter.ID), letter.Replays, raw(letter.Body)}, &done)
	return done && err == nil, err
}

func (s *store) RemoveLetters(ctx context.Context, guard string, ids []string, force bool, note []byte) ([]string, error) {
	return s.list(ctx, "remove_letters", guard, rawAll(ids), force, raw(note))
}

// list calls a function that returns an array.
func (s *store) list(ctx context.Context, function string, args ...any) ([]string, error) {
	var values [][]byte
	if err := s.call(ctx, function, args, &values); err != nil {
		return nil, err
	}
	return texts(values), nil
}

// tallySQL reads the shelf's counters, less what is overdue and not cleaned up yet. It has a row for each group, or
// one with no group.
const tallySQL = `
WITH overdue AS MATERIALIZED (
	SELECT group_name, count(*) AS letters, count(release) AS released, count(*) FILTER (WHERE unparsed) AS unparsed, max(expires) AS at
	FROM @letters WHERE guard = $1 AND expires <= now() GROUP BY 1
), total AS MATERIALIZED (
	SELECT coalesce(sum(letters), 0)::bigint AS letters, coalesce(sum(unparsed), 0)::bigint AS unparsed, max(at) AS at,
		coalesce(sum(released), 0)::bigint +
			(SELECT count(*) FROM @letters WHERE guard = $1 AND lapses <= now() AND ` + unexpired + `) AS released
	FROM overdue
)
SELECT s.released - total.released, s.unparsed - total.unparsed, s.dropped, s.dropped_at,
	s.expired + total.letters, greatest(s.expired_at, total.at), g.name, coalesce(g.letters, 0) - coalesce(overdue.letters, 0),
	(SELECT stored FROM @letters WHERE guard = $1 AND group_name BETWEEN g.name AND g.name AND ` + unexpired + `
		ORDER BY group_name, stored LIMIT 1),
	(SELECT stored FROM @letters WHERE guard = $1 AND group_name BETWEEN g.name AND g.name AND ` + unexpired + `
		ORDER BY group_name DESC, stored DESC LIMIT 1)
FROM @shelves s CROSS JOIN total LEFT JOIN @letter_groups g USING (guard) LEFT JOIN overdue ON overdue.group_name = g.name
WHERE s.guard = $1 ORDER BY g.name`

func (s *store) Tally(ctx context.Context, guard string) (backend.Tally, error) {
	var (
		tally                                backend.Tally
		name                                 []byte
		letters                              int
		droppedAt, expiredAt, oldest, newest *time.Time
	)
	err := s.walk(ctx, tallySQL, []any{guard}, []any{
		&tally.Released, &tally.Unparsed, &tally.Dropped, &droppedAt, &tally.Expired, &expiredAt, &name, &letters, &oldest, &newest,
	}, func() {
		if tally.Letters += letters; letters > 0 {
			tally.Groups = append(tally.Groups, backend.Group{Name: string(name), Letters: letters, Oldest: orZero(oldest), Newest: orZero(newest)})
		}
	})
	tally.DroppedAt, tally.ExpiredAt = orZero(droppedAt), orZero(expiredAt)
	return tally, err
}
