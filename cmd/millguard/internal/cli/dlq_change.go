package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
)

func newDLQDiscard() *cobra.Command {
	cmd := &cobra.Command{Use: "discard", Short: "Delete letters, with a reason"}
	filter := defineFilter(cmd)
	why := cmd.Flags().String("why", "", "why, for the history (required)")
	all := cmd.Flags().Bool("all", false, "discard with no filter")
	defineYes(cmd)
	return onLetters(cmd, func() error {
		if filter.given() == *all {
			return errors.New("give either a filter, such as --reason or --id, or --all")
		}
		return errors.Join(requireWhy(*why), filter.parse())
	}, filter.resolved(func(client *deadletter.Client) error {
		groups, err := client.Groups(cmd.Context(), filter.Filter)
		if err != nil {
			return err
		}
		matching, until := present.Seen(groups)
		for _, g := range groups {
			cmd.PrintErrln(textsafe.Printable(fmt.Sprintf("%s  %s  %s  %s", g.Guard, g.Reason, g.Fingerprint, present.Plural(g.Letters, "letter"))))
		}
		if matching == 0 {
			cmd.PrintErrln(noMatch)
			return printCount(cmd, "Discarded", 0)
		}
		if err := confirm(cmd, "Delete %s for good?", present.Plural(matching, "letter")); err != nil {
			return err
		}
		// Letters that came while the operator was reading are not theirs to discard.
		filter.Until = until
		discarded, err := client.Discard(cmd.Context(), filter.Filter, *why)
		if err == nil && discarded < matching {
			cmd.PrintErrln("Letters that are in a release were left.")
		}
		return errors.Join(err, printCount(cmd, "Discarded", discarded))
	}))
}

func newDLQErase() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase",
		Short: "Erase everything about one person, and print a receipt",
		Long:  "Erase deletes whole letters, held messages and unpublished outputs. It exits 1 if something could not be searched.",
	}
	var erasure deadletter.Erasure
	flags := cmd.Flags()
	flags.StringVar(&erasure.Subject, "subject", "", "an originator, or a value of a guard's subject fields")
	flags.StringVar(&erasure.Text, "text", "", "also or instead, scan everything for this text, in any case")
	flags.StringVar(&erasure.Guard, "guard", "", "only in this guard")
	flags.StringVar(&erasure.Why, "why", "", "why, for the history; a ticket's number, say")
	flags.BoolVar(&erasure.DryRun, "dry-run", false, "count, and erase nothing")
	defineYes(cmd)
	cmd.MarkFlagsOneRequired("subject", "text")
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		if !erasure.DryRun && !saidYes(cmd) {
			trial := erasure
			trial.DryRun = true
			receipt, err := client.Erase(cmd.Context(), trial)
			if err != nil {
				return err
			}
			if receipt.Total() == 0 {
				receipt.DryRun = false
				return printReceipt(cmd, receipt)
			}
			if err := confirm(cmd, "Erase %s for good?", present.Plural(receipt.Total(), "stored message")); err != nil {
				return err
			}
		}
		receipt, err := client.Erase(cmd.Context(), erasure)
		if err != nil {
			if receipt.Total() > 0 {
				err = fmt.Errorf("%w; it had got through %s, so run it again", err, present.Plural(receipt.Total(), "stored message"))
			}
			return err
		}
		return printReceipt(cmd, receipt)
	})
}

func printReceipt(cmd *cobra.Command, receipt deadletter.Receipt) error {
	if receipt.Total() == 0 {
		cmd.PrintErrln("Nothing in the store matches.")
	}
	verb := "erased"
	if receipt.DryRun {
		verb = "would erase"
	}
	lines := []string{fmt.Sprintf("Erasure %s at %s by %s", receipt.Reference, receipt.At.Format(time.RFC3339), receipt.Actor)}
	for _, g := range receipt.Guards {
		lines = append(lines, fmt.Sprintf("  %s: %s %s, %s and the outputs of %s",
			g.Guard, verb, present.Plural(g.Letters, "letter"), present.Plural(g.Held, "held message"), present.Plural(g.Outputs, "message")))
		if g.Held > 0 {
			lines = append(lines, "    an erased message that had a place in a sequence leaves a gap; see 'dlq gaps'")
		}
		if g.Unparsed > 0 {
			lines = append(lines, fmt.Sprintf("    NOT SEARCHED: %s that could not be parsed; scan with --text", present.Plural(g.Unparsed, "letter")))
		}
		if g.Unreadable > 0 {
			lines = append(lines, fmt.Sprintf("    NOT SEARCHED: %s that could not be opened; pass --keys", present.Plural(g.Unreadable, "record")))
		}
	}
	lines = append(lines, "Data may remain in:")
	for _, place := range receipt.Remains {
		lines = append(lines, "  "+place)
	}
	if err := printSummary(cmd, receipt, lines...); err != nil || receipt.Complete() {
		return err
	}
	return errFinding
}

func newDLQKeygen() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen",
		Short: "Print a new key for encrypting stored messages",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			key := deadletter.GenerateKey()
			return printResult(cmd, map[string]string{"key": key}, key)
		},
	}
}

func newDLQReencrypt() *cobra.Command {
	cmd := &cobra.Command{Use: "reencrypt", Short: "Encrypt every letter and held message with the first key, so that older keys can go"}
	guard := cmd.Flags().String("guard", "", "only this guard (default: every guard that encrypts)")
	defineYes(cmd)
	return onLetters(cmd, func() error {
		if !cmd.Flags().Changed("keys") && os.Getenv(keysVar) == "" {
			return errors.New("give the new key, and after it the older ones, with --keys FILE or in $" + keysVar)
		}
		return nil
	}, func(client *deadletter.Client) error {
		if err := confirm(cmd, "Only consumers that have the first key will be able to replay these letters and run what is held. Go on?"); err != nil {
			return err
		}
		changed, err := client.Reencrypt(cmd.Context(), *guard)
		if err != nil && changed == 0 {
			return err
		}
		return errors.Join(err, printCount(cmd, "Reencrypted", changed))
	})
}
