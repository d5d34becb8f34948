package codeaudit

import (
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

// judgeBranches is for a choice that a message makes. A branch that does something, and passes no message on, does that on the
// word of a message which no guard has checked.
func (t *trail) judgeBranches(choice *ssa.If, in *frame) {
	for _, branch := range choice.Block().Succs {
		var acts ssa.Instruction
		passesOn := len(branch.Preds) > 1 // It is where the branches meet.
		for instr := range instructions(branch.Parent()) {
			call, ok := instr.(ssa.CallInstruction)
			if !ok || !branch.Dominates(instr.Block()) {
				continue
			}
			common := call.Common()
			receiver, _ := arguments(common)
			_, builtin := common.Value.(*ssa.Builtin)
			switch called := calledFunc(common); {
			case builtin, called != nil && isHarmless(called, t.seen[ref{receiver, in}]):
			case slices.ContainsFunc(common.Args, func(arg ssa.Value) bool { return t.seen[ref{arg, in}] }):
				passesOn = true
			case acts == nil:
				acts = instr
			}
		}
		if acts != nil && !passesOn {
			t.leak(acts)
		}
	}
}
