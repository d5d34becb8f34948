package cecodec_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/codec/cecodec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/guardtest"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

type order struct {
	Amount int `json:"amount"`
}

type shop struct {
	*rig.Rig
	// seen has what the handler got last.
	seen     order
	metadata message.Metadata
}

func newShop(t *testing.T) *shop { return &shop{Rig: rig.New(t, rig.Must(memstore.New()))} }

func (s *shop) handler(opts ...millguard.Option) message.HandlerFunc {
	g := s.Bare(rig.Name, append(opts, millguard.WithCodec(cecodec.New(codec.JSON())), millguard.WithType("placed",
		millguard.WithSchema(rig.Must(schema.Compile([]byte(rig.OrderSchema)))),
		millguard.WithHandler(func(ctx context.Context, o order) error {
			s.seen, s.metadata = o, millguard.MetadataFrom(ctx)
			return nil
		})))...)
	return g.Middleware(guardtest.Consumer(g.Handle))
}

func structured(attributes, data string) *message.Message {
	return rig.Draft("uuid", `{"specversion":"1.0","source":"/shop","type":"placed",`+attributes+`,"data":`+data+`}`)
}

func binary(prefix, id, data string) *message.Message {
	msg := rig.Draft("uuid", data)
	for name, value := range map[string]string{"specversion": "1.0", "source": "/shop", "type": "placed", "id": id} {
		msg.Metadata[prefix+name] = value
	}
	return msg
}

func TestAnEventIsOneActionInEveryModeAndItsSchemaIsForItsData(t *testing.T) {
	s := newShop(t)
	h := s.handler()
	s.Expect(h, structured(`"id":"1","subject":"a","retries":2,"dataschema":null`, rig.Order), verdict.Done, "")
	rig.Equal(t, "what the handler saw", fmt.Sprint(s.seen, s.metadata), "{5} map[ce-id:1 ce-retries:2 ce-source:/shop ce-specversion:1.0 ce-subject:a ce-type:placed]")
	for _, prefix := range []string{"ce-", "Ce-", "ce_", "cloudEvents_", "cloudEvents:"} {
		s.Expect(h, binary(prefix, "1", rig.Order), verdict.Duplicate, "")
	}
	s.Expect(h, structured(`"id":"1","data_base64":"eyJhbW91bnQiOjV9"`, "null"), verdict.Duplicate, "")
	s.Expect(h, structured(`"id":"1","datacontenttype":"text/plain"`, `"{\"amount\":5}"`), verdict.Duplicate, "")
	s.Expect(h, binary("ce-", "1", `{"amount":6}`), verdict.Rejected, verdict.IDConflict)
	elsewhere := binary("ce-", "1", rig.Order)
	elsewhere.Metadata["ce-source"] = "/other"
	s.Expect(h, elsewhere, verdict.Done, "")
	s.Expect(h, structured(`"id":"2"`, `{"amount":999999}`), verdict.Rejected, verdict.Schema)

	copied := binary("ce_", "3", string(structured(`"id":"1"`, rig.Order).Payload))
	copied.Metadata["Content-Type"] = "application/cloudevents+json; charset=UTF-8"
	s.Expect(h, copied, verdict.Duplicate, "")
}

