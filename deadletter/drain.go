package deadletter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

// Fate is what came of releasing a letter.
type Fate string

// The fates. The first three end the letter, Gone found it ended, and the others leave it in the store.
const (
	Done      Fate = "done"      // The handler ran and succeeded, or the letter's outputs were published.
	Duplicate Fate = "duplicate" // Its action was already done.
	Ignored   Fate = "ignored"   // A later message of its key has run, or the guard ignores its type.
	Declined  Fate = "declined"  // The guard's replay check said no, and nothing ran.
	Rejected  Fate = "rejected"  // A check or the handler rejected it again.
	Untaken   Fate = "untaken"   // No consumer took it, and nothing ran.
	Unknown   Fate = "unknown"   // A consumer may have taken it, and has not said what it did.
	Gone      Fate = "gone"      // It expired or was erased meanwhile.
)

// Replay is the end of one letter's release.
type Replay struct {
	Guard  string `json:"guard"`
	Letter string `json:"letter"`
	Fate   Fate   `json:"fate"`
	// Reason and Detail are the consumer's.
	Reason verdict.Reason `json:"reason,omitzero"`
	Detail string         `json:"detail,omitzero"`

	tried bool
}

// DrainReport is what a drain did.
type DrainReport struct {
	// Reference names the drain in the history.
	Reference string `json:"reference"`
	// Released is the sum of Fates.
	Released int          `json:"released"`
	Fates    map[Fate]int `json:"fates"`
	// Skipped counts letters that matched and were left out, for a reason that [Client.Plan] shows, because
	// another drain got to them first, or because they are behind a letter of their key that did not run.
	Skipped int `json:"skipped"`
	// Stopped says why the drain ended early, and is empty if it did not.
	Stopped string `json:"stopped,omitzero"`
}

// A drain asks what has become of its letters every pollInterval, and sooner while it can do nothing else: as often as
// every pollCost for each of them.
const (
	pollInterval = 50 * time.Millisecond
	pollCost     = 200 * time.Microsecond
)

// Drain releases the letters that match, guard by guard and oldest first, and waits for what their consumers do.
// Letters with a key come last, each once the one before has ended: a sequence's by number, and an inbox key's oldest first.
//
// A release is good for one use. The guard's own subscriber takes it from the store and runs it through every check
// but the freshness window. The drain stops at too many failures, at a guard that is paused or whose breaker is open, or
// at a letter that no consumer takes; it then withdraws what has not been taken and waits for the rest. If ctx ends it
// withdraws likewise, and does not wait. It is safe to run again, or beside another drain.
// [Client.Drains] shows it to other processes, and [Client.StopDrain] stops it. The report is good even with an error.
func (c *Client) Drain(ctx context.Context, cfg DrainConfig) (DrainReport, error) {
	err := errors.Join(cfg.setDefaults(), needWhy(cfg.Why))
	d := c.newDrain(cfg)
	if err == nil && cfg.Started != nil {
		if _, err = c.guards(ctx, cfg.Filter.Guard); err == nil {
			err = d.announce(ctx)
		}
	}
	if err != nil {
		return d.report, ours(err)
	}
	defer d.signOff(ctx)
	if cfg.Started != nil {
		cfg.Started(d.report.Reference)
	}
	d.entry = c.note(letter.Note{Action: string(Released), Why: cfg.Why, Reference: d.report.Reference})
	err = c.eachGuard(ctx, cfg.Filter.Guard, func(guard string) error { return d.drainGuard(ctx, guard) })
	if err == nil {
		err = d.drainLanes(ctx)
	}
	if err != nil {
		d.giveUp(ctx)
		d.report.Stopped = err.Error()
	}
	return d.report, ours(err)
}

func (c *Client) newDrain(cfg DrainConfig) *drain {
	return &drain{Client: c, cfg: cfg, running: map[string]time.Time{}, report: DrainReport{Reference: newReference(), Fates: map[Fate]int{}}}
}

type drain struct {
	*Client
	cfg    DrainConfig
	report DrainReport
	// entry goes into the history with each release. It is nil for an amendment, which is not shown either.
	entry []byte
	shown shown

	// batch holds the letters to release next.
	batch, pending []candidate
	// next is when the rate allows another letter, polled when the pending ones were last asked about, and released
	// when the last of them was.
	next, polled, released time.Time
	// running has when each guard was last found not to be stopped.
	running map[string]time.Time

	ordered lanes
	// ended are the ordered letters whose keys can go on.
	ended []ending
}

