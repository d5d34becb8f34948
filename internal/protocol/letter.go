package protocol

import (
	"bytes"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// letter is all that a shelf keeps of one but its contents.
type letter struct {
	id, group, lane string
	stored, expires int64
	replays, chunks int
	unparsed        bool
	// content is the backend.ContentCost of its head and body.
	content int64
	weight
	release
}

func (l *letter) fields(r *record) {
	r.name(&l.id, &l.group, &l.lane, &l.sender, &l.release.id, &l.terms)
	number(r, &l.stored, &l.expires, &l.content, &l.due, &l.firstTaken)
	number(r, &l.replays, &l.chunks, &l.takes)
	number(r, &l.patience)
	r.flag(&l.unparsed)
	r.quota(&l.charged, &l.trusted, &l.blocked)
}

func (l *letter) deadline() int64 {
	if l.release.id == "" {
		return l.expires
	}
	return min(l.expires, plus(l.due, l.patience))
}

func (l *letter) indexKeys() []string {
	stored := digits(l.stored)
	keys := []string{byStored + stored, byGroup + word(l.group) + stored, byDeadline + digits(l.deadline()) + stored}
	if l.lane != "" {
		keys = append(keys, byLane+word(l.lane)+stored)
	}
	if l.release.id != "" {
		keys = append(keys, byDue+digits(l.due)+stored)
	}
	return keys
}

func (sh *shelf) row(kind, name string) string { return sh.key + kind + word(name) }

// load returns nil for each letter that is not there.
func (sh *shelf) load(ids ...string) []*letter {
	keys, letters := make([]string, len(ids)), make([]*letter, len(ids))
	for i, id := range ids {
		keys[i] = sh.row(letterRow, id)
	}
	for i, value := range sh.get(keys...) {
		if l := new(letter); decode(value, l) {
			letters[i] = l
		}
	}
	return letters
}

func (sh *shelf) letter(id string) *letter { return sh.load(id)[0] }

// listed returns the letters that an index's rows name.
func (sh *shelf) listed(rows []Row) []*letter {
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = string(row.Value)
	}
	return slices.DeleteFunc(sh.load(ids...), func(l *letter) bool { return l == nil })
}

// update changes a letter, and keeps its indexes and the count of released ones in step.
func (sh *shelf) update(l *letter, change func()) {
	before, released := l.indexKeys(), l.release.id != ""
	change()
	if now := l.release.id != ""; now && !released {
		sh.released++
	} else if released && !now {
		sh.released--
	}
	sh.save(l, before)
}

func (sh *shelf) save(l *letter, indexed []string) {
	keys := l.indexKeys()
	for _, key := range indexed {
		if !slices.Contains(keys, key) {
			sh.delete(sh.key + key)
		}
	}
	for _, key := range keys {
		if !slices.Contains(indexed, key) {
			sh.put(sh.key+key, []byte(l.id), Never)
		}
	}
	sh.next = min(sh.next, l.deadline())
	sh.write(Row{Key: sh.row(letterRow, l.id), Value: encode(l), Expires: Never})
}

// add stores a new letter, or returns nil if it does not fit.
func (sh *shelf) add(put backend.Letter, retention time.Duration, quota *backend.Quota, sender, lane string) *letter {
	l := &letter{id: put.ID, lane: lane, content: backend.ContentCost(put.Head, put.Body), weight: weigh(put, quota != nil, sender)}
	if !sh.admits(put, l.weight, quota) {
		return nil
	}
	l.stored, l.expires, l.group = sh.tick(), sh.in(retention), sh.join(put.Group)
	sh.letters++
	sh.book(l.weight, 1)
	sh.tag(l, nil, put)
	sh.putContents(l, put.Head, put.Body)
	sh.save(l, nil)
	return l
}

func (sh *shelf) putContents(l *letter, head, body []byte) {
	sh.write(Row{Key: sh.row(headRow, l.id), Value: append([]byte{}, head...), Expires: l.expires, Cost: l.cost()})
	l.chunks = sh.putBlob(sh.row(bodyRow, l.id), body, l.expires, l.chunks)
}

