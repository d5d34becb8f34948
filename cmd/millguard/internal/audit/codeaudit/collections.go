package codeaudit

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// updates returns what is put in a map. complete is false if there may be more.
func (t *tracer) updates(m ref) (found []branch, complete bool) {
	origins := t.within(m)
	complete = len(origins) > 0
	for _, origin := range origins {
		made, ok := origin.Value.(*ssa.MakeMap)
		if !ok {
			complete = complete && isNil(origin)
			continue
		}
		for _, use := range *made.Referrers() {
			if call, ok := use.(ssa.CallInstruction); ok && t.body(call.Common().StaticCallee()) == nil {
				_, builtin := call.Common().Value.(*ssa.Builtin)
				complete = complete && builtin
			} else if _, boxed := use.(*ssa.MakeInterface); boxed {
				complete = false
			}
		}
		for _, write := range t.mapWrites {
			in := origin.in
			if write.Map != made {
				if !types.Identical(write.Map.Type().Underlying(), made.Type().Underlying()) || !t.mayBe(write.Map, made) {
					continue
				}
				in = nil
			}
			b := branch{ref: ref{write.Value, in}, key: ref{write.Key, in}, places: placesOf(write.Pos(), in)}
			if !slices.ContainsFunc(found, func(other branch) bool { return other.ref == b.ref && other.key == b.key }) {
				found = append(found, b)
			}
		}
	}
	return found, complete
}

func (t *tracer) mayBe(v ssa.Value, made *ssa.MakeMap) bool {
	defer t.quietly()()
	return slices.ContainsFunc(t.within(ref{Value: v}), func(origin ref) bool { return origin.Value == made })
}

// entries returns the keys or the values of a map.
func (t *tracer) entries(m ref, keys bool) (sources []ref, complete bool) {
	updates, complete := t.updates(m)
	for _, update := range updates {
		sources = append(sources, update.side(keys))
	}
	return sources, complete && len(sources) > 0
}

func (b branch) side(key bool) ref {
	if key {
		return b.key
	}
	return b.ref
}

// entry returns the key or the value that a loop over a map is at.
func (t *tracer) entry(m ref, loop *ssa.Next, key bool) (sources []ref, complete bool) {
	over, ok := m.Value.Type().Underlying().(*types.Map)
	if !ok {
		return nil, false
	}
	at := passage{fork{member: loop, element: over.Elem()}, m, loop}
	if b, chosen := t.chosen[at.fork]; chosen {
		return []ref{b.side(key)}, true
	}
	defer t.pass(at) // The forks on the way to the map come first.
	return t.entries(m, key)
}

func (t *tracer) members(list ref) (sources []ref, complete bool) {
	items, complete := t.listWith(list, t.within, map[ref]*contents{})
	for _, item := range items {
		sources = append(sources, item.ref)
	}
	return sources, complete && len(sources) > 0
}

// member returns the member that a loop over a list is at.
func (t *tracer) member(list ref, index ssa.Value, read ssa.Instruction) (sources []ref, complete bool) {
	collection, ok := pointee(list.Value.Type()).Underlying().(interface{ Elem() types.Type })
	if _, fixed := index.(*ssa.Const); fixed || !ok {
		return t.members(list)
	}
	at := passage{fork{member: index, element: collection.Elem()}, list, read}
	if b, chosen := t.chosen[at.fork]; chosen {
		// Another list of the same type may be read with the same index.
		if sources, complete = t.members(list); slices.Contains(sources, b.ref) {
			return []ref{b.ref}, true
		}
		return sources, complete
	}
	defer t.pass(at)
	return t.members(list)
}
