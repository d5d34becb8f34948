package schema

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/millguard/millguard/internal/digest"
	"github.com/millguard/millguard/internal/hidden"
)

// compileError is an error of the library or the loader, in words for the author of the schema.
type compileError struct {
	text  string
	cause error
}

func (e *compileError) Error() string { return e.text }
func (e *compileError) Unwrap() error { return e.cause }

// compile makes a Schema of src, or of the fragment in it.
func compile(fsys fs.FS, name, fragment string, src []byte, opts []Option) (*Schema, error) {
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	root := &document{url: localURL(name)}
	if root.value, err = parseSource(name, src); err == nil && root.apiDraft() != nil && fragment == "" && !cfg.lax {
		err = errors.New("it describes an API; name one of its schemas, as in FILE#/components/schemas/Order")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", strings.TrimSpace("schema "+name), err)
	}
	if !cfg.draftNamed && fragment != "" {
		cfg.draft = cmp.Or(root.apiDraft(), cfg.draft)
	}
	l := &loader{config: cfg, documents: []*document{root}, patterns: patterns{}, standIns: map[string]string{}}
	if fsys != nil {
		l.mountRoot(fsys, name, root.value)
	}
	g, warnings, err := l.compileGraph(fragment)
	// Only the library knows which places count, and it has no type for this error.
	if err != nil && strings.HasSuffix(err.Error(), "have same canonical-uri") {
		l.separateIDs = true
		g, warnings, err = l.compileGraph(fragment)
	}
	if err != nil {
		return nil, l.reword(err)
	}
	g.tagBranches()
	s := &Schema{graph: g, names: newNameIndex(g), limits: cfg.limits, stepsPerByte: cfg.stepsPerByte}
	sources := []string{fragment, fmt.Sprint(cfg.limits, cfg.stepsPerByte, cfg.lax)}
	for _, doc := range l.documents {
		sources = append(sources, fmt.Sprintf("%#v", doc.value))
	}
	sum := digest.Of("millguard schema 1", slices.Sorted(slices.Values(sources))...)
	s.sourceDigest = hidden.New(hex.EncodeToString(sum[:6]))
	g.program, g.warnings = compileProgram(g), warnings
	s.engines, s.passes = &sync.Pool{New: func() any { return newEngine(s) }}, &sync.Pool{New: func() any { return newPass(s) }}
	if cfg.lint {
		if err := lintError(s.Lint()); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (l *loader) compileGraph(fragment string) (g *graph, warnings []string, err error) {
	// The library trusts its meta-schemas to have checked every keyword's type, and they miss a few.
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("a keyword has a value of the wrong kind: %v", r)
		}
	}()
	k := newLinker(l)
	compiler := jsonschema.NewCompiler()
	compiler.Draft = l.draft
	compiler.LoadURL = l.open
	compiler.RegisterExtension(originExtension, nil, k)
	root, err := compiler.Compile(l.documents[0].url + "#" + fragment)
	if err != nil {
		return nil, nil, err
	}
	if g, err = k.link(root); err != nil {
		return nil, nil, err
	}
	starts, err := l.index(compiler, fragment)
	if err != nil {
		return nil, nil, err
	}
	// A $ref can make a schema of a value that no keyword leads to.
	for _, n := range g.nodes {
		starts = append(starts, n.source)
		at, _ := l.written(n.source)
		n.location = localNames.Replace(cmp.Or(at, n.source.Location))
	}
	warnings, err = l.checkKeywords(starts)
	return g, warnings, err
}

func (l *loader) reword(err error) error {
	if wrapper, ok := errors.AsType[*jsonschema.SchemaError](err); ok && wrapper.Err != nil {
		err = wrapper.Err
	}
	text, cause := strings.TrimPrefix(err.Error(), "jsonschema: "), err
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		leaf := deepestCause(invalid)
		place, _ := url.PathUnescape(leaf.InstanceLocation)
		// The library checks a file as soon as it has read it, and a part of one when a $ref first leads there.
		file := ""
		if invalid.InstanceLocation == "" {
			file = l.latest.url
		}
		text, cause = fmt.Sprintf("%s#%s: not valid JSON Schema: %s", file, place, leaf.Message), nil
	}
	if _, ok := errors.AsType[jsonschema.InfiniteLoopError](err); ok {
		cause = nil // No type of the library is part of the API.
	}
	return &compileError{text: "schema: " + localNames.Replace(text), cause: cause}
}

func deepestCause(err *jsonschema.ValidationError) *jsonschema.ValidationError {
	if len(err.Causes) == 0 {
		return err
	}
	leaves := make([]*jsonschema.ValidationError, len(err.Causes))
	for i, cause := range err.Causes {
		leaves[i] = deepestCause(cause)
	}
	return slices.MinFunc(leaves, func(a, b *jsonschema.ValidationError) int {
		return cmp.Or(
			strings.Count(b.InstanceLocation, "/")-strings.Count(a.InstanceLocation, "/"),
			cmp.Compare(a.InstanceLocation, b.InstanceLocation),
			cmp.Compare(a.KeywordLocation, b.KeywordLocation))
	})
}
