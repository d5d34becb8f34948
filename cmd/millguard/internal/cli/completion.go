package cli

import (
	"errors"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/schema"
)

// flagValues has the values of each flag that takes one of a few, by the flag's name, or by its command's name and its
// own. Completion reads no store and no broker.
var flagValues = map[string][]string{
	"alg":        texts(authz.EdDSA, authz.ES256, authz.RS256, authz.HS256),
	"rotate alg": texts(authz.EdDSA, authz.ES256, authz.RS256),
	"array":      {"samples", "payload"},
	"draft":      texts(schema.Draft4, schema.Draft6, schema.Draft7, schema.Draft2019, schema.Draft2020),
	"fail-on":    {"low", "medium", "high", "never"},
	"sasl":       {"plain", "scram-sha-256", "scram-sha-512", "oauthbearer"},
	"reason":     texts(present.Reasons...),
}

func texts[T ~string](values ...T) (texts []string) {
	for _, value := range values {
		texts = append(texts, string(value))
	}
	return texts
}

// takesFiles matches the usage line of a command whose arguments are paths.
var takesFiles = regexp.MustCompile(`\b(FILE|JWKS|PACKAGE|PAYLOAD|SAMPLES|SCHEMA)\b`)

// defineCompletion comes after the last command has been added to root.
func defineCompletion(root *cobra.Command) {
	complete(root)
	root.InitDefaultCompletionCmd()
	// Without this, a misspelt shell would get the help as its script.
	cmd, _, _ := root.Find([]string{"completion"})
	cmd.RunE = func(*cobra.Command, []string) error {
		return errors.New("name the shell, as in 'millguard completion bash'; see 'millguard completion --help'")
	}
}

// complete makes cmd, and the commands under it, offer file names only where a file is meant.
func complete(cmd *cobra.Command) {
	if !cmd.HasSubCommands() && !takesFiles.MatchString(cmd.Use) {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	offer := func(flag *pflag.Flag) {
		values, special := flagValues[cmd.Name()+" "+flag.Name]
		if !special {
			values = flagValues[flag.Name]
		}
		if placeholder, _ := pflag.UnquoteUsage(flag); placeholder != "FILE" && placeholder != "" {
			// It fails only for a flag that has its completion already.
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
		}
	}
	cmd.LocalFlags().VisitAll(offer)
	for _, child := range cmd.Commands() {
		complete(child)
	}
}
