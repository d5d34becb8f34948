package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

const (
	// The board has a record for each drain under its reference, and beside it one for a request to stop.
	drainsBoard, stopSuffix = "drains", " stop"
	showEvery               = time.Second
	// A drain that has not been heard of for drainSilence has lost its process, or its way to the store.
	drainSilence = 30 * time.Second
	// keptDrains bounds the records of those that are over.
	keptDrains = 20
)

// DrainProgress is how far a drain has got, in whichever process it runs.
type DrainProgress struct {
	DrainReport
	Actor string `json:"actor"`
	Why   string `json:"why"`
	// Guard and Reason are from its filter. Limit is 0 if it has none.
	Guard  string         `json:"guard,omitzero"`
	Reason verdict.Reason `json:"reason,omitzero"`
	Limit  int            `json:"limit,omitzero"`
	Rate   float64        `json:"rate"`
	// Since is when it began, and Seen when it last said this.
	Since time.Time `json:"since"`
	Seen  time.Time `json:"seen"`
	// Over says that it has ended or has gone silent, and Stopping that it has been asked to.
	Over     bool `json:"over"`
	Stopping bool `json:"stopping,omitzero"`
}

type storedProgress struct {
	letter.Versioned
	DrainProgress
}

// Drains returns those that are running, and the last 20 that are over, newest first.
func (c *Client) Drains(ctx context.Context) ([]DrainProgress, error) {
	all, _, err := c.drains(ctx)
	return all, ours(err)
}

func (c *Client) drains(ctx context.Context) (all []DrainProgress, now time.Time, err error) {
	if now, err = c.now(ctx); err != nil {
		return nil, now, err
	}
	records, err := c.store.Board(ctx, drainsBoard)
	for name, value := range records {
		var p storedProgress
		if strings.HasSuffix(name, stopSuffix) || letter.Decode(value, &p) != nil {
			continue
		}
		if !p.Over && now.Sub(p.Seen) > drainSilence {
			p.Over, p.Stopped = true, "its process went silent; what it had not released is left, so drain again to go on"
		}
		p.Stopping = !p.Over && (p.Stopped != "" || records[name+stopSuffix] != nil)
		all = append(all, p.DrainProgress)
	}
	slices.SortFunc(all, func(a, b DrainProgress) int {
		return cmp.Or(b.Since.Compare(a.Since), cmp.Compare(a.Reference, b.Reference))
	})
	return all, now, err
}

// StopDrain asks a drain to stop, and records that in the history; why may be empty. Within a second or two the drain withdraws
// what no consumer has taken, and it ends when the rest has. One that has ended or is not known gives [ErrNotFound].
func (c *Client) StopDrain(ctx context.Context, reference, why string) error {
	records, err := c.store.Board(ctx, drainsBoard)
	if err != nil {
		return ours(err)
	}
	var p storedProgress
	if letter.Decode(records[reference], &p) != nil || p.Over || p.Reference != reference {
		return ours(fmt.Errorf("%w: no drain with that reference is running", ErrNotFound))
	}
	entry := c.note(letter.Note{Action: string(Stopped), Why: why, Reference: reference})
	if err := c.store.Post(ctx, drainsBoard, map[string][]byte{reference + stopSuffix: entry}); err != nil {
		return ours(err)
	}
	return ours(c.eachGuard(ctx, p.Guard, func(guard string) error { return c.store.Note(ctx, guard, entry, nil) }))
}

// shown is a drain's record. Its Since is zero for one that has none.
type shown struct {
	storedProgress
	// began and last are by this process's clock.
	began, last time.Time
}

// announce stores the drain's first record, and removes old ones.
func (d *drain) announce(ctx context.Context) error {
	all, now, err := d.drains(ctx)
	d.shown = shown{began: time.Now(), storedProgress: storedProgress{DrainProgress: DrainProgress{
		Actor: d.whoami(), Why: letter.ClipTo(d.cfg.Why, maxWhy), Guard: d.cfg.Filter.Guard, Reason: d.cfg.Filter.Reason,
		Limit: d.cfg.Limit % math.MaxInt, Rate: min(d.cfg.Rate, math.MaxFloat32), Since: now,
	}}}
	old, over := map[string][]byte{}, slices.DeleteFunc(all, func(p DrainProgress) bool { return !p.Over })
	for _, p := range over[min(len(over), keptDrains-1):] {
		old[p.Reference], old[p.Reference+stopSuffix] = nil, nil
	}
	if err != nil {
		return err
	}
	return d.post(ctx, old)
}

func (d *drain) post(ctx context.Context, records map[string][]byte) (err error) {
	s := &d.shown
	s.DrainReport, s.last = d.report, time.Now()
	s.Seen = s.Since.Add(s.last.Sub(s.began))
	if records[s.Reference], err = letter.Encode(&s.storedProgress); err != nil {
		return err
	}
	return d.store.Post(ctx, drainsBoard, records)
}

// show stores the drain's progress and looks for a request to stop, if it is time to. The drain's other calls report a store that fails.
func (d *drain) show(ctx context.Context) {
	if d.shown.Since.IsZero() || time.Since(d.shown.last) < showEvery {
		return
	}
	records, _ := d.store.Board(ctx, drainsBoard)
	if request, asked := records[d.report.Reference+stopSuffix]; asked && d.report.Stopped == "" {
		var n letter.Note
		_ = letter.Decode(request, &n) // It stops the drain whoever it is from.
		d.report.Stopped = cmp.Or(n.Actor, "someone") + " stopped it"
	}
	_ = d.post(ctx, map[string][]byte{})
}

func (d *drain) signOff(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if d.shown.Over = true; !d.shown.Since.IsZero() {
		_ = d.post(ctx, map[string][]byte{d.report.Reference + stopSuffix: nil}) // Failing that, it goes silent.
	}
}
