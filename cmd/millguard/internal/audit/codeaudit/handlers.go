package codeaudit

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// entry is code that runs for each message: a function, or the part of one that follows an instruction.
type entry struct {
	fn    *ssa.Function
	in    *frame
	after ssa.Instruction
}

// foreignFunc is a handler in another module. receiver is set if it is a method whose receiver is known.
type foreignFunc struct {
	*types.Func
	receiver ref
}

// code is what a handler comes to.
type code struct {
	entries []entry
	foreign []foreignFunc
	// lost are the values at which the search for it stopped.
	lost []ref
}

func (c *code) add(more code) {
	c.entries, c.foreign, c.lost = append(c.entries, more.entries...), append(c.foreign, more.foreign...), append(c.lost, more.lost...)
}

// method names the method that is called if a handler is an object. pkg is needed only for one that is not exported.
type method struct {
	pkg  *types.Package
	name string
}

func (p *program) handlerFunc(c *consumer, r ref, depth int) { p.handler(c, r, method{}, depth) }

// handler notes the code that r may be, and the guard if r is what Guard.Middleware returned.
func (p *program) handler(c *consumer, r ref, m method, depth int) {
	origins := p.objects(r)
	var guards []guard
	for _, origin := range origins {
		one := &consumer{}
		p.handlerAt(one, origin, m, depth)
		c.add(one.code)
		c.doubts, c.unknown = append(c.doubts, one.doubts...), append(c.unknown, one.unknown...)
		if len(one.guards) > 0 {
			guards = append(guards, together(one.guards))
		}
	}
	if len(guards) == len(origins) {
		c.guards = append(c.guards, either(guards))
	} else if len(guards) > 0 {
		c.doubts = append(c.doubts, "only some of the functions that may be its handler are guarded")
	}
}

func (p *program) handlerAt(c *consumer, origin ref, m method, depth int) {
	call, called := origin.call()
	fn := funcOf(origin.Value)
	object := objectOf(fn)
	var self ref
	if closure, ok := origin.Value.(*ssa.MakeClosure); ok && object != nil {
		self = origin.with(closure.Bindings[0])
	} else if fn == nil && m.name != "" {
		if object = methodOf(origin.Type(), m.pkg, m.name); object != nil {
			fn, self = p.ssa.FuncValue(object), origin
		}
	}
	switch body := p.body(fn); {
	case body != nil && self.Value != nil:
		c.entries = append(c.entries, entry{fn: body, in: p.bind(body, self)})
	case body != nil:
		c.entries = append(c.entries, entry{fn: body, in: origin.in})
	case self.Value != nil && isAbstract(object) && depth > 0:
		p.handler(c, self, method{object.Pkg(), object.Name()}, depth-1)
	case self.Value != nil && is(object, guardPkg, "Guard.Handle") && depth > 0:
		p.typedHandlers(c, self, depth)
	case is(called, guardPkg, "Guard.Middleware") && depth > 0:
		guard, args := arguments(call)
		c.guards = append(c.guards, p.readGuard(origin.with(guard)))
		p.handlerFunc(c, origin.with(args[0]), depth-1)
	case object != nil:
		c.foreign = append(c.foreign, foreignFunc{object, self})
		if !isRunner(object) {
			c.unknown = append(c.unknown, "its handler is "+qualified(object)+", which is not followed")
		}
	case call != nil && depth > 0:
		p.wrapped(c, origin, m, depth-1)
	default:
		c.lose(origin)
	}
}

func (c *consumer) lose(origin ref) {
	c.lost, c.unknown = append(c.lost, origin), append(c.unknown, "its handler's code could not be found")
}

// wrapped reads a handler that comes from a call which is not followed, and most likely calls the handlers that it is given.
func (p *program) wrapped(c *consumer, origin ref, m method, depth int) {
	call, called := origin.call()
	maker := p.callText(call)
	if called != nil {
		maker = qualified(called)
	}
	if lib := clientOf(called); lib == nil || !slices.Contains(lib.adapters, called.Name()) {
		c.lost, c.unknown = append(c.lost, origin), append(c.unknown, "its handler comes from "+maker+", which is not followed")
	}
	for _, arg := range call.Args {
		t := arg.Type()
		if boxed, ok := arg.(*ssa.MakeInterface); ok {
			t = boxed.X.Type()
		}
		_, isFunc := t.Underlying().(*types.Signature)
		if hasMethod, _, _ := types.LookupFieldOrMethod(t, true, m.pkg, m.name); !isFunc && hasMethod == nil && !types.Identical(t, origin.Type()) {
			continue
		}
		inner := &consumer{}
		p.handler(inner, origin.with(arg), m, depth)
		c.add(inner.code)
		if len(inner.guards)+len(inner.doubts) > 0 {
			c.doubts = append(c.doubts, "a guarded function is passed to "+maker)
		}
	}
}

// typedHandlers notes the functions that Guard.Handle calls, which are those given to WithHandler.
func (p *program) typedHandlers(c *consumer, guard ref, depth int) {
	guards, inner := p.objects(guard), &consumer{}
	// However many types a guard has, it is one consumer.
	defer func(forks []passage) { p.forks = forks }(p.forks)
	var read func(call ref, depth int)
	read = func(r ref, depth int) {
		switch call, called := r.call(); {
		case is(called, guardPkg, "WithHandler"):
			p.handlerFunc(inner, r.with(call.Args[0]), depth)
		case is(called, guardPkg, "New", "WithType") && depth > 0:
			options, _ := p.list(r.with(call.Args[1]))
			for _, option := range options {
				for _, origin := range p.objects(option.ref) {
					read(origin, depth-1)
				}
			}
		}
	}
	for _, made := range guards {
		read(made, depth)
	}
	c.add(inner.code)
	if c.unknown = append(c.unknown, inner.unknown...); len(inner.entries)+len(inner.unknown) == 0 {
		c.lose(guard)
	}
}

// handlerTitle names a consumer after the one function that handles its messages, if there is one.
func (p *program) handlerTitle(c *consumer) string {
	for _, entries := range [][]entry{c.delegated.entries, c.entries} {
		if len(entries) == 1 && entries[0].after == nil && entries[0].fn.Parent() == nil {
			return label(entries[0].fn)
		}
	}
	return c.title
}

func qualified(fn *types.Func) string {
	if fn.Pkg() == nil {
		return shortName(fn)
	}
	return fn.Pkg().Name() + "." + shortName(fn)
}
