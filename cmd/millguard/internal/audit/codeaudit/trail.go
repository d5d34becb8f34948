package codeaudit

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// trail follows a consumer's messages forwards, with whatever is made from them, to see what gets them.
type trail struct {
	*program
	// shallow stops it after a few plain calls, and at the first call through a value or an interface.
	shallow bool
	// seen are the values that hold a message, and order lists them as they were found.
	seen  map[ref]bool
	order []ref
	// gates are the calls that give a message to a guard.
	gates []ssa.Instruction
	// handlers are the functions that get messages through a value, an interface or another module.
	handlers map[*ssa.Function]bool
	// handoffs are the calls through a value or an interface that get messages.
	handoffs []site
	// guards and runners get messages. doubts are about functions that may be guards.
	guards  []guard
	runners []ref
	doubts  []string
	// wrapped are the handlers behind the guards.
	wrapped []entry
	// escape is the first place where a message is used outside a guard, or can be followed no further.
	escape ssa.Instruction
	// unsettled are judged at the end, when all that holds a message is known.
	unsettled []func()
}

// maxHops is how many calls deep a shallow trail goes.
const maxHops = 3

func (p *program) follow(messages []ref, handlers []entry, shallow bool) *trail {
	t := &trail{program: p, shallow: shallow, seen: map[ref]bool{}, handlers: map[*ssa.Function]bool{}}
	for _, r := range messages {
		t.carry(r, 0)
	}
	for _, e := range handlers {
		if e.after == nil {
			t.carryInto(e, 1)
		}
	}
	if shallow {
		return t
	}
	for _, judge := range t.unsettled {
		judge()
	}
	if len(t.gates) > 0 {
		t.judgeChoices()
	}
	return t
}

func (t *trail) leak(instr ssa.Instruction) {
	if t.escape == nil {
		t.escape = instr
	}
}

// leakUnlessHarmless judges a call into another module.
func (t *trail) leakUnlessHarmless(s site, f foreignFunc) {
	t.unsettled = append(t.unsettled, func() {
		if !isHarmless(f.Func, t.seen[f.receiver]) {
			t.leak(s.CallInstruction)
		}
	})
}

func (t *trail) carryInto(e entry, hops int) {
	t.handlers[e.fn] = true
	for _, param := range e.fn.Params[len(e.fn.Params)-e.fn.Signature.Params().Len():] {
		t.carry(ref{param, e.in}, hops)
	}
}

func carriesData(t types.Type) bool {
	return !isError(t) && !isType(t, "context", "Context") && !isType(t, guardPkg, "Decision") && !isBasic(t, types.IsBoolean)
}

func isBasic(t types.Type, info types.BasicInfo) bool {
	basic, ok := t.Underlying().(*types.Basic)
	return ok && basic.Info()&info != 0
}

// carry follows a value that holds a message, or part of one. hops counts the calls that it has been passed down.
func (t *trail) carry(r ref, hops int) {
	if t.seen[r] || r.Referrers() == nil || !carriesData(r.Value.Type()) && !testsContent(r) {
		return
	}
	t.seen[r], t.order = true, append(t.order, r)
	for _, use := range *r.Referrers() {
		if len(t.seen) > maxSteps {
			t.leak(use)
			return
		}
		switch use := use.(type) {
		case ssa.CallInstruction:
			t.call(site{use, r.in, use}, r.Value, hops)
		case *ssa.Store:
			if use.Val == r.Value {
				t.fill(r.with(use.Addr), use, hops)
			}
		case *ssa.MapUpdate:
			if use.Map != r.Value {
				t.fill(r.with(use.Map), use, hops)
			}
		case *ssa.Send:
			if use.X == r.Value {
				t.fill(r.with(use.Chan), use, hops)
			}
		case *ssa.Select:
			for _, state := range use.States {
				if state.Send == r.Value {
					t.fill(r.with(state.Chan), use, hops)
				} else if state.Chan == r.Value && state.Send == nil {
					t.carry(r.with(use), hops)
				}
			}
		case *ssa.MakeClosure:
			t.carry(r.with(use.Fn.(*ssa.Function).FreeVars[slices.Index(use.Bindings, r.Value)]), hops)
		case *ssa.Return:
			t.giveBack(use, r.in, hops)
		case ssa.Value:
			t.carry(r.with(use), hops)
		}
	}
}

// giveBack follows a result to the callers.
func (t *trail) giveBack(ret *ssa.Return, in *frame, hops int) {
	if t.handlers[ret.Parent()] || t.shallow && hops > 0 {
		return // What calls it has given it a message, and so takes its result for one already.
	}
	callers, up, complete := t.callersFrom(ret.Parent(), in)
	if !complete {
		t.leak(ret)
	}
	for _, caller := range callers {
		if result := caller.Value(); result != nil {
			t.carry(ref{result, up}, max(hops-1, 0))
		}
	}
}

// fill follows the variable, the collection or the channel that a message is put in.
func (t *trail) fill(target ref, by ssa.Instruction, hops int) {
	switch v := target.Value.(type) {
	case *ssa.FieldAddr:
		// A channel in a field is read by other methods, which do not get the struct from here.
		field := fieldOf(v.X.Type(), v.Field)
		if _, channel := pointee(v.Type()).Underlying().(*types.Chan); channel && field != nil && t.owns(field.Pkg()) {
			for _, address := range t.fields[field] {
				t.carry(ref{Value: address}, hops)
			}
			for _, read := range t.fieldReads[field] {
				t.carry(ref{Value: read}, hops)
			}
			return
		}
		t.fill(target.with(v.X), by, hops)
		return
	case *ssa.IndexAddr:
		t.fill(target.with(v.X), by, hops)
		return
	}
	if t.seen[target] {
		return
	}
	defer t.quietly()()
	for _, origin := range t.objects(target) {
		switch origin.Value.(type) {
		case *ssa.Alloc, *ssa.MakeSlice, *ssa.MakeMap, *ssa.MakeChan:
		default:
			if !t.seen[origin] && !t.isNewMessage(origin) {
				t.leak(by)
				continue
			}
		}
		t.carry(origin, hops)
	}
}

