package pgstore

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
)

// boardName stands for the guard in the rows of the table facts that are a board. No guard can have that name.
func boardName(board string) string { return "#" + board }

// Post needs only what the first release has in its schema. It locks rows in one order, so two cannot deadlock.
func (s *store) Post(ctx context.Context, board string, records map[string][]byte) error {
	return s.transact(ctx, func(batch *pgx.Batch) {
		for _, name := range slices.Sorted(maps.Keys(records)) {
			if value := records[name]; len(value) == 0 {
				batch.Queue(s.inSchema("DELETE FROM @facts WHERE guard = $1 AND name = $2"), boardName(board), raw(name))
			} else {
				batch.Queue(s.inSchema("INSERT INTO @facts VALUES ($1, $2, $3) ON CONFLICT (guard, name) DO UPDATE SET value = excluded.value"),
					boardName(board), raw(name), value)
			}
		}
	})
}

func (s *store) Board(ctx context.Context, board string) (map[string][]byte, error) {
	return s.Facts(ctx, boardName(board))
}
