package millguard_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

func handle(g *millguard.Guard) message.HandlerFunc {
	return g.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, g.Handle(msg) })
}

func ignoring[T any](context.Context, T) error { return nil }

func TestATypedHandlerGetsEachTypeOfItsTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var got []string
		g := r.Guard(
			millguard.WithType("Charge", millguard.WithHandler(func(ctx context.Context, o *order) error {
				got = append(got, fmt.Sprint("charge ", o.Amount, " ", millguard.MetadataFrom(ctx)))
				return nil
			})),
			millguard.WithType("Refund"),
			millguard.WithHandler(func(_ context.Context, o map[string]int) error {
				got = append(got, fmt.Sprint("other ", o))
				return verdict.Reject(nil)
			}),
		)
		named := func(name, payload string) *message.Message {
			msg := rig.Draft(name+payload, payload)
			msg.Metadata["name"] = name
			msg = r.Sign(msg)
			msg.Metadata["added"] = "on the way"
			return msg
		}
		r.Expect(handle(g), named("Charge", rig.Order), verdict.Done, "")
		r.Expect(handle(g), named("Refund", rig.Order), verdict.Rejected, verdict.HandlerRejected)
		r.Expect(handle(g), named("Refund", `{"note":"x"}`), verdict.Rejected, verdict.Schema)
		rig.Equal(t, "calls", strings.Join(got, "; "), "charge 5 map[name:Charge]; other map[amount:5]")

		rig.Equal(t, "it runs with no guard", g.Handle(named("Charge", rig.Order)) == nil, false)
		other := r.Bare("other", millguard.WithMaxAttempts(1))
		r.Expect(other.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, g.Handle(msg) }),
			named("Charge", rig.Order), verdict.Rejected, verdict.AttemptsExhausted)
		rig.Equal(t, "calls", len(got), 2)
	})
}

type codecFunc func(reflect.Type) (codec.Reader, error)

func (f codecFunc) Reader(typ reflect.Type) (codec.Reader, error) { return f(typ) }

func ungob(msg *message.Message, into any) error {
	return gob.NewDecoder(bytes.NewReader(msg.Payload)).Decode(into)
}

func TestATypeThatSuitsNeitherSchemaNorCodecIsAnErrorAtStart(t *testing.T) {
	type camel struct {
		Amount int `json:"Amount"`
	}
	r := rig.New(t, nil)
	orders, gobs := millguard.WithSchema(rig.Must(schema.Compile([]byte(rig.OrderSchema)))), millguard.WithCodec(codec.Unmarshal(ungob))
	policy := millguard.WithPolicy(authz.PolicyFor(func(context.Context, authz.Originator, camel) error { return nil }))
	for want, opts := range map[string][]millguard.Option{
		"allows no value that fits a Go slice":                       {orders, millguard.WithHandler(ignoring[[]order])},
		`WithType("a"): WithHandler: schema: a millguard_test.camel`: {orders, millguard.WithType("a", millguard.WithHandler(ignoring[camel]))},
		"WithHandler is needed for each type":                        {millguard.WithType("a", millguard.WithHandler(ignoring[order])), millguard.WithType("b")},
		"WithHandler is given twice":                                 {millguard.WithHandler(ignoring[order]), millguard.WithHandler(ignoring[order])},
		"needs the payload's Go type":                                {gobs},
		"both millguard_test.order and millguard_test.camel":         {gobs, millguard.WithHandler(ignoring[order]), millguard.WithVerifier(r.Verifier), policy},
		"cannot read before it knows the type":                       {gobs, millguard.WithTypeField("/t"), millguard.WithType("a", millguard.WithPayloadType[order]())},
		"WithCodec is given twice":                                   {gobs, gobs},
		"WithCodec: the argument is nil":                             {millguard.WithCodec(nil)},
		"would leave gaps in a sequence": {gobs, millguard.IgnoreUnknownTypes(), millguard.WithType("a", millguard.WithPayloadType[order]()),
			millguard.WithOrder(rig.Must(ordering.InSequence(ordering.ByFields("/key", "/amount"))))},
		"needs Decode, JSON and a Go type": {millguard.WithCodec(codecFunc(func(reflect.Type) (codec.Reader, error) {
			return codec.Reader{Validate: func(reflect.Value) error { return nil }}, nil
		}))},
	} {
		if _, err := millguard.New("g", append(opts, millguard.InsecureDiscardRejected())...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAMarshalersOwnTypeServesTheSchemaThePolicyTheHandlerAndErasure(t *testing.T) {
	type payment struct {
		Amount int      `json:"amount"`
		Payers []string `json:"payers"`
	}
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		var got payment
		h := handle(r.Guard(millguard.WithCodec(codec.Unmarshal(ungob)), millguard.WithSubjectFields("/payers"),
			millguard.WithPolicy(authz.PolicyFor(func(_ context.Context, _ authz.Originator, p payment) error {
				if p.Payers[0] = "changed"; p.Amount == 13 {
					return authz.Deny("")
				}
				return nil
			})),
			millguard.WithHandler(func(_ context.Context, p payment) error {
				got = p
				return nil
			})))
		paying := func(amount int) *message.Message {
			var payload bytes.Buffer
			rig.Equal(t, "encoding", gob.NewEncoder(&payload).Encode(payment{amount, []string{"ann"}}), nil)
			return r.Sign(rig.Draft(fmt.Sprint(amount), payload.String()))
		}
		r.Expect(h, paying(5), verdict.Done, "")
		rig.Equal(t, "the handler's value", fmt.Sprint(got), "{5 [ann]}")
		r.Expect(h, paying(13), verdict.Rejected, verdict.Forbidden)
		r.Expect(h, paying(900), verdict.Rejected, verdict.Schema)
		r.Expect(h, r.Order("json"), verdict.Rejected, verdict.Malformed)
		receipt := rig.Must(rig.Must(deadletter.NewClient(r.Store)).Erase(t.Context(), deadletter.Erasure{Subject: "ann"}))
		rig.Equal(t, "the erasure", receipt.Guards[0], deadletter.ErasedFrom{Guard: rig.Name, Letters: 2, Unparsed: 1})
	})
}

func TestACodecThatFailsMakesOneLetterWithNoValueInItsDetail(t *testing.T) {
	for name, c := range map[string]struct {
		fail func() error
		want verdict.Reason
	}{
		"an error":    {func() error { return errors.New("bad " + secret) }, verdict.Malformed},
		"a panic":     {func() error { panic(secret) }, verdict.Malformed},
		"a rejection": {func() error { return &verdict.Rejection{Reason: verdict.OutOfBounds, Err: errors.New(secret)} }, verdict.OutOfBounds},
	} {
		inBubble(t, func(t *testing.T, r *rig.Rig) {
			failing := codecFunc(func(reflect.Type) (codec.Reader, error) {
				return codec.Reader{JSON: func(*message.Message) ([]byte, error) { return nil, c.fail() }}, nil
			})
			r.Expect(r.Bare(rig.Name, millguard.WithCodec(failing)).Middleware(new(rig.Handler).Handle), rig.Draft("1", "x"), verdict.Rejected, c.want)
			rig.Equal(t, name+" is in the letter", strings.Contains(r.Content(r.Letters(c.want)[0]).Cause, secret), true)
			rig.Equal(t, name+" is in the log", strings.Contains(r.Log(), secret), false)
		})
	}
}

func TestACodecThatSaysLaterMakesNoLetter(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig) {
		calls := 0
		waiting := codec.Unmarshal(func(_ *message.Message, into any) error {
			if calls++; calls < 3 {
				return verdict.Later(0, errors.New("the registry is down"))
			}
			into.(*order).Amount = 5
			return nil
		})
		r.Expect(handle(r.Guard(millguard.WithCodec(waiting), millguard.WithHandler(ignoring[order]))), r.Order("1"), verdict.Done, "")
		r.Letters()
	})
}

