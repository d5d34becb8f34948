package codeaudit

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// testsContent reports whether r is a truth value that is read from a text. Others say how a call or a loop went.
func testsContent(r ref) bool {
	if !isBasic(r.Value.Type(), types.IsBoolean) {
		return false
	}
	switch v := r.Value.(type) {
	case *ssa.BinOp:
		return isBasic(v.X.Type(), types.IsString)
	case *ssa.Extract:
		r = r.with(v.Tuple)
	}
	_, called := r.call()
	return called != nil && called.Pkg() != nil && slices.Contains([]string{"bytes", "strconv", "strings"}, called.Pkg().Path())
}

// steersLoop reports whether a condition only says that a call failed, which channel was ready, or that a loop is done.
func steersLoop(condition ssa.Value) bool {
	switch v := condition.(type) {
	case *ssa.Extract:
		switch v.Tuple.(type) {
		case *ssa.UnOp, *ssa.Next, *ssa.Select:
			return true
		}
	case *ssa.BinOp:
		header := slices.ContainsFunc(v.Block().Preds, v.Block().Dominates)
		return isError(v.X.Type()) || steersLoop(v.X) && isBasic(v.X.Type(), types.IsInteger) || header && v.Op == token.LSS
	case *ssa.Call:
		return is(calledFunc(&v.Call), "errors", "Is", "As")
	}
	return false
}

// conduct is what one of several ways that a message may go comes to.
type conduct struct {
	// guarded says that it gives the message to a guard, or hands it on through a channel.
	guarded bool
	// act is the first thing that it does besides converting, logging and settling.
	act ssa.Instruction
}

// judgeWays finds a way that acts and reaches no guard. That is a leak if another way does reach one, or if strict.
func (t *trail) judgeWays(ways []conduct, strict bool) {
	if strict || slices.ContainsFunc(ways, func(way conduct) bool { return way.guarded }) {
		for _, way := range ways {
			if way.act != nil && !way.guarded {
				t.leak(way.act)
			}
		}
	}
}

// judgeChoices judges the branches of each function that holds a message, from where it first does.
func (t *trail) judgeChoices() {
	done := map[ref]bool{}
	for _, r := range t.order {
		held, _ := r.Value.(ssa.Instruction)
		for _, block := range r.Parent().Blocks {
			choice, ok := block.Instrs[len(block.Instrs)-1].(*ssa.If)
			if !ok || done[r.with(choice.Cond)] || held != nil && !precedes(held, choice) {
				continue
			}
			done[r.with(choice.Cond)] = true
			checked := slices.ContainsFunc(t.gates, func(gate ssa.Instruction) bool { return gate.Parent() == r.Parent() && precedes(gate, choice) })
			if byMessage := t.seen[r.with(choice.Cond)]; byMessage || !checked && !steersLoop(choice.Cond) {
				t.judgeWays([]conduct{t.branch(block.Succs[0], r.in), t.branch(block.Succs[1], r.in)}, byMessage)
			}
		}
	}
}

// branch reads the code that runs only if a choice goes to start. There is none if start is where the branches meet.
func (t *trail) branch(start *ssa.BasicBlock, in *frame) (c conduct) {
	meets := len(start.Preds) > 1 && slices.ContainsFunc(start.Preds, func(from *ssa.BasicBlock) bool {
		return len(from.Succs) == 1 || start.Dominates(from) || slices.Contains(from.Succs, from)
	})
	if !meets {
		t.scan(&c, start, in, map[entry]bool{})
	}
	return c
}

// scan adds what is done in the blocks that start dominates, and in the loaded functions that they call.
func (t *trail) scan(c *conduct, start *ssa.BasicBlock, in *frame, visited map[entry]bool) {
	for instr := range instructions(start.Parent()) {
		if c.guarded {
			return
		}
		if !start.Dominates(instr.Block()) {
			continue
		}
		var inner []entry
		acts := false
		switch instr := instr.(type) {
		case *ssa.Send:
			acts = !t.seen[ref{instr.X, in}]
			c.guarded = c.guarded || !acts
		case *ssa.Store:
			_, acts = instr.Addr.(*ssa.Global)
		case *ssa.MakeClosure:
			if fn := t.body(funcOf(instr)); fn != nil {
				inner = []entry{{fn: fn, in: in}}
			}
		case ssa.CallInstruction:
			if slices.Contains(t.gates, ssa.Instruction(instr)) {
				c.guarded = true
			} else {
				inner, acts = t.targets(site{instr, in, instr})
			}
		}
		for _, e := range inner {
			if len(visited) > maxSteps || e.in != nil && e.in.depth > maxDepth {
				acts = true
			} else if !visited[e] {
				visited[e] = true
				t.scan(c, e.fn.Blocks[0], e.in, visited)
			}
		}
		if acts && c.act == nil {
			c.act = instr
		}
	}
}

// targets returns the loaded code that a call may reach, and whether it may also reach other code that does something.
func (t *trail) targets(s site) (inner []entry, acts bool) {
	common := s.Common()
	receiver, _ := arguments(common)
	called := calledFunc(common)
	_, builtin := common.Value.(*ssa.Builtin)
	inert := func(f foreignFunc) bool {
		return isHarmless(f.Func, t.seen[f.receiver]) || f.Pkg().Path() == "context" || f.Pkg().Path() == "sync"
	}
	switch fn := t.body(common.StaticCallee()); {
	case fn != nil:
		return []entry{{fn: fn, in: t.enter(fn, s.CallInstruction, s.in)}}, false
	case builtin, called != nil && inert(foreignFunc{called, s.ref(receiver)}):
		return nil, false
	case called != nil && !common.IsInvoke():
		return nil, true
	}
	defer t.quietly()()
	callee := t.callee(s)
	return callee.entries, len(callee.lost) > 0 || slices.ContainsFunc(callee.foreign, func(f foreignFunc) bool { return !inert(f) })
}

// judgeHandlers judges the functions that one call may give a message to.
func (t *trail) judgeHandlers(handlers []entry) {
	ways := make([]conduct, len(handlers))
	for i, e := range handlers {
		t.scan(&ways[i], e.fn.Blocks[0], e.in, map[entry]bool{})
	}
	t.judgeWays(ways, true)
}
