package pgstore

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millguard/millguard/internal/backend"
)

// These statements make a hold in one transaction, if it may replace a letter or the schema has no function for it. In
// each that names a letter, $1 is the shelf and $2 the ID.
const (
	// The body is sent once, before the shelf is locked, so that a worker that stalls while it sends a large one holds
	// no lock. The search path is for join_group, which has none of its own.
	startHold = `SELECT FROM set_config('millguard.body', encode($1::bytea, 'hex'), true) body, set_config('search_path', $2, true) path`
	heldBody  = `decode(current_setting('millguard.body'), 'hex')`

	// Either locks the shelf, and leaves a letter that is there alone.
	putHeld      = `SELECT @put_weighed($1, $2, $3, $4, $5, $6, ` + heldBody + `, $7, $8, $9, $10, $11, 0, 0, $12)`
	putUnweighed = `SELECT @put_letter($1, $2, $3, $4, $5, $6, ` + heldBody + `, $7, $8, $9, $10, $11)`

	// releaseHeld's %s is for inNoLane.
	releaseHeld = `WITH released AS (
		UPDATE @letters SET release = $3, terms = '', takes = 0, patience = $5::interval,
			due = clock_timestamp() + $4::interval, lapses = clock_timestamp() + $4::interval + $5::interval
		WHERE guard = $1 AND id = $2 AND release IS NULL AND %s RETURNING 1
	) UPDATE @shelves SET released = released + 1 WHERE guard = $1 AND EXISTS (SELECT FROM released)`

	inNoLane = `NOT EXISTS (SELECT FROM @letter_lanes WHERE letter = serial OFFSET 0)`

	// sameContent takes the new head as $3.
	sameContent = `(head = $3::bytea AND body = ` + heldBody + `)`

	// replaceHeld takes the letter out of its group, and leaves its serial number, or 0, for regroupHeld. Its %s is for
	// withinShare.
	replaceHeld = `WITH outdated AS (
		SELECT serial, group_name, stored, $4::boolean AND NOT unparsed AS newly_unparsed,
			CASE WHEN charge IS NULL THEN 0 ELSE $5::bigint - (length(head)::bigint + length(body)) * 5 / 4 END AS growth
		FROM @letters WHERE guard = $1 AND id = $2 AND NOT ` + sameContent + `
	), fitting AS (
		UPDATE @shelves SET quota_bytes = quota_bytes + growth, unparsed = unparsed + newly_unparsed::integer
		FROM outdated WHERE guard = $1 AND (growth <= 0 OR (quota_bytes + growth <= $6::bigint AND %s)) RETURNING outdated.*
	), replaced AS (
		UPDATE @letters SET head = $3::bytea, body = ` + heldBody + `, charge = charge + (SELECT growth FROM fitting),
			unparsed = unparsed OR $4::boolean, takes = takes + (takes > 0)::integer
		WHERE serial = (SELECT serial FROM fitting)
	), tagged AS (
		INSERT INTO @subjects SELECT serial, $1, unnest($7::bytea[]), stored FROM fitting ON CONFLICT DO NOTHING
	), ungrouped AS (
		UPDATE @letter_groups SET letters = letters - 1 WHERE guard = $1 AND name = (SELECT group_name FROM fitting)
	) SELECT set_config('millguard.replaced', coalesce((SELECT serial FROM fitting), 0)::text, true)`

	withinShare = `@within_share($1, (SELECT sender FROM @letter_weights WHERE letter = outdated.serial), 0, growth, 0, $6::bigint)`

	dropEmptyGroups = `DELETE FROM @letter_groups WHERE guard = $1 AND letters = 0`
	regroupHeld     = `UPDATE @letters SET group_name = @join_group($1, $2, $3, $4) WHERE serial = current_setting('millguard.replaced')::bigint`
	countUnreplaced = `SELECT @count_dropped($1) FROM @letters WHERE guard = $1 AND id = $2 AND NOT ` + sameContent

	compareHeld = `SELECT ` + sameContent + ` FROM @letters WHERE guard = $1 AND id = $2`
)

func (s *store) Hold(ctx context.Context, h backend.Holding) (bool, error) {
	if h.Lane != "" && !s.hasLanes {
		return false, s.CheckLanes()
	} else if h.Replace || !s.hasLanes {
		return s.holdInSteps(ctx, h)
	}
	l := h.Letter
	var stored *bool
	if err := s.call(ctx, "hold_letter", []any{
		l.Guard, raw(l.ID), raw(l.Group), raw(backend.OtherGroup(l.Group)), backend.MaxGroups, raw(l.Head), raw(l.Body), rawAll(l.Subjects),
		l.Unparsed, h.Retention, h.Quota.Letters, h.Quota.Bytes, raw(h.Sender), h.Delay, raw(h.Lane),
	}, &stored); err != nil {
		return false, err
	} else if stored == nil {
		return false, backend.ErrNoRoom
	}
	return *stored, nil
}

func (s *store) CheckLanes() error {
	if s.hasLanes {
		return nil
	}
	return fmt.Errorf("%w: the schema %q cannot keep the messages of an inbox key in order; call pgstore.Migrate as its owner", ErrNotMigrated, s.schema)
}

