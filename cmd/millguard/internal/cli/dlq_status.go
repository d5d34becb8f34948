package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
)

func newDLQStatus() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Count each guard's letters and held messages, and show its stops and missing workers; exit 1 if there are letters or a breaker is open"}
	guard := cmd.Flags().String("guard", "", "only this guard")
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		all, err := client.Status(cmd.Context(), *guard)
		if err != nil {
			return err
		}
		if len(all) == 0 {
			cmd.PrintErrln(noGuard)
			return nil
		}
		if err := printRecords(cmd, all, "GUARD,LETTERS,OLDEST,RELEASED,DROPPED,EXPIRED,HELD", func(s deadletter.Status) []any {
			return []any{s.Guard, s.Letters, present.Ago(s.Oldest), s.Released, s.Dropped, s.Expired, s.Held}
		}); err != nil {
			return err
		}
		if err := printDetails(cmd, client, all); err != nil {
			return err
		}
		if slices.ContainsFunc(all, func(s deadletter.Status) bool { return s.Letters > 0 || !s.Breaker.Opened.IsZero() }) {
			return errFinding
		}
		return nil
	})
}

// printDetails follows the table of a status with what the JSON has already, and with the blocks.
func printDetails(cmd *cobra.Command, client *deadletter.Client, all []deadletter.Status) error {
	if wantsJSON(cmd) {
		return nil
	}
	blocks, err := client.Blocks(cmd.Context())
	return errors.Join(printInboxes(cmd, all), printQuotas(cmd, all), printStops(cmd, all, blocks), err)
}

func printInboxes(cmd *cobra.Command, all []deadletter.Status) error {
	all = slices.DeleteFunc(slices.Clone(all), func(s deadletter.Status) bool { return s.Inbox == deadletter.Inbox{} })
	if len(all) == 0 {
		return nil
	}
	fmt.Fprintln(cmd.OutOrStdout())
	return printRecords(cmd, all, "INBOX OF,READY,BEHIND THEIR KEYS,WAITING,OLDEST,QUOTA", func(s deadletter.Status) []any {
		return []any{s.Guard, s.Inbox.Ready, s.Inbox.Behind, s.Inbox.Waiting, present.Ago(s.Inbox.Oldest), present.Spent(s.Quotas.Inbox)}
	})
}

func printStops(cmd *cobra.Command, all []deadletter.Status, blocks []deadletter.Block) error {
	var lines []string
	for _, s := range all {
		next := "the next in " + present.Roughly(time.Until(s.Breaker.NextProbe))
		if !s.Pause.Since.IsZero() {
			lines, next = append(lines, s.Guard+" is "+pausedText(s.Pause)), "and none in a pause"
		}
		if b := s.Breaker; !b.Opened.IsZero() {
			lines = append(lines, fmt.Sprintf("%s has had its circuit breaker open since %s (%s): %s so far, %s.",
				s.Guard, b.Opened.UTC().Format(time.RFC3339), present.Ago(b.Opened), present.Plural(b.Probes, "probe"), next))
		}
		if s.CatchingUp {
			lines = append(lines, s.Guard+" is catching up after a stop.")
		}
		for _, trouble := range present.WorkerTroubles(s.Workers) {
			lines = append(lines, s.Guard+" "+trouble+". See 'millguard workers'.")
		}
	}
	for _, b := range blocks {
		lines = append(lines, "Blocked: "+blockText(b))
	}
	if len(lines) == 0 {
		return nil
	}
	return printResult(cmd, nil, append([]string{""}, lines...)...)
}
