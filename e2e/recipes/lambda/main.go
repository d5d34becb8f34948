// Command lambda is an AWS Lambda function that charges the orders of an SQS queue.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/lambdaguard"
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

func main() {
	ctx := context.Background()
	store := must(redisstore.New(ctx, redis.NewClient(must(redis.ParseURL(env("MILLGUARD_STORE"))))))
	keys := must(authz.KeysFromEnv("CHECKOUT_KEYS"))
	guard := must(millguard.New("charge-card", millguard.Irreversible(),
		millguard.WithSchema(must(schema.Compile([]byte(orderSchema)))),
		millguard.WithVerifier(must(authz.NewVerifier(topic, authz.Trust("checkout", keys, scope)))),
		millguard.WithPolicy(authz.RequireScope(scope)),
		millguard.WithStore(store),
		millguard.WithReplayCheck(stillWanted),
		millguard.WithEnqueueTime(), // Time in the queue does not make a message too old.
		millguard.WithCircuitBreaker(),
		millguard.WithHandler(chargeCard),
	))
	lambda.Start(must(lambdaguard.New(guard, topic, guard.Handle)).Handle)
}

func env(name string) string {
	if os.Getenv(name) == "" {
		log.Fatal("set the variable ", name)
	}
	return os.Getenv(name)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
