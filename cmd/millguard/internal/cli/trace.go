package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
)

func newTrace() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace MESSAGE_ID",
		Short: "Show what each guard knows of a message; exit 1 if none knows it",
		Long: "MESSAGE_ID is the producer's: the signed ID, the UUID of an unsigned message, or what a guard's WithID names.\n" +
			"Put a space between the parts of one that has several, such as a CloudEvent's source and id.",
		Example: "  millguard trace order-7",
		Args:    oneArgument("message's ID"),
	}
	var q deadletter.TraceQuery
	defineStoreFlag(cmd)
	cmd.Flags().StringVar(&q.Guard, "guard", "", "only this guard")
	cmd.Flags().StringVar(&q.Issuer, "issuer", "", "an issuer to try beside those that workers say they trust")
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		q.ID = cmd.Flags().Arg(0)
		traces, err := client.Trace(cmd.Context(), q)
		if err != nil {
			return err
		}
		if len(traces) == 0 {
			cmd.PrintErrln(noGuard)
			return errFinding
		}
		if err := printRecords(cmd, traces, "GUARD,ISSUER,STATE,ATTEMPTS,MEANING", func(t deadletter.Trace) []any {
			return []any{t.Guard, t.Issuer, t.State, t.Attempts, present.Traced(t)}
		}); err != nil {
			return err
		}
		if !slices.ContainsFunc(traces, func(t deadletter.Trace) bool { return t.State != deadletter.StateUnseen }) {
			return errFinding
		}
		return printCopies(cmd, traces)
	})
}

func printCopies(cmd *cobra.Command, traces []deadletter.Trace) error {
	var rows [][]any
	for _, t := range traces {
		for _, h := range t.Held {
			rows = append(rows, []any{t.Guard, "held", h.ID, h.Since, "", h.Reason, h.Detail})
		}
		for _, l := range t.Letters {
			rows = append(rows, []any{t.Guard, "letter", l.ID, l.RejectedAt, present.Originator(l), l.Reason, l.Detail})
		}
	}
	if len(rows) == 0 || wantsJSON(cmd) {
		return nil
	}
	fmt.Fprintln(cmd.OutOrStdout())
	return printRecords(cmd, rows, "STORED IN,AS,ID,SINCE,ORIGINATOR,REASON,DETAIL", func(row []any) []any { return row })
}
