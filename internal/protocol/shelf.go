package protocol

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// The rows of a shelf, by what follows its head's key. An index has a letter's ID as its value.
const (
	letterRow    = "i " // ID: a letter without its contents.
	headRow      = "h " // ID: its head. This and the next three expire with it, so they go on time with no call.
	bodyRow      = "b " // ID, chunk: its body.
	subjectsRow  = "t " // ID: its subjects.
	bySubject    = "s " // Subject, stored.
	byStored     = "a " // Stored.
	byGroup      = "g " // Group, stored.
	byLane       = "q " // Lane, stored.
	byDue        = "d " // Due, stored: the letters that are in a release.
	byDeadline   = "x " // Its expiry or its release's lapse, stored.
	senderRow    = "u " // Sender: its share of the quota.
	resultRow    = "r " // Release, ID: what came of it.
	historyRow   = "n " // Time: an entry.
	expiryCosts  = "e " // Time: what an entry for expired letters is charged.
	historyCosts = "m " // Time: the same for any other, in a bounded store.
)

// shelf is the head of its partition, with all that is counted.
type shelf struct {
	*step
	name string
	// last is the last time that it gave out, and no letter has a deadline before next.
	last, next                  int64
	letters, released, unparsed int
	groups                      []group
	// spent is what the letters under the quota take, and trusted and blocked what the others take.
	spent, trusted, blocked                backend.Quota
	dropped, droppedAt, expired, expiredAt int64
	expiryCost, historyCost                int64
}

type group struct {
	name    string
	letters int
}

func (sh *shelf) fields(r *record) {
	number(r, &sh.last, &sh.next, &sh.dropped, &sh.droppedAt, &sh.expired, &sh.expiredAt, &sh.expiryCost, &sh.historyCost)
	number(r, &sh.letters, &sh.released, &sh.unparsed)
	r.quota(&sh.spent, &sh.trusted, &sh.blocked)
	list(r, &sh.groups, func(g *group) {
		r.name(&g.name)
		number(r, &g.letters)
	})
}

// access is what a call needs of a shelf. One that is not creating does nothing on a shelf that is not known.
type access int

const (
	looking access = iota
	changing
	creating
)

// onShelf calls do once all that is overdue on the shelf has lapsed or expired, which may take steps of their own.
func onShelf[T any](ctx context.Context, s *store, name string, needs access, do func(*shelf) T) (result T, err error) {
	for overdue := true; overdue && err == nil; {
		result, err = run(ctx, s, "l "+word(name), needs != looking, func(st *step) (result T) {
			sh := &shelf{step: st, name: name, next: Never}
			if overdue = false; !decode(st.head, sh) {
				if needs != creating {
					return result
				}
				st.put(st.key, encode(sh), Never)
				st.put(known+word(name), nil, Never)
			}
			if overdue = sh.tidy(); !overdue {
				result = do(sh)
			}
			if head := encode(sh); !bytes.Equal(head, st.head) {
				st.put(st.key, head, Never)
			}
			return result
		})
	}
	return result, err
}

// change is onShelf for a call with no result.
func (s *store) change(ctx context.Context, name string, needs access, do func(*shelf)) error {
	_, err := onShelf(ctx, s, name, needs, func(sh *shelf) bool {
		do(sh)
		return true
	})
	return err
}

// tidy deals with the first of the letters whose deadline has come, and reports whether there may be more.
func (sh *shelf) tidy() (more bool) {
	const atOnce = 200
	if sh.next > sh.now {
		return false
	}
	var expired []string
	overdue := must(sh.Scan(sh.key+byDeadline, sh.key+byDeadline+digits(sh.now+1), atOnce, false))
	for _, row := range overdue { // Each is read anew, since the one before it may have moved its lane on.
		switch l := sh.letter(string(row.Value)); {
		case l == nil:
			sh.delete(row.Key)
		case l.expires <= sh.now:
			sh.remove(l)
			expired = append(expired, l.id)
		default:
			sh.lapse(l)
		}
	}
	if len(expired) > 0 {
		sh.expired, sh.expiredAt = sh.expired+int64(len(expired)), sh.now
		sh.noteExpiry(expired)
	}
	sh.next = Never
	for _, row := range sh.scan(sh.key+byDeadline, "", 1) {
		sh.next = timeIn(row.Key, sh.key+byDeadline)
	}
	return sh.next <= sh.now
}

// tick returns a time, in whole microseconds, that the shelf has not used yet.
func (sh *shelf) tick() int64 {
	const unit = int64(time.Microsecond)
	sh.last = max(sh.now/unit*unit, sh.last+unit)
	return sh.last
}

func (sh *shelf) countDropped() { sh.dropped, sh.droppedAt = sh.dropped+1, sh.now }

func (sh *shelf) groupAt(name string) int {
	return slices.IndexFunc(sh.groups, func(g group) bool { return g.name == name })
}

// join counts a letter in a group, and returns the name of the one that took it.
func (sh *shelf) join(name string) string {
	if sh.groupAt(name) < 0 && len(sh.groups) >= backend.MaxGroups {
		name = backend.OtherGroup(name)
	}
	if sh.groupAt(name) < 0 {
		sh.groups = append(sh.groups, group{name: name})
	}
	sh.groups[sh.groupAt(name)].letters++
	return name
}

func (sh *shelf) leave(name string) {
	if at := sh.groupAt(name); at >= 0 {
		if sh.groups[at].letters--; sh.groups[at].letters == 0 {
			sh.groups = slices.Delete(sh.groups, at, at+1)
		}
	}
}
