package codeaudit

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
	"golang.org/x/tools/go/ssa/ssautil"
)

const (
	guardPkg   = "github.com/millguard/millguard"
	authzPkg   = guardPkg + "/authz"
	codecPkg   = guardPkg + "/codec"
	lambdaPkg  = guardPkg + "/lambdaguard"
	messagePkg = "github.com/ThreeDotsLabs/watermill/message"
	cqrsPkg    = "github.com/ThreeDotsLabs/watermill/components/cqrs"
	replyPkg   = "github.com/ThreeDotsLabs/watermill/components/requestreply"
)

// isGuardAPI reports whether a package is one of millguard's whose functions are known by their names.
func isGuardAPI(path string) bool {
	return path == guardPkg || path == lambdaPkg || path == authzPkg || under(path, codecPkg)
}

// program is the loaded code in SSA form, indexed so that a value can be traced back to where it was made.
type program struct {
	*loaded
	ssa   *ssa.Program
	funcs []*ssa.Function
	calls []ssa.CallInstruction

	static     map[*ssa.Function][]ssa.CallInstruction
	invokes    map[string][]ssa.CallInstruction // By method name.
	methods    map[string][]*ssa.Function       // By name.
	closures   map[*ssa.Function]*ssa.MakeClosure
	asValue    map[*ssa.Function]bool // Functions that are passed about, and so have callers that cannot be listed.
	fields     map[*types.Var][]*ssa.FieldAddr
	fieldReads map[*types.Var][]*ssa.Field
	mapWrites  []*ssa.MapUpdate
	structs    map[*types.Var][]*ssa.Alloc // By their first field.
	globals    map[*ssa.Global][]ssa.Instruction
	syntax     map[token.Pos]*ast.CallExpr     // By either parenthesis.
	pairs      map[token.Pos]*ast.KeyValueExpr // By the colon.
	container  container

	frames    map[frame]*frame
	variables map[any]variable
	summaries map[*ssa.Function][]step
	// opened collects the functions whose parameters were traced with no caller in mind. See expand.
	opened map[*ssa.Function]bool
	// forks collects the forks that traces have passed, but for those at which chosen says which way to go. See split.
	forks  []passage
	chosen choices
	// narrowed is set whenever a trace takes one of several branches.
	narrowed bool
}

func newProgram(l *loaded) *program {
	prog, built := ssautil.Packages(l.pkgs, 0)
	prog.Build()
	p := &program{
		loaded: l, ssa: prog,
		static: map[*ssa.Function][]ssa.CallInstruction{}, invokes: map[string][]ssa.CallInstruction{},
		methods: map[string][]*ssa.Function{}, closures: map[*ssa.Function]*ssa.MakeClosure{},
		asValue: map[*ssa.Function]bool{}, fields: map[*types.Var][]*ssa.FieldAddr{},
		structs: map[*types.Var][]*ssa.Alloc{}, globals: map[*ssa.Global][]ssa.Instruction{},
		syntax: map[token.Pos]*ast.CallExpr{}, frames: map[frame]*frame{}, variables: map[any]variable{},
		summaries: map[*ssa.Function][]step{}, opened: map[*ssa.Function]bool{},
		fieldReads: map[*types.Var][]*ssa.Field{}, pairs: map[token.Pos]*ast.KeyValueExpr{},
	}
	for i, pkg := range l.pkgs {
		if built[i] == nil {
			continue
		}
		p.index(built[i].Func("init"))
		for _, file := range pkg.Syntax {
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.CallExpr:
					p.syntax[node.Lparen], p.syntax[node.Rparen] = node, node
				case *ast.KeyValueExpr:
					p.pairs[node.Colon] = node
				case *ast.FuncDecl:
					if object, ok := pkg.TypesInfo.Defs[node.Name].(*types.Func); ok {
						p.index(prog.FuncValue(object))
					}
				}
			}
		}
	}
	p.container = p.readContainer()
	return p
}

