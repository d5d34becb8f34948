package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/verdict"
)

type overview struct {
	Guards   []guardView
	Troubles []trouble
	// Level is that of the worst trouble, or fine.
	Level level
	Now   time.Time
}

type guardView struct {
	deadletter.Status
	Roster deadletter.Roster
	Chart  chart
	// State is a word for Level.
	State    string
	Level    level
	Troubles []trouble
	Room     []quota
	Settings []string
}

// level is a class in the style sheet. They sort from the worst to the best.
type level string

const (
	bad     level = "bad"
	caution level = "caution"
	fine    level = "fine"
)

// trouble is a sentence that starts with its Guard, and the page to go to about it.
type trouble struct {
	Level                     level
	Guard, Text, Link, Action string
	Since                     time.Time
}

type quota struct {
	Name string
	deadletter.Usage
}

func showOverview(v *visit) error {
	guards, err := v.guardViews("")
	if err != nil {
		return err
	}
	blocks, err := v.client.Blocks(v.ctx)
	if err != nil {
		return err
	}
	drains, err := v.client.Drains(v.ctx)
	if err != nil {
		return err
	}
	o := overview{Guards: guards, Level: fine, Now: time.Now()}
	for _, g := range guards {
		o.Troubles = append(o.Troubles, g.Troubles...)
	}
	for _, b := range blocks {
		o.Troubles = append(o.Troubles, trouble{caution, "", b.Actor + " has blocked " + present.Signer(b.Issuer, b.KeyID), link("blocks"), "Blocks", b.Since})
	}
	for _, d := range drains {
		if !d.Over {
			o.Troubles = append(o.Troubles, trouble{fine, "", d.Actor + " is draining letters: " + d.Why, link("progress", "drain", d.Reference), "Progress", d.Since})
		}
	}
	if slices.SortStableFunc(o.Troubles, worstFirst); len(o.Troubles) > 0 {
		o.Level = o.Troubles[0].Level
	}
	slices.SortStableFunc(o.Guards, func(a, b guardView) int { return cmp.Compare(a.Level, b.Level) })
	v.Data = o
	return nil
}

func worstFirst(a, b trouble) int { return cmp.Compare(a.Level, b.Level) }

func showGuard(v *visit) error {
	g, err := v.guard()
	if err == nil {
		v.title, v.Data = g.Guard, g
	}
	return err
}

func (v *visit) guard() (guardView, error) {
	if v.Get("guard") == "" {
		return guardView{}, invalid("The link names no guard.")
	}
	guards, err := v.guardViews(v.Get("guard"))
	if err != nil {
		return guardView{}, err
	}
	return guards[0], nil
}

func (v *visit) guardViews(only string) (guards []guardView, err error) {
	all, err := v.client.Status(v.ctx, only)
	if err != nil {
		return nil, err
	}
	rosters, err := v.client.Workers(v.ctx, only) // A guard that is known stays so.
	if err != nil {
		return nil, err
	}
	for _, s := range all {
		g := guardView{Status: s, Level: fine}
		if at := slices.IndexFunc(rosters, func(r deadletter.Roster) bool { return r.Guard == s.Guard }); at >= 0 {
			g.Roster = rosters[at]
		}
		if g.Chart = chartOf(g.Roster.Hour, "the last hour"); v.Get("span") == "day" {
			g.Chart = chartOf(g.Roster.Day, "the last 24 hours")
		}
		q := s.Quotas
		g.Room = slices.DeleteFunc([]quota{
			{"Letters", q.Trusted}, {"Untrusted letters", q.Untrusted}, {"Blocked letters", q.Blocked}, {"Held messages", q.Held}, {"Inbox", q.Inbox}, {"Store", q.Store},
		}, func(q quota) bool { return q.Usage == deadletter.Usage{} })
		if len(g.Roster.Workers) > 0 {
			g.Settings = slices.Sorted(maps.Keys(g.Roster.Workers[0].Settings))
		}
		g.diagnose()
		guards = append(guards, g)
	}
	return guards, nil
}

// Fullest returns the quota that is nearest to its limit.
func (g guardView) Fullest() (fullest quota) {
	for _, q := range g.Room {
		if q.Fullness() > fullest.Fullness() {
			fullest = q
		}
	}
	return fullest
}

