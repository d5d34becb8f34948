package codeaudit

import (
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

func clientAt(path string) *client {
	for i := range clients {
		if slices.Contains(clients[i].paths, path) {
			return &clients[i]
		}
	}
	return nil
}

func clientOf(fn *types.Func) *client {
	if fn == nil || fn.Pkg() == nil {
		return nil
	}
	return clientAt(fn.Pkg().Path())
}

// clientCallOf finds fn in the table. A method of an interface counts too, if a client's own may be behind it.
func clientCallOf(fn *types.Func) (*client, *clientCall) {
	candidates := []*types.Package{fn.Pkg()}
	if isAbstract(fn) {
		candidates = append(candidates, fn.Pkg().Imports()...)
	}
	for _, pkg := range candidates {
		lib := clientAt(pkg.Path())
		if lib == nil {
			continue
		}
		for i, call := range lib.calls {
			if slices.ContainsFunc(call.names, func(name string) bool { return standsFor(fn, pkg, name) }) {
				return lib, &lib.calls[i]
			}
		}
	}
	return nil, nil
}

func isAbstract(fn *types.Func) bool {
	return fn.Signature().Recv() != nil && types.IsInterface(fn.Signature().Recv().Type())
}

// standsFor reports whether a call of fn may be one of what pkg has under name.
func standsFor(fn *types.Func, pkg *types.Package, name string) bool {
	owner, method, isMethod := strings.Cut(name, ".")
	if !isMethod {
		return is(fn, pkg.Path(), name)
	}
	if method != fn.Name() || pkg.Scope().Lookup(owner) == nil {
		return false
	}
	t := pkg.Scope().Lookup(owner).Type()
	found, _, _ := types.LookupFieldOrMethod(t, true, pkg, method)
	switch {
	case found == fn:
		return true
	case found == nil || !isAbstract(fn) || !types.Identical(found.Type(), fn.Type()):
		return false
	}
	// A signature with no parameters says too little: a Kafka producer has Events, as a consumer has.
	iface := fn.Signature().Recv().Type().Underlying().(*types.Interface)
	return fn.Signature().Params().Len() > 0 || types.Implements(types.NewPointer(t), iface)
}

// clientConsumers returns the consumers that a call from the table starts.
func (p *program) clientConsumers(s site) (found []*consumer) {
	lib, call := clientCallOf(calledFunc(s.Common()))
	if p.isInsideSubscriber(s.Parent()) {
		return nil
	}
	all := p.register(s, registration{
		kind: lib.kind,
		handler: func(c *consumer, s site) {
			// Each caller of a decorator is a consumer, whatever it passes.
			for _, step := range s.calls() {
				if p.isDecorator(step.Parent()) {
					p.opened[step.Parent()] = true
				}
			}
			if call.handler == nil {
				p.followLoop(c, s, call.channel)
				return
			}
			for _, handler := range call.handler(p, s) {
				p.handler(c, handler.ref, method{name: call.method}, maxWrappers)
			}
		},
		topics: call.topics,
		finish: func(c *consumer) {
			c.title = p.handlerTitle(c)
			p.judgeTrail(c)
		},
	})
	for _, c := range all {
		routes := slices.ContainsFunc(slices.Concat(c.foreign, c.delegated.foreign), func(f foreignFunc) bool {
			return clientOf(f.Func) == lib && shortName(f.Func) == call.except
		})
		if !routes && p.takesPlace(c) && (call.triggers == nil || call.triggers.start(c)) {
			found = append(found, c)
		}
	}
	return found
}

// isInsideSubscriber reports whether fn is in a method of a Watermill subscriber, and its Subscribe leads there.
func (p *program) isInsideSubscriber(fn *ssa.Function) bool {
	owner := outermost(fn).Signature.Recv()
	if owner == nil || formOf(methodOf(owner.Type(), nil, "Subscribe")) != subscribeForm {
		return false
	}
	subscribe := p.declared(p.ssa.FuncValue(methodOf(owner.Type(), nil, "Subscribe")))
	if subscribe == nil {
		return false
	}
	s := p.newSearch()
	s.run([]entry{{fn: subscribe}})
	return s.frames[fn] > 0
}

// start reports whether a queue may be what calls c's handler, and marks c as unread if its payload does not tell.
func (t *triggers) start(c *consumer) bool {
	var signatures []*types.Signature
	for _, e := range c.entries {
		signatures = append(signatures, e.fn.Signature)
	}
	for _, f := range c.foreign {
		signatures = append(signatures, f.Signature())
	}
	unclear := len(signatures) == 0
	for _, signature := range signatures {
		for param := range signature.Params().Variables() {
			pkg, name := typeName(param.Type())
			if pkg == t.pkg && slices.Contains(t.types, name) {
				return true
			}
			unclear = unclear || pkg != t.pkg && pkg != "context"
		}
	}
	if unclear {
		c.unread = "the type of the function's payload does not say whether a queue triggers it"
	}
	return unclear
}

// unreadCalls returns the calls that may take messages, in ways that the table does not describe.
func (p *program) unreadCalls() (found []*consumer) {
	for _, call := range p.calls {
		called := calledFunc(call.Common())
		if lib := clientOf(called); lib != nil && slices.Contains(lib.unread, called.Name()) {
			c := p.newConsumer(site{call, nil, call}, lib.kind)
			c.unread = called.Name() + " of " + called.Pkg().Path() + " may take messages, and is not a call that the audit reads"
			found = append(found, c)
		}
	}
	return found
}
