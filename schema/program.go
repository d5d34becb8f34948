package schema

import (
	"math"
	"math/big"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// op is a node of the graph in the form that a pass reads.
type op struct {
	*node
	kinds kindSet

	// inPlace has every subschema for the same value, and the rest say how their answers combine.
	inPlace                    []*op
	allOf, anyOf, oneOf        []*op
	not, when, then, otherwise *op

	bounds   []bound
	multiple *divisor

	members map[string]*member
	// few repeats members if there are so few that a search beats a hash.
	few      []*member
	required int
	patterns []edge
	// others is additionalProperties, and closed says that it is false.
	others       *op
	closed       bool
	names        *op
	dependencies []dependency
	// unevaluated is for a member that none of surely and perhaps evaluates. These are its subschemas for the same value.
	unevaluated     *op
	surely, perhaps []*op

	tuple          []*op
	rest, contains *op
	maxItems       int

	// beyond is the kinds of value for which the node has a keyword that only the library evaluates.
	beyond kindSet
}

// kindSet has a bit for each value of "type".
type kindSet uint8

const (
	kindNull kindSet = 1 << iota
	kindBoolean
	kindInteger
	kindNumber
	kindString
	kindArray
	kindObject
)

var kindNames = []string{"null", "boolean", "integer", "number", "string", "array", "object"}

// member is what an op says of a name that it declares.
type member struct {
	name     string
	op       *op
	required bool
	// bit stands for the name in a dependency, if it is in one.
	bit uint64
}

// dependency is what an object needs if it has the member whose bit is trigger.
type dependency struct {
	trigger, names uint64
	op             *op
}

// bound refuses a number whose comparison with limit has this sign, and also one that is equal if it is exclusive.
type bound struct {
	limit     decimal
	sign      int
	exclusive bool
}

// divisor is digits × 10^exponent.
type divisor struct {
	digits   uint64
	exponent int
}

// compileProgram returns an op for each node, by its index.
func compileProgram(g *graph) []op {
	ops := make([]op, len(g.nodes))
	for _, n := range g.nodes {
		o := &ops[n.index]
		o.node = n
		o.compileScalars()
		o.compileMembers()
		for _, e := range n.edges {
			o.link(e, &ops[e.to.index])
		}
		if o.unevaluated == nil {
			continue
		}
		sure := conjuncts(n)
		for _, other := range inPlace([]*node{n})[1:] {
			if slices.Contains(sure, other) {
				o.surely = append(o.surely, &ops[other.index])
			} else {
				o.perhaps = append(o.perhaps, &ops[other.index])
			}
		}
	}
	return ops
}

// member returns nil for a name that the node does not declare.
func (o *op) member(name string) *member {
	if o.few == nil {
		return o.members[name]
	}
	for _, m := range o.few {
		if m.name == name {
			return m
		}
	}
	return nil
}

func (o *op) compileScalars() {
	a, s := &o.assertions, &o.applied
	for i, name := range kindNames {
		if !a.never && (len(a.types) == 0 || slices.Contains(a.types, name)) {
			o.kinds |= 1 << i
		}
	}
	if slices.ContainsFunc(a.choices, func(set valueSet) bool { return set.containers }) {
		o.beyond |= kindArray | kindObject
	} else if len(a.choices) > 0 {
		o.kinds &^= kindArray | kindObject
	}
	add := func(limit *big.Rat, sign int, exclusive bool) {
		if limit != nil {
			o.bounds = append(o.bounds, bound{toDecimal(decimalText(limit)), sign, exclusive})
		}
	}
	add(s.Minimum, -1, false)
	add(s.ExclusiveMinimum, -1, true)
	add(s.Maximum, +1, false)
	add(s.ExclusiveMaximum, +1, true)
	if s.MultipleOf != nil {
		d := toDecimal(decimalText(s.MultipleOf))
		digits, err := strconv.ParseUint(d.digits, 10, 59)
		if o.multiple = (&divisor{digits, d.exponent}); err != nil {
			o.beyond |= kindNumber
		}
	}
	if o.maxItems = s.MaxItems; s.MaxItems < 0 {
		o.maxItems = math.MaxInt
	}
	if s.AdditionalItems == false {
		o.maxItems = min(o.maxItems, len(s.Items.([]*jsonschema.Schema)))
	}
}

func (o *op) compileMembers() {
	s := &o.applied
	o.closed, o.members = s.AdditionalProperties == false, make(map[string]*member, len(o.declared))
	for name := range o.declared {
		if o.members[name] = (&member{name: name}); len(o.declared) <= 8 {
			o.few = append(o.few, o.members[name])
		}
	}
	for _, name := range s.Required {
		if !o.members[name].required {
			o.members[name].required, o.required = true, o.required+1
		}
	}
	for name, needed := range s.DependentRequired {
		o.depend(name, needed, nil)
	}
	for name, value := range s.Dependencies {
		if needed, ok := value.([]string); ok {
			o.depend(name, needed, nil)
		}
	}
}

func (o *op) depend(name string, needed []string, sub *op) {
	bitOf := func(name string) uint64 {
		m := o.members[name]
		if m.bit == 0 {
			var taken uint64
			for _, other := range o.members {
				taken |= other.bit
			}
			if m.bit = taken + 1; m.bit == 0 {
				o.beyond |= kindObject
			}
		}
		return m.bit
	}
	d := dependency{trigger: bitOf(name), op: sub}
	for _, name := range needed {
		d.names |= bitOf(name)
	}
	o.dependencies = append(o.dependencies, d)
}

func (o *op) link(e edge, to *op) {
	if e.reach == sameValue {
		o.inPlace = append(o.inPlace, to)
	}
	switch e.keyword {
	case "allOf":
		o.allOf = append(o.allOf, to)
	case "anyOf":
		o.anyOf = append(o.anyOf, to)
	case "oneOf":
		o.oneOf = append(o.oneOf, to)
	case "not":
		o.not = to
	case "if":
		o.when = to
	case "then":
		o.then = to
	case "else":
		o.otherwise = to
	case "dependentSchemas":
		o.depend(e.name, nil, to)
	case "properties":
		o.members[e.name].op = to
	case "patternProperties":
		o.patterns = append(o.patterns, e)
	case "additionalProperties":
		o.others = to
	case "unevaluatedProperties":
		o.unevaluated = to
	case "propertyNames":
		o.names = to
	case "prefixItems":
		o.tuple = append(o.tuple, to)
	case "items":
		o.rest = to
	case "contains":
		o.contains = to
	case "unevaluatedItems":
		o.beyond |= kindArray
	case "contentSchema":
		o.beyond |= kindString
	default:
		o.beyond = math.MaxUint8
	}
}
