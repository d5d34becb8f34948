// Package clients takes messages with the clients that millguard's own tests depend on.
package clients

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/exec"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambda"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
)

func remove(name []byte) error { return os.Remove(string(name)) }
func run(name []byte) error    { return exec.Command(string(name)).Run() }

func rabbit(ctx context.Context, ch *amqp.Channel) {
	_, _, _ = ch.Get("one", true)                                                   // want kind=amqp topic=one status=unguarded
	_, _ = ch.ConsumeWithContext(ctx, "two", "tag", true, true, true, true, nil)    // want topic=two
	deliveries, _ := ch.Consume(os.Getenv("Q"), "tag", true, true, true, true, nil) // want topic= expr~os.Getenv hints~os.Remove
	for d := range deliveries {
		_ = remove(d.Body)
		_ = ch.Publish("", "done", false, false, amqp.Publishing{})
	}
}

type group struct{ handle func([]byte) error }

func (group) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (group) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (g group) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		_ = g.handle(m.Value)
	}
	return nil
}

func withSarama(ctx context.Context, g sarama.ConsumerGroup, c sarama.Consumer) {
	_ = g.Consume(ctx, []string{"a", "b"}, group{remove}) // want name=clients/remove kind=sarama topic=a,b hints=deletes_files:os.Remove
	_ = g.Consume(ctx, []string{"c"}, &group{run})        // want name=clients/run topic=c hints=runs_commands:exec.Command
	_, _ = c.ConsumePartition("d", 0, 0)                  // want kind=sarama topic=d
}

func franz(ctx context.Context) {
	client, _ := kgo.NewClient(kgo.SeedBrokers("b"), kgo.ConsumeTopics("a", "b"))
	client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { _ = remove(r.Value) }) // want kind=franz-go topic=a,b hints~os.Remove
}

type poller interface {
	PollRecords(context.Context, int) kgo.Fetches
}

func behindAnInterface(ctx context.Context, p poller) {
	p.PollRecords(ctx, 1) // want kind=franz-go topic=
}

type counting struct{ *kgo.Client }

func (c counting) PollFetches(ctx context.Context) kgo.Fetches {
	return c.Client.PollFetches(ctx)
}

func decorated(ctx context.Context, p interface {
	PollFetches(context.Context) kgo.Fetches
}) {
	p.PollFetches(ctx) // want kind=franz-go
}

func onNATS(m *nats.Msg) { _ = remove(m.Data) }

func core(nc *nats.Conn, js nats.JetStreamContext) {
	_, _ = nc.Subscribe("a", onNATS)               // want name=clients/onNATS kind=nats topic=a hints~os.Remove
	_, _ = js.QueueSubscribe("b", "queue", onNATS) // want topic=b
	pull, _ := js.PullSubscribe("c", "durable")
	_, _ = pull.Fetch(1) // want topic=c
	work := make(chan *nats.Msg)
	_, _ = nc.ChanSubscribe("d", work) // want topic=d hints~exec.Command
	_ = run((<-work).Data)
	_, _ = nc.Request("ask", nil, 0)
}

func stream(ctx context.Context, js jetstream.JetStream) {
	c, _ := js.CreateOrUpdateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{FilterSubject: "orders.new"})
	_, _ = c.Consume(func(m jetstream.Msg) { _ = remove(m.Data()) }) // want kind=jetstream topic=orders.new hints~os.Remove
	all, _ := c.Messages()                                           // want topic=orders.new
	_, _ = all.Next()
	batch, _ := c.Fetch(1) // want topic=orders.new
	<-batch.Messages()
}

func streams(ctx context.Context, client *redis.Client, universal redis.UniversalClient) {
	client.XReadGroup(ctx, &redis.XReadGroupArgs{Streams: []string{"a", "b", ">", ">"}}) // want kind=redis topic=a,b
	universal.XRead(ctx, &redis.XReadArgs{Streams: []string{"c", os.Getenv("ID")}})      // want topic=c
	client.XAutoClaim(ctx, &redis.XAutoClaimArgs{Stream: "d"})                           // want topic=d
	client.BLPop(ctx, 0, "list")                                                         // unchecked BLPop
	client.XRange(ctx, "a", "-", "+")
}

func onSQS(_ context.Context, e events.SQSEvent) error { return remove([]byte(e.Records[0].Body)) }

func functions(ctx context.Context) {
	lambda.Start(onSQS)                                       // want name=clients/onSQS kind=lambda hints~os.Remove
	lambda.StartWithOptions(func(*events.KinesisEvent) {})    // want kind=lambda
	lambda.Start(lambda.NewHandler(func(events.SNSEvent) {})) // want kind=lambda unknown=
	lambda.Start(func(json.RawMessage) {})                    // unchecked payload
	lambda.Start(func(context.Context, events.APIGatewayProxyRequest) {})
	lambda.Start(func() { log.Print(ctx) })
}

// adapter is a Watermill subscriber, whose consumers are the handlers that are given it.
type adapter struct{ ch *amqp.Channel }

func (a adapter) Subscribe(_ context.Context, topic string) (<-chan *message.Message, error) {
	go a.pump(topic)
	return nil, nil
}

func (a adapter) pump(topic string) { _, _, _ = a.ch.Get(topic, true) }
