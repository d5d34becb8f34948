package console

import (
	"context"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
)

func (v *visit) drainConfig(filter deadletter.Filter) deadletter.DrainConfig {
	return deadletter.DrainConfig{Filter: filter, IncludeReplayed: v.Get("replayed") != "", InsecureIncludeOld: v.Get("old") != ""}
}

func showPlan(v *visit) error {
	if !v.form.Has("rate") {
		v.form.Set("rate", "10")
	}
	filter, err := v.filter()
	if err != nil {
		return err
	}
	cfg := v.drainConfig(filter)
	if v.Get("limit") != "" {
		if cfg.Limit, err = strconv.Atoi(v.Get("limit")); err != nil || cfg.Limit < 1 {
			return invalid("The most letters to release must be a whole number from 1, or empty for all.")
		}
	}
	plan, err := v.client.Plan(v.ctx, cfg)
	if err != nil {
		return err
	}
	sum := present.Sum(plan)
	v.Data = struct {
		Groups, Guards []deadletter.PlannedGroup
		Sum            deadletter.PlannedGroup
	}{plan, slices.CompactFunc(slices.Clone(plan), func(a, b deadletter.PlannedGroup) bool { return a.Guard == b.Guard }), sum}
	last, err := v.lastDrain()
	if err == nil {
		v.form.Set("after", last)
		v.askAbout(filter, sum.ToRelease, sum.Newest.Add(time.Microsecond))
	}
	return err
}

// lastDrain names the one that began last, so that an answer which is sent twice starts only one.
func (v *visit) lastDrain() (string, error) {
	drains, err := v.client.Drains(v.ctx)
	if len(drains) == 0 {
		return "", err
	}
	return drains[0].Reference, err
}

func startDrain(v *visit) error {
	filter, letters, why, err := v.agreed()
	if err != nil {
		return err
	}
	cfg, started, ended := v.drainConfig(filter), make(chan string, 1), make(chan error, 1)
	if cfg.Rate, err = strconv.ParseFloat(v.Get("rate"), 64); err != nil || !(cfg.Rate >= 0.001) || math.IsInf(cfg.Rate, 0) {
		return invalid("The rate must be a number of letters a second, such as 10 or 0.5.")
	}
	cfg.Limit, cfg.Why, cfg.Started = letters, why, func(reference string) { started <- reference }
	v.h.starting.Lock()
	defer v.h.starting.Unlock()
	if last, err := v.lastDrain(); err != nil {
		return err
	} else if last != v.Get("after") {
		return failure{http.StatusConflict, "A drain has begun since you were asked, so this one was not started. See Drains, and how things stand now."}
	}
	client := v.client
	if err := v.h.detach(func(ctx context.Context) {
		_, err := client.Drain(ctx, cfg)
		ended <- err
		close(started)
	}); err != nil {
		return err
	}
	reference, began := <-started
	if !began {
		return <-ended
	}
	v.next = link("progress", "drain", reference)
	return nil
}

func showDrains(v *visit) error {
	drains, err := v.client.Drains(v.ctx)
	if err == nil {
		v.Data = struct{ Drains []deadletter.DrainProgress }{drains}
	}
	return err
}

func showProgress(v *visit) error {
	drains, err := v.client.Drains(v.ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(drains, func(d deadletter.DrainProgress) bool { return d.Reference == v.Get("drain") })
	if at < 0 {
		return failure{http.StatusNotFound, "That drain is not among the last 20. The history has what it released."}
	}
	if v.Data = drains[at]; !drains[at].Over {
		v.ask(max(0, drains[at].Limit-drains[at].Released))
	}
	return nil
}

func stopDrain(v *visit) error {
	v.next = link("progress", "drain", v.Get("drain"))
	return v.client.StopDrain(v.ctx, v.Get("drain"), "")
}