func TestWhatIsNoClearEventIsOneLetterThatNamesTheCause(t *testing.T) {
	s := newShop(t)
	h, twice, old := s.handler(), binary("ce-", "1", rig.Order), binary("ce-", "1", rig.Order)
	twice.Metadata["ce_id"], old.Metadata["ce-specversion"] = "2", "0.3"
	for msg, want := range map[*message.Message]string{
		rig.Draft("a", rig.Order): "malformed: the CloudEvent has no specversion", rig.Draft("b", "ann@"): "malformed: the CloudEvent is not one JSON object",
		structured(`"id":""`, rig.Order): "malformed: the CloudEvent has no id", old: "malformed: the CloudEvent is not of version 1.0",
		structured(`"id":"1","ann@":{}`, rig.Order):        "malformed: the CloudEvent has an attribute that is an object",
		structured(`"id":"1","data_base64":"?"`, "null"):   "malformed: the CloudEvent has data_base64 that is not",
		structured(`"id":"1","data":{}`, rig.Order):        "ambiguous",
		structured(`"id":"1","Data":{}`, rig.Order):        "ambiguous",
		structured(`"id":"1","ID":"2"`, rig.Order):         "ambiguous",
		structured(`"id":"1","data_base64":""`, rig.Order): "ambiguous", twice: "ambiguous",
	} {
		got := s.Deliver(h, msg)
		if text := fmt.Sprint(got.Reason, ": ", got.Detail); got.Outcome != verdict.Rejected || !strings.HasPrefix(text, want) {
			t.Errorf("%s: got %s %s, want %s", msg.Payload, got.Outcome, text, want)
		}
	}
	rig.Equal(t, "the log has a value", strings.Contains(s.Log(), "ann@"), false)
}

func TestTheDateIsTheEventsAndAnAttributeCanBeItsOrder(t *testing.T) {
	s := newShop(t)
	at := func(id string, ago time.Duration) *message.Message {
		return structured(fmt.Sprintf(`"id":%q,"subject":"a","sequence":%q,"time":%q`, id, id, time.Now().Add(-ago).Format(time.RFC3339)), rig.Order)
	}
	s.Expect(s.handler(), at("9", 2*time.Hour), verdict.Done, "")
	latest := rig.Must(ordering.LatestWins(ordering.By(codec.Metadata("ce-subject"), codec.Metadata("ce-sequence"))))
	h := s.handler(millguard.WithFreshness(time.Hour), millguard.WithOrder(latest))
	s.Expect(h, at("3", 2*time.Hour), verdict.Rejected, verdict.Stale)
	s.Expect(h, structured(`"id":"4"`, rig.Order), verdict.Rejected, verdict.Schema)
	s.Expect(h, at("2", 0), verdict.Done, "")
	s.Expect(h, at("1", 0), verdict.Ignored, verdict.Superseded)
}

func TestASignedMessagesEventIsReadFromWhatWasSigned(t *testing.T) {
	s := newShop(t)
	h := s.handler(millguard.WithVerifier(s.Verifier))
	signed := s.Sign(structured(`"id":"1"`, rig.Order))
	for key, value := range binary("ce-", "2", "").Metadata {
		signed.Metadata[key] = value
	}
	s.Expect(h, signed, verdict.Done, "")
	rig.Equal(t, "what the handler saw", fmt.Sprint(s.seen, s.metadata["ce-id"]), "{5}1")
	s.Expect(h, s.Sign(binary("ce_", "1", rig.Order)), verdict.Duplicate, "")
}

