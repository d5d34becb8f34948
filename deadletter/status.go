package deadletter

import (
	"context"
	"fmt"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/flow"
)

// Status counts one guard's letters and held messages, and says whether it is stopped and has workers.
type Status struct {
	Guard   string `json:"guard"`
	Letters int    `json:"letters"`
	// Released counts those that are in a release now.
	Released int       `json:"released"`
	Oldest   time.Time `json:"oldest,omitzero"`
	// Dropped counts, from the start, the forged or oversized messages that did not fit in their quota.
	Dropped     int64     `json:"dropped"`
	LastDropped time.Time `json:"last_dropped,omitzero"`
	// Expired counts, from the start, the letters that nobody handled within their retention, and the held messages that
	// no consumer took within theirs. LastExpired is when the last was noticed.
	Expired     int64     `json:"expired"`
	LastExpired time.Time `json:"last_expired,omitzero"`
	// Held counts the messages that wait in the store, those of the Inbox too. They raise no alarm until their quota fills.
	Held  int   `json:"held"`
	Inbox Inbox `json:"inbox,omitzero"`
	// OldestHeld is when the first of those outside the Inbox, which wait for their turn or their rate, was stored.
	OldestHeld time.Time `json:"oldest_held,omitzero"`
	// Pause and Breaker are zero unless they stop the guard. CatchingUp says that the last stop's backlog may still be there.
	Pause      Pause    `json:"pause,omitzero"`
	Breaker    Breaker  `json:"breaker,omitzero"`
	CatchingUp bool     `json:"catching_up,omitzero"`
	Quotas     Quotas   `json:"quotas"`
	Workers    Presence `json:"workers"`
}

// Inbox counts the messages that the inbox or a non-blocking retry has stored.
type Inbox struct {
	// Ready may run as soon as a worker has room. Those past the first 10,000 may be counted as Waiting.
	Ready int `json:"ready"`
	// Behind wait for an earlier message of their inbox key.
	Behind int `json:"behind"`
	// Waiting are running, or wait for a retry, their due time, their turn or their rate.
	Waiting int `json:"waiting"`
	// Oldest is when the first of them all was stored.
	Oldest time.Time `json:"oldest,omitzero"`
}

const maxReady = 10_000

// Breaker is a circuit breaker that is open.
type Breaker struct {
	Opened time.Time `json:"opened"`
	// Probes counts those that have not closed it. While one runs, NextProbe is when it would be given up.
	Probes    int       `json:"probes"`
	NextProbe time.Time `json:"next_probe"`
}

// Status counts the letters of one guard, or of every guard for "". Its cost does not grow with their number.
func (c *Client) Status(ctx context.Context, guard string) ([]Status, error) {
	var all []Status
	err := c.eachGuard(ctx, guard, func(guard string) error {
		status, err := c.status(ctx, guard)
		all = append(all, status)
		return err
	})
	if err != nil {
		return nil, ours(err)
	}
	return all, nil
}

func (c *Client) status(ctx context.Context, guard string) (Status, error) {
	tally, err := c.store.Tally(ctx, guard)
	status := Status{
		Guard: guard, Letters: tally.Letters, Released: tally.Released, Oldest: oldest(tally),
		Dropped: tally.Dropped, LastDropped: tally.DroppedAt.UTC(), Expired: tally.Expired, LastExpired: tally.ExpiredAt.UTC(),
	}
	for _, shelf := range backend.HeldShelves(guard) {
		if err == nil {
			err = c.countHeld(ctx, &status, shelf)
		}
	}
	if err == nil {
		status.Quotas, err = c.quotas(ctx, guard, status.Inbox != Inbox{})
	}
	if err != nil {
		return status, err
	}
	crew, err := c.crewOf(ctx, guard)
	if status.Workers = crew.presence(); err != nil {
		return status, err
	}
	state, now, err := flow.Read(ctx, c.store, guard)
	if damaged(err) {
		err = fmt.Errorf("guard %s: %w", guard, err)
	}
	status.Pause, status.CatchingUp = Pause(state.Pause), !state.Paused() && !state.Open() && state.CatchingUp(now)
	if b := state.Breaker; state.Open() {
		status.Breaker = Breaker{Opened: b.Opened, Probes: b.Probes, NextProbe: b.NextProbe}
	}
	return status, err
}

func (c *Client) countHeld(ctx context.Context, status *Status, shelf string) error {
	// What such a shelf had no room for is no loss: it waited in hand, or became a dead letter.
	held, err := c.store.Tally(ctx, shelf)
	if status.Held, status.Expired = status.Held+held.Letters, status.Expired+held.Expired; held.ExpiredAt.After(status.LastExpired) {
		status.LastExpired = held.ExpiredAt.UTC()
	}
	if !backend.IsInbox(shelf) {
		status.OldestHeld = oldest(held)
		return err
	} else if err != nil || held.Letters == 0 {
		return err
	}
	backlog, err := c.store.Backlog(ctx, shelf, maxReady)
	status.Inbox = Inbox{Ready: backlog.Ready, Behind: backlog.Behind, Waiting: max(0, backlog.All-backlog.Ready-backlog.Behind), Oldest: oldest(held)}
	return err
}
