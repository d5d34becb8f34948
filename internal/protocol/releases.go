package protocol

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// release is the state of a letter that is released. It has no id for one that is not.
type release struct {
	id, terms       string
	patience        time.Duration
	due, firstTaken int64
	takes           int
}

// in reports whether there is a letter, and it is in the release.
func (l *letter) in(release string) bool { return l != nil && release != "" && l.release.id == release }

func (sh *shelf) startRelease(l *letter, r release) { sh.update(l, func() { l.release = r }) }

func (sh *shelf) endRelease(l *letter) {
	sh.update(l, func() {
		if l.takes > 0 {
			l.replays++
		}
		l.release = release{}
	})
}

func (sh *shelf) lapse(l *letter) (result string) {
	if result = backend.Untaken; l.takes > 0 {
		result = backend.Abandoned
	}
	sh.record(l.release.id, l.id, result)
	sh.endRelease(l)
	return result
}

func (sh *shelf) record(release, id, result string) {
	sh.put(sh.row(resultRow, release)+word(id), []byte(result), sh.in(backend.ResultRetention))
}

func (sh *shelf) results(release string, ids ...string) []string {
	keys, results := make([]string, len(ids)), make([]string, len(ids))
	for i, id := range ids {
		keys[i] = sh.row(resultRow, release) + word(id)
	}
	for i, value := range sh.get(keys...) {
		results[i] = string(value)
	}
	return results
}

func (s *store) Release(ctx context.Context, r backend.Release) ([]string, error) {
	ids := slices.Sorted(maps.Keys(r.Replays))
	return onShelf(ctx, s, r.Guard, changing, func(sh *shelf) []string {
		var before, released []string
		results := sh.results(r.ID, ids...)
		for i, l := range sh.load(ids...) {
			switch {
			case l.in(r.ID) || results[i] != "":
				before = append(before, ids[i])
			case l != nil && l.release.id == "" && l.replays == r.Replays[l.id]:
				sh.startRelease(l, release{id: r.ID, terms: r.Terms, patience: r.Patience, due: sh.in(r.Delay)})
				released = append(released, l.id)
			}
		}
		if len(released) > 0 && len(r.Note) > 0 {
			sh.note(r.Note, released)
		}
		return append(before, released...)
	})
}

// due returns the index's rows for up to limit letters that are due, those due longest first.
func (sh *shelf) due(limit int) []Row {
	if sh.released == 0 {
		return nil
	}
	return must(sh.Scan(sh.key+byDue, sh.key+byDue+digits(sh.now+1), limit, false))
}

func (sh *shelf) take(due []*letter, hide time.Duration) (parcels []backend.Parcel) {
	for _, l := range due {
		sh.update(l, func() {
			if l.due, l.takes = sh.in(hide), l.takes+1; l.takes == 1 {
				l.firstTaken = sh.now
			}
		})
	}
	for i, view := range sh.views(due, true) {
		if l := due[i]; view.Guard != "" {
			parcels = append(parcels, backend.Parcel{Letter: view, Terms: l.terms, Takes: l.takes, FirstTaken: timeOf(l.firstTaken)})
		}
	}
	return parcels
}

// Take starts by looking, since most often nothing is due.
func (s *store) Take(ctx context.Context, guard string, limit int, hide time.Duration) ([]backend.Parcel, error) {
	return onShelf(ctx, s, guard, looking, func(sh *shelf) []backend.Parcel { return sh.take(sh.listed(sh.due(limit)), hide) })
}

func (s *store) Postpone(ctx context.Context, guard, id, release string, take int, delay time.Duration) error {
	return s.change(ctx, guard, changing, func(sh *shelf) {
		if l := sh.letter(id); l.in(release) && (take == backend.AnyTake || (take == l.takes && l.due > sh.now)) {
			sh.update(l, func() { l.due = sh.in(delay) })
		}
	})
}

func (s *store) Finish(ctx context.Context, f backend.Finish) error {
	return s.change(ctx, f.Guard, changing, func(sh *shelf) {
		if old := sh.results(f.Release, f.ID)[0]; old != "" && old != backend.Abandoned {
			return
		}
		sh.record(f.Release, f.ID, f.Result)
		l := sh.letter(f.ID)
		if l.in(f.Release) {
			sh.endRelease(l)
		}
		switch {
		case l == nil:
		case f.Remove:
			sh.remove(l)
		case f.Replace != nil:
			sh.update(l, func() { sh.replace(l, *f.Replace) })
		}
	})
}

func (s *store) Progress(ctx context.Context, guard, release string, ids []string, withdraw bool) ([]string, error) {
	progress, err := onShelf(ctx, s, guard, looking, func(sh *shelf) []string {
		progress := sh.results(release, ids...)
		for i, l := range sh.load(ids...) {
			switch {
			case withdraw && l.in(release) && l.takes == 0 && slices.Index(ids, l.id) == i:
				progress[i] = sh.lapse(l)
			case progress[i] != "":
			case !l.in(release):
				progress[i] = backend.Gone
			case l.takes == 0:
				progress[i] = backend.Pending
			default:
				progress[i] = backend.Taken
			}
		}
		return progress
	})
	if progress == nil && err == nil {
		progress = slices.Repeat([]string{backend.Gone}, len(ids))
	}
	return progress, err
}
