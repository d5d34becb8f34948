package engine

import (
	"context"
	"strconv"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/digest"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/verdict"
)

// spend lets a claimed message past the rate limits, or says why not. Of the time that the message has waited, it
// returns what came after that.
func (c *claim) spend(waited time.Duration) (time.Duration, error) {
	d := c.d
	judge := func(err error) error { return d.Judge(verdict.CheckRate, d.Refuse(decide.Admission, err)) }
	switch {
	case len(c.Limits) == 0 || c.ignore != nil:
		return waited, nil //nolint:nilerr // To be ignored is no failure.
	case d.Token == nil:
		return waited, d.Refuse(decide.Admission, d.Unsigned(verdict.CheckRate))
	case c.carried.Spent:
		return 0, nil
	}
	if c.lease != nil && c.lease.Record.Known {
		pass, err := askStore(d, d.e.rate.ask, func(ctx context.Context) (backend.Sequence, error) { return c.Store.Sequence(ctx, c.pass()) })
		if err == nil && pass.Done > 0 {
			if d.Held != nil { // Its key may creep along for longer than a pass is kept.
				err = c.grantPass()
			}
			return min(waited, d.e.outages.Discount(pass.Idle)), judge(err)
		}
		if err == nil && d.e.rate.Enforced {
			err = c.behindHeldCopy()
		}
		if err = judge(err); err != nil {
			return 0, err
		}
	}
	if d.Held != nil && d.Held.Head.Reason != verdict.RateLimited && !d.onInboxShelf() { // It has waited for its turn, and not for its rate.
		waited = 0
	}
	for _, limit := range c.Limits {
		if err := judge(c.spendOne(limit, waited)); err != nil {
			return 0, err
		}
	}
	return 0, judge(c.grantPass())
}

// behindHeldCopy keeps a copy of a message that is held for its rate from taking another place in the queue.
func (c *claim) behindHeldCopy() error {
	held, err := c.heldCopy()
	if held == nil || held.Head.Reason != verdict.RateLimited {
		return err
	}
	return c.d.Stop(decide.Stop{Kind: decide.Hold, Source: decide.Admission, Reason: verdict.RateLimited, Detail: "a copy of the message is held"})
}

func (c *claim) spendOne(limit ratelimit.Limit, waited time.Duration) error {
	d, rate := c.d, decide.Rate{Limit: limit, Waited: waited}
	if d.Held != nil {
		rate.Wakes = d.Held.Takes
	}
	if d.onInboxShelf() { // Its first take is its first try.
		rate.Wakes--
	}
	spending := c.spending(limit)
	if d.e.rate.Enforced {
		spending.Queue = rate.Queue()
	}
	wait, err := askStore(d, d.e.rate.ask, func(ctx context.Context) (time.Duration, error) { return c.Store.Spend(ctx, spending) })
	if err != nil || wait == 0 {
		return err
	}
	if d.e.rate.Enforced {
		c.over = limit.Per
	}
	return d.Stop(rate.Over(wait))
}

func (c *claim) spending(limit ratelimit.Limit) backend.Spending {
	return backend.Spending{Bucket: c.bucket(limit), Action: c.req.Key, Limit: limit.Messages, Period: limit.Period}
}

// bucket names one sender's spending under one limit. Stored buckets depend on it, so it never changes.
func (c *claim) bucket(limit ratelimit.Limit) backend.Key {
	who, subject := c.d.Token.Originator(), ""
	if limit.Per == ratelimit.Originator {
		subject = who.Subject()
	}
	sum := digest.Of("millguard rate 1", c.Name, string(limit.Per), who.Issuer(), subject,
		strconv.Itoa(limit.Messages), strconv.FormatInt(int64(limit.Period), 10))
	return backend.Key(sum[:])
}

// pass names the record that a claimed message is past the limits. Its count of attempts cannot say so: a worker may
// die before it asks them, and a deferral gives the attempt back. A pass is kept as a sequence of one, which also tells
// its age. Each release of a letter needs its own.
func (c *claim) pass() backend.Key {
	var release string
	if c.d.Replay != nil {
		release = c.d.Replay.Release
	}
	sum := digest.Of("millguard pass 1", string(c.req.Key[:]), string(c.req.Fingerprint[:]), release)
	return backend.Key(sum[:])
}

// passKept keeps the pass for as long as the message is likely to wait. One that outlasts it spends again.
func (c *claim) passKept() backend.Turn {
	retention := 24 * time.Hour
	if c.Order != nil {
		retention = max(retention, 2*c.Order.GapTimeout)
	}
	return backend.Turn{Key: c.pass(), Seq: 1, Retention: min(retention, c.Retention)}
}

func (c *claim) grantPass() error {
	if c.lease == nil { // De-duplication is only observed.
		return nil
	}
	return c.d.retryStore(c.d.e.rate.ask, func(ctx context.Context) error {
		_, err := c.Store.Advance(ctx, c.passKept())
		return err
	})
}
