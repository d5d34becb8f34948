// Package pubsub stands in for Google's client, which takes a minute to compile.
package pubsub

import "context"

type (
	Client     struct{}
	Subscriber struct{}
	Message    struct{ ID string }
)

func (*Client) Subscriber(string) *Subscriber                                      { return nil }
func (*Subscriber) Receive(context.Context, func(context.Context, *Message)) error { return nil }
