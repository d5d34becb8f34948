package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/textsafe"
)

func newKeys() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "Make, publish, rotate and revoke signing keys",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("keys needs one of generate, public, rotate, list and remove; see 'millguard keys --help'")
		},
	}
	cmd.AddCommand(newKeysGenerate(), newKeysPublic(), newKeysRotate(), newKeysList(), newKeysRemove())
	return cmd
}

// oneArgument accepts exactly one argument that is not empty.
func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("%s takes one %s; see '%s --help'", cmd.Name(), what, cmd.CommandPath())
		}
		return nil
	}
}

func newKeysGenerate() *cobra.Command {
	var alg string
	cmd := &cobra.Command{
		Use:   "generate NAME",
		Short: "Make a service's first key",
		Long: "Write a new private key to NAME.key, which only its owner can read, and its public part to NAME.jwks.json.\n" +
			"Neither file may exist. An HS256 secret has no public part: consumers need NAME.key itself.",
		Example: "  millguard keys generate checkout",
		Args:    oneArgument("NAME"),
		RunE:    func(cmd *cobra.Command, args []string) error { return generateKey(cmd, args[0], alg) },
	}
	cmd.Flags().StringVar(&alg, "alg", string(authz.EdDSA), "the `ALGORITHM`: EdDSA, ES256, RS256 or HS256")
	return cmd
}

// madeKey is the result of generate and rotate.
type madeKey struct {
	ID      string          `json:"kid"`
	Alg     authz.Algorithm `json:"alg"`
	Private string          `json:"private_file"`
	Public  string          `json:"public_file,omitempty"`
}

func (m madeKey) lines() []string {
	lines := []string{fmt.Sprintf("%s: the private %s key %s; for the producer alone", m.Private, m.Alg, m.ID)}
	if m.Public == "" {
		return []string{fmt.Sprintf("%s: the %s secret %s; for the producer and its consumers", m.Private, m.Alg, m.ID)}
	}
	return append(lines, m.Public+": the public keys; for consumers")
}

func generateKey(cmd *cobra.Command, name, alg string) error {
	name = strings.TrimSuffix(name, ".key")
	if name == "" || os.IsPathSeparator(name[len(name)-1]) {
		return errors.New("NAME must end in a name for the files, such as checkout")
	}
	key, made, err := makeKey(alg, name+".key")
	if err != nil {
		return err
	}
	if err := writePrivate(made.Private, key); err != nil {
		return err
	}
	if made.Alg != authz.HS256 {
		made.Public = name + ".jwks.json"
		public, err := key.Public().JWKS()
		if err == nil {
			err = writeNew(made.Public, public, publicMode)
		}
		if err != nil {
			return errors.Join(err, os.Remove(made.Private))
		}
	}
	return printResult(cmd, made, made.lines()...)
}

func makeKey(alg, path string) (*authz.SigningKey, madeKey, error) {
	for _, known := range []authz.Algorithm{authz.EdDSA, authz.ES256, authz.RS256, authz.HS256} {
		if strings.EqualFold(alg, string(known)) {
			key, err := authz.GenerateKey(known)
			if err != nil {
				return nil, madeKey{}, err
			}
			return key, madeKey{ID: key.Public().IDs()[0], Alg: known, Private: path}, nil
		}
	}
	return nil, madeKey{}, fmt.Errorf("--alg must be EdDSA, ES256, RS256 or HS256, and is %.32q", alg)
}

func newKeysPublic() *cobra.Command {
	return &cobra.Command{
		Use:     "public FILE...",
		Short:   "Print the public part of keys as one JWKS",
		Long:    "Print the public part of private or public keys (PEM, JWK or JWKS) as one JWKS. FILE may be - for standard input.",
		Example: "  millguard keys public checkout.key > checkout.jwks.json",
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 {
				return errors.New("public takes at least one FILE; see 'millguard keys public --help'")
			}
			var all keyFile
			for _, name := range names {
				keys, err := readKeys(cmd, name, publicPart)
				if err != nil {
					return err
				}
				if err := all.add(keys); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
			encoded, err := all.encode()
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return printJSON(cmd, json.RawMessage(encoded))
			}
			_, err = cmd.OutOrStdout().Write(encoded)
			return err
		},
	}
}

// publicPart reads public keys, or else a private one.
func publicPart(data []byte) (*authz.KeySet, error) {
	keys, err := authz.ParseKeys(data)
	if err == nil {
		return keys, nil
	}
	key, privateErr := authz.ParseSigningKey(data)
	if privateErr == nil {
		return key.Public(), nil
	}
	// Of the two causes, the one that says "wrong kind of key" is no help.
	if strings.Contains(err.Error(), "is a private key") {
		return nil, privateErr
	}
	return nil, err
}

// printResult writes value with --json, and else the lines.
func printResult(cmd *cobra.Command, value any, lines ...string) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, value)
	}
	var text bytes.Buffer
	for _, line := range lines {
		text.WriteString(textsafe.Printable(line) + "\n")
	}
	_, err := text.WriteTo(cmd.OutOrStdout())
	return err
}
