package codeaudit

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// processor is where cqrs handlers are added.
type processor struct {
	routers []ref
	// topicFuncs turn a handler into its topic.
	topicFuncs []ref
}

func (p *program) cqrsConsumers(s site, form form) (found []*consumer) {
	receiver, args := arguments(s.Common())
	last := args[len(args)-1]
	switch form {
	case cqrsOneForm:
		for _, s := range p.expand(s, func(s site) { p.cqrsHandler(&consumer{}, s.ref(last)) }, nil) {
			for _, c := range p.cqrsEach(s, p.readProcessor(s.ref(receiver)), s.ref(last), token.NoPos) {
				c.handler = resultOf(s)
				found = append(found, c)
			}
		}
	case cqrsManyForm:
		for _, s := range p.expand(s, func(s site) { p.cqrsProbe(s.ref(last)) }, nil) {
			found = append(found, p.cqrsList(s, p.readProcessor(s.ref(receiver)), s.ref(last))...)
		}
	case cqrsGroupForm:
		// A group is one handler on the router, under the group's name.
		for _, s := range p.expand(s, func(s site) { p.list(s.ref(last)) }, func(s site) { p.texts(s.ref(args[0])) }) {
			items, complete := p.list(s.ref(last))
			handlers := make([]ref, len(items))
			for i, item := range items {
				handlers[i] = item.ref
			}
			c := p.newCQRS(s, p.readProcessor(s.ref(receiver)), handlers...)
			c.names, c.title = p.texts(s.ref(args[0])), label(s.shown.Parent())
			if !complete {
				c.unknown = append(c.unknown, "some of the group's handlers could not be found")
			}
			found = append(found, c)
		}
	case cqrsOldForm:
		found = p.cqrsList(s, p.oldProcessor(s), s.ref(args[0]))
	case cqrsFacadeForm:
		found = p.facade(s, s.ref(last))
	}
	return found
}

func (p *program) facade(s site, config ref) (found []*consumer) {
	lost := false
	for _, side := range []string{"Command", "Event"} {
		to := processor{p.literalField(config, "Router"), p.literalField(config, "Generate"+side+"sTopic")}
		for _, lister := range p.literalField(config, side+"Handlers") {
			for _, origin := range p.objects(lister) {
				fn := p.body(funcOf(origin.Value))
				if fn == nil {
					lost = true
					continue
				}
				for _, list := range results(fn, 0, origin.in) {
					found = append(found, p.cqrsList(s, to, list)...)
				}
			}
		}
	}
	if lost || len(found) == 0 {
		found = append(found, p.unlisted(s))
	}
	return found
}

// cqrsList returns a consumer for each handler in a slice.
func (p *program) cqrsList(s site, to processor, handlers ref) (found []*consumer) {
	items, complete := p.list(handlers)
	for _, item := range items {
		// A handler that is written out in a wrapper belongs to the wrapper's caller.
		if item.in != nil && item.in == s.in {
			item.pos = token.NoPos
		}
		found = append(found, p.cqrsEach(s, to, item.ref, item.pos)...)
	}
	if !complete {
		found = append(found, p.unlisted(s))
	}
	return found
}

func (p *program) cqrsProbe(handlers ref) {
	items, _ := p.list(handlers)
	for _, item := range items {
		p.cqrsHandler(&consumer{}, item.ref)
	}
}

// cqrsEach returns a consumer for each handler that a value stands for. pos is where to show one, if that is valid.
func (p *program) cqrsEach(s site, to processor, handler ref, pos token.Pos) []*consumer {
	start := func() *consumer {
		c := p.newConsumer(s, "cqrs")
		c.pos = cmp.Or(pos, c.pos)
		p.cqrsHandler(c, handler)
		c.delegated = p.delegates(c)
		return c
	}
	return p.split(s, start, func(c *consumer) {
		whole := p.newCQRS(s, to, handler)
		c.routers, c.topics, c.topicExpr = whole.routers, whole.topics, whole.topicExpr
	})
}

func (p *program) unlisted(s site) *consumer {
	c := p.newConsumer(s, "cqrs")
	c.doubts = []string{"it stands for handlers that could not be listed"}
	return c
}