func (p *program) index(fn *ssa.Function) {
	if fn == nil {
		return
	}
	p.funcs = append(p.funcs, fn)
	if fn.Signature.Recv() != nil {
		p.methods[fn.Name()] = append(p.methods[fn.Name()], fn)
	}
	for instr := range instructions(fn) {
		switch instr := instr.(type) {
		case ssa.CallInstruction:
			p.calls = append(p.calls, instr)
			if call := instr.Common(); call.IsInvoke() {
				p.invokes[call.Method.Name()] = append(p.invokes[call.Method.Name()], instr)
			} else if callee := p.declared(call.StaticCallee()); callee != nil {
				p.static[callee] = append(p.static[callee], instr)
			}
		case *ssa.MakeClosure:
			p.closures[instr.Fn.(*ssa.Function)] = instr
		case *ssa.FieldAddr:
			if field := fieldOf(instr.X.Type(), instr.Field); field != nil {
				p.fields[field] = append(p.fields[field], instr)
			}
		case *ssa.Field:
			field := fieldOf(instr.X.Type(), instr.Field)
			p.fieldReads[field] = append(p.fieldReads[field], instr)
		case *ssa.MapUpdate:
			p.mapWrites = append(p.mapWrites, instr)
		case *ssa.Alloc:
			if first := fieldOf(instr.Type(), 0); first != nil {
				p.structs[first] = append(p.structs[first], instr)
			}
		}
		for _, operand := range instr.Operands(nil) {
			if global, ok := (*operand).(*ssa.Global); ok {
				p.globals[global] = append(p.globals[global], instr)
			}
		}
		for _, passed := range passedFuncs(instr) {
			p.asValue[p.declared(passed)] = true
		}
	}
	for _, inner := range fn.AnonFuncs {
		p.index(inner)
	}
}

// passedFuncs returns the functions that instr uses as values, as opposed to calling them.
func passedFuncs(instr ssa.Instruction) (funcs []*ssa.Function) {
	if _, ok := instr.(*ssa.MakeClosure); ok {
		return nil
	}
	for _, operand := range instr.Operands(nil) {
		if call, ok := instr.(ssa.CallInstruction); ok && operand == &call.Common().Value {
			continue
		}
		if fn := funcOf(*operand); fn != nil {
			funcs = append(funcs, fn)
		}
	}
	return funcs
}

func funcOf(v ssa.Value) *ssa.Function {
	if closure, ok := v.(*ssa.MakeClosure); ok {
		v = closure.Fn
	}
	fn, _ := v.(*ssa.Function)
	return fn
}

func instructions(fn *ssa.Function) func(func(ssa.Instruction) bool) {
	return func(yield func(ssa.Instruction) bool) {
		for _, block := range fn.Blocks {
			for _, instr := range block.Instrs {
				if !yield(instr) {
					return
				}
			}
		}
	}
}

// declared returns the function in the source that fn stands for, if it is a bound method, a wrapper or an instance
// of a generic one.
func (p *program) declared(fn *ssa.Function) *ssa.Function {
	if fn == nil {
		return nil
	}
	if object, ok := fn.Object().(*types.Func); ok {
		if source := p.ssa.FuncValue(object.Origin()); source != nil {
			return source
		}
	}
	return fn
}

// body returns the declaration of fn if its code is there to be followed, or else nil. The guard and Watermill's
// constructors and registrations are understood by name, even where their source is loaded.
func (p *program) body(fn *ssa.Function) *ssa.Function {
	if fn = p.declared(fn); fn == nil || len(fn.Blocks) == 0 || fn.Pkg == nil {
		return nil
	}
	object, _ := fn.Object().(*types.Func)
	if isGuardAPI(fn.Pkg.Pkg.Path()) || formOf(object) != noForm || isConstructor(object) {
		return nil
	}
	return fn
}

// callers lists the calls that may reach fn. complete is false if there must be others.
func (p *program) callers(fn *ssa.Function) (calls []ssa.CallInstruction, complete bool) {
	calls = slices.Clone(p.static[fn])
	if fn.Signature.Recv() != nil {
		for _, call := range p.invokes[fn.Name()] {
			if implements(fn, call.Common().Value.Type()) {
				calls = append(calls, call)
			}
		}
	}
	return calls, len(calls) > 0 && !p.asValue[fn]
}

