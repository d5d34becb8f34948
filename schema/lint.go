package schema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Finding is a place where a schema leaves a payload open or without a bound.
type Finding struct {
	// Place is where in a payload, as a JSON pointer in which * stands for any item or undeclared member. The whole
	// payload is "/".
	Place string `json:"place"`
	// Code is stable: unbounded_string, unbounded_number, unbounded_array, unbounded_map, unbounded_names, open_object,
	// any_value, unchecked_content or too_complex.
	Code string `json:"code"`
	// Detail says what to add.
	Detail string `json:"detail"`
	// Location is the subschema to add it to, as FILE#POINTER.
	Location string `json:"location"`
}

// String returns the finding as one printable line.
func (f Finding) String() string {
	return fmt.Sprintf("%s: %s: %s (%s)", clip(f.Place), f.Code, f.Detail, clip(f.Location))
}

// Lint names each string, number, array and map that the schema allows without a bound, each open object, and each
// place that allows any value, ordered by place. With no finding, the schema itself bounds every field of a payload.
//
// A bound counts wherever it is sure to apply: through $ref or allOf, in every branch of anyOf or oneOf, or in both
// then and else. One that follows only from not or from a dependency does not count.
func (s *Schema) Lint() (findings []Finding) {
	if s == nil || s.graph == nil {
		return nil // It allows nothing.
	}
	l := newLinter()
	root := s.graph.root
	defer func() {
		switch r := recover().(type) {
		case nil:
		case budgetSpent:
			l.report(visit{}, root, "too_complex", "there are too many combinations of branches to check them all")
		default:
			panic(r)
		}
		findings = slices.SortedFunc(maps.Keys(l.found), func(a, b Finding) int {
			return cmp.Or(cmp.Compare(a.Place, b.Place), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Location, b.Location),
				cmp.Compare(a.Detail, b.Detail))
		})
	}()
	// Breadth first, so that a recursive or shared subschema is reported at its outermost place.
	for l.queue = []visit{{term: l.termOf(root)}}; len(l.queue) > 0; l.queue = l.queue[1:] {
		l.check(l.queue[0])
	}
	return nil
}

func lintError(findings []Finding) error {
	if len(findings) == 0 {
		return nil
	}
	const most = 50
	lines := []string{"schema: WithLint: the schema is not closed and bounded:"}
	for _, f := range findings[:min(most, len(findings))] {
		lines = append(lines, f.String())
	}
	if len(findings) > most {
		lines = append(lines, fmt.Sprintf("and %d more", len(findings)-most))
	}
	return errors.New(strings.Join(lines, "\n  "))
}

// lintSteps ends a lint within seconds. Mixing allOf and anyOf under recursion can give terms without end.
const lintSteps = 30_000_000

type linter struct {
	terms
	queue   []visit
	visited map[*term]bool
	found   map[Finding]bool
}

// visit is a place in the payload, with what the schema demands there.
type visit struct {
	parent *visit
	step   string
	term   *term
}

func (v visit) place() string {
	var steps []string
	for at := &v; at.parent != nil; at = at.parent {
		steps = append(steps, at.step)
	}
	slices.Reverse(steps)
	return "/" + strings.Join(steps, "/")
}

func newLinter() *linter {
	return &linter{terms: newTerms(lintSteps), visited: map[*term]bool{}, found: map[Finding]bool{}}
}

func (l *linter) report(v visit, n *node, code, detail string) {
	l.found[Finding{Place: v.place(), Code: code, Detail: detail, Location: n.location}] = true
}

// demand reports the subschemas that keep v from meeting g, and returns them.
func (l *linter) demand(v visit, g goal, code, detail string) []*node {
	culprits := l.culprits(v.term, g)
	for _, n := range culprits {
		if hasType(n) {
			l.report(v, n, code, detail)
		} else {
			l.report(v, n, "any_value", "without a type, values of any kind and size pass; add type")
		}
	}
	return culprits
}

func (l *linter) check(v visit) {
	l.demand(v, boundedString, "unbounded_string", "add maxLength")

	switch low, high := l.meets(v.term, boundedBelow), l.meets(v.term, boundedAbove); {
	case high:
		l.demand(v, boundedBelow, "unbounded_number", "add minimum")
	case low:
		l.demand(v, boundedAbove, "unbounded_number", "add maximum")
	default:
		l.demand(v, boundedAbove, "unbounded_number", "add minimum and maximum")
	}

	unbounded := l.demand(v, boundedArray, "unbounded_array", "add maxItems")
	open := l.demand(v, statesMembers, "open_object", `add "additionalProperties": false`)
	if len(open) == 0 {
		l.demand(v, boundedMap, "unbounded_map", "add maxProperties")
		l.demand(v, boundedNames, "unbounded_names", "add propertyNames with a maxLength")
	}

	nodes := l.nodesOf(v.term)
	for _, n := range nodes {
		if n.uncheckedContent {
			l.report(v, n, "unchecked_content", "contentSchema checks nothing; compile with WithContentSchema, or give --content-schema")
		}
		for _, inner := range n.subschemas("contentSchema") { // The JSON in a string has the string's place.
			if t := l.termOf(inner); !l.visited[t] {
				l.visited[t], l.queue = true, append(l.queue, visit{parent: v.parent, step: v.step, term: t})
			}
		}
	}
	// What an open object or a value without a type says nothing of has been reported with it.
	itemsReported := len(unbounded) > 0 && !slices.ContainsFunc(unbounded, hasType)
	for _, s := range itemSlots(nodes) {
		l.descend(v, s, itemsReported, nodes)
	}
	for _, s := range memberSlots(nodes) {
		l.descend(v, s, len(open) > 0, nodes)
	}
}

// descend queues what v demands of the items or members in s.
func (l *linter) descend(v visit, s slot, reported bool, nodes []*node) {
	child := visit{parent: &v, step: anyName}
	switch s.reach {
	case namedMember:
		child.step = pointerEscapes.Replace(s.name)
	case oneItem:
		child.step = strconv.Itoa(s.index)
	}
	for _, branch := range l.inside(v.term, s, map[*term]*term{}).branches() {
		switch {
		case branch != l.unstated:
			if !l.visited[branch] {
				l.visited[branch], child.term = true, branch
				l.queue = append(l.queue, child)
			}
		case !reported:
			detail := "nothing describes this member; add it to properties"
			if s.kind() == "array" {
				detail = "nothing describes these items; add items"
			}
			declares := func(n *node) bool { return slices.Contains(n.assertions.types, s.kind()) }
			l.report(child, nodes[max(0, slices.IndexFunc(nodes, declares))], "any_value", detail)
		}
	}
}

func hasType(n *node) bool { return len(n.assertions.types) > 0 }

// culprits returns where a keyword would make t meet g: in each branch that fails, and of subschemas that apply
// together, in the first that names a type.
func (l *linter) culprits(t *term, g goal) []*node {
	known := map[*term][]*node{}
	var blame func(t *term) []*node
	blame = func(t *term) []*node {
		found, ok := known[t]
		switch {
		case ok || l.meets(t, g):
			return found
		case t.node != nil:
			return []*node{t.node}
		}
		for _, part := range t.parts {
			more := blame(part)
			l.spend(int64(1 + len(more)))
			switch {
			case t.choice:
				found = append(found, more...)
			case slices.ContainsFunc(found, hasType):
			case found == nil, part.choice, slices.ContainsFunc(more, hasType):
				found = slices.Clone(more)
			}
		}
		slices.SortFunc(found, func(a, b *node) int { return a.index - b.index })
		known[t] = slices.Compact(found)
		return known[t]
	}
	return blame(t)
}
