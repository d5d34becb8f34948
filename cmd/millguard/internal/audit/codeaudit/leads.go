package codeaudit

import (
	"cmp"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// lead goes from a call to values that belong to it. Its methods add a step.
type lead func(p *program, s site) []clue

// clue is a value that a lead has reached, with its source if that is known. A lead that is lost keeps the value at
// which it stopped, so that a topic that is partly known is not taken for the whole.
type clue struct {
	ref
	text string
	lost bool
}

var receiver lead = func(p *program, s site) (found []clue) {
	for _, origin := range p.undecorated(s) {
		found = append(found, clue{ref: origin})
	}
	return found
}

func argument(index int) lead {
	return func(p *program, s site) []clue { return []clue{p.argumentOf(s.Common(), s.in, index)} }
}

func (p *program) argumentOf(call *ssa.CallCommon, in *frame, index int) clue {
	_, args := arguments(call)
	index = (index + len(args)) % len(args)
	found := clue{ref: ref{args[index], in}}
	if syntax := p.syntax[call.Pos()]; syntax != nil && index < len(syntax.Args) {
		found.text = types.ExprString(syntax.Args[index])
	}
	return found
}

func (l lead) then(step func(p *program, from clue) []clue) lead {
	return func(p *program, s site) (found []clue) {
		for _, from := range l(p, s) {
			var next []clue
			if !from.lost {
				next = step(p, from)
			}
			if len(next) == 0 {
				next = []clue{{ref: from.ref, lost: true}}
			}
			found = append(found, next...)
		}
		return found
	}
}

// origins goes to everything that the value may be.
func (l lead) origins() lead {
	return l.then(func(p *program, from clue) (found []clue) {
		for _, origin := range p.objects(from.ref) {
			found = append(found, clue{ref: origin})
		}
		return found
	})
}

// madeBy goes to an argument of the call that made the value.
func (l lead) madeBy(index int, makers ...string) lead {
	return l.origins().then(func(p *program, from clue) []clue {
		call, called := from.call()
		if clientOf(called) == nil || !slices.Contains(makers, called.Name()) {
			return nil
		}
		return []clue{p.argumentOf(call, from.in, index)}
	})
}

// told goes to the first argument of other calls on the same object.
func (l lead) told(methods ...string) lead {
	return l.origins().then(func(p *program, from clue) (found []clue) {
		// Other calls say nothing of whether this one is in a wrapper.
		defer p.quietly()()
		for _, call := range p.calls {
			if called := calledFunc(call.Common()); clientOf(called) != nil && slices.Contains(methods, called.Name()) {
				object, _ := arguments(call.Common())
				if slices.ContainsFunc(p.objects(ref{object, from.in}), func(o ref) bool {
					return o.Value == from.Value && p.sameFrame(o.in, from.in) != no
				}) {
					found = append(found, p.argumentOf(call.Common(), from.in, 0))
				}
			}
		}
		return found
	})
}

// option goes from a list of options to the argument of one.
func (l lead) option(name string) lead {
	return l.then(func(p *program, from clue) (found []clue) {
		items, _ := p.list(from.ref)
		for _, item := range items {
			for _, origin := range p.objects(item.ref) {
				if call, called := origin.call(); clientOf(called) != nil && called.Name() == name {
					found = append(found, p.argumentOf(call, origin.in, 0))
				}
			}
		}
		return found
	})
}

func (l lead) field(fields ...string) lead {
	return l.origins().then(func(p *program, from clue) (found []clue) {
		for _, name := range fields {
			for _, write := range literalWrites(from.Value, name) {
				value := clue{ref: from.with(write.Val)}
				if pair := p.pairs[write.Pos()]; pair != nil {
					value.text = types.ExprString(pair.Value)
				}
				found = append(found, value)
			}
		}
		return found
	})
}

// firstHalf goes from Redis's list of streams and then IDs to the streams.
func (l lead) firstHalf() lead {
	return l.then(func(p *program, from clue) (found []clue) {
		items, complete := p.list(from.ref)
		if !complete || len(items)%2 != 0 || slices.ContainsFunc(items, func(i item) bool { return !i.always }) {
			return []clue{{from.ref, from.text, true}}
		}
		for _, item := range items[:len(items)/2] {
			found = append(found, clue{ref: item.ref, text: from.text})
		}
		return found
	})
}

// jobKind goes from a River worker to what the Kind method of its job's arguments returns.
func (l lead) jobKind() lead {
	return l.then(func(p *program, from clue) (found []clue) {
		worker := &consumer{}
		p.handler(worker, from.ref, method{name: "Work"}, maxWrappers)
		for _, e := range worker.entries {
			var kind *ssa.Function
			for param := range e.fn.Signature.Params().Variables() {
				if job, ok := types.Unalias(pointee(param.Type())).(*types.Named); ok && job.TypeArgs().Len() == 1 {
					kind = p.body(p.method(instantiated(job.TypeArgs().At(0), e.in), nil, "Kind"))
				}
			}
			if kind == nil {
				return nil
			}
			for _, result := range results(kind, 0, nil) {
				found = append(found, clue{ref: result, text: returnText(kind)})
			}
		}
		return found
	})
}

// readTopics notes the topics at the first of places that leads anywhere, and their source.
func (p *program) readTopics(c *consumer, s site, places []lead) {
	for _, place := range places {
		var values []ref
		complete := true
		for _, found := range place(p, s) {
			c.topicExpr = cmp.Or(c.topicExpr, found.text)
			if complete = complete && !found.lost; complete {
				values = append(values, p.strings(found.ref)...)
			}
		}
		if !complete {
			continue
		}
		c.topics = p.allTexts(values)
		for _, value := range values {
			for _, origin := range p.origins(value) {
				c.topicOrigins = append(c.topicOrigins, origin.Pos())
			}
		}
		return
	}
}

// strings returns the strings in a list or behind a pointer. Anything else it returns as it is.
func (p *program) strings(r ref) (values []ref) {
	switch r.Type().Underlying().(type) {
	case *types.Slice:
		if members, complete := (&tracer{program: p}).members(r); complete {
			return members
		}
	case *types.Pointer:
		for _, origin := range p.objects(r) {
			if call, called := origin.call(); called != nil && called.Name() == "String" && called.Pkg() != nil && called.Pkg().Name() == "aws" {
				values = append(values, origin.with(call.Args[0]))
			} else if stored, complete := (&tracer{program: p}).stored(origin); complete {
				values = append(values, stored...)
			} else {
				return []ref{r}
			}
		}
		return values
	}
	return []ref{r}
}
