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

// mergeAdapters makes one consumer of a handler that is wrapped in one of several ways before it is added.
func mergeAdapters(consumers []*consumer) (merged []*consumer) {
	differ := func(a, b []string) bool { return a != nil && b != nil && !slices.Equal(a, b) }
	for _, c := range consumers {
		i := slices.IndexFunc(merged, func(first *consumer) bool {
			return c.member.Value != nil && first.member == c.member && first.site == c.site && first.pos == c.pos &&
				!differ(first.names, c.names) && !differ(first.topics, c.topics) && len(first.guards)+len(c.guards) == 0
		})
		if i < 0 {
			merged = append(merged, c)
			continue
		}
		first := merged[i]
		first.add(c.code)
		first.delegated.add(c.delegated)
		first.names, first.topics = eitherName(first.names, c.names), eitherName(first.topics, c.topics)
		first.doubts, first.unknown = append(first.doubts, c.doubts...), append(first.unknown, c.unknown...)
	}
	return merged
}
