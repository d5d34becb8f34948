package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
)

func newWorkers() *cobra.Command {
	cmd := &cobra.Command{Use: "workers", Short: "Show each guard's workers and the last day's outcomes; exit 1 if none is live or their settings differ"}
	defineStoreFlag(cmd)
	guard := cmd.Flags().String("guard", "", "only this guard")
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		all, err := client.Workers(cmd.Context(), *guard)
		if err != nil {
			return err
		}
		if len(all) == 0 {
			cmd.PrintErrln(noGuard)
			return errFinding
		}
		if err := printRecords(cmd, all, "GUARD,LIVE WORKERS,DONE IN 24H,DUPLICATE,IGNORED,HELD,RETRY,REJECTED", func(r deadletter.Roster) []any {
			row, totals := []any{r.Guard, r.Live}, present.Totals(r.Day)
			for _, outcome := range present.Outcomes {
				row = append(row, totals[outcome])
			}
			return row
		}); err != nil {
			return err
		}
		if !wantsJSON(cmd) {
			err = printWorkers(cmd, all)
		}
		if err == nil && slices.ContainsFunc(all, func(r deadletter.Roster) bool { return len(present.WorkerTroubles(r.Presence)) > 0 }) {
			return errFinding
		}
		return err
	})
}

func printWorkers(cmd *cobra.Command, all []deadletter.Roster) (err error) {
	var workers, settings [][]any
	var lines []string
	for _, r := range all {
		for _, w := range r.Workers {
			workers = append(workers, []any{r.Guard, w.Host, w.PID, present.WorkerState(w), w.Since, present.Ago(w.Seen), w.Program, w.Version})
		}
		for _, name := range r.Differing {
			for _, w := range r.Workers[:r.Live] {
				settings = append(settings, []any{r.Guard, name, w.Host, w.PID, present.Setting(w, name)})
			}
		}
		for _, trouble := range present.WorkerTroubles(r.Presence) {
			lines = append(lines, r.Guard+" "+trouble+".")
		}
		if r.LastSeen.IsZero() {
			lines = append(lines, r.Guard+" has never had a worker that checks in. One with Middleware alone does not.")
		}
	}
	table := func(rows [][]any, header string) {
		if len(rows) > 0 {
			fmt.Fprintln(cmd.OutOrStdout())
			err = errors.Join(err, printRecords(cmd, rows, header, func(row []any) []any { return row }))
		}
	}
	table(workers, "WORKER OF,HOST,PID,STATE,SINCE,SEEN,PROGRAM,MILLGUARD")
	table(settings, "DIFFERS IN,SETTING,HOST,PID,VALUE")
	if len(lines) > 0 {
		err = errors.Join(err, printResult(cmd, nil, append([]string{""}, lines...)...))
	}
	return err
}
