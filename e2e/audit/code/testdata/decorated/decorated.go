// Package decorated has clients behind decorators, beside others that have none.
package decorated

import (
	"context"
	"log"
	"os"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millguard/millguard"
)

var (
	ctx      = context.Background()
	guard, _ = millguard.New("jobs")
	runner   = guard.Runner("t", func(*message.Message) error { return nil })
)

func check(data []byte) { runner.Handle(ctx, message.NewMessage("", data)) }
func save(data []byte)  { _ = os.WriteFile("last", data, 0o600) }
func restart()          { _ = os.WriteFile("restart", nil, 0o600) }

type traced struct{ jetstream.Consumer }

func (t traced) Consume(h jetstream.MessageHandler, options ...jetstream.PullConsumeOpt) (jetstream.ConsumeContext, error) {
	return t.Consumer.Consume(h, options...)
}

func topics(js jetstream.JetStream) {
	a, _ := js.CreateConsumer(ctx, "s", jetstream.ConsumerConfig{FilterSubject: "a"})
	b, _ := js.CreateConsumer(ctx, "s", jetstream.ConsumerConfig{FilterSubject: "b"})
	var outer jetstream.Consumer = traced{a}
	_, _ = outer.Consume(func(m jetstream.Msg) { check(m.Data()) }) // want topic=a status=guarded
	_, _ = b.Consume(func(m jetstream.Msg) { save(m.Data()) })      // want topic=b status=unguarded
}

type subscriber interface {
	Subscribe(string, nats.MsgHandler) (*nats.Subscription, error)
}

// guarding puts the guard before each handler.
type guarding struct{ nc *nats.Conn }

func (g guarding) Subscribe(subject string, h nats.MsgHandler) (*nats.Subscription, error) {
	handle := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		h(&nats.Msg{Data: msg.Payload})
		return nil, nil
	})
	return g.nc.Subscribe("safe."+subject, func(m *nats.Msg) { _, _ = handle(message.NewMessage("", m.Data)) })
}

func onMessage(m *nats.Msg) { save(m.Data) }

func listen(s subscriber, subject string) { _, _ = s.Subscribe(subject, onMessage) }

func statuses(nc *nats.Conn, given subscriber) {
	var with, without, either subscriber = guarding{nc}, nc, nc
	if len(os.Args) > 1 {
		either = with
	}
	_, _ = with.Subscribe("c", onMessage)    // want topic=safe.c status=guarded
	_, _ = without.Subscribe("d", onMessage) // want topic=d status=unguarded
	_, _ = either.Subscribe("e", onMessage)  // want status=unknown
	_, _ = given.Subscribe("f", onMessage)   // want status=unknown
	listen(with, "g")                        // want topic=safe.g status=guarded
	listen(without, "h")                     // want topic=h status=unguarded
}

type poller interface {
	PollFetches(context.Context) kgo.Fetches
}

type counting struct{ client *kgo.Client }

func (c counting) PollFetches(ctx context.Context) kgo.Fetches { return c.client.PollFetches(ctx) }

func polls() {
	i, _ := kgo.NewClient(kgo.ConsumeTopics("i"))
	j, _ := kgo.NewClient(kgo.ConsumeTopics("j"))
	var with, without poller = counting{i}, j
	go func() { with.PollFetches(ctx).EachRecord(func(r *kgo.Record) { check(r.Value) }) }() // want topic=i status=guarded
	go func() { without.PollFetches(ctx).EachRecord(func(*kgo.Record) { restart() }) }()     // want topic=j status=unguarded
}

type (
	logged struct{ sarama.ConsumerGroup }
	timed  struct{ sarama.ConsumerGroup }
	claims struct{ sarama.ConsumerGroupHandler }
)

func (l logged) Consume(ctx context.Context, topics []string, h sarama.ConsumerGroupHandler) error {
	log.Print(topics)
	return l.ConsumerGroup.Consume(ctx, topics, h)
}

func (t timed) Consume(ctx context.Context, topics []string, h sarama.ConsumerGroupHandler) error {
	return t.ConsumerGroup.Consume(ctx, topics, h)
}

func (claims) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	save((<-claim.Messages()).Value)
	return nil
}

func twoDecorators() {
	bare, _ := sarama.NewConsumerGroup(nil, "", nil)
	var both sarama.ConsumerGroup = logged{timed{bare}}
	_ = both.Consume(ctx, []string{"k"}, claims{}) // want topic=k status=unguarded
	_ = bare.Consume(ctx, []string{"l"}, claims{}) // want topic=l status=unguarded
}

type getter interface {
	Get(string, bool) (amqp.Delivery, bool, error)
}

// peeking keeps each message before its caller sees it.
type peeking struct{ ch *amqp.Channel }

func (p peeking) Get(queue string, ack bool) (amqp.Delivery, bool, error) {
	d, ok, err := p.ch.Get(queue, ack)
	save(d.Body)
	return d, ok, err
}

func peeks(ch *amqp.Channel) {
	var with, without getter = peeking{ch}, ch
	m, _, _ := with.Get("m", true) // want topic=m status=unknown
	check(m.Body)
	n, _, _ := without.Get("n", true) // want topic=n status=guarded
	check(n.Body)
}

func twoOfOneDecorator() {
	o, _ := kgo.NewClient(kgo.ConsumeTopics("o"))
	p, _ := kgo.NewClient(kgo.ConsumeTopics("p"))
	var first, second poller = counting{o}, counting{p}
	go func() { first.PollFetches(ctx).EachRecord(func(r *kgo.Record) { check(r.Value) }) }() // want topic=o status=guarded
	go func() { second.PollFetches(ctx).EachRecord(func(*kgo.Record) { restart() }) }()       // want topic=p status=unguarded
}

func sometimesTraced(js jetstream.JetStream) {
	c, _ := js.CreateConsumer(ctx, "s", jetstream.ConsumerConfig{FilterSubject: "q"})
	if len(os.Args) > 1 {
		c = traced{c}
	}
	_, _ = c.Consume(func(m jetstream.Msg) { check(m.Data()) }) // want topic=q status=guarded
}

type service struct{ sub subscriber }

func (s *service) start(subject string) { _, _ = s.sub.Subscribe(subject, onMessage) }

func inFields(nc *nats.Conn) {
	r, s := &service{guarding{nc}}, &service{nc}
	r.start("r") // want status=unknown
	s.start("s") // want status=unknown
}