func TestATokenInAnAttributeCoversTheDataAndTheAttributes(t *testing.T) {
	s := newShop(t)
	h, signer := s.handler(millguard.WithVerifier(s.Verifier)), rig.Must(authz.NewSigner(rig.Issuer, s.Key, authz.WithScopes(rig.Scope), authz.SignAsSelf()))
	sent := event.New()
	sent.SetID("1")
	sent.SetSource("/shop")
	sent.SetType("placed")
	sent.SetExtension("tenant", "acme")
	sent.SetExtension("traceparent", "first")
	rig.Equal(t, "SetData", sent.SetData(event.ApplicationJSON, order{5}), nil)
	sent.SetExtension(cecodec.TokenAttribute, rig.Must(cecodec.Token(t.Context(), signer, rig.Topic, rig.Must(json.Marshal(sent)))))
	rig.Equal(t, "the SDK's verdict", sent.Validate(), nil)
	changed := func(change func(*event.Event)) *message.Message {
		other := sent.Clone()
		change(&other)
		return rig.Draft("uuid", string(rig.Must(json.Marshal(other))))
	}
	s.Expect(h, changed(func(e *event.Event) {
		e.SetExtension("admin", true)
		e.SetExtension("traceparent", "next")
		e.SetExtension("tenant", nil)
	}), verdict.Done, "")
	rig.Equal(t, "what the handler saw", fmt.Sprint(s.seen, s.metadata),
		"{5} map[ce-datacontenttype:application/json ce-id:1 ce-source:/shop ce-specversion:1.0 ce-tenant:acme ce-type:placed traceparent:next]")
	for _, change := range []func(*event.Event){
		func(e *event.Event) { e.SetID("2") }, func(e *event.Event) { e.SetType("other") },
		func(e *event.Event) { e.SetExtension("tenant", "other") }, func(e *event.Event) { e.DataEncoded = []byte(`{"amount":6}`) },
	} {
		s.Expect(h, changed(change), verdict.Rejected, verdict.Tampered)
	}
	s.Expect(h, changed(func(e *event.Event) { e.SetExtension(cecodec.TokenAttribute, nil) }), verdict.Rejected, verdict.Unsigned)
	if _, err := cecodec.Token(t.Context(), signer, rig.Topic, rig.Must(json.Marshal(sent))); err == nil {
		t.Error("an event with a token was signed again")
	}
}

func TestAPolicyOnBytesGetsTheDataInEitherMode(t *testing.T) {
	s := newShop(t)
	h := s.handler(millguard.WithVerifier(s.Verifier), millguard.WithPolicy(func(_ context.Context, _ authz.Originator, data []byte) error {
		rig.Equal(t, "the policy's bytes", string(data), rig.Order)
		return authz.Deny("")
	}))
	s.Expect(h, s.Sign(binary("ce-", "1", rig.Order)), verdict.Rejected, verdict.Forbidden)
	s.Expect(h, s.Sign(structured(`"id":"2"`, rig.Order)), verdict.Rejected, verdict.Forbidden)
}

func TestObservingTheTokenLeavesAnEventsWindowEnforced(t *testing.T) {
	s := newShop(t)
	h := s.handler(millguard.WithFreshness(time.Hour), millguard.WithVerifier(s.Verifier), millguard.InsecureObserve(verdict.CheckToken))
	s.Expect(h, structured(`"id":"1","time":"2001-01-01T00:00:00Z"`, rig.Order), verdict.Rejected, verdict.Stale)
}

func TestAttributesAddedOnTheWayHideNoLetterFromErasure(t *testing.T) {
	s := newShop(t)
	msg := s.Sign(structured(`"id":"1"`, `{"amount":900,"payer":"ann"}`))
	maps.Copy(msg.Metadata, binary("ce-", "1", "").Metadata)
	s.Expect(s.handler(millguard.WithVerifier(s.Verifier), millguard.WithSubjectFields("/payer")), msg, verdict.Rejected, verdict.Schema)
	receipt := rig.Must(rig.Must(deadletter.NewClient(s.Store)).Erase(t.Context(), deadletter.Erasure{Subject: "ann"}))
	rig.Equal(t, "the erasure", receipt.Guards[0], deadletter.ErasedFrom{Guard: rig.Name, Letters: 1})
}

type unready struct{ codec.Envelope }

func (unready) Open(*message.Message) (*message.Message, error) { return nil, verdict.Later(0, nil) }

func TestAnEnvelopeThatCannotBeOpenedYetIsNotTakenForUnsigned(t *testing.T) {
	s := newShop(t)
	h := s.Guard(millguard.WithCodec(unready{cecodec.New(codec.JSON()).(codec.Envelope)})).Middleware(new(rig.Handler).Handle)
	_, _ = rig.Once(t.Context(), h, structured(`"id":"1"`, rig.Order))
	rig.Equal(t, "the outcome", s.Last().Outcome, verdict.Retry)
	s.Letters()
}
