package millguard

import (
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/subscription"
	"github.com/millguard/millguard/verdict"
)

// soleHandler ties a guard to the first of a router's handlers that it sees, or to its first runner's topic. Two handlers
// under one guard would share its claims, and each message would be acked by one of them without running.
type soleHandler struct{ name atomic.Pointer[string] }

func (s *soleHandler) serves(name string) bool {
	if name != "" && s.name.Load() == nil {
		s.name.CompareAndSwap(nil, new(name))
	}
	return name == "" || *s.name.Load() == name
}

func (s *soleHandler) check(d *engine.Delivery, next message.HandlerFunc) ([]*message.Message, error) {
	name := message.HandlerNameFromCtx(d.Transport)
	if sub := subscription.From(d.Transport); sub != nil && sub.Direct {
		name = sub.Topic
	}
	if s.serves(name) {
		return next(d.Message)
	}
	return nil, d.Stop(decide.Stop{
		Kind: decide.Block, Source: decide.Check, Reason: verdict.Misconfigured,
		Detail: fmt.Sprintf("the guard already serves the handler %q, so %q needs a guard of its own", *s.name.Load(), name),
	})
}
