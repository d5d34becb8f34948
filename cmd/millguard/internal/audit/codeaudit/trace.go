package codeaudit

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// Tracing gives up, and says that a value is unknown, past these.
const (
	maxDepth   = 12   // Calls within calls.
	maxSteps   = 5000 // Values looked at for one question.
	maxNesting = 3    // Containers within containers.
)

// frame says that fn was entered from call, so that its parameters have that call's arguments. up is the frame of the
// call itself. A nil frame stands for any caller. Frames are interned, and so can be compared.
type frame struct {
	fn    *ssa.Function
	call  ssa.CallInstruction
	up    *frame
	depth int
	// self is the receiver of a method that another module calls. Such a frame has no call.
	self ref
}

func (p *program) enter(fn *ssa.Function, call ssa.CallInstruction, up *frame) *frame {
	key := frame{fn: fn, call: call, up: up, depth: 1}
	if up != nil {
		key.depth += up.depth
	}
	return p.intern(key)
}

// bind returns the frame of a method whose receiver is known, and whose caller is not.
func (p *program) bind(method *ssa.Function, self ref) *frame {
	key := frame{fn: method, self: self, depth: 1}
	if self.in != nil {
		key.depth += self.in.depth
	}
	return p.intern(key)
}

func (p *program) intern(key frame) *frame {
	if p.frames[key] == nil {
		p.frames[key] = &key
	}
	return p.frames[key]
}

// ref is a value as seen from a frame.
type ref struct {
	ssa.Value
	in *frame
}

func (r ref) with(v ssa.Value) ref { return ref{v, r.in} }

// Type is r's type. A call that has several results stands for the first.
func (r ref) Type() types.Type {
	if tuple, ok := r.Value.Type().(*types.Tuple); ok && tuple.Len() > 0 {
		return tuple.At(0).Type()
	}
	return r.Value.Type()
}

// call returns the call whose first result r is, and what it calls.
func (r ref) call() (*ssa.CallCommon, *types.Func) {
	if call, ok := r.Value.(*ssa.Call); ok {
		return &call.Call, calledFunc(&call.Call)
	}
	return nil, nil
}

func isNil(r ref) bool {
	constant, ok := r.Value.(*ssa.Const)
	return ok && constant.IsNil()
}

// origins returns everything that r may be. It looks through variables, fields, parameters, results and containers,
// and stops at what makes a value (a constant, a function, an allocation, a call into another module) or at what it
// cannot see through. Callers treat whatever they do not recognise as unknown. An unset variable gives a nil constant.
func (p *program) origins(r ref) []ref {
	t := tracer{program: p, seen: map[ref]bool{}}
	t.trace(r)
	return t.found
}

// objects is origins without nil, for values that are of no use when nil.
func (p *program) objects(r ref) []ref {
	found := p.origins(r)
	if found = slices.DeleteFunc(found, isNil); len(found) == 0 {
		return []ref{r}
	}
	return found
}

type tracer struct {
	*program
	seen    map[ref]bool
	found   []ref
	nesting int
}

func (t *tracer) trace(r ref) {
	if t.seen[r] {
		return
	}
	t.seen[r] = true
	var sources []ref
	complete := false
	if len(t.seen) < maxSteps {
		sources, complete = t.sources(r)
	}
	if !complete {
		t.found = append(t.found, r)
	}
	for _, source := range sources {
		t.trace(source)
	}
}

// sources takes one step back from r. complete is false if r may be something other than those.
func (t *tracer) sources(r ref) (sources []ref, complete bool) {
	switch v := r.Value.(type) {
	case *supply:
		return v.from, len(v.from) > 0
	case *ssa.ChangeType:
		return []ref{r.with(v.X)}, true
	case *ssa.ChangeInterface:
		return []ref{r.with(v.X)}, true
	case *ssa.MakeInterface:
		return []ref{r.with(v.X)}, true
	case *ssa.TypeAssert:
		return []ref{r.with(v.X)}, true
	case *ssa.Phi:
		for _, edge := range v.Edges {
			sources = append(sources, r.with(edge))
		}
		return sources, true
	case *ssa.Parameter:
		return t.passed(v, r.in)
	case *ssa.Call:
		return t.returned(v, 0, r.in)
	case *ssa.Extract:
		return t.extracted(v, r.in)
	case *ssa.Field:
		return t.fieldValues(r.with(v.X), v.Field)
	case *ssa.Index:
		return t.member(r.with(v.X), v.Index, v)
	case *ssa.Lookup:
		t.pass(passage{fork: fork{member: v}, read: v})
		return t.entries(r.with(v.X), false)
	case *ssa.UnOp:
		if v.Op == token.MUL {
			return t.stored(r.with(v.X))
		}
	case *ssa.FreeVar:
		if closure := t.closures[v.Parent()]; closure != nil {
			return []ref{r.with(closure.Bindings[slices.Index(v.Parent().FreeVars, v)])}, true
		}
	}
	return nil, false
}

