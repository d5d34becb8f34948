package soak_test

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

const (
	// bankDown is the flag that makes every handler fail before its effect.
	bankDown = "bank down"
	// mendable begins the ID of an order that the handler refuses until there is a flag of that name.
	mendable = "mendable-"
)

func (s *site) operator() *deadletter.Client {
	return rig.Must(deadletter.NewClient(s.store, deadletter.WithKeys(letterKeys)))
}

func (s *site) raise(flag string) { check(os.WriteFile(filepath.Join(s.flags, flag), nil, 0o600)) }

func (w *worker) raised(flag string) bool {
	_, err := os.Stat(filepath.Join(w.Flags, flag))
	return err == nil
}

var flowFaults = []fault{
	{"guard paused", func(s *site, _ *seat) func() {
		servers.Eventually(s, "the guard is paused", func() bool {
			_, err := s.operator().Pause(s.Context(), rig.Name, "a soak")
			return err == nil
		})
		time.Sleep(lease / 2)
		return func() {
			servers.Eventually(s, "the guard is resumed", func() bool {
				_, err := s.operator().Resume(s.Context(), rig.Name, "a soak")
				return err == nil
			})
		}
	}},
	{"bank down", func(s *site, _ *seat) func() {
		s.raise(bankDown)
		return func() { check(os.Remove(filepath.Join(s.flags, bankDown))) }
	}},
}

// replay mends the letters that can be mended, amends one, drains the rest, and returns how many it found.
func (s *site) replay(ctx context.Context) int {
	ctx, cancel := context.WithTimeout(ctx, 3*lease)
	defer cancel()
	var ids []string
	var last string
	for l, err := range s.operator().List(ctx, deadletter.Filter{Guard: rig.Name, Reason: verdict.HandlerRejected}, "") {
		if err != nil {
			return math.MaxInt32
		}
		if strings.HasPrefix(l.MessageID, mendable) {
			s.raise(l.MessageID)
			ids, last = append(ids, l.ID), l.MessageID
		}
	}
	if status, err := s.operator().Status(ctx, rig.Name); err == nil && status[0].Held == 0 && !status[0].Breaker.Opened.IsZero() && status[0].Pause.Since.IsZero() && s.backlog() == 0 {
		_, _ = s.operator().Resume(ctx, rig.Name, "nothing is left to probe with")
	}
	if len(ids) > 0 { // What a fault cuts short is left for the next.
		amended, err := s.operator().Amend(ctx, deadletter.Amendment{
			Guard: rig.Name, Letter: ids[len(ids)-1], Payload: rig.Must(json.Marshal(order{ID: last, Amount: 1, Conduct: plain})),
			Signer: rig.Must(authz.NewSigner(amender, amendersKey)), Why: "a soak", InsecureMayHaveRun: true, Patience: 3 * lease,
		})
		if err == nil && amended.Fate == deadletter.Done {
			s.amended.Add(1)
		}
		_, _ = s.operator().Drain(ctx, deadletter.DrainConfig{Filter: deadletter.Filter{IDs: ids}, Why: "a soak", IncludeReplayed: true, Patience: 3 * lease})
	}
	return len(ids)
}

func (s *site) keepReplaying() (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var replaying sync.WaitGroup
	replaying.Go(func() {
		for backoff.Sleep(ctx, lease) {
			s.replay(ctx)
		}
	})
	stop = func() {
		cancel()
		replaying.Wait()
	}
	s.Cleanup(stop)
	return stop
}
