package roster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

const (
	// tidyEvery is how often a worker removes old records, its own and the others'.
	tidyEvery = 20 * time.Minute
	// maxGone bounds the records of workers that are gone, of which a crash loop makes many.
	maxGone = 10
)

// Member is one worker's part in the roster. It is safe for concurrent use.
type Member struct {
	store backend.Boards
	guard string
	now   func() time.Time
	keys  func() (issuers, amenders map[string][]string)

	counting sync.Mutex
	// fresh has the outcomes since the last check-in.
	fresh map[verdict.Outcome]int64

	// posting is held during a check-in, and guards the rest.
	posting sync.Mutex
	self    Worker
	tidied  time.Time
	// buckets are those that are current, or are not yet stored as they are.
	buckets map[Bucket]*bucket
}

type bucket struct {
	counts
	stored bool
}

// NewMember returns a member that has stored nothing yet. self has its Settings and Enforced. now is the store's clock.
func NewMember(store backend.Boards, guard string, self Worker, now func() time.Time, keys func() (issuers, amenders map[string][]string)) *Member {
	self.ID, self.PID = strings.ToLower(rand.Text()[:10]), os.Getpid()
	self.Host, _ = os.Hostname() // The ID alone will do.
	self.Program, self.Library = versions()
	return &Member{store: store, guard: guard, self: self, now: now, keys: keys, fresh: map[verdict.Outcome]int64{}, buckets: map[Bucket]*bucket{}}
}

var versions = sync.OnceValues(func() (program, library string) {
	info, built := debug.ReadBuildInfo()
	if !built {
		return "", ""
	}
	main := info.Main
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" && main.Version == "(devel)" {
			main.Version = setting.Value
		}
	}
	for _, module := range append([]*debug.Module{&main}, info.Deps...) {
		if module.Path == "github.com/millguard/millguard" {
			library = cmp.Or(module.Replace, module).Version
		}
	}
	return strings.TrimSpace(info.Path + " " + main.Version), library
})

// Count notes an outcome, for the next check-in. A message that the inbox has taken counts when it runs, and one that is
// held after a failure counts as a retry.
func (m *Member) Count(_ context.Context, event verdict.Event) {
	if event.Observed || event.Reason == verdict.Queued {
		return
	}
	if event.Outcome == verdict.Held && event.Err != nil {
		event.Outcome = verdict.Retry
	}
	m.counting.Lock()
	defer m.counting.Unlock()
	m.fresh[event.Outcome]++
}

// CheckIn stores the worker's record and its counts. Counts that the store does not take are sent with the next.
func (m *Member) CheckIn(ctx context.Context, stopped bool) error {
	m.posting.Lock()
	defer m.posting.Unlock()
	now := m.now()
	m.self.Since, m.self.Seen, m.self.Stopped = cmp.Or(m.self.Since, now), now, stopped
	m.self.Keys, m.self.Amenders = m.keys()
	m.gather(now)
	value, err := letter.Encode(&m.self)
	if err == nil {
		err = m.store.Post(ctx, workersBoard(m.guard), map[string][]byte{m.self.ID: value})
	}
	if err == nil {
		err = m.postCounts(ctx)
	}
	if err == nil && !stopped && now.Sub(m.tidied) >= tidyEvery {
		m.tidied, err = now, errors.Join(m.tidyWorkers(ctx, now), m.tidyCounts(ctx, now))
	}
	return err
}

func (m *Member) gather(now time.Time) {
	m.counting.Lock()
	defer m.counting.Unlock()
	for outcome, n := range m.fresh {
		for _, at := range []Bucket{Hour.At(now), Day.At(now)} {
			if m.buckets[at] == nil {
				m.buckets[at] = &bucket{counts: counts{Outcomes: map[verdict.Outcome]int64{}}}
			}
			m.buckets[at].Outcomes[outcome] += n
			m.buckets[at].stored = false
		}
	}
	clear(m.fresh)
	for at, b := range m.buckets {
		// The last one stays, since the store's time as it is known here can go back a little.
		if at.over(now) || (b.stored && now.Sub(at.From) > 2*at.Step) {
			delete(m.buckets, at)
		}
	}
}

func (m *Member) postCounts(ctx context.Context) error {
	records := map[string][]byte{}
	for at, b := range m.buckets {
		if !b.stored {
			records[at.name(m.self.ID)], _ = letter.Encode(&b.counts) // It has only numbers.
		}
	}
	if err := m.post(ctx, countsBoard(m.guard), records); err != nil {
		return err
	}
	for _, b := range m.buckets {
		b.stored = true
	}
	return nil
}

func (m *Member) tidyWorkers(ctx context.Context, now time.Time) error {
	workers, err := Read(ctx, m.store, m.guard)
	old, gone := map[string][]byte{}, 0
	for _, w := range workers {
		if w.Live(now) {
			continue
		}
		if gone++; gone > maxGone || now.Sub(w.Seen) > Day.Span {
			old[w.ID] = nil
		}
	}
	return cmp.Or(err, m.post(ctx, workersBoard(m.guard), old))
}

func (m *Member) tidyCounts(ctx context.Context, now time.Time) error {
	records, err := m.store.Board(ctx, countsBoard(m.guard))
	old := map[string][]byte{}
	for name := range records {
		if at, known := bucketNamed(name); known && at.over(now) && len(old) < 2000 {
			old[name] = nil
		}
	}
	return cmp.Or(err, m.post(ctx, countsBoard(m.guard), old))
}

func (m *Member) post(ctx context.Context, board string, records map[string][]byte) error {
	if len(records) == 0 {
		return nil
	}
	return m.store.Post(ctx, board, records)
}
