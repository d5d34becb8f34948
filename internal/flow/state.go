// Package flow is whether a guard runs: an operator's pause, the circuit breaker, and the time that their stops have cost.
// All of that is one record in the store, which is changed by compare and swap, and whose times are the store's. The blocks,
// which say whose messages do not run, are read with it.
package flow

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

// State is the stored record. A guard that has never stopped has none.
type State struct {
	letter.Versioned
	Pause   Pause   `json:"pause,omitzero"`
	Breaker Breaker `json:"breaker,omitzero"`
	// Stops are those that are over, oldest first.
	Stops []Stop `json:"stops,omitzero"`
}

// Pause is an operator's stop. Since is zero if there is none.
type Pause struct {
	Since time.Time `json:"since"`
	Actor string    `json:"actor,omitzero"`
	Why   string    `json:"why,omitzero"`
}

// Stop is a time in which the guard did not run, with the time that it then took to catch up.
type Stop struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Length is how much of that it was stopped, since a stop before the last is caught up joins that one.
	Length time.Duration `json:"length_ns"`
	// Behind is when a worker last had its backlog in hand, and CaughtUp says that none has since.
	Behind   time.Time `json:"behind"`
	CaughtUp bool      `json:"caught_up,omitzero"`
}

const (
	// catchUpFactor bounds the catching up to so many times a stop's length, which is enough for traffic at 95% of what
	// the workers can handle. Without it a guard that is always behind would never find a message stale again.
	catchUpFactor = 20
	// maxStops bounds the record. Past it the shortest is forgotten.
	maxStops = 32
)

// end returns when the stop's delay ended, or now.
func (s Stop) end(now time.Time) time.Time {
	if s.CaughtUp {
		now = s.Behind
	}
	return s.To.Add(min(now.Sub(s.To), catchUpFactor*s.Length))
}

// Paused reports whether an operator has stopped the guard.
func (s *State) Paused() bool { return !s.Pause.Since.IsZero() }

// Open reports whether the circuit breaker has.
func (s *State) Open() bool { return !s.Breaker.Opened.IsZero() }

// CatchingUp reports whether the last stop's backlog may still be there.
func (s *State) CatchingUp(now time.Time) bool {
	return len(s.Stops) > 0 && !s.Stops[len(s.Stops)-1].CaughtUp && !s.Stops[len(s.Stops)-1].end(now).Before(now)
}

// Resume ends the pause.
func (s *State) Resume(now time.Time) {
	s.stopped(s.Pause.Since, now)
	s.Pause = Pause{}
}

// stopped records a stop that ends now.
func (s *State) stopped(from, now time.Time) {
	stop := Stop{From: from, To: now, Length: now.Sub(from), Behind: now}
	for n := len(s.Stops); n > 0 && !s.Stops[n-1].end(stop.From).Before(stop.From); n-- {
		if last := s.Stops[n-1]; last.From.Before(stop.From) {
			stop.From, stop.Length = last.From, min(stop.Length+last.Length, now.Sub(last.From))
		}
		s.Stops = s.Stops[:n-1]
	}
	if len(s.Stops) >= maxStops {
		shortest := slices.Index(s.Stops, slices.MinFunc(s.Stops, func(a, b Stop) int { return cmp.Compare(a.Length, b.Length) }))
		s.Stops = slices.Delete(s.Stops, shortest, shortest+1)
	}
	s.Stops = append(s.Stops, stop)
}

// Read returns a guard's state, and the store's time.
func Read(ctx context.Context, store backend.Flows, guard string) (State, time.Time, error) {
	return Change(ctx, store, guard, nil, func(*State, time.Time) {})
}

// Change applies change to the state as it is, again if another writer came first, and returns the result. If that
// differs it is stored, with note in the history. An operator's change, which has a note, replaces a record that cannot be read.
func Change(ctx context.Context, store backend.Flows, guard string, note []byte, change func(s *State, now time.Time)) (State, time.Time, error) {
	for {
		var s State
		old, now, err := store.Flow(ctx, guard)
		if now = now.UTC(); err != nil {
			return s, now, err
		}
		if len(old) > 0 {
			err = letter.Decode(old, &s)
		}
		if err != nil && note == nil {
			return s, now, &verdict.Deferral{
				Reason: verdict.Misconfigured, Detail: fmt.Sprintf("whether the guard is paused cannot be read (%v); pause or resume it", err),
			}
		} else if err != nil {
			s = State{}
		}
		before := s
		before.Stops, before.Breaker.Recent = slices.Clone(s.Stops), slices.Clone(s.Breaker.Recent)
		if change(&s, now); err == nil && reflect.DeepEqual(s, before) {
			return s, now, nil
		}
		value, _ := letter.Encode(&s) // Its times are the store's.
		if swapped, err := store.SwapFlow(ctx, guard, old, value, note); swapped || err != nil {
			return s, now, err
		}
	}
}
