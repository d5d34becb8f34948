package protocodec_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/codec/protocodec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/examples/bookings/pb"
	"github.com/millguard/millguard/guardtest"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

const email = "ann@example.com"

func booking(change func(*pb.BookRoom)) *pb.BookRoom {
	b := &pb.BookRoom{RoomId: "12", Guest: &pb.Guest{Email: email}, Nights: 2, PriceCents: 18000, Extras: map[string]int32{"cot": 1}}
	if change != nil {
		change(b)
	}
	return b
}

func wire(msg proto.Message) string { return string(rig.Must(proto.Marshal(msg))) }

func ignoring[T any](context.Context, T) error { return nil }

func handle(g *millguard.Guard) message.HandlerFunc {
	return g.Middleware(guardtest.Consumer(g.Handle))
}

func newRig(t *testing.T) *rig.Rig { return rig.New(t, rig.Must(memstore.New())) }

var noPenthouse = millguard.WithPolicy(authz.PolicyFor(func(_ context.Context, _ authz.Originator, b *pb.BookRoom) error {
	if b.GetRoomId() == "penthouse" {
		return authz.Deny("")
	}
	return nil
}))

// expectEach sends payloads, and expects each one's reason and detail to start so. None may show the address.
func expectEach(r *rig.Rig, h message.HandlerFunc, payloads map[string]string) {
	r.Helper()
	for payload, want := range payloads {
		event := r.Deliver(h, r.Sign(rig.Draft(fmt.Sprintf("m%x", payload), payload)))
		if got := strings.TrimPrefix(fmt.Sprint(event.Outcome, " ", event.Reason, ": ", event.Detail), "rejected "); !strings.HasPrefix(got, want) {
			r.Errorf("%.100q: got %s, want %s", payload, got, want)
		}
	}
	rig.Equal(r.TB, "the log has a value", strings.Contains(r.Log(), "ann@"), false)
}

