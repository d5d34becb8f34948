package simulation_test

import (
	"bytes"
	"context"
	"strings"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/rig"
)

type shelfPlace struct{ shelf, id string }

type shelved struct {
	*stay
	head []byte
}

// readShelves records the letters and held messages that have come, changed or gone since it was last called. It goes by
// what the store has, and not by what the guard says that it stored.
func (w *world) readShelves(by remover) {
	ctx, there := context.Background(), map[shelfPlace]bool{}
	for _, shelf := range append(backend.HeldShelves(guardName), guardName) {
		for _, l := range rig.Must(w.store.ListLetters(ctx, backend.Range{Guard: shelf, Limit: 1 << 20})) {
			if shelf == backend.InboxShelf(guardName) && headOf(l).Inbox.Letter != "" {
				continue
			}
			place := shelfPlace{shelf, l.ID}
			there[place] = true
			if !bytes.Equal(w.store.shelved[place].head, l.Head) || by == byWorker && shelf != guardName {
				w.readPlace(place, by)
			}
			w.store.shelved[place].released = l.Release != ""
		}
	}
	for place, s := range w.store.shelved {
		if !there[place] {
			w.endStay(s.stay, by)
			delete(w.store.shelved, place)
		}
	}
}

func (w *world) readPlace(place shelfPlace, by remover) {
	l, _, err := w.store.GetLetter(context.Background(), place.shelf, place.id)
	must(err)
	next := &stay{held: place.shelf != guardName, inLane: headOf(l).Inbox.Placed, amendment: headOf(l).Amender != ""}
	next.envelope, next.hasOutputs = w.open(l)
	next.reason, _, _ = strings.Cut(l.Group, ":")
	old := w.store.shelved[place].stay
	if old != nil && old.envelope == next.envelope && old.reason == next.reason && old.hasOutputs == next.hasOutputs {
		w.store.shelved[place] = shelved{old, l.Head}
		return
	}
	next.came = w.note(next.action, "the store has %s", next)
	w.stays, w.store.shelved[place] = append(w.stays, next), shelved{next, l.Head}
	if old != nil {
		next.drained = old.drained
		w.endStay(old, by)
	}
}

func (w *world) endStay(s *stay, by remover) {
	s.left, s.leftBy = w.note(s.action, "%s removes %s", by, s), by
}

func (w *world) open(l backend.Letter) (e *envelope, hasOutputs bool) {
	body := rig.Must(letter.Unpack(nil, l))
	return w.envelopeOf(body.Message.Restore(context.Background())), len(body.Outputs) > 0
}

func headOf(l backend.Letter) (head letter.Head) {
	must(letter.Decode(l.Head, &head))
	return head
}

func (wk *worker) takeParcel(parcel backend.Parcel) {
	if headOf(parcel.Letter).Inbox.Letter != "" { // It only keeps a place for a letter.
		return
	}
	from := fromDrain
	if parcel.Guard != guardName {
		from = fromHold
	} else if parcel.Terms == letter.AllowOld {
		from = fromOldDrain
	}
	if s, there := wk.store.shelved[shelfPlace{parcel.Guard, parcel.ID}]; there && from != fromHold {
		s.drained = true
	}
	e, hasOutputs := wk.open(parcel.Letter)
	wk.took(e, from, hasOutputs)
}
