package pgstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millguard/millguard/internal/backend"
)

func (s *store) Release(ctx context.Context, r backend.Release) ([]string, error) {
	ids, replays := [][]byte{}, []int64{}
	for id, count := range r.Replays {
		ids, replays = append(ids, raw(id)), append(replays, int64(count))
	}
	return s.list(ctx, "release_letters", r.Guard, raw(r.ID), ids, replays, r.Delay, r.Patience, raw(r.Terms), raw(r.Note))
}

func (s *store) Take(ctx context.Context, guard string, limit int, hide time.Duration) ([]backend.Parcel, error) {
	args := []any{guard, limit, hide}
	return s.take(ctx, guard, func(batch *pgx.Batch) *pgx.QueuedQuery {
		return batch.Queue(s.selectFrom("array_agg(taken), array_agg(taken_in), array_agg(times)", "take", args), args...)
	})
}

// take runs a statement that gives the IDs, releases and counts of the letters that it took. It reads the letters in a
// second call, which holds no lock, and leaves out one whose release has ended by then.
func (s *store) take(ctx context.Context, guard string, queue func(*pgx.Batch) *pgx.QueuedQuery) ([]backend.Parcel, error) {
	var ids, releases [][]byte
	var takes []int64
	var err error
	for tidied := true; tidied && err == nil && len(ids) == 0; {
		tidied = false
		err = s.transact(ctx, func(batch *pgx.Batch) {
			if backend.IsInbox(guard) { // A letter that has expired may be the first of a lane.
				batch.Queue(s.inSchema("SELECT @tidy_shelf($1)"), guard).Query(eachRow([]any{&tidied}, func() {}))
			}
			queue(batch).Query(eachRow([]any{&ids, &releases, &takes}, func() {}))
		})
	}
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	var (
		parcels []backend.Parcel
		parcel  backend.Parcel
		row     letterRow
		terms   []byte
	)
	err = s.walk(ctx, `SELECT l.id, l.group_name, l.head, l.stored, l.expires, l.replays, l.release, l.body, l.terms, t.takes, l.first_taken
		FROM unnest($2::bytea[], $3::bytea[], $4::bigint[]) WITH ORDINALITY t (id, release, takes, place),
			LATERAL (SELECT * FROM @letters WHERE guard = $1 AND id = t.id OFFSET 0) l
		WHERE l.release = t.release AND l.takes > 0 ORDER BY t.place`,
		[]any{guard, ids, releases, takes}, row.targets(&row.Body, &terms, &parcel.Takes, &parcel.FirstTaken), func() {
			parcel.Letter, parcel.Terms = row.letter(guard), string(terms)
			parcels = append(parcels, parcel)
		})
	return parcels, err
}

func (s *store) Postpone(ctx context.Context, guard, id, release string, take int, delay time.Duration) error {
	return s.call(ctx, "postpone", []any{guard, raw(id), raw(release), take, delay})
}

func (s *store) Finish(ctx context.Context, f backend.Finish) error {
	var group, other, head, body []byte
	var subjects []string
	var unparsed bool
	if l := f.Replace; l != nil {
		group, other, head, body = raw(l.Group), raw(backend.OtherGroup(l.Group)), raw(l.Head), raw(l.Body)
		subjects, unparsed = l.Subjects, l.Unparsed
	}
	return s.call(ctx, "finish", []any{
		f.Guard, raw(f.ID), raw(f.Release), raw(f.Result), f.Remove, group, other, backend.MaxGroups, head, body, rawAll(subjects), unparsed,
	})
}

func (s *store) Progress(ctx context.Context, guard, release string, ids []string, withdraw bool) ([]string, error) {
	return s.list(ctx, "progress", guard, raw(release), rawAll(ids), withdraw)
}
