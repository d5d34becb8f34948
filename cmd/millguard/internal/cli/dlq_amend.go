package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textfile"
	"github.com/millguard/millguard/internal/textsafe"
)

// maxAmendment is as much as a guard with the default bound would keep of a signed message.
const maxAmendment = 16 * bounds.Payload

func newDLQAmend() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "amend LETTER PAYLOAD",
		Short: "Replay a letter with a corrected payload, signed with a key of your own",
		Long: "The guard must trust the key with WithAmender. The amendment has the letter's claim, originator and place in\n" +
			"order, and passes every check. PAYLOAD is a text file, or - for standard input. It exits 1 if the letter\n" +
			"cannot be amended, or the amendment is not done.",
		Example: "  millguard dlq amend 5f3a9c21 order.json --amender ann --signing-key ann.key --why \"the amount was in euros\"",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("amend takes a letter's ID and the file with its new payload")
			}
			return checkLetterID(args[0])
		},
	}
	var a deadletter.Amendment
	flags := cmd.Flags()
	flags.StringVar(&a.Guard, "guard", "", "the letter's guard, if several have that ID")
	flags.StringVar(&a.Why, "why", "", "why, for the history (required)")
	flags.BoolVar(&a.InsecureMayHaveRun, "insecure-may-have-run", false, "amend it even though its effect may have happened")
	flags.DurationVar(&a.Patience, "patience", time.Minute, "give up when no consumer takes it for this long")
	raw := flags.Bool("raw", false, "take the file byte for byte, as for Protobuf")
	defineAmender(cmd)
	defineYes(cmd)
	return onLetters(cmd, func() (err error) {
		a.Letter = flags.Arg(0)
		if a.Signer, err = amenderOf(cmd); err == nil && a.Signer == nil {
			err = errors.New("--amender and --signing-key are required")
		}
		if err = errors.Join(err, requireWhy(a.Why)); err != nil {
			return err
		} else if a.Patience <= 0 {
			return errors.New("--patience must be positive")
		} else if flags.Arg(1) == "-" && !saidYes(cmd) {
			return errors.New("with the payload on standard input there can be no question, so pass --yes")
		}
		if a.Payload, err = readPayload(cmd, flags.Arg(1), maxAmendment); err == nil && !*raw {
			if a.Payload, err = textfile.Decode(a.Payload); err != nil {
				err = fmt.Errorf("%w; pass --raw for a payload that is not text", err)
			}
		}
		if err != nil {
			return fmt.Errorf("PAYLOAD: %w", err)
		}
		return nil
	}, func(client *deadletter.Client) error {
		err := amend(cmd, client, a)
		switch {
		case errors.Is(err, deadletter.ErrMayHaveRun):
			err = fmt.Errorf("%w; if your own records show that it had no effect, pass --insecure-may-have-run", err)
		case !errors.Is(err, deadletter.ErrNotAmendable):
			return err
		}
		cmd.PrintErrln(textsafe.Printable(err.Error()))
		return errFinding
	})
}

func amend(cmd *cobra.Command, client *deadletter.Client, a deadletter.Amendment) error {
	trial := a
	trial.DryRun = true
	found, err := client.Amend(cmd.Context(), trial)
	if err != nil {
		return err
	}
	a.Guard, a.Letter = found.Guard, found.Letter
	if err := confirm(cmd, "Run 1 message in %s, with these %d bytes in place of the payload of letter %s?", a.Guard, len(a.Payload), a.Letter); err != nil {
		return err
	}
	replay, err := client.Amend(cmd.Context(), a)
	if replay.Fate == "" {
		return err
	}
	text, settled := present.Amended(a.Letter, replay)
	if err = errors.Join(err, printSummary(cmd, replay, text)); err == nil && !settled {
		return errFinding
	}
	return err
}

func defineAmender(cmd *cobra.Command) {
	cmd.Flags().String("amender", "", "the `NAME` under which the guard trusts you to amend")
	cmd.Flags().String("signing-key", "", "`FILE` with your private key for that, from 'millguard keys generate'")
	cmd.MarkFlagsRequiredTogether("amender", "signing-key")
}

// amenderOf returns nil if the flags were not given.
func amenderOf(cmd *cobra.Command) (*authz.Signer, error) {
	name, _ := cmd.Flags().GetString("amender")
	file, _ := cmd.Flags().GetString("signing-key")
	if file == "" {
		return nil, nil
	}
	key, err := readKeys(cmd, file, authz.ParseSigningKey)
	if err != nil {
		return nil, fmt.Errorf("--signing-key %w", err)
	}
	signer, err := authz.NewSigner(name, key)
	if err != nil {
		return nil, fmt.Errorf("--amender: %w", err)
	}
	return signer, nil
}