type ending struct {
	key backend.Key
	// Replay is zero for a letter that was not released.
	Replay
}

func (d *drain) drainGuard(ctx context.Context, guard string) error {
	facts, err := d.knowledgeOf(ctx, guard)
	if err != nil {
		return err
	}
	// Letters that come meanwhile were not in the plan that the operator saw.
	tally, err := d.store.Tally(ctx, guard)
	if err != nil || len(tally.Groups) == 0 {
		return err
	}
	last := newest(tally)
	err = d.walk(ctx, backend.Range{Guard: guard}, d.cfg.Filter, func(e entry) error {
		if d.show(ctx); e.RejectedAt.After(last) || d.report.Stopped != "" || d.report.Released+len(d.batch) >= d.cfg.Limit {
			return errEnough
		}
		switch a, err := d.assess(ctx, e, facts, d.cfg); {
		case err != nil || !a.eligible:
			d.report.Skipped++
			return err
		case a.seq > 0:
			d.ordered.add(a.candidate)
			return nil
		default:
			return d.offer(ctx, a.candidate)
		}
	})
	return d.finish(ctx, err)
}

// finish waits for what has been offered.
func (d *drain) finish(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, errEnough) {
		err = d.flush(ctx)
	}
	for err == nil && len(d.pending) > 0 {
		err = d.await(ctx)
	}
	return err
}

// offer adds a letter to the batch, once the rate and the pending letters allow it.
func (d *drain) offer(ctx context.Context, l candidate) error {
	for {
		var err error
		if pause := min(pollInterval, time.Until(d.next)); len(d.pending)+len(d.batch) >= d.cfg.MaxPending {
			err = d.await(ctx)
		} else if pause > 0 || time.Since(d.polled) >= pollInterval {
			err = d.wait(ctx, pause)
		} else {
			break
		}
		if err != nil {
			return err
		}
		if d.report.Stopped != "" {
			return errEnough
		}
	}
	if err := d.checkRunning(ctx, l.guard); err != nil {
		return err
	} else if d.report.Stopped != "" {
		return errEnough
	}
	// Time spent waiting for consumers earns no burst.
	if earliest := time.Now().Add(-pollInterval); d.next.IsZero() {
		d.next = time.Now()
	} else if d.next.Before(earliest) {
		d.next = earliest
	}
	d.next = d.next.Add(time.Duration(float64(time.Second) / d.cfg.Rate))
	d.batch = append(d.batch, l)
	return nil
}

// checkRunning stops the drain if the guard is stopped. It asks as often as a worker does.
func (d *drain) checkRunning(ctx context.Context, guard string) error {
	if d.report.Stopped != "" || time.Since(d.running[guard]) < time.Second {
		return nil
	}
	why, err := d.whyStopped(ctx, guard)
	if d.running[guard] = time.Now(); why != "" {
		d.report.Stopped = guard + " " + why
	}
	return err
}

// wait releases the batch, pauses, and sees what has become of the pending letters if it is time to.
func (d *drain) wait(ctx context.Context, pause time.Duration) error {
	if err := d.flush(ctx); err != nil {
		return err
	}
	if !backoff.Sleep(ctx, max(0, pause)) {
		return ctx.Err()
	}
	if time.Since(d.polled) < pollInterval {
		return nil
	}
	return d.look(ctx)
}

// await is wait for a drain that can go on only when a letter ends. It learns of that late by an eighth of the time that
// the letter took.
func (d *drain) await(ctx context.Context) error {
	if err := d.flush(ctx); err != nil {
		return err
	}
	if !backoff.Sleep(ctx, min(pollInterval, max(time.Since(d.released)/8, pollCost*time.Duration(len(d.pending))))) {
		return ctx.Err()
	}
	return d.look(ctx)
}

// look polls, and withdraws what is not taken as soon as the drain has stopped.
func (d *drain) look(ctx context.Context) error {
	d.show(ctx)
	for _, l := range d.pending {
		if err := d.checkRunning(ctx, l.guard); err != nil {
			return err
		}
	}
	stopped := d.report.Stopped != ""
	if err := d.poll(ctx, stopped); err != nil || stopped || d.report.Stopped == "" {
		return err
	}
	return d.poll(ctx, true)
}

