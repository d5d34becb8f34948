package console

import (
	"slices"
	"strings"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
)

// erase counts first, and erases when the user has answered. The person is named only in the body of a request, never in a URL.
func erase(v *visit) error {
	e := deadletter.Erasure{Subject: v.Get("subject"), Text: v.Get("text"), Guard: v.Get("guard"), DryRun: v.Get("step") != "erase"}
	var err error
	if e.DryRun {
		v.form.Del("count")
		e.Why, err = v.why()
	} else {
		_, e.Why, err = v.answer()
	}
	if e.Text != "" && !v.MaySee() {
		return v.need(SeeContents)
	} else if err != nil || v.Get("step") == "edit" {
		return err
	}
	receipt, err := v.client.Erase(v.ctx, e)
	if err != nil {
		return err
	}
	if v.Data = receipt; e.DryRun {
		v.ask(receipt.Total())
	} else {
		clear(v.form)
	}
	return nil
}

func showHistory(v *visit) error {
	if !v.form.Has("since") {
		v.form.Set("since", "7d")
	}
	if err := listGuards(v); err != nil {
		return err
	}
	since, err := present.ParseMoment("The field since", v.Get("since"))
	if err != nil {
		return invalid("%v.", err)
	}
	var rows present.Commands
	start := strings.ToLower(v.Get("id"))
	wanted := func(id string) bool { return strings.HasPrefix(id, start) }
	for entry, err := range v.client.History(v.ctx, v.Get("guard"), since) {
		if err != nil {
			return err
		}
		if start == "" || slices.ContainsFunc(slices.Concat(entry.Letters, entry.Held), wanted) {
			rows.Add(entry)
		}
	}
	slices.SortStableFunc(rows.All, func(a, b *present.Command) int { return b.At.Compare(a.At) })
	v.Data = struct {
		Rows  []*present.Command
		Total int
	}{rows.All[:min(len(rows.All), maxRows)], len(rows.All)}
	return nil
}

func showDataMap(v *visit) error {
	places, err := v.client.DataMap(v.ctx)
	if err == nil {
		v.Data = struct{ Places []deadletter.Place }{places}
	}
	return err
}
