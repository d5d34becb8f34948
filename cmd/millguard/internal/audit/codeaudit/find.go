package codeaudit

import (
	"go/token"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// consumer is what has been worked out about one consumer.
type consumer struct {
	site site
	// chosen says which of the handlers at its site it is, and member is that handler if it came out of a collection.
	chosen choices
	member ref
	pos    token.Pos
	kind   string
	// names are the names that it may have on its router, and title is what to call it if they are not known.
	names     []string
	title     string
	topics    []string
	topicExpr string
	// topicOrigins tell topics apart that are not known.
	topicOrigins []token.Pos

	// handler is the *message.Handler that its registration returns, and routers is where it is added.
	handler *ref
	routers []ref
	// code is its handler, and delegated the handlers that this was given and passes messages on to.
	code
	delegated code
	// messages are the values that a loop gets its messages from.
	messages []ref

	// guards all stand before it, and doubts say why another may.
	guards  []guard
	doubts  []string
	unknown []string
	// runners are the calls that made the runners which get all of its messages.
	runners []ref
	// unread says why this is only a place where there may be a consumer.
	unread string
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
	found = merge(mergeCrossed(found), (*consumer).isOtherWayOf)
	found = merge(found, (*consumer).isAlternativeTo)
	return append(p.mergeRunners(found), p.unreadCalls()...)
}

func passesOn(fn *ssa.Function, inner form) bool {
	outer := formOf(objectOf(fn))
	return outer != noForm && (outer == inner || outer != subscribeForm && outer != clientForm)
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

func (p *program) consumersAt(s site, form form) []*consumer {
	receiver, args := arguments(s.Common())
	switch form {
	case routerForm, guardForm:
		return p.register(s, registration{
			kind:    "router",
			topics:  at(argument(1)),
			handler: func(c *consumer, s site) { p.handlerFunc(c, s.ref(args[len(args)-1]), maxWrappers) },
			where: func(c *consumer, s site) {
				p.origins(s.ref(receiver))
				if form == routerForm {
					c.names, c.routers = p.texts(s.ref(args[0])), []ref{s.ref(receiver)}
				} else {
					p.origins(s.ref(args[0]))
					p.addedByGuard(c, s.ref(receiver))
					c.routers = []ref{s.ref(args[0])}
				}
				c.handler = resultOf(s)
			},
		})
	case runnerForm:
		guard, topic, handler := runnerArguments(s.Common())
		return p.register(s, registration{
			kind:    runnerKind,
			topics:  at(func(_ *program, s site) []clue { return []clue{{ref: s.ref(topic)}} }),
			handler: func(c *consumer, s site) { p.handlerFunc(c, s.ref(handler), maxWrappers) },
			where: func(c *consumer, s site) {
				p.origins(s.ref(guard))
				p.addedByGuard(c, s.ref(guard))
			},
		})
	case subscribeForm:
		return p.register(s, registration{
			kind:    "subscribe",
			handler: func(c *consumer, s site) { p.followLoop(c, s, nil) },
			topics:  at(argument(-1)),
			finish:  p.judgeTrail,
		})
	case clientForm:
		return p.clientConsumers(s)
	}
	return p.cqrsConsumers(s, form)
}

// registration says how to read a call that starts a consumer.
type registration struct {
	kind   string
	topics []lead
	// handler notes the consumer's code, and where what else tells one use of the call from another. They run many times.
	handler, where func(c *consumer, s site)
	// finish runs once for each consumer. It and where may be nil.
	finish func(c *consumer)
}

// register returns a consumer for each handler that a call is given, through wrappers and out of collections.
func (p *program) register(s site, r registration) (found []*consumer) {
	read := func(s site) *consumer {
		c := p.newConsumer(s, r.kind)
		r.handler(c, s)
		c.delegated = p.delegates(c)
		forks := len(p.forks)
		p.readTopics(c, s, r.topics)
		p.keepOwnerForks(s, forks)
		if forks = len(p.forks); r.where != nil {
			r.where(c, s)
		}
		p.forks = p.forks[:forks]
		return c
	}
	for _, s := range p.expand(s, func(s site) { r.handler(&consumer{}, s) }, func(s site) { read(s) }) {
		found = append(found, p.split(s, func() *consumer { return read(s) }, func(c *consumer) {
			if r.finish != nil {
				r.finish(c)
			}
		})...)
	}
	// Beside the helpers that are used, one that nothing calls is no consumer of this program.
	if slices.ContainsFunc(found, func(c *consumer) bool { return !p.isUnused(c) }) {
		for _, c := range found {
			if p.isUnused(c) {
				c.unread = "the function adds whatever handler it is given, and nothing that was loaded calls it"
			}
		}
	}
	return found
}

func (p *program) isUnused(c *consumer) bool {
	if len(c.lost) != 1 || len(c.entries)+len(c.foreign) > 0 {
		return false
	}
	param, ok := c.lost[0].Value.(*ssa.Parameter)
	if !ok {
		return false
	}
	callers, _ := p.callers(param.Parent())
	return len(callers) == 0 && !p.asValue[param.Parent()]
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
