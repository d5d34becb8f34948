package deadletter

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
)

// Action is what a line of the history records.
type Action string

// The actions. Expired is the store's own, and has no actor.
const (
	Released    Action = "released"
	Discarded   Action = "discarded"
	Erased      Action = "erased"
	Viewed      Action = "viewed"
	Exported    Action = "exported"
	Imported    Action = "imported"
	Reencrypted Action = "reencrypted"
	Skipped     Action = "skipped"
	Paused      Action = "paused"
	Resumed     Action = "resumed"
	Amended     Action = "amended"
	NotAmended  Action = "not_amended"
	Blocked     Action = "blocked"
	Unblocked   Action = "unblocked"
	Searched    Action = "searched"
	Stopped     Action = "stopped"
	Expired     Action = "expired"
)

// Entry is one line of the history. It holds no message data, and never whom an erasure was for.
type Entry struct {
	At     time.Time `json:"at"`
	Guard  string    `json:"guard"`
	Actor  string    `json:"actor,omitzero"`
	Action Action    `json:"action"`
	Why    string    `json:"why,omitzero"`
	// Reference is the same for all the entries of one drain, erasure or other command.
	Reference string `json:"reference,omitzero"`
	// Letters and Held are the IDs of the letters and the held messages concerned.
	Letters []string `json:"letters,omitzero"`
	Held    []string `json:"held,omitzero"`
	// Outputs counts erased outputs.
	Outputs int `json:"outputs,omitzero"`
	// Key is that of a skipped [Gap], and From and Through are the first and the last number that were skipped.
	Key     string `json:"key,omitzero"`
	From    int64  `json:"from,omitzero"`
	Through int64  `json:"through,omitzero"`
	// Issuer and KeyID are whom a block is of, or who signed an amendment.
	Issuer string `json:"issuer,omitzero"`
	KeyID  string `json:"key_id,omitzero"`
}

// History yields what was done to one guard, or to every guard for "", and to its letters, held messages and gaps, after
// a time: guard by guard and oldest first. Entries are kept for 400 days.
func (c *Client) History(ctx context.Context, guard string, after time.Time) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		err := c.eachGuard(ctx, guard, func(guard string) error {
			// Each shelf has a history of its own, written in the same step as what it records.
			var journals []*journal
			for _, shelf := range append([]string{guard}, backend.HeldShelves(guard)...) {
				journals = append(journals, &journal{shelf: shelf, after: after})
			}
			for {
				next, err := earliest(ctx, c.store, journals)
				if err != nil || next == nil {
					return err
				}
				entry, err := entryOf(next.shelf, next.page[0])
				if err != nil {
					return err
				}
				if next.after, next.page = next.page[0].At, next.page[1:]; !yield(entry, nil) {
					return errEnough
				}
			}
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(Entry{}, ours(err))
		}
	}
}

// journal reads one shelf's history. After fill it has ended, or has an entry in its page.
type journal struct {
	shelf string
	after time.Time
	page  []backend.Entry
	ended bool
}

func (l *journal) fill(ctx context.Context, store backend.Letters) (err error) {
	if len(l.page) == 0 && !l.ended {
		l.page, err = store.History(ctx, l.shelf, l.after, pageSize)
		l.ended = len(l.page) == 0
	}
	return err
}

// earliest returns the journal whose entry is next, or nil if all have ended.
func earliest(ctx context.Context, store backend.Letters, journals []*journal) (next *journal, err error) {
	for _, j := range journals {
		if err := j.fill(ctx, store); err != nil {
			return nil, err
		}
		if !j.ended && (next == nil || j.page[0].At.Before(next.page[0].At)) {
			next = j
		}
	}
	return next, nil
}

func entryOf(shelf string, stored backend.Entry) (Entry, error) {
	n := note{Note: letter.Note{Action: string(Expired)}}
	var err error
	if len(stored.Note) > 0 {
		err = letter.Decode(stored.Note, &n)
	}
	guard, held := backend.GuardOf(shelf)
	entry := Entry{
		At: stored.At.UTC(), Guard: guard, Actor: n.Actor, Action: Action(n.Action), Why: n.Why, Reference: n.Reference,
		Letters: stored.Letters, Outputs: n.Outputs, Key: n.Key, From: n.From, Through: n.Through, Issuer: n.Issuer, KeyID: n.KeyID,
	}
	if held {
		entry.Letters, entry.Held = nil, stored.Letters
	}
	return entry, err
}