// isNewMessage reports whether r is a message that is being put together, or its metadata.
func (t *trail) isNewMessage(r ref) bool {
	if load, ok := r.Value.(*ssa.UnOp); ok {
		if field, ok := load.X.(*ssa.FieldAddr); ok {
			return t.seen[r.with(field.X)] || t.isNewMessage(r.with(field.X))
		}
	}
	_, called := r.call()
	return is(called, messagePkg, "NewMessage", "NewMessageWithContext")
}

func (t *trail) call(s site, message ssa.Value, hops int) {
	common := s.Common()
	if builtin, ok := common.Value.(*ssa.Builtin); ok {
		if builtin.Name() == "copy" {
			t.fill(s.ref(common.Args[0]), s.CallInstruction, hops)
		}
	} else if fn := t.body(common.StaticCallee()); fn != nil {
		t.descend(s, fn, message, hops)
	} else if called := calledFunc(common); called != nil && (!common.IsInvoke() || isHarmless(called, message == common.Value)) {
		receiver, _ := arguments(common)
		if t.foreignCall(s, foreignFunc{called, s.ref(receiver)}, hops) {
			return
		}
	} else if t.openCall(s, hops) {
		return
	}
	if result := s.Value(); result != nil {
		t.carry(s.ref(result), hops)
	}
}

func (t *trail) descend(s site, fn *ssa.Function, message ssa.Value, hops int) {
	if hops >= maxDepth || t.shallow && hops >= maxHops {
		t.leak(s.CallInstruction)
		return
	}
	in, args := t.enter(fn, s.CallInstruction, s.in), s.Common().Args
	for i, arg := range args {
		if arg == message {
			t.carry(ref{fn.Params[len(fn.Params)-len(args)+i], in}, hops+1)
		}
	}
}

// foreignCall follows a message into another module, and reports whether that is a guard's runner.
func (t *trail) foreignCall(s site, f foreignFunc, hops int) (guarded bool) {
	if isRunner(f.Func) && f.receiver.Value != nil {
		t.runners, t.gates = append(t.runners, f.receiver), append(t.gates, s.CallInstruction)
		return true
	}
	if is(f.Func, "maps", "Copy") || is(f.Func, messagePkg, "Metadata.Set") {
		t.fill(s.ref(s.Common().Args[0]), s.CallInstruction, hops)
		return false
	}
	t.leakUnlessHarmless(s, f)
	t.carryOut(s, hops)
	return false
}

// carryOut follows a message from another module into what that is given: a function to call, or a variable to fill.
func (t *trail) carryOut(s site, hops int) {
	defer t.quietly()()
	_, args := arguments(s.Common())
	for _, arg := range args {
		if boxed, ok := arg.(*ssa.MakeInterface); ok {
			arg = boxed.X
		}
		if _, ok := arg.(*ssa.Alloc); ok {
			t.carry(s.ref(arg), hops)
		} else if _, ok := arg.Type().Underlying().(*types.Signature); ok {
			callback := &consumer{}
			if t.handlerFunc(callback, s.ref(arg), maxWrappers); len(callback.unknown) > 0 {
				t.leak(s.CallInstruction)
			}
			for _, e := range callback.entries {
				t.carryInto(e, max(hops, 1))
			}
		}
	}
}

// openCall follows a message through a value or an interface, and reports whether that leads only to guards.
func (t *trail) openCall(s site, hops int) (guarded bool) {
	if _, maker := s.ref(s.Common().Value).call(); t.seen[s.ref(s.Common().Value)] && !s.Common().IsInvoke() && clientOf(maker) != nil {
		t.carryOut(s, hops) // It is an iterator over messages.
		return false
	}
	if t.handoffs = append(t.handoffs, s); t.shallow {
		return false
	}
	callee := t.callee(s)
	if t.doubts = append(t.doubts, callee.doubts...); len(callee.guards) > 0 {
		t.guards, t.wrapped = append(t.guards, together(callee.guards)), append(t.wrapped, callee.entries...)
		t.gates = append(t.gates, s.CallInstruction)
		return true
	}
	if len(callee.entries)+len(callee.foreign) > 1 {
		t.unsettled = append(t.unsettled, func() { t.judgeHandlers(callee.entries) })
	}
	if common := s.Common(); hops >= maxDepth || len(callee.lost) > 0 && !common.IsInvoke() {
		t.leak(s.CallInstruction)
	} else if len(callee.lost) > 0 {
		t.leakUnlessHarmless(s, foreignFunc{common.Method, s.ref(common.Value)})
	}
	guarded = len(callee.entries)+len(callee.lost) == 0
	for _, f := range callee.foreign {
		guarded = t.foreignCall(s, f, hops) && guarded
	}
	for _, e := range callee.entries {
		if hops >= maxDepth {
			continue
		}
		t.carryInto(e, hops+1)
		if t.seen[s.ref(s.Common().Value)] && e.fn.Signature.Recv() != nil {
			t.carry(ref{e.fn.Params[0], e.in}, hops+1)
		}
	}
	return guarded
}

// callee returns the code that a call through a value or an interface may reach.
func (p *program) callee(s site) *consumer {
	c, m := &consumer{}, method{}
	if common := s.Common(); common.IsInvoke() {
		m = method{common.Method.Pkg(), common.Method.Name()}
	}
	p.handler(c, s.ref(s.Common().Value), m, maxWrappers)
	return c
}
