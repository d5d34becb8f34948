package backend

import (
	"context"
	"errors"
)

// The rules for room. The scripts of Redis and Postgres repeat them, and the store suite holds all to these.
const (
	// FewLetters is what a guard's letters may cost however crowded the store is.
	FewLetters = 4 << 20
	// FewHeld is how many messages one sender may hold whatever its share of their number is.
	FewHeld = 64
	// MaxExpiryHistory bounds the sum of [ExpiryCost] over a shelf's history. Past it the oldest such entries go.
	MaxExpiryHistory = 1 << 20
)

// ErrFull says that a guard's trusted letters may take no more room. The store has answered, and will take the letter
// once some are gone.
var ErrFull = errors.New("there is no room for another dead letter")

// Cost is what the letter is charged: no less than any store spends on it. It covers its rows or keys, their indexes,
// and the claim and the place in a sequence that go with it.
func (l Letter) Cost() int64 {
	name := int64(len(l.Guard)) // It is in every key.
	cost := ContentCost(l.Head, l.Body) + 1024 + 8*name + int64(len(l.Subjects))*(320+2*name)
	if _, held := GuardOf(l.Guard); held {
		cost += 1024
	}
	return cost
}

// ContentCost is the part of a letter's cost that changes when it is replaced. An allocator rounds up by as much as a quarter.
func ContentCost(head, body []byte) int64 { return int64(len(head)+len(body)) * 5 / 4 }

// ExpiryCost is what a history entry for so many expired letters is charged.
func ExpiryCost(letters int) int64 { return 256 + 40*int64(letters) }

// Quota bounds the letters of one guard that are put under it, by number and by [Letter.Cost]. It also counts them.
//
// Redis takes no more than FewLetters of untrusted or of blocked letters once five eighths of it are used, so that they do not make it
// Crowded. Held messages are good ones, so they give way only once it is, and they also take an eighth of it.
type Quota struct {
	Letters int
	Bytes   int64
}

// WithinShare reports whether a sender that holds own, of all that is spent, may hold another letter. It may take three
// quarters of what the others leave, so that several who flood still leave room. Its first letter needs only to fit.
func (q Quota) WithinShare(own, spent Quota, cost int64) bool {
	return own.Letters == 0 || (q.WithinShareOfBytes(own, spent, cost) &&
		(own.Letters < FewHeld || 4*float64(own.Letters) < 3*float64(q.Letters-spent.Letters+own.Letters)))
}

// WithinShareOfBytes is WithinShare for a letter that grows.
func (q Quota) WithinShareOfBytes(own, spent Quota, growth int64) bool {
	return 4*float64(own.Bytes+growth) <= 3*float64(q.Bytes-spent.Bytes+own.Bytes)
}

// Room is what one shelf takes of its store.
type Room struct {
	// Charged is what is under the quota, and Trusted the rest of the letters. A padded letter is counted in both, and
	// its cost is split between them.
	Charged, Trusted Quota
	// Blocked is the letters that were put as [Letter.Blocked]. They are in neither of those.
	Blocked Quota
	// Used and Size are the memory of the server that has the shelf. Size is 0 if it has no limit, or does not tell.
	Used, Size int64
}

// Crowded reports whether what is left of the store is to be kept for claims.
func (r Room) Crowded() bool { return r.Size > 0 && r.Used > r.Size/4*3 }

// Full reports whether a trusted letter is refused. The last one that is let in may pass the budget, so that none is
// too large ever to be stored.
func (r Room) Full(budget int64) bool {
	return (budget > 0 && r.Trusted.Bytes >= budget) || (r.Trusted.Bytes > FewLetters && r.Crowded())
}

// Rooms is the part of a store that tells how full it is.
type Rooms interface {
	// Room takes the same time however many letters there are.
	Room(ctx context.Context, shelf string) (Room, error)
	// CheckBudget returns an error if the store cannot keep to a [Letter.Budget].
	CheckBudget() error
}
