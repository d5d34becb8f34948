// Command kafka charges the orders on a Kafka topic. With the arguments "send ID" it publishes one.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/redisstore"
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

// recordKey keeps the partition's order among the records of one key. Those of other keys run beside them.
func recordKey(msg *message.Message) string {
	key, _ := kafka.MessageKeyFromCtx(msg.Context())
	return string(key)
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
		millguard.WithInbox(millguard.InboxKey(recordKey)),
		millguard.WithCircuitBreaker(),
		millguard.WithHandler(chargeCard),
	))

	config := kafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest // A new group reads what is already there.
	config.Consumer.IsolationLevel = sarama.ReadCommitted // A record of an aborted transaction does not run.
	logger := watermill.NewSlogLogger(nil)
	sub := must(kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers:               strings.Split(env("BROKER"), ","),
		ConsumerGroup:         "charge-card",
		Unmarshaler:           kafka.DefaultMarshaler{},
		OverwriteSaramaConfig: config,
	}, logger))
	router := must(message.NewRouter(message.RouterConfig{}, logger))
	guard.AddConsumerHandler(router, topic, sub, guard.Handle)
	check(router.Run(ctx))
}

func send(ctx context.Context, id string) {
	config := kafka.DefaultSaramaSyncPublisherConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll // Publish returns once the replicas have the record.
	pub := must(kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: strings.Split(env("BROKER"), ","),
		Marshaler: kafka.NewWithPartitioningMarshaler(func(_ string, msg *message.Message) (string, error) {
			return msg.Metadata.Get("account"), nil
		}),
		OverwriteSaramaConfig: config,
	}, nil))
	defer pub.Close()
	signer := must(authz.NewSigner("checkout", must(authz.SigningKeyFromFile("checkout.key")), authz.WithScopes(scope)))
	msg := message.NewMessageWithContext(authz.OnBehalfOf(ctx, "user:7"), id, []byte(`{"cents":2500}`))
	msg.Metadata.Set("account", "4812")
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