// implements reports whether the receiver of method may be behind an interface.
func implements(method *ssa.Function, iface types.Type) bool {
	want, ok := iface.Underlying().(*types.Interface)
	if !ok {
		return false
	}
	receiver := pointee(method.Signature.Recv().Type())
	if method.Signature.RecvTypeParams().Len() == 0 && types.Implements(types.NewPointer(receiver), want) {
		return true
	}
	// With type parameters on either side, the signatures differ until they are instantiated: go by the names.
	named, _ := types.Unalias(iface).(*types.Named)
	if method.Signature.RecvTypeParams().Len() == 0 && (named == nil || named.TypeArgs().Len() == 0) {
		return false
	}
	for m := range want.Methods() {
		if found, _, _ := types.LookupFieldOrMethod(receiver, true, m.Pkg(), m.Name()); found == nil {
			return false
		}
	}
	return true
}

// calledFunc returns the function or interface method that a call names, or nil if it calls a value.
func calledFunc(call *ssa.CallCommon) *types.Func {
	if call.IsInvoke() {
		return call.Method
	}
	return objectOf(call.StaticCallee())
}

// calledBy is calledFunc for an instruction that may not be a call.
func calledBy(instr ssa.Instruction) *types.Func {
	if call, ok := instr.(ssa.CallInstruction); ok {
		return calledFunc(call.Common())
	}
	return nil
}

func objectOf(fn *ssa.Function) *types.Func {
	if fn != nil {
		if object, ok := fn.Object().(*types.Func); ok {
			return object.Origin()
		}
	}
	return nil
}

// arguments returns a call's receiver, if it has one, and its other arguments.
func arguments(call *ssa.CallCommon) (receiver ssa.Value, args []ssa.Value) {
	object := calledFunc(call)
	switch closure, bound := call.Value.(*ssa.MakeClosure); {
	case call.IsInvoke():
		return call.Value, call.Args
	case object == nil || object.Signature().Recv() == nil:
		return nil, call.Args
	case bound:
		return closure.Bindings[0], call.Args
	}
	return call.Args[0], call.Args[1:]
}

// is reports whether fn is one of the named functions of a package. A method is named as Type.Method.
func is(fn *types.Func, pkg string, names ...string) bool {
	return fn != nil && fn.Pkg() != nil && fn.Pkg().Path() == pkg && slices.Contains(names, shortName(fn))
}

func shortName(fn *types.Func) string {
	if receiver := fn.Signature().Recv(); receiver != nil {
		if _, name := typeName(receiver.Type()); name != "" {
			return name + "." + fn.Name()
		}
	}
	return fn.Name()
}

// label names a function for a reader. A function literal goes by the function that it is in.
func label(fn *ssa.Function) string {
	fn = outermost(fn)
	if object := objectOf(fn); object != nil {
		return shortName(object)
	}
	return fn.Name()
}

func outermost(fn *ssa.Function) *ssa.Function {
	for fn.Parent() != nil {
		fn = fn.Parent()
	}
	return fn
}

func pointee(t types.Type) types.Type {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		return pointer.Elem()
	}
	return t
}

// typeName names a type, or the type that it points to.
func typeName(t types.Type) (pkg, name string) {
	if named, ok := types.Unalias(pointee(t)).(*types.Named); ok && named.Obj().Pkg() != nil {
		return named.Obj().Pkg().Path(), named.Obj().Name()
	}
	return "", ""
}

func isType(t types.Type, pkg, name string) bool {
	gotPkg, gotName := typeName(t)
	return gotPkg == pkg && gotName == name
}

func fieldOf(t types.Type, index int) *types.Var {
	if s, ok := pointee(t).Underlying().(*types.Struct); ok && index < s.NumFields() {
		return s.Field(index).Origin()
	}
	return nil
}

// instantiated returns the type that a type parameter has in a frame. Any other type it returns as it is.
func instantiated(t types.Type, in *frame) types.Type {
	for ; in != nil && in.call != nil; in = in.up {
		param, ok := t.(*types.TypeParam)
		if !ok {
			break
		}
		if callee := in.call.Common().StaticCallee(); callee != nil && param.Index() < min(len(callee.TypeArgs()), in.fn.TypeParams().Len()) &&
			in.fn.TypeParams().At(param.Index()) == param {
			t = callee.TypeArgs()[param.Index()]
		}
	}
	return t
}

// sorted returns the distinct values in order.
func sorted[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
