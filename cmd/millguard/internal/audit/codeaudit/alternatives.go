package codeaudit

import (
	"go/token"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

// transports holds, for each consumer that is added through the program's own interface, the method that was behind it.
type transports map[subscription]*ssa.Function

// subscription is what stays the same whichever transport is behind an interface.
type subscription struct {
	call ssa.CallInstruction
	// pos is set if the call stands for several handlers.
	pos           token.Pos
	topic, checks string
	status        audit.Status
	hints         int
}

// repeats reports whether c has been listed already, on another transport and with the same result.
func (t transports) repeats(c *consumer, result audit.Consumer) bool {
	key := subscription{topic: result.Topic, checks: strings.Join(result.Checks, " "), status: result.Status, hints: len(result.Hints)}
	var transport *ssa.Function
	for f := c.site.in; f != nil; f = f.up {
		if key.call = f.call; f.call.Common().IsInvoke() {
			transport = f.fn
		}
	}
	if transport == nil {
		return false
	}
	if c.pos != c.site.shown.Common().Pos() {
		key.pos = c.pos
	}
	if t[key] == nil {
		t[key] = transport
	}
	return t[key] != transport
}

// isAlternativeTo reports whether two consumers are one handler that reaches one call in two ways.
func (c *consumer) isAlternativeTo(other *consumer) bool {
	if c.chosen == nil || c.pos != other.pos || c.site.CallInstruction != other.site.CallInstruction || len(c.guards)+len(other.guards) > 0 {
		return false
	}
	differ := func(a, b []string) bool { return a != nil && b != nil && !slices.Equal(a, b) }
	if c.site == other.site && (differ(c.names, other.names) || differ(c.topics, other.topics)) {
		return false
	}
	// A member of a collection is wrapped in one of several adapters.
	if c.site == other.site && c.member.Value != nil && c.member == other.member {
		return true
	}
	// Which handler goes with which caller is not known, so each handler is listed once, and not once for each.
	return c.routers == nil && c.pos != c.site.shown.Common().Pos() && c.runsSameCode(other)
}

// merge makes one consumer of those that are ways in which one may run. It is guarded only if all of them are.
func merge(consumers []*consumer, areOne func(a, b *consumer) bool) (merged []*consumer) {
	for _, c := range consumers {
		i := slices.IndexFunc(merged, func(other *consumer) bool { return areOne(c, other) })
		if i < 0 {
			merged = append(merged, c)
			continue
		}
		first := merged[i]
		if !first.runsSameCode(c) || first.site.CallInstruction != c.site.CallInstruction {
			first.add(c.code)
			first.delegated.add(c.delegated)
		}
		first.names, first.topics = eitherName(first.names, c.names), eitherName(first.topics, c.topics)
		first.doubts, first.unknown = append(first.doubts, c.doubts...), append(first.unknown, c.unknown...)
		if len(first.guards) > 0 && len(c.guards) > 0 {
			first.guards = []guard{either([]guard{together(first.guards), together(c.guards)})}
			first.runners = append(first.runners, c.runners...)
		} else if len(first.guards)+len(c.guards) > 0 {
			first.guards, first.runners = nil, nil
			first.doubts = append(first.doubts, "it is guarded with only some of the clients or handlers that it may be given")
		}
	}
	return merged
}

// mergeCrossed is for calls that each read a handler which a setter has put in a field. Which handler goes with which call
// is not known, so if only some are guarded, each call is listed once with all of them.
func mergeCrossed(consumers []*consumer) []*consumer {
	crossed := map[site]bool{}
	for _, c := range consumers {
		if c.comesFromSetter() && len(c.guards) > 0 &&
			slices.ContainsFunc(consumers, func(other *consumer) bool { return other.site != c.site && other.pos == c.pos }) &&
			slices.ContainsFunc(consumers, func(other *consumer) bool { return other.site == c.site && len(other.guards) == 0 }) {
			crossed[c.site] = true
		}
	}
	for _, c := range consumers {
		if crossed[c.site] {
			c.pos, c.title, c.chosen = c.site.shown.Common().Pos(), label(c.site.shown.Parent()), nil
		}
	}
	return merge(consumers, func(a, b *consumer) bool { return crossed[a.site] && a.site == b.site && a.unread == b.unread })
}

func (c *consumer) comesFromSetter() bool {
	for at, b := range c.chosen {
		if at.fn == nil || !b.several || c.member.Value != nil {
			continue
		}
		for instr := range instructions(at.fn) {
			if field, ok := instr.(*ssa.FieldAddr); ok && writesTo(field) && !isLiteral(field.X) {
				return true
			}
		}
	}
	return false
}

// resembles reports whether two consumers run the same code on the same topics, as far as is known.
func (c *consumer) resembles(other *consumer) bool {
	return c.runsSameCode(other) && slices.Equal(c.names, other.names) && slices.Equal(c.topics, other.topics) &&
		slices.Equal(c.topicOrigins, other.topicOrigins)
}

// runsSameCode leaves out what follows a loop's call, which differs only by who has called the loop.
func (c *consumer) runsSameCode(other *consumer) bool {
	sameFunc := func(a, b entry) bool { return a.fn == b.fn }
	return (c.messages != nil || slices.EqualFunc(c.entries, other.entries, sameFunc)) && slices.EqualFunc(c.delegated.entries, other.delegated.entries, sameFunc) &&
		slices.EqualFunc(slices.Concat(c.foreign, c.delegated.foreign), slices.Concat(other.foreign, other.delegated.foreign),
			func(a, b foreignFunc) bool { return a.Func == b.Func })
}
