package flow

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/outage"
	"github.com/millguard/millguard/verdict"
)

const (
	// readEvery is how often a subscriber reads the state, and readBy the age at which a message has it read first.
	readEvery = time.Second
	readBy    = 1500 * time.Millisecond
	// A stop is caught up once no worker has been behind for quietFor. One that is says so every behindEvery.
	quietFor    = time.Minute
	behindEvery = 10 * time.Second
)

// Settings are a worker's.
type Settings struct {
	Store  backend.Backend
	Guard  string
	Logger *slog.Logger
	// Now is the guard's clock, and Skew how far it may be from the store's without a warning. 0 is any.
	Now  func() time.Time
	Skew time.Duration
	// Failures is the fewest that open the breaker. A guard with 0 has none: it disregards one that is open, and closes
	// it if nobody probes.
	Failures int
}

// Watch is one worker's knowledge of the state. It is safe for concurrent use.
type Watch struct {
	Settings
	view atomic.Pointer[view]
	// turn is held during a reading. It guards failure, the last one's error.
	turn     chan struct{}
	failure  error
	readings atomic.Int64

	running, behind atomic.Int64
	wasBehind       atomic.Bool
	mu              sync.Mutex
	// attempts are dated by this process's clock.
	attempts []Attempt
}

// Phase lasts for as long as the guard runs, or is stopped for one reason.
type Phase struct {
	// Halt is empty, verdict.Paused or verdict.CircuitOpen.
	Halt verdict.Reason
	Over context.Context
	end  context.CancelFunc
}

func newPhase(halt verdict.Reason) Phase {
	p := Phase{Halt: halt}
	p.Over, p.end = context.WithCancel(context.Background())
	return p
}

type view struct {
	State
	Phase
	blocks Blocks
	// asked is this process's time of the reading, and at the store's. Since awake the worker has run with no break.
	asked, at, awake time.Time
	clockOff         bool
}

func (v *view) now() time.Time { return v.at.Add(time.Since(v.asked)) }

// NewWatch returns a watch that has read nothing yet.
func NewWatch(s Settings) *Watch {
	w := &Watch{Settings: s, turn: make(chan struct{}, 1)}
	w.view.Store(&view{Phase: newPhase("")})
	return w
}

// Phase returns the one that was last read.
func (w *Watch) Phase() Phase { return w.view.Load().Phase }

// Blocks returns those that were last read.
func (w *Watch) Blocks() Blocks { return w.view.Load().blocks }

// StoreTime returns the time by the store's clock, or by this process's before the first reading.
func (w *Watch) StoreTime() time.Time {
	if v := w.view.Load(); !v.at.IsZero() {
		return v.now()
	}
	return time.Now().UTC()
}

// Current reports whether that reading is recent enough to run a handler on.
func (w *Watch) Current() bool { return time.Since(w.view.Load().asked) < readBy }

// Run keeps the watch current until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	for backoff.Sleep(ctx, readEvery) {
		_ = w.Read(ctx) // Messages report a store that is down.
	}
}

// Read reads the state, and adds what this worker has seen since the last time. Callers that wait for one reading share it.
func (w *Watch) Read(ctx context.Context) error {
	before := w.readings.Load()
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	shared := w.readings.Load() != before
	w.mu.Lock()
	attempts := w.attempts
	if shared && (w.failure != nil || (w.Current() && len(attempts) == 0)) {
		w.mu.Unlock()
		return w.failure
	}
	w.attempts = nil
	w.mu.Unlock()
	behind, last := w.wasBehind.Swap(false) || w.behind.Load() > 0, w.view.Load()
	return w.apply(ctx, func(s *State, now time.Time) {
		dated, off := slices.Clone(attempts), time.Until(now).Milliseconds()
		for i := range dated {
			dated[i].At += off
		}
		if s.Breaker.Record(dated, w.Failures, now); w.Failures == 0 && s.Open() && !s.Paused() && now.Sub(s.Breaker.NextProbe) > untended {
			s.Close(now)
		}
		if len(s.Stops) == 0 || s.Stops[len(s.Stops)-1].CaughtUp || w.halt(s) != "" {
			return
		}
		switch stop := &s.Stops[len(s.Stops)-1]; {
		case behind && now.Sub(stop.Behind) > behindEvery:
			stop.Behind, stop.CaughtUp = now, !s.CatchingUp(now)
		case !behind && now.Sub(stop.Behind) > quietFor && now.Sub(last.awakeAt(now)) > quietFor:
			stop.CaughtUp = true
		}
	})
}

