package codec_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"reflect"
	"slices"
	"testing"

	"buf.build/go/protovalidate"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cloudevents/sdk-go/v2/event"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/codec/cecodec"
	"github.com/millguard/millguard/codec/protocodec"
	"github.com/millguard/millguard/examples/bookings/pb"
	"github.com/millguard/millguard/guardtest"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// format is a codec under test, with what its rules allow, written apart from them, and what a handler's own library reads.
type format[T any] struct {
	opts   []millguard.Option
	allows func(T) bool
	read   func(payload []byte) (T, error)
	equal  func(a, b T) bool
	spoil  func(T)
}

// fuzz has the policy spoil its value, which the handler must not see.
func (c format[T]) fuzz(f *testing.F, seeds ...string) {
	r := rig.New(f, nil)
	var t *testing.T
	var payload []byte
	var ran int
	check := func(who string, got T) {
		if want, err := c.read(payload); !c.allows(got) || err == nil && !c.equal(got, want) {
			t.Fatalf("%s got %+v from %q, which reads as %+v", who, got, payload, want)
		}
	}
	guard := rig.Must(millguard.New("g", append(c.opts, millguard.WithVerifier(r.Verifier), millguard.InsecureDiscardRejected(),
		millguard.WithLogger(slog.New(slog.DiscardHandler)),
		millguard.WithPolicy(authz.PolicyFor(func(_ context.Context, _ authz.Originator, value T) error {
			check("the policy", value)
			c.spoil(value)
			return nil
		})),
		millguard.WithHandler(func(_ context.Context, value T) error {
			ran++
			check("the handler", value)
			return nil
		}),
		millguard.WithObserver(func(_ context.Context, e verdict.Event) {
			if e.Outcome != verdict.Done && e.Outcome != verdict.Rejected || e.Reason == verdict.Forbidden {
				t.Errorf("%q: %+v", payload, e)
			}
		}))...))
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(each *testing.T, input []byte) {
		t, payload, ran = each, input, 0
		if _, err := guardtest.Deliver(guard.Middleware(guardtest.Consumer(guard.Handle)), r.Sign(rig.Draft("1", string(input)))); err != nil {
			t.Fatal(err)
		}
		if string(input) == seeds[0] && ran != 1 {
			t.Fatal("the good payload did not run")
		}
	})
}

type order struct {
	Amount int   `json:"total_amount"`
	Counts []int `json:"counts"`
}

func jsonFormat(c codec.Codec, read func([]byte, any) error) format[*order] {
	s := rig.Must(schema.Compile([]byte(`{"type":"object","required":["total_amount"],"properties":{
		"total_amount":{"type":"integer","minimum":1,"maximum":100},"counts":{"maxItems":2,"items":{"type":"integer","maximum":9}}}}`)))
	return format[*order]{
		opts: []millguard.Option{millguard.WithCodec(c), millguard.WithSchema(s)},
		allows: func(o *order) bool {
			counts := slices.Concat(o.Counts, []int{0, 0})
			return 1 <= o.Amount && o.Amount <= 100 && len(o.Counts) <= 2 && max(counts[0], counts[1]) <= 9
		},
		read: func(payload []byte) (o *order, err error) {
			err = read(payload, &o)
			return o, err
		},
		equal: func(a, b *order) bool { return reflect.DeepEqual(a, b) },
		spoil: func(o *order) {
			if o.Amount = 900; len(o.Counts) > 0 {
				o.Counts[0] = 900
			}
		},
	}
}

var orders = []string{
	`{"total_amount":5,"counts":[1,2]}`, `{"total_amount":5,"TOTAL_AMOUNT":900}`, `{"totalAmount":900}`, `{"total_amount":5,"total_amount":900}`,
	`{"total_amount":1e1,"counts":[900]}`, `null`, ``,
}

func FuzzJSONGivesThePolicyAndTheHandlerWhatWasValidated(f *testing.F) {
	jsonFormat(codec.JSON(), json.Unmarshal).fuzz(f, orders...)
}

func FuzzAMarshalerGivesThePolicyAndTheHandlerWhatWasValidated(f *testing.F) {
	jsonFormat(codec.Unmarshal(func(msg *message.Message, into any) error { return json.Unmarshal(msg.Payload, into) }), json.Unmarshal).fuzz(f, orders...)
}

func FuzzACloudEventGivesThePolicyAndTheHandlerWhatWasValidated(f *testing.F) {
	const start = `{"specversion":"1.0","id":"1","source":"/s","type":"t",`
	var seeds []string
	for _, data := range orders {
		seeds = append(seeds, start+`"data":`+data+`}`)
	}
	jsonFormat(cecodec.New(codec.JSON()), func(payload []byte, into any) error {
		var e event.Event
		if err := json.Unmarshal(payload, &e); err != nil {
			return err
		}
		return json.Unmarshal(e.Data(), into)
	}).fuzz(f, append(seeds, start+`"data_base64":"eyJ0b3RhbF9hbW91bnQiOjV9"}`, start+`"DATA":{"total_amount":900},"data":{"total_amount":5}}`,
		start+`"datacontenttype":"text/plain","data":"{\"total_amount\":5}"}`)...)
}

func protoFormat(c codec.Codec, read func([]byte, proto.Message) error) format[*pb.BookRoom] {
	return format[*pb.BookRoom]{
		opts: []millguard.Option{millguard.WithCodec(c)},
		allows: func(b *pb.BookRoom) bool {
			return protovalidate.Validate(b) == nil && len(b.ProtoReflect().GetUnknown()) == 0
		},
		read: func(payload []byte) (*pb.BookRoom, error) {
			b := new(pb.BookRoom)
			return b, read(payload, b)
		},
		equal: func(a, b *pb.BookRoom) bool { return proto.Equal(a, b) },
		spoil: func(b *pb.BookRoom) {
			b.Guest.Email = ""
			clear(b.GetExtras())
		},
	}
}

var booking = &pb.BookRoom{RoomId: "12", Guest: &pb.Guest{Email: "ann@example.com"}, Nights: 2, PriceCents: 18000, Extras: map[string]int32{"cot": 1}}

func FuzzProtobufGivesThePolicyAndTheHandlerWhatWasValidated(f *testing.F) {
	good := string(rig.Must(proto.Marshal(booking)))
	protoFormat(protocodec.Binary(), proto.Unmarshal).fuzz(f, good, good+"\x18\x90\x03", good+"\x1a\x00", good+good, "")
}

func FuzzProtojsonGivesThePolicyAndTheHandlerWhatWasValidated(f *testing.F) {
	good := string(rig.Must(protojson.Marshal(booking)))
	protoFormat(protocodec.JSON(), protojson.Unmarshal).fuzz(f, good, `{"room_id":"penthouse",`+good[1:], `{"nights":400}`, `null`)
}
