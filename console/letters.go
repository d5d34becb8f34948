package console

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/verdict"
)

const pageSize = 50

// filterFields are those of a query that select letters.
var filterFields = []string{"guard", "reason", "fingerprint", "issuer", "key-id", "since", "until", "dated-before", "id"}

func (v *visit) filter() (deadletter.Filter, error) {
	f := deadletter.Filter{
		Guard: v.Get("guard"), Reason: verdict.Reason(v.Get("reason")), Fingerprint: v.Get("fingerprint"), Issuer: v.Get("issuer"), KeyID: v.Get("key-id"),
	}
	f, err := present.Filter(f, "The field ", v.Get("since"), v.Get("until"), v.Get("dated-before"))
	if err != nil {
		return f, invalid("%v.", err)
	}
	if v.Get("id") != "" {
		found, err := v.client.Find(v.ctx, f.Guard, v.Get("id"))
		f.Guard, f.IDs = found.Guard, []string{found.ID}
		return f, err
	}
	return f, nil
}

// Filtered returns the URL of a page with this one's filter, and then more names and values.
func (v *visit) Filtered(page string, pairs ...any) string {
	var kept []any
	for _, name := range v.Filters() {
		kept = append(kept, name, v.Get(name))
	}
	return link(page, append(kept, pairs...)...)
}

// Filters returns the names of the filter's fields that are set.
func (v *visit) Filters() []string {
	return slices.DeleteFunc(slices.Clone(filterFields), func(name string) bool { return v.Get(name) == "" })
}

func askForContents(v *visit) error {
	_, err := v.why()
	v.reveal = err == nil
	return err
}

type letterList struct {
	Groups  []group
	Total   int
	Letters []deadletter.Letter
	// More is the cursor of the next page, and Revealed says that the groups have their causes.
	More     string
	Revealed bool
}

type group struct {
	deadletter.Group
	Cause string
}

func showLetters(v *visit) error {
	if err := listGuards(v); err != nil {
		return err
	}
	filter, err := v.filter()
	if err != nil {
		return err
	}
	groups, err := v.client.Groups(v.ctx, filter)
	if err != nil {
		return err
	}
	list := &letterList{}
	list.Total, _ = present.Seen(groups)
	for _, g := range groups {
		list.Groups = append(list.Groups, group{Group: g})
	}
	slices.SortStableFunc(list.Groups, func(a, b group) int { return b.Letters - a.Letters })
	for l, err := range v.client.List(v.ctx, filter, v.Get("after")) {
		if err != nil {
			return err
		}
		if len(list.Letters) == pageSize {
			list.More = list.Letters[pageSize-1].Cursor()
			break
		}
		list.Letters = append(list.Letters, l)
	}
	v.Data = list
	for i := 0; v.reveal && i < len(list.Groups); i++ {
		g := &list.Groups[i]
		content, err := v.client.Content(v.ctx, g.Guard, g.Sample, v.Get("why"))
		if g.Cause = content.Cause; err != nil && !errors.Is(err, deadletter.ErrNotFound) {
			return err
		}
	}
	list.Revealed = v.reveal
	return nil
}

type letterView struct {
	deadletter.Found
	History []deadletter.Entry
	Content *deadletter.Content
}

func showLetter(v *visit) error {
	found, err := v.client.Find(v.ctx, v.Get("guard"), v.Get("id"))
	if err != nil {
		return err
	}
	l := &letterView{Found: found}
	if v.Data = l; v.reveal {
		content, err := v.client.Content(v.ctx, l.Guard, l.ID, v.Get("why"))
		if err != nil {
			return err
		}
		l.Content = &content
	}
	for entry, err := range v.client.History(v.ctx, l.Guard, l.RejectedAt) {
		if err != nil {
			return err
		}
		if slices.Contains(entry.Letters, l.ID) {
			l.History = append(l.History, entry)
		}
	}
	return nil
}

func showTrace(v *visit) error {
	if err := listGuards(v); err != nil || v.Get("id") == "" {
		return err
	}
	traces, err := v.client.Trace(v.ctx, deadletter.TraceQuery{ID: v.form.Get("id"), Guard: v.Get("guard"), Issuer: v.Get("issuer")})
	if err != nil {
		return err
	}
	var found struct{ Known, Unseen []deadletter.Trace }
	for _, t := range traces {
		if t.State == deadletter.StateUnseen {
			found.Unseen = append(found.Unseen, t)
		} else {
			found.Known = append(found.Known, t)
		}
	}
	v.Data = found
	return nil
}

// askAbout has the page ask about so many letters, which leave out those that come after until. The answer brings the
// filter's times back, since one such as 90m would by then mean a later one.
func (v *visit) askAbout(filter deadletter.Filter, letters int, until time.Time) {
	if v.form.Del("count"); letters > 0 {
		v.ask(letters)
		v.form.Set("seen", fmt.Sprint(until.UnixMicro(), filter.Since.UnixMicro(), filter.DatedBefore.UnixMicro()))
	}
}

// agreed returns the filter of the letters that the user was asked about, their number, and the reason.
func (v *visit) agreed() (filter deadletter.Filter, letters int, why string, err error) {
	if letters, why, err = v.answer(); err != nil {
		return filter, 0, "", err
	}
	var until, since, datedBefore int64
	if _, err := fmt.Sscan(v.Get("seen"), &until, &since, &datedBefore); err != nil || until <= 0 || letters == 0 {
		return filter, 0, "", errUnanswered
	}
	filter, err = v.filter()
	filter.Until, filter.Since, filter.DatedBefore = time.UnixMicro(until), time.UnixMicro(since), time.UnixMicro(datedBefore)
	return filter, letters, why, err
}

func showDiscard(v *visit) error {
	filter, err := v.filter()
	if err != nil {
		return err
	}
	groups, err := v.client.Groups(v.ctx, filter)
	if err == nil {
		v.Data = struct{ Groups []deadletter.Group }{groups}
		letters, until := present.Seen(groups)
		v.askAbout(filter, letters, until)
	}
	return err
}

func discard(v *visit) error {
	filter, letters, why, err := v.agreed()
	if err != nil {
		return err
	}
	// A letter that a replay has rejected anew keeps its time, and so can join a group that was counted without it.
	groups, err := v.client.Groups(v.ctx, filter)
	if now, _ := present.Seen(groups); err == nil && now > letters {
		err = errChanged
	}
	if err == nil {
		letters, err = v.client.Discard(v.ctx, filter, why)
	}
	v.next = link("letters", "guard", v.Get("guard"), "done", "discarded", "n", letters)
	return err
}
