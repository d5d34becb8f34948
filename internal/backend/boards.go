package backend

import "context"

// Boards is the part of a store that keeps small, named records, each of which has one writer at a time: a worker's sign of
// life and its counts, a block, a drain's progress. Their writers also remove them. The first release reads no board.
type Boards interface {
	// Post sets a board's records in one step, and removes those whose value is empty. It makes no guard known, and a
	// store that is full takes it.
	Post(ctx context.Context, board string, records map[string][]byte) error
	// Board returns all of a board's records. It is one round trip, takes no lock, and waits for no replica.
	Board(ctx context.Context, board string) (map[string][]byte, error)
}
