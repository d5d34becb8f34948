package schema

import (
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// engine is a copy of a graph that the library can evaluate, in which every subschema charges one meter. The library
// gives an extension no state of the call, so an engine serves one call at a time.
type engine struct {
	meter
	*Schema
	copies []jsonschema.Schema // by node
}

// extension is a function that the library calls after a schema's own keywords and subschemas.
type extension func(jsonschema.ValidationContext, any) error

func (x extension) Validate(context jsonschema.ValidationContext, value any) error {
	return x(context, value)
}

func (x extension) asMap() map[string]jsonschema.ExtSchema {
	return map[string]jsonschema.ExtSchema{"": x}
}

// asSchema returns a schema that does nothing but call x.
func (x extension) asSchema() *jsonschema.Schema {
	return &jsonschema.Schema{
		MinProperties: -1, MaxProperties: -1, MinItems: -1, MaxItems: -1, MinLength: -1, MaxLength: -1,
		Extensions: x.asMap(),
	}
}

func newEngine(of *Schema) *engine {
	copies := make([]jsonschema.Schema, len(of.graph.nodes))
	e := &engine{Schema: of, copies: copies}
	for _, n := range of.graph.nodes {
		s := n.applied
		s.Location = strconv.Itoa(n.index) // An error of the library then says which node it is from.
		s.Extensions = e.visit(n).asMap()
		next := 0
		rewire(&s, func(edge, *jsonschema.Schema) *jsonschema.Schema {
			out := n.edges[next]
			next++
			if out.tag != nil {
				return e.unlessRuledOut(out, &copies[out.to.index]).asSchema()
			}
			return e.cross(out, &copies[out.to.index])
		})
		if len(s.PatternProperties) > 0 {
			s = *e.payForNames(n, new(s)).asSchema()
		}
		copies[n.index] = s
	}
	return e
}

// check parses text, and holds it to the names and the rules of n.
func (e *engine) check(n *node, text []byte) *fault {
	p := parser{limits: e.limits, names: e.names}
	value, f := p.parse(text)
	if f == nil && p.sawLookalike {
		f = e.names.findLookalike(&e.meter, value, []*node{n}, nil)
	}
	if f != nil {
		return f
	}
	return e.validate(&e.copies[n.index], value)
}

// visit pays for what the library has just done at n, and evaluates the rest. Paying afterwards is safe because that
// work is one pass over the value's own members, and every subschema on the way has paid for itself.
func (e *engine) visit(n *node) extension {
	cost := libraryCostOf(n)
	return func(context jsonschema.ValidationContext, value any) error {
		e.spend(cost.of(value))
		if rule := n.assertions.broken(&e.meter, value); rule != "" {
			e.spend(failureSteps)
			return asFailure(context, &fault{rule: rule}, false)
		}
		if text, ok := value.(string); ok && n.content != nil {
			if f := e.checkContent(n, text); f != nil {
				f.rule = "contentSchema: " + f.rule
				return asFailure(context, f, false)
			}
		}
		return nil
	}
}

// unlessRuledOut evaluates a branch only if the discriminating member allows it.
func (e *engine) unlessRuledOut(out edge, s *jsonschema.Schema) extension {
	ruledOut := &fault{rule: out.keyword + noneTagged + out.tag.place}
	return func(context jsonschema.ValidationContext, value any) error {
		e.spend(new(libraryCost).of(value))
		if out.tag.rulesOut(&e.meter, value) {
			return asFailure(context, ruledOut, false)
		}
		return context.Validate(s, "", value, "")
	}
}

// payForNames pays for the patternProperties of n before the library matches them.
func (e *engine) payForNames(n *node, s *jsonschema.Schema) extension {
	var patterns []*pattern
	for _, out := range n.edges {
		if out.pattern != nil {
			patterns = append(patterns, out.pattern)
		}
	}
	return func(context jsonschema.ValidationContext, value any) error {
		object, _ := value.(map[string]any)
		for name := range object {
			for _, p := range patterns {
				e.spend(memberSteps + p.cost(name))
			}
		}
		return context.Validate(s, "", value, "")
	}
}

// cross returns the schema that stands at the end of an edge.
//
// The library copies the whole path in the payload for every value that it visits, and the whole path in the schema
// for every failure. So wherever a payload could make either long, by a name of its own or by recursion, evaluation
// starts afresh. That is also where such a name is taken out of the failure's place.
func (e *engine) cross(out edge, s *jsonschema.Schema) *jsonschema.Schema {
	payloadName := out.reach == matchedMembers || out.reach == otherMembers || out.reach == memberNames
	if !payloadName && (out.reach == sameValue || !out.to.recursive) {
		return s
	}
	return extension(func(context jsonschema.ValidationContext, value any) error {
		// The visit to s pays for the members, which the library has listed here too.
		e.spend(visitSteps / 2)
		f := e.validate(s, value)
		if f == nil {
			return nil
		}
		e.spend(2*failureSteps + int64(len(f.place)))
		if out.reach == memberNames {
			f.rule = "propertyNames: " + f.rule
		}
		return asFailure(context, f, payloadName)
	}).asSchema()
}

func (e *engine) validate(s *jsonschema.Schema, value any) *fault {
	err := s.Validate(value)
	if err == nil {
		return nil
	}
	return e.explain(err)
}
