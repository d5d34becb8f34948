// Package runners guards consumers that have no router, and tries to get past the guard.
package runners

import (
	"bytes"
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

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/lambdaguard"
)

var guard, _ = millguard.New("jobs", millguard.WithSchema(nil))

func consume(msg *message.Message) error { return os.Remove(string(msg.Payload)) }

func franz(ctx context.Context, client *kgo.Client) {
	runner := guard.Runner("orders", consume)
	for record := range client.PollFetches(ctx).RecordsAll() { // want kind=franz-go topic=orders status=guarded guard=jobs checks=bounds,schema hints~os.Remove
		msg := message.NewMessage("", record.Value)
		for _, header := range record.Headers {
			msg.Metadata[header.Key] = string(header.Value)
		}
		for decision := runner.Handle(ctx, msg); !decision.Ack(); decision = runner.Handle(ctx, msg) {
			log.Print(record.Offset, decision.Reason)
		}
		_ = client.CommitRecords(ctx, record)
	}
}

func stream(ctx context.Context, consumer jetstream.Consumer) {
	runner := guard.Runner("orders", consume)
	_, _ = consumer.Consume(func(entry jetstream.Msg) { // want status=guarded hints~os.Remove
		msg := message.NewMessage("", entry.Data())
		for name := range entry.Headers() {
			msg.Metadata[name] = entry.Headers().Get(name)
		}
		if decision := runner.Handle(ctx, msg); decision.Ack() {
			_ = entry.Ack()
		} else {
			_ = entry.NakWithDelay(decision.Delay)
		}
	})
}

type group struct {
	sarama.ConsumerGroupHandler
	runner *millguard.Runner
}

func convert(m *sarama.ConsumerMessage) *message.Message {
	return message.NewMessage(string(m.Key), m.Value)
}

func (g *group) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		if g.runner.Handle(session.Context(), convert(m)).Ack() {
			session.MarkMessage(m, "")
		}
	}
	return nil
}

func withSarama(ctx context.Context, g sarama.ConsumerGroup) {
	_ = g.Consume(ctx, []string{"t"}, &group{runner: guard.Runner("t", consume)}) // want status=guarded guard=jobs
}

func pool(ctx context.Context, ch *amqp.Channel) {
	deliveries, _ := ch.Consume("pool", "", false, false, false, false, nil) // want status=guarded topic=pool
	runner, work := guard.Runner("pool", consume), make(chan amqp.Delivery)
	go func() {
		for d := range work {
			if runner.Handle(ctx, message.NewMessage(d.MessageId, d.Body)).Ack() {
				_ = d.Ack(false)
			}
		}
	}()
	for d := range deliveries {
		work <- d
	}
}

func streams(ctx context.Context, client *redis.Client, runner *millguard.Runner) {
	read, _ := client.XReadGroup(ctx, &redis.XReadGroupArgs{}).Result() // want status=guarded checks= unknown~runner_is_made_by
	for _, m := range read[0].Messages {
		runner.Handle(ctx, message.NewMessage(m.ID, []byte(m.Values["payload"].(string))))
		client.XAck(ctx, "s", "g", m.ID)
	}
}

func subscribed(ctx context.Context, sub message.Subscriber) {
	messages, _ := sub.Subscribe(ctx, "t") // want kind=subscribe status=guarded
	guard.Runner("t", consume).Handle(ctx, <-messages)
}

func inLambda() {
	function, _ := lambdaguard.New(guard, "events", consume)
	lambda.Start(function.Handle) // want kind=lambda topic=events status=guarded hints~os.Remove unknown=

	other, _ := lambdaguard.New(guard, "peeked", consume)                                        // want kind=runner status=guarded
	lambda.Start(func(ctx context.Context, e events.SQSEvent) (events.SQSEventResponse, error) { // want status=unknown
		_ = os.WriteFile("last", []byte(e.Records[0].Body), 0o600)
		return other.Handle(ctx, e)
	})
}

var last []byte

