package codeaudit

import (
	"go/types"
	"regexp"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// followLoop notes the code of a consumer that takes messages itself, as a call's result or from a channel that it gives
// the call. That is whatever follows the call, in its function and in those that the function returns something to.
func (p *program) followLoop(c *consumer, s site, channel lead) {
	defer p.quietly()()
	if channel != nil {
		for _, made := range channel.origins()(p, s) {
			c.messages = append(c.messages, made.ref)
		}
	} else if result := resultOf(s); result != nil {
		c.messages = []ref{*result}
	}
	var follow func(call ssa.CallInstruction, in *frame, depth int)
	follow = func(call ssa.CallInstruction, in *frame, depth int) {
		fn := call.Parent()
		c.entries = append(c.entries, entry{fn, in, call})
		if !returnsData(fn) {
			return
		}
		callers, up, complete := p.callersFrom(fn, in)
		if !complete || depth == 0 {
			c.unknown = append(c.unknown, "what "+label(fn)+" returns is used by code that could not be found")
			return
		}
		for _, caller := range callers {
			follow(caller, up, depth-1)
		}
	}
	follow(s.CallInstruction, s.in, maxWrappers)
	for _, fn := range family(s.Parent()) {
		for instr := range instructions(fn) {
			if handsOver(instr) {
				c.unknown = append(c.unknown, "it hands messages on through a channel or a field, which is not followed")
			}
		}
	}
}

// callersFrom is callers, unless the frame says which call fn was entered from. up is the frame of the calls.
func (p *program) callersFrom(fn *ssa.Function, in *frame) (calls []ssa.CallInstruction, up *frame, complete bool) {
	if in != nil && in.fn == fn && in.call != nil {
		return []ssa.CallInstruction{in.call}, in.up, true
	}
	calls, complete = p.callers(fn)
	return calls, nil, complete
}

func returnsData(fn *ssa.Function) bool {
	for result := range fn.Signature.Results().Variables() {
		if _, basic := result.Type().Underlying().(*types.Basic); !basic && !isError(result.Type()) {
			return true
		}
	}
	return false
}

func handsOver(instr ssa.Instruction) bool {
	data := func(v ssa.Value) bool {
		return v != nil && !isError(v.Type()) && !types.Identical(v.Type(), types.NewStruct(nil, nil))
	}
	switch instr := instr.(type) {
	case *ssa.Send:
		return data(instr.X)
	case *ssa.Select:
		return slices.ContainsFunc(instr.States, func(state *ssa.SelectState) bool { return data(state.Send) })
	case *ssa.Store:
		_, local := instr.Addr.(*ssa.Alloc)
		_, channel := instr.Val.Type().Underlying().(*types.Chan)
		return !local && channel
	}
	return false
}

// family returns fn and the function literals in it.
func family(fn *ssa.Function) []*ssa.Function {
	funcs := []*ssa.Function{fn}
	for _, inner := range fn.AnonFuncs {
		funcs = append(funcs, family(inner)...)
	}
	return funcs
}

// handles matches the methods by which a program's own interface is taken for a handler, and not for a store or a logger.
var handles = regexp.MustCompile(`(?i)^(handle|process|consume|execute|dispatch|serve|work|run|do$|on(?-i:[A-Z]))`)

// delegates returns the handlers that c's code has been given, as a parameter or in a field, and passes its messages to.
// One that it looks up for each message does not count: a consumer that chooses by a message's type is still one.
func (p *program) delegates(c *consumer) (found code) {
	messages, entries := c.messages, c.entries
	for range maxHops {
		t := p.follow(messages, entries, true)
		var next code
		p.narrowed = false
		for _, s := range t.handoffs {
			if s.Common().IsInvoke() && !handles.MatchString(s.Common().Method.Name()) {
				continue
			}
			forget, known, taken := p.quietly(), len(p.forks), p.narrowed
			if callee := p.callee(s); slices.ContainsFunc(p.forks[known:], t.isForEachMessage) {
				forget()
			} else {
				next.add(callee.code)
			}
			// Only one of the calls tells consumers apart. Otherwise there would be one for each combination.
			if taken {
				forget()
			}
		}
		next.entries = slices.DeleteFunc(next.entries, func(e entry) bool { return slices.Contains(entries, e) })
		if len(next.entries)+len(next.foreign) == 0 {
			found.lost = append(found.lost, next.lost...)
			break
		}
		// Only an adapter is looked through. What a function with a name of its own calls is its own business.
		if found = next; slices.ContainsFunc(next.entries, func(e entry) bool { return e.fn.Parent() == nil }) {
			break
		}
		messages, entries = nil, next.entries
	}
	return found
}

// isForEachMessage reports whether a member of a collection is read when a message is already at hand.
func (t *trail) isForEachMessage(at passage) bool {
	if at.read == nil {
		return false
	}
	for r := range t.seen {
		if instr, ok := r.Value.(ssa.Instruction); r.Parent() == at.read.Parent() && (!ok || precedes(instr, at.read)) {
			return true
		}
	}
	_, lookup := at.read.(*ssa.Lookup)
	return lookup
}