func (sh *shelf) subjects(l *letter) (subjects names) {
	decode(sh.get(sh.row(subjectsRow, l.id))[0], &subjects)
	return subjects
}

// tag adds the people whom another letter is about to those that l has.
func (sh *shelf) tag(l *letter, has names, from backend.Letter) {
	for _, subject := range from.Subjects {
		sh.put(sh.row(bySubject, subject)+digits(l.stored), []byte(l.id), l.expires)
	}
	if len(from.Subjects) > 0 {
		has = slices.Compact(slices.Sorted(slices.Values(append(has, from.Subjects...))))
		sh.put(sh.row(subjectsRow, l.id), encode(&has), l.expires)
	}
	if from.Unparsed && !l.unparsed {
		l.unparsed, sh.unparsed = true, sh.unparsed+1
	}
}

// rewrite gives a letter a new head and body. The caller is in an update.
func (sh *shelf) rewrite(l *letter, head, body []byte) {
	sh.book(l.weight, -1)
	l.grow(l.growth(head, body))
	sh.book(l.weight, 1)
	l.content = backend.ContentCost(head, body)
	sh.putContents(l, head, body)
}

// replace is rewrite with the group of another letter, and its subjects added.
func (sh *shelf) replace(l *letter, with backend.Letter) {
	sh.leave(l.group)
	l.group = sh.join(with.Group)
	sh.tag(l, sh.subjects(l), with)
	sh.rewrite(l, with.Head, with.Body)
}

func (sh *shelf) remove(l *letter) {
	subjects := sh.subjects(l)
	for _, subject := range subjects {
		sh.delete(sh.row(bySubject, subject) + digits(l.stored))
	}
	for _, key := range l.indexKeys() {
		sh.delete(sh.key + key)
	}
	for _, kind := range []string{letterRow, headRow, subjectsRow} {
		sh.delete(sh.row(kind, l.id))
	}
	sh.putBlob(sh.row(bodyRow, l.id), nil, 0, l.chunks)
	sh.book(l.weight, -1)
	sh.leave(l.group)
	if sh.letters--; l.unparsed {
		sh.unparsed--
	}
	if l.release.id != "" {
		sh.released--
	}
	if next := sh.firstIn(l.lane); next != nil && next.release.id == "" {
		sh.startRelease(next, release{id: backend.HeldRelease, patience: time.Duration(next.expires - next.stored), due: sh.now})
	}
}

// firstIn returns nil for no lane, and for an empty one.
func (sh *shelf) firstIn(lane string) *letter {
	if lane != "" {
		for _, l := range sh.listed(sh.scan(sh.row(byLane, lane), "", 1)) {
			return l
		}
	}
	return nil
}

// views returns letters as the store answers with them. One whose contents a clean-up has just deleted is the zero Letter.
func (sh *shelf) views(letters []*letter, whole bool) []backend.Letter {
	var keys []string
	for _, l := range letters {
		if keys = append(keys, sh.row(headRow, l.id)); whole {
			keys = append(keys, chunkKeys(sh.row(bodyRow, l.id), l.chunks)...)
		}
	}
	values, views := sh.get(keys...), make([]backend.Letter, len(letters))
	for i, l := range letters {
		parts := values[:1]
		if whole {
			parts = values[:1+l.chunks]
		}
		if values = values[len(parts):]; slices.ContainsFunc(parts, func(part []byte) bool { return part == nil }) {
			continue
		}
		views[i] = backend.Letter{
			Guard: sh.name, ID: l.id, Group: l.group, Head: bytes.Clone(parts[0]),
			Stored: timeOf(l.stored), Expires: timeOf(l.expires), Replays: l.replays, Release: l.release.id,
		}
		if len(parts) > 1 {
			views[i].Body = bytes.Join(parts[1:], nil)
		}
	}
	return views
}

func (sh *shelf) whole(l *letter) backend.Letter { return sh.views([]*letter{l}, true)[0] }