func (p *program) newCQRS(s site, to processor, handlers ...ref) *consumer {
	c := p.newConsumer(s, "cqrs")
	c.routers = to.routers
	var handled []string
	for _, handler := range handlers {
		handled = append(handled, p.cqrsHandler(c, handler)...)
	}
	var topics []ref
	for _, topicFunc := range to.topicFuncs {
		for _, origin := range p.objects(topicFunc) {
			if fn := p.body(funcOf(origin.Value)); fn != nil {
				topics, c.topicExpr = append(topics, results(fn, 0, origin.in)...), returnText(fn)
			} else {
				topics = append(topics, origin)
			}
		}
	}
	c.topics = p.allTexts(topics)
	if len(handled) > 0 {
		c.topicExpr = strings.TrimSpace(c.topicExpr + " for " + strings.Join(sorted(handled), ", "))
	}
	return c
}

// cqrsHandler notes a handler's names and code, and returns the types of the commands or events that it handles.
func (p *program) cqrsHandler(c *consumer, handler ref) (handled []string) {
	var names []ref
	for _, origin := range p.objects(handler) {
		if call, called := origin.call(); makesHandler(called) {
			handle := call.Args[len(call.Args)-1]
			names = append(names, origin.with(call.Args[0]))
			p.handlerFunc(c, origin.with(handle), maxWrappers)
			if _, name := typeName(handle.Type().Underlying().(*types.Signature).Params().At(1).Type()); name != "" {
				handled = append(handled, name)
			}
			continue
		}
		method := func(name string) *ssa.Function { return p.body(p.method(origin.Type(), nil, name)) }
		if handle := method("Handle"); handle != nil {
			c.entries = append(c.entries, entry{fn: handle, in: p.bind(handle, origin)})
			_, c.title = typeName(origin.Type())
		} else {
			c.unknown = append(c.unknown, "its handler's code could not be found")
		}
		if name := method("HandlerName"); name != nil {
			names = append(names, results(name, 0, p.bind(name, origin))...)
		} else {
			names = append(names, origin)
		}
		for _, maker := range []*ssa.Function{method("NewCommand"), method("NewEvent")} {
			if maker == nil {
				continue
			}
			for _, result := range results(maker, 0, p.bind(maker, origin)) {
				if _, name := typeName(p.objects(result)[0].Type()); name != "" {
					handled = append(handled, name)
				}
			}
		}
	}
	c.names = p.allTexts(names)
	return handled
}

// method returns the declaration of a concrete type's method, or nil.
func (p *program) method(t types.Type, pkg *types.Package, name string) *ssa.Function {
	if object := methodOf(t, pkg, name); object != nil {
		return p.ssa.FuncValue(object)
	}
	return nil
}

func methodOf(t types.Type, pkg *types.Package, name string) *types.Func {
	object, _, _ := types.LookupFieldOrMethod(t, true, pkg, name)
	if fn, ok := object.(*types.Func); ok && !types.IsInterface(fn.Signature().Recv().Type()) {
		return fn.Origin()
	}
	return nil
}

func (p *program) readProcessor(r ref) (found processor) {
	for _, origin := range p.objects(r) {
		call, called := origin.call()
		if !makesProcessor(called) {
			// These stand for a router and a topic that are not known.
			found.routers, found.topicFuncs = append(found.routers, origin), append(found.topicFuncs, origin)
			continue
		}
		found.routers = append(found.routers, origin.with(call.Args[0]))
		found.topicFuncs = append(found.topicFuncs, p.literalField(origin.with(call.Args[1]), "GenerateSubscribeTopic")...)
	}
	return found
}

// oldProcessor reads a processor that is given its router later, by AddHandlersToRouter.
func (p *program) oldProcessor(s site) processor {
	found := processor{topicFuncs: []ref{s.ref(s.Common().Args[1])}}
	for _, call := range p.calls {
		if !is(calledFunc(call.Common()), cqrsPkg, "CommandProcessor.AddHandlersToRouter", "EventProcessor.AddHandlersToRouter") {
			continue
		}
		receiver, args := arguments(call.Common())
		if load, ok := receiver.(*ssa.UnOp); ok {
			receiver = load.X
		}
		if made := resultOf(s); made != nil && p.same(ref{Value: receiver}, *made) != no {
			found.routers = append(found.routers, ref{Value: args[0]})
		}
	}
	return found
}

// returnText returns the source of the first result of a function's last return.
func returnText(fn *ssa.Function) (text string) {
	if fn.Syntax() == nil {
		return ""
	}
	for node := range ast.Preorder(fn.Syntax()) {
		if ret, ok := node.(*ast.ReturnStmt); ok && len(ret.Results) > 0 {
			text = types.ExprString(ret.Results[0])
		}
	}
	return text
}
