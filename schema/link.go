package schema

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

const (
	originExtension = "origin"
	// maxNodes stops dynamic scopes that multiply.
	maxNodes = 100_000
	// recursiveAnchor is the name under which a scope holds $recursiveAnchor. No $dynamicAnchor can have it.
	recursiveAnchor = "#"
)

// linker turns the library's compiled schema into a graph. It resolves $dynamicRef and $recursiveRef ahead of time, by
// making one node for each scope that a subschema is reached in. Evaluation then needs no memory of its path.
type linker struct {
	*loader
	anchors map[string]bool // the name of every $dynamicAnchor
	made    map[scoped]*node
	graph   graph
	err     error
}

type scoped struct {
	source *jsonschema.Schema
	scope  string
}

// scope maps an anchor's name to its schema in the outermost resource that has one.
type scope map[string]*jsonschema.Schema

// origin is what the library does not export of a compiled schema. Parts of the drafts' meta-schemas have none.
type origin struct {
	context              jsonschema.CompilerContext
	dynamicRef           string
	nullable, hasContent bool
	content              *content
}

func (*origin) Validate(jsonschema.ValidationContext, any) error { return nil }

func newLinker(l *loader) *linker {
	return &linker{loader: l, anchors: map[string]bool{}, made: map[scoped]*node{}}
}

// Compile is called by the library for each schema object.
func (k *linker) Compile(context jsonschema.CompilerContext, object map[string]any) (jsonschema.ExtSchema, error) {
	if name, ok := object["$dynamicAnchor"].(string); ok {
		k.anchors[name] = true
	}
	from := &origin{context: context, nullable: object["nullable"] == true, hasContent: object["contentSchema"] != nil}
	from.dynamicRef, _ = object["$dynamicRef"].(string)
	var err error
	if from.hasContent && k.checksContent {
		from.content, err = compileContent(context, object)
	}
	return from, err
}

func (k *linker) link(root *jsonschema.Schema) (*graph, error) {
	g := &k.graph
	g.root = k.node(root, nil)
	if len(g.nodes) > maxNodes {
		return nil, fmt.Errorf("there are more than %d subschemas once dynamic references are resolved", maxNodes)
	}
	return g, cmp.Or(k.err, g.markCycles())
}

func (k *linker) node(source *jsonschema.Schema, outer scope) *node {
	in := k.enter(source, outer)
	key := scoped{source: source}
	for _, name := range slices.Sorted(maps.Keys(in)) {
		key.scope += fmt.Sprintf("%s=%p ", name, in[name])
	}
	if n := k.made[key]; n != nil || len(k.graph.nodes) > maxNodes {
		return n
	}
	n := &node{index: len(k.graph.nodes), source: source, applied: appliedPart(source), declared: declaredBy(source)}
	k.made[key] = n
	k.graph.nodes = append(k.graph.nodes, n)

	from, _ := source.Extensions[originExtension].(*origin)
	from = cmp.Or(from, &origin{})
	n.assertions = newAssertions(source, k.lax, from.nullable)
	if source.Pattern != nil {
		n.assertions.pattern = k.pattern(source, source.Pattern)
	}
	n.applied.AllOf = slices.Concat(source.AllOf, dynamicTargets(source, in))
	matched := map[*regexp.Regexp]*jsonschema.Schema{}
	rewire(&n.applied, func(e edge, sub *jsonschema.Schema) *jsonschema.Schema {
		if e.pattern != nil {
			e.pattern = k.pattern(source, e.pattern.Regexp)
			matched[e.pattern.Regexp] = sub
		}
		e.to = k.node(sub, in)
		n.edges = append(n.edges, e)
		return sub
	})
	n.applied.PatternProperties = matched
	if n.content, n.uncheckedContent = from.content, from.hasContent && from.content == nil; n.content != nil {
		to := k.node(n.content.schema, in)
		n.edges = append(n.edges, edge{keyword: "contentSchema", reach: stringContent, to: to})
	}
	return n
}

// pattern returns what a pattern that the library has compiled as RE2 means.
func (k *linker) pattern(in *jsonschema.Schema, re *regexp.Regexp) *pattern {
	p, err := k.patterns.compile(k.asWritten(re.String()))
	if err != nil {
		k.err = cmp.Or(k.err, fmt.Errorf("%s: %w", in.Location, err))
		return &pattern{Regexp: re}
	}
	return p
}

// enter returns outer with the anchors of the resource that source belongs to.
func (k *linker) enter(source *jsonschema.Schema, outer scope) scope {
	in := scope{}
	draft := draftNumbers[source.Draft]
	if source.RecursiveAnchor && draft >= 2019 {
		in[recursiveAnchor] = source
	}
	if source.DynamicAnchor != "" && draft >= 2020 {
		in[source.DynamicAnchor] = source
	}
	if from, ok := source.Extensions[originExtension].(*origin); ok && draft >= 2019 {
		if root, err := from.context.CompileRef("#", "", false); err == nil && root.RecursiveAnchor {
			in[recursiveAnchor] = root
		}
		for name := range k.anchors {
			if outer[name] != nil || draft < 2020 {
				continue
			}
			// An error says that the resource has no such anchor.
			if anchor, err := from.context.CompileRef("#"+name, "", false); err == nil && anchor.DynamicAnchor == name {
				in[name] = anchor
			}
		}
	}
	maps.Copy(in, outer)
	return in
}

// dynamicTargets returns where the $recursiveRef and $dynamicRef of source lead in that scope.
func dynamicTargets(source *jsonschema.Schema, in scope) (targets []*jsonschema.Schema) {
	if target := source.RecursiveRef; target != nil {
		if outermost := in[recursiveAnchor]; outermost != nil && target.RecursiveAnchor {
			target = outermost
		}
		targets = append(targets, target)
	}
	if target := source.DynamicRef; target != nil {
		// A reference that reaches its target by a JSON pointer is an ordinary one.
		from, ok := source.Extensions[originExtension].(*origin)
		byAnchor := !ok || strings.HasSuffix(from.dynamicRef, "#"+target.DynamicAnchor)
		if outermost := in[target.DynamicAnchor]; outermost != nil && byAnchor {
			target = outermost
		}
		targets = append(targets, target)
	}
	return targets
}
