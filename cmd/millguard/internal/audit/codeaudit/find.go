package codeaudit

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// consumer is what has been worked out about one consumer.
type consumer struct {
	site site
	pos  token.Pos
	kind string
	// names are the names that it may have on its router, and title is what to call it if they are not known.
	names     []string
	title     string
	topics    []string
	topicExpr string

	// handler is the *message.Handler that its registration returns, and routers is where it is added.
	handler *ref
	routers []ref
	entries []entry

	// guards all stand before it, and doubts say why another may.
	guards  []guard
	doubts  []string
	unknown []string
}

// entry is code that runs for each message: a function, or the part of one that follows an instruction.
type entry struct {
	fn    *ssa.Function
	in    *frame
	after ssa.Instruction
}

// consumers finds every consumer in the loaded code.
func (p *program) consumers() (found []*consumer) {
	for _, call := range p.calls {
		form := formOf(calledFunc(call.Common()))
		// Inside a registration, or a Subscribe that decorates another, the consumer is whoever calls it.
		if form != noForm && !passesOn(outermost(call.Parent()), form) {
			found = append(found, p.consumersAt(site{call, nil, call}, form)...)
		}
	}
	for _, fn := range p.funcs {
		for instr := range instructions(fn) {
			for _, passed := range passedFuncs(instr) {
				if object := objectOf(passed); formOf(object) != noForm {
					found = append(found, &consumer{
						pos: nearest(instr), kind: "indirect", title: label(fn),
						doubts: []string{shortName(object) + " is passed as a value, and what is done with it is not followed"},
					})
				}
			}
		}
	}
	return found
}

func passesOn(fn *ssa.Function, inner form) bool {
	outer := formOf(objectOf(fn))
	return outer != noForm && (outer == inner || outer != subscribeForm && outer != sqsForm)
}

// nearest returns the position of instr or, for one that is implicit, of a neighbour.
func nearest(instr ssa.Instruction) token.Pos {
	rest := instr.Block().Instrs
	for _, next := range rest[slices.Index(rest, instr):] {
		if next.Pos().IsValid() {
			return next.Pos()
		}
	}
	return instr.Parent().Pos()
}

func (p *program) consumersAt(s site, form form) (found []*consumer) {
	receiver, args := arguments(s.Common())
	last := args[len(args)-1]
	switch form {
	case routerForm, guardForm:
		what := func(s site) { p.handlerFunc(&consumer{}, s.ref(last), maxWrappers) }
		where := func(s site) {
			p.texts(s.ref(args[0]))
			p.texts(s.ref(args[1]))
			p.origins(s.ref(receiver))
		}
		for _, s := range p.expand(s, what, where) {
			c := p.newConsumer(s, "router")
			c.topics, c.topicExpr = p.texts(s.ref(args[1])), p.argumentText(s, len(args)-1)
			if form == routerForm {
				c.names, c.routers = p.texts(s.ref(args[0])), []ref{s.ref(receiver)}
			} else {
				p.addedByGuard(c, s.ref(receiver))
				c.routers = []ref{s.ref(args[0])}
			}
			c.handler = resultOf(s)
			p.handlerFunc(c, s.ref(last), maxWrappers)
			found = append(found, c)
		}
	case runnerForm:
		if receiver == nil {
			receiver, args = args[0], args[1:]
		}
		what := func(s site) { p.handlerFunc(&consumer{}, s.ref(args[1]), maxWrappers) }
		for _, s := range p.expand(s, what, func(s site) { p.origins(s.ref(receiver)) }) {
			c := p.newConsumer(s, "runner")
			c.topics = p.texts(s.ref(args[0]))
			p.addedByGuard(c, s.ref(receiver))
			p.handlerFunc(c, s.ref(args[1]), maxWrappers)
			found = append(found, c)
		}
	case subscribeForm:
		for _, s := range p.expand(s, nil, func(s site) { p.texts(s.ref(last)) }) {
			c := p.newLoop(s, "subscribe")
			c.topics, c.topicExpr = p.texts(s.ref(last)), p.argumentText(s, 1)
			p.judgeLoop(c)
			found = append(found, c)
		}
	case sqsForm:
		input := args[receiveInput(calledFunc(s.Common()))]
		for _, s := range p.expand(s, nil, func(s site) { p.queueURLs(s.ref(input)) }) {
			c := p.newLoop(s, "sqs")
			c.topics, c.topicExpr = p.queueURLs(s.ref(input)), p.queueURLText(s)
			found = append(found, c)
		}
	default:
		found = p.cqrsConsumers(s, form)
	}
	return found
}

func (p *program) newConsumer(s site, kind string) *consumer {
	return &consumer{site: s, pos: s.shown.Common().Pos(), kind: kind, title: label(s.shown.Parent())}
}

func resultOf(s site) *ref {
	if call := s.Value(); call != nil {
		return new(s.ref(call))
	}
	return nil
}

func (p *program) addedByGuard(c *consumer, receiver ref) {
	g := p.readGuard(receiver)
	c.names = g.handlers
	// Behind an interface there may be something other than a guard.
	for _, origin := range p.objects(receiver) {
		if !isType(origin.Type(), guardPkg, "Guard") {
			c.doubts = append(c.doubts, "it is added through an interface, which may not be a guard")
			return
		}
	}
	c.guards = append(c.guards, g)
}

// handlerFunc notes the functions that r may be, and the guard if r is what Guard.Middleware returned.
func (p *program) handlerFunc(c *consumer, r ref, depth int) {
	origins := p.objects(r)
	var guards []guard
	for _, origin := range origins {
		call, called := origin.call()
		switch fn := funcOf(origin.Value); {
		case p.body(fn) != nil:
			c.entries = append(c.entries, entry{fn: p.body(fn), in: origin.in})
		case is(called, guardPkg, "Guard.Middleware") && depth > 0:
			receiver, args := arguments(call)
			guards = append(guards, p.readGuard(origin.with(receiver)))
			p.handlerFunc(c, origin.with(args[0]), depth-1)
		case called != nil && depth > 0:
			// Another module's wrapper most likely calls the functions that it is given.
			c.unknown = append(c.unknown, "its handler comes from "+qualified(called)+", which is not followed")
			for _, arg := range call.Args {
				if _, ok := arg.Type().Underlying().(*types.Signature); ok {
					inner := &consumer{}
					p.handlerFunc(inner, origin.with(arg), depth-1)
					c.entries = append(c.entries, inner.entries...)
					if len(inner.guards)+len(inner.doubts) > 0 {
						c.doubts = append(c.doubts, "a guarded function is passed to "+qualified(called))
					}
				}
			}
		case objectOf(fn) != nil:
			c.unknown = append(c.unknown, "its handler is "+qualified(objectOf(fn))+", which is not followed")
		default:
			c.unknown = append(c.unknown, "its handler's code could not be found")
		}
	}
	if len(guards) == len(origins) {
		c.guards = append(c.guards, either(guards))
	} else if len(guards) > 0 {
		c.doubts = append(c.doubts, "only some of the functions that may be its handler are guarded")
	}
}

func qualified(fn *types.Func) string {
	if fn.Pkg() == nil {
		return shortName(fn)
	}
	return fn.Pkg().Name() + "." + shortName(fn)
}
