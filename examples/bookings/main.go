// Command bookings guards a cqrs command handler whose commands are Protobuf. The rules in pb/bookings.proto are its schema.
//
//	go run ./examples/bookings
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec/protocodec"
	"github.com/millguard/millguard/examples/bookings/pb"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

const topic = "bookings"

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func mayBook(_ context.Context, who authz.Originator, booking *pb.BookRoom) error {
	if booking.GetRoomId() == "penthouse" && !who.HasScope("rooms:penthouse") {
		return authz.Deny("the penthouse needs a manager")
	}
	return nil
}

func bookRoom(_ context.Context, booking *pb.BookRoom) error {
	fmt.Printf("booked %s for %d nights\n", booking.GetRoomId(), booking.GetNights())
	return nil
}

func main() {
	ctx, outcomes := context.Background(), make(chan verdict.Event)
	key := must(authz.GenerateKey(authz.EdDSA))
	broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
	router := must(message.NewRouter(message.RouterConfig{}, nil))

	// With a durable store, such as Redis, add Irreversible, WithReplayCheck, WithInbox and WithCircuitBreaker.
	guard := must(millguard.New("book-room",
		millguard.WithCodec(protocodec.Binary()),
		millguard.WithVerifier(must(authz.NewVerifier(topic, authz.Trust("web", key.Public(), "rooms:book", "rooms:penthouse")))),
		millguard.WithPolicy(authz.PolicyFor(mayBook)),
		millguard.WithStore(must(memstore.New())),
		millguard.WithSubjectFields("/guest/email"),
		millguard.WithHandlerName("Book a room"),
		millguard.WithObserver(func(_ context.Context, event verdict.Event) { outcomes <- event }),
		millguard.WithLogger(slog.New(slog.DiscardHandler)),
	))
	guards := must(millguard.GuardHandlers(router, guard))
	processor := must(cqrs.NewCommandProcessorWithConfig(router, cqrs.CommandProcessorConfig{
		Marshaler:              cqrs.ProtoMarshaler{},
		GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return topic, nil },
		SubscriberConstructor: func(p cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return guards.Subscriber(p.HandlerName, broker), nil
		},
	}))
	must(processor.AddHandler(cqrs.NewCommandHandler("Book a room", bookRoom)))
	go func() {
		if err := router.Run(ctx); err != nil {
			log.Fatal(err)
		}
	}()
	<-router.Running()

	signer := must(authz.NewSigner("web", key, authz.WithScopes("rooms:book")))
	bus := must(cqrs.NewCommandBusWithConfig(signer.Publisher(broker), cqrs.CommandBusConfig{
		Marshaler:            cqrs.ProtoMarshaler{},
		GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return topic, nil },
	}))
	guest := &pb.Guest{Email: "ann@example.com"}
	for _, booking := range []*pb.BookRoom{
		{RoomId: "12", Guest: guest, Nights: 2, PriceCents: 18000},
		{RoomId: "penthouse", Guest: guest, Nights: 2, PriceCents: 18000},
		{RoomId: "12", Guest: guest, Nights: 400, PriceCents: 18000},
	} {
		if err := bus.Send(authz.OnBehalfOf(ctx, "user:7"), booking); err != nil {
			log.Fatal(err)
		}
		if event := <-outcomes; event.Outcome != verdict.Done {
			fmt.Printf("%s: %s: %s\n", event.Outcome, event.Reason, event.Detail)
		}
	}
	if err := errors.Join(router.Close(), broker.Close()); err != nil {
		log.Fatal(err)
	}
}
