package schema

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/url"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// Draft is a version of JSON Schema. Its values are the words that "millguard check --draft" takes.
type Draft string

// The drafts.
const (
	Draft4    Draft = "4"
	Draft6    Draft = "6"
	Draft7    Draft = "7"
	Draft2019 Draft = "2019-09"
	Draft2020 Draft = "2020-12"
)

var drafts = map[Draft]*jsonschema.Draft{
	Draft4:    jsonschema.Draft4,
	Draft6:    jsonschema.Draft6,
	Draft7:    jsonschema.Draft7,
	Draft2019: jsonschema.Draft2019,
	Draft2020: jsonschema.Draft2020,
}

// limits are the field bounds.
type limits struct {
	depth, stringBytes, members, numberLength, exponent int
}

var (
	defaultLimits = limits{depth: 64, stringBytes: 256 << 10, members: 10_000, numberLength: 100, exponent: 400}
	// No option goes past ceilings, so Decode can apply them without refusing what some schema accepted.
	ceilings = limits{depth: 1000, stringBytes: math.MaxInt, members: math.MaxInt, numberLength: 10_000, exponent: 10_000}
)

// Option is a setting for [Compile] and [CompileFS], which return an error that names it if it is wrong.
type Option func(*config) error

type config struct {
	draft               *jsonschema.Draft
	draftNamed          bool
	lax, allowUnknown   bool
	lint, checksContent bool
	mounts              []mount
	limits              limits
	stepsPerByte        int
}

func newConfig(opts []Option) (*config, error) {
	cfg := &config{draft: jsonschema.Draft2020, limits: defaultLimits, stepsPerByte: defaultStepsPerByte}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		if err := opt(cfg); err != nil {
			return nil, err
		}
	}
	if cfg.lax && cfg.allowUnknown {
		return nil, errors.New("InsecureLax checks no format and warns of nothing, so it cannot go with InsecureAllowUnknown; give one of them")
	}
	return cfg, nil
}

// WithDraft sets the draft of a schema that has no $schema, or one that is neither a draft's nor supplied. The default is
// [Draft2020], and for an OpenAPI or AsyncAPI document the draft that its version is based on.
func WithDraft(draft Draft) Option {
	return func(c *config) error {
		if c.draft, c.draftNamed = drafts[draft], true; c.draft == nil {
			return fmt.Errorf("WithDraft: the draft is %q; it must be 4, 6, 7, 2019-09 or 2020-12", draft)
		}
		return nil
	}
}

// InsecureLax reads a schema exactly as the specification does: unknown keywords and format only annotate, so a
// misspelt keyword checks nothing. The strict parse, the field bounds and the work budget still apply.
func InsecureLax() Option {
	return func(c *config) error {
		c.lax = true
		return nil
	}
}

// InsecureAllowUnknown is for other people's schemas. A keyword or format that is unknown, or that the draft ignores
// where it stands, checks nothing and is listed by [Schema.Warnings]. All the rest is checked, formats included.
func InsecureAllowUnknown() Option {
	return func(c *config) error {
		c.allowUnknown = true
		return nil
	}
}

// WithContentSchema checks each contentSchema: the string, decoded if its contentEncoding is base64, must be JSON that
// matches it, under the same strict parse, bounds and budget. By default the keyword only annotates.
func WithContentSchema() Option {
	return func(c *config) error {
		c.checksContent = true
		return nil
	}
}

// WithLint makes compiling fail, with an error that lists the findings, unless [Schema.Lint] finds nothing. By default
// a schema may leave fields open and unbounded.
func WithLint() Option {
	return func(c *config) error {
		c.lint = true
		return nil
	}
}

// WithRef supplies the schemas whose URLs start with prefix, which stands for a folder: the rest of such a URL is a
// path in fsys. It may be given many times, and the longest prefix that matches wins. Nothing is ever fetched.
func WithRef(prefix string, fsys fs.FS) Option {
	return func(c *config) error {
		if parsed, err := url.Parse(prefix); err != nil || !parsed.IsAbs() || strings.Contains(prefix, "#") {
			return fmt.Errorf("WithRef: the prefix %q must be an absolute URL, such as https://example.com/schemas/", prefix)
		}
		if fsys == nil {
			return fmt.Errorf("WithRef: the file system for %q is nil", prefix)
		}
		added := mount{prefix: prefix, fsys: fsys}
		if !strings.HasSuffix(prefix, "/") && !strings.HasSuffix(prefix, ":") {
			added.prefix += "/"
		}
		for _, m := range c.mounts {
			if m.prefix == added.prefix {
				return fmt.Errorf("WithRef: the prefix %q is given twice", prefix)
			}
		}
		c.mounts = append(c.mounts, added)
		return nil
	}
}

// WithMaxDepth bounds how deep arrays and objects nest. The default is 64, and the most is 1,000.
func WithMaxDepth(levels int) Option {
	return func(c *config) error { return set(&c.limits.depth, "WithMaxDepth", levels, ceilings.depth) }
}

// WithMaxStringBytes bounds every string and member name, in bytes of UTF-8 once unescaped. The default is 256 KiB.
func WithMaxStringBytes(n int) Option {
	return func(c *config) error {
		return set(&c.limits.stringBytes, "WithMaxStringBytes", n, ceilings.stringBytes)
	}
}

// WithMaxMembers bounds the items of every array and the members of every object. The default is 10,000.
func WithMaxMembers(n int) Option {
	return func(c *config) error { return set(&c.limits.members, "WithMaxMembers", n, ceilings.members) }
}

// WithMaxNumberLength bounds the characters of every number. The default is 100, and the most is 10,000.
func WithMaxNumberLength(n int) Option {
	return func(c *config) error {
		return set(&c.limits.numberLength, "WithMaxNumberLength", n, ceilings.numberLength)
	}
}

// WithMaxExponent bounds the exponent that a number is written with, to ±n. The default is 400, and the most is 10,000.
func WithMaxExponent(n int) Option {
	return func(c *config) error { return set(&c.limits.exponent, "WithMaxExponent", n, ceilings.exponent) }
}

// WithWorkBudget sets how many steps validation may take for each byte of the payload. Every payload is counted as
// 10,000 bytes longer than it is, and applying one subschema to one value takes about 100 steps. A payload that needs
// more is out_of_bounds. The default is 200, and the most is 1,000,000.
func WithWorkBudget(stepsPerByte int) Option {
	return func(c *config) error { return set(&c.stepsPerByte, "WithWorkBudget", stepsPerByte, 1_000_000) }
}

func set(setting *int, name string, value, most int) error {
	switch {
	case value < 1:
		return fmt.Errorf("%s: %d is too low; it must be at least 1", name, value)
	case value > most:
		return fmt.Errorf("%s: %d is too high; it must be at most %d", name, value, most)
	}
	*setting = value
	return nil
}
