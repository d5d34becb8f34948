package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/defaults"
	"github.com/millguard/millguard/internal/textsafe"
)

type rotateFlags struct {
	out, alg string
	keep     time.Duration
}

func newKeysRotate() *cobra.Command {
	var f rotateFlags
	cmd := &cobra.Command{
		Use:   "rotate JWKS --out FILE",
		Short: "Make a service's next key, and retire the present one",
		Long: "Write a new private key to FILE, which must not exist, and add its public part to JWKS. The keys in use so far\n" +
			"stay in JWKS, marked to be kept for as long as dead letters live; keys that are past that mark are removed.\n" +
			"Then give JWKS to the consumers, and after that FILE to the producer.",
		Example: "  millguard keys rotate checkout.jwks.json --out checkout-2.key",
		Args:    oneArgument("JWKS file"),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	cmd.Flags().StringVar(&f.out, "out", "", "`FILE` for the new private key")
	cmd.Flags().StringVar(&f.alg, "alg", "", "the `ALGORITHM`: EdDSA, ES256 or RS256 (default: that of the last key)")
	cmd.Flags().DurationVar(&f.keep, "keep", defaults.LetterRetention, "how long the keys in use so far are to be kept")
	return cmd
}

type rotation struct {
	madeKey
	Retired []*keyMember `json:"retired"`
	Removed []string     `json:"removed"`
}

func (f *rotateFlags) run(cmd *cobra.Command, name string) error {
	if f.out == "" || f.out == "-" {
		return errors.New("--out must name a file for the new private key; see 'millguard keys rotate --help'")
	}
	if f.keep <= 0 || f.keep > defaults.Longest {
		return fmt.Errorf("--keep must be more than zero and at most ten years, and is %s", f.keep)
	}
	var result rotation
	written := false
	err := editKeyFile(cmd, name, func(file *keyFile) error {
		key, err := f.rotate(file, &result)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		err = writePrivate(f.out, key)
		written = err == nil
		return err
	})
	if err != nil {
		if written {
			err = errors.Join(err, os.Remove(f.out))
		}
		return err
	}
	result.Public = name
	lines := result.lines()
	for _, member := range result.Retired {
		lines = append(lines, member.describe(time.Now()))
	}
	if err := printResult(cmd, result, append(lines, removedLines(result.Removed)...)...); err != nil {
		return err
	}
	if !wantsJSON(cmd) {
		cmd.PrintErrln(textsafe.Printable(fmt.Sprintf("Give %s to the consumers first, and then %s to the producer.", name, f.out)))
	}
	return nil
}

func (f *rotateFlags) rotate(file *keyFile, result *rotation) (*authz.SigningKey, error) {
	now, old, alg := time.Now(), file.keys(), f.alg
	if alg == "" {
		alg = old[len(old)-1].Alg
	}
	key, made, err := makeKey(alg, f.out)
	if err != nil {
		return nil, err
	}
	if made.Alg == authz.HS256 {
		return nil, errors.New("an HS256 secret has no public part to add; choose another --alg")
	}
	result.madeKey, result.Retired = made, []*keyMember{}
	result.Removed = file.remove(func(m *keyMember) bool { return m.expired(now) })
	for _, member := range old {
		if !member.retired() {
			member.retire(now.Add(f.keep))
			result.Retired = append(result.Retired, member)
		}
	}
	return key, errors.Join(file.listRevoked(now, now, nil), file.add(key.Public()))
}

func (m *keyMember) describe(now time.Time) string {
	state := "in use"
	switch {
	case m.expired(now):
		state = "expired on " + m.KeepUntil.Format(time.RFC3339) + ", and works until it is removed"
	case m.retired():
		state = "retired; keep until " + m.KeepUntil.Format(time.RFC3339)
	}
	return fmt.Sprintf("%s: %s, %s", m.ID, m.Alg, state)
}

func removedLines(ids []string) []string {
	var lines []string
	for _, id := range ids {
		lines = append(lines, id+": removed")
	}
	return lines
}

func newKeysList() *cobra.Command {
	return &cobra.Command{
		Use:   "list JWKS",
		Short: "Show the keys in a JWKS, and which are retired",
		Args:  oneArgument("JWKS file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := readKeys(cmd, args[0], parseKeyFile)
			if err != nil {
				return err
			}
			file.warnOfUnfit(cmd, args[0])
			for _, member := range file.keys() {
				if err := printResult(cmd, member, member.describe(time.Now())); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func newKeysRemove() *cobra.Command {
	var ids []string
	var expired bool
	cmd := &cobra.Command{
		Use:   "remove JWKS (--expired | --kid ID...)",
		Short: "Revoke keys, by taking them out of a JWKS",
		Long: "Take keys out of JWKS. Once consumers have read it, messages and dead letters signed with them are refused.\n" +
			"A key that is named stays listed as revoked for 14 days, so that guards can tell its messages from forgeries.\n" +
			"The last key cannot be removed, since consumers take an empty set for a fault and keep the old one: rotate first.",
		Example: "  millguard keys remove checkout.jwks.json --expired",
		Args:    oneArgument("JWKS file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(ids) == 0 && !expired {
				return errors.New("give --expired or --kid; see 'millguard keys remove --help'")
			}
			return removeKeys(cmd, args[0], ids, expired)
		},
	}
	cmd.Flags().StringArrayVar(&ids, "kid", nil, "the `ID` of a key to remove, under this and any other ID (repeatable)")
	cmd.Flags().BoolVar(&expired, "expired", false, "remove the retired keys whose time is over")
	return cmd
}

const revocationNotice = `Once consumers have read %s, this key's waiting messages, the rightful ones too, become dead letters with the
reason revoked_key (by default up to %d a guard), and none of its letters can be replayed. To stop the key now and drain
the rightful ones first, use 'millguard block' before you publish the file.
`

func removeKeys(cmd *cobra.Command, name string, ids []string, expired bool) error {
	var removed []string
	if err := editKeyFile(cmd, name, func(file *keyFile) error {
		// Whoever holds a key can sign under any ID that it is listed by.
		now, revoked := time.Now(), map[string]bool{}
		for _, member := range file.keys() {
			if slices.Contains(ids, member.ID) {
				revoked[member.thumbprint] = true
			}
		}
		listed := slices.DeleteFunc(file.keys(), func(m *keyMember) bool { return !revoked[m.thumbprint] })
		removed = file.remove(func(m *keyMember) bool { return revoked[m.thumbprint] || expired && m.expired(now) })
		for _, id := range ids {
			if !slices.Contains(removed, id) {
				return fmt.Errorf("%s has no key %q; 'millguard keys list' shows its keys", name, id)
			}
		}
		if len(file.keys()) == 0 {
			return fmt.Errorf("%s would have no key left, and consumers would keep the old set; rotate first", name)
		}
		if len(ids) > 0 && !wantsJSON(cmd) {
			cmd.PrintErrf(revocationNotice, textsafe.Printable(name), defaults.BlockedLetters)
		}
		return file.listRevoked(now, now.Add(defaults.LetterRetention), listed)
	}); err != nil {
		return err
	}
	lines := removedLines(removed)
	if lines == nil {
		lines = []string{name + ": no key has expired"}
	}
	return printResult(cmd, map[string][]string{"removed": removed}, lines...)
}
