package backend

import (
	"context"
	"time"
)

// Key is the digest of a guard's name, an issuer and an ID. The store never sees the ID itself.
type Key [24]byte

// Fingerprint is the digest of what an ID stands for.
type Fingerprint [16]byte

// State is where a claim stands. The letters are part of the stored format.
type State byte

// The states of a claim.
const (
	Absent      State = 0
	Running     State = 'r' // Leased: the handler is running.
	Waiting     State = 'w' // Open: the next attempt may start when the wait is over.
	Publishing  State = 'p' // Leased: the handler is done, and its outputs are being published.
	Unpublished State = 'u' // Open: the handler is done, and its outputs are to be published again.
	Done        State = 'd'
	Rejected    State = 'x'
)

// Leased reports whether the state has an owner.
func (s State) Leased() bool { return s == Running || s == Publishing }

// Settled reports whether the state is final.
func (s State) Settled() bool { return s == Done || s == Rejected }

// HasOutputs reports whether the record holds outputs.
func (s State) HasOutputs() bool { return s == Publishing || s == Unpublished }

// Record is one claim.
type Record struct {
	State       State
	Fingerprint Fingerprint
	// Owner is the delivery that holds the lease, or held it last. It has no space in it.
	Owner    string
	Attempts int
	// FirstSeen has millisecond precision. It is zero once it no longer waives freshness.
	FirstSeen time.Time
	// Ran says that the handler may have started. Until then the ID is not bound to its fingerprint.
	Ran bool
	// Release is the release of a dead letter that last ran under this claim, or empty. It has no space in it.
	Release string
	// Wait is what is left of the lease or of the backoff, by the store's clock.
	Wait    time.Duration
	Outputs []byte

	// Known says that the key had a record before this call, with any fingerprint, and RanBefore is that record's Ran.
	// Only a Claim that gives the lease sets them, and they are not stored. A request that is sent twice finds the record
	// that it wrote itself, so they can be wrongly true, but never wrongly false.
	Known, RanBefore bool
	// Replaced is set with them: it is the fingerprint of that record, if it was another action's and had a first sight.
	Replaced Fingerprint
	// Admitted is what a Claim has done of its request's Admission. It is not stored either.
	Admitted Admitted
}

// Request asks for a claim.
type Request struct {
	// Guard is the name under which the store lists the claim while it holds outputs.
	Guard       string
	Key         Key
	Fingerprint Fingerprint
	Owner       string
	// Forgive names an earlier owner in this process that could not give its attempt back. Its lease is taken over,
	// and no new attempt is counted.
	Forgive   string
	FirstSeen time.Time
	// Release is set for a dead letter that is being replayed.
	Release string
	// WillRun sets the record's Ran and Release.
	WillRun          bool
	Lease, Retention time.Duration
	// Admission may be nil.
	Admission *Admission
}

// NewRecord returns the record that the request makes for a key that has none.
func (req *Request) NewRecord() Record {
	rec := Record{
		State: Running, Fingerprint: req.Fingerprint, Owner: req.Owner, Attempts: 1,
		FirstSeen: req.FirstSeen.Truncate(time.Millisecond), Ran: req.WillRun, Wait: req.Lease,
	}
	if req.WillRun {
		rec.Release = req.Release
	}
	return rec
}

// Admission is the calls that would follow a claim. A store may make them in the claim's round trip, if the key had no
// record: Spend for each of the Spendings until one does not fit, which gets no place in a queue; if all fit and there are
// any, Advance for Pass; and then Enter, with nobody to evict, if Turn has a number. Each is safe to repeat, so the caller
// makes those of which it has no word.
type Admission struct {
	Spendings  []Spending
	Pass, Turn Turn
	Latest     bool
}

// Admitted says that the rates are spent and the pass is kept, and that the caller has the turn in a sequence that stood at Done.
type Admitted struct {
	Spent, Entered bool
	Done           int64
}

// Write is a new state of a claim.
type Write struct {
	Guard string
	Key   Key
	Record
	// HadOutputs says that the record which it replaces holds outputs.
	HadOutputs bool
	Retention  time.Duration
}

// Claims is the part of a store that de-duplicates.
type Claims interface {
	// Claim tries to take the lease, in one atomic step, and returns the record as it then is. The caller has the
	// lease if the record is leased and names it as the owner. The rules, in order:
	//
	//  1. A record with another fingerprint is left alone if it ran or has a live lease, and is otherwise replaced.
	//  2. A rejected record is opened, with no attempts and no first sight, for a release other than its own that will
	//     run. Any other settled record is left alone, and so is one with a release, for a request that has none.
	//  3. A lease of Owner or Forgive is renewed for Owner, with no new attempt: the request was sent twice.
	//  4. An open record that Owner gave up is left alone: the request came late.
	//  5. A record with a live lease or backoff is left alone.
	//  6. Otherwise Owner takes the lease, and an attempt is counted.
	//
	// Outputs are returned only with the lease.
	Claim(ctx context.Context, req Request) (Record, error)

	// Look returns the record without its outputs, and changes nothing.
	Look(ctx context.Context, key Key) (Record, error)

	// Write replaces the record if its Owner still holds it, even past its lease, or if the store has lost it. It
	// reports whether the record is now in that State under that owner, so a write that is sent twice succeeds twice.
	// Nothing takes Publishing back to Running or Waiting: not a late renewal, nor an owner who does not know that its
	// success was recorded.
	Write(ctx context.Context, w Write) (bool, error)

	// EndBackoff ends the wait of a claim that is Waiting and has used an attempt, changes nothing else, and reports whether
	// the claim is such a one.
	EndBackoff(ctx context.Context, key Key) (bool, error)

	// EachOutputs calls visit for each of a guard's claims that holds outputs, and stops at its first error.
	EachOutputs(ctx context.Context, guard string, visit func(key Key, outputs []byte) error) error
	// DropOutputs makes a claim that holds outputs Done, whoever has its lease.
	DropOutputs(ctx context.Context, guard string, key Key) error
}
