package schema

import (
	"fmt"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/millguard/millguard/verdict"
)

// nameIndex is every member name that a schema declares, anywhere.
//
// encoding/json fills a struct field from any name that matches when case is ignored, and JSON Schema does not. So a
// member "AMOUNT" would pass by the rules for "amount" and still reach the handler as the amount.
type nameIndex struct {
	// twinned has each declared name, and says whether another declared name differs from it only by case.
	twinned map[string]bool
	folded  map[string][]string
}

// declaredBy returns the member names that the keywords of s mention.
func declaredBy(s *jsonschema.Schema) map[string]bool {
	names := slices.Concat(s.Required, slices.Collect(maps.Keys(s.Properties)), slices.Collect(maps.Keys(s.DependentSchemas)))
	for name, required := range s.DependentRequired {
		names = append(append(names, name), required...)
	}
	for name, dependency := range s.Dependencies {
		required, _ := dependency.([]string)
		names = append(append(names, name), required...)
	}
	for _, value := range slices.Concat(s.Constant, s.Enum) {
		names = append(names, sortedNames(value)...)
	}
	declared := map[string]bool{}
	for _, name := range names {
		declared[name] = true
	}
	return declared
}

func newNameIndex(g *graph) *nameIndex {
	index := &nameIndex{twinned: map[string]bool{}, folded: map[string][]string{}}
	for _, n := range g.nodes {
		// A name that propertyNames allows or forbids by its spelling is declared too.
		for _, rule := range inPlace(targetsOf(nil, n, func(e edge) bool { return e.reach == memberNames })) {
			for _, value := range slices.Concat(rule.source.Constant, rule.source.Enum) {
				if name, ok := value.(string); ok {
					n.declared[name] = true
				}
			}
		}
		maps.Copy(index.twinned, n.declared)
		for _, value := range slices.Concat(n.source.Constant, n.source.Enum) {
			n.literals = n.literals.with(value)
		}
		n.literals.eachName(func(name string) { index.twinned[name] = true })
	}
	for _, name := range slices.Sorted(maps.Keys(index.twinned)) {
		key := string(appendFolded(nil, name))
		index.folded[key] = append(index.folded[key], name)
	}
	for name := range index.twinned {
		index.twinned[name] = len(index.spellings(name)) > 1
	}
	return index
}

func targetsOf(targets []*node, n *node, wanted func(edge) bool) []*node {
	for _, e := range n.edges {
		if wanted(e) {
			targets = append(targets, e.to)
		}
	}
	return targets
}

// spellings returns the declared names that equal name when case is ignored.
func (x *nameIndex) spellings(name string) []string {
	var room [64]byte
	return x.folded[string(appendFolded(room[:0], name))]
}

func (x *nameIndex) hasLookalike(name string) bool {
	twinned, declared := x.twinned[name]
	return twinned || !declared && len(x.spellings(name)) > 0
}

// inMember puts f under name, which it shows only if the schema declares it.
func (x *nameIndex) inMember(f *fault, name string) *fault {
	if _, declared := x.twinned[name]; declared {
		return f.inMember(name)
	}
	return f.inUndeclared(name)
}

// findLookalike finds a member that is not declared at its place, where one that differs only by case is. All branches
// count, matching or not, since the lookalike may be the very reason that one does not match. listed is what a const or
// an enum further up has at this place.
func (x *nameIndex) findLookalike(m *meter, value any, nodes []*node, listed []*literals) *fault {
	if len(nodes)+len(listed) == 0 || !isContainer(value) {
		return nil
	}
	nodes = inPlace(nodes)
	perChild := int64(len(nodes))
	for _, n := range nodes {
		perChild += int64(len(n.edges))
		if n.literals != nil {
			listed = append(listed, n.literals)
		}
	}
	perChild += lookupSteps * int64(len(listed))
	m.spend(visitSteps + memberSteps*int64(len(nodes)) + perChild)

	if items, ok := value.([]any); ok {
		for i, item := range items {
			m.spend(perChild)
			if f := x.findLookalike(m, item, itemTargets(nodes, i), itemLiterals(listed, i)); f != nil {
				return f.inItem(i)
			}
		}
		return nil
	}
	declared := func(name string) bool {
		m.spend(lookupSteps * int64(len(nodes)+len(listed)))
		return slices.ContainsFunc(nodes, func(n *node) bool { return n.declared[name] }) ||
			slices.ContainsFunc(listed, func(l *literals) bool { return l.declares(name) })
	}
	for _, name := range sortedNames(value) {
		if x.hasLookalike(name) && !declared(name) {
			spellings := x.spellings(name)
			if i := slices.IndexFunc(spellings, declared); i >= 0 {
				return &fault{
					reason: verdict.Ambiguous,
					rule:   fmt.Sprintf("a member name differs only by case from %q", spellings[i]),
				}
			}
		}
		if member := value.(map[string]any)[name]; isContainer(member) {
			m.spend(perChild)
			if f := x.findLookalike(m, member, memberTargets(m, nodes, name), memberLiterals(listed, name)); f != nil {
				return x.inMember(f, name)
			}
		}
	}
	return nil
}

func itemTargets(nodes []*node, index int) (targets []*node) {
	for _, n := range nodes {
		targets = targetsOf(targets, n, func(e edge) bool {
			return e.reach == oneItem && index == e.index || e.reach == laterItems && index >= e.index
		})
	}
	return targets
}

func memberTargets(m *meter, nodes []*node, name string) (targets []*node) {
	for _, n := range nodes {
		before := len(targets)
		targets = targetsOf(targets, n, func(e edge) bool {
			if e.reach == matchedMembers {
				return e.pattern.matches(m, name)
			}
			return e.reach == namedMember && e.name == name
		})
		if len(targets) == before {
			targets = targetsOf(targets, n, func(e edge) bool { return e.reach == otherMembers })
		}
	}
	return targets
}
