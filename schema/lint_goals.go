package schema

import (
	"regexp/syntax"
	"slices"
)

// goal is something to be shown of every value of one kind that a term allows. A term that allows no value of that kind,
// or only some that it lists, meets it.
type goal uint16

const (
	boundedString goal = 1 << iota
	boundedBelow
	boundedAbove
	boundedArray
	statesMembers // an object's undeclared members are forbidden or described
	boundedMap
	boundedNames
	listedStrings
	listedValues // of every kind
)

func (x *terms) meets(t *term, g goal) bool {
	if x.spend(1); (t.met|t.unmet)&g != 0 {
		return t.met&g != 0
	}
	var met bool
	switch {
	case t.node != nil:
		// Under recursion a goal can depend on itself, and that shows nothing.
		t.unmet |= g
		met = x.nodeMeets(t.node, g)
	case t.choice:
		met = !slices.ContainsFunc(t.parts, func(part *term) bool { return !x.meets(part, g) })
	default:
		met = slices.ContainsFunc(t.parts, func(part *term) bool { return x.meets(part, g) })
	}
	if met {
		t.met |= g
	} else {
		t.unmet |= g
	}
	return met
}

// allowsAny says whether the own keywords of n allow values of one of these kinds without listing them.
func allowsAny(n *node, kinds ...string) bool {
	a := &n.assertions
	return len(a.choices) == 0 &&
		(len(a.types) == 0 || slices.ContainsFunc(kinds, func(kind string) bool { return slices.Contains(a.types, kind) }))
}

func (x *terms) nodeMeets(n *node, g goal) bool {
	s, a := &n.applied, &n.assertions
	switch g {
	case listedStrings:
		return !allowsAny(n, "string")
	case listedValues:
		return !allowsAny(n, "string", "number", "integer", "array", "object")
	case boundedString:
		return !allowsAny(n, "string") || s.MaxLength >= 0 ||
			a.format != nil && a.format.short ||
			a.pattern != nil && boundsLength(a.pattern.String())
	case boundedBelow:
		return !allowsAny(n, "number", "integer") || a.boundsNumbers() || s.Minimum != nil || s.ExclusiveMinimum != nil
	case boundedAbove:
		return !allowsAny(n, "number", "integer") || a.boundsNumbers() || s.Maximum != nil || s.ExclusiveMaximum != nil
	case boundedArray:
		rest := x.insideNode(n, restOfItems)
		return rest == x.nothing || a.unique && x.meets(rest, listedValues)
	}

	rest := x.insideNode(n, restOfMembers)
	if g == statesMembers {
		return !slices.Contains(rest.branches(), x.unstated)
	}
	patterns := slices.DeleteFunc(patternSlots(x.evaluators(n)), func(p slot) bool { return x.insideNode(n, p) == x.nothing })
	if g == boundedMap {
		return s.MaxProperties >= 0 || rest == x.nothing && len(patterns) == 0
	}
	return x.meets(x.sub(n, s.PropertyNames), boundedString) ||
		rest == x.nothing && !slices.ContainsFunc(patterns, func(p slot) bool { return !boundsLength(p.name) })
}

// boundsLength says whether a valid pattern matches no long string: it is anchored at both ends, and no repeat is open.
func boundsLength(pattern string) bool {
	re, _ := syntax.Parse(pattern, syntax.Perl)
	return hasAnchor(re, syntax.OpBeginText) && hasAnchor(re, syntax.OpEndText) && !repeatsForEver(re)
}

// hasAnchor says whether every match of re passes the anchor.
func hasAnchor(re *syntax.Regexp, anchor syntax.Op) bool {
	switch re.Op {
	case syntax.OpCapture, syntax.OpConcat:
		return slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return hasAnchor(sub, anchor) })
	case syntax.OpAlternate:
		return !slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return !hasAnchor(sub, anchor) })
	}
	return re.Op == anchor
}

func repeatsForEver(re *syntax.Regexp) bool {
	return re.Op == syntax.OpStar || re.Op == syntax.OpPlus || re.Op == syntax.OpRepeat && re.Max < 0 ||
		slices.ContainsFunc(re.Sub, repeatsForEver)
}
