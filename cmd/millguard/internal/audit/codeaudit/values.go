package codeaudit

import (
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// item is a member of a slice.
type item struct {
	ref
	pos token.Pos
	// always is false if the slice may lack it.
	always bool
}

// list returns the members that a slice may have. complete is false if it may have others.
func (p *program) list(r ref) (items []item, complete bool) {
	return p.listWith(r, p.origins, map[ref]*contents{})
}

// contents is what one origin of a slice holds. Keeping it stops a run of conditional appends from doubling the work.
type contents struct {
	items    []item
	complete bool
}

func (p *program) listWith(r ref, origins func(ref) []ref, known map[ref]*contents) (items []item, complete bool) {
	complete = true
	alternatives, sure := 0, map[ref]int{}
	for _, origin := range origins(r) {
		found, started := known[origin]
		if !started {
			known[origin], found = nil, &contents{}
			found.items, found.complete = p.membersOf(origin, origins, known)
			known[origin] = found
		}
		if found == nil {
			continue // A slice that is appended to in a loop has at least what it started with.
		}
		alternatives++
		complete = complete && found.complete
		counted := map[ref]bool{}
		for _, member := range found.items {
			if !slices.ContainsFunc(items, func(i item) bool { return i.ref == member.ref && i.pos == member.pos }) {
				items = append(items, member)
			}
			if member.always && !counted[member.ref] {
				counted[member.ref] = true
				sure[member.ref]++
			}
		}
	}
	for i := range items {
		items[i].always = sure[items[i].ref] == alternatives
	}
	return items, complete
}

func (p *program) membersOf(origin ref, origins func(ref) []ref, known map[ref]*contents) (items []item, complete bool) {
	switch v := origin.Value.(type) {
	case *ssa.Const:
		return nil, true
	case *supply:
		return v.members, v.members != nil && !p.container.unread
	case *ssa.MakeSlice:
		return nil, isZero(v.Len)
	case *ssa.Alloc:
		return p.arrayMembers(v, origin.in)
	case *ssa.Slice:
		if isZero(v.High) {
			return nil, true
		}
		items, complete = p.listWith(origin.with(v.X), origins, known)
		overwritten := slices.ContainsFunc(*v.Referrers(), func(use ssa.Instruction) bool {
			address, ok := use.(*ssa.IndexAddr)
			return ok && writesTo(address)
		})
		for i := range items {
			items[i].always = items[i].always && !overwritten && v.Low == nil && v.High == nil
		}
		return items, complete && !overwritten
	case *ssa.Call:
		builtin, _ := v.Call.Value.(*ssa.Builtin)
		if builtin != nil && builtin.Name() == "append" || is(calledFunc(&v.Call), "slices", "Clone", "Clip") {
			complete = true
			for _, arg := range v.Call.Args {
				members, all := p.listWith(origin.with(arg), origins, known)
				items, complete = append(items, members...), complete && all
			}
			return items, complete
		}
	}
	return nil, false
}

func writesTo(address ssa.Value) bool {
	return slices.ContainsFunc(*address.Referrers(), func(use ssa.Instruction) bool {
		write, ok := use.(*ssa.Store)
		return ok && write.Addr == address
	})
}

// arrayMembers reads the array behind a slice literal or the arguments of a variadic call.
func (p *program) arrayMembers(alloc *ssa.Alloc, in *frame) (items []item, complete bool) {
	array, ok := pointee(alloc.Type()).Underlying().(*types.Array)
	if !ok {
		return nil, false
	}
	for _, use := range *alloc.Referrers() {
		address, ok := use.(*ssa.IndexAddr)
		if !ok {
			continue
		}
		var member variable
		member.note(address, *address.Referrers())
		for _, write := range member.writes {
			pos := write.Pos()
			index, fixed := address.Index.(*ssa.Const)
			if call := p.syntax[alloc.Pos()]; call != nil && fixed && int64(len(call.Args)) >= array.Len() {
				pos = call.Args[int64(len(call.Args))-array.Len()+index.Int64()].Pos()
			}
			items = append(items, item{ref{write.Val, in}, pos, !avoidable(write, alloc)})
		}
	}
	return items, int64(len(items)) >= array.Len()
}

func isZero(v ssa.Value) bool {
	number, ok := v.(*ssa.Const)
	return ok && number.Value != nil && number.Value.Kind() == constant.Int && constant.Sign(number.Value) == 0
}

func isText(t types.Type) bool {
	basic, ok := t.Underlying().(*types.Basic)
	return ok && basic.Info()&types.IsString != 0
}

// maxTexts bounds the values that one string is reported to have.
const maxTexts = 256

// texts returns the values that a string may have, or nil if it may have one that is not a constant.
func (p *program) texts(r ref) []string { return p.textsWithin(r, maxDepth/2) }

func (p *program) textsWithin(r ref, depth int) (values []string) {
	if depth == 0 {
		return nil
	}
	for _, origin := range p.origins(r) {
		var more []string
		switch v := origin.Value.(type) {
		case *ssa.Const:
			if v.Value != nil && v.Value.Kind() == constant.String {
				more = []string{constant.StringVal(v.Value)}
			}
		case *ssa.Convert:
			more = p.textsWithin(origin.with(v.X), depth-1)
		case *ssa.BinOp:
			tails := p.textsWithin(origin.with(v.Y), depth-1)
			for _, head := range p.textsWithin(origin.with(v.X), depth-1) {
				for _, tail := range tails {
					more = append(more, head+tail)
				}
			}
		}
		if values = append(values, more...); len(more) == 0 || len(values) > maxTexts {
			return nil
		}
	}
	return sorted(values)
}

// allTexts is texts for several values.
func (p *program) allTexts(refs []ref) (values []string) {
	for _, r := range refs {
		more := p.texts(r)
		if more == nil {
			return nil
		}
		values = append(values, more...)
	}
	return sorted(values)
}
