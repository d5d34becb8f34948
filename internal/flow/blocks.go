package flow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
)

// blocksBoard is one for all of a store's guards, so that a block also binds one that has yet to start.
const blocksBoard = "blocks"

// Signer is an issuer, a key, or one issuer's key.
type Signer struct{ Issuer, KeyID string }

func (s Signer) name() string { return fmt.Sprintf("%q %q", s.Issuer, s.KeyID) }

// Block is the stored record of a signer whose messages must not run.
type Block struct {
	letter.Versioned
	Since time.Time `json:"since"`
	Actor string    `json:"actor,omitzero"`
	Why   string    `json:"why,omitzero"`
	// AllowDrains leaves released letters out of it.
	AllowDrains bool `json:"allow_drains,omitzero"`
}

// Blocks are those that are in force.
type Blocks map[Signer]Block

// ReadBlocks returns a store's blocks. One whose record cannot be read still blocks, since its name says whom.
func ReadBlocks(ctx context.Context, store backend.Boards) (Blocks, error) {
	records, err := store.Board(ctx, blocksBoard)
	blocks := Blocks{}
	for name, value := range records {
		var who Signer
		var block Block
		if letter.Decode(value, &block) != nil {
			block = Block{}
		}
		if _, err := fmt.Sscanf(name, "%q %q", &who.Issuer, &who.KeyID); err == nil {
			blocks[who] = block
		}
	}
	return blocks, err
}

// SetBlock stores a block, or for nil removes it.
func SetBlock(ctx context.Context, store backend.Boards, who Signer, block *Block) (err error) {
	var value []byte
	if block != nil {
		if value, err = letter.Encode(block); err != nil {
			return err
		}
	}
	return store.Post(ctx, blocksBoard, map[string][]byte{who.name(): value})
}

// Bar reports whether a block stops a message that an issuer signed with a key which has these IDs. drained says that it is
// a released letter.
func (b Blocks) Bar(issuer string, keyIDs []string, drained bool) bool {
	bars := func(issuer, keyID string) bool {
		block, blocked := b[Signer{letter.Clip(issuer), letter.Clip(keyID)}]
		return blocked && (!drained || !block.AllowDrains)
	}
	return bars(issuer, "") || slices.ContainsFunc(keyIDs, func(id string) bool { return bars("", id) || bars(issuer, id) })
}
