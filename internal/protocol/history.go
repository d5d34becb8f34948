package protocol

import (
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// maxHistory bounds the entries of a guard in a bounded store, which is not charged for them.
const maxHistory = 100_000

type entry struct {
	note    string
	letters names
}

func (e *entry) fields(r *record) {
	r.name(&e.note)
	e.letters.fields(r)
}

func (sh *shelf) addEntry(e entry) (at int64) {
	at = sh.tick()
	sh.put(sh.key+historyRow+digits(at), encode(&e), plus(at, backend.HistoryRetention))
	return at
}

func (sh *shelf) note(note []byte, ids []string) {
	at := sh.addEntry(entry{string(note), ids})
	if _, size := sh.Space(); size > 0 {
		sh.charge(historyCosts, &sh.historyCost, at, 1, maxHistory)
	}
}

func (sh *shelf) noteExpiry(ids []string) {
	sh.charge(expiryCosts, &sh.expiryCost, sh.addEntry(entry{letters: ids}), backend.ExpiryCost(len(ids)), backend.MaxExpiryHistory)
}

// charge adds an entry's cost to a sum, and forgets the oldest entries of that kind while it is over most.
func (sh *shelf) charge(kind string, sum *int64, at, cost, most int64) {
	costs := sh.key + kind
	sh.put(costs+digits(at), encode(new(count(cost))), Never)
	for *sum += cost; *sum > most; {
		oldest, freed := sh.scan(costs, "", 1), count(*sum)
		for _, row := range oldest {
			decode(row.Value, &freed)
			sh.delete(row.Key)
			sh.delete(sh.key + historyRow + row.Key[len(costs):])
		}
		*sum -= int64(freed)
	}
}

func (s *store) Note(ctx context.Context, guard string, note []byte, ids []string) error {
	return s.change(ctx, guard, creating, func(sh *shelf) { sh.note(note, ids) })
}

func (s *store) History(ctx context.Context, guard string, after time.Time, limit int) ([]backend.Entry, error) {
	return onShelf(ctx, s, guard, looking, func(sh *shelf) (page []backend.Entry) {
		for _, row := range sh.scan(sh.key+historyRow, digits(nanosOf(after)+1), limit) {
			var e entry
			decode(row.Value, &e)
			page = append(page, backend.Entry{At: timeOf(timeIn(row.Key, sh.key+historyRow)), Note: append([]byte(nil), e.note...), Letters: e.letters})
		}
		return page
	})
}
