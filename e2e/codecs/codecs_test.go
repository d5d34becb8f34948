// Package codecs_test takes other libraries' messages through irreversible guards, on Redis Streams and the Redis store.
package codecs_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/codec/cecodec"
	"github.com/millguard/millguard/codec/protocodec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/examples/bookings/pb"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/verdict"
)

// hotel books rooms, but not the penthouse until a manager agrees.
type hotel struct {
	*rig.Rig
	pub    message.Publisher
	sub    message.Subscriber
	signer *authz.Signer
	agreed atomic.Bool
	booked chan string
}

func newHotel(t *testing.T) *hotel {
	t.Parallel()
	server := servers.RealRedis(t)
	r := rig.New(t, rig.Must(redisstore.New(t.Context(), server.Client())))
	return &hotel{
		Rig: r, booked: make(chan string, 10), signer: rig.Must(authz.NewSigner(rig.Issuer, r.Key, authz.WithScopes(rig.Scope), authz.SignAsSelf())),
		pub: rig.Must(redisstream.NewPublisher(redisstream.PublisherConfig{Client: server.Client()}, nil)),
		sub: rig.Must(redisstream.NewSubscriber(redisstream.SubscriberConfig{Client: server.Client(), ConsumerGroup: "hotel", OldestId: "0"}, nil)),
	}
}

type booking interface {
	GetRoomId() string
	GetNights() int32
}

func guardOf[T booking](h *hotel, opts ...millguard.Option) *millguard.Guard {
	return h.Bare(rig.Name, append(opts, millguard.Irreversible(), millguard.WithVerifier(h.Verifier), millguard.WithSubjectFields("/guest/email"),
		millguard.WithPolicy(authz.PolicyFor(func(_ context.Context, _ authz.Originator, b T) error {
			if b.GetRoomId() == "penthouse" && !h.agreed.Load() {
				return authz.Deny("")
			}
			return nil
		})),
		millguard.WithReplayCheck(func(_ context.Context, b T, _ time.Duration) (bool, error) { return b.GetNights() == 2, nil }),
	)...)
}

func book[T booking](h *hotel) func(context.Context, T) error {
	return func(_ context.Context, b T) error {
		h.booked <- b.GetRoomId()
		return nil
	}
}

// exercise has bookings done, rejected, erased and replayed.
func (h *hotel) exercise(send func(*pb.BookRoom)) {
	for _, b := range []struct {
		room, email string
		nights      int32
	}{{"12", "ann@example.com", 2}, {"12", "bob@example.com", 400}, {"penthouse", "bob@example.com", 2}, {"penthouse", "ann@example.com", 2}, {"penthouse", "cy@example.com", 3}} {
		send(&pb.BookRoom{RoomId: b.room, Guest: &pb.Guest{Email: b.email}, Nights: b.nights, PriceCents: 18000})
	}
	rig.Await(h.Rig, verdict.Done, 1)
	rig.Await(h.Rig, verdict.Schema, 1)
	rig.Await(h.Rig, verdict.Forbidden, 3)
	rig.Equal(h.TB, "booked", <-h.booked, "12")

	client := rig.Must(deadletter.NewClient(h.Store))
	receipt := rig.Must(client.Erase(h.Context(), deadletter.Erasure{Subject: "Bob@example.com"}))
	rig.Equal(h.TB, "the erasure", receipt.Guards[0], deadletter.ErasedFrom{Guard: rig.Name, Letters: 2})

	h.agreed.Store(true)
	report := rig.Must(client.Drain(h.Context(), deadletter.DrainConfig{Filter: deadletter.Filter{Guard: rig.Name}, Why: "the manager agreed"}))
	rig.Equal(h.TB, "the drain", fmt.Sprint(report.Fates), "map[declined:1 done:1]")
	rig.Equal(h.TB, "booked", fmt.Sprint(<-h.booked, " and ", len(h.booked), " more"), "penthouse and 0 more")
	h.Letters(verdict.ReplayDeclined)
}

