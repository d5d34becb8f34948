package cli

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/spf13/cobra"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/textfile"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// tokenFileLimit leaves room for a token at its bound that was saved as UTF-16, with blank lines around it.
const tokenFileLimit = 4 * bounds.Token

type verifyFlags struct {
	keys, issuer, audience, tokenFile string
	grants                            []string
	window                            time.Duration
}

func newVerify() *cobra.Command {
	var f verifyFlags
	cmd := &cobra.Command{
		Use:   "verify --keys FILE --issuer NAME --audience TOPIC [--grant SCOPE]... [--window 1h] --token-file FILE PAYLOAD",
		Short: "Check a message's token against its payload",
		Long: "Check a token and its payload as a guard would: size, signature, issuer, audience, payload hash,\n" +
			"freshness and grant. The payload file must hold exactly the bytes that were signed, so mind a final\n" +
			"newline. Any one of the files may be - for standard input.",
		Example:               "  millguard verify --keys checkout.jwks.json --issuer checkout --audience orders --token-file token.txt order.json",
		Args:                  oneArgument("PAYLOAD file"),
		DisableFlagsInUseLine: true,
		RunE:                  func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.keys, "keys", "", "`FILE` with the issuer's public keys: PEM, JWK or JWKS")
	flags.StringVar(&f.issuer, "issuer", "", "`NAME` of the service that these keys belong to")
	flags.StringVar(&f.audience, "audience", "", "`TOPIC` that the token must have been made for")
	flags.StringArrayVar(&f.grants, "grant", nil, "a `SCOPE` that the issuer may assert; the token must assert one (repeatable)")
	flags.DurationVar(&f.window, "window", wire.DefaultWindow, "how long a message is fresh")
	flags.StringVar(&f.tokenFile, "token-file", "", "`FILE` with the value of the metadata entry "+authz.TokenKey)
	return cmd
}

func (f *verifyFlags) run(cmd *cobra.Command, payloadFile string) error {
	if err := f.validate(payloadFile); err != nil {
		return err
	}
	verifier, err := f.verifier(cmd)
	if err != nil {
		return err
	}
	tokenFile, err := readLimited(cmd, f.tokenFile, tokenFileLimit)
	if err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	verify := func() error {
		payload, err := readPayload(cmd, payloadFile, bounds.Payload)
		if err != nil {
			return err
		}
		token, err := tokenIn(tokenFile)
		if err != nil {
			return err
		}
		msg := message.NewMessage("", payload)
		msg.Metadata.Set(authz.TokenKey, token)
		_, err = verifier.Verify(cmd.Context(), msg, authz.WithFreshness(f.window))
		return err
	}
	j := judge{cmd: cmd}
	j.failures = append(j.failures, j.report(payloadFile, 0, verify()))
	return j.result()
}

func (f *verifyFlags) validate(payloadFile string) error {
	for _, flag := range []struct{ name, value string }{
		{"keys", f.keys}, {"issuer", f.issuer}, {"audience", f.audience}, {"token-file", f.tokenFile},
	} {
		if flag.value == "" {
			return fmt.Errorf("--%s is required; see 'millguard verify --help'", flag.name)
		}
	}
	if f.window <= 0 {
		return fmt.Errorf("--window must be more than zero, and is %s", f.window)
	}
	if f.keys == "-" && f.tokenFile == "-" || payloadFile == "-" && (f.keys == "-" || f.tokenFile == "-") {
		return errors.New("only one of --keys, --token-file and PAYLOAD can be standard input")
	}
	return nil
}

func (f *verifyFlags) verifier(cmd *cobra.Command) (*authz.Verifier, error) {
	keys, err := readKeys(cmd, f.keys, authz.ParseKeys)
	if err != nil {
		return nil, fmt.Errorf("--keys %w", err)
	}
	verifier, err := authz.NewVerifier(f.audience, authz.Trust(f.issuer, keys, f.grants...))
	if err != nil {
		return nil, fmt.Errorf("--issuer, --audience or --grant: %w", errors.Unwrap(err))
	}
	return verifier, nil
}

// tokenIn undoes what saving a token to a file adds: an encoding, and the space or quotes around it.
func tokenIn(file []byte) (string, error) {
	if len(file) > tokenFileLimit {
		return "", &verdict.Rejection{
			Reason: verdict.TooLarge,
			Detail: fmt.Sprintf("the token has more than %d bytes, which is the limit", bounds.Token),
		}
	}
	// What is not text is left for the verifier to refuse.
	if text, err := textfile.Decode(file); err == nil {
		file = text
	}
	return string(bytes.Trim(bytes.TrimSpace(file), `"'`)), nil
}
