package codeaudit

import (
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// avoidable reports whether the function can get from the instruction from (or from its start, if that is nil) to a
// successful return, to running a router, or to code that also follows must, without passing must.
func avoidable(must, from ssa.Instruction) bool {
	if from != nil && from.Block() == must.Block() && precedes(from, must) && !slices.ContainsFunc(must.Block().Instrs, runsRouter) {
		return false
	}
	rejoins := successors(must.Block(), from)
	seen := map[*ssa.BasicBlock]bool{}
	var walk func(block *ssa.BasicBlock, start int) bool
	walk = func(block *ssa.BasicBlock, start int) bool {
		for _, instr := range block.Instrs[start:] {
			if instr == must {
				return false
			}
			if instr == from {
				return true // Round a loop, and so on to another handler.
			}
			switch instr := instr.(type) {
			case *ssa.Return:
				return !fails(instr)
			case ssa.CallInstruction:
				if _, deferred := instr.(*ssa.Defer); !deferred && exits(calledFunc(instr.Common())) {
					return false
				}
				if runsRouter(instr) {
					return true
				}
			}
		}
		for _, next := range block.Succs {
			if !seen[next] {
				if seen[next] = true; rejoins[next] && next != must.Block() || walk(next, 0) {
					return true
				}
			}
		}
		// A panic here may be the end of "select {}", behind which a router runs.
		return len(block.Succs) == 0 && !block.Instrs[len(block.Instrs)-1].Pos().IsValid()
	}
	if from == nil {
		return walk(must.Parent().Blocks[0], 0)
	}
	return walk(from.Block(), slices.Index(from.Block().Instrs, from)+1)
}

// successors returns the blocks that can run after block, without going on past the block of stop, which may be nil.
func successors(block *ssa.BasicBlock, stop ssa.Instruction) map[*ssa.BasicBlock]bool {
	later := map[*ssa.BasicBlock]bool{}
	for queue := slices.Clone(block.Succs); len(queue) > 0; queue = queue[1:] {
		if next := queue[0]; !later[next] {
			if later[next] = true; stop == nil || next != stop.Block() {
				queue = append(queue, next.Succs...)
			}
		}
	}
	return later
}

func runsRouter(instr ssa.Instruction) bool {
	call, ok := instr.(ssa.CallInstruction)
	return ok && is(calledFunc(call.Common()), messagePkg, "Router.Run", "Router.RunHandlers")
}

func exits(fn *types.Func) bool {
	return is(fn, "os", "Exit") || fn != nil && strings.HasPrefix(fn.Name(), "Fatal")
}

// fails reports whether a return gives up: it returns a new error, or it is reached only when an error is not nil and
// then passes an error on. A function with no error to return gives up only if it is main.
func fails(ret *ssa.Return) bool {
	if len(ret.Results) == 0 || !isError(ret.Results[len(ret.Results)-1].Type()) {
		return ret.Parent().Name() == "main" && afterError(ret.Block())
	}
	result := ref{Value: ret.Results[len(ret.Results)-1]}
	_, called := result.call()
	return is(called, "errors", "New") || is(called, "fmt", "Errorf") || !isNil(result) && afterError(ret.Block())
}

func afterError(block *ssa.BasicBlock) bool {
	for ; block != nil; block = block.Idom() {
		if len(block.Preds) != 1 {
			continue
		}
		before := block.Preds[0]
		branch, ok := before.Instrs[len(before.Instrs)-1].(*ssa.If)
		if !ok {
			continue
		}
		test, ok := branch.Cond.(*ssa.BinOp)
		if ok && isError(test.X.Type()) && isNil(ref{Value: test.Y}) && (test.Op == token.NEQ) == (before.Succs[0] == block) {
			return true
		}
	}
	return false
}

func isError(t types.Type) bool { return types.Identical(t, types.Universe.Lookup("error").Type()) }

// precedes reports whether a has always run by the time that b does. They are in one function.
func precedes(a, b ssa.Instruction) bool {
	if a.Block() == b.Block() {
		return slices.Index(a.Block().Instrs, a) < slices.Index(a.Block().Instrs, b)
	}
	return a.Block().Dominates(b.Block())
}

// site is a call as seen from a frame.
type site struct {
	ssa.CallInstruction
	in *frame
	// shown is the call to report: this one or, if this one is in a wrapper, the call to the wrapper.
	shown ssa.CallInstruction
}

func (s site) ref(v ssa.Value) ref { return ref{v, s.in} }

// calls returns the call and then the calls that lead to it, as far as its frame says.
func (s site) calls() []ssa.CallInstruction {
	calls := []ssa.CallInstruction{s.CallInstruction}
	for f := s.in; f != nil && f.call != nil; f = f.up {
		calls = append(calls, f.call)
	}
	return calls
}

// stack is calls, continued for as long as each function has only one caller.
func (p *program) stack(s site) []ssa.CallInstruction {
	calls := s.calls()
	for len(calls) < maxDepth {
		callers, complete := p.callers(calls[len(calls)-1].Parent())
		if !complete || len(callers) != 1 {
			break
		}
		calls = append(calls, callers[0])
	}
	return calls
}

// maxWrappers bounds how many functions deep a wrapper is seen through.
const maxWrappers = 4

// expand sees through wrappers. If what or where depends on a parameter of the function around the call, it returns
// the call once for each caller of that function. what is the thing that the call is about, such as a handler; where
// are values that only tell one use from another.
func (p *program) expand(s site, what, where func(site)) []site {
	defer p.quietly()()
	calls := s.calls()
	outer := calls[len(calls)-1].Parent()
	opens := func(probe func(site)) bool {
		clear(p.opened)
		if probe != nil {
			probe(s)
		}
		return p.opened[outer]
	}
	wraps := opens(what)
	callers, complete := p.callers(outer)
	// A function literal that is called where it stands, as with go, is part of the function around it.
	inner := what != nil && outer.Parent() != nil && len(callers) == 1
	if !wraps && !inner && !opens(where) || !complete || len(calls) > maxWrappers {
		return []site{s}
	}
	var sites []site
	for _, caller := range callers {
		if slices.Contains(calls, caller) || !p.mayReach(caller, outer) {
			continue
		}
		next := site{s.CallInstruction, p.enter(outer, caller, nil), s.shown}
		for i := len(calls) - 1; i > 0; i-- {
			next.in = p.enter(calls[i-1].Parent(), calls[i], next.in)
		}
		if wraps || len(callers) > 1 {
			next.shown = caller
		}
		sites = append(sites, p.expand(next, what, where)...)
	}
	if len(sites) == 0 {
		return []site{s}
	}
	return sites
}

// mayReach reports whether a call may be of fn. One through an interface is not if its receiver is of another type.
func (p *program) mayReach(call ssa.CallInstruction, fn *ssa.Function) bool {
	defer p.quietly()()
	if !call.Common().IsInvoke() {
		return true
	}
	methods, exact := (&tracer{program: p}).dispatch(call.Common(), nil)
	return (!exact || slices.Contains(methods, fn)) && !p.passesBy(call, nil, fn)
}

// accompanies reports whether the call extra is made whenever the call base is, unless the program gives up.
func (p *program) accompanies(extra, base site) bool {
	bases := p.stack(base)
	for _, call := range p.stack(extra) {
		for _, other := range bases {
			if other.Parent() == call.Parent() {
				_, background := call.(*ssa.Go)
				_, deferred := call.(*ssa.Defer)
				return !background && !deferred && (precedes(call, other) || !avoidable(call, other))
			}
		}
		if _, plain := call.(*ssa.Call); !plain || avoidable(call, nil) {
			return false
		}
	}
	return false
}

// certainty is how sure an answer is.
type certainty int

const (
	no certainty = iota
	maybe
	yes
)

// same says whether target, the router or handler that a guard is added to, is subject.
func (p *program) same(target, subject ref) certainty {
	if target.Value == subject.Value && p.sameFrame(target.in, subject.in) == yes {
		return yes
	}
	targets, subjects := p.objects(target), p.objects(subject)
	answer := no
	for _, a := range targets {
		for _, b := range subjects {
			_, madeA := a.call()
			_, madeB := b.call()
			switch {
			case a.Value == b.Value:
				answer = max(answer, p.sameFrame(a.in, b.in))
			case !isConstructor(madeA) && formOf(madeA) == noForm, !isConstructor(madeB) && formOf(madeB) == noForm:
				answer = max(answer, maybe)
			}
		}
	}
	if len(targets) > 1 || len(subjects) > 1 {
		return min(answer, maybe)
	}
	return answer
}

func (p *program) sameFrame(target, subject *frame) certainty {
	for ; target != nil && subject != nil; target, subject = target.up, subject.up {
		if target.call != subject.call {
			return no
		}
	}
	// The subject stands for every caller from here on, and the target for only one.
	for ; target != nil; target = target.up {
		if callers, _ := p.callers(target.fn); len(callers) > 1 {
			return maybe
		}
	}
	return yes
}