func TestCommandsFromTheProtoMarshaler(t *testing.T) {
	h := newHotel(t)
	h.Serve(func(w *rig.Worker) {
		guards := rig.Must(millguard.GuardHandlers(w.Router, guardOf[*pb.BookRoom](h, millguard.WithCodec(protocodec.Binary()), millguard.WithHandlerName("Book a room"))))
		rig.Must(rig.Must(cqrs.NewCommandProcessorWithConfig(w.Router, cqrs.CommandProcessorConfig{
			Marshaler:              cqrs.ProtoMarshaler{},
			GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return rig.Topic, nil },
			SubscriberConstructor: func(p cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return guards.Subscriber(p.HandlerName, h.sub), nil
			},
		})).AddHandler(cqrs.NewCommandHandler("Book a room", book[*pb.BookRoom](h))))
	})
	bus := rig.Must(cqrs.NewCommandBusWithConfig(h.signer.Publisher(h.pub), cqrs.CommandBusConfig{
		Marshaler:            cqrs.ProtoMarshaler{},
		GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return rig.Topic, nil },
	}))
	h.exercise(func(b *pb.BookRoom) { rig.Equal(t, "sending", bus.Send(t.Context(), b), nil) })
}

// asMessage has the SDK write an event as it would for HTTP, and sends nothing.
func asMessage(ctx context.Context, e event.Event) *message.Message {
	request := &http.Request{Header: http.Header{}}
	if err := cehttp.WriteRequest(ctx, binding.ToMessage(&e), request); err != nil {
		panic(err)
	}
	msg := message.NewMessage(watermill.NewUUID(), rig.Must(io.ReadAll(request.Body)))
	for name := range request.Header {
		msg.Metadata[name] = request.Header.Get(name)
	}
	return msg
}

func TestEventsFromTheCloudEventsSDK(t *testing.T) {
	nights := rig.Must(schema.Compile([]byte(`{"required":["nights"],"properties":{"nights":{"maximum":30}}}`)))
	for mode, force := range map[string]func(context.Context) context.Context{"structured": binding.WithForceStructured, "binary": binding.WithForceBinary} {
		for _, carrier := range []string{"the metadata", "an attribute", "an attribute, around Protobuf, through the inbox"} {
			t.Run(mode+" with the token in "+carrier, func(t *testing.T) {
				h := newHotel(t)
				protobuf := len(carrier) > len("an attribute")
				opts := []millguard.Option{millguard.WithCodec(cecodec.New(codec.JSON())), millguard.WithSchema(nights)}
				if protobuf {
					opts = []millguard.Option{millguard.WithCodec(cecodec.New(protocodec.Binary())), millguard.WithInbox()}
				}
				guard := guardOf[*pb.BookRoom](h, append(opts, millguard.WithType("booked", millguard.WithHandler(book[*pb.BookRoom](h))))...)
				h.Serve(func(w *rig.Worker) { guard.AddConsumerHandler(w.Router, rig.Topic, h.sub, guard.Handle) })
				h.exercise(func(b *pb.BookRoom) {
					e, pub := event.New(), h.signer.Publisher(h.pub)
					e.SetID(watermill.NewUUID())
					e.SetSource("https://hotel.example/desk")
					e.SetType("booked")
					e.SetTime(time.Now())
					if protobuf {
						rig.Equal(t, "SetData", e.SetData("application/protobuf", []byte(rig.Must(cqrs.ProtoMarshaler{}.Marshal(b)).Payload)), nil)
					} else {
						rig.Equal(t, "SetData", e.SetData(event.ApplicationJSON, b), nil)
					}
					if carrier != "the metadata" {
						e.SetExtension(cecodec.TokenAttribute, rig.Must(cecodec.Token(t.Context(), h.signer, rig.Topic, rig.Must(json.Marshal(e)))))
						pub = h.pub
					}
					rig.Equal(t, "publishing", pub.Publish(rig.Topic, asMessage(force(t.Context()), e)), nil)
				})
			})
		}
	}
}
