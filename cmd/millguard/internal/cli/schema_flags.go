package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/internal/textsafe"
	"github.com/millguard/millguard/schema"
)

// schemaFlags say how to read a schema.
type schemaFlags struct {
	draft                      string
	lax, allowUnknown, content bool
	refs                       []string
}

func (f *schemaFlags) define(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.draft, "draft", string(schema.Draft2020),
		"the `DRAFT` of a schema whose $schema is missing or unknown: 4, 6, 7, 2019-09 or 2020-12")
	cmd.Flags().BoolVar(&f.allowUnknown, "allow-unknown", false, "warn of each keyword or format that checks nothing, and check all the rest")
	cmd.Flags().BoolVar(&f.lax, "lax", false, "let unknown keywords and format only annotate, as the specification does")
	cmd.Flags().BoolVar(&f.content, "content-schema", false, "check the JSON in a string against its contentSchema")
	cmd.Flags().StringArrayVar(&f.refs, "ref", nil, "read a $ref under a URL from a folder, as `URL_PREFIX=DIR`; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("lax", "allow-unknown")
}

func (f *schemaFlags) options(cmd *cobra.Command) (opts []schema.Option, err error) {
	draft := schema.Draft(f.draft)
	if !slices.Contains([]schema.Draft{schema.Draft4, schema.Draft6, schema.Draft7, schema.Draft2019, schema.Draft2020}, draft) {
		return nil, fmt.Errorf("--draft is %q; it must be 4, 6, 7, 2019-09 or 2020-12", f.draft)
	}
	add := func(given bool, option schema.Option) {
		if given {
			opts = append(opts, option)
		}
	}
	add(cmd.Flags().Changed("draft"), schema.WithDraft(draft))
	add(f.lax, schema.InsecureLax())
	add(f.allowUnknown, schema.InsecureAllowUnknown())
	add(f.content, schema.WithContentSchema())
	for _, ref := range f.refs {
		prefix, dir, _ := strings.Cut(ref, "=")
		if !strings.Contains(prefix, ":") || dir == "" {
			return nil, fmt.Errorf("--ref is %q; it must be URL_PREFIX=DIR, such as https://example.com/schemas/=schemas", ref)
		}
		if info, err := os.Stat(dir); err != nil {
			return nil, fmt.Errorf("--ref: %w", err)
		} else if !info.IsDir() {
			return nil, fmt.Errorf("--ref: %s is not a folder", dir)
		}
		opts = append(opts, schema.WithRef(prefix, os.DirFS(dir)))
	}
	return opts, nil
}

// compileFile compiles the schema in file, which the command line calls role, and prints its warnings.
func compileFile(cmd *cobra.Command, file, role string, opts []schema.Option) (*schema.Schema, error) {
	info, err := os.Stat(file)
	fragment := ""
	if i := strings.LastIndexByte(file, '#'); err != nil && i >= 0 {
		file, fragment = file[:i], file[i:]
		info, err = os.Stat(file)
	}
	// Here the error has the path as it was typed.
	if err != nil {
		return nil, fmt.Errorf("%s: %w", role, err)
	} else if info.IsDir() {
		return nil, fmt.Errorf("%s: %s is a folder", role, file)
	}
	compiled, err := schema.CompileFS(os.DirFS(filepath.Dir(file)), filepath.Base(file)+fragment, opts...)
	for _, warning := range compiled.Warnings() {
		cmd.PrintErrln(textsafe.Printable("warning: " + warning))
	}
	return compiled, err
}
