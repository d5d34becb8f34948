package backend

import (
	"context"
	"errors"
	"strings"
	"time"
)

// A guard's held messages are letters on a shelf of their own. Each is in the release HeldRelease from the start, and is
// taken when it is due.
const (
	HeldRelease = "held"
	heldSuffix  = "#held"
	inboxSuffix = "#inbox"
)

// HeldShelf returns what stands for the guard's name in calls about its held messages. No guard can have that name.
func HeldShelf(guard string) string { return guard + heldSuffix }

// InboxShelf is a second shelf of held messages, for the inbox and for non-blocking retries. The first release does not
// poll it, and by its name knows it for no guard's own.
func InboxShelf(guard string) string { return HeldShelf(guard + inboxSuffix) }

// IsInbox reports whether a shelf is some guard's InboxShelf.
func IsInbox(shelf string) bool { return strings.HasSuffix(shelf, inboxSuffix+heldSuffix) }

// HeldShelves returns both of a guard's shelves of held messages.
func HeldShelves(guard string) []string { return []string{InboxShelf(guard), HeldShelf(guard)} }

// GuardOf returns the guard whose shelf this is, and whether it is one for held messages.
func GuardOf(shelf string) (guard string, held bool) {
	guard, held = strings.CutSuffix(shelf, heldSuffix)
	return strings.TrimSuffix(guard, inboxSuffix), held
}

// WaiterOn returns the Waiter that names a held message on either shelf.
func WaiterOn(shelf, id string, seq int64) Waiter {
	return Waiter{Seq: seq, Guard: strings.TrimSuffix(shelf, heldSuffix), ID: id}
}

// Newest is how many letters TakeLast looks at.
const Newest = 200

// ErrNoRoom says that a message does not fit in the quota for held messages. The store has answered, so this is no
// outage, and to send the call again will not help.
var ErrNoRoom = errors.New("there is no room to hold the message")

// Holding asks to store a message until it is due.
type Holding struct {
	// Letter has one of the HeldShelves as its Guard.
	Letter Letter
	// Delay is how long from now it is due, and Retention how long it is kept.
	Delay, Retention time.Duration
	Quota            Quota
	// Sender, unless it is empty, is a digest of whoever's share of the quota it takes. A replacement stays in the share
	// of the first copy.
	Sender string
	// Replace lets it take the place of a held copy.
	Replace bool
	// Lane, unless it is empty, is the hexadecimal digest of an inbox key. It does not go with Replace.
	Lane string
}

// Backlog counts the messages on a shelf of held ones.
type Backlog struct {
	// Ready are due, and Behind are in no release, as one is behind another in its lane.
	Ready, Behind, All int
}

// Holds is the part of a store that keeps held messages. Releases.Take brings them back.
type Holds interface {
	// Hold stores a letter and puts it in HeldRelease, in one atomic step. It reports whether the held letter now has
	// this head and body, so false with no error means that another copy is held. A letter that does not fit in the
	// quota or in its sender's share is counted as dropped, and the error is ErrNoRoom.
	//
	// A letter that is already held under the ID keeps its Stored, its expiry and its due time. If it is in no release,
	// as an earlier version could leave it, it becomes due after Delay.
	//
	// With Replace it gets the new group, head and body, and the new Subjects and Unparsed are added to its own. If it
	// has been taken its count of takes rises, so that whoever has the old copy can neither postpone nor remove the new
	// one. If it would grow past either it stays as it is, and the error is ErrNoRoom. The same head and body replace
	// nothing, so to send the call twice is harmless.
	//
	// Of the letters in one Lane only the one that was stored first is in a release, whatever their Delay is and however
	// often they are sent. When it goes, in any way, the next is due at once, in the same step, with its Retention as its
	// patience. If it expired, that is so no later than the next Take. An empty lane leaves nothing behind.
	Hold(ctx context.Context, h Holding) (stored bool, err error)
	// RemoveHeld deletes a held letter with its release, if its Stored and its count of takes are still the parcel's.
	// Otherwise it does nothing.
	RemoveHeld(ctx context.Context, parcel Parcel) error
	// TakeLast is Releases.Take for the newest letter that is due and has never been taken, if one of the Newest is.
	TakeLast(ctx context.Context, shelf string, hide time.Duration) ([]Parcel, error)
	// Backlog may stop counting Ready at limit, and takes no longer however many letters there are. It is one round trip.
	Backlog(ctx context.Context, shelf string, limit int) (Backlog, error)
	// CheckLanes returns an error if the store cannot keep to a Holding's Lane.
	CheckLanes() error
}