func (s *store) holdInSteps(ctx context.Context, h backend.Holding) (bool, error) {
	l := h.Letter
	id, head, subjects := raw(l.ID), raw(l.Head), rawAll(l.Subjects)
	group, other := raw(l.Group), raw(backend.OtherGroup(l.Group))
	put, share := putUnweighed, "true"
	args := []any{l.Guard, id, group, other, backend.MaxGroups, head, subjects, l.Unparsed, h.Retention, h.Quota.Letters, h.Quota.Bytes}
	if s.weighs {
		put, share, args = putHeld, withinShare, append(args, raw(h.Sender))
	}
	free := "true"
	if s.hasLanes {
		free = inNoLane
	}
	var there, stored bool
	err := s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(indexesOnly)
		batch.Queue(s.unpinned(startHold), raw(l.Body), strings.TrimSuffix(s.prefix, ".")+", pg_temp")
		batch.Queue(s.inSchema(put), args...)
		batch.Queue(s.inSchema(fmt.Sprintf(releaseHeld, free)), l.Guard, id, raw(backend.HeldRelease), h.Delay, h.Retention)
		if h.Replace {
			batch.Queue(s.unpinned(fmt.Sprintf(replaceHeld, share)), l.Guard, id, head, l.Unparsed,
				backend.ContentCost(l.Head, l.Body), h.Quota.Bytes, subjects)
			batch.Queue(s.inSchema(dropEmptyGroups), l.Guard)
			batch.Queue(s.inSchema(regroupHeld), l.Guard, group, other, backend.MaxGroups)
			batch.Queue(s.inSchema(countUnreplaced), l.Guard, id, head)
		}
		batch.Queue(s.inSchema(compareHeld), l.Guard, id, head).Query(eachRow([]any{&stored}, func() { there = true }))
	})
	switch {
	case err != nil:
		return false, err
	case !there, h.Replace && !stored:
		return false, backend.ErrNoRoom
	}
	return stored, nil
}

// unpinned is inSchema for a statement that calls set_config. It has the schema's function do that, if there is one.
func (s *store) unpinned(sql string) string {
	if s.weighs {
		sql = strings.ReplaceAll(sql, "set_config(", "@configure(")
	}
	return s.inSchema(sql)
}

// RemoveHeld compares in a form that only the index of IDs serves.
func (s *store) RemoveHeld(ctx context.Context, parcel backend.Parcel) error {
	return s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(indexesOnly)
		batch.Queue(s.inSchema(lockShelf), parcel.Guard)
		batch.Queue(s.inSchema(`SELECT @remove_letters($1, ARRAY[id], true, '') FROM @letters
			WHERE guard = $1 AND id = $2 AND coalesce(stored = $3, false) AND coalesce(takes, 0) = $4`),
			parcel.Guard, raw(parcel.ID), parcel.Stored, parcel.Takes)
	})
}

func (s *store) TakeLast(ctx context.Context, shelf string, hide time.Duration) ([]backend.Parcel, error) {
	return s.take(ctx, shelf, func(batch *pgx.Batch) *pgx.QueuedQuery {
		batch.Queue(indexesOnly)
		batch.Queue(s.inSchema(lockShelf), shelf)
		return batch.Queue(s.inSchema(`WITH moment AS MATERIALIZED (SELECT clock_timestamp() AS at)
			UPDATE @letters SET takes = takes + 1, first_taken = coalesce(first_taken, at), due = at + $2::interval, lapses = at + $2::interval + patience
			FROM moment WHERE serial = (
				SELECT serial FROM (
					SELECT serial, takes, due, lapses, expires FROM @letters WHERE guard = $1 AND stored IS NOT NULL ORDER BY stored DESC LIMIT $3) newest
				WHERE takes = 0 AND due <= (SELECT at FROM moment) AND least(lapses, expires) > (SELECT at FROM moment) LIMIT 1)
			RETURNING ARRAY[id], ARRAY[release], ARRAY[takes]`), shelf, hide, backend.Newest)
	})
}

// backlogSQL reads the counters, less what is overdue and not cleaned up yet.
const backlogSQL = `
SELECT (SELECT count(*) FROM (SELECT FROM @letters WHERE guard = $1 AND due <= now() AND ` + unexpired + ` ORDER BY due LIMIT $2) ready),
	s.released - overdue.released, (SELECT coalesce(sum(letters), 0)::bigint FROM @letter_groups WHERE guard = $1) - overdue.letters
FROM @shelves s, (SELECT count(*) AS letters, count(release) AS released FROM @letters WHERE guard = $1 AND expires <= now()) overdue
WHERE s.guard = $1`

func (s *store) Backlog(ctx context.Context, shelf string, limit int) (backlog backend.Backlog, err error) {
	var released int
	err = s.walk(ctx, backlogSQL, []any{shelf, limit}, []any{&backlog.Ready, &released, &backlog.All}, func() {})
	backlog.Behind = backlog.All - released
	return backlog, err
}
