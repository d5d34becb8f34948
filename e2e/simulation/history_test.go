package simulation_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// history is what happened in one run, as seen from outside the guard.
type history struct {
	began time.Time
	ended moment
	// runaway is a message whose endless deliveries ended the run early, or nil.
	runaway *action
	steps   int
	lines   []line

	envelopes    []*envelope
	deliveries   []*delivery
	stays        []*stay
	publications []publication
	// lateClaims has a delivery once for each claim that may be its own, and reached the store after it was given up.
	lateClaims []*delivery
	outages    []span
	skips      []skip
	erasures   []*erasure
	// pauses are the operator's stops, and openings the circuit breaker's.
	pauses, openings []*stop
	blocks           []*block
}

// block is a time in which the store said that a key's messages do not run.
type block struct {
	stop
	key          int
	allowsDrains bool
}

// stop is a time in which the store said that the guard does not run.
type stop struct{ from, to moment }

// moment is a place in the history. Many share one time, so the step orders them. The zero moment never came.
type moment struct {
	step int
	at   time.Time
}

func (m moment) happened() bool { return m.step > 0 }

// before reports whether m came, and other came later or never.
func (m moment) before(other moment) bool {
	return m.happened() && (m.step < other.step || !other.happened())
}

type span struct{ from, to time.Time }

// action is what a producer asks for. A correction is another action with the same ID.
type action struct {
	id      string
	version int
	person  string
	kind    string
	// key is empty for an action with no place in a sequence.
	key string
	seq int64
	// date is the payload's own.
	date    time.Time
	invalid bool
	outputs int
	// script is what the handler does on each run. It succeeds after the last.
	script []behaviour
}

func (a *action) String() string {
	name := fmt.Sprintf("%s.v%d", a.id, a.version)
	if a.key != "" {
		name += fmt.Sprintf("[%s:%d]", a.key, a.seq)
	}
	return name
}

// envelope is an action as it was signed once. It may be sent many times.
type envelope struct {
	*action
	number      int
	issued, due time.Time
	// signingKey is 0 for one that is forged or unsigned.
	signingKey int
	// padded says that a hop has added more metadata than the guard allows.
	padded bool
	// sent counts the copies that the broker took, and removed those that it let go of.
	sent, removed int
}

func (e *envelope) String() string { return fmt.Sprintf("%s#%d", e.action, e.number) }

// describe tells what is unusual about an envelope that is sent now.
func (e *envelope) describe(cancelled bool) string {
	text := fmt.Sprintf(": %s, for %s, key %d", e.kind, e.person, e.signingKey)
	add := func(unusual bool, format string, args ...any) {
		if unusual {
			text += ", " + fmt.Sprintf(format, args...)
		}
	}
	add(e.signingKey == 0, "not genuine")
	add(e.invalid, "invalid")
	add(e.padded, "padded")
	add(e.outputs > 0, "%d outputs", e.outputs)
	add(time.Since(e.issued).Abs() > time.Second, "aged %s", time.Since(e.issued).Round(time.Second))
	add(!e.due.IsZero(), "due in %s", time.Until(e.due).Round(time.Second))
	add(cancelled, "with a cancelled context")
	return text
}

// origin is where a delivery came from.
type origin string

const (
	fromBroker origin = "the broker"
	fromHold   origin = "hold"
	fromDrain  origin = "a drain"
	// fromOldDrain is a drain that allows old letters.
	fromOldDrain origin = "a drain of old letters"
	// fromStore is any of the last three, when a worker has taken one envelope in two ways at once.
	fromStore origin = "the store"
)

// delivery is one pass of an envelope through a worker's router.
type delivery struct {
	*envelope
	workerStarted time.Time
	settings      settings
	origin        origin
	// owesOutputs says that it is, or may be, the replay of a letter that has outputs.
	owesOutputs bool
	// amended says that it has an operator's payload, which is valid.
	amended bool
	// finished is when the router acked or nacked, and acked when the broker heard of an ack.
	started, finished, acked moment

	// troubled says that its worker died, or had a store call fail or stall, while it was in hand.
	troubled bool
	// orphaned, lostReply and interrupted say the same of a death alone, of a lost reply and of a shutdown.
	orphaned, lostReply, interrupted bool

	policy, replayCheck answer
	runs                []*run
	reports             []report
}

