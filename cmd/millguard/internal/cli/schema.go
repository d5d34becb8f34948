package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/internal/textsafe"
	"github.com/millguard/millguard/schema"
)

func newSchema() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Write a schema from sample payloads, and find what a schema leaves unbounded",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("schema needs a command, infer or lint; see 'millguard schema --help'")
		},
	}
	cmd.AddCommand(newSchemaInfer(), newSchemaLint())
	return cmd
}

func newSchemaLint() *cobra.Command {
	var flags schemaFlags
	cmd := &cobra.Command{
		Use:   "lint [flags] SCHEMA...",
		Short: "Name each field without a bound, and each open object",
		Long: "Name each string, number, array and map that a schema allows without a bound, and each open object.\n" +
			"It prints \"FILE: ok\", or one line a finding: \"FILE: PLACE: CODE: what to add (where to add it)\".",
		Example: "  millguard schema lint order.schema.json",
		RunE: func(cmd *cobra.Command, files []string) error {
			if len(files) == 0 {
				return errors.New("schema lint needs at least one schema file; see 'millguard schema lint --help'")
			}
			opts, err := flags.options(cmd)
			if err != nil {
				return err
			}
			var failures []error
			var finding error
			for _, file := range files {
				compiled, err := compileFile(cmd, file, "SCHEMA", opts)
				if err != nil {
					failures = append(failures, err)
					continue
				}
				findings := compiled.Lint()
				if len(findings) > 0 {
					finding = errFinding
				}
				if err := printFindings(cmd, file, findings); err != nil {
					return err
				}
			}
			if len(failures) > 0 {
				return errors.Join(failures...)
			}
			return finding
		},
	}
	flags.define(cmd)
	return cmd
}

func printFindings(cmd *cobra.Command, file string, findings []schema.Finding) error {
	if wantsJSON(cmd) {
		return printJSON(cmd, struct {
			File     string           `json:"file"`
			OK       bool             `json:"ok"`
			Findings []schema.Finding `json:"findings"`
		}{file, len(findings) == 0, append([]schema.Finding{}, findings...)})
	}
	if len(findings) == 0 {
		return (&judge{cmd: cmd}).report(file, 0, nil)
	}
	for _, f := range findings {
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), textsafe.Printable(file+": "+f.String())); err != nil {
			return err
		}
	}
	return nil
}
