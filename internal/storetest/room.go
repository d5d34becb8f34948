package storetest

import (
	"errors"
	"fmt"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// sized returns a letter with a body of so many bytes.
func sized(shelf, id string, bytes int, subjects ...string) backend.Letter {
	return backend.Letter{Guard: shelf, ID: id, Group: "stale:1", Head: []byte("head"), Body: make([]byte, bytes), Subjects: subjects}
}

// offer returns "kept", "refused" or "full".
func (f *fixture) offer(l backend.Letter, retention time.Duration, quota *backend.Quota) string {
	f.Helper()
	kept, err := f.store.PutLetter(f.Context(), l, retention, quota)
	if errors.Is(err, backend.ErrFull) {
		return "full"
	}
	f.check(err)
	return map[bool]string{true: "kept", false: "refused"}[kept]
}

func (f *fixture) expectRoom(shelf string, charged, trusted backend.Quota) {
	f.Helper()
	room, err := f.store.Room(f.Context(), shelf)
	f.check(err)
	f.same(fmt.Sprint(room.Charged, room.Trusted), fmt.Sprint(charged, trusted))
}

func costOf(letters ...backend.Letter) (sum backend.Quota) {
	for _, l := range letters {
		sum.Letters, sum.Bytes = sum.Letters+1, sum.Bytes+l.Cost()
	}
	return sum
}

// flood holds a sender's letters until one has no room, and returns how many did.
func (f *fixture) flood(sender string, bytes int, quota backend.Quota) int {
	f.Helper()
	for n := 0; ; n++ {
		l := sized(backend.HeldShelf(guard), fmt.Sprintf("%s%03d", sender, n), bytes)
		_, err := f.store.Hold(f.Context(), backend.Holding{Letter: l, Delay: long, Retention: long, Quota: quota, Sender: sender})
		if errors.Is(err, backend.ErrNoRoom) {
			return n
		}
		f.check(err)
	}
}

var (
	none  backend.Quota
	ample = &backend.Quota{Letters: 1000, Bytes: 1 << 30}
)

var roomCases = map[string]func(*fixture){
	"blocked letters have a quota to themselves": func(f *fixture) {
		blocked := func(id string, bytes int) backend.Letter {
			l := sized(guard, id, bytes)
			l.Blocked, l.Budget = true, 1
			return l
		}
		spent := func() backend.Quota {
			room, err := f.store.Room(f.Context(), guard)
			f.check(err)
			return room.Blocked
		}
		forged, trusted, a, b := sized(guard, "forged", 10), sized(guard, "trusted", 10), blocked("a", 10), blocked("b", 500)
		quota := &backend.Quota{Letters: 2, Bytes: 6000}
		f.same(fmt.Sprintln(f.offer(trusted, long, nil), f.offer(blocked("large", 6000), long, quota), f.offer(a, long, quota), f.offer(b, long, quota),
			f.offer(b, long, quota), f.offer(blocked("c", 1), long, quota), f.offer(forged, long, &backend.Quota{Letters: 1, Bytes: 6000})),
			"kept refused kept kept kept refused kept\n")
		tally, err := f.store.Tally(f.Context(), guard)
		f.check(err)
		f.same(fmt.Sprint(tally.Letters, tally.Dropped, spent()), fmt.Sprint(4, 2, costOf(a, b)))
		b.Body = make([]byte, 900)
		_, err = f.store.RewriteLetter(f.Context(), b)
		f.check(err)
		_, err = f.store.RemoveLetters(f.Context(), guard, []string{"a"}, false, nil)
		f.check(err)
		f.same(f.offer(blocked("brief", 1), short, quota), "kept")
		f.pass(short)
		f.same(spent(), costOf(b))
		f.expectRoom(guard, costOf(forged), costOf(trusted))
	},
	"a letter is charged its cost until it is removed or expires": func(f *fixture) {
		forged, signed := sized(guard, "forged", 1001, "ann", "bob", "cy"), sized(guard, "signed", 77, "ann")
		f.expectRoom(guard, none, none)
		for range 2 {
			f.same(f.offer(forged, long, ample)+f.offer(signed, long, nil), "keptkept")
		}
		f.offer(sized(guard, "brief", 5, "ann"), short, nil)
		f.offer(sized(guard, "brief forgery", 5, "ann"), short, ample)
		f.pass(short)
		f.expectRoom(guard, costOf(forged), costOf(signed))
		f.remove(false, "forged", "signed")
		f.expectRoom(guard, none, none)
	},
	"subjects take room in the quota": func(f *fixture) {
		quota := &backend.Quota{Letters: 10, Bytes: sized(guard, "a", 10, "ann").Cost()}
		f.same(f.offer(sized(guard, "a", 10, "ann", "bob"), long, quota), "refused")
		f.same(f.offer(sized(guard, "a", 10, "ann"), long, quota), "kept")
	},
	"a letter that is rewritten or replaced is charged anew": func(f *fixture) {
		f.offer(sized(guard, "a", 10), long, ample)
		f.offer(sized(guard, "b", 10), long, nil)
		for _, id := range []string{"a", "b"} {
			_, err := f.store.RewriteLetter(f.Context(), sized(guard, id, 999))
			f.check(err)
		}
		f.expectRoom(guard, costOf(sized(guard, "a", 999)), costOf(sized(guard, "b", 999)))
		for _, id := range []string{"a", "b"} {
			f.check(f.store.Finish(f.Context(), backend.Finish{Guard: guard, ID: id, Release: "r", Result: "rejected", Replace: new(sized(guard, id, 50))}))
		}
		f.expectRoom(guard, costOf(sized(guard, "a", 50)), costOf(sized(guard, "b", 50)))
		f.remove(false, "a", "b")
		f.expectRoom(guard, none, none)
	},
	"a spent budget refuses new trusted letters, and nothing else": func(f *fixture) {
		budgeted := func(shelf, id string) backend.Letter {
			l := sized(shelf, id, 100)
			l.Budget = l.Cost() + 1
			return l
		}
		f.same(f.offer(budgeted(guard, "a"), long, nil)+f.offer(budgeted(guard, "b"), long, nil), "keptkept")
		padded := budgeted(guard, "padded")
		padded.Padding = 10
		f.same(f.offer(budgeted(guard, "c"), long, nil)+f.offer(padded, long, ample), "fullfull")
		f.same(f.offer(budgeted(guard, "b"), long, nil), "kept") // Sent twice.
		f.same(f.offer(budgeted(guard, "forged"), long, ample)+f.offer(budgeted("other", "c"), long, nil), "keptkept")
		f.expectTally(3, 0)
		f.remove(false, "a")
		f.same(f.offer(budgeted(guard, "c"), long, nil), "kept")
	},
	"only padding goes under the quota, and its lack of room is no drop": func(f *fixture) {
		quota, a, b := &backend.Quota{Letters: 10, Bytes: 1000}, sized(guard, "a", 5000), sized(guard, "b", 5000)
		a.Padding, b.Padding = 600, 600
		f.same(f.offer(a, long, quota)+" "+f.offer(b, long, quota), "kept refused")
		f.expectRoom(guard, backend.Quota{Letters: 1, Bytes: 600}, backend.Quota{Letters: 1, Bytes: a.Cost() - 600})
		f.expectTally(1, 0)
		f.remove(false, "a")
		f.expectRoom(guard, none, none)
	},
	"a sender holds three quarters of the bytes that the others leave": func(f *fixture) {
		shelf := backend.HeldShelf(guard)
		quota := backend.Quota{Letters: 1000, Bytes: 16 * sized(shelf, "", 100).Cost()}
		f.same(fmt.Sprint(f.flood("a", 100, quota), f.flood("b", 100, quota), f.flood("c", 100, quota), f.flood("d", 100, quota)), "12 3 1 0")
		_, err := f.store.RemoveLetters(f.Context(), shelf, []string{"a000", "a001", "b000", "b001", "b002", "c000"}, true, nil)
		f.check(err)
		f.same(fmt.Sprint(f.flood("a", 100, quota), f.flood("", 100, quota)), "12 4")
		f.expectRoom(shelf, backend.Quota{Letters: 16, Bytes: quota.Bytes}, none)
	},
	"a sender holds three quarters of the places that the others leave, or a few": func(f *fixture) {
		quota := backend.Quota{Letters: 100, Bytes: 1 << 30}
		f.same(fmt.Sprint(f.flood("a", 1, quota), f.flood("b", 1, quota)), "75 25")
	},
	"a replacement keeps to its sender's share": func(f *fixture) {
		shelf := backend.HeldShelf(guard)
		quota := backend.Quota{Letters: 1000, Bytes: 8 * sized(shelf, "", 100).Cost()}
		f.same(f.flood("a", 100, quota), 6)
		replacement := backend.Holding{Letter: sized(shelf, "a000", 200), Retention: long, Quota: quota, Sender: "b", Replace: true}
		f.expectNoRoom(replacement)
		replacement.Letter = sized(shelf, "a000", 20)
		f.same(f.hold(replacement), true)
		replacement.Letter = sized(shelf, "a001", 180)
		f.same(f.hold(replacement), true)
		f.expectRoom(shelf, backend.Quota{Letters: 6, Bytes: quota.Bytes / 8 * 6}, none)
	},
}
