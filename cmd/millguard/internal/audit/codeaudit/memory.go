package codeaudit

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// variable is what is written to a local, a global or a field. The order of the writes is not known, and a field is
// one variable for all the structs of its type.
type variable struct {
	writes []*ssa.Store
	// unset is its zero value, if it may be read before any write.
	unset ssa.Value
	// escapes says that its address is handed to something that may write to it.
	escapes bool
	// local says that its writes share the frame of the read.
	local bool
}

func (v variable) refs(in *frame) (sources []ref, complete bool) {
	if !v.local {
		in = nil
	}
	for _, write := range v.writes {
		sources = append(sources, ref{write.Val, in})
	}
	if v.unset != nil {
		sources = append(sources, ref{Value: v.unset})
	}
	return sources, !v.escapes && len(v.writes) > 0
}

// stored returns what may be at an address.
func (t *tracer) stored(address ref) (sources []ref, complete bool) {
	switch v := address.Value.(type) {
	case *ssa.FreeVar:
		if bound, ok := t.sources(address); ok {
			return t.stored(bound[0])
		}
	case *ssa.Alloc:
		return t.local(v).refs(address.in)
	case *ssa.Global:
		return t.global(v).refs(nil)
	case *ssa.FieldAddr:
		return t.fieldValues(address.with(v.X), v.Field)
	case *ssa.IndexAddr:
		return t.member(address.with(v.X), v.Index, v)
	}
	return nil, false
}

// fieldValues returns what may be in a field: of the struct that is chosen, or else of any struct of its type.
func (t *tracer) fieldValues(owner ref, index int) (sources []ref, complete bool) {
	v := t.field(owner.Value.Type(), index)
	if given := t.container.fields[fieldOf(owner.Value.Type(), index)]; given != nil {
		sources, _ = variable{writes: v.writes}.refs(nil)
		return append(sources, ref{Value: given}), true
	}
	literalOf := func(write *ssa.Store) ssa.Value {
		if address, ok := write.Addr.(*ssa.FieldAddr); ok && isLiteral(address.X) {
			return address.X
		}
		return nil
	}
	// A field that is also set later does not tell its structs apart.
	if len(v.writes) == 0 || slices.ContainsFunc(v.writes, func(write *ssa.Store) bool { return literalOf(write) == nil }) {
		return v.refs(nil)
	}
	b, chosen := t.pass(passage{fork: fork{instance: fieldOf(owner.Value.Type(), 0)}, from: owner})
	if !chosen {
		return v.refs(nil)
	}
	own := variable{escapes: v.escapes, local: true}
	for _, write := range v.writes {
		if literalOf(write) == b.Value {
			own.writes = append(own.writes, write)
		}
	}
	if !setAfter(b.Value.(*ssa.Alloc), own.writes) {
		own.unset = ssa.NewConst(nil, fieldOf(owner.Value.Type(), index).Type())
	}
	sources, _ = own.refs(b.in)
	return sources, !own.escapes
}

// note sorts the uses of an address into writes and escapes.
func (v *variable) note(address ssa.Value, uses []ssa.Instruction) {
	for _, use := range uses {
		switch use := use.(type) {
		case *ssa.UnOp:
		case *ssa.Store:
			if use.Addr == address {
				v.writes = append(v.writes, use)
			} else if field, ok := use.Addr.(*ssa.FieldAddr); !ok || !isReceiveInput(field.X.Type()) {
				v.escapes = true
			}
		case *ssa.MakeClosure:
			inner := use.Fn.(*ssa.Function).FreeVars[slices.Index(use.Bindings, address)]
			v.note(inner, *inner.Referrers())
		default:
			v.escapes = true
		}
	}
}

// setAfter reports whether one of the writes always follows the allocation.
func setAfter(alloc *ssa.Alloc, writes []*ssa.Store) bool {
	return slices.ContainsFunc(writes, func(w *ssa.Store) bool {
		return w.Parent() == alloc.Parent() && !avoidable(w, alloc)
	})
}

func zero(address ssa.Value) ssa.Value { return ssa.NewConst(nil, pointee(address.Type())) }

func (p *program) local(alloc *ssa.Alloc) variable {
	v, known := p.variables[alloc]
	if !known {
		v.local = true
		v.note(alloc, *alloc.Referrers())
		// A struct that is filled in field by field stands for itself.
		if !setAfter(alloc, v.writes) && !slices.ContainsFunc(*alloc.Referrers(), isFieldAddr) {
			v.unset = zero(alloc)
		}
		p.variables[alloc] = v
	}
	return v
}

func (p *program) global(global *ssa.Global) variable {
	v, known := p.variables[global]
	if !known {
		v.note(global, p.globals[global])
		if !slices.ContainsFunc(v.writes, func(w *ssa.Store) bool { return w.Parent() == global.Pkg.Func("init") }) {
			v.unset = zero(global)
		}
		v.escapes = v.escapes || !p.owns(global.Pkg.Pkg)
		p.variables[global] = v
	}
	return v
}

