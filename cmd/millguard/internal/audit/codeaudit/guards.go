package codeaudit

import (
	"slices"

	"golang.org/x/tools/go/ssa"
)

// attachment is a call that adds middleware to a handler or a router.
type attachment struct {
	site      site
	target    ref
	toHandler bool
	// byName says that a guard covers only the handler that has its name.
	byName bool
	guards []attached
	// unread says that some of the middleware could not be identified, and so may be a guard.
	unread bool
}

type attached struct {
	guard
	always bool
}

// attachments finds the calls that add, or may add, a guard to something.
func (p *program) attachments() (found []attachment) {
	for _, call := range p.calls {
		called := calledFunc(call.Common())
		byName := is(called, guardPkg, "GuardHandlers")
		toHandler := is(called, messagePkg, "Handler.AddMiddleware")
		if !byName && !toHandler && !is(called, messagePkg, "Router.AddMiddleware") || passesOn(outermost(call.Parent()), routerForm) {
			continue
		}
		target, args := arguments(call.Common())
		if byName {
			target = args[0]
		}
		list := args[len(args)-1]
		probe := func(s site) {
			p.origins(s.ref(target))
			p.list(s.ref(list))
		}
		for _, s := range p.expand(site{call, nil, call}, nil, probe) {
			a := attachment{site: s, target: s.ref(target), toHandler: toHandler, byName: byName}
			items, complete := p.list(s.ref(list))
			a.unread = !complete
			for _, item := range items {
				if byName {
					a.guards = append(a.guards, attached{p.readGuard(item.ref), item.always})
				} else if g, sure := p.middleware(item.ref, maxWrappers); g != nil {
					a.guards = append(a.guards, attached{*g, item.always && sure == yes})
				} else if sure != no {
					a.unread = true
				}
			}
			if a.unread || len(a.guards) > 0 {
				found = append(found, a)
			}
		}
	}
	return found
}

// middleware says whether r is a guard's middleware, and which guard's if that is known.
func (p *program) middleware(r ref, depth int) (*guard, certainty) {
	origins := p.objects(r)
	var guards []guard
	doubt := false
	for _, origin := range origins {
		fn := funcOf(origin.Value)
		_, called := origin.call()
		switch closure, bound := origin.Value.(*ssa.MakeClosure); {
		case bound && is(objectOf(fn), guardPkg, "Guard.Middleware"):
			guards = append(guards, p.readGuard(origin.with(closure.Bindings[0])))
		case p.body(fn) != nil:
			// The user's own middleware is a guard if all that it returns is guarded.
			own := &consumer{}
			returns := results(p.body(fn), 0, origin.in)
			for _, result := range returns {
				p.handlerFunc(own, result, depth)
			}
			if len(own.guards) > 0 && len(own.guards) == len(returns) {
				guards = append(guards, either(own.guards))
			} else {
				doubt = doubt || len(own.guards) > 0 || callsGuard(p.body(fn))
			}
		case fn == nil && called == nil:
			doubt = true
		}
	}
	switch {
	case len(guards) == len(origins):
		return new(either(guards)), yes
	case len(guards) > 0:
		return new(either(guards)), maybe
	case doubt:
		return nil, maybe
	}
	return nil, no
}

func callsGuard(fn *ssa.Function) bool {
	for _, member := range family(fn) {
		for instr := range instructions(member) {
			if call, ok := instr.(ssa.CallInstruction); ok && is(calledFunc(call.Common()), guardPkg, "Guard.Middleware") {
				return true
			}
		}
	}
	return false
}

// attach gives c the guards that are sure to cover it, and a doubt for each that only may.
func (p *program) attach(c *consumer, attachments []attachment) {
	for _, a := range attachments {
		reaches := p.reaches(a, c)
		if reaches == no {
			continue
		}
		where := " at " + p.locate(a.site.shown.Pos()).String()
		if a.unread && reaches == yes {
			c.doubts = append(c.doubts, "some of what is added"+where+" could not be identified, and may be a guard")
		}
		for _, g := range a.guards {
			named := yes
			if a.byName {
				named = sameName(g.handlers, c.names)
			}
			switch {
			case named == no:
			case named == maybe:
				c.doubts = append(c.doubts, "a guard is added by name"+where+", and the names could not be compared")
			case reaches == maybe, p.mayBeTwin(a, c):
				c.doubts = append(c.doubts, "a guard is added"+where+", perhaps to this handler")
			case !g.always || !p.accompanies(a.site, c.site) && !p.accompaniesCreation(a):
				c.doubts = append(c.doubts, "a guard is added"+where+", but not on every path")
			default:
				c.guards = append(c.guards, g.guard)
			}
		}
	}
}

// subjects returns what a would have to be added to, to cover c.
func (a attachment) subjects(c *consumer) []ref {
	if !a.toHandler {
		return c.routers
	}
	if c.handler != nil && len(*c.handler.Referrers()) > 0 {
		return []ref{*c.handler}
	}
	return nil
}

func (p *program) reaches(a attachment, c *consumer) certainty {
	least, most := yes, no
	for _, subject := range a.subjects(c) {
		answer := p.same(a.target, subject)
		least, most = min(least, answer), max(most, answer)
	}
	if most == yes && least != yes {
		return maybe
	}
	return most
}

// accompaniesCreation reports whether a router gets its guard whenever it is made, whoever then adds handlers to it.
func (p *program) accompaniesCreation(a attachment) bool {
	origin := p.objects(a.target)[0]
	made, ok := origin.Value.(*ssa.Call)
	return ok && !a.toHandler && p.accompanies(a.site, site{CallInstruction: made, in: origin.in})
}

func sameName(guard, handler []string) certainty {
	switch {
	case guard == nil || handler == nil:
		return maybe
	case !slices.ContainsFunc(guard, func(name string) bool { return slices.Contains(handler, name) }):
		return no
	case len(guard) == 1 && len(handler) == 1:
		return yes
	}
	return maybe
}
