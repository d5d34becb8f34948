package pgstore

import (
	"context"
	"fmt"

	"github.com/millguard/millguard/internal/backend"
)

func (s *store) CheckBudget() error {
	if s.weighs {
		return nil
	}
	return fmt.Errorf("%w: the schema %q does not count what letters cost; call pgstore.Migrate as its owner", ErrNotMigrated, s.schema)
}

// roomSQL reads the counters, less what is overdue and not cleaned up yet.
const roomSQL = `
WITH overdue AS MATERIALIZED (
	SELECT charge, w.sender, w.bytes FROM @letters l LEFT JOIN LATERAL (SELECT * FROM @letter_weights WHERE letter = l.serial OFFSET 0) w ON true
	WHERE l.guard = $1 AND l.expires <= now()
), accounts AS NOT MATERIALIZED (
	SELECT sender, letters, bytes FROM @letter_accounts WHERE guard = $1 UNION ALL SELECT sender, -1, -bytes FROM overdue
)
SELECT s.quota_letters - o.letters, s.quota_bytes - o.bytes, trusted.*, blocked.* FROM @shelves s,
	(SELECT count(charge) AS letters, coalesce(sum(charge), 0)::bigint AS bytes FROM overdue) o,
	(SELECT coalesce(sum(letters), 0)::bigint, coalesce(sum(bytes), 0)::bigint FROM accounts WHERE sender = '') trusted,
	(SELECT coalesce(sum(letters), 0)::bigint, coalesce(sum(bytes), 0)::bigint FROM accounts WHERE sender = '!') blocked
WHERE s.guard = $1`

func (s *store) Room(ctx context.Context, shelf string) (room backend.Room, err error) {
	sql := roomSQL
	if !s.weighs {
		sql = `SELECT quota_letters, quota_bytes, 0, 0, 0, 0 FROM @shelves WHERE guard = $1`
	}
	err = s.walk(ctx, sql, []any{shelf}, []any{
		&room.Charged.Letters, &room.Charged.Bytes, &room.Trusted.Letters, &room.Trusted.Bytes, &room.Blocked.Letters, &room.Blocked.Bytes,
	}, func() {})
	return room, err
}
