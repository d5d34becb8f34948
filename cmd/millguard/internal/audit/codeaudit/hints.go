package codeaudit

import (
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

// step is something that a function does which the search for effects cares about. Exactly one of effect, next and
// open is set.
type step struct {
	instr ssa.Instruction
	// effect is an effect, and call the call that has it.
	effect, call string
	// next is a function of the module that it calls or passes on.
	next *ssa.Function
	// open is a call through a value or an interface, whose target depends on the caller.
	open *ssa.CallCommon
}

func (p *program) steps(fn *ssa.Function) []step {
	steps, known := p.summaries[fn]
	if known {
		return steps
	}
	for instr := range instructions(fn) {
		funcs := passedFuncs(instr)
		if call, ok := instr.(ssa.CallInstruction); ok {
			common := call.Common()
			if words := p.deletingSQL(common); words != "" {
				steps = append(steps, step{instr: instr, effect: audit.DeletesData, call: p.callText(common) + `("` + strings.Join(strings.Fields(words), " ") + ` ...")`})
			}
			if _, builtin := common.Value.(*ssa.Builtin); common.StaticCallee() != nil {
				funcs = append(funcs, common.StaticCallee())
			} else if !builtin {
				steps = append(steps, step{instr: instr, open: common})
			}
		}
		for _, used := range funcs {
			if next := p.body(used); next != nil {
				steps = append(steps, step{instr: instr, next: next})
			} else if effect := effectOf(objectOf(used)); effect != "" {
				steps = append(steps, step{instr: instr, effect: effect, call: p.effectCall(objectOf(used), instr)})
			}
		}
	}
	p.summaries[fn] = steps
	return steps
}

// effectCall names a function that has an effect. A method of a hidden type is clearer as the source writes it.
func (p *program) effectCall(fn *types.Func, instr ssa.Instruction) string {
	if name := shortName(fn); name[0] >= 'a' && name[0] <= 'z' {
		if call, ok := instr.(ssa.CallInstruction); ok {
			return p.callText(call.Common())
		}
	}
	return qualified(fn)
}

func (p *program) callText(call *ssa.CallCommon) string {
	if syntax := p.syntax[call.Pos()]; syntax != nil {
		return types.ExprString(syntax.Fun)
	}
	return "a function"
}

// search is a walk from one consumer's handler through its module. It goes by breadth, so each path is a shortest.
type search struct {
	*program
	queue   []visit
	seen    map[entry]bool
	frames  map[*ssa.Function]int
	hints   []audit.Hint
	unknown []string
	// guarded, unless it is nil, has the handlers of guards. They are then read only if something other than a guard calls them.
	guarded map[*ssa.Function]bool
}

type visit struct {
	entry
	path []string
}

// maxFrames is for how many callers one search reads a function. After that it reads it once more, for any caller.
const maxFrames = 3

// hints returns the effects that can be reached from entries, and the calls that could not be followed.
func (p *program) hints(entries []entry) (hints []audit.Hint, unknown []string) {
	s := p.newSearch()
	s.run(entries)
	return s.hints, s.unknown
}

func (p *program) newSearch() *search {
	return &search{program: p, seen: map[entry]bool{}, frames: map[*ssa.Function]int{}}
}

func (s *search) run(entries []entry) {
	for _, e := range entries {
		s.push(e, nil)
	}
	for len(s.queue) > 0 {
		v := s.queue[0]
		s.queue = s.queue[1:]
		follows := following(v.after)
		for _, step := range s.steps(v.fn) {
			switch {
			case !follows(step.instr):
			case step.effect != "":
				s.note(step.effect, step.call, step.instr, v)
			case step.next != nil:
				s.descend(step.next, step.instr, v)
			case step.open.IsInvoke():
				s.invoke(step, v)
			default:
				s.dynamic(step, v)
			}
		}
	}
}

func (s *search) push(e entry, path []string) {
	if s.frames[e.fn] >= maxFrames || e.in != nil && e.in.depth > maxDepth {
		e.in = nil
	}
	if s.seen[e] {
		return
	}
	s.seen[e] = true
	s.frames[e.fn]++
	if name := label(e.fn); len(path) == 0 || path[len(path)-1] != name {
		path = append(slices.Clip(path), name)
	}
	s.queue = append(s.queue, visit{e, path})
}

func (s *search) descend(fn *ssa.Function, from ssa.Instruction, v visit) {
	in := v.in
	if call, ok := from.(ssa.CallInstruction); ok && (call.Common().IsInvoke() || s.body(call.Common().StaticCallee()) == fn) {
		in = s.enter(fn, call, in)
	} else if s.guarded[fn] {
		return
	}
	s.push(entry{fn: fn, in: in}, v.path)
}

func (s *search) note(effect, call string, instr ssa.Instruction, v visit) {
	at := s.locate(nearest(instr))
	// One line shows an effect once, as in exec.Command(...).Run().
	if !slices.ContainsFunc(s.hints, func(h audit.Hint) bool { return h.Effect == effect && h.Location == at }) {
		s.hints = append(s.hints, audit.Hint{Effect: effect, Call: call, Location: at, Through: v.path})
	}
}

func (s *search) lose(step step) {
	s.unknown = append(s.unknown, "the call of "+s.callText(step.open)+" at "+s.locate(nearest(step.instr)).String()+" could not be followed")
}

// invoke follows a call through an interface to the types that it is traced to or, failing that, to every type in the
// module that has the interface.
func (s *search) invoke(step step, v visit) {
	call := step.open
	if effect := effectOf(call.Method); effect != "" {
		s.note(effect, s.callText(call), step.instr, v)
		return
	}
	if call.Method.Pkg() == nil || call.Method.Pkg().Path() == "context" {
		return
	}
	untraced := false
	for _, origin := range s.objects(ref{call.Value, v.in}) {
		method := methodOf(origin.Type(), call.Method.Pkg(), call.Method.Name())
		if method == nil {
			untraced = true
		} else if next := s.body(s.ssa.FuncValue(method)); next != nil {
			s.descend(next, step.instr, v)
		} else if effect := effectOf(method); effect != "" {
			s.note(effect, s.effectCall(method, step.instr), step.instr, v)
		}
	}
	// Another module's interface, such as io.Writer, would lead everywhere.
	if !untraced || !s.owns(call.Method.Pkg()) {
		return
	}
	methods := s.implementations(call)
	for _, method := range methods {
		s.descend(method, step.instr, v)
	}
	if len(methods) == 0 {
		s.lose(step)
	}
}

func (s *search) dynamic(step step, v visit) {
	s.callValue(ref{step.open.Value, v.in}, step, v, maxWrappers)
}

func (s *search) callValue(r ref, step step, v visit, depth int) {
	for _, origin := range s.objects(r) {
		fn := funcOf(origin.Value)
		call, called := origin.call()
		switch {
		case s.body(fn) != nil:
			s.push(entry{fn: s.body(fn), in: origin.in}, v.path)
		case effectOf(objectOf(fn)) != "":
			s.note(effectOf(objectOf(fn)), qualified(objectOf(fn)), step.instr, v)
		case is(called, guardPkg, "Guard.Middleware") && depth > 0 && s.guarded == nil:
			s.callValue(origin.with(call.Args[len(call.Args)-1]), step, v, depth-1)
		case fn != nil && (objectOf(fn) == nil || !s.owns(objectOf(fn).Pkg())), called != nil:
			// It is another module's.
		default:
			if extract, ok := origin.Value.(*ssa.Extract); ok {
				if _, made := origin.with(extract.Tuple).call(); made != nil {
					continue // A cancel function, or the like.
				}
			}
			s.lose(step)
		}
	}
}

// following returns a test for the instructions that can run after from, which are all of them if it is nil.
func following(from ssa.Instruction) func(ssa.Instruction) bool {
	if from == nil {
		return func(ssa.Instruction) bool { return true }
	}
	later := successors(from.Block(), nil)
	return func(instr ssa.Instruction) bool {
		return later[instr.Block()] || instr.Block() == from.Block() && precedes(from, instr)
	}
}
