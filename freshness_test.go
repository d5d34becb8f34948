package millguard_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/transport"
	"github.com/millguard/millguard/verdict"
)

func TestWindowHasItsSkewOnBothSides(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		h := r.Guard(millguard.WithFreshness(time.Minute), millguard.WithClockSkew(5*time.Second)).Middleware((&rig.Handler{}).Handle)
		for seconds, want := range map[int]string{-66: "stale 0s", -65: " 0s", 5: " 0s", 6: " 1s", 65: " 1m0s", 66: "from_future 0s"} {
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
			began := time.Now()
			event := r.Deliver(h, r.Sign(rig.Draft(fmt.Sprint(seconds), rig.Order), rig.Dated(time.Duration(seconds)*time.Second)))
			rig.Equal(t, fmt.Sprint("the reason and the wait at ", seconds, " s"), fmt.Sprint(event.Reason, " ", time.Since(began)), want)
		}
	})
}

func TestWindowOfADelayedMessageRunsFromWhenItIsDue(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig) {
		h := r.Guard().Middleware((&rig.Handler{}).Handle)
		msg := r.Sign(changed(rig.Draft("a", rig.Order), func(m *message.Message) { _ = authz.SetNotBefore(m, time.Now().Add(72*time.Hour)) }))
		r.Expect(h, msg, verdict.Rejected, verdict.FromFuture)
		time.Sleep(72*time.Hour + time.Minute)
		r.Expect(h, msg, verdict.Done, "")
	})
}

func TestRetriesOutlastTheWindowWithoutAStore(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig) {
		r.Store = nil
		h := r.Guard(millguard.InsecureDiscardRejected(), millguard.WithFreshness(time.Second)).Middleware(failing(8).Handle)
		msg := r.Order("a")
		r.Expect(h, msg, verdict.Done, "")
		r.Expect(h, msg, verdict.Rejected, verdict.Stale)
	})
}

func TestFirstSightInMemoryDoesNotVouchForEver(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		r.Store = nil
		h := r.Guard(millguard.InsecureDiscardRejected()).Middleware(failing(1).Handle)
		msg := r.Order("a")
		_, _ = rig.Once(t.Context(), h, msg)
		time.Sleep(3 * time.Hour)
		r.Expect(h, msg, verdict.Rejected, verdict.Stale)
	})
}

func TestEnqueueTimeKeepsABacklogFresh(t *testing.T) {
	for name, c := range map[string]struct {
		opts             []millguard.Option
		enqueued, waited time.Duration
		want             verdict.Reason
	}{
		"enqueued in time":           {[]millguard.Option{millguard.WithEnqueueTime()}, time.Second, 48 * time.Hour, ""},
		"without the option":         {nil, time.Second, 48 * time.Hour, verdict.Stale},
		"replayed late":              {[]millguard.Option{millguard.WithEnqueueTime()}, 2 * time.Hour, 48 * time.Hour, verdict.Stale},
		"older than the claims kept": {[]millguard.Option{millguard.WithEnqueueTime(), millguard.WithClaimRetention(24 * time.Hour)}, time.Second, 48 * time.Hour, verdict.Stale},
	} {
		inBubble(t, func(t *testing.T, r *rig.Rig) {
			msg, ctx := r.Order("a"), transport.WithEnqueueTime(t.Context(), time.Now().Add(c.enqueued))
			time.Sleep(c.waited)
			_, _ = rig.Once(ctx, r.Guard(c.opts...).Middleware((&rig.Handler{}).Handle), msg)
			rig.Equal(t, name, r.Last().Reason, c.want)
		})
	}
}

func TestTimestampField(t *testing.T) {
	// The bubble's clock starts at 2000-01-01, which is second 946684800.
	for payload, want := range map[string]verdict.Reason{
		`{"o":{"at":"2000-01-01T01:00:00+01:00"}}`: "",
		`{"o":{"at":946684799.5}}`:                 "",
		`{"o":{"at":"1999-12-31T22:00:00Z"}}`:      verdict.Stale,
		`{"o":{"at":946694800}}`:                   verdict.FromFuture,
		`{"o":{"at":-1}}`:                          verdict.Schema,
		`{"o":{"at":1e999}}`:                       verdict.Schema,
		`{"o":{"at":"yesterday"}}`:                 verdict.Schema,
		`{"o":[]}`:                                 verdict.Schema,
		`{"o":{"at":946684800,"at":0}}`:            verdict.Ambiguous,
		`{"o":{"at":946684800},"O":{"at":0}}`:      verdict.Ambiguous,
		`{"o":{"at":946684800}} {}`:                verdict.Malformed,
		`{"o":{"at":`:                              verdict.Malformed,
		`{"o":{"a`:                                 verdict.Malformed,
		`{"o":{"at":"2000`:                         verdict.Malformed,
		``:                                         verdict.Malformed,
	} {
		inBubble(t, func(t *testing.T, r *rig.Rig) {
			h := r.Bare(rig.Name, millguard.WithTimestampField("/o/at")).Middleware((&rig.Handler{}).Handle)
			rig.Equal(t, payload, r.Deliver(h, rig.Draft("a", payload)).Reason, want)
		})
	}
}
