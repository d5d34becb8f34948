// Command gorm records each order of a Redis stream in Postgres, exactly once. With the arguments "send ID" it publishes one.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/sqlstore"
	"github.com/millguard/millguard/transport"
)

const topic, scope = "orders", "orders:charge"

const orderSchema = `{"type": "object", "required": ["cents"], "additionalProperties": false,
	"properties": {"cents": {"type": "integer", "minimum": 1, "maximum": 100000}}}`

type order struct {
	Cents int `json:"cents"`
}

// Payment has no unique key but its row's number. The guard alone keeps an order from being recorded twice.
type Payment struct {
	ID    uint
	Cents int
}

// Receipt is written with its payment, or not at all.
type Receipt struct {
	ID, PaymentID uint
}

func recordPayment(orm *gorm.DB) func(context.Context, order) error {
	return func(ctx context.Context, o order) error {
		// The guard commits this transaction together with its own record that the message is done.
		tx, err := sqlstore.TxFrom(ctx)
		if err != nil {
			return err
		}
		session := orm.WithContext(ctx)
		session.Statement.ConnPool, session.ConnPool = tx, tx

		payment := Payment{Cents: o.Cents}
		if err := session.Create(&payment).Error; err != nil {
			return err
		}
		return session.Create(&Receipt{PaymentID: payment.ID}).Error
	}
}

// stillWanted is asked before an operator's replay of a rejected order.
func stillWanted(_ context.Context, _ order, age time.Duration) (bool, error) {
	return age < 72*time.Hour, nil
}

func broker() *redis.Client {
	return redis.NewClient(must(redis.ParseURL(env("BROKER"))))
}

func work(ctx context.Context) {
	orm := must(gorm.Open(postgres.Open(env("MILLGUARD_STORE"))))
	check(orm.AutoMigrate(&Payment{}, &Receipt{}))
	db := must(orm.DB())
	db.SetMaxOpenConns(20) // The store keeps 4 and leaves 1 free, so 15 are for handlers.
	db.SetMaxIdleConns(20)
	store := must(pgstore.NewFromDB(ctx, db))
	defer store.Close()
	keys := must(authz.KeysFromFile("checkout.jwks.json")) // To rotate keys with no restart, use WatchKeys or FetchKeys.
	guard := must(millguard.New("record-payment", millguard.Irreversible(),
		millguard.WithSchema(must(schema.Compile([]byte(orderSchema)))),
		millguard.WithVerifier(must(authz.NewVerifier(topic, authz.Trust("checkout", keys, scope)))),
		millguard.WithPolicy(authz.RequireScope(scope)),
		millguard.WithStore(store),
		millguard.WithReplayCheck(stillWanted),
		millguard.WithConcurrency(15),
		millguard.WithInbox(),
		millguard.WithCircuitBreaker(),
		millguard.WithHandler(recordPayment(orm)),
	))

	logger := watermill.NewSlogLogger(nil)
	sub := must(redisstream.NewSubscriber(redisstream.SubscriberConfig{
		Client:        broker(), // The subscriber closes its client, so it shares it with nothing.
		ConsumerGroup: "record-payment",
		// An entry that cannot be read is rejected, and does not end the subscription.
		Unmarshaller: transport.Tolerant(redisstream.DefaultMarshallerUnmarshaller{}),
	}, logger))
	router := must(message.NewRouter(message.RouterConfig{}, logger))
	guard.AddConsumerHandler(router, topic, sub, guard.Handle)
	check(router.Run(ctx))
}

func send(ctx context.Context, id string) {
	pub := must(redisstream.NewPublisher(redisstream.PublisherConfig{Client: broker()}, nil))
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
