package decide

import (
	"fmt"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/verdict"
)

// replayGap is how long a released letter waits for its predecessor, which may be in the same drain.
const replayGap = time.Minute

// inHand is more than all workers have of one key at once, in their inbox or unacked. A backlog gets no further ahead.
const inHand = 25_000

// Order is how a guard orders the messages of one key. Package ordering documents the settings.
type Order struct {
	Latest                bool
	GapTimeout, Retention time.Duration
	MaxAhead              int64
	StartAnywhere         bool
	StartWait             time.Duration
}

// Queueing is a message that has asked for its turn, and has not got it.
type Queueing struct {
	Turn     backend.Turn
	Sequence backend.Sequence
	// HolderRunning says that another message has the turn, and is running or waits for a retry.
	HolderRunning bool
	// Waited is its time in the store or, if it cannot be held, in hand. Age is all of its time in hand.
	Waited, Age time.Duration
	// CatchingUp is left out of both, since its predecessor may have been in a stop's backlog. It counts toward a key's start.
	CatchingUp time.Duration
	// Lease is how long a worker's death can keep the key still.
	Lease time.Duration
	// Spare reports whether the worker can spare a moment for a key that stands still. It may be nil.
	Spare func() bool
	// Stored says that it has its room in the store.
	Stored bool
	// Replay marks a released letter, and Ignored a message that only needs its number to be counted.
	Replay, Ignored bool
}

// Late reports whether the turn of a number is past.
func (o Order) Late(number int64, seq backend.Sequence) bool {
	return number <= seq.Done || (o.Latest && number < seq.Started)
}

// Early reports whether the turn of a number has yet to come.
func (o Order) Early(number int64, seq backend.Sequence) bool {
	return !o.Latest && number > seq.Done+1
}

// OutOfTurn returns the stop of a message that is late or early, before any wait or limit is considered.
func (o Order) OutOfTurn(q Queueing) (Stop, bool) {
	late := o.Late(q.Turn.Seq, q.Sequence)
	stop := gap(Reject, "the message's number was skipped, or was used by another message")
	switch {
	case !late:
		return q.wait(0), o.Early(q.Turn.Seq, q.Sequence)
	case o.Latest:
		stop.Kind, stop.Reason, stop.Detail = Ignore, verdict.Superseded, "a message of the same key that is no older has already started"
	case q.Ignored:
		stop.Kind = Ignore
	}
	return stop, true
}

// Next returns the stop of a message that did not get its turn, or else says to start its unknown key at its number.
func (o Order) Next(q Queueing) (stop Stop, start bool) {
	switch stop, out := o.OutOfTurn(q); {
	case !out:
		return Stop{Kind: Block, Source: Admission, Reason: verdict.InProgress, Detail: "another message of the same key is running"}, false
	case stop.Kind != Hold:
		return stop, false
	}
	number, seq := q.Turn.Seq, q.Sequence
	patience, still := o.GapTimeout, q.Waited
	if q.Replay {
		patience = min(patience, replayGap)
	}
	if seq.Done > 0 { // Only the time for which the key has stood still counts.
		still = min(still, seq.Idle)
	}
	left, outrun := patience-still, seq.Lowest > 0 && seq.Lowest < number
	unknown := o.StartAnywhere && seq.Done == 0 && seq.Started == 0
	startIn := min(o.StartWait-q.Waited-q.CatchingUp, left)
	switch {
	case unknown && startIn > 0 && seq.Lowest > 0 && max(number-seq.Lowest, seq.Lowest-number) > o.MaxAhead,
		!unknown && left > 0 && number-(seq.Done+1) > o.MaxAhead:
		if stop, waits := o.Press(q); waits && !q.Stored {
			return stop, false
		} else if waits {
			return q.wait(min(left, patience/4)), false
		}
		return gap(Reject, fmt.Sprintf("the message is more than %d ahead of its sequence", o.MaxAhead)), false
	case unknown && startIn > 0:
		return q.wait(startIn), false
	case unknown && !outrun:
		return Stop{}, true
	case left > 0 && q.CatchingUp == 0:
		return q.wait(min(left, patience/4)), false
	case left > 0: // What is left may not be running down.
		return q.wait(patience / 4), false
	case q.HolderRunning:
		return q.wait(patience / 4), false
	}
	return gap(Reject, fmt.Sprintf("an earlier message of the same key was not done within %s", patience)), false
}

