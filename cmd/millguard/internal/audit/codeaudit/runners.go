package codeaudit

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

const runnerKind = "runner"

// isRunner reports whether fn takes messages through a guard that has its handler already.
func isRunner(fn *types.Func) bool {
	return is(fn, guardPkg, "Runner.Handle") || is(fn, lambdaPkg, "Function.Handle")
}

// runnerArguments reads a call of Guard.Runner or of lambdaguard.New.
func runnerArguments(call *ssa.CallCommon) (guard, topic, handler ssa.Value) {
	guard, args := arguments(call)
	if guard == nil {
		guard, args = args[0], args[1:]
	}
	return guard, args[0], args[1]
}

// judgeTrail decides whether a consumer with no router is guarded. It is if it gives its messages to a runner or to
// what Guard.Middleware returned, and otherwise only converts, logs and settles them.
func (p *program) judgeTrail(c *consumer) {
	if p.ssa.ImportedPackage(guardPkg) == nil && p.ssa.ImportedPackage(lambdaPkg) == nil || len(c.guards) > 0 {
		return
	}
	t := p.follow(c.messages, c.entries, false)
	unread := len(c.lost) > 0
	for _, f := range c.foreign {
		if isRunner(f.Func) && f.receiver.Value != nil {
			t.runners = append(t.runners, f.receiver)
		} else {
			unread = true
		}
	}
	guards, inside := t.guards, &consumer{}
	var runners, topics []ref
	for _, runner := range t.runners {
		for _, origin := range p.objects(runner) {
			call, called := origin.call()
			if formOf(called) != runnerForm {
				guards = append(guards, guard{unknown: []string{"its runner is made by code that could not be found"}})
				continue
			}
			maker, topic, handler := runnerArguments(call)
			guards, runners = append(guards, p.readGuard(origin.with(maker))), append(runners, origin)
			p.handlerFunc(inside, origin.with(handler), maxWrappers)
			topics = append(topics, origin.with(topic))
		}
	}
	c.doubts = append(c.doubts, t.doubts...)
	switch {
	case len(guards) == 0:
	case t.escape != nil:
		c.doubts = append(c.doubts, "it calls a guard, but also uses messages outside it, at "+p.locate(nearest(t.escape)).String())
	case unread:
		c.doubts = append(c.doubts, "it calls a guard, but part of its handler could not be read")
	case p.hasBareHandler(c):
		c.doubts = append(c.doubts, "only some of the handlers that it may have call a guard")
	case p.hasBareCaller(c, t):
		c.doubts = append(c.doubts, "only some of the callers that get its messages call a guard")
	case p.actsBeside(c, slices.Concat(inside.entries, t.wrapped)):
		c.doubts = append(c.doubts, "it calls a guard, but also does something irreversible outside it")
	default:
		g := either(guards)
		c.guards, c.runners = append(c.guards, g), runners
		if len(runners) > 0 {
			c.names, c.unknown = g.handlers, inside.unknown
			c.add(inside.code)
			if c.topics == nil {
				c.topics = p.allTexts(topics)
			}
		}
	}
}

// hasBareHandler reports whether c has several handlers to choose from, of which one reaches no guard.
func (p *program) hasBareHandler(c *consumer) bool {
	return len(c.entries)+len(c.foreign) > 1 && slices.ContainsFunc(c.entries, func(e entry) bool {
		t := p.follow(nil, []entry{e}, false)
		return e.after == nil && len(t.guards)+len(t.runners) == 0
	})
}

// hasBareCaller reports whether c's messages are returned to a caller that takes them to no guard.
func (p *program) hasBareCaller(c *consumer, all *trail) bool {
	return slices.ContainsFunc(c.entries, func(e entry) bool {
		call, ok := e.after.(*ssa.Call)
		result := ref{call, e.in}
		return ok && all.seen[result] && !slices.Contains(c.messages, result) && len(p.follow([]ref{result}, nil, false).gates) == 0
	})
}

// actsBeside reports whether c has an effect that it does not reach through a guard, which has one of the handlers.
func (p *program) actsBeside(c *consumer, handlers []entry) bool {
	s := p.newSearch()
	s.guarded = map[*ssa.Function]bool{}
	for _, e := range handlers {
		s.guarded[e.fn] = true
	}
	s.run(c.entries)
	return len(s.hints) > 0
}

// mergeRunners leaves out each runner that is listed as the guard of another consumer: the two are one.
func (p *program) mergeRunners(consumers []*consumer) []*consumer {
	var merged []ref
	for _, c := range consumers {
		merged = append(merged, c.runners...)
	}
	return slices.DeleteFunc(consumers, func(c *consumer) bool {
		return c.kind == runnerKind && slices.ContainsFunc(merged, func(runner ref) bool {
			made := resultOf(c.site)
			return made != nil && runner.Value == made.Value && p.sameFrame(runner.in, made.in) != no
		})
	})
}
