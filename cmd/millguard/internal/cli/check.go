package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/textfile"
	"github.com/millguard/millguard/schema"
)

// limitOptions are what --limit can set, beside bytes.
var limitOptions = map[string]func(int) schema.Option{
	"depth": schema.WithMaxDepth, "string-bytes": schema.WithMaxStringBytes, "members": schema.WithMaxMembers,
	"number-length": schema.WithMaxNumberLength, "exponent": schema.WithMaxExponent, "budget": schema.WithWorkBudget,
}

func newCheck() *cobra.Command {
	var file string
	var flags schemaFlags
	var lines, showNames bool
	var limits map[string]int
	limitNames := "bytes, " + strings.Join(slices.Sorted(maps.Keys(limitOptions)), ", ")
	cmd := &cobra.Command{
		Use:   "check --schema FILE [flags] PAYLOAD...",
		Short: "Check payload files against a JSON Schema, as a guard does",
		Long: "Check payload files against a JSON Schema, with a guard's strict parse and default bounds.\n" +
			"It prints one line a file: \"FILE: ok\" or \"FILE: CODE: what and where\". A PAYLOAD of - is standard input.\n" +
			"A .jsonl or .ndjson file has a payload on each line, and each gets its own \"FILE:LINE: ...\".",
		Example: "  millguard check --schema order.schema.json order1.json order2.json\n" +
			"  millguard check --schema 'openapi.yaml#/components/schemas/Order' --allow-unknown orders.jsonl",
		RunE: func(cmd *cobra.Command, payloads []string) error {
			if file == "" || len(payloads) == 0 {
				return errors.New("check needs --schema FILE and at least one payload file; see 'millguard check --help'")
			}
			opts, err := flags.options(cmd)
			if err != nil {
				return err
			}
			size := bounds.Payload
			for _, name := range slices.Sorted(maps.Keys(limits)) {
				switch n := limits[name]; {
				case limitOptions[name] != nil:
					opts = append(opts, limitOptions[name](n))
				case name != "bytes":
					return fmt.Errorf("--limit names %q; the limits are %s", name, limitNames)
				case n < 1 || n >= math.MaxInt32:
					return fmt.Errorf("--limit bytes is %d; it must be at least 1 and under 2 GiB", n)
				default:
					size = n
				}
			}
			compiled, err := compileFile(cmd, file, "--schema", opts)
			if err != nil {
				return err
			}
			j := judge{cmd: cmd, showsCause: showNames}
			for _, name := range payloads {
				check := func(line int, payload []byte) error {
					if err := checkSize(payload, size); err != nil {
						return j.report(name, line, err)
					}
					return j.report(name, line, compiled.Validate(payload))
				}
				if lines || isJSONLines(name) {
					err = eachLine(cmd, name, size, check)
				} else if payload, unread := readLimited(cmd, name, size); unread == nil {
					err = check(0, payload)
				} else {
					err = unread
				}
				j.failures = append(j.failures, err)
			}
			return j.result()
		},
	}
	cmd.Flags().StringVar(&file, "schema", "",
		"the schema `FILE`, JSON or YAML, or FILE#/POINTER for one inside it; $ref may lead to files in or below its folder")
	cmd.Flags().BoolVar(&lines, "lines", false, "read every PAYLOAD as JSON Lines, whatever its name")
	cmd.Flags().BoolVar(&showNames, "show-names", false, "show the member names that the schema does not declare; they may be personal data")
	cmd.Flags().StringToIntVar(&limits, "limit", nil, "set a bound or the work budget, as `NAME=N`; may be repeated. The names: "+limitNames)
	cmd.Flags().Lookup("limit").DefValue = ""
	flags.define(cmd)
	return cmd
}

// eachLine calls use for each line that is not blank, with at most limit+1 of its bytes. A file with none has one empty payload.
func eachLine(cmd *cobra.Command, name string, limit int, use func(line int, payload []byte) error) error {
	file, err := openInput(cmd, name)
	if err != nil {
		return err
	}
	defer file.Close()
	in := bufio.NewReader(textfile.NewReader(file))
	var text []byte
	for line, used, last := 1, false, byte(0); ; {
		c, end := in.ReadByte()
		switch {
		case end != nil && end != io.EOF:
			return end
		case end == nil && c != '\n' && c != '\r':
			if len(text) <= limit {
				text = append(text, c)
			}
		case c == '\n' && last == '\r':
		default:
			if len(bytes.Trim(text, " \t")) > 0 || len(text) > limit || end != nil && !used {
				used, err = true, errors.Join(use(line, text), cmd.Context().Err())
			}
			if line, text = line+1, text[:0]; err != nil || end != nil {
				return err
			}
		}
		last = c
	}
}
