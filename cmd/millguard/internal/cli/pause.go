package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
)

// onStop gives pause or resume their flags.
func onStop(cmd *cobra.Command, run func(client *deadletter.Client, guard, why string) error) *cobra.Command {
	defineStoreFlag(cmd)
	defineActor(cmd)
	guard := cmd.Flags().String("guard", "", "the guard's `NAME` (required)")
	why := cmd.Flags().String("why", "", "why, for the history (required)")
	return onLetters(cmd, func() error {
		if *guard == "" {
			return errors.New("--guard is required; 'dlq status' lists the guards")
		}
		return requireWhy(*why)
	}, func(client *deadletter.Client) error { return run(client, *guard, *why) })
}

func newPause() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause",
		Short: "Stop a guard in all its workers, until it is resumed",
		Long: "Workers obey within two seconds, and running handlers finish. The pause is in the store, so it outlives restarts.\n" +
			"To pause a paused guard changes nothing.",
	}
	unknown := cmd.Flags().Bool("even-if-unknown", false, "pause a guard that has not made itself known to the store")
	return onStop(cmd, func(client *deadletter.Client, guard, why string) error {
		var opts []deadletter.PauseOption
		if *unknown {
			opts = append(opts, deadletter.EvenIfUnknown())
		}
		report, err := client.Pause(cmd.Context(), guard, why, opts...)
		if errors.Is(err, deadletter.ErrNotFound) {
			return fmt.Errorf("%w; if the name is right, pass --even-if-unknown", err)
		} else if err != nil {
			return err
		}
		defer warnOfWorkers(cmd, report)
		if report.Already {
			return printSummary(cmd, report, fmt.Sprintf("Nothing changed: %s is %s", guard, pausedText(report.Pause)))
		}
		return printSummary(cmd, report, fmt.Sprintf("Paused %s. Running handlers finish; 'millguard resume' ends the pause.", guard))
	})
}

func warnOfWorkers(cmd *cobra.Command, report deadletter.PauseReport) {
	if seen := report.OldWorkerSeen; !seen.IsZero() {
		cmd.PrintErrf("A worker with a millguard that knows no pause announced itself %s ago, at %s.\n"+
			"If it still runs it will NOT obey: stop it, or upgrade it.\n", present.Ago(seen), seen.UTC().Format(time.RFC3339))
	}
	if !report.StopsDeliveries {
		cmd.PrintErrln("The store knows of no subscriber that will end its subscription, so deliveries may go on:\n" +
			"  With Middleware alone, a message waits unacked, and the broker's lock time runs.\n" +
			"  A Runner or a Lambda hands each one back, and the broker's delivery count rises. Stop its polling, or\n" +
			"  disable its event source mapping.")
	}
}

// pausedText ends with the operator's own words.
func pausedText(p deadletter.Pause) string {
	return fmt.Sprintf("paused since %s (%s), by %s: %s", p.Since.UTC().Format(time.RFC3339), present.Ago(p.Since), p.Actor, p.Why)
}

func newResume() *cobra.Command {
	cmd := &cobra.Command{Use: "resume", Short: "End a guard's pause or, if it has none, close its circuit breaker"}
	return onStop(cmd, func(client *deadletter.Client, guard, why string) error {
		report, err := client.Resume(cmd.Context(), guard, why)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("Nothing changed: %s is not paused, and its circuit breaker is not open.", guard)
		switch {
		case report.Repaired:
			text = fmt.Sprintf("Resumed %s, by replacing a record of its stops that could not be read.", guard)
		case report.ClosedBreaker:
			text = fmt.Sprintf("Closed the circuit breaker of %s, which was not paused. It opens again if failures go on.", guard)
		case report.StillOpen:
			text = fmt.Sprintf("Ended the pause of %s, but its circuit breaker is open. A probe that succeeds closes it, and so does another resume.", guard)
		case !report.Ended.Since.IsZero():
			text = fmt.Sprintf("Resumed %s after %s.", guard, present.Ago(report.Ended.Since))
		}
		return printSummary(cmd, report, text)
	})
}
