// Package kafka stands in for Confluent's client, which needs cgo.
package kafka

import "time"

type (
	ConfigMap   map[string]any
	Consumer    struct{}
	Producer    struct{}
	Message     struct{}
	Event       interface{ String() string }
	RebalanceCb func(*Consumer, Event) error
)

func NewConsumer(*ConfigMap) (*Consumer, error)               { return nil, nil }
func (*Consumer) Subscribe(string, RebalanceCb) error         { return nil }
func (*Consumer) SubscribeTopics([]string, RebalanceCb) error { return nil }
func (*Consumer) Poll(int) Event                              { return nil }
func (*Consumer) ReadMessage(time.Duration) (*Message, error) { return nil, nil }
func (*Consumer) Events() chan Event                          { return nil }
func (*Producer) Events() chan Event                          { return nil }
