// Command sqs runs a guarded consumer on the SQS queue millguard-example, which it creates. It sends an order, a copy of
// it, a forgery and an order whose first attempt fails, prints what becomes of each, and exits.
//
// It takes the region, the credentials and the endpoint from the usual AWS variables and files.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/sqs"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/verdict"
)

const queue, scope = "millguard-example", "orders:charge"

const orderSchema = `{"type": "object", "required": ["card", "amount"], "additionalProperties": false, "properties": {
	"card": {"enum": ["good", "flaky"]}, "amount": {"type": "integer", "minimum": 1, "maximum": 10000}}}`

type order struct {
	Card   string `json:"card"`
	Amount int    `json:"amount"`
}

func chargeCard(msg *message.Message) error {
	o, err := millguard.PayloadFrom[order](msg.Context())
	if err != nil {
		return err
	}
	if o.Card == "flaky" && millguard.AttemptFrom(msg.Context()) == 1 {
		return errors.New("the card network timed out")
	}
	fmt.Printf("charged %d for %q\n", o.Amount, msg.UUID)
	return nil
}

// stillWanted is asked before an operator's replay of a rejected order.
func stillWanted(_ context.Context, _ order, age time.Duration) (bool, error) {
	return age < 72*time.Hour, nil
}

func work(ctx context.Context, client *awssqs.Client, keys *authz.KeySet, redisURL string, observer verdict.Observer) {
	options := []millguard.Option{
		millguard.WithSchema(must(schema.Compile([]byte(orderSchema)))),
		millguard.WithVerifier(must(authz.NewVerifier(queue, authz.Trust("checkout", keys, scope)))),
		millguard.WithPolicy(authz.RequireScope(scope)),
		millguard.WithReplayCheck(stillWanted),
		millguard.WithEnqueueTime(), // Time in the queue does not make a message too old.
		millguard.WithObserver(observer),
	}
	if redisURL == "" {
		options = append(options, millguard.WithStore(must(memstore.New()))) // It forgets at exit.
	} else {
		store := must(redisstore.New(ctx, redis.NewClient(must(redis.ParseURL(redisURL)))))
		options = append(options, millguard.WithStore(store), millguard.WithCircuitBreaker(), millguard.Irreversible())
	}
	guard := must(millguard.New("charge-card", options...))

	// A short poll only lets the example exit sooner.
	sub := must(sqs.NewSubscriber(sqs.SubscriberConfig{Client: client, WaitTime: time.Second}))
	router := must(message.NewRouter(message.RouterConfig{CloseTimeout: time.Minute}, nil))
	guard.AddConsumerHandler(router, queue, sub, chargeCard)
	check(errors.Join(router.Run(ctx), sub.Close())) // Close returns once the last acks have reached SQS.
}

func send(ctx context.Context, client *awssqs.Client, key *authz.SigningKey) (sent int64) {
	pub := must(sqs.NewPublisher(sqs.PublisherConfig{Client: client, CreateQueue: true}))
	ctx = authz.OnBehalfOf(ctx, "customer-42", scope)
	good := message.NewMessageWithContext(ctx, "order-1", []byte(`{"card":"good","amount":25}`))
	flaky := message.NewMessageWithContext(ctx, "order-2", []byte(`{"card":"flaky","amount":40}`))
	check(must(authz.NewSigner("checkout", key)).Publisher(pub).Publish(queue, good, good, flaky))
	check(pub.Publish(queue, message.NewMessage("order-3", []byte(`{"card":"good","amount":9999}`))))
	return 4
}

func main() {
	redisURL := flag.String("redis", "", "the `URL` of a Redis to use as the store, as a real consumer would")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client := awssqs.NewFromConfig(must(config.LoadDefaultConfig(ctx)))
	// In production the producer loads its key from a secret, and the consumer has only the public part.
	key := must(authz.GenerateKey(authz.EdDSA))

	var left atomic.Int64
	left.Store(send(ctx, client, key))
	work(ctx, client, key.Public(), *redisURL, func(_ context.Context, event verdict.Event) {
		fmt.Printf("%q: %s %s\n", event.ID, event.Outcome, event.Reason)
		if event.Outcome != verdict.Retry && event.Outcome != verdict.Held && left.Add(-1) == 0 {
			stop()
		}
	})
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
