package console

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/millguard/millguard/deadletter"
)

// maxRows bounds the tables that have no pages.
const maxRows = 500

func showGaps(v *visit) error {
	gaps, err := v.client.Gaps(v.ctx, v.Get("guard"))
	if err == nil {
		v.Data = struct {
			Gaps  []deadletter.Gap
			Total int
		}{gaps[:min(len(gaps), maxRows)], len(gaps)}
	}
	return err
}

func (v *visit) gap() (deadletter.Gap, error) {
	gaps, err := v.client.Gaps(v.ctx, "")
	if err != nil {
		return deadletter.Gap{}, err
	}
	at := slices.IndexFunc(gaps, func(g deadletter.Gap) bool {
		return g.Key == v.Get("key") && strconv.FormatInt(g.Next, 10) == v.Get("next")
	})
	if at < 0 {
		return deadletter.Gap{}, failure{http.StatusNotFound, "The key does not wait for that number any more, so there is nothing to skip."}
	}
	return gaps[at], nil
}

func showSkip(v *visit) error {
	g, err := v.gap()
	if err == nil {
		v.Data = g
		v.ask(int(g.Through - g.Next + 1))
	}
	return err
}

func skip(v *visit) error {
	numbers, why, err := v.answer()
	if err != nil {
		return err
	}
	g, err := v.gap()
	if err != nil {
		return err
	} else if g.Through-g.Next+1 != int64(numbers) {
		return errChanged
	}
	v.next = link("gaps", "done", "skipped")
	return v.client.Skip(v.ctx, g, why)
}