// awakeAt returns since when the worker has run. One that has only just started, or woken, cannot tell that there is no backlog.
func (v *view) awakeAt(now time.Time) time.Time {
	if v.Halt != "" || now.Sub(v.at) > behindEvery {
		return now
	}
	return v.awake
}

// change is Change, and a reading.
func (w *Watch) change(ctx context.Context, change func(*State, time.Time)) error {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
		return w.apply(ctx, change)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// apply is for the holder of the turn.
func (w *Watch) apply(ctx context.Context, change func(*State, time.Time)) error {
	last, next, began := w.view.Load(), &view{asked: time.Now()}, w.Now()
	next.State, next.at, w.failure = Change(ctx, w.Store, w.Guard, nil, change)
	ended := w.Now()
	if w.failure == nil {
		next.blocks, w.failure = ReadBlocks(ctx, w.Store)
	}
	if ctx.Err() == nil { // One caller's cancellation is no answer for the others.
		w.readings.Add(1)
	}
	if w.failure != nil {
		return w.failure
	}
	off := max(began.Sub(next.at), next.at.Sub(ended))
	if next.clockOff = w.Skew > 0 && off > w.Skew; next.clockOff && !last.clockOff {
		w.Logger.Error("millguard: this worker's clock is off from the store's, so it misjudges the dates of messages", "guard", w.Guard, "off", off)
	}
	next.Phase, next.awake = last.Phase, last.awakeAt(next.at)
	if halt := w.halt(&next.State); halt != last.Halt {
		next.Phase = newPhase(halt)
		defer last.end()
		if halt == "" {
			w.Logger.Info("millguard: the guard runs again", "guard", w.Guard)
		} else {
			w.Logger.Warn("millguard: the guard has stopped", "guard", w.Guard, "reason", string(halt))
		}
	}
	w.view.Store(next)
	return nil
}

func (w *Watch) halt(s *State) verdict.Reason {
	switch {
	case s.Paused():
		return verdict.Paused
	case s.Open() && w.Failures > 0:
		return verdict.CircuitOpen
	}
	return ""
}

// Attempted notes a message's first attempt, for the next reading.
func (w *Watch) Attempted(failed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.attempts = append(w.attempts[max(0, len(w.attempts)+1-Window):], Attempt{time.Now().UnixMilli(), failed})
}

// Behind says that the worker has a backlog in hand, until it calls what this returns.
func (w *Watch) Behind() (done func()) {
	w.wasBehind.Store(true)
	return w.Queueing()
}

// Queueing is Behind for a wait that counts only if a reading finds it under way.
func (w *Watch) Queueing() (done func()) {
	w.behind.Add(1)
	return func() { w.behind.Add(-1) }
}

// Pace waits until the breaker lets one more message run, or ctx ends. The caller calls what it returns when that is over.
func (w *Watch) Pace(ctx context.Context) (done func()) {
	for {
		v := w.view.Load()
		if w.running.Add(1) <= int64(v.Breaker.pace(v.now())) || ctx.Err() != nil {
			return func() { w.running.Add(-1) }
		}
		w.running.Add(-1)
		backoff.Sleep(ctx, 20*time.Millisecond)
	}
}

// Stops returns the times, by the guard's clock, that stops have cost: each with its catching up, and the present one.
func (w *Watch) Stops() []outage.Span {
	stopped, catchingUp := w.Spans()
	return append(stopped, catchingUp...)
}

// Spans returns those times in their two parts.
func (w *Watch) Spans() (stopped, catchingUp []outage.Span) {
	v := w.view.Load()
	if len(v.Stops) == 0 && v.Halt == "" {
		return nil, nil
	}
	now, own := v.now(), w.Now()
	span := func(from, to time.Time) outage.Span {
		return outage.Span{From: own.Add(from.Sub(now)), To: own.Add(to.Sub(now))}
	}
	for _, stop := range v.Stops {
		stopped, catchingUp = append(stopped, span(stop.From, stop.To)), append(catchingUp, span(stop.To, stop.end(now)))
	}
	if v.Paused() {
		stopped = append(stopped, span(v.Pause.Since, now))
	}
	if v.Open() && w.Failures > 0 {
		stopped = append(stopped, span(v.Breaker.Opened, now))
	}
	return stopped, catchingUp
}
