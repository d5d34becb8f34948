package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
)

func printQuotas(cmd *cobra.Command, all []deadletter.Status) error {
	fmt.Fprintln(cmd.OutOrStdout())
	table := newGrid(cmd, "QUOTAS OF,UNTRUSTED,TRUSTED,HELD,STORE")
	for _, s := range all {
		table.row(s.Guard, present.Spent(s.Quotas.Untrusted), present.Spent(s.Quotas.Trusted), present.Spent(s.Quotas.Held), present.Spent(s.Quotas.Store))
	}
	err := table.Flush()
	for _, s := range all {
		if blocked := s.Quotas.Blocked; blocked.Messages > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "%s has %s under a blocked or revoked key: %s.\n", s.Guard, present.Plural(blocked.Messages, "letter"), present.Spent(blocked))
		}
		if s.Quotas.Full {
			cmd.PrintErrf("%s has no room for more letters, so messages that it would reject wait unacked. Drain or discard some.\n", textsafe.Printable(s.Guard))
		}
	}
	return err
}
