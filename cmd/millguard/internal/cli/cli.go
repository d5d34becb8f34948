// Package cli is the millguard command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/internal/textsafe"
)

// errFinding ends a command with status 1, after it has printed a rejection or a finding. Every other error is
// printed, and ends it with status 2.
var errFinding = errors.New("a rejection or a finding")

// Main runs the command line of this process and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A command that is blocked on its input does not see the context; a second signal ends it.
	context.AfterFunc(ctx, stop)

	switch err := newRoot().ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errFinding):
		return 1
	default:
		fmt.Fprintln(os.Stderr, "millguard:", textsafe.PrintableLines(err.Error()))
		return 2
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "millguard",
		Short: "Give a queue consumer the checks of an API endpoint",
		Long: "Results go to standard output, progress and errors to standard error.\n" +
			"Exit status: 0 fine; 1 a rejection or a finding; 2 wrong usage or configuration.",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().Bool("json", false, "print results as JSON, one value a line")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newAudit(), newBlock(), newBlocks(), newCheck(), newConsole(), newDLQ(), newKeys(), newPause(), newResume(), newSchema(), newSign(),
		newTrace(), newUnblock(), newVerify(), newWorkers(),
	)
	defineVersion(root)
	defineCompletion(root)
	return root
}
