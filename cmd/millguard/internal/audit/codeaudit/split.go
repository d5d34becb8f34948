package codeaudit

import (
	"go/token"
	"go/types"
	"maps"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// fork is a point at which the trace of a handler divides. Exactly one of member, instance and fn is set. It is also
// the key under which one of its branches is chosen.
type fork struct {
	// member is the index or the iterator of a loop over a collection of element.
	member  ssa.Value
	element types.Type
	// instance is the first field of a struct type that is made in several places, and holds the handler.
	instance *types.Var
	// fn has several callers, and is given the handler.
	fn *ssa.Function
}

// passage is a trace's way through a fork.
type passage struct {
	fork
	// from is the collection or the struct.
	from ref
	// read is where a member is read.
	read ssa.Instruction
}

// branch is one way on from a fork: a member with its key in a map, a struct, or a call.
type branch struct {
	ref
	key  ref
	call ssa.CallInstruction
	// places are where it could be shown, best first.
	places []token.Pos
	// several says that its fork has other branches.
	several bool
}

type choices map[fork]branch

// maxChoices bounds how many forks deep one call is split.
const maxChoices = 12

// pass returns the branch that is chosen at a fork. If there is none yet, it notes the fork for split.
func (p *program) pass(at passage) (b branch, chosen bool) {
	if b, chosen = p.chosen[at.fork]; !chosen && !slices.ContainsFunc(p.forks, func(other passage) bool { return other.fork == at.fork }) {
		p.forks = append(p.forks, at)
	}
	p.narrowed = p.narrowed || b.several
	return b, chosen
}

// quietly returns a function that forgets the forks and the parameters that were traced in the meantime.
func (p *program) quietly() (forget func()) {
	forks, opened := p.forks, maps.Clone(p.opened)
	return func() { p.forks, p.opened = forks, opened }
}

// split makes a consumer of each handler that one call may be given: each member of a collection that a loop adds,
// and each instance of a struct that holds a handler. start traces the handler, and finish does the rest.
func (p *program) split(s site, start func() *consumer, finish func(*consumer)) (found []*consumer) {
	defer p.quietly()()
	defer func(before choices) { p.chosen = before }(p.chosen)
	var unread []*consumer
	listed := false
	var walk func(chosen choices, member ref, pos token.Pos)
	walk = func(chosen choices, member ref, pos token.Pos) {
		p.chosen, p.forks = chosen, nil
		c := start()
		key, branches, complete := p.firstFork()
		for i, b := range branches {
			p.chosen, b.several = chosen, len(branches) > 1
			next := choices{key: b}
			if maps.Copy(next, chosen); key.member != nil {
				listed, member = true, b.ref
				p.chooseInstance(next, b.ref)
			}
			// One struct, or one caller, is only how the program is wired.
			if place := placeOf(branches, i); place.IsValid() && (b.several || key.member != nil) {
				walk(next, member, place)
			} else {
				walk(next, member, pos)
			}
		}
		switch {
		case len(branches) == 0:
			if c.chosen, c.member = chosen, member; pos.IsValid() {
				c.pos, c.title = pos, p.handlerTitle(c)
			}
			finish(c)
			found = append(found, c)
		case !complete:
			rest := p.newConsumer(s, c.kind)
			rest.unread = "it may be given more handlers than those that are listed"
			unread = append(unread, rest)
		}
	}
	// The calls that lead to the site are settled already.
	settled := choices{}
	for f := s.in; f != nil && f.call != nil; f = f.up {
		settled[fork{fn: f.fn}] = branch{call: f.call}
	}
	walk(settled, ref{}, token.NoPos)
	// What nothing tells apart is one consumer, unless it is a handler that is listed twice.
	alike := !slices.ContainsFunc(found, func(c *consumer) bool {
		return !c.resembles(found[0]) || listed && len(c.lost)+len(c.delegated.lost) == 0
	})
	if alike && (len(found) > 1 || listed && found[0].names == nil && found[0].topics == nil) {
		p.chosen = settled
		c := start()
		c.chosen = settled
		finish(c)
		return []*consumer{c}
	}
	return append(found, unread...)
}

// firstFork returns the first of the forks that were passed whose branches are known.
func (p *program) firstFork() (key fork, branches []branch, complete bool) {
	for _, at := range p.forks {
		// All that a key may give is one consumer, and each call of a registration is a consumer already.
		if _, isLookup := at.member.(*ssa.Lookup); isLookup || formOf(objectOf(at.fn)) != noForm || len(p.chosen) >= maxChoices {
			break
		}
		if key, branches, complete = p.branches(at); len(branches) > 0 {
			break
		}
	}
	return key, branches, complete
}

// keepOwnerForks forgets the forks from an index on, but for those between the structs that s is in a method of. Each of
// these that has a topic of its own is a consumer, whereas a loop over topics is one.
func (p *program) keepOwnerForks(s site, from int) {
	var owner fork
	if receiver := outermost(s.Parent()).Signature.Recv(); receiver != nil {
		owner.instance = fieldOf(receiver.Type(), 0)
	}
	var maker *ssa.Function
	if b, chosen := p.chosen[owner]; chosen {
		maker = b.Parent()
		for f := b.in; f != nil && f.call != nil; f = f.up {
			maker = f.call.Parent()
		}
	}
	p.forks = append(p.forks[:from:from], slices.DeleteFunc(slices.Clone(p.forks[from:]), func(at passage) bool {
		return at.fork != owner && (at.fn == nil || at.fn != maker)
	})...)
}

// chooseInstance has the fields of a member's type read from that member, if it is one struct.
func (p *program) chooseInstance(chosen choices, member ref) {
	defer p.quietly()()
	first := fieldOf(p.objects(member)[0].Type(), 0)
	if first == nil {
		return
	}
	if literals, complete := p.literals(member, first, map[ref]bool{}); complete && len(literals) == 1 {
		chosen[fork{instance: first}] = branch{ref: literals[0]}
	}
}

// placeOf returns the best of a branch's places that no other branch has.
func placeOf(branches []branch, index int) token.Pos {
	places := slices.DeleteFunc(slices.Clone(branches[index].places), func(pos token.Pos) bool { return !pos.IsValid() })
	for _, pos := range places {
		shared := false
		for i, other := range branches {
			shared = shared || i != index && slices.Contains(other.places, pos)
		}
		if !shared {
			return pos
		}
	}
	return append(places, token.NoPos)[0]
}

func placesOf(pos token.Pos, in *frame) []token.Pos {
	places := []token.Pos{pos}
	for ; in != nil && in.call != nil; in = in.up {
		places = append(places, in.call.Pos())
	}
	return places
}

// branches lists the ways on from a fork or, if a struct comes out of a collection, from that fork.
func (p *program) branches(at passage) (key fork, branches []branch, complete bool) {
	defer p.quietly()()
	switch _, isRange := at.member.(*ssa.Next); {
	case at.fn != nil:
		calls, complete := p.callers(at.fn)
		if !complete {
			return at.fork, nil, false
		}
		for _, call := range calls {
			if outermost(call.Parent()) != at.fn {
				branches = append(branches, branch{call: call, places: []token.Pos{call.Pos()}})
			}
		}
		return at.fork, branches, true
	case isRange:
		branches, complete = (&tracer{program: p}).updates(at.from)
		return at.fork, branches, complete
	case at.member != nil:
		items, complete := p.list(at.from)
		for _, item := range items {
			branches = append(branches, branch{ref: item.ref, places: placesOf(item.pos, item.in)})
		}
		return at.fork, branches, complete
	}
	p.forks = nil
	literals, complete := p.literals(at.from, at.instance, map[ref]bool{})
	for _, earlier := range p.forks {
		if earlier.element != nil && fieldOf(earlier.element, 0) == at.instance {
			if key, branches, complete := p.branches(earlier); len(branches) > 0 {
				return key, branches, complete
			}
		}
	}
	if !complete || len(literals) == 0 {
		if p.isDecorator(at.from.Parent()) {
			return at.fork, nil, false // Its callers are the consumers, and not the places where it is made.
		}
		literals = nil
		for _, alloc := range p.structs[at.instance] {
			if isLiteral(alloc) {
				literals = append(literals, ref{Value: alloc})
			}
		}
	}
	for _, literal := range literals {
		// A struct with no field set, as is returned beside an error, has no handler.
		if slices.ContainsFunc(*literal.Referrers(), isFieldAddr) {
			branches = append(branches, branch{ref: literal, places: placesOf(literal.Pos(), literal.in)})
		}
	}
	return at.fork, branches, true
}
