package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/roster"
	"github.com/millguard/millguard/verdict"
)

// Block keeps a signer's messages from running in any of the store's guards.
type Block struct {
	// Issuer alone is every key of that issuer, and KeyID alone that key under any issuer.
	Issuer string `json:"issuer,omitzero"`
	KeyID  string `json:"key_id,omitzero"`
	// AllowDrains lets an operator's drain run its letters, while whatever else comes stays blocked.
	AllowDrains bool   `json:"allow_drains,omitzero"`
	Why         string `json:"why,omitzero"`
	// Since and Actor are set by [Client.Block].
	Since time.Time `json:"since,omitzero"`
	Actor string    `json:"actor,omitzero"`
}

func (b Block) signer() (flow.Signer, error) {
	who := flow.Signer{Issuer: letter.Clip(strings.TrimSpace(b.Issuer)), KeyID: letter.Clip(strings.TrimSpace(b.KeyID))}
	if who == (flow.Signer{}) {
		return who, errors.New("name an issuer, a key's ID, or both")
	}
	return who, nil
}

// BlockEffect is what a block would do in one guard.
type BlockEffect struct {
	Guard string `json:"guard"`
	// Trusted says that a worker has said that it trusts the signer. If none has in any guard, a name may be misspelt.
	Trusted bool `json:"trusted"`
	// Held counts the signer's held messages, each of which becomes a letter when it is due.
	Held int `json:"held"`
	// Room is how many more of its messages from the broker are kept before they are dropped, or 0 if no worker has said.
	Room int `json:"room"`
	// Ignored, unless it is empty, says why the block may not hold there. It completes a sentence that starts with Guard.
	Ignored string `json:"ignored,omitzero"`
}

// PlanBlock is a block's dry run. It reads the head of every held message.
func (c *Client) PlanBlock(ctx context.Context, b Block) (effects []BlockEffect, err error) {
	who, err := b.signer()
	if err != nil {
		return nil, ours(err)
	}
	err = c.eachGuard(ctx, "", func(guard string) error {
		effect, err := c.effectOf(ctx, guard, flow.Blocks{who: {}})
		effects = append(effects, effect)
		return err
	})
	if err != nil {
		return nil, ours(err)
	}
	return effects, nil
}

func (c *Client) effectOf(ctx context.Context, guard string, block flow.Blocks) (BlockEffect, error) {
	effect := BlockEffect{Guard: guard}
	crew, err := c.crewOf(ctx, guard)
	if err != nil {
		return effect, err
	}
	for _, w := range crew.workers {
		for _, signers := range []map[string][]string{w.Keys, w.Amenders} {
			for name, ids := range signers {
				effect.Trusted = effect.Trusted || block.Bar(name, ids, false)
			}
		}
	}
	switch consumer := crew.facts.Consumer; {
	case !consumer.OldWorker(crew.now).IsZero():
		effect.Ignored = "has lately had a worker with a millguard that knows no block; stop it, or upgrade it"
	case slices.Contains(consumer.Observing, string(verdict.CheckToken)) ||
		slices.ContainsFunc(crew.live(), func(w roster.Worker) bool { return len(w.Keys) > 0 && !w.Enforced }):
		effect.Ignored = "only observes tokens, so it reports blocked messages and runs them; pause it"
	case consumer.Version > 0 && !slices.Contains(consumer.Checks, string(verdict.CheckToken)):
		effect.Ignored = "verifies no token, so it runs anyone's messages"
	}
	limits, errLimits := letter.ReadQuotas(ctx, c.store, guard)
	room, err := c.store.Room(ctx, guard)
	effect.Room = max(0, limits.BlockedLetters-room.Blocked.Letters)
	for _, shelf := range backend.HeldShelves(guard) {
		if err = cmp.Or(err, errLimits); err == nil {
			err = c.walkPresent(ctx, &backend.Range{Guard: shelf}, func(page []entry) error {
				for _, e := range page {
					issuer, keyID, err := c.signerOf(ctx, e)
					if err != nil {
						return err
					} else if e.Verified && block.Bar(issuer, []string{keyID}, false) {
						effect.Held++
					}
				}
				return nil
			})
		}
	}
	return effect, err
}

// Block has every worker on the store, within two seconds, make dead letters of a signer's messages, with the reason
// blocked. Running handlers finish. It lasts until [Client.Unblock], and binds amenders too. To block a signer again
// replaces the block, and keeps its Since. It returns the block that is in force, also if the history then fails.
func (c *Client) Block(ctx context.Context, b Block) (Block, error) {
	who, err := b.signer()
	if err = errors.Join(err, needWhy(b.Why)); err != nil {
		return Block{}, ours(err)
	}
	now, errNow := c.now(ctx)
	blocks, err := flow.ReadBlocks(ctx, c.store)
	stored := flow.Block{Since: cmp.Or(blocks[who].Since, now), Actor: c.whoami(), Why: letter.ClipTo(b.Why, maxWhy), AllowDrains: b.AllowDrains}
	if err = cmp.Or(errNow, err); err == nil {
		err = flow.SetBlock(ctx, c.store, who, &stored)
	}
	if err != nil {
		return Block{}, ours(err)
	}
	if err = c.noteBlock(ctx, Blocked, who, b.Why); err != nil {
		err = fmt.Errorf("the block is in force, but the history may lack it: %w", err)
	}
	return blockOf(who, stored), ours(err)
}

// Unblock ends the block of exactly b's Issuer and KeyID, after recording that, and b's Why, in the history. Its letters
// stay until they are drained. If there is no such block it returns [ErrNotFound].
func (c *Client) Unblock(ctx context.Context, b Block) error {
	who, err := b.signer()
	if err = errors.Join(err, needWhy(b.Why)); err != nil {
		return ours(err)
	}
	blocks, err := flow.ReadBlocks(ctx, c.store)
	if _, blocked := blocks[who]; err == nil && !blocked {
		err = fmt.Errorf("%w: there is no block of just that issuer and key", ErrNotFound)
	}
	if err == nil {
		err = c.noteBlock(ctx, Unblocked, who, b.Why)
	}
	if err == nil {
		err = flow.SetBlock(ctx, c.store, who, nil)
	}
	return ours(err)
}

func (c *Client) noteBlock(ctx context.Context, action Action, who flow.Signer, why string) error {
	entry := c.encode(note{Note: letter.Note{Action: string(action), Why: why, Reference: newReference()}, Issuer: who.Issuer, KeyID: who.KeyID})
	return c.eachGuard(ctx, "", func(guard string) error { return c.store.Note(ctx, guard, entry, nil) })
}

// Blocks returns those that are in force, oldest first.
func (c *Client) Blocks(ctx context.Context) (all []Block, err error) {
	blocks, err := flow.ReadBlocks(ctx, c.store)
	for who, b := range blocks {
		all = append(all, blockOf(who, b))
	}
	slices.SortFunc(all, func(a, b Block) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Issuer+a.KeyID, b.Issuer+b.KeyID))
	})
	return all, ours(err)
}

func blockOf(who flow.Signer, b flow.Block) Block {
	return Block{Issuer: who.Issuer, KeyID: who.KeyID, AllowDrains: b.AllowDrains, Why: b.Why, Since: b.Since, Actor: b.Actor}
}
