package schema

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// graph is a compiled schema in which every reference, dynamic ones too, has one target. It never changes, and has its
// own copy of any meta-schema that it uses, since the library shares those with the whole program.
type graph struct {
	root  *node
	nodes []*node
	// program has the single pass's op for each node.
	program  []op
	warnings []string
}

// node is one subschema in one dynamic scope.
type node struct {
	index  int
	source *jsonschema.Schema
	// location is the file and the JSON pointer at which it was written.
	location string
	// applied has the keywords that the library evaluates. Its subschemas are the sources of edges.
	applied jsonschema.Schema
	// assertions are the keywords that are evaluated here, because the library's cost for them cannot be counted.
	assertions assertions
	edges      []edge
	// declared are the member names that the node's own keywords mention.
	declared map[string]bool
	// literals are those in its const and enum, at any depth.
	literals *literals
	// content is its contentSchema, if that is checked, and uncheckedContent says that it has one which is not.
	content          *content
	uncheckedContent bool
	// recursive says that a cycle can be reached from the node.
	recursive bool
}

// reach is the value that a subschema applies to.
type reach int

const (
	sameValue      reach = iota
	namedMember          // edge.name
	matchedMembers       // edge.pattern
	otherMembers
	memberNames
	oneItem    // edge.index
	laterItems // from edge.index on
	stringContent
)

type edge struct {
	// keyword is the one of draft 2020-12 that has this effect, and allOf for a reference.
	keyword string
	reach   reach
	name    string
	pattern *pattern
	index   int
	to      *node
	// tag is set for a branch of a choice that has a discriminating member.
	tag *tag
}

func (n *node) subschemas(keyword string) []*node {
	return targetsOf(nil, n, func(e edge) bool { return e.keyword == keyword })
}

// rewire replaces each subschema of s, in a fixed order, with what swap returns. s gets new maps and slices, so it
// may be a shallow copy.
func rewire(s *jsonschema.Schema, swap func(edge, *jsonschema.Schema) *jsonschema.Schema) {
	one := func(e edge, sub *jsonschema.Schema) *jsonschema.Schema {
		if sub == nil {
			return nil
		}
		return swap(e, sub)
	}
	list := func(e edge, subs []*jsonschema.Schema) []*jsonschema.Schema {
		subs = slices.Clone(subs)
		for e.index = range subs {
			subs[e.index] = swap(e, subs[e.index])
		}
		return subs
	}
	named := func(e edge, subs map[string]*jsonschema.Schema) map[string]*jsonschema.Schema {
		subs = maps.Clone(subs)
		for _, e.name = range slices.Sorted(maps.Keys(subs)) {
			subs[e.name] = swap(e, subs[e.name])
		}
		return subs
	}
	prefix := edge{keyword: "prefixItems", reach: oneItem}
	either := func(e edge, value any) any {
		switch sub := value.(type) {
		case *jsonschema.Schema:
			return swap(e, sub)
		case []*jsonschema.Schema:
			return list(prefix, sub)
		}
		return value
	}

	s.Ref, s.Not = one(edge{keyword: "allOf"}, s.Ref), one(edge{keyword: "not"}, s.Not)
	s.If, s.Then, s.Else = one(edge{keyword: "if"}, s.If), one(edge{keyword: "then"}, s.Then), one(edge{keyword: "else"}, s.Else)
	s.AllOf, s.AnyOf, s.OneOf = list(edge{keyword: "allOf"}, s.AllOf), list(edge{keyword: "anyOf"}, s.AnyOf), list(edge{keyword: "oneOf"}, s.OneOf)
	s.DependentSchemas = named(edge{keyword: "dependentSchemas"}, s.DependentSchemas)
	s.Dependencies = maps.Clone(s.Dependencies)
	for _, name := range slices.Sorted(maps.Keys(s.Dependencies)) {
		s.Dependencies[name] = either(edge{keyword: "dependentSchemas", name: name}, s.Dependencies[name])
	}

	s.Properties = named(edge{keyword: "properties", reach: namedMember}, s.Properties)
	matched := maps.Clone(s.PatternProperties)
	byLocation := func(a, b *regexp.Regexp) int { return strings.Compare(matched[a].Location, matched[b].Location) }
	for _, re := range slices.SortedFunc(maps.Keys(matched), byLocation) {
		matched[re] = swap(edge{keyword: "patternProperties", reach: matchedMembers, pattern: &pattern{Regexp: re}}, matched[re])
	}
	s.PatternProperties = matched
	s.AdditionalProperties = either(edge{keyword: "additionalProperties", reach: otherMembers}, s.AdditionalProperties)
	s.UnevaluatedProperties = one(edge{keyword: "unevaluatedProperties", reach: otherMembers}, s.UnevaluatedProperties)
	s.PropertyNames = one(edge{keyword: "propertyNames", reach: memberNames}, s.PropertyNames)

	tuple, _ := s.Items.([]*jsonschema.Schema)
	rest := edge{keyword: "items", reach: laterItems, index: len(tuple) + len(s.PrefixItems)}
	s.Items, s.AdditionalItems = either(rest, s.Items), either(rest, s.AdditionalItems)
	s.PrefixItems, s.Items2020 = list(prefix, s.PrefixItems), one(rest, s.Items2020)
	rest.keyword = "unevaluatedItems"
	s.UnevaluatedItems, s.Contains = one(rest, s.UnevaluatedItems), one(edge{keyword: "contains", reach: laterItems}, s.Contains)
}

