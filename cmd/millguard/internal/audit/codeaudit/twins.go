package codeaudit

import (
	"go/token"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// mayBeTwin reports whether a's target may be another router or handler than c's, made by the same code. A trace through
// a field or a collection does not tell those apart.
func (p *program) mayBeTwin(a attachment, c *consumer) bool {
	defer p.quietly()()
	origin := p.objects(a.target)[0]
	made, ok := origin.Value.(*ssa.Call)
	if !ok || p.soleSource(a.target) == origin || !p.runsAgain(site{CallInstruction: made, in: origin.in}) || p.accompaniesCreation(a) {
		return false
	}
	return slices.ContainsFunc(a.subjects(c), func(subject ref) bool { return !p.sameInstance(a.target, subject, maxNesting) })
}

// runsAgain reports whether a call is in a loop, or is reached from several places.
func (p *program) runsAgain(s site) bool {
	calls := p.stack(s)
	callers, _ := p.callers(calls[len(calls)-1].Parent())
	return len(callers) > 1 || slices.ContainsFunc(calls, func(call ssa.CallInstruction) bool {
		return successors(call.Block(), nil)[call.Block()]
	})
}

// sameInstance reports whether two values are one, or are read from the same field of one struct.
func (p *program) sameInstance(a, b ref, depth int) bool {
	a, b = p.soleSource(a), p.soleSource(b)
	ownerA, fieldA := fieldRead(a.Value)
	ownerB, fieldB := fieldRead(b.Value)
	if ownerA == nil || ownerB == nil {
		return a.Value == b.Value && p.sameFrame(a.in, b.in) == yes
	}
	return depth > 0 && fieldA == fieldB && p.sameInstance(a.with(ownerA), b.with(ownerB), depth-1)
}

// soleSource traces r back for as long as there is only one way, and not through a field or a collection.
func (p *program) soleSource(r ref) ref {
	for range maxSteps {
		if owner, _ := fieldRead(r.Value); owner != nil || readsCollection(r.Value) {
			break
		}
		sources, complete := (&tracer{program: p}).sources(r)
		if sources = slices.DeleteFunc(slices.Clone(sources), isNil); !complete || len(sources) != 1 {
			break
		}
		r = sources[0]
	}
	return r
}

// fieldRead returns the struct and the field that v reads or points to, if it does.
func fieldRead(v ssa.Value) (owner ssa.Value, index int) {
	if load, ok := v.(*ssa.UnOp); ok && load.Op == token.MUL {
		v = load.X
	}
	switch v := v.(type) {
	case *ssa.FieldAddr:
		return v.X, v.Field
	case *ssa.Field:
		return v.X, v.Field
	}
	return nil, 0
}

func readsCollection(v ssa.Value) bool {
	switch v := v.(type) {
	case *ssa.UnOp:
		_, ok := v.X.(*ssa.IndexAddr)
		return ok
	case *ssa.Extract:
		return readsCollection(v.Tuple)
	case *ssa.Index, *ssa.Lookup, *ssa.Next:
		return true
	}
	return false
}
