package backend

import (
	"context"
	"strings"
	"time"
)

// What every store keeps to.
const (
	// MaxGroups bounds a guard's groups. Past it a letter of a new group goes into its reason's OtherGroup.
	MaxGroups = 200
	// HistoryRetention is how long an Entry is kept.
	HistoryRetention = 400 * 24 * time.Hour
	// ResultRetention is how long a release's result is kept at least.
	ResultRetention = 24 * time.Hour
)

// OtherGroup returns the group that takes a letter of the given one, which is "reason:fingerprint", when there are
// too many.
func OtherGroup(group string) string {
	reason, _, _ := strings.Cut(group, ":")
	return reason + ":other"
}

// Letter is a dead letter as a store keeps it. Package letter gives Head and Body their meaning.
type Letter struct {
	Guard, ID  string
	Group      string
	Head, Body []byte
	// Subjects are the tags of the people it is about, and Unparsed says that there may be more. A store indexes them,
	// and does not return them.
	Subjects []string
	Unparsed bool
	// Budget and Padding are for PutLetter, and are not kept. Budget, unless it is 0, bounds the cost of the guard's
	// trusted letters. Padding is the part of a trusted letter's cost that nobody signed.
	Budget, Padding int64
	// Blocked is for PutLetter too. It has the letter's quota count only such letters, and no others. It does not go with Padding.
	Blocked bool

	// The rest is set by the store. Stored has microsecond precision and differs for every letter of a guard, so it
	// also marks a place in a listing.
	Stored, Expires time.Time
	// Replays counts the releases that a consumer took and that are over.
	Replays int
	// Release is the ID of its present release, or empty.
	Release string
}

// Range selects a page of one guard's letters, oldest first. At most one of Group and Subject is set.
type Range struct {
	Guard, Group, Subject string
	After                 time.Time
	Limit                 int
}

// Tally counts one guard's letters.
type Tally struct {
	Letters, Released, Unparsed int
	// Groups is sorted by name.
	Groups []Group
	// Dropped counts the messages that did not fit in the quota, and Expired the letters that outlived their
	// retention. Each time is when the count last rose.
	Dropped, Expired     int64
	DroppedAt, ExpiredAt time.Time
}

// Group is the letters that failed alike.
type Group struct {
	Name           string
	Letters        int
	Oldest, Newest time.Time
}

// Entry is one line of a guard's history. The store adds one with an empty Note for letters that expire, within
// MaxExpiryHistory.
type Entry struct {
	// At differs for every entry of a guard.
	At      time.Time
	Note    []byte
	Letters []string
}

// Letters is the part of a store that keeps dead letters. An expired letter is gone from every answer, and its
// contents and tags are deleted on time whether or not the store is called.
type Letters interface {
	// PutLetter stores a letter, unless one with its ID is there already, and reports whether it is now kept. Only a
	// letter that is put under a quota can be dropped, which is counted. Any other is trusted, and gets ErrFull while
	// the Room is Full.
	//
	// A letter with Padding is trusted, and only its padding goes under the quota. If that does not fit, the letter is
	// not kept and no drop is counted.
	PutLetter(ctx context.Context, letter Letter, retention time.Duration, quota *Quota) (bool, error)
	// CountDropped counts a message that is dropped without being offered.
	CountDropped(ctx context.Context, guard string) error
	// ListLetters returns letters without their bodies. A page is short only at the end.
	ListLetters(ctx context.Context, r Range) ([]Letter, error)
	// GetLetter returns one whole letter.
	GetLetter(ctx context.Context, guard, id string) (Letter, bool, error)
	// RewriteLetter replaces a letter's body with an equivalent one, unless it has been replayed since it was read.
	RewriteLetter(ctx context.Context, letter Letter) (bool, error)
	// RemoveLetters deletes letters, and in the same step adds an entry with note, unless that is empty, for those
	// that it deleted. Unless force is set it leaves those that are released, and returns their IDs.
	RemoveLetters(ctx context.Context, guard string, ids []string, force bool, note []byte) ([]string, error)
	Tally(ctx context.Context, guard string) (Tally, error)

	// Note adds an entry to a guard's history.
	Note(ctx context.Context, guard string, note []byte, ids []string) error
	// History returns up to limit entries after the given time, oldest first.
	History(ctx context.Context, guard string, after time.Time, limit int) ([]Entry, error)

	// SetFact records something about a guard, for operators' tools to read with Facts.
	SetFact(ctx context.Context, guard, name string, value []byte) error
	Facts(ctx context.Context, guard string) (map[string][]byte, error)
	// Guards returns the sorted names of the guards that have a fact, or have ever rejected a message. It also
	// returns each of their HeldShelves that has ever held one.
	Guards(ctx context.Context) ([]string, error)
}
