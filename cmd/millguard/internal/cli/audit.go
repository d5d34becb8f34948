package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
	"github.com/millguard/millguard/cmd/millguard/internal/audit/render"
	"github.com/millguard/millguard/internal/textsafe"
)

func newAudit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List the consumers, count who can publish, find what has no alarm",
		Long: "An audit only reads. What it could not check it shows as not checked, and never as a pass.\n" +
			"Exit status: 0 no finding but advice and accepted ones; 1 a finding; 2 it could not run.",
		Example: "  millguard audit code ./...\n" +
			"  millguard audit code --json > code.json; millguard audit sqs --json > sqs.json\n" +
			"  millguard audit report code.json sqs.json --html audit.html",
		// Without this, a misspelt subcommand would print the help and let CI pass.
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("say what to audit, as in 'millguard audit code'; see 'millguard audit --help'")
		},
	}
	cmd.AddCommand(newAuditCode(), newAuditReport())
	cmd.AddCommand(auditSources()...)
	return cmd
}

// auditCommand makes cmd a subcommand of audit, and returns it. read returns what it saw, with the results of its own
// checks; an error from it ends the command with status 2. The rest is done here: the shared rules, the expectations
// file, every output and the exit status. The flags --expect, --html, --sarif, --fail-on, --fail-unchecked, --all and
// --json are taken.
func auditCommand(cmd *cobra.Command, read func(cmd *cobra.Command, args []string) (*audit.Source, error)) *cobra.Command {
	return reportCommand(cmd, func(args []string, expect *audit.Expectations) (*audit.Report, error) {
		source, err := read(cmd, args)
		if err != nil {
			return nil, err
		}
		report := audit.NewReport(source)
		report.Judge(expect)
		return report, nil
	})
}

type auditFlags struct {
	expect, html, sarif, failOn string
	failUnchecked, all          bool
}

// reportCommand gives cmd the flags and the outputs of an audit. build returns a report that has been judged.
func reportCommand(cmd *cobra.Command, build func(args []string, expect *audit.Expectations) (*audit.Report, error)) *cobra.Command {
	var f auditFlags
	flags := cmd.Flags()
	flags.StringVar(&f.expect, "expect", "", "a `FILE` of expected publishers and consumers, and accepted findings")
	flags.StringVar(&f.html, "html", "", "also write the report as one page to `FILE`")
	flags.StringVar(&f.sarif, "sarif", "", "also write the findings in code as SARIF to `FILE`")
	flags.StringVar(&f.failOn, "fail-on", "", "exit 1 for findings, advice included, of at least this `SEVERITY`: low, medium, high or never")
	flags.BoolVar(&f.failUnchecked, "fail-unchecked", false, "exit 1 if anything was not checked")
	flags.BoolVar(&f.all, "all", false, "also name who can reach each queue and the checks that passed, and shorten no list")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		inputs := slices.Clone(args)
		for _, name := range []string{"acls", "definitions"} {
			if input := flags.Lookup(name); input != nil {
				inputs = append(inputs, input.Value.String())
			}
		}
		expect, err := f.prepare(inputs)
		if err != nil {
			return err
		}
		report, err := build(args, expect)
		if err != nil {
			return err
		}
		for _, note := range expect.Unused(report) {
			cmd.PrintErrln(textsafe.Printable("millguard: " + f.expect + ": " + note))
		}
		if err := f.write(cmd, report); err != nil {
			return err
		}
		unchecked := slices.ContainsFunc(report.Sources, func(s *audit.Source) bool { return len(s.NotChecked) > 0 })
		if f.failOn != "never" && report.Fails(audit.Severity(f.failOn)) || f.failUnchecked && unchecked {
			return errFinding
		}
		return nil
	}
	return cmd
}

// The largest files that an audit reads.
const (
	maxExpectations = 4 << 20
	maxSavedReport  = 512 << 20
)

// prepare checks the flags and reads the expectations, before the audit takes any time.
func (f *auditFlags) prepare(inputs []string) (*audit.Expectations, error) {
	if f.failOn != "" && f.failOn != "never" && audit.Severity(f.failOn).Rank() == 0 {
		return nil, fmt.Errorf("--fail-on must be low, medium, high or never, and is %q", f.failOn)
	}
	if f.html != "" && f.html == f.sarif {
		return nil, errors.New("--html and --sarif name the same file")
	}
	for _, output := range []string{f.html, f.sarif} {
		// "--html a.json b.json", with the page's name forgotten, must not destroy a saved report.
		if output != "" && (isSavedReport(output) || output == f.expect || slices.Contains(inputs, output)) {
			return nil, fmt.Errorf("%s is a saved report or an input, and would be overwritten; name another file", output)
		}
	}
	if f.expect == "" {
		return nil, nil
	}
	return parseAuditFile(f.expect, maxExpectations, audit.ParseExpectations)
}

func isSavedReport(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	head, _ := readAuditFile(path, 64) // What cannot be read is no report.
	return bytes.Contains(head, []byte(`"millguard_audit"`))
}

func readAuditFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

func parseAuditFile[T any](path string, limit int64, parse func([]byte) (*T, error)) (*T, error) {
	data, err := readAuditFile(path, limit+1)
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over %d MiB", path, limit>>20)
	}
	value, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// write prints the report first, so that a file that cannot be written does not cost the audit.
func (f *auditFlags) write(cmd *cobra.Command, report *audit.Report) error {
	var err error
	if wantsJSON(cmd) {
		err = printJSON(cmd, report)
	} else {
		err = render.Text(cmd.OutOrStdout(), report, textsafe.Printable, f.all)
	}
	save := func(path string, write func(io.Writer, *audit.Report, render.Escape) error) error {
		if path == "" {
			return nil
		}
		var content bytes.Buffer
		if err := write(&content, report, textsafe.Printable); err != nil {
			return err
		}
		return os.WriteFile(path, content.Bytes(), 0o644)
	}
	return errors.Join(err, save(f.html, render.HTML), save(f.sarif, render.SARIF))
}