func TestAPolicyNeverSeesAnEmptyValueInSilence(t *testing.T) {
	type booking struct {
		Room string `json:"room_id,omitempty"`
	}
	inBubble(t, func(t *testing.T, r *rig.Rig) {
		h := r.Bare(rig.Name, millguard.WithVerifier(r.Verifier),
			millguard.WithPolicy(authz.PolicyFor(func(context.Context, authz.Originator, booking) error { return nil }))).Middleware(new(rig.Handler).Handle)
		warnings := func() int { return strings.Count(r.Log(), "none of the members") }
		for _, name := range []string{"roomId", "room-id", "_room_id"} {
			r.Expect(h, r.Sign(rig.Draft(name, `{"`+name+`":"penthouse"}`)), verdict.Rejected, verdict.Ambiguous)
		}
		for _, payload := range []string{`{"roomId":"penthouse","room_id":"12"}`, `{"room_id":"","a":1}`, `{}`} {
			r.Expect(h, r.Sign(rig.Draft(payload, payload)), verdict.Done, "")
		}
		rig.Equal(t, "warnings", warnings(), 0)
		for _, id := range []string{"1", "2"} {
			r.Expect(h, r.Sign(rig.Draft(id, `{"specversion":"1.0","data":{"room_id":"penthouse"}}`)), verdict.Done, "")
		}
		rig.Equal(t, "warnings", warnings(), 1)
	})
}

func TestATypesHandlerReplacesTheGuardsAndMayTakeNoPayload(t *testing.T) {
	inBubble(t, func(_ *testing.T, r *rig.Rig) {
		h := handle(r.Bare(rig.Name, millguard.WithHandler(ignoring[order]), millguard.WithType("charge"),
			millguard.WithType("note", millguard.WithHandler(ignoring[string])), millguard.WithType("deleted", millguard.WithHandler(ignoring[struct{}]))))
		r.Expect(h, entry(rig.Draft("a", `"text"`), "name", "note"), verdict.Done, "")
		r.Expect(h, entry(rig.Draft("b", ""), "name", "deleted"), verdict.Done, "")
		r.Expect(h, entry(rig.Draft("c", `"text"`), "name", "charge"), verdict.Rejected, verdict.Schema)
	})
}