// answer is the last that a policy or a replay check said.
type answer string

const (
	yes      answer = "yes"
	no       answer = "no"
	noAnswer answer = "cannot say"
)

// run is one call of the handler.
type run struct {
	*delivery
	// result stays empty if the worker died first.
	result        result
	began, ended  moment
	inTransaction bool
	// delay goes with "later".
	delay time.Duration
	// tookEffect is when it succeeded or, in a transaction, when that committed.
	tookEffect moment
}

type result string

const (
	succeeded result = "succeeds"
	failed    result = "fails"
	panicked  result = "panics"
	timedOut  result = "times out"
	cancelled result = "is cancelled"
	deferred  result = "says later"
	refused   result = "says never"
	// aborted is a success whose transaction the store refused to commit.
	aborted result = "is aborted"
)

// report is an event that the guard gave its observer.
type report struct {
	moment
	outcome, reason string
}

// publication is one try to publish an action's outputs.
type publication struct {
	moment
	action  *action
	outputs int
	failed  bool
}

// stay is the time that an envelope spent in the store, as one letter or one held message.
type stay struct {
	*envelope
	held       bool
	reason     string
	hasOutputs bool
	amendment  bool
	came, left moment
	leftBy     remover
	// inLane says that it has a place among the messages of its inbox key, which is its person.
	inLane bool
	// drained says that a worker has taken it in a drain, and released that it was in one when it was last seen.
	drained, released bool
}

func (s *stay) String() string {
	form := "a letter"
	if s.held {
		form = "held"
	} else if s.hasOutputs {
		form = "a letter with outputs"
	}
	return fmt.Sprintf("%s (%s, %s)", s.envelope, form, s.reason)
}

type remover string

const (
	byWorker   remover = "a worker"
	byOperator remover = "the operator"
	byAmending remover = "an amendment"
	byTime     remover = "its expiry"
)

// skip is an operator's try to move a key past some numbers.
type skip struct {
	moment
	key           string
	from, through int64
}

type erasure struct {
	person       string
	began, ended moment
	// complete is what the receipt says.
	complete bool
}

type line struct {
	moment
	// about is nil for a line that concerns every message.
	about *action
	text  string
}

func (h *history) now() moment {
	h.steps++
	return moment{h.steps, time.Now()}
}

// note adds a line, and returns its moment.
func (h *history) note(about *action, format string, args ...any) moment {
	now := h.now()
	h.lines = append(h.lines, line{now, about, fmt.Sprintf(format, args...)})
	return now
}

var workerName = regexp.MustCompile(`^w[0-9]+`)

func (h *history) whole() string { return h.print(h.lines) }

// leadingTo returns the first and the last lines about a breach's message, with what happened around them.
func (h *history) leadingTo(b breach) string {
	const first, last = 15, 25
	concerns := func(l line) bool {
		return l.about != nil && (l.about.id == b.about.id || (b.beside != nil && l.about.id == b.beside.id))
	}
	start := max(0, slices.IndexFunc(h.lines, concerns))
	var lines []line
	// A line is left out if it is one of the last few but for the worker, as happens while a message is retried.
	same := func(a, b line) bool {
		return workerName.ReplaceAllString(a.text, "") == workerName.ReplaceAllString(b.text, "")
	}
	for _, l := range h.lines[start:] {
		again := l.step != b.at.step && len(lines) > 6 && some(lines[len(lines)-2:], func(shown line) bool { return same(shown, l) })
		if l.step <= b.at.step && (concerns(l) || l.about == nil) && !again {
			lines = append(lines, l)
		}
	}
	text := fmt.Sprintf("options: %s\n", b.settings)
	if len(lines) > first+last {
		text += h.print(lines[:first]) + fmt.Sprintf("... %d lines; -history prints all\n", len(lines)-first-last)
		lines = lines[len(lines)-last:]
	}
	return text + h.print(lines)
}

func (h *history) print(lines []line) string {
	var text strings.Builder
	for _, l := range lines {
		since := l.at.Sub(h.began)
		fmt.Fprintf(&text, "%2dd %s  %s\n", since/day, time.Time{}.Add(since).Format("15:04:05.000"), l.text)
	}
	return text.String()
}
