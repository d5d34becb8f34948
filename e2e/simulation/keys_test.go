package simulation_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/rig"
)

// amendersKey is none that the producer comes to have.
const amendersKey = 1000

func (w *world) blockKey(d dice) {
	b := deadletter.Block{KeyID: fmt.Sprint("key-", w.producer.signingKey), AllowDrains: d.percent(30), Why: why}
	w.operate(time.Minute, func(ctx context.Context, client *deadletter.Client) { _, _ = client.Block(ctx, b) })
	w.after(d.around(time.Second, time.Minute, 3*time.Hour), func() {
		w.operate(time.Minute, func(ctx context.Context, client *deadletter.Client) { _ = client.Unblock(ctx, b) })
	})
}

// readBlocks records those that have begun, changed or ended since it was last called.
func (w *world) readBlocks() {
	now := rig.Must(flow.ReadBlocks(context.Background(), w.store.Backend))
	for _, b := range w.blocks {
		who := flow.Signer{KeyID: fmt.Sprint("key-", b.key)}
		if stored, there := now[who]; b.to.happened() {
			continue
		} else if there && stored.AllowDrains == b.allowsDrains {
			delete(now, who)
		} else {
			b.to = w.note(nil, "the block of key %d ends", b.key)
		}
	}
	for who, stored := range now {
		b := &block{allowsDrains: stored.AllowDrains}
		rig.Must(fmt.Sscanf(who.KeyID, "key-%d", &b.key))
		b.from, w.blocks = w.note(nil, "key %d is blocked; drains allowed: %t", b.key, b.allowsDrains), append(w.blocks, b)
	}
	w.stir(0)
}

func (c *connection) Board(ctx context.Context, board string) (map[string][]byte, error) {
	if board != "blocks" {
		return c.Backend.Board(ctx, board)
	}
	return ask(ctx, c, "Board", func() (map[string][]byte, error) { return c.Backend.Board(ctx, board) })
}

// Post has a worker check in only once an hour, so that weeks of it cost little.
func (c *connection) Post(ctx context.Context, board string, records map[string][]byte) error {
	if _, hurried := ctx.Deadline(); strings.HasPrefix(board, "workers/") && !hurried {
		defer sleep(ctx, time.Hour)
	}
	if board != "blocks" {
		return c.Backend.Post(ctx, board, records)
	}
	return tell(ctx, c, "Post", func() error {
		defer c.w.readBlocks()
		return c.Backend.Post(ctx, board, records)
	})
}

type amendingKey struct{}

// amend gives one letter a valid payload, which is the same action to the model.
func (w *world) amend(d dice) {
	w.operate(d.around(2*time.Second, 10*time.Minute, 10*time.Minute), func(ctx context.Context, client *deadletter.Client) {
		var letters []deadletter.Letter
		for l, err := range client.List(ctx, deadletter.Filter{}, "") {
			if err == nil && l.Verified {
				letters = append(letters, l)
			}
		}
		if len(letters) == 0 {
			return
		}
		l := recent(d, letters)
		content, err := client.Content(ctx, guardName, l.ID, why)
		var body payload
		if err != nil || json.Unmarshal(content.Message.Payload, &body) != nil {
			return
		}
		body.Amount, body.Amended = 1, true
		_, _ = client.Amend(context.WithValue(ctx, amendingKey{}, true), deadletter.Amendment{
			Guard: guardName, Letter: l.ID, Payload: rig.Must(json.Marshal(body)), Why: why, InsecureMayHaveRun: d.percent(60),
			Signer: rig.Must(authz.NewSigner("operator", rig.Must(authz.ParseSigningKey([]byte(jwk(amendersKey)))))),
		})
	})
}
