// Package roster is what a guard's workers say of themselves in the store: that they are alive, how they are set up, and
// what has become of their messages. Each writes only records of its own, whole, so a write may be sent twice.
package roster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
)

const (
	// Interval is how often a worker checks in, and Silence how long after that it counts as gone.
	Interval = 5 * time.Second
	// Silence is how long it can go without, and still be live.
	Silence = 4 * Interval
)

func workersBoard(guard string) string { return "workers/" + guard }

// Worker is the stored record of one guard in one process. Its times are the store's.
type Worker struct {
	letter.Versioned
	// ID is the record's name.
	ID   string `json:"-"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Program is the main module with its version or revision, and Library is millguard's version.
	Program string    `json:"program,omitzero"`
	Library string    `json:"library,omitzero"`
	Since   time.Time `json:"since"`
	Seen    time.Time `json:"seen"`
	// Stopped says that it has shut down in good order.
	Stopped  bool              `json:"stopped,omitzero"`
	Settings map[string]string `json:"settings"`
	// Keys and Amenders have the IDs of each trusted signer's keys, which are none while they cannot be read. Enforced says that a
	// message needs one of them.
	Keys     map[string][]string `json:"keys,omitzero"`
	Amenders map[string][]string `json:"amenders,omitzero"`
	Enforced bool                `json:"enforced,omitzero"`
}

// Live reports whether the worker is still checking in.
func (w Worker) Live(now time.Time) bool { return !w.Stopped && now.Sub(w.Seen) < Silence }

// MayTrust reports whether a token of an issuer's key could pass the worker's check. The names may have been cut short.
func (w Worker) MayTrust(issuer, keyID string) bool {
	for name, ids := range w.Keys {
		if letter.Clip(name) == letter.Clip(issuer) {
			return len(ids) == 0 || slices.ContainsFunc(ids, func(id string) bool { return letter.Clip(id) == keyID }) || !w.Enforced
		}
	}
	return !w.Enforced
}

// Read returns a guard's workers, those that were seen last first. A record that cannot be read is left out.
func Read(ctx context.Context, store backend.Boards, guard string) ([]Worker, error) {
	records, err := store.Board(ctx, workersBoard(guard))
	var workers []Worker
	for id, value := range records {
		if w := (Worker{ID: id}); letter.Decode(value, &w) == nil {
			workers = append(workers, w)
		}
	}
	slices.SortFunc(workers, func(a, b Worker) int { return cmp.Or(b.Seen.Compare(a.Seen), cmp.Compare(a.ID, b.ID)) })
	return workers, err
}
