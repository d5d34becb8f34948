package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
)

func newDLQDrain() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Show what replaying letters would do; with --release, replay them",
		Long: "Without --release, drain is a dry run. With it, letters go back through their own guard, which waives the\n" +
			"freshness window and nothing else. It exits 1 unless every letter that it released is now done or ignored.",
	}
	var cfg deadletter.DrainConfig
	filter, flags := defineFilter(cmd), cmd.Flags()
	release := flags.Bool("release", false, "release the letters, and wait for what the consumers do")
	flags.StringVar(&cfg.Why, "why", "", "why, for the history; required with --release")
	flags.IntVar(&cfg.Limit, "limit", 0, "release at most this many letters (default: all)")
	flags.Float64Var(&cfg.Rate, "rate", 10, "letters a second")
	flags.IntVar(&cfg.MaxPending, "max-pending", 100, "the most letters that are released and not yet settled")
	flags.IntVar(&cfg.MaxFailures, "max-failures", 10, "stop when this many letters have been rejected again")
	flags.DurationVar(&cfg.Patience, "patience", time.Minute, "stop when no consumer takes a letter for this long")
	flags.BoolVar(&cfg.IncludeReplayed, "include-replayed", false, "take in letters that were replayed before")
	flags.BoolVar(&cfg.InsecureIncludeOld, "insecure-include-old", false, "take in letters too old for anything to tell whether they already ran")
	defineYes(cmd)
	return onLetters(cmd, func() error {
		if !(cfg.Rate > 0) || cfg.MaxPending < 1 || cfg.MaxFailures < 1 || cfg.Patience <= 0 || (flags.Changed("limit") && cfg.Limit < 1) {
			return errors.New("--limit, --rate, --max-pending, --max-failures and --patience must be positive")
		}
		if *release {
			return errors.Join(requireWhy(cfg.Why), filter.parse())
		}
		return filter.parse()
	}, filter.resolved(func(client *deadletter.Client) error {
		cfg.Filter = filter.Filter
		plan, err := client.Plan(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		total, err := printPlan(cmd, plan, cfg)
		if err != nil || total == 0 {
			return err
		}
		if !*release {
			cmd.PrintErrf("This was a dry run. To release %s, add --release and --why.\n", present.Plural(total, "letter"))
			return nil
		}
		if err := confirm(cmd, "Release %s at %g a second?", present.Plural(total, "letter"), cfg.Rate); err != nil {
			return err
		}
		// No more is released than the operator agreed to, and nothing that came while they were reading.
		cfg.Limit, cfg.Filter.Until = total, present.Sum(plan).Newest.Add(time.Microsecond)
		return drain(cmd, client, cfg)
	}))
}

// printPlan shows the dry run, and returns how many letters would be released.
func printPlan(cmd *cobra.Command, plan []deadletter.PlannedGroup, cfg deadletter.DrainConfig) (int, error) {
	if len(plan) == 0 {
		cmd.PrintErrln(noMatch)
		return 0, nil
	}
	err := printRecords(cmd, plan, "GUARD,REASON,FINGERPRINT,LETTERS,REJECTED,DATED,KNOWN DONE,MAY HAVE RUN,UNVERIFIED,TO RELEASE", func(g deadletter.PlannedGroup) []any {
		return []any{g.Guard, g.Reason, g.Fingerprint, g.Letters, present.Ago(g.Oldest), present.Ago(g.OldestMessage), g.KnownDone, g.MayHaveRun, g.Unverified, g.ToRelease}
	})
	sum := present.Sum(plan)
	for i, g := range plan {
		if i == 0 || plan[i-1].Guard != g.Guard {
			cmd.PrintErrln(g.Guard, present.ReplayAdvice(g))
			if g.Stopped != "" {
				cmd.PrintErrln(g.Guard, textsafe.Printable(g.Stopped)+".")
			}
		}
	}
	if sum.TooOld > 0 && !cfg.InsecureIncludeOld {
		cmd.PrintErrf("Left out: %s too old, or of unknown age, for the store to tell whether it, or a later message of its key, already ran. --insecure-include-old takes such letters in.\n", present.Plural(sum.TooOld, "letter"))
	}
	if sum.Replayed > 0 && !cfg.IncludeReplayed {
		cmd.PrintErrf("Left out: %s replayed before. --include-replayed takes such letters in.\n", present.Plural(sum.Replayed, "letter"))
	}
	if sum.WillFail > 0 {
		cmd.PrintErrf("%s will fail, since the signer is blocked, the key is revoked or trusted by no live worker, "+
			"or an old worker could take an amendment. Verified ones are left out.\n", present.Plural(sum.WillFail, "letter"))
	}
	if sum.Released > 0 {
		cmd.PrintErrf("Left out: %s in another release.\n", present.Plural(sum.Released, "letter"))
	}
	if sum.ToRelease == 0 {
		cmd.PrintErrln("There is nothing to release.")
		if release, _ := cmd.Flags().GetBool("release"); release && err == nil {
			err = errFinding
		}
	}
	return sum.ToRelease, err
}

