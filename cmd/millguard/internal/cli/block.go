package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
)

// defineBlock gives block or unblock their flags.
func defineBlock(cmd *cobra.Command) *deadletter.Block {
	b := new(deadletter.Block)
	defineStoreFlag(cmd)
	defineActor(cmd)
	defineYes(cmd)
	cmd.Flags().StringVar(&b.Issuer, "issuer", "", "the issuer's `NAME`; alone, all its keys")
	cmd.Flags().StringVar(&b.KeyID, "key-id", "", "the key's `ID`, as logs, letters and 'keys list' show it")
	cmd.Flags().StringVar(&b.Why, "why", "", "why, for the history (required)")
	cmd.MarkFlagsOneRequired("issuer", "key-id")
	return b
}

func newBlock() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "block",
		Short: "Make dead letters of an issuer's or a key's messages, in every guard on the store",
		Long: "Workers obey within two seconds, and running handlers finish. It says first what will happen, and asks.\n" +
			"To block again replaces the block, which is how --allow-drains is added.",
		Example: "  millguard block --issuer checkout --key-id KID --why \"the key was in a public image\"",
	}
	b := defineBlock(cmd)
	cmd.Flags().BoolVar(&b.AllowDrains, "allow-drains", false, "let a drain run its letters, and block whatever else comes")
	return onLetters(cmd, func() error { return requireWhy(b.Why) }, func(client *deadletter.Client) error {
		effects, err := client.PlanBlock(cmd.Context(), *b)
		if err != nil {
			return err
		}
		signer := present.Signer(b.Issuer, b.KeyID)
		cmd.PrintErrln(textsafe.Printable("Messages signed by " + signer + " will become dead letters, the rightful ones too, and can be drained later."))
		for _, e := range effects {
			if e.Ignored != "" {
				cmd.PrintErrf("  %s will NOT obey: it %s.\n", e.Guard, e.Ignored)
			} else if e.Trusted || e.Held > 0 {
				cmd.PrintErrf("  %s: %s now, and what is in its broker. Past %d more letters, they are dropped.\n", e.Guard, present.Plural(e.Held, "held message"), e.Room)
			}
		}
		if !slices.ContainsFunc(effects, func(e deadletter.BlockEffect) bool { return e.Trusted }) {
			cmd.PrintErrln("No worker has said that it trusts this signer. Check the spelling; 'millguard workers --json' lists their keys.")
		}
		if err := confirm(cmd, "Block %s?", textsafe.Printable(signer)); err != nil {
			return err
		}
		block, err := client.Block(cmd.Context(), *b)
		if err != nil {
			return err
		}
		return printSummary(cmd, struct {
			deadletter.Block
			Effects []deadletter.BlockEffect `json:"effects"`
		}{block, effects}, "Blocked "+blockText(block))
	})
}

// blockText ends with the operator's own words.
func blockText(b deadletter.Block) string {
	but := ""
	if b.AllowDrains {
		but = ", but for drains,"
	}
	return fmt.Sprintf("%s%s since %s, by %s: %s", present.Signer(b.Issuer, b.KeyID), but, b.Since.UTC().Format(time.RFC3339), b.Actor, b.Why)
}

func newUnblock() *cobra.Command {
	cmd := &cobra.Command{Use: "unblock", Short: "End a block; its letters stay until they are drained"}
	b := defineBlock(cmd)
	return onLetters(cmd, func() error { return requireWhy(b.Why) }, func(client *deadletter.Client) error {
		signer := present.Signer(b.Issuer, b.KeyID)
		cmd.PrintErrln("Whoever has the key can use it again, unless it is revoked. 'block --allow-drains' lets only letters run.")
		if err := confirm(cmd, "Unblock %s?", textsafe.Printable(signer)); err != nil {
			return err
		}
		if err := client.Unblock(cmd.Context(), *b); errors.Is(err, deadletter.ErrNotFound) {
			return fmt.Errorf("%w; 'millguard blocks' lists them", err)
		} else if err != nil {
			return err
		}
		return printSummary(cmd, b, "Unblocked "+signer+".")
	})
}

func newBlocks() *cobra.Command {
	cmd := &cobra.Command{Use: "blocks", Short: "List the issuers and keys that are blocked"}
	defineStoreFlag(cmd)
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		blocks, err := client.Blocks(cmd.Context())
		if err == nil && len(blocks) == 0 {
			cmd.PrintErrln("Nothing is blocked.")
		}
		if len(blocks) == 0 {
			return err
		}
		return printRecords(cmd, blocks, "ISSUER,KEY,SINCE,ALLOWS DRAINS,ACTOR,WHY", func(b deadletter.Block) []any {
			return []any{b.Issuer, b.KeyID, b.Since, b.AllowDrains, b.Actor, b.Why}
		})
	})
}
