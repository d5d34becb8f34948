package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
	"github.com/millguard/millguard/sqs"
)

func newDLQExport() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "Write letters, with their contents, as JSON Lines"}
	filter := defineFilter(cmd)
	why := cmd.Flags().String("why", "", "why, for the history")
	output := cmd.Flags().String("output", "", "write to this new `FILE`, readable only by you (default: standard output)")
	return onLetters(cmd, filter.parse, filter.resolved(func(client *deadletter.Client) error {
		out, finish := cmd.OutOrStdout(), func(bool) error { return nil }
		if *output != "" {
			file, err := os.OpenFile(*output, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			out, finish = file, func(keep bool) error {
				if keep {
					return errors.Join(file.Sync(), file.Close())
				}
				return errors.Join(file.Close(), os.Remove(*output))
			}
		}
		buffered := bufio.NewWriter(out)
		written, err := client.Export(cmd.Context(), buffered, filter.Filter, *why)
		// Part of an export must not pass for the whole.
		err = errors.Join(err, buffered.Flush())
		if err = errors.Join(err, finish(err == nil && written > 0)); err != nil {
			return err
		}
		if written == 0 {
			cmd.PrintErrln(noMatch)
		} else {
			cmd.PrintErrf("Exported %s. Retention and erasure do not reach the export.\n", present.Plural(written, "letter"))
		}
		return nil
	}))
}

func newDLQImport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Bring an export or an SQS dead-letter queue under a guard's rules",
		Long:  "--sqs takes its credentials and region from the usual AWS settings, and deletes each message once it is stored.",
	}
	var cfg deadletter.ImportConfig
	flags := cmd.Flags()
	file := flags.String("file", "", "an export's `FILE`, or - for standard input")
	queue := flags.String("sqs", "", "the name or URL of an SQS `QUEUE`")
	unwrap := flags.Bool("unwrap-sns", false, "with --sqs: the messages are in SNS envelopes")
	flags.StringVar(&cfg.Guard, "guard", "", "the guard whose letters they become; required with --sqs")
	flags.StringVar(&cfg.Why, "why", "", "why, for the history")
	flags.IntVar(&cfg.Limit, "limit", 0, "take at most this many (default: all)")
	flags.DurationVar(&cfg.Idle, "idle", 10*time.Second, "with --sqs: stop when the queue has been silent this long")
	defineYes(cmd)
	cmd.MarkFlagsOneRequired("file", "sqs")
	for _, queueOnly := range []string{"sqs", "unwrap-sns", "idle"} {
		cmd.MarkFlagsMutuallyExclusive("file", queueOnly)
	}
	return onLetters(cmd, func() error {
		switch {
		case *queue != "" && cfg.Guard == "":
			return errors.New("--sqs needs --guard")
		case cfg.Idle <= 0 || (flags.Changed("limit") && cfg.Limit < 1):
			return errors.New("--idle and --limit must be positive")
		}
		return nil
	}, func(client *deadletter.Client) error {
		var taken int
		var err error
		if *queue != "" {
			taken, err = importQueue(cmd, client, *queue, *unwrap, cfg)
		} else if taken, err = importFile(cmd, client, *file, cfg); err != nil {
			err = fmt.Errorf("%s: %w", *file, err)
		}
		if err != nil && taken == 0 {
			return err
		}
		return errors.Join(err, printCount(cmd, "Imported", taken))
	})
}

// importFile checks the whole of a file before it stores any of it. A pipe can be read only once.
func importFile(cmd *cobra.Command, client *deadletter.Client, name string, cfg deadletter.ImportConfig) (int, error) {
	if name == "-" {
		return client.Import(cmd.Context(), cmd.InOrStdin(), cfg)
	}
	file, err := os.Open(name)
	if err != nil {
		return 0, causeOf(err)
	}
	defer file.Close()
	if _, err := file.Seek(0, io.SeekStart); err == nil {
		trial := cfg
		trial.DryRun = true
		if found, err := client.Import(cmd.Context(), file, trial); err != nil {
			return 0, err
		} else if found == 0 {
			return 0, errors.New("there is no letter in it")
		}
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return 0, err
		}
	}
	return client.Import(cmd.Context(), file, cfg)
}

func importQueue(cmd *cobra.Command, client *deadletter.Client, queue string, unwrap bool, cfg deadletter.ImportConfig) (int, error) {
	if _, err := client.Status(cmd.Context(), cfg.Guard); err != nil {
		return 0, err
	}
	if err := confirm(cmd, "Move the messages of %s into the store, deleting them from the queue?", textsafe.Printable(queue)); err != nil {
		return 0, err
	}
	awsConfig, err := config.LoadDefaultConfig(cmd.Context())
	if err != nil {
		return 0, err
	}
	// The adapter retries a failed call for ever, and a silent queue would then pass for an empty one.
	var failure atomic.Pointer[error]
	sub, err := sqs.NewSubscriber(sqs.SubscriberConfig{
		Client: awssqs.NewFromConfig(awsConfig), UnwrapSNS: unwrap, WaitTime: time.Second, MaxInFlight: 20,
		Logger: slog.New(slog.DiscardHandler),
		Observer: func(_ context.Context, event sqs.Event) {
			if event.Kind == sqs.ReceiveFailed || event.Kind == sqs.DeleteFailed {
				failure.Store(&event.Err)
			}
		},
	})
	if err != nil {
		return 0, err
	}
	taken, err := client.ImportTopic(cmd.Context(), sub, strings.TrimSpace(queue), cfg)
	if err = errors.Join(err, sub.Close()); err == nil && failure.Load() != nil {
		err = fmt.Errorf("the queue may not be empty, so run the import again: %w", *failure.Load())
	}
	return taken, err
}
