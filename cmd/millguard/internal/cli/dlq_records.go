package cli

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
)

func newDLQDataMap() *cobra.Command {
	cmd := &cobra.Command{Use: "datamap", Short: "List every place where guards keep message data"}
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		places, err := client.DataMap(cmd.Context())
		if err != nil {
			return err
		}
		defer cmd.PrintErrln("Not listed: guards that use another store or a poison topic, exports, and the store's backups.")
		return printRecords(cmd, places, "GUARD,PLACE,RETENTION,ENCRYPTED,ERASABLE BY,HOLDS", func(p deadletter.Place) []any {
			return []any{p.Guard, p.Kind, p.Retention, p.Encrypted, present.ErasableBy(p), p.Holds}
		})
	})
}

func newDLQHistory() *cobra.Command {
	cmd := &cobra.Command{Use: "history", Short: "Show who did what to which letters, guards and keys, and why"}
	guard := cmd.Flags().String("guard", "", "only this guard")
	since := cmd.Flags().String("since", "", "only since `TIME`: "+present.MomentForms)
	id := cmd.Flags().String("id", "", "only what concerns this letter")
	var after time.Time
	return onLetters(cmd, func() (err error) {
		if after, err = present.ParseMoment("--since", *since); err == nil && *id != "" {
			err = checkLetterID(*id)
		}
		return err
	}, func(client *deadletter.Client) error {
		// The table has a row for each command. JSON has every entry, with its letters.
		var rows present.Commands
		found, start := false, strings.ToLower(strings.TrimSpace(*id))
		wanted := func(id string) bool { return strings.HasPrefix(id, start) }
		for entry, err := range client.History(cmd.Context(), *guard, after) {
			switch {
			case err != nil:
				return err
			case *id != "" && !slices.ContainsFunc(slices.Concat(entry.Letters, entry.Held), wanted):
				continue
			case !wantsJSON(cmd):
				rows.Add(entry)
			default:
				if err := printRecord(cmd, entry); err != nil {
					return err
				}
			}
			found = true
		}
		if !found {
			cmd.PrintErrln("Nothing in the history matches.")
			return nil
		}
		return printRecords(cmd, rows.All, "TIME,GUARD,ACTOR,ACTION,WHAT,REFERENCE,WHY", func(r *present.Command) []any {
			return []any{r.At, r.Guard, r.Actor, r.Action, r.What(), r.Reference, r.Why}
		})
	})
}
