package codeaudit

import (
	"slices"

	"golang.org/x/tools/go/ssa"
)

// A decorator is a method of the program's that stands in for a client's behind an interface, and makes the same call itself.
// The consumer is whoever calls the interface. It is read through each decorator that its receiver may be, and as it
// stands if that may be anything else.

func isClientInvoke(call ssa.CallInstruction) bool {
	return call.Common().IsInvoke() && formOf(call.Common().Method) == clientForm
}

// decorates reports whether fn makes the same call of a client as outer, a call through an interface, stands for.
func decorates(fn *ssa.Function, outer ssa.CallInstruction) bool {
	if fn == nil || !isClientInvoke(outer) {
		return false
	}
	_, call := clientCallOf(outer.Common().Method)
	for instr := range instructions(fn) {
		if inner := calledBy(instr); formOf(inner) == clientForm {
			if _, same := clientCallOf(inner); same == call {
				return true
			}
		}
	}
	return false
}

func (p *program) isDecorator(fn *ssa.Function) bool {
	if fn == nil {
		return false
	}
	callers, _ := p.callers(fn)
	return slices.ContainsFunc(callers, func(call ssa.CallInstruction) bool { return decorates(fn, call) })
}

// methodAt returns the loaded method that a call through an interface reaches if its receiver is origin. It is nil for
// a client's own, and known is false if origin does not tell.
func (p *program) methodAt(origin ref, call *ssa.CallCommon) (fn *ssa.Function, known bool) {
	if object := methodOf(origin.Type(), call.Method.Pkg(), call.Method.Name()); object != nil {
		fn = p.body(p.ssa.FuncValue(object))
		return fn, fn != nil || clientOf(object) != nil
	}
	_, maker := origin.call()
	return nil, clientOf(maker) != nil
}

// undecorated returns what the receiver of a call may be, other than a decorator.
func (p *program) undecorated(s site) []ref {
	receiver, _ := arguments(s.Common())
	return slices.DeleteFunc(p.objects(s.ref(receiver)), func(origin ref) bool {
		if !s.Common().IsInvoke() {
			return false
		}
		fn, _ := p.methodAt(origin, s.Common())
		return decorates(fn, s.CallInstruction)
	})
}

// passesBy reports whether call is of a client's interface, and its receiver is known not to have the method fn.
func (p *program) passesBy(call ssa.CallInstruction, in *frame, fn *ssa.Function) bool {
	defer p.quietly()()
	return isClientInvoke(call) && !slices.ContainsFunc(p.objects(ref{call.Common().Value, in}), func(origin ref) bool {
		method, known := p.methodAt(origin, call.Common())
		return !known || method == fn
	})
}

// takesPlace reports whether the receivers on the way to c's call lead there, and that call may be of the client itself.
func (p *program) takesPlace(c *consumer) bool {
	defer p.quietly()()
	defer func(before choices) { p.chosen = before }(p.chosen)
	p.chosen = c.chosen
	outer := c.site.Parent()
	for f := c.site.in; f != nil; f = f.up {
		if p.passesBy(f.call, f.up, f.fn) {
			return false
		}
		outer = f.call.Parent()
	}
	callers, complete := p.callers(outer)
	if complete && !slices.ContainsFunc(callers, func(call ssa.CallInstruction) bool { return !p.passesBy(call, nil, outer) }) {
		return false // No caller's receiver is this decorator.
	}
	return !c.site.Common().IsInvoke() || len(p.undecorated(c.site)) > 0
}

// clientInvoke returns the outermost call of a client's interface on the way to c, if there is one.
func (c *consumer) clientInvoke() ssa.CallInstruction {
	if c.site.CallInstruction != nil {
		for _, call := range slices.Backward(c.site.calls()) {
			if isClientInvoke(call) {
				return call
			}
		}
	}
	return nil
}

// isOtherWayOf reports whether two consumers are one call of a client's interface, which may have several receivers.
func (c *consumer) isOtherWayOf(other *consumer) bool {
	return c.pos == other.pos && c.unread == other.unread && c.site.CallInstruction != other.site.CallInstruction &&
		c.clientInvoke() != nil && c.clientInvoke() == other.clientInvoke()
}