func (p *program) field(owner types.Type, index int) variable {
	field := fieldOf(owner, index)
	if field == nil {
		return variable{}
	}
	v, known := p.variables[field]
	if known {
		return v
	}
	for _, address := range p.fields[field] {
		v.note(address, *address.Referrers())
	}
	for _, alloc := range p.structs[fieldOf(owner, 0)] {
		var own variable
		for _, use := range *alloc.Referrers() {
			switch use := use.(type) {
			case *ssa.FieldAddr:
				if use.Field == index {
					own.note(use, *use.Referrers())
				}
			case *ssa.Store:
				own.note(alloc, []ssa.Instruction{use}) // A copy of another struct, which is judged itself.
				v.escapes = v.escapes || field.Exported() && p.foreign(use.Val)
			case *ssa.MakeInterface:
				// A decoder of configuration fills in exported fields by reflection.
				v.escapes = v.escapes || field.Exported() && isText(field.Type())
			}
		}
		if !setAfter(alloc, own.writes) {
			v.unset = ssa.NewConst(nil, field.Type())
		}
	}
	// If no struct of the type is made here, then code that is not loaded makes them.
	v.escapes = v.escapes || !p.owns(field.Pkg()) || field.Exported() && len(p.structs[fieldOf(owner, 0)]) == 0
	p.variables[field] = v
	return v
}

// foreign reports whether a value comes straight from code that is not loaded.
func (p *program) foreign(v ssa.Value) bool {
	switch v := v.(type) {
	case *ssa.Parameter:
		_, complete := p.callers(v.Parent())
		return !complete && (v.Parent().Signature.Recv() == nil || v != v.Parent().Params[0])
	case *ssa.Extract:
		return p.foreign(v.Tuple)
	case *ssa.Call:
		return v.Call.StaticCallee() != nil && p.body(v.Call.StaticCallee()) == nil
	}
	return false
}

// literalField returns what is assigned to one field of the structs that r is, or points to. Unlike a trace through a
// field it keeps structs apart, and it serves for the configuration types of other modules.
func (p *program) literalField(r ref, name string) (values []ref) {
	for _, origin := range p.origins(r) {
		for _, write := range literalWrites(origin.Value, name) {
			values = append(values, origin.with(write.Val))
		}
	}
	return values
}

// literalWrites returns the writes to one field of a local struct, which v is or points to.
func literalWrites(v ssa.Value, name string) []*ssa.Store {
	if load, ok := v.(*ssa.UnOp); ok && load.Op == token.MUL {
		v = load.X
	}
	alloc, ok := v.(*ssa.Alloc)
	if !ok {
		return nil
	}
	var field variable
	for _, use := range *alloc.Referrers() {
		if address, ok := use.(*ssa.FieldAddr); ok && fieldOf(alloc.Type(), address.Field).Name() == name {
			field.note(address, *address.Referrers())
		}
	}
	return field.writes
}

func isFieldAddr(instr ssa.Instruction) bool {
	_, ok := instr.(*ssa.FieldAddr)
	return ok
}

// isLiteral reports whether v is a struct that is made here, and is not a copy of another.
func isLiteral(v ssa.Value) bool {
	alloc, ok := v.(*ssa.Alloc)
	return ok && !writesTo(alloc)
}

// literals returns where the structs are made that r may be or point to. first is their type's first field.
func (p *program) literals(r ref, first *types.Var, seen map[ref]bool) (found []ref, complete bool) {
	complete = true
	for _, origin := range p.objects(r) {
		_, maker := origin.call()
		opaque := types.IsInterface(origin.Type()) && clientOf(maker) == nil
		if seen[origin] || !opaque && fieldOf(origin.Type(), 0) != first {
			continue
		}
		seen[origin] = true
		var copied []ref
		all := false
		switch v := origin.Value.(type) {
		case *ssa.Const:
			all = true
		case *ssa.Alloc:
			if all = true; isLiteral(v) {
				found = append(found, origin)
			}
			for _, write := range p.local(v).writes {
				copied = append(copied, origin.with(write.Val))
			}
		case *ssa.UnOp:
			if _, byValue := v.Type().Underlying().(*types.Struct); byValue {
				copied, all = []ref{origin.with(v.X)}, true
			}
		case *ssa.IndexAddr:
			copied, all = (&tracer{program: p}).stored(origin)
		case *ssa.FieldAddr:
			copied, _ = (&tracer{program: p}).stored(origin)
			all = len(copied) > 0
		}
		for _, source := range copied {
			more, allMore := p.literals(source, first, seen)
			found, all = append(found, more...), all && allMore
		}
		complete = complete && all
	}
	return found, complete
}
