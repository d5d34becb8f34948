package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
	"github.com/millguard/millguard/verdict"
)

func newDLQList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List letters by guard, reason and failure fingerprint, without their contents"}
	filter := defineFilter(cmd)
	limit := cmd.Flags().Int("limit", 50, "letters on a page")
	after := cmd.Flags().String("after", "", "start after this `CURSOR`, which the page before printed")
	groupsOnly := cmd.Flags().Bool("groups", false, "count the groups, and list no letter")
	content := cmd.Flags().Bool("content", false, "with --groups, show a sample of each one's error text, and record that in the history")
	why := cmd.Flags().String("why", "", "why you look at those, for the history")
	cmd.MarkFlagsMutuallyExclusive("groups", "after")
	cmd.MarkFlagsMutuallyExclusive("groups", "limit")
	return onLetters(cmd, func() error {
		if *limit < 1 || *limit > 10_000 {
			return errors.New("--limit must be from 1 to 10000; 'dlq export' streams any number")
		}
		if (*content && !*groupsOnly) || (*why != "" && !*content) {
			return errors.New("--content goes with --groups, and --why with --content; 'dlq show' has one letter's contents")
		}
		return filter.parse()
	}, filter.resolved(func(client *deadletter.Client) error {
		if *groupsOnly {
			return listGroups(cmd, client, filter.Filter, *content, *why)
		}
		var page []deadletter.Letter
		for l, err := range client.List(cmd.Context(), filter.Filter, *after) {
			if err != nil {
				return err
			}
			if len(page) == *limit {
				defer cmd.PrintErrf("There are more: repeat with --after %s\n", page[len(page)-1].Cursor())
				break
			}
			page = append(page, l)
		}
		return printLetters(cmd, page)
	}))
}

func listGroups(cmd *cobra.Command, client *deadletter.Client, filter deadletter.Filter, content bool, why string) error {
	groups, err := client.Groups(cmd.Context(), filter)
	if err != nil {
		return err
	}
	if len(groups) == 0 {
		cmd.PrintErrln(noMatch)
		return nil
	}
	type shownGroup struct {
		deadletter.Group
		Cause string `json:"cause,omitzero"`
	}
	shown, header := make([]shownGroup, len(groups)), "GUARD,REASON,FINGERPRINT,LETTERS,OLDEST,NEWEST,DETAIL"
	for i, g := range groups {
		if shown[i].Group = g; content {
			sample, err := client.Content(cmd.Context(), g.Guard, g.Sample, why)
			if shown[i].Cause = sample.Cause; err != nil && !errors.Is(err, deadletter.ErrNotFound) {
				return err
			}
		}
	}
	if content {
		header += ",ERROR"
	}
	return printRecords(cmd, shown, header, func(g shownGroup) []any {
		return []any{g.Guard, g.Reason, g.Fingerprint, g.Letters, present.Ago(g.Oldest), present.Ago(g.Newest), g.Detail, g.Cause}[:strings.Count(header, ",")+1]
	})
}

// printLetters prints a table for each group.
func printLetters(cmd *cobra.Command, page []deadletter.Letter) error {
	if len(page) == 0 {
		cmd.PrintErrln(noMatch)
	}
	for len(page) > 0 {
		first := page[0]
		size := slices.IndexFunc(page, func(l deadletter.Letter) bool {
			return l.Guard != first.Guard || l.Reason != first.Reason || l.Fingerprint != first.Fingerprint
		})
		if size < 0 {
			size = len(page)
		}
		if !wantsJSON(cmd) {
			fmt.Fprintln(cmd.OutOrStdout(), textsafe.Printable(fmt.Sprintf("%s  %s  %s  %s", first.Guard, first.Reason, first.Fingerprint, first.Detail)))
		}
		header := ",LETTER,AGE,ORIGINATOR,MAY HAVE RUN,REPLAYS,MESSAGE ID"
		if first.Reason == verdict.Blocked || first.Reason == verdict.RevokedKey {
			header += ",DATED,KEY"
		}
		if err := printRecords(cmd, page[:size], header, func(l deadletter.Letter) []any {
			return []any{" ", l.ID, present.Ago(l.RejectedAt), present.Originator(l), l.MayHaveRun, l.Replays, l.MessageID, l.IssuedAt, l.KeyID}[:strings.Count(header, ",")+1]
		}); err != nil {
			return err
		}
		page = page[size:]
	}
	return nil
}

