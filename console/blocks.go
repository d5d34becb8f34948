package console

import (
	"net/http"
	"slices"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/verdict"
)

func showBlocks(v *visit) error {
	blocks, err := v.client.Blocks(v.ctx)
	if err != nil {
		return err
	}
	rosters, err := v.client.Workers(v.ctx, "")
	if err != nil {
		return err
	}
	trusted := map[string][]string{}
	for _, r := range rosters {
		for _, w := range r.Workers[:r.Live] {
			for issuer, ids := range w.Keys {
				trusted[issuer] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(trusted[issuer], ids))))
			}
		}
	}
	v.Data = struct {
		Blocks  []deadletter.Block
		Trusted map[string][]string
	}{blocks, trusted}
	return nil
}

func (v *visit) block() deadletter.Block {
	return deadletter.Block{Issuer: v.Get("issuer"), KeyID: v.Get("key-id"), AllowDrains: v.Get("allow-drains") != "", Why: v.Get("why")}
}

func showBlock(v *visit) error {
	if v.Get("drains") != "" && v.Get("count") == "" { // A link's wish only fills the box in, so that the user can clear it.
		v.form.Set("allow-drains", "on")
	}
	if v.Get("issuer")+v.Get("key-id") == "" {
		return nil
	}
	effects, err := v.client.PlanBlock(v.ctx, v.block())
	if err != nil {
		return err
	}
	held := 0
	for _, e := range effects {
		held += e.Held
	}
	v.ask(held)
	v.Data = struct {
		Effects []deadletter.BlockEffect
		Trusted bool
	}{effects, slices.ContainsFunc(effects, func(e deadletter.BlockEffect) bool { return e.Trusted })}
	return nil
}

func block(v *visit) error {
	_, _, err := v.answer()
	if err == nil {
		_, err = v.client.Block(v.ctx, v.block())
	}
	v.next = link("blocks", "done", "blocked")
	return err
}

func showUnblock(v *visit) error {
	b := v.block()
	blocks, err := v.client.Blocks(v.ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(blocks, func(other deadletter.Block) bool { return other.Issuer == b.Issuer && other.KeyID == b.KeyID })
	if at < 0 {
		return failure{http.StatusNotFound, "There is no such block. The history tells who ended it."}
	}
	groups, err := v.client.Groups(v.ctx, deadletter.Filter{Reason: verdict.Blocked, Issuer: b.Issuer, KeyID: b.KeyID})
	if err == nil {
		letters, _ := present.Seen(groups)
		v.Data = blocks[at]
		v.ask(letters)
	}
	return err
}

func unblock(v *visit) error {
	_, _, err := v.answer()
	if err == nil {
		err = v.client.Unblock(v.ctx, v.block())
	}
	v.next = link("blocks", "done", "unblocked")
	return err
}
