// Command rabbitmq charges the orders in a RabbitMQ queue. With the arguments "send ID" it publishes one.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/transport"
)

const topic, scope = "orders", "orders:charge"

const orderSchema = `{"type": "object", "required": ["cents"], "additionalProperties": false,
	"properties": {"cents": {"type": "integer", "minimum": 1, "maximum": 100000}}}`

type order struct {
	Cents int `json:"cents"`
}

func chargeCard(ctx context.Context, o order) error {
	key, _ := idempotency.KeyFrom(ctx) // The same on every attempt: give it to your payment API.
	log.Printf("charged %d cents under the key %s", o.Cents, key)
	return nil
}

// stillWanted is asked before an operator's replay of a rejected order.
func stillWanted(_ context.Context, _ order, age time.Duration) (bool, error) {
	return age < 72*time.Hour, nil
}

func brokerConfig() amqp.Config {
	config := amqp.NewDurableQueueConfig(env("BROKER"))
	// A message that cannot be read is rejected, and does not stop the queue.
	config.Marshaler = transport.TolerantAMQP(amqp.DefaultMarshaler{})
	config.Publish.ConfirmDelivery = true
	// By default RabbitMQ 4 deletes a message that is returned more than 20 times.
	config.Queue.Arguments = map[string]any{"x-queue-type": "quorum", "x-delivery-limit": 1000000000}
	return config
}

func work(ctx context.Context) {
	store := must(redisstore.New(ctx, redis.NewClient(must(redis.ParseURL(env("MILLGUARD_STORE"))))))
	keys := must(authz.KeysFromFile("checkout.jwks.json")) // To rotate keys with no restart, use WatchKeys or FetchKeys.
	guard := must(millguard.New("charge-card", millguard.Irreversible(),
		millguard.WithSchema(must(schema.Compile([]byte(orderSchema)))),
		millguard.WithVerifier(must(authz.NewVerifier(topic, authz.Trust("checkout", keys, scope)))),
		millguard.WithPolicy(authz.RequireScope(scope)),
		millguard.WithStore(store),
		millguard.WithReplayCheck(stillWanted),
		millguard.WithInbox(),
		millguard.WithCircuitBreaker(),
		millguard.WithHandler(chargeCard),
	))

	logger := watermill.NewSlogLogger(nil)
	sub := must(amqp.NewSubscriber(brokerConfig(), logger))
	router := must(message.NewRouter(message.RouterConfig{}, logger))
	guard.AddConsumerHandler(router, topic, sub, guard.Handle)
	check(router.Run(ctx))
}

func send(ctx context.Context, id string) {
	logger := watermill.NewSlogLogger(nil)
	// RabbitMQ confirms and drops a message that it can route to no queue, so declare the queue first.
	queue := must(amqp.NewSubscriber(brokerConfig(), logger))
	defer queue.Close()
	check(queue.SubscribeInitialize(topic))

	pub := must(amqp.NewPublisher(brokerConfig(), logger))
	defer pub.Close()
	signer := must(authz.NewSigner("checkout", must(authz.SigningKeyFromFile("checkout.key")), authz.WithScopes(scope)))
	msg := message.NewMessageWithContext(authz.OnBehalfOf(ctx, "user:7"), id, []byte(`{"cents":2500}`))
	check(signer.Publisher(pub).Publish(topic, msg))
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if len(os.Args) == 3 && os.Args[1] == "send" {
		send(ctx, os.Args[2])
	} else {
		work(ctx)
	}
}

func env(name string) string {
	if os.Getenv(name) == "" {
		log.Fatal("set the variable ", name)
	}
	return os.Getenv(name)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