func TestAMessageIsHeldToItsRulesAndThePolicySeesItsFields(t *testing.T) {
	unknown := string(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	r := newRig(t)
	guard := func(name string, format codec.Codec) message.HandlerFunc {
		return r.Bare(name, millguard.WithCodec(format), millguard.WithVerifier(r.Verifier), noPenthouse).Middleware(new(rig.Handler).Handle)
	}
	expectEach(r, guard("binary", protocodec.Binary()), map[string]string{
		wire(booking(nil)): "done",
		wire(booking(func(b *pb.BookRoom) { b.RoomId = "penthouse" })): "forbidden",
		wire(booking(nil)) + wire(&pb.BookRoom{RoomId: "penthouse"}):   "forbidden",
		wire(booking(func(b *pb.BookRoom) { b.Guest.Email += " " })):   `schema: at /guest/email: breaks the protovalidate rule "string.email"`,
		wire(booking(func(b *pb.BookRoom) { b.Extras[email] = 11 })):   "schema: at /extras/*: breaks",
		wire(booking(nil)) + unknown:                                   "schema: has a field that bookings.BookRoom does not declare",
		wire(booking(nil)) + "\x08\x01":                                "schema: has a field that bookings.BookRoom does not declare, or one of another type",
		wire(booking(nil)) + "\x0a\x01\xff":                            "malformed: the payload is not a bookings.BookRoom",
		"":                                                             "schema: at /room_id",
		`{"roomId":"12","guest":{"email":"` + email + `"},"nights":2}`: "malformed",
	})
	expectEach(r, guard("open", protocodec.Binary(protocodec.AllowUnknownFields())), map[string]string{wire(booking(nil)) + unknown: "done"})

	const rest = `"guest":{"email":"` + email + `"},"nights":2,"priceCents":"18000"}`
	expectEach(r, guard("json", protocodec.JSON()), map[string]string{
		`{"roomId":"12",` + rest: "done", `{"room_id":"12",` + rest: "done", `{"roomId":"penthouse",` + rest: "forbidden",
		`{"room_id":"12","roomId":"penthouse",` + rest: "schema: a member is not a field", `{"roomId":"12","` + email + `":1,` + rest: "schema: a member",
		`{"roomId":"12","roomId":"12",` + rest: "ambiguous", `{"roomId":"",` + rest: "schema: at /room_id", wire(booking(nil)): "malformed",
	})
	expectEach(r, guard("open-json", protocodec.JSON(protocodec.AllowUnknownFields())), map[string]string{`{"roomId":"12","new":1,` + rest: "done"})

	plain := r.Bare("plain", millguard.WithVerifier(r.Verifier), noPenthouse).Middleware(new(rig.Handler).Handle)
	expectEach(r, plain, map[string]string{`{"roomId":"penthouse"}`: "ambiguous"})
	rig.Equal(t, "a guard with no codec warns", strings.Contains(r.Log(), "*pb.BookRoom is a Protobuf message"), true)
}

func TestEachBoundHoldsExactlyInBothForms(t *testing.T) {
	opts := []protocodec.Option{protocodec.WithMaxDepth(3), protocodec.WithMaxStringBytes(15), protocodec.WithMaxMembers(2)}
	cases := map[string]string{
		`[1,2]`: "done", `[1,2,3]`: "out_of_bounds: at /list_value/values: the length of a list is 3",
		`{"a":1,"b":1}`: "done", `{"a":1,"b":1,"c":1}`: "out_of_bounds: at /struct_value/fields: the size of a map",
		`["` + email + `"]`: "done", `["` + email + `."]`: "out_of_bounds: at /list_value/values/0/string_value: the length of a string is 16",
		`{"` + email + `.":1}`: "out_of_bounds: at /struct_value/fields/*: the length of a string",
		`[[]]`:                 "out_of_bounds: at /list_value/values/0/list_value: the depth",
	}
	binary := map[string]string{}
	for text, want := range cases {
		var value structpb.Value
		rig.Equal(t, text, value.UnmarshalJSON([]byte(text)), nil)
		binary[wire(&value)] = want
	}
	for format, payloads := range map[codec.Codec]map[string]string{protocodec.JSON(opts...): cases, protocodec.Binary(opts...): binary} {
		r := newRig(t)
		expectEach(r, handle(r.Bare(rig.Name, millguard.WithCodec(format), millguard.WithHandler(ignoring[*structpb.Value]))), payloads)
	}
}

func TestWhatTheCodecDoesNotSuitIsAnErrorAtStart(t *testing.T) {
	r, binary := newRig(t), millguard.WithCodec(protocodec.Binary())
	for want, opts := range map[string][]millguard.Option{
		"message type is not named":                {binary},
		"a string is not a pointer to a generated": {binary, millguard.WithHandler(ignoring[string])},
		"a pb.Guest is not a pointer":              {binary, millguard.WithPayloadType[pb.Guest]()},
		"both *pb.CancelBooking and *pb.BookRoom":  {binary, noPenthouse, millguard.WithType("a", millguard.WithHandler(ignoring[*pb.CancelBooking]))},
		"each bound must be at least 1":            {millguard.WithCodec(protocodec.JSON(protocodec.WithMaxMembers(0))), noPenthouse},
		"or a codec with rules of its own":         {binary, millguard.WithPayloadType[*structpb.Value](), millguard.Irreversible()},
	} {
		if _, err := millguard.New("g", append(opts, millguard.WithStore(r.Store), millguard.WithVerifier(r.Verifier))...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestObservedRulesOnlyReport(t *testing.T) {
	r := newRig(t)
	h := handle(r.Bare(rig.Name, millguard.WithCodec(protocodec.Binary()), millguard.WithHandler(ignoring[*pb.BookRoom]), millguard.InsecureObserve(verdict.CheckSchema)))
	r.Expect(h, rig.Draft("1", wire(&pb.BookRoom{Nights: 400})), verdict.Done, "")
	rig.Equal(t, "it would have been rejected", rig.Events(r, verdict.Schema)[0].Observed, true)
}

func TestOneValueMarshalledAnewIsADuplicateWhenComparedByValue(t *testing.T) {
	r := newRig(t)
	h := handle(r.Bare(rig.Name, millguard.WithCodec(protocodec.Binary()), millguard.WithHandler(ignoring[*pb.BookRoom]),
		millguard.CompareByValue(), millguard.WithID(codec.Field("/room_id"), codec.Field("/price_cents"))))
	extras := []string{"a", "b", "c", "d", "e", "f"}
	for first := range extras {
		payload := wire(booking(nil))
		for i := range extras { // Protobuf merges what is written one after another.
			payload += wire(&pb.BookRoom{Extras: map[string]int32{extras[(first+i)%len(extras)]: 1}})
		}
		r.Expect(h, rig.Draft(fmt.Sprint(first), payload), []verdict.Outcome{verdict.Done, verdict.Duplicate}[min(first, 1)], "")
	}
	r.Expect(h, rig.Draft("0", wire(booking(nil))), verdict.Rejected, verdict.IDConflict)
}

func TestErasureFindsTheLettersOfEachType(t *testing.T) {
	r := newRig(t)
	h := handle(r.Bare(rig.Name, millguard.WithCodec(protocodec.Binary()), millguard.WithVerifier(r.Verifier),
		millguard.WithType("book", millguard.WithHandler(ignoring[*pb.BookRoom]), millguard.WithSubjectFields("/guest/email")),
		millguard.WithType("cancel", millguard.WithHandler(ignoring[*pb.CancelBooking]), millguard.WithSubjectFields("/room_id"))))
	named := func(name, payload string) *message.Message {
		msg := rig.Draft(fmt.Sprintf("%s %x", name, payload), payload)
		msg.Metadata["name"] = name
		return msg
	}
	r.Expect(h, r.Sign(named("cancel", wire(&pb.CancelBooking{RoomId: "12"}))), verdict.Done, "")
	r.Expect(h, r.Sign(named("book", wire(booking(func(b *pb.BookRoom) { b.Nights = 0 })))), verdict.Rejected, verdict.Schema)
	r.Expect(h, r.Sign(named("cancel", wire(booking(func(b *pb.BookRoom) { b.RoomId = email })))), verdict.Rejected, verdict.Schema)
	r.Expect(h, named("book", wire(booking(nil))), verdict.Rejected, verdict.Unsigned)
	r.Expect(h, r.Sign(named("other", wire(booking(nil)))), verdict.Rejected, verdict.UnknownType)
	client := rig.Must(deadletter.NewClient(r.Store))
	rig.Equal(t, "by subject", rig.Must(client.Erase(t.Context(), deadletter.Erasure{Subject: email})).Guards[0], deadletter.ErasedFrom{Guard: rig.Name, Letters: 3, Unparsed: 1})
	rig.Equal(t, "by text", rig.Must(client.Erase(t.Context(), deadletter.Erasure{Text: email})).Total(), 1)
}

func TestTheProbeAnswersItsFourQuestions(t *testing.T) {
	issuer := guardtest.NewIssuer(t, "web", "bookings", authz.WithScopes("rooms:book"))
	var booked atomic.Int64
	book := func(ctx context.Context, _ *pb.BookRoom) error {
		booked.Add(1)
		return ctx.Err()
	}
	guard := newRig(t).Bare(rig.Name, millguard.WithCodec(protocodec.Binary()), millguard.WithVerifier(issuer.Verifier("rooms:book")), millguard.WithHandler(book))
	experiment := guardtest.Experiment{
		Handler: guard.Middleware(guardtest.Consumer(guard.Handle)),
		Codec:   protocodec.Binary(),
		Type:    reflect.TypeFor[*pb.BookRoom](),
		Effects: func() int { return int(booked.Load()) },
		Issuer:  issuer,
		Good:    func(int) *message.Message { return message.NewMessage("", []byte(wire(booking(nil)))) },
		Allow:   []string{"/extras missing", "/extras/cot missing", "/extras with an unknown member"},
	}
	report := guardtest.Probe(t, experiment).String()
	for _, trial := range []string{"/price_cents larger", "/price_cents negative", "/guest with an unknown member", "/guest/email larger", "payload unreadable"} {
		rig.Equal(t, trial+" is tried", strings.Contains(report, trial), true)
	}

	experiment.Handler = guardtest.Consumer(func(msg *message.Message) error {
		if err := proto.Unmarshal(msg.Payload, new(pb.BookRoom)); err != nil {
			return err
		}
		return book(msg.Context(), nil)
	})
	unguarded := rig.Must(experiment.Run())
	for _, question := range []guardtest.Question{guardtest.Schema, guardtest.Authorization, guardtest.Idempotency, guardtest.Size} {
		rig.Equal(t, fmt.Sprint("with no guard: ", question), unguarded.Passed(question), false)
	}
}

func TestWhatAnAnyHoldsIsBoundedToo(t *testing.T) {
	packed := func(levels int, msg proto.Message) string {
		for range levels {
			msg = rig.Must(anypb.New(msg))
		}
		return wire(msg)
	}
	r := newRig(t)
	guard := r.Bare(rig.Name, millguard.WithCodec(protocodec.Binary(protocodec.WithMaxMembers(1))), millguard.WithVerifier(r.Verifier),
		millguard.WithSubjectFields("/type_url"), millguard.WithHandler(ignoring[*anypb.Any]))
	expectEach(r, handle(guard), map[string]string{
		packed(8, booking(nil)): "done", packed(9, booking(nil)): "out_of_bounds: the depth of nested Anys is 9",
		packed(1, booking(func(b *pb.BookRoom) { b.Extras["pet"] = 1 })):     "out_of_bounds: at /extras",
		wire(&anypb.Any{TypeUrl: "/other.Type", Value: []byte("text")}):      "done",
		wire(&anypb.Any{TypeUrl: "/bookings.BookRoom", Value: []byte{0xff}}): "malformed",
	})
	reader := rig.Must(protocodec.Binary().Reader(reflect.TypeFor[*anypb.Any]()))
	_, err := reader.JSON(rig.Draft("a", packed(9, booking(nil))))
	rig.Equal(t, "its JSON", verdict.ReasonOf(err), verdict.OutOfBounds)
}

func TestErasureFindsProtojsonWithAValueOfTheWrongKind(t *testing.T) {
	r := newRig(t)
	h := handle(r.Bare(rig.Name, millguard.WithCodec(protocodec.JSON()), millguard.WithSubjectFields("/guest/email"), millguard.WithHandler(ignoring[*pb.BookRoom])))
	r.Expect(h, rig.Draft("a", `{"guest":{"email":"`+email+`"},"nights":"two"}`), verdict.Rejected, verdict.Schema)
	receipt := rig.Must(rig.Must(deadletter.NewClient(r.Store)).Erase(t.Context(), deadletter.Erasure{Subject: email}))
	rig.Equal(t, "letters erased", receipt.Guards[0].Letters, 1)
}

func TestAPointerToAFieldThatNoMessageHasFailsNew(t *testing.T) {
	book, cancel := millguard.WithHandler(ignoring[*pb.BookRoom]), millguard.WithHandler(ignoring[*pb.CancelBooking])
	subject, room := millguard.WithSubjectFields, codec.Field("/room_id")
	for _, c := range []struct {
		opts []millguard.Option
		want string
	}{
		{[]millguard.Option{book, subject("/guest/email", "/*/email", "/extras/*", "/extras/cot"), millguard.WithID(room)}, ""},
		{[]millguard.Option{millguard.WithHandler(ignoring[*structpb.Struct]), subject("/any/thing")}, ""},
		{[]millguard.Option{millguard.WithType("book", book), millguard.WithType("cancel", cancel), subject("/guest/email")}, ""},
		{[]millguard.Option{millguard.WithType("book", book), millguard.WithType("cancel", cancel, subject("/guest/email"))}, `WithType("cancel"): a subject is at "/guest/email"`},
		{[]millguard.Option{book, subject("/guest/mail")}, `a subject is at "/guest/mail"`},
		{[]millguard.Option{book, subject("/extras/cot/size")}, "a subject is at"},
		{[]millguard.Option{book, millguard.WithID(room, codec.Field("/roomId"))}, `the ID is at "/roomId"`},
		{[]millguard.Option{book, millguard.WithIDField("/id")}, "the ID is at"},
		{[]millguard.Option{book, millguard.WithDate(codec.Field("/at"))}, "the date is at"},
		{[]millguard.Option{book, millguard.WithOrder(rig.Must(ordering.InSequence(ordering.ByFields("/room_id", "/seq"))))}, "the order's number is at"},
	} {
		_, err := millguard.New("book", append(c.opts, millguard.WithStore(rig.Must(memstore.New())), millguard.WithCodec(protocodec.Binary()))...)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
