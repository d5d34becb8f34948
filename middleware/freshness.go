package middleware

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/transport"
	"github.com/millguard/millguard/verdict"
)

// FreshnessConfig configures [Freshness].
type FreshnessConfig struct {
	// Window is how long a message is fresh. It defaults to an hour.
	Window time.Duration
	// ClockSkew is how far the producer's clock may be off. It defaults to 30 seconds, and is at most 10 minutes.
	ClockSkew time.Duration
	// TimestampField is a JSON Pointer to the payload's own date: RFC 3339 text, or a time since the epoch. Without
	// it or Date the dates are the token's, and a [Token] stage must come first.
	TimestampField string
	// Date, in place of TimestampField, is where the date is. After a Token stage the token's dates bind as well: the
	// message is as old as the earlier of the two says, and need not have a date of its own.
	Date codec.Source
	// UseEnqueueTime lets the time at which the broker took a message in stand for its first sight, where the
	// transport tells it, so that a backlog does not go stale.
	UseEnqueueTime bool
	// Deduplicator, if set, is asked about a message outside its window: one that is settled is a duplicate, and one
	// that was first seen in time goes on.
	Deduplicator *Deduplicator
}

// Freshness rejects a message that was first seen after its window or its expiry as stale, and one that is dated in
// the future or is not yet due as from_future, unless it is verified and at most a minute too early: that one waits. The
// window runs from nbf, else from iat. With a Deduplicator it may also run from the time in a signed entry of Watermill's
// delay component, and leaves out the time that a pause has cost.
func Freshness(cfg FreshnessConfig) (message.HandlerMiddleware, error) {
	f := &freshness{FreshnessConfig: cfg, claims: hidden.OrZero(cfg.Deduplicator)}
	faults := []error{defaults.Set("Window", &f.Window, wire.DefaultWindow), defaults.Set("ClockSkew", &f.ClockSkew, wire.DefaultSkew)}
	if f.ClockSkew > wire.MaxSkew {
		faults = append(faults, fmt.Errorf("ClockSkew must be at most %s, and is %s", wire.MaxSkew, f.ClockSkew))
	}
	var err error
	f.date, err = sourceOr("Date", cfg.Date, "TimestampField", cfg.TimestampField)
	faults = append(faults, err)
	if x := f.claims; x != nil && x.Retention < f.Window+2*f.ClockSkew {
		faults = append(faults, fmt.Errorf("the Deduplicator's retention of %s ends while a copy is still fresh", x.Retention))
	}
	if err := invalid("Freshness", faults...); err != nil {
		return nil, err
	}
	return engine.Gate(verdict.CheckFreshness, f.check), nil
}

type freshness struct {
	FreshnessConfig
	date   *locate.Spec
	claims *engine.Claims
}

func (f *freshness) check(d *engine.Delivery) error {
	if f.date == nil && d.Token == nil {
		return d.Unsigned(verdict.CheckFreshness)
	}
	dates, err := f.dates(d)
	if err != nil {
		return err
	}
	now := d.Now()
	d.Issued = dates.Issued
	if err := dates.Early(now, f.ClockSkew); err != nil {
		due := dates.Due.Sub(now)
		return d.TooEarly(err, max(dates.Issued.Sub(now), due)-f.ClockSkew, due)
	}
	if d.Replay != nil {
		return f.checkReplay(d, now)
	}
	err = f.checkLate(d, dates, now)
	if d.Fresh = err == nil; d.Fresh && now.Sub(dates.Start()) > f.Window/2 {
		d.Behind()
	}
	return err
}

// remembered reports whether a claim and a key's order would still tell of a copy of a message of this age.
func (f *freshness) remembered(age time.Duration) bool {
	x := f.claims
	return x != nil && age < x.Retention-2*f.ClockSkew && (x.Order == nil || !x.Order.Decide().Outlived(age))
}