// appliedPart returns the keywords of s that are left to the library.
func appliedPart(s *jsonschema.Schema) jsonschema.Schema {
	// The library lets a count such as 1e30 overflow.
	count := func(n int) int {
		if n < -1 {
			return math.MaxInt
		}
		return n
	}
	return jsonschema.Schema{
		Ref: s.Ref, Not: s.Not, AllOf: s.AllOf, AnyOf: s.AnyOf, OneOf: s.OneOf, If: s.If, Then: s.Then, Else: s.Else,

		MinProperties: count(s.MinProperties), MaxProperties: count(s.MaxProperties), Required: s.Required,
		Properties: s.Properties, PatternProperties: s.PatternProperties, PropertyNames: s.PropertyNames,
		AdditionalProperties: s.AdditionalProperties, UnevaluatedProperties: s.UnevaluatedProperties,
		Dependencies: s.Dependencies, DependentRequired: s.DependentRequired, DependentSchemas: s.DependentSchemas,

		MinItems: count(s.MinItems), MaxItems: count(s.MaxItems),
		Items: s.Items, AdditionalItems: s.AdditionalItems, PrefixItems: s.PrefixItems, Items2020: s.Items2020,
		Contains: s.Contains, ContainsEval: s.ContainsEval, UnevaluatedItems: s.UnevaluatedItems,
		MinContains: count(s.MinContains), MaxContains: count(s.MaxContains),

		MinLength: count(s.MinLength), MaxLength: count(s.MaxLength),
		Minimum: s.Minimum, ExclusiveMinimum: s.ExclusiveMinimum,
		Maximum: s.Maximum, ExclusiveMaximum: s.ExclusiveMaximum, MultipleOf: s.MultipleOf,
	}
}

// markCycles sets recursive, and refuses a cycle that never moves on to another value.
func (g *graph) markCycles() error {
	inPlace := g.reachesCycle(func(e edge) bool { return e.reach == sameValue })
	anywhere := g.reachesCycle(func(edge) bool { return true })
	for _, n := range g.nodes {
		if inPlace[n.index] {
			return fmt.Errorf("%s: infinite loop: references apply a schema to the same value again", n.source.Location)
		}
		n.recursive = anywhere[n.index]
	}
	return nil
}

func (g *graph) reachesCycle(follow func(edge) bool) []bool {
	entered, reaches := make([]bool, len(g.nodes)), make([]bool, len(g.nodes))
	var visit func(n *node) bool
	visit = func(n *node) bool {
		if !entered[n.index] {
			// Whoever meets the node while it is being visited has found a cycle.
			entered[n.index], reaches[n.index] = true, true
			reaches[n.index] = slices.ContainsFunc(n.edges, func(e edge) bool { return follow(e) && visit(e.to) })
		}
		return reaches[n.index]
	}
	for _, n := range g.nodes {
		visit(n)
	}
	return reaches
}

// inPlace returns nodes and all that they may apply to the same value, each once, whichever branches are taken.
func inPlace(nodes []*node) []*node {
	return closure(nodes, func(e *edge) bool { return e.reach == sameValue })
}

// conjuncts returns n and the subschemas that a value must match if it is to match n.
func conjuncts(n *node) []*node {
	return closure([]*node{n}, func(e *edge) bool { return e.keyword == "allOf" })
}

func closure(nodes []*node, follow func(*edge) bool) []*node {
	var all []*node
	seen := map[*node]bool{}
	var add func(n *node)
	add = func(n *node) {
		if seen[n] {
			return
		}
		seen[n] = true
		all = append(all, n)
		for i := range n.edges {
			if follow(&n.edges[i]) {
				add(n.edges[i].to)
			}
		}
	}
	for _, n := range nodes {
		add(n)
	}
	return all
}
