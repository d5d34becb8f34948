// Command no-watermill charges the orders on a Kafka topic, which it reads with franz-go and no router.
// With the arguments "send ID" it publishes one.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/redisstore"
)

const topic, scope = "charges", "orders:charge"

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

// idHeader is where Watermill's consumers look for a message's ID too.
const idHeader = "_watermill_message_uuid"

func account(msg *message.Message) string { return msg.Metadata.Get("account") }

func work(ctx context.Context) {
	store := must(redisstore.New(ctx, redis.NewClient(must(redis.ParseURL(env("MILLGUARD_STORE"))))))
	keys := must(authz.KeysFromFile("checkout.jwks.json")) // To rotate keys with no restart, use WatchKeys or FetchKeys.
	guard := must(millguard.New("charge-card", millguard.Irreversible(),
		millguard.WithSchema(must(schema.Compile([]byte(orderSchema)))),
		millguard.WithVerifier(must(authz.NewVerifier(topic, authz.Trust("checkout", keys, scope)))),
		millguard.WithPolicy(authz.RequireScope(scope)),
		millguard.WithStore(store),
		millguard.WithReplayCheck(stillWanted),
		millguard.WithInbox(millguard.InboxKey(account)), // One account's orders keep their order.
		millguard.WithCircuitBreaker(),
		millguard.WithHandler(chargeCard),
	))
	runner := guard.Runner(topic, guard.Handle)

	// Nothing but RunDue runs the messages that the guard has stored and acked.
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() {
		for sleep(ctx, 100*time.Millisecond) {
			if _, err := runner.RunDue(ctx); err != nil && ctx.Err() == nil {
				log.Print(err)
			}
		}
	})

	client := connect(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics(topic),
		kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			log.Print(err)
		}
		for record := range fetches.RecordsAll() {
			msg := message.NewMessage("", record.Value)
			for _, header := range record.Headers {
				if header.Key == idHeader {
					msg.UUID = string(header.Value)
				} else {
					msg.Metadata[header.Key] = string(header.Value)
				}
			}
			for decision := runner.Handle(ctx, msg); !decision.Ack(); decision = runner.Handle(ctx, msg) {
				if !sleep(ctx, decision.Delay) {
					return
				}
			}
			_ = client.CommitRecords(ctx, record) // If this fails, the record comes again as a duplicate.
		}
	}
}

func send(ctx context.Context, id string) {
	signer := must(authz.NewSigner("checkout", must(authz.SigningKeyFromFile("checkout.key")), authz.WithScopes(scope)))
	msg := message.NewMessageWithContext(authz.OnBehalfOf(ctx, "user:7"), id, []byte(`{"cents":2500}`))
	msg.Metadata.Set("account", "4812")
	record := &kgo.Record{Topic: topic, Key: []byte(account(msg)), Value: msg.Payload}
	record.Headers = []kgo.RecordHeader{{Key: idHeader, Value: []byte(id)}}
	for name, value := range must(signer.Sign(topic, msg)).Metadata {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	client := connect()
	defer client.Close()
	check(client.ProduceSync(ctx, record).FirstErr())
}

func connect(opts ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(opts, kgo.SeedBrokers(strings.Split(env("BROKER"), ",")...))...))
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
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
