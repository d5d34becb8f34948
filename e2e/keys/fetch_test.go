package keys_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

const fetchGap = 10 * time.Second

func guarded(r *rig.Rig, opts ...millguard.Option) message.HandlerFunc {
	return r.Guard(opts...).Middleware((&rig.Handler{}).Handle)
}

// allAtOnce is a transport that delivers without waiting for acks, and resends a nacked message at once.
func allAtOnce(t *testing.T, h message.HandlerFunc) (send func(*message.Message)) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	return func(msg *message.Message) {
		running.Go(func() {
			for t.Context().Err() == nil {
				if _, err := rig.Once(t.Context(), h, msg); err == nil {
					return
				}
			}
		})
	}
}

func TestKeyThatIsUsedAsSoonAsItIsPublishedIsAccepted(t *testing.T) {
	for _, c := range []struct {
		name                       string
		sinceFetch, clock, longest time.Duration
	}{
		{"just after a fetch", time.Second, 0, fetchGap},
		{"long after a fetch", 30 * time.Second, 0, 0},
		{"by a producer whose clock is behind", time.Second, -28 * time.Second, fetchGap},
		{"by a producer whose clock is ahead", time.Second, 29 * time.Second, fetchGap},
	} {
		t.Run(c.name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig.Rig, server *keyServer) {
				time.Sleep(c.sinceFetch)
				old := r.Key
				r.Key = newKey()
				server.publish(old, r.Key)
				start := time.Now()
				done := r.Expect(guarded(r), r.Sign(rig.Draft("new", rig.Order), rig.Dated(c.clock)), verdict.Done, "")
				rig.Equal(t, "attempt", done.Attempt, 1)
				atMost(t, "the wait", time.Since(start), c.longest)
				r.Letters()
			})
		})
	}
}

func TestKeyThatReachesTheServerLateIsAccepted(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig, server *keyServer) {
		next := newKey()
		time.AfterFunc(25*time.Second, func() { server.publish(r.Key, next) })
		r.Expect(guarded(r), signedWith(next, "new"), verdict.Done, "")
	})
}

func TestUnknownKeysOneAtATimeHoldGoodMessagesUpOnlyOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		date    func(start time.Time) time.Time
		longest time.Duration
	}{
		"dated long ago":            {func(start time.Time) time.Time { return start.Add(-time.Hour) }, 0},
		"dated in the future":       {func(start time.Time) time.Time { return start.Add(time.Hour) }, 0},
		"dated when they were sent": {func(start time.Time) time.Time { return start }, 41 * time.Second},
		// The sender has foreseen when each will reach the head of the queue.
		"each dated as late as the skew allows": {func(time.Time) time.Time { return time.Now().Add(30 * time.Second) }, 91 * time.Second},
		"each dated to need one more fetch":     {func(time.Time) time.Time { return time.Now().Add(-29 * time.Second) }, 91 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig.Rig, server *keyServer) {
				h, start := guarded(r, millguard.WithUntrustedQuota(10, 1<<20)), time.Now()
				for n := range 10_000 {
					r.Expect(h, forged(n, c.date(start)), verdict.Rejected, verdict.UnknownKey)
					if time.Since(start) > c.longest {
						t.Fatalf("%d messages have taken %s", n+1, time.Since(start))
					}
				}
				r.Expect(h, r.Order("good"), verdict.Done, "")
				atMost(t, "the wait in all", time.Since(start), c.longest)
				atMost(t, "fetches", server.fetches.Load(), 1+int64(time.Since(start)/fetchGap))
			})
		})
	}
}

func TestUnknownKeysAllAtOnceCauseOneFetchInTenSeconds(t *testing.T) {
	t.Parallel()
	inBubble(t, func(t *testing.T, r *rig.Rig, server *keyServer) {
		send, start := allAtOnce(t, guarded(r, millguard.WithUntrustedQuota(10, 1<<20))), time.Now()
		const flood = 10_000
		for n := range flood {
			send(forged(n, start))
		}
		send(r.Order("good"))
		time.Sleep(time.Second)
		rig.Equal(t, "done", len(rig.Events(r, verdict.Done)), 1)
		time.Sleep(40 * time.Second)
		rig.Equal(t, "rejected", len(rig.Events(r, verdict.UnknownKey)), flood)
		atMost(t, "fetches", server.fetches.Load(), 5)
	})
}

func TestNewKeysStillGetThroughAFloodOfUnknownOnes(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig, server *keyServer) {
		h := guarded(r)
		exhaust := func() {
			for n := range 5 {
				r.Expect(h, forged(n, time.Now()), verdict.Rejected, verdict.UnknownKey)
			}
			if !strings.Contains(r.Last().Detail, "used up") {
				t.Fatalf("got %q", r.Last().Detail)
			}
		}
		exhaust()
		second := newKey()
		server.publish(r.Key, second)
		time.Sleep(fetchGap)
		r.Expect(h, signedWith(second, "published ahead"), verdict.Done, "")

		exhaust()
		time.Sleep(15 * time.Minute)
		synctest.Wait()
		r.Expect(h, forged(0, time.Now().Add(-29*time.Second)), verdict.Rejected, verdict.UnknownKey) // It ends on a fetch.
		third := newKey()
		server.publish(r.Key, second, third)
		r.Expect(h, signedWith(third, "used at once, after the flood"), verdict.Done, "")
	})
}