func (g *guardView) diagnose() {
	own, letters := link("guard", "guard", g.Guard), link("letters", "guard", g.Guard)
	add := func(on bool, l level, state string, since time.Time, link, action, text string) {
		if on {
			g.Troubles = append(g.Troubles, trouble{l, g.Guard, text, link, action, since})
		}
		if on && l < g.Level {
			g.Level, g.State = l, state
		}
	}
	g.State = "running"
	if g.Workers.LastSeen.IsZero() {
		g.State = "no check-in"
	}
	dead := g.Workers.Live == 0 && !g.Workers.LastSeen.IsZero() && g.Workers.OldWorkerSeen.IsZero()
	add(dead, bad, "no workers", g.Workers.LastSeen, own, "Workers", "has no live worker")
	add(!g.Breaker.Opened.IsZero(), bad, "breaker open", g.Breaker.Opened, own, "Details", "is stopped by its circuit breaker, since most messages fail")
	add(g.Quotas.Full, bad, "no room", time.Time{}, letters, "Letters", "has no room for more letters, so messages that it would reject wait")
	add(time.Since(g.LastDropped) < time.Hour, bad, "dropping", time.Time{}, letters, "Letters",
		fmt.Sprintf("drops messages that are forged, blocked or too large: %s in all, the last %s ago", count(g.Dropped), present.Ago(g.LastDropped)))
	add(!g.Pause.Since.IsZero(), caution, "paused", g.Pause.Since, own, "Details", "is paused by "+g.Pause.Actor+": "+g.Pause.Why)
	retries, since := failing(g.Roster)
	add(retries > 0, caution, "retrying", since, own, "Details", fmt.Sprintf("keeps retrying: %s times in the last 5 minutes", count(retries)))
	for _, text := range present.WorkerTroubles(g.Workers) {
		add(!dead, caution, "mixed workers", time.Time{}, own, "Workers", text)
	}
	add(g.Letters > 0, caution, "has letters", g.Oldest, letters, "Letters", "has "+plural(g.Letters, "dead letter"))
	add(!g.OldestHeld.IsZero() && time.Since(g.OldestHeld) > 5*time.Minute, caution, "holding", g.OldestHeld, link("gaps", "guard", g.Guard), "Gaps",
		"has messages that wait for their turn or their rate")
	add(time.Since(g.LastExpired) < time.Hour, caution, "expiring", time.Time{}, link("history", "guard", g.Guard), "History",
		fmt.Sprintf("loses messages that nobody handled in time: %s in all, the last %s ago", count(g.Expired), present.Ago(g.LastExpired)))
	add(g.Fullest().Fullness() >= 0.6 && !g.Quotas.Full, caution, "filling up", time.Time{}, own, "Room",
		fmt.Sprintf("is filling up. %s: %s", g.Fullest().Name, present.Spent(g.Fullest().Usage)))
}

// failing returns the retries of the last five minutes if there was one for every ten messages done, and when that began.
func failing(r deadletter.Roster) (retries int64, since time.Time) {
	often := func(counts []deadletter.Count) bool {
		totals := present.Totals(counts)
		return totals[verdict.Retry] > 0 && 10*totals[verdict.Retry] >= totals[verdict.Done]
	}
	const window = 5
	last := r.Hour[max(0, len(r.Hour)-window):]
	if !often(last) {
		return 0, since
	}
	for i := len(r.Hour) - 1; i >= 0 && often(r.Hour[max(0, i+1-window):i+1]); i-- {
		if often(r.Hour[i : i+1]) {
			since = r.Hour[i].From
		}
	}
	for i := len(r.Day) - 1; i >= 0 && since.Sub(r.Hour[0].From) < window*time.Minute; i-- {
		if step := r.Day[i : i+1]; step[0].From.Before(since) && !often(step) {
			break
		} else if step[0].From.Before(since) {
			since = step[0].From
		}
	}
	return present.Totals(last)[verdict.Retry], since
}

func showStop(v *visit) error {
	g, err := v.guard()
	if err == nil {
		v.Data = g
		v.ask(g.Held)
		v.form.Set("seen", stopOf(g.Status))
	}
	return err
}

// stopOf names what a resume would end.
func stopOf(s deadletter.Status) string {
	return fmt.Sprint(cmp.Or(s.Pause.Since, s.Breaker.Opened).UnixMicro())
}

func pause(v *visit) error {
	_, why, err := v.answer()
	if err == nil {
		_, err = v.client.Pause(v.ctx, v.Get("guard"), why)
	}
	v.next = link("guard", "guard", v.Get("guard"), "done", "paused")
	return err
}

func resume(v *visit) error {
	_, why, err := v.answer()
	if err != nil {
		return err
	}
	if g, err := v.guard(); err != nil {
		return err
	} else if stopOf(g.Status) != v.Get("seen") {
		return errChanged
	}
	report, err := v.client.Resume(v.ctx, v.Get("guard"), why)
	if v.next = link("guard", "guard", v.Get("guard"), "done", "resumed"); report.StillOpen {
		v.next = link("guard", "guard", v.Get("guard"), "done", "open")
	}
	return err
}
