package deadletter

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/roster"
	"github.com/millguard/millguard/verdict"
)

// Roster is one guard's workers, and what they have done. A worker is a process with the guard's subscriber, or one that
// calls a runner's RunDue. It checks in every 5 seconds.
type Roster struct {
	Guard string `json:"guard"`
	Presence
	// Workers has the live ones first, oldest first, and then the last few that are gone.
	Workers []Worker `json:"workers"`
	// Differing names the settings in which the live ones disagree.
	Differing []string `json:"differing,omitzero"`
	// Hour counts outcomes by the minute, and Day by 20 minutes, oldest first. The last of each is not over.
	Hour []Count `json:"hour"`
	Day  []Count `json:"day"`
}

// Presence sums a guard's workers up.
type Presence struct {
	Live int `json:"live"`
	// LastSeen is when a worker was last known to be there. It is zero for a guard that has only ever had its Middleware.
	LastSeen time.Time `json:"last_seen,omitzero"`
	// Disagree says that live workers have different settings.
	Disagree bool `json:"disagree,omitzero"`
	// OldWorkerSeen is as in a [PauseReport]. Such a worker does not check in, and so is not counted.
	OldWorkerSeen time.Time `json:"old_worker_seen,omitzero"`
}

// Worker is one guard in one process.
type Worker struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Program is its main package with that module's version or revision, and Version is millguard's.
	Program string `json:"program,omitzero"`
	Version string `json:"version,omitzero"`
	// Since and Seen are its first and its last check-in.
	Since time.Time `json:"since"`
	Seen  time.Time `json:"seen"`
	// Live says that it has checked in within 20 seconds, and Stopped that it has shut down in good order.
	Live    bool `json:"live"`
	Stopped bool `json:"stopped,omitzero"`
	// Settings are those that decide what becomes of a message. Their names and texts are for people, and may change.
	Settings map[string]string `json:"settings"`
	// Keys has the IDs of the keys that it trusts, by issuer.
	Keys map[string][]string `json:"keys,omitzero"`
}

// Count is the outcomes of one step of time. A message that the inbox takes counts when it runs, and one that is held after a
// failure counts as a retry. A worker that is killed loses its last few seconds.
type Count struct {
	From     time.Time                 `json:"from"`
	Outcomes map[verdict.Outcome]int64 `json:"outcomes,omitzero"`
}

// Workers returns the roster of one guard, or of every guard for "".
func (c *Client) Workers(ctx context.Context, guard string) (all []Roster, err error) {
	err = c.eachGuard(ctx, guard, func(guard string) error {
		crew, err := c.crewOf(ctx, guard)
		if err != nil {
			return err
		}
		r := Roster{Guard: guard, Presence: crew.presence(), Differing: crew.differing(), Workers: []Worker{}}
		live := slices.SortedStableFunc(slices.Values(crew.live()), func(a, b roster.Worker) int { return a.Since.Compare(b.Since) })
		for _, w := range append(live, slices.DeleteFunc(crew.workers, func(w roster.Worker) bool { return w.Live(crew.now) })...) {
			r.Workers = append(r.Workers, Worker{
				Host: w.Host, PID: w.PID, Program: w.Program, Version: w.Library, Since: w.Since, Seen: w.Seen,
				Live: w.Live(crew.now), Stopped: w.Stopped, Settings: w.Settings, Keys: w.Keys,
			})
		}
		sums, err := roster.ReadCounts(ctx, c.store, guard)
		series := func(scale roster.Scale) (counts []Count) {
			for back := scale.Span - scale.Step; back >= 0; back -= scale.Step {
				at := scale.At(crew.now.Add(-back))
				counts = append(counts, Count{From: at.From, Outcomes: sums[at]})
			}
			return counts
		}
		r.Hour, r.Day = series(roster.Hour), series(roster.Day)
		all = append(all, r)
		return err
	})
	if err != nil {
		return nil, ours(err)
	}
	return all, nil
}

// crew is what the store knows of a guard's workers, at its own time.
type crew struct {
	workers []roster.Worker
	facts   letter.Facts
	now     time.Time
}

func (c *Client) crewOf(ctx context.Context, guard string) (all crew, err error) {
	if all.now, err = c.now(ctx); err == nil {
		all.workers, err = roster.Read(ctx, c.store, guard)
	}
	if err == nil {
		all.facts, err = letter.ReadFacts(ctx, c.store, guard)
	}
	return all, err
}

// now returns the store's time.
func (c *Client) now(ctx context.Context) (time.Time, error) {
	_, now, err := c.store.Flow(ctx, "#") // No guard has that name.
	return now.UTC(), err
}

func (c crew) live() []roster.Worker {
	return slices.DeleteFunc(slices.Clone(c.workers), func(w roster.Worker) bool { return !w.Live(c.now) })
}

func (c crew) presence() Presence {
	p := Presence{Live: len(c.live()), LastSeen: c.facts.Consumer.Seen, Disagree: len(c.differing()) > 0, OldWorkerSeen: c.facts.Consumer.OldWorker(c.now)}
	if len(c.workers) > 0 && c.workers[0].Seen.After(p.LastSeen) {
		p.LastSeen = c.workers[0].Seen
	}
	return p
}

func (c crew) differing() []string {
	live, names := c.live(), map[string]bool{}
	for _, w := range live {
		for _, pair := range [][2]roster.Worker{{w, live[0]}, {live[0], w}} {
			for name, value := range pair[0].Settings {
				if pair[1].Settings[name] != value {
					names[name] = true
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}
