package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/cmd/millguard/internal/infer"
	"github.com/millguard/millguard/internal/textsafe"
)

func newSchemaInfer() *cobra.Command {
	var array string
	var hints infer.Hints
	cmd := &cobra.Command{
		Use:   "infer [flags] SAMPLES...",
		Short: "Write a closed, bounded schema that accepts sample payloads",
		Long: "Write a closed, bounded JSON Schema that accepts every sample, and holds none of their values.\n" +
			"A file holds one payload, or many as JSON Lines; - is standard input. An array at the top of a file needs\n" +
			"--array, except in a .jsonl or .ndjson file, where it is a payload. Notes go to standard error.",
		Example: "  millguard schema infer orders.jsonl > order.schema.json\n" +
			"  millguard schema infer --array samples export.json\n" +
			"  millguard schema infer --map /balances samples/*.json",
		RunE: func(cmd *cobra.Command, files []string) error {
			arrays := infer.Arrays(array)
			if len(files) == 0 {
				return errors.New("schema infer needs at least one file of samples, or -; see 'millguard schema infer --help'")
			}
			if arrays != "" && arrays != infer.ArrayOfSamples && arrays != infer.ArrayIsPayload {
				return fmt.Errorf("--array is %q; it must be samples or payload", array)
			}
			for _, place := range hints.Maps {
				if slices.Contains(hints.Fields, place) {
					return fmt.Errorf("--map and --fields both name %q", place)
				}
			}
			samples, err := infer.New()
			if err != nil {
				return err
			}
			for _, name := range files {
				if err := readSamples(cmd, samples, name, arrays); err != nil {
					return err
				}
			}
			return printInferred(cmd, samples, hints)
		},
	}
	cmd.Flags().StringVar(&array, "array", "", "`WHAT` an array at the top of a file is: samples (a list of payloads) or payload")
	cmd.Flags().StringArrayVar(&hints.Maps, "map", nil,
		"the member names of the object at `PLACE`, such as /orders/*/prices, are data: leave them out; may be repeated")
	cmd.Flags().StringArrayVar(&hints.Fields, "fields", nil,
		"the member names of the object at `PLACE` are fields, however they look: list them; may be repeated")
	return cmd
}

func readSamples(cmd *cobra.Command, samples *infer.Samples, name string, arrays infer.Arrays) error {
	if info, err := os.Stat(name); err == nil && info.IsDir() && name != "-" {
		return fmt.Errorf("%s is a folder; name its files, as in %s", name, filepath.Join(name, "*.json"))
	}
	in, err := openInput(cmd, name)
	if err != nil {
		return err
	}
	defer in.Close()
	if arrays == "" && isJSONLines(name) {
		arrays = infer.ArrayIsPayload
	}
	before := samples.Count()
	if err := samples.Read(cmd.Context(), name, in, arrays); err != nil {
		return err
	}
	if samples.Count() == before {
		cmd.PrintErrln(textsafe.Printable(name + ": holds no sample"))
	}
	return nil
}

func printInferred(cmd *cobra.Command, samples *infer.Samples, hints infer.Hints) error {
	if samples.Count() == 0 {
		return errors.New("there is no sample to write a schema from")
	}
	text, notes, err := samples.Schema(hints)
	if err != nil {
		return err
	}
	for _, note := range notes {
		cmd.PrintErrln(textsafe.Printable(note))
	}
	cmd.PrintErrf("Samples read: %d. Review the schema: it refuses members and types that they do not show.\n", samples.Count())
	if wantsJSON(cmd) {
		return printJSON(cmd, json.RawMessage(text))
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
	return err
}