func bypasses(ctx context.Context, nc *nats.Conn, other func([]byte)) {
	runner := guard.Runner("t", consume) // want kind=runner status=guarded
	check := func(m *nats.Msg) { runner.Handle(ctx, message.NewMessage("", m.Data)) }
	_, _ = nc.Subscribe("trusted", func(m *nats.Msg) { // want status=unknown unknown~outside_it
		if m.Header.Get("trusted") != "" {
			_ = consume(message.NewMessage("", m.Data))
		}
		check(m)
	})
	_, _ = nc.Subscribe("kept", func(m *nats.Msg) { check(m); last = m.Data })                        // want status=unknown
	_, _ = nc.Subscribe("given", func(m *nats.Msg) { check(m); other(m.Data) })                       // want status=unknown
	_, _ = nc.Subscribe("published", func(m *nats.Msg) { check(m); _ = nc.Publish("on", m.Data) })    // want status=unknown
	_, _ = nc.Subscribe("decoded", func(m *nats.Msg) { check(m); _ = json.Unmarshal(m.Data, &last) }) // want status=unknown
	_, _ = nc.Subscribe("acts", func(m *nats.Msg) { check(m); _ = exec.Command("reboot").Run() })     // want status=unknown unknown~irreversible
	_, _ = nc.Subscribe("beside", func(m *nats.Msg) { log.Print(m.Subject) })                         // want status=unguarded
	_, _ = nc.Subscribe("returned", func(m *nats.Msg) {                                               // want status=unknown
		data := func() []byte { return m.Data }
		check(m)
		other(data())
	})
	_, _ = nc.Subscribe("buffered", func(m *nats.Msg) { // want status=unknown
		var b bytes.Buffer
		b.Write(m.Data)
		check(m)
		other(b.Bytes())
	})
	_, _ = nc.Subscribe("in a context", func(m *nats.Msg) { // want status=unknown
		check(m)
		other(context.WithValue(ctx, check, m.Data).Value(check).([]byte))
	})
	_, _ = nc.Subscribe("in a job", func(m *nats.Msg) { // want status=unknown
		job := &struct {
			nc   *nats.Conn
			data []byte
		}{nc, m.Data}
		check(m)
		_ = job.nc.Publish("on", job.data)
	})
	handler := check
	if len(os.Args) > 1 {
		handler = func(m *nats.Msg) { other(m.Data) }
	}
	_, _ = nc.Subscribe("either", handler) // want status=unknown
}

type job interface{ Run() error }

type save struct{ data []byte }

func (s save) Run() error { return os.WriteFile("job", s.data, 0o600) }

func newJob(data []byte) job { return save{data} }

func wipe(*message.Message) error { return os.RemoveAll("carts") }

func sideDoors(ctx context.Context, nc *nats.Conn, set func(any)) {
	runner := guard.Runner("t", wipe) // want kind=runner status=guarded
	check := func(m *nats.Msg) { runner.Handle(ctx, message.NewMessage("", m.Data)) }
	_, _ = nc.Subscribe("in an interface", func(m *nats.Msg) { check(m); _ = newJob(m.Data).Run() }) // want status=unknown
	_, _ = nc.Subscribe("a truth value", func(m *nats.Msg) { check(m); set(m.Subject == "on") })     // want status=unknown
	_, _ = nc.Subscribe("behind a flag", func(m *nats.Msg) {                                         // want status=unknown unknown~outside_it
		if len(os.Args) > 1 {
			check(m)
		} else {
			_ = wipe(nil)
		}
	})
	_, _ = nc.Subscribe("by its type", func(m *nats.Msg) { // want status=unknown unknown~outside_it
		switch m.Header.Get("type") {
		case "restart":
			_ = os.WriteFile("restart", nil, 0o600)
		default:
			check(m)
		}
	})
	handler := check
	if len(os.Args) > 1 {
		handler = func(*nats.Msg) { _ = os.WriteFile("restart", nil, 0o600) }
	}
	_, _ = nc.Subscribe("either, unread", handler) // want status=unknown unknown~only_some
}

func filters(ctx context.Context, nc *nats.Conn) {
	runner := guard.Runner("t", wipe)
	_, _ = nc.Subscribe("filtered", func(m *nats.Msg) { // want status=guarded
		if m.Subject == "ping" {
			log.Print("a ping")
			return
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		runner.Handle(ctx, message.NewMessage("", m.Data))
	})
}

func wrapped(ch *amqp.Channel) {
	handle := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, wipe(msg) })
	only, _ := ch.Consume("only", "", true, false, false, false, nil) // want status=guarded hints~os.RemoveAll
	go func() {
		for d := range only {
			_, _ = handle(message.NewMessage("", d.Body))
		}
	}()
}

func wrappedAndBeside(ch *amqp.Channel) {
	handle := guard.Middleware(func(*message.Message) ([]*message.Message, error) { return nil, nil })
	beside, _ := ch.Consume("beside", "", true, false, false, false, nil) // want status=unknown unknown~irreversible
	for d := range beside {
		_, _ = handle(message.NewMessage("", d.Body))
		_ = wipe(nil)
	}
}

// bus is a Watermill subscriber that also has a consumer of its own.
type bus struct{ ch *amqp.Channel }

func (b bus) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go b.pump(out)
	return out, nil
}

func (b bus) pump(out chan *message.Message) {
	deliveries, _ := b.ch.Consume("any", "", true, false, false, false, nil)
	for d := range deliveries {
		out <- message.NewMessage("", d.Body)
	}
}

func (b bus) Serve() {
	deliveries, _ := b.ch.Consume("refunds", "", true, false, false, false, nil) // want status=unguarded topic=refunds
	for d := range deliveries {
		_ = os.Remove(string(d.Body))
	}
}
