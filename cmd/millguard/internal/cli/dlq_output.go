package cli

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
)

// printRecord writes value as one line of JSON that is safe in a terminal, a page and a spreadsheet.
func printRecord(cmd *cobra.Command, value any) error {
	line, err := textsafe.JSON(value)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(line)
	}
	return err
}

// printRecords writes the values as JSON Lines or, without --json, as a table of the cells that row returns.
func printRecords[T any](cmd *cobra.Command, values []T, header string, row func(T) []any) error {
	if wantsJSON(cmd) {
		for _, value := range values {
			if err := printRecord(cmd, value); err != nil {
				return err
			}
		}
		return nil
	}
	table := newGrid(cmd, header)
	for _, value := range values {
		table.row(row(value)...)
	}
	return table.Flush()
}

// grid is a table in which no cell can act on the terminal or break the layout.
type grid struct{ *tabwriter.Writer }

// newGrid starts a table. The header's columns are separated by commas; it may be empty.
func newGrid(cmd *cobra.Command, header string) grid {
	g := grid{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
	if header != "" {
		fmt.Fprintln(g, strings.ReplaceAll(header, ",", "\t"))
	}
	return g
}

func (g grid) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		switch cell := cell.(type) {
		case bool:
			texts[i] = map[bool]string{true: "yes", false: "no"}[cell]
		case time.Duration:
			texts[i] = present.Roughly(cell)
		case time.Time:
			if !cell.IsZero() {
				texts[i] = cell.UTC().Format(time.RFC3339)
			}
		default:
			texts[i] = asCell(fmt.Sprint(cell))
		}
		if texts[i] == "" {
			texts[i] = "."
		}
	}
	fmt.Fprintln(g, strings.Join(texts, "\t"))
}

// asCell escapes text for a terminal, and marks it as text if a spreadsheet would take it for a formula.
func asCell(text string) string {
	if text = textsafe.Printable(text); strings.IndexAny(strings.TrimLeft(text, ` "`), "=+-@") == 0 {
		return "'" + text
	}
	return text
}

// printCount reports how many letters a command changed.
func printCount(cmd *cobra.Command, verb string, n int) error {
	return printResult(cmd, map[string]int{strings.ToLower(verb): n}, verb+" "+present.Plural(n, "letter")+".")
}

// printSummary is printResult with printRecord's JSON.
func printSummary(cmd *cobra.Command, value any, lines ...string) error {
	if wantsJSON(cmd) {
		return printRecord(cmd, value)
	}
	return printResult(cmd, value, lines...)
}
