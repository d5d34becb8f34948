package protocol

import (
	"bytes"
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
)

// Renewals keeps the later ends of leases apart from the rows, so that a lease can be renewed while nobody can write those.
// It may forget one that has passed.
//
// A renewal counts only if it was stored before the lease ran out, and whoever would take a lease over reads the renewals after
// it has seen the time. So it either finds the renewal, or that renewal does not count.
type Renewals interface {
	// Renew raises a lease's end, and returns the time once that is stored.
	Renew(ctx context.Context, lease string, until int64) (now int64, err error)
	// Renewed returns a lease's end, or 0.
	Renewed(ctx context.Context, lease string) (int64, error)
}

// leaseName has the end that the claim's row gives, so that any write of that row voids the renewals.
func (st *step) leaseName(c *claim) string { return st.key + digits(c.until) }

// renewedClaim is the step's claim, with what is really left of its lease.
func (s *store) renewedClaim(ctx context.Context, st *step) *claim {
	c := st.claim()
	if s.Renewals != nil && c.State.Leased() {
		c.Wait = max(c.Wait, time.Duration(must(s.Renewals.Renewed(ctx, st.leaseName(c)))-st.now))
	}
	return c
}

// renew reports whether it has lengthened the live lease of w's owner. With exactly it does that only if it is all that w does.
func (s *store) renew(ctx context.Context, w backend.Write, exactly bool) bool {
	var ends, until int64
	name, _ := run(ctx, s, claimKey(w.Key), reading, func(st *step) string { // Failing that, the row is written.
		c := s.renewedClaim(ctx, st)
		if ends, until = st.in(c.Wait), st.in(c.lease); exactly {
			until = st.in(w.Wait)
		}
		if !c.State.Leased() || c.Owner != w.Owner || c.Wait == 0 || until < ends || plus(until, w.Retention/2) > c.expires {
			return ""
		}
		if exactly && (c.State != w.State || c.Fingerprint != w.Fingerprint || c.Attempts != w.Attempts || c.Ran != w.Ran ||
			c.Release != w.Release || !c.FirstSeen.Equal(w.FirstSeen) || !bytes.Equal(st.outputs(c), w.Outputs)) {
			return ""
		}
		return st.leaseName(c)
	})
	if name == "" {
		return false
	}
	now, err := s.Renewals.Renew(ctx, name, until)
	return err == nil && now < ends
}

// keepAlive renews a lease while its last write waits, since its owner has stopped doing so.
func (s *store) keepAlive(ctx context.Context, w backend.Write) (stop func()) {
	const every = 200 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(every/4, func() {
		for s.renew(ctx, w, false) && backoff.Sleep(ctx, every) {
			continue
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}