func (t *tracer) passed(param *ssa.Parameter, in *frame) (sources []ref, complete bool) {
	fn := param.Parent()
	argument := func(call ssa.CallInstruction, up *frame) {
		receiver, args := arguments(call.Common())
		if receiver != nil {
			args = append([]ssa.Value{receiver}, args...)
		}
		// A method that is called through a value has no receiver among the arguments.
		if i := slices.Index(fn.Params, param) - (len(fn.Params) - len(args)); i >= 0 {
			sources = append(sources, ref{args[i], up})
		} else {
			complete = false
		}
	}
	// A closure sees the parameters of the functions around it, whose frames are further up.
	for f := in; f != nil; f = f.up {
		if f.fn == fn && f.call == nil {
			if param == fn.Params[0] {
				return []ref{f.self}, true
			}
		} else if f.fn == fn {
			complete = true
			argument(f.call, f.up)
			return sources, complete
		}
	}
	t.opened[fn] = true
	calls, complete := t.callers(fn)
	if given := t.container.params[param]; given != nil {
		sources, complete = []ref{{Value: given}}, true
	} else if b, chosen := t.pass(passage{fork: fork{fn: fn}}); chosen {
		calls = []ssa.CallInstruction{b.call}
	}
	for _, call := range calls {
		argument(call, nil)
	}
	return sources, complete
}

func (t *tracer) extracted(v *ssa.Extract, in *frame) (sources []ref, complete bool) {
	switch tuple := v.Tuple.(type) {
	case *ssa.Call:
		if sources, complete = t.returned(tuple, v.Index, in); complete {
			return sources, true
		}
	case *ssa.Next:
		if over, ok := tuple.Iter.(*ssa.Range); ok {
			return t.entry(ref{over.X, in}, tuple, v.Index == 1)
		}
		return nil, false
	}
	if v.Index == 0 {
		return []ref{{v.Tuple, in}}, true
	}
	return nil, false
}

func (t *tracer) returned(call *ssa.Call, index int, in *frame) (sources []ref, complete bool) {
	callees := []*ssa.Function{t.body(call.Call.StaticCallee())}
	if call.Call.IsInvoke() && formOf(call.Call.Method) == noForm && t.owns(call.Call.Method.Pkg()) {
		callees, _ = t.dispatch(&call.Call, in)
	} else if called := calledFunc(&call.Call); is(called, cqrsPkg, "CommandHandler.HandlerName", "EventHandler.HandlerName") {
		if methods, exact := t.dispatch(&call.Call, in); exact {
			callees = methods
		}
	}
	if len(callees) == 0 || callees[0] == nil || in != nil && in.depth >= maxDepth {
		return nil, false
	}
	for _, callee := range callees {
		sources = append(sources, results(callee, index, t.enter(callee, call, in))...)
	}
	return sources, true
}

// results returns one result of fn at each of its returns, but for those that report a failure.
func results(fn *ssa.Function, index int, in *frame) (values []ref) {
	var failed []ref
	for instr := range instructions(fn) {
		ret, ok := instr.(*ssa.Return)
		if !ok || index >= len(ret.Results) || ret.Block() == fn.Recover {
			continue
		}
		value := ref{ret.Results[index], in}
		if _, constant := value.Value.(*ssa.Const); constant && len(ret.Results) > 1 && fails(ret) {
			failed = append(failed, value)
		} else {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return failed
	}
	return values
}

// owns reports whether the source of pkg is loaded.
func (p *program) owns(pkg *types.Package) bool {
	built := p.ssa.Package(pkg)
	return built != nil && len(built.Func("init").Blocks) > 0 && !isGuardAPI(pkg.Path())
}

// implementations returns the loaded methods that a call through an interface may reach.
func (p *program) implementations(call *ssa.CallCommon) (methods []*ssa.Function) {
	for _, method := range p.methods[call.Method.Name()] {
		if p.body(method) != nil && implements(method, call.Value.Type()) {
			methods = append(methods, method)
		}
	}
	return methods
}

// dispatch is implementations, less those that the receiver is known not to have. exact says that the receiver is known.
func (t *tracer) dispatch(call *ssa.CallCommon, in *frame) (methods []*ssa.Function, exact bool) {
	all := t.implementations(call)
	for _, origin := range t.within(ref{call.Value, in}) {
		if method := t.body(t.method(origin.Type(), call.Method.Pkg(), call.Method.Name())); method != nil {
			methods = append(methods, method)
		} else if !isNil(origin) {
			return all, false
		}
	}
	return slices.DeleteFunc(all, func(method *ssa.Function) bool { return !slices.Contains(methods, method) }), true
}

// within traces a container on behalf of t. Containers nest only so deep, since one may hold itself.
func (t *tracer) within(container ref) []ref {
	if t.nesting == maxNesting {
		return []ref{container}
	}
	inner := tracer{program: t.program, seen: map[ref]bool{}, nesting: t.nesting + 1}
	inner.trace(container)
	return inner.found
}
