// Command cloudevents guards a typed handler of CloudEvents. They are made by the SDK, and carry their token as an attribute.
//
//	go run ./examples/cloudevents
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/codec/cecodec"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

const orderSchema = `{"type": "object", "required": ["amount"], "additionalProperties": false,
	"properties": {"amount": {"type": "integer", "minimum": 1, "maximum": 100000}}}`

type order struct {
	Amount int `json:"amount"`
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func charge(ctx context.Context, placed order) error {
	fmt.Printf("charged %d for the event %s\n", placed.Amount, millguard.MetadataFrom(ctx).Get("ce-id"))
	return nil
}

// signed returns an event with its token in it, so that any CloudEvents transport or broker can carry it.
func signed(ctx context.Context, signer *authz.Signer, id string, amount int) (event.Event, error) {
	placed := event.New()
	placed.SetID(id)
	placed.SetSource("/checkout")
	placed.SetType("com.example.order.placed")
	placed.SetTime(time.Now())
	if err := placed.SetData(event.ApplicationJSON, order{amount}); err != nil {
		return placed, err
	}
	token, err := cecodec.Token(authz.OnBehalfOf(ctx, "user:7"), signer, "orders", must(json.Marshal(placed)))
	placed.SetExtension(cecodec.TokenAttribute, token)
	return placed, err
}

func main() {
	ctx, outcomes := context.Background(), make(chan verdict.Event)
	key := must(authz.GenerateKey(authz.EdDSA))
	broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
	router := must(message.NewRouter(message.RouterConfig{}, nil))

	// With a durable store, such as Redis, add Irreversible, WithReplayCheck, WithInbox and WithCircuitBreaker.
	guard := must(millguard.New("charge-card",
		millguard.WithCodec(cecodec.New(codec.JSON())),
		millguard.WithVerifier(must(authz.NewVerifier("orders", authz.Trust("checkout", key.Public(), "orders:charge")))),
		millguard.WithPolicy(authz.RequireScope("orders:charge")),
		millguard.WithStore(must(memstore.New())),
		millguard.WithType("com.example.order.placed", millguard.WithSchema(must(schema.Compile([]byte(orderSchema)))), millguard.WithHandler(charge)),
		millguard.WithObserver(func(_ context.Context, event verdict.Event) { outcomes <- event }),
		millguard.WithLogger(slog.New(slog.DiscardHandler)),
	))
	guard.AddConsumerHandler(router, "orders", broker, guard.Handle)
	go func() {
		if err := router.Run(ctx); err != nil {
			log.Fatal(err)
		}
	}()
	<-router.Running()

	signer := must(authz.NewSigner("checkout", key, authz.WithScopes("orders:charge")))
	first, altered := must(signed(ctx, signer, "1", 2500)), must(signed(ctx, signer, "3", 2500))
	altered.SetType("com.example.order.refunded")
	for _, sent := range []event.Event{first, first, must(signed(ctx, signer, "2", 999999)), altered} {
		if err := broker.Publish("orders", message.NewMessage(watermill.NewUUID(), must(json.Marshal(sent)))); err != nil {
			log.Fatal(err)
		}
		if event := <-outcomes; event.Outcome != verdict.Done {
			fmt.Println(event.Outcome, event.Reason)
		}
	}
	if err := errors.Join(router.Close(), broker.Close()); err != nil {
		log.Fatal(err)
	}
}
