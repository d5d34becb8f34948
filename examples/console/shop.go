package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

const orderSchema = `{
	"type": "object", "required": ["cents", "email"], "additionalProperties": false,
	"properties": {"cents": {"type": "integer", "minimum": 1}, "email": {"type": "string", "format": "email"}}
}`

type order struct {
	Cents int    `json:"cents"`
	Email string `json:"email"`
}

type shop struct {
	router *message.Router
	broker *gochannel.GoChannel
	key    *authz.SigningKey
	opened time.Time
}

func newShop(store millguard.Store, operatorKeys *authz.KeySet) *shop {
	s := &shop{
		router: must(message.NewRouter(message.RouterConfig{}, nil)), broker: gochannel.NewGoChannel(gochannel.Config{}, nil),
		key: must(authz.GenerateKey(authz.EdDSA)), opened: time.Now(),
	}
	options := func(topic string, more ...millguard.Option) []millguard.Option {
		return append(more,
			millguard.WithStore(store), millguard.WithSchema(must(schema.Compile([]byte(orderSchema)))),
			millguard.WithVerifier(must(authz.NewVerifier(topic, authz.Trust("checkout", s.key.Public())))),
			millguard.WithSubjectFields("/email"), millguard.WithAmender("on-call", operatorKeys),
			millguard.WithNonBlockingRetries(), millguard.WithLogger(slog.New(slog.DiscardHandler)))
	}
	charging := must(millguard.New("charge-card", options("orders", millguard.WithMaxAttempts(3))...))
	charging.AddConsumerHandler(s.router, "orders", s.broker, chargeCard)
	shipping := must(millguard.New("ship-order", options("parcels", millguard.WithOrder(must(ordering.InSequence())))...))
	shipping.AddConsumerHandler(s.router, "parcels", s.broker, func(*message.Message) error { return nil })
	mailing := must(millguard.New("send-receipt", options("receipts", millguard.WithCircuitBreaker())...))
	mailing.AddConsumerHandler(s.router, "receipts", s.broker, s.sendReceipt)
	return s
}

func chargeCard(msg *message.Message) error {
	switch o, err := schema.Decode[order](msg.Payload); {
	case err != nil:
		return err
	case o.Cents == 503:
		return errors.New("bank answered 503")
	case o.Cents == 401:
		return verdict.Reject(errors.New("bank answered 401"))
	}
	return nil
}

func (s *shop) sendReceipt(*message.Message) error {
	if (time.Since(s.opened)+30*time.Second)/time.Minute%3 == 1 {
		return errors.New("the mail server refuses connections")
	}
	return nil
}

// trade sends a backlog that has gone stale, and then orders until ctx ends.
func (s *shop) trade(ctx context.Context) {
	signer := func(key *authz.SigningKey, age time.Duration) message.Publisher {
		return must(authz.NewSigner("checkout", key, authz.WithClock(func() time.Time { return time.Now().Add(-age) }))).Publisher(s.broker)
	}
	checkout, lagging, forger := signer(s.key, 0), signer(s.key, 2*time.Hour), signer(must(authz.GenerateKey(authz.EdDSA)), 0)
	send := func(pub message.Publisher, topic, id string, n int, cents string) {
		payload := fmt.Appendf(nil, `{"cents":%s,"email":"customer-%d@example.com"}`, cents, n%40)
		msg := message.NewMessageWithContext(authz.OnBehalfOf(ctx, fmt.Sprint("user:", n%40)), fmt.Sprint(id, n), payload)
		if topic == "parcels" {
			_ = authz.SetOrder(msg, fmt.Sprint("van-", n/10), int64(n%10+1)) // The key and the number are sound.
		}
		_ = pub.Publish(topic, msg) // It fails only once the shop has closed.
	}
	for n := range 240 {
		send(lagging, "orders", "backlog-", n, "1900")
	}
	for n := 0; ctx.Err() == nil; n++ {
		cents := fmt.Sprint(1000 + rand.IntN(9000))
		wrong := map[int]string{7: `"25.00"`, 11: "503", 12: "401", 19: cents + `,"coupon":"SPRING"`}
		if odd, is := wrong[n%400]; is {
			send(checkout, "orders", "order-", n, odd)
		} else {
			send(checkout, "orders", "order-", n, cents)
		}
		if n%25 == 5 {
			send(checkout, "orders", "order-", n, cents)
		}
		if n%500 == 9 {
			send(forger, "orders", "order-", n, "1")
		}
		if n != 13 {
			send(checkout, "parcels", "parcel-", n, cents)
		}
		send(checkout, "receipts", "receipt-", n, cents)
		if n > 20 {
			time.Sleep(rand.N(600 * time.Millisecond))
		}
	}
}
