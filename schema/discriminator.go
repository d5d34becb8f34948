package schema

import (
	"cmp"
	"maps"
	"slices"
)

// tagDepth is how far below a value a discriminating member may be: /kind, or /meta/type.
const tagDepth = 2

// tag is the values that a subschema allows at one place below its own. Where the branches of a oneOf or an anyOf have
// different ones, most are ruled out at a glance, and the one that is left is the one that was meant.
type tag struct {
	place    string // a JSON pointer
	names    []string
	values   *valueSet
	required bool
}

// rulesOut reports whether value is sure not to match the subschema.
func (t *tag) rulesOut(m *meter, value any) bool {
	for _, name := range t.names {
		object, ok := value.(map[string]any)
		if !ok {
			return false
		}
		if value, ok = object[name]; !ok {
			return t.required
		}
	}
	return !t.values.has(m, value)
}

// tagBranches gives a tag to the edges of each choice that has a discriminating member.
func (g *graph) tagBranches() {
	known := tagger{}
	for _, n := range g.nodes {
		for _, keyword := range []string{"anyOf", "oneOf"} {
			kinds := map[string]map[string]bool{} // By place, the different sets of values.
			for _, branch := range n.subschemas(keyword) {
				for place, t := range known.tags(branch, tagDepth) {
					if kinds[place] == nil {
						kinds[place] = map[string]bool{}
					}
					kinds[place][t.values.rule] = true
				}
			}
			if delete(kinds, ""); len(kinds) == 0 {
				continue
			}
			best := slices.MinFunc(slices.Collect(maps.Keys(kinds)), func(a, b string) int {
				return cmp.Or(len(kinds[b])-len(kinds[a]), len(a)-len(b), cmp.Compare(a, b))
			})
			for i, e := range n.edges {
				if e.keyword == keyword && len(kinds[best]) > 1 {
					n.edges[i].tag = known.tags(e.to, tagDepth)[best]
				}
			}
		}
	}
}

// tagger remembers the tags of each node, by place, down to each depth.
type tagger map[[2]int]map[string]*tag

func (known tagger) tags(n *node, depth int) map[string]*tag {
	key := [2]int{n.index, depth}
	if found, ok := known[key]; ok {
		return found
	}
	found, parts := map[string]*tag{}, conjuncts(n)
	offer := func(t *tag) {
		if other := found[t.place]; other == nil || len(t.values.keys) < len(other.values.keys) {
			found[t.place] = t
		}
	}
	for _, part := range parts {
		if choices := part.assertions.choices; len(choices) > 0 {
			offer(&tag{values: &choices[0], required: true})
		}
		for _, e := range part.edges {
			if e.reach != namedMember || depth == 0 {
				continue
			}
			for _, t := range known.tags(e.to, depth-1) {
				offer(&tag{
					place: "/" + pointerEscapes.Replace(e.name) + t.place, names: append([]string{e.name}, t.names...), values: t.values,
					required: t.required && slices.ContainsFunc(parts, func(p *node) bool { return slices.Contains(p.applied.Required, e.name) }),
				})
			}
		}
	}
	known[key] = found
	return found
}
