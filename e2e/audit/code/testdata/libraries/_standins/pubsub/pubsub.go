// Package pubsub stands in for Google's client, which takes a minute to compile.
package pubsub

import "context"

type (
	Client       struct{}
	Subscription struct{}
	Message      struct{ ID string }
)

func (*Client) Subscription(string) *Subscription                                    { return nil }
func (*Subscription) Receive(context.Context, func(context.Context, *Message)) error { return nil }