// Press returns the stop of an early message that finds no room, if it is to wait for some: while its key moves, and for
// the gap timeout in all. For a key that stands still it waits only a spare moment: its predecessor may have just reached
// another worker, but may as well be behind it in the queue.
func (o Order) Press(q Queueing) (stop Stop, waits bool) {
	seq, next := q.Sequence, q.Sequence.Done+1
	moving := q.HolderRunning || (seq.Done > 0 && seq.Idle < min(2*q.Lease+time.Second, o.GapTimeout))
	if o.StartAnywhere && seq.Done == 0 && seq.Started == 0 { // The key starts at its lowest number when the wait is over.
		moving, next = seq.Lowest > 0 && seq.Lowest < q.Turn.Seq && q.Age+q.CatchingUp <= o.StartWait+time.Second, seq.Lowest
	}
	absurd := (q.Turn.Seq-next)/2 > o.MaxAhead+inHand
	stop = Stop{Kind: Block, Source: Admission, Reason: verdict.Backlog, Detail: "there is no room to hold more messages of the key", InHand: true}
	return stop, !absurd && (q.Stored || (q.Age < o.GapTimeout && (moving || q.Spare != nil && q.Spare())))
}

// wait holds an early message until its predecessor wakes it, or for delay at the most.
func (q Queueing) wait(delay time.Duration) Stop {
	stop := gap(Hold, "an earlier message of the same key is not done yet")
	stop.Delay, stop.Turn = max(delay, time.Millisecond), &q.Turn
	return stop
}

func gap(kind Kind, detail string) Stop {
	return Stop{Kind: kind, Source: Admission, Reason: verdict.OrderGap, Detail: detail}
}

// Outlived reports whether a message of this age is older than its key's record is kept, with a margin for clocks.
func (o Order) Outlived(age time.Duration) bool {
	return age >= o.Retention-min(time.Minute, o.Retention/2)
}

// Forgotten reports whether later messages may have run before one that has Outlived its key's record, with nothing to
// tell. Under latest-wins even a record that is there says too little: a copy of an old message can have made it anew.
func (o Order) Forgotten(number int64, seq backend.Sequence) bool {
	return seq.Done == 0 || (o.Latest && !o.Late(number, seq))
}

// Rate is a message before one limit.
type Rate struct {
	Limit  ratelimit.Limit
	Waited time.Duration
	// Wakes counts the times that a held message has come back, and is 0 for any other.
	Wakes int
}

// onTime is for a held message, which can come back on time and still be a moment early, behind one that was late. It
// tries twice more before it goes to the end of the queue.
func (r Rate) onTime() bool { return r.Wakes%3 != 0 }

// Queue returns how far away a place in the sender's queue may be, for the message to take it.
func (r Rate) Queue() time.Duration {
	if r.Limit.Reject || r.onTime() {
		return 0
	}
	return max(0, r.Limit.MaxWait-r.Waited)
}

// Over returns the stop of a message that would fit the limit after wait.
func (r Rate) Over(wait time.Duration) Stop {
	l := r.Limit
	if r.onTime() {
		wait = min(wait, max(l.Period/time.Duration(l.Messages), LeastPause))
	}
	stop := Stop{
		Kind: Reject, Source: Admission, Reason: verdict.RateLimited,
		Detail: fmt.Sprintf("the %s is over its limit of %d in %s", l.Per, l.Messages, l.Period),
	}
	switch {
	case l.Reject:
	case wait > l.MaxWait-r.Waited:
		stop.Detail += fmt.Sprintf(", and the message would wait for more than %s", l.MaxWait)
	default:
		stop.Kind, stop.Delay = Hold, wait
	}
	return stop
}
