package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/present"
)

// filterFlags are the flags that select letters.
type filterFlags struct {
	deadletter.Filter
	cmd                       *cobra.Command
	since, until, datedBefore string
}

var filterNames = []string{"guard", "reason", "fingerprint", "issuer", "key-id", "since", "until", "dated-before", "id"}

func defineFilter(cmd *cobra.Command) *filterFlags {
	f, flags := &filterFlags{cmd: cmd}, cmd.Flags()
	flags.StringVar(&f.Guard, "guard", "", "only this guard's letters")
	flags.StringVar((*string)(&f.Reason), "reason", "", "only letters with this reason `CODE`")
	flags.StringVar(&f.Fingerprint, "fingerprint", "", "only letters with this failure fingerprint")
	flags.StringVar(&f.Issuer, "issuer", "", "only letters verified as this issuer's")
	flags.StringVar(&f.KeyID, "key-id", "", "only letters verified with the key that has this `ID`")
	flags.StringVar(&f.since, "since", "", "only letters rejected since `TIME`: "+present.MomentForms)
	flags.StringVar(&f.until, "until", "", "only letters rejected before `TIME`")
	flags.StringVar(&f.datedBefore, "dated-before", "", "only messages that their signer dated before `TIME`")
	flags.StringSliceVar(&f.IDs, "id", nil, "only the letters with these IDs, or with IDs that start so")
	return f
}

func (f *filterFlags) parse() (err error) {
	for _, id := range f.IDs {
		if err := checkLetterID(id); err != nil {
			return err
		}
	}
	f.Filter, err = present.Filter(f.Filter, "--", f.since, f.until, f.datedBefore)
	return err
}

// resolved returns run, after completing the IDs of which only the start was given. One that starts none selects nothing.
func (f *filterFlags) resolved(run func(*deadletter.Client) error) func(*deadletter.Client) error {
	return func(client *deadletter.Client) error {
		for i, id := range f.IDs {
			if f.IDs[i] = strings.ToLower(strings.TrimSpace(id)); letter.IsID(f.IDs[i]) {
				continue
			}
			if found, err := client.Find(f.cmd.Context(), f.Guard, id); err == nil {
				f.IDs[i] = found.ID
			} else if !errors.Is(err, deadletter.ErrNotFound) {
				return err
			}
		}
		return run(client)
	}
}

func (f *filterFlags) given() bool { return slices.ContainsFunc(filterNames, f.cmd.Flags().Changed) }