// byGuard sorts letters into their guards, in the order in which those first appear.
func byGuard(letters []candidate) (groups [][]candidate) {
	for _, l := range letters {
		if at := slices.IndexFunc(groups, func(group []candidate) bool { return group[0].guard == l.guard }); at >= 0 {
			groups[at] = append(groups[at], l)
		} else {
			groups = append(groups, []candidate{l})
		}
	}
	return groups
}

func (d *drain) flush(ctx context.Context) error {
	batches := byGuard(d.batch)
	d.batch = nil
	for _, batch := range batches {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := d.release(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (d *drain) release(ctx context.Context, batch []candidate) error {
	if d.entry != nil && d.shown.began.IsZero() {
		_ = d.announce(ctx) // Nobody waits to see it, so it can go on without.
	}
	release := backend.Release{
		Guard: batch[0].guard, ID: d.report.Reference, Replays: map[string]int{}, Patience: d.cfg.Patience,
		Note: d.entry,
	}
	for _, l := range batch {
		release.Replays[l.id] = l.replays
	}
	if d.cfg.InsecureIncludeOld {
		release.Terms = letter.AllowOld
	}
	// A release that was cancelled on its way might still be made, and would not be in the report.
	released, err := d.store.Release(context.WithoutCancel(ctx), release)
	d.released = time.Now()
	slices.Sort(released)
	for _, l := range batch {
		if _, found := slices.BinarySearch(released, l.id); found || err != nil {
			d.report.Released++
			d.pending = append(d.pending, l)
		} else {
			d.report.Skipped++
			d.end(l, Replay{})
		}
	}
	return err
}

func (d *drain) end(l candidate, replay Replay) {
	if l.seq > 0 {
		d.ended = append(d.ended, ending{l.key, replay})
	}
}

func (d *drain) poll(ctx context.Context, withdraw bool) error {
	d.polled = time.Now()
	groups := byGuard(d.pending)
	d.pending = nil
	for at, group := range groups {
		ids := make([]string, len(group))
		for i, l := range group {
			ids[i] = l.id
		}
		progress, err := d.store.Progress(ctx, group[0].guard, d.report.Reference, ids, withdraw)
		if err != nil {
			d.pending = append(d.pending, slices.Concat(groups[at:]...)...)
			return err
		}
		for i, l := range group {
			if progress[i] == backend.Pending || progress[i] == backend.Taken {
				d.pending = append(d.pending, l)
			} else {
				replay := replayOf(l.guard, l.id, progress[i])
				d.settle(replay)
				d.end(l, replay)
			}
		}
	}
	return nil
}

func replayOf(guard, id, progress string) Replay {
	replay := Replay{Guard: guard, Letter: id, Fate: Unknown}
	var result letter.Result
	switch {
	case progress == backend.Untaken:
		replay.Fate = Untaken
	case progress == backend.Gone:
		replay.Fate = Gone
	case letter.Decode([]byte(progress), &result) != nil:
	case result.Reason == verdict.ReplayDeclined:
		replay.Fate = Declined
	default:
		replay.Fate = Fate(result.Outcome)
	}
	replay.Reason, replay.Detail, replay.tried = result.Reason, result.Detail, result.Tried
	return replay
}

func (d *drain) settle(replay Replay) {
	d.report.Fates[replay.Fate]++
	if d.cfg.Progress != nil {
		d.cfg.Progress(replay)
	}
	switch {
	case d.report.Stopped != "":
	case replay.Fate == Untaken:
		d.report.Stopped = fmt.Sprintf("no consumer of %s took a letter within %s; is one running, with the guard's subscriber?", replay.Guard, d.cfg.Patience)
	case replay.Fate == Unknown:
		d.report.Stopped = fmt.Sprintf("a consumer of %s took a letter and went silent", replay.Guard)
	case d.report.Fates[Rejected] >= d.cfg.MaxFailures:
		d.report.Stopped = fmt.Sprintf("%d letters were rejected again", d.report.Fates[Rejected])
	}
}

// giveUp withdraws what it can, and reports the rest as unknown.
func (d *drain) giveUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = d.poll(ctx, true) // Failing that, the releases lapse.
	for _, l := range d.pending {
		d.settle(Replay{Guard: l.guard, Letter: l.id, Fate: Unknown, Detail: "the drain ended before the consumer did"})
	}
}