func drain(cmd *cobra.Command, client *deadletter.Client, cfg deadletter.DrainConfig) error {
	bar := progressbar.NewOptions(cfg.Limit,
		progressbar.OptionSetWriter(cmd.ErrOrStderr()), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionSetDescription("settled"), progressbar.OptionShowCount(), progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	// The bar and the lines are best effort: a closed pipe must not end a drain without its releases being withdrawn.
	signal.Ignore(syscall.SIGPIPE)
	cfg.Progress = func(replay deadletter.Replay) {
		switch {
		case wantsJSON(cmd):
			_ = printRecord(cmd, replay)
		case replay.Fate != deadletter.Done && replay.Fate != deadletter.Duplicate:
			_ = bar.Clear()
			fmt.Fprintln(cmd.OutOrStdout(), strings.TrimSpace(textsafe.Printable(fmt.Sprintf("%s %s %s %s", replay.Letter, replay.Fate, replay.Reason, replay.Detail))))
		}
		_ = bar.Add(1)
	}
	report, err := client.Drain(cmd.Context(), cfg)
	_ = bar.Clear()
	if errors.Is(err, context.Canceled) {
		report.Stopped, err = "it was interrupted; run it again to go on", nil
	}
	lines := []string{fmt.Sprintf("Released %s: %s.", present.Plural(report.Released, "letter"), present.FatesOf(report))}
	if report.Stopped != "" && err == nil {
		lines = append(lines, "The drain stopped: "+report.Stopped)
	} else if missed := cfg.Limit - report.Released; missed > 0 && err == nil {
		lines = append(lines, fmt.Sprintf("Not released: %s that went to another drain, were gone, or are behind one of their key that did not run.", present.Plural(missed, "letter")))
	}
	if err = errors.Join(err, printSummary(cmd, report, lines...)); err != nil {
		return err
	}
	if report.Stopped != "" || report.Fates[deadletter.Done]+report.Fates[deadletter.Duplicate]+report.Fates[deadletter.Ignored] < report.Released {
		return errFinding
	}
	return nil
}

func newDLQDrains() *cobra.Command {
	cmd := &cobra.Command{Use: "drains", Short: "Show the drains that are running anywhere, and the last that have ended"}
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		drains, err := client.Drains(cmd.Context())
		if err == nil && len(drains) == 0 {
			cmd.PrintErrln("There has been no drain.")
		}
		if len(drains) == 0 {
			return err
		}
		return printRecords(cmd, drains, "REFERENCE,BEGAN,ACTOR,GUARD,OVER,RELEASED,FATES,STOPPED,WHY", func(p deadletter.DrainProgress) []any {
			return []any{p.Reference, p.Since, p.Actor, p.Guard, p.Over, p.Released, present.FatesOf(p.DrainReport), p.Stopped, p.Why}
		})
	})
}

func newDLQStop() *cobra.Command {
	cmd := &cobra.Command{Use: "stop REFERENCE", Short: "Stop a drain that 'dlq drains' shows", Args: oneArgument("drain's reference")}
	why := cmd.Flags().String("why", "", "why, for the history")
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		if err := client.StopDrain(cmd.Context(), cmd.Flags().Arg(0), *why); err != nil {
			return err
		}
		return printSummary(cmd, map[string]string{"stopping": cmd.Flags().Arg(0)}, "The drain is stopping. Letters that a consumer has taken finish.")
	})
}