func TestFaultyServerLeavesKnownKeysWorkingAndUnknownOnesWaiting(t *testing.T) {
	next := newKey()
	good := string(rig.Must(next.Public().JWKS()))
	for name, fault := range map[string]http.HandlerFunc{
		"down": nil,
		"status 500": func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusInternalServerError)
			text(good)(w, r)
		},
		"cut off":           func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"no body":           text(""),
		"empty set":         text(`{"keys":[]}`),
		"broken":            text(good[:len(good)/2]),
		"a web page":        text("<html>Log in</html>"),
		"huge":              text(good + strings.Repeat(" ", 1<<20)),
		"only damaged keys": text(`{"keys":[null,7,{},{"kty":"RSA"}]}`),
	} {
		t.Run(name, func(t *testing.T) {
			server := newKeyServer(t)
			closing, closed := make(chan struct{}), make(chan struct{})
			go func() { <-closing; server.Close(); close(closed) }()
			synctest.Test(t, func(t *testing.T) {
				r := fetching(t, server, authz.WithMaxKeyAge(10*time.Minute))
				if server.answer(fault); fault == nil {
					closing <- struct{}{}
					<-closed
				}
				h, start := guarded(r, millguard.WithMaxRetryAge(5*time.Minute)), time.Now()
				r.Expect(h, signedWith(next, "unknown"), verdict.Rejected, verdict.UnknownKey)
				if waited := time.Since(start); waited < 5*time.Minute {
					t.Fatalf("it was given up after %s", waited)
				}
				rig.Equal(t, "the letter names the cause", strings.Contains(r.Last().Detail, "could not be read"), true)
				atMost(t, "fetches", server.fetches.Load(), 1+int64(time.Since(start)/fetchGap))

				time.Sleep(time.Until(start.Add(10*time.Minute - time.Second)))
				r.Expect(h, r.Order("known"), verdict.Done, "")
				time.Sleep(time.Second)
				_, err := rig.Once(t.Context(), h, r.Order("too late"))
				rig.Equal(t, "past the age", verdict.ReasonOf(err), verdict.KeysUnavailable)
				rig.Equal(t, "it was logged", strings.Contains(r.Log(), "keys could not be read"), true)
				if fault != nil {
					server.publish(r.Key)
					r.Expect(h, r.Order("too late"), verdict.Done, "")
				}
			})
			close(closing)
			<-closed
		})
	}
}

// A fetch that hangs would stop a bubble's clock, so this one test takes real time.
func TestSlowServerHoldsUpNoKnownKey(t *testing.T) {
	t.Parallel()
	server := newKeyServer(t)
	r := fetching(t, server, authz.WithFetchTimeout(2*time.Second))
	hanging, next := make(chan struct{}, 100), newKey()
	server.answer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = w.Write([]byte(`{"keys":[`))
		w.(http.Flusher).Flush()
		hanging <- struct{}{}
		<-req.Context().Done()
	}))
	send := allAtOnce(t, guarded(r))
	send(signedWith(next, "unknown"))
	<-hanging
	send(r.Order("known"))
	rig.Await(r, verdict.Done, 1)
	servers.Eventually(t, "the fetch has timed out", func() bool { return strings.Contains(r.Log(), "no whole answer within 2s") })
	rig.Await(r, verdict.KeysUnavailable, 1)
	r.Letters()
}

func TestRemovedKeyIsRevokedWithinAMinute(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig, server *keyServer) {
		h := guarded(r)
		r.Expect(h, r.Order("before"), verdict.Done, "")
		server.publish(newKey())
		time.Sleep(time.Minute)
		synctest.Wait()
		r.Expect(h, r.Order("after"), verdict.Rejected, verdict.RevokedKey)
	})
}

func TestRotationUnderSteadyTrafficLosesAndRejectsNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig, server *keyServer) {
		handler := &rig.Handler{}
		send := allAtOnce(t, r.Guard().Middleware(handler.Handle))
		// Ten messages a second and a new key every seven, used at once. One replica in three still has the last key.
		const total = 2000
		previous, current := r.Key, r.Key
		for n := range total {
			if n%70 == 69 {
				before := previous
				previous, current = current, newKey()
				server.publish(before, previous, current)
			}
			send(signedWith([]*authz.SigningKey{previous, current, current}[n%3], fmt.Sprint(n)))
			time.Sleep(100 * time.Millisecond)
		}
		rig.Await(r, verdict.Done, total)
		rig.Equal(t, "runs", handler.Runs(), total)
		rig.Equal(t, "some had to wait for their key", len(rig.Events(r, verdict.KeysUnavailable)) > 0, true)
		r.Letters()
	})
}
