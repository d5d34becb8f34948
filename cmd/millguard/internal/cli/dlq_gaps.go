package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
)

func newDLQGaps() *cobra.Command {
	cmd := &cobra.Command{Use: "gaps", Short: "Show each ordering key whose messages wait for an earlier one"}
	guard := cmd.Flags().String("guard", "", "only keys with a message in this guard")
	return onLetters(cmd, nil, func(client *deadletter.Client) error {
		gaps, err := client.Gaps(cmd.Context(), *guard)
		if err != nil {
			return err
		}
		if len(gaps) == 0 {
			cmd.PrintErrln("No key has a gap.")
			return nil
		}
		return printRecords(cmd, gaps, "GUARD,KEY,WAITS FOR,WHICH IS,STILL FOR,HELD,LETTERS,MESSAGE ID", func(g deadletter.Gap) []any {
			return []any{g.Guard, g.Key, g.Next, present.Awaited(g), present.Ago(g.Since), present.Spans(g.Held), present.Spans(g.Letters), present.Lowest(g).MessageID}
		})
	})
}

var isOrderKey = regexp.MustCompile(`^[0-9a-f]{48}$`).MatchString

func newDLQSkip() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skip KEY NUMBER",
		Short: "Move a key past the number that it waits for, with a reason",
		Long: "Skip passes NUMBER and the missing numbers after it, as 'dlq gaps' shows them. A message with a skipped number\n" +
			"never runs. It exits 1, and skips nothing, if the key no longer waits for NUMBER, or that is running or held.",
	}
	var number int64
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		if len(args) != 2 {
			return errors.New("skip takes a key and the number that it waits for, as 'dlq gaps' shows them")
		}
		if !isOrderKey(args[0]) {
			return errors.New("the key is not 48 hex digits; take it from 'dlq gaps', which shows a digest of the producer's key")
		}
		if number, err = strconv.ParseInt(args[1], 10, 64); err != nil || number < 1 {
			return fmt.Errorf("%q is not a number from 1", args[1])
		}
		return nil
	}
	why := cmd.Flags().String("why", "", "why, for the history (required)")
	defineYes(cmd)
	return onLetters(cmd, func() error { return requireWhy(*why) }, func(client *deadletter.Client) error {
		gaps, err := client.Gaps(cmd.Context(), "")
		if err != nil {
			return err
		}
		at := slices.IndexFunc(gaps, func(g deadletter.Gap) bool { return g.Key == cmd.Flags().Arg(0) && g.Next == number })
		if at < 0 {
			cmd.PrintErrf("Nothing was skipped: the key does not wait for number %d. See 'dlq gaps'.\n", number)
			return errFinding
		}
		return skip(cmd, client, gaps[at], *why)
	})
}

func skip(cmd *cobra.Command, client *deadletter.Client, g deadletter.Gap, why string) error {
	numbers := present.Span(g.Next, g.Through)
	cmd.PrintErrln(textsafe.Printable(fmt.Sprintf("The key of message %s in %s waits for number %d, which is %s.", present.Lowest(g).MessageID, g.Guard, g.Next, present.Awaited(g))))
	if err := confirm(cmd, "Skip %s for good?", numbers); err != nil {
		return err
	}
	if err := client.Skip(cmd.Context(), g, why); errors.Is(err, deadletter.ErrNoGap) {
		cmd.PrintErrln(err)
		return errFinding
	} else if err != nil {
		return err
	}
	if after := slices.DeleteFunc(g.Letters, func(l deadletter.Numbered) bool { return l.Seq <= g.Through }); len(after) > 0 {
		defer cmd.PrintErrf("The key has %s after the gap (%s), which only 'dlq drain' releases.\n", present.Plural(len(after), "letter"), present.Spans(after))
	}
	return printSummary(cmd, struct {
		Guard   string `json:"guard"`
		Key     string `json:"key"`
		From    int64  `json:"from"`
		Through int64  `json:"through"`
	}{g.Guard, g.Key, g.Next, g.Through}, "Skipped "+numbers+".")
}