func (f *freshness) checkLate(d *engine.Delivery, dates wire.Dates, now time.Time) error {
	seen, window, remembered := f.firstSight(d, dates, now), f.Window, f.remembered(now.Sub(dates.Start()))
	switch waiting, stored := d.Waiting(); {
	case stored && !remembered:
		seen = now
	case stored && waiting.Fresh: // Its exp still binds until it has been tried.
		seen, window = now, now.Sub(dates.Start())
	case remembered:
		window += d.Stopped(dates.Start(), seen)
	}
	stale := dates.Late(seen, window, f.ClockSkew)
	if stale != nil && f.delayed(d, dates, now) {
		return nil
	}
	if stale == nil || f.claims == nil || (d.Held == nil && !d.Mode(verdict.CheckDeduplication).Enforced) {
		return stale
	}
	switch rec, err := f.claims.Look(d); {
	case err != nil:
		return err
	case rec.State.Settled():
		return f.claims.Duplicate(d, rec)
	case rec.FirstSeen.IsZero():
		return stale
	}
	return nil
}

// delayed reports whether a message is fresh by a delay that was signed without nbf. Nothing kept such a message from
// running early, so this holds only for as long as its claim, and its key's order, would tell.
func (f *freshness) delayed(d *engine.Delivery, dates wire.Dates, now time.Time) bool {
	if !f.byToken(d) || !d.Mode(verdict.CheckDeduplication).Enforced || !f.remembered(now.Sub(dates.Issued)) {
		return false
	}
	dates.Due, _ = wire.DelayedUntil(d.Token.Metadata()) // One that cannot be read is none.
	return !dates.Due.IsZero() && dates.Late(f.firstSight(d, dates, now), f.Window, f.ClockSkew) == nil
}

// checkReplay waives lateness. But a message that is older than the claims may be a captured copy of one that ran,
// and nothing could tell, so that takes a release which says so.
func (f *freshness) checkReplay(d *engine.Delivery, now time.Time) error {
	if x := f.claims; x != nil && d.Replay.Terms != letter.AllowOld && now.Sub(d.Issued) >= x.Retention-2*f.ClockSkew {
		return &verdict.Rejection{Reason: verdict.Stale, Detail: "the message is older than the claims are kept, so it may have run already"}
	}
	return nil
}

func (f *freshness) firstSight(d *engine.Delivery, dates wire.Dates, now time.Time) time.Time {
	enqueued, told := transport.EnqueueTimeFrom(d.Transport)
	if !f.UseEnqueueTime || !told || enqueued.After(d.FirstSeen()) {
		return d.FirstSeen()
	}
	// A copy can lie in the queue until the record of its first run has expired.
	if x := f.claims; x != nil && now.Sub(dates.Start()) >= x.Retention-2*f.ClockSkew {
		return d.FirstSeen()
	}
	return enqueued
}

func (f *freshness) byToken(d *engine.Delivery) bool { return d.Token != nil && f.TimestampField == "" }

func (f *freshness) dates(d *engine.Delivery) (dates wire.Dates, err error) {
	if f.byToken(d) {
		dates = wire.Dates{Issued: d.Token.IssuedAt(), Due: d.Token.NotBefore(), Expires: d.Token.ExpiresAt()}
	}
	if f.date == nil {
		return dates, nil
	}
	value, err := d.Checked().Find(f.date, verdict.Schema)
	if err != nil || value.Text == "" && f.byToken(d) {
		return dates, err
	}
	own, ok := locate.ParseDate(value.Text)
	switch {
	case !ok:
		return dates, &verdict.Rejection{Reason: verdict.Schema, Detail: fmt.Sprintf("%s must be an RFC 3339 time, or a time since the epoch", f.date)}
	case !f.byToken(d), own.Before(dates.Issued) && dates.Early(d.Now(), f.ClockSkew) == nil:
		dates.Issued = own
	}
	return dates, nil
}
