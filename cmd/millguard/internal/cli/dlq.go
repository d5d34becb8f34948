package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/letter"
)

const keysVar = "MILLGUARD_DLQ_KEYS"

func newDLQ() *cobra.Command {
	dlq := &cobra.Command{
		Use:   "dlq",
		Short: "Count, inspect, replay, amend, discard and erase dead letters; show and skip gaps",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return fmt.Errorf("name a command; see '%s --help'", cmd.CommandPath())
		},
	}
	defineStoreFlag(dlq)
	defineKeys(dlq)
	defineActor(dlq)
	dlq.AddCommand(
		newDLQStatus(), newDLQList(), newDLQShow(), newDLQDrain(), newDLQDrains(), newDLQStop(), newDLQAmend(), newDLQDiscard(),
		newDLQErase(), newDLQGaps(), newDLQSkip(),
		newDLQExport(), newDLQImport(), newDLQDataMap(), newDLQHistory(), newDLQKeygen(), newDLQReencrypt(),
	)
	return dlq
}

func defineKeys(cmd *cobra.Command) {
	cmd.PersistentFlags().String("keys", "", "`FILE` of the keys that encrypt the letters (default: the keys in $"+keysVar+")")
}

func defineActor(cmd *cobra.Command) {
	cmd.PersistentFlags().String("actor", "", "the `NAME` that the history records (default: user@host)")
}

// onLetters makes cmd run with a client for the store. check, if not nil, comes before the store is touched.
func onLetters(cmd *cobra.Command, check func() error, run func(*deadletter.Client) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("%s takes no argument, only flags; see '%s --help'", cmd.Name(), cmd.CommandPath())
			}
			return nil
		}
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := refuseEmptyFlags(cmd); err != nil {
			return err
		}
		opts, err := clientOptions(cmd)
		if err == nil && check != nil {
			err = check()
		}
		if err != nil {
			return err
		}
		store, closeStore, err := openStore(cmd)
		if err != nil {
			return err
		}
		defer closeStore()
		client, err := deadletter.NewClient(store, opts...)
		if err != nil {
			return err
		}
		if err = run(client); errors.Is(err, deadletter.ErrNoKey) {
			return fmt.Errorf("%w; pass --keys FILE, with the older keys too", err)
		}
		return err
	}
	return cmd
}

// refuseEmptyFlags keeps an unset shell variable from widening a command to every letter, or turning it to another store.
func refuseEmptyFlags(cmd *cobra.Command) error {
	var faults []error
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if strings.Trim(flag.Value.String(), "[] \t") == "" {
			faults = append(faults, fmt.Errorf("--%s is empty", flag.Name))
		}
	})
	return errors.Join(faults...)
}

func checkLetterID(id string) error {
	if !letter.StartsID(strings.ToLower(strings.TrimSpace(id))) {
		return fmt.Errorf("%q is not a letter's ID, which is 32 hex digits as 'dlq list' shows, or the first 8 or more; 'trace' takes a message's ID", id)
	}
	return nil
}

func clientOptions(cmd *cobra.Command) ([]deadletter.Option, error) {
	var opts []deadletter.Option
	if actor, _ := cmd.Flags().GetString("actor"); cmd.Flags().Changed("actor") {
		opts = append(opts, deadletter.WithActor(actor))
	}
	keys, err := letterKeys(cmd)
	if keys != nil {
		opts = append(opts, deadletter.WithKeys(keys))
	}
	return opts, err
}

// letterKeys returns nil if there are none.
func letterKeys(cmd *cobra.Command) (*deadletter.Keys, error) {
	if cmd.Flags().Lookup("keys") == nil {
		return nil, nil
	}
	source, text := "$"+keysVar, []byte(os.Getenv(keysVar))
	if file, _ := cmd.Flags().GetString("keys"); file != "" {
		var err error
		if text, err = readLimited(cmd, file, 1<<20); err != nil {
			return nil, err
		}
		source = file
	} else if len(text) == 0 {
		return nil, nil
	}
	keys, err := deadletter.ParseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return keys, nil
}

func defineYes(cmd *cobra.Command) { cmd.Flags().Bool("yes", false, "do not ask first") }

func saidYes(cmd *cobra.Command) bool {
	yes, _ := cmd.Flags().GetBool("yes")
	return yes
}

// confirm asks before something that cannot be undone, unless --yes was given.
func confirm(cmd *cobra.Command, format string, args ...any) error {
	if saidYes(cmd) {
		return nil
	}
	cmd.PrintErrf(format+" [y/N] ", args...)
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // No answer is a no.
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	cmd.PrintErrln()
	return errors.New("not confirmed, so nothing was changed; --yes skips the question")
}

func requireWhy(why string) error {
	if strings.TrimSpace(why) == "" {
		return errors.New("--why is required: it goes into the history")
	}
	return nil
}

const (
	noMatch = "No letter matches."
	noGuard = "No guard has registered in this store. If one should have, check the URL and its prefix."
)