// shownLetter is what `show --json` prints.
type shownLetter struct {
	deadletter.Found
	Message     *shownMessage  `json:"message,omitzero"`
	Original    textsafe.Data  `json:"original_payload,omitzero"`
	Unpublished []shownMessage `json:"unpublished,omitzero"`
	Cause       string         `json:"cause,omitzero"`
}

type shownMessage struct {
	UUID     textsafe.Data      `json:"uuid"`
	Metadata [][2]textsafe.Data `json:"metadata"`
	Payload  textsafe.Data      `json:"payload"`
}

func showMessage(msg *message.Message) shownMessage {
	shown := shownMessage{UUID: []byte(msg.UUID), Payload: []byte(msg.Payload)}
	for _, key := range slices.Sorted(maps.Keys(msg.Metadata)) {
		shown.Metadata = append(shown.Metadata, [2]textsafe.Data{[]byte(key), []byte(msg.Metadata[key])})
	}
	return shown
}

func newDLQShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show LETTER", Short: "Show one letter, and on request its contents", Args: oneArgument("the letter's ID")}
	guard := cmd.Flags().String("guard", "", "the letter's guard, if several have that ID")
	content := cmd.Flags().Bool("content", false, "also show the payload, metadata, token and error text, and record that in the history")
	why := cmd.Flags().String("why", "", "why you look at the content, for the history")
	return onLetters(cmd, func() error { return checkLetterID(cmd.Flags().Arg(0)) }, func(client *deadletter.Client) error {
		found, err := client.Find(cmd.Context(), *guard, cmd.Flags().Arg(0))
		shown := &shownLetter{Found: found}
		if err == nil && *content {
			err = shown.addContent(cmd, client, *why)
		}
		if err != nil {
			return err
		}
		if wantsJSON(cmd) {
			return printRecord(cmd, shown)
		}
		return shown.print(cmd)
	})
}

func (s *shownLetter) addContent(cmd *cobra.Command, client *deadletter.Client, why string) error {
	content, err := client.Content(cmd.Context(), s.Guard, s.ID, why)
	if err != nil {
		return err
	}
	s.Message, s.Original, s.Cause = new(showMessage(content.Message)), content.Original, content.Cause
	for _, output := range content.Outputs {
		s.Unpublished = append(s.Unpublished, showMessage(output))
	}
	return nil
}

func (s *shownLetter) print(cmd *cobra.Command) error {
	table := newGrid(cmd, "")
	for pair := range slices.Chunk([]any{
		"letter", s.ID, "guard", s.Guard, "topic", s.Topic, "reason", s.Reason, "detail", s.Detail, "fingerprint", s.Fingerprint,
		"message ID", s.MessageID, "originator", present.Originator(s.Letter), "dated", s.IssuedAt, "rejected", s.RejectedAt,
		"expires", s.ExpiresAt, "attempts", s.Attempts, "known to be done", s.KnownDone, "may have run", s.MayHaveRun,
		"too old to tell", s.TooOld, "replays", s.Replays, "released now", s.Released, "unpublished outputs", s.Outputs,
		"payload bytes", s.PayloadSize,
	}, 2) {
		table.row(pair...)
	}
	if s.KeyID != "" {
		table.row("key", s.KeyID)
	}
	if s.WillFail {
		table.row("a replay", "will fail: its signer is blocked, or no live worker trusts its key")
	}
	if s.Amender != "" {
		table.row("amended by", s.Amender)
	}
	if s.Original != nil {
		table.row("original payload", string(s.Original))
	}
	if s.Trimmed > 0 {
		table.row("unsigned bytes left out", s.Trimmed)
	}
	if s.Message != nil {
		table.row("error", s.Cause)
		for i, msg := range append([]shownMessage{*s.Message}, s.Unpublished...) {
			var part string
			if i > 0 {
				part = fmt.Sprintf("output %d ", i)
			}
			table.row(part+"UUID", string(msg.UUID))
			for _, entry := range msg.Metadata {
				table.row(part+"metadata", string(entry[0])+": "+string(entry[1]))
			}
			table.row(part+"payload", string(msg.Payload))
		}
	}
	return table.Flush()
}
