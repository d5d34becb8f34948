package formats_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/codec/cecodec"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

// What a codec or an amendment adds is the same in every store, so one store's sample has it.
const (
	eventSample     = "testdata/cloudevent-v1.json"
	codedSample     = "testdata/sqlite-coded-v1.txt"
	amendmentSample = "testdata/export-amendment-v1.jsonl"
)

// event returns a signed CloudEvent in structured mode.
func (s *shop) event(id, data string) *message.Message {
	event := fmt.Sprintf(`"specversion":"1.0","source":"/shop","type":"placed","id":%q,"data":%s}`, id, data)
	signer := rig.Must(authz.NewSigner(rig.Issuer, s.Key, authz.WithScopes(rig.Scope), authz.WithClock(func() time.Time { return signedAt })))
	token := rig.Must(cecodec.Token(authz.OnBehalfOf(s.Context(), "user:1"), signer, rig.Topic, []byte("{"+event)))
	return message.NewMessage("any", fmt.Appendf(nil, `{%q:%q,%s`, cecodec.TokenAttribute, token, event))
}

func (s *shop) codedHandler(h message.NoPublishHandlerFunc) message.HandlerFunc {
	guard := s.Guard(millguard.WithClock(s.clock), millguard.WithCodec(cecodec.New(codec.JSON())), millguard.CompareByValue(), millguard.WithSubjectFields("/email"))
	return guard.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, h(msg) })
}

func missing(name string) bool {
	_, err := os.Stat(name)
	return *write && err != nil
}

func TestWriteCodedSamples(t *testing.T) {
	if !missing(eventSample) || !missing(codedSample) {
		t.Skip("only with -write-samples, and once")
	}
	site := sqlSite{t, sqlsite.New(t, sqlsite.SQLite)}
	s := newShop(t, site.store(), 0)
	h, paid := s.codedHandler(func(*message.Message) error { return nil }), s.event("paid", `{"amount":5,"email":"ann@example.com"}`)
	s.Expect(h, paid, verdict.Done, "")
	s.Expect(h, s.event("too-much", `{"amount":500,"email":"bob@example.com"}`), verdict.Rejected, verdict.Schema)
	s.check(os.WriteFile(eventSample, paid.Payload, 0o644))
	s.check(os.WriteFile(codedSample, fmt.Appendf(nil, "%s\n%s", time.Now().UTC().Format(header), site.dump()), 0o644))
}

func TestACloudEventSignedByVersion1Runs(t *testing.T) {
	s := newShop(t, rig.Must(memstore.New()), 0)
	var saw string
	s.Expect(s.codedHandler(func(msg *message.Message) error {
		who, _ := authz.OriginatorFrom(msg.Context())
		key, _ := idempotency.KeyFrom(msg.Context())
		saw = fmt.Sprint(who.Subject(), " ", key)
		return nil
	}), message.NewMessage("any", rig.Must(os.ReadFile(eventSample))), verdict.Done, "")
	rig.Equal(t, "the originator and the idempotency key", saw, "user:1 71bfe903-7a44-870a-ade8-ca7a1a4e43d5")
}

func TestTodaysGuardCarriesOnFromACodecOfVersion1(t *testing.T) {
	s := loadSample(t, sqlSite{t, sqlsite.New(t, sqlsite.SQLite)}, codedSample)
	found := rig.Must(s.operator.Erase(t.Context(), deadletter.Erasure{Subject: "bob@example.com", DryRun: true}))
	rig.Equal(t, "what is kept of the subject", fmt.Sprint(found.Guards), fmt.Sprint([]deadletter.ErasedFrom{{Guard: rig.Name, Letters: 1}}))
	h := s.codedHandler(func(*message.Message) error { return errors.New("it ran again") })
	s.Expect(h, message.NewMessage("any", rig.Must(os.ReadFile(eventSample))), verdict.Duplicate, "")
	s.Expect(h, s.event("paid", `{"email":"ann@example.com", "amount":5}`), verdict.Duplicate, "")
	s.Expect(h, s.event("paid", `{"amount":6,"email":"ann@example.com"}`), verdict.Rejected, verdict.IDConflict)
}

func TestWriteAmendmentSample(t *testing.T) {
	if !missing(amendmentSample) {
		t.Skip("only with -write-samples, and once")
	}
	s := loadSample(t, sqlSite{t, sqlsite.New(t, sqlsite.SQLite)}, onCallSample("testdata/sqlite-v1.txt"))
	var export bytes.Buffer
	rig.Must(s.operator.Export(t.Context(), &export, deadletter.Filter{IDs: []string{s.letters()["refused"].ID}}, "a sample"))
	s.check(os.WriteFile(amendmentSample, export.Bytes(), 0o644))
}

func TestAnAmendmentExportedByVersion1IsImportedAndRuns(t *testing.T) {
	s := newShop(t, rig.Must(memstore.New()), downtime)
	ran := make(chan string, 1)
	s.serveAmendable(func(msg *message.Message) error {
		ran <- string(msg.Payload) + millguard.AmenderFrom(msg.Context())
		return nil
	})
	s.awaitConsumer(t.Context())
	rig.Must(s.operator.Import(t.Context(), bytes.NewReader(rig.Must(os.ReadFile(amendmentSample))), deadletter.ImportConfig{Why: "a test"}))
	rig.Must(s.operator.Drain(t.Context(), deadletter.DrainConfig{Why: "a test", InsecureIncludeOld: true, IncludeReplayed: true}))
	rig.Equal(t, "runs", len(ran), 1)
	rig.Equal(t, "what ran", <-ran, `{"amount":6}ann`)
}

func (s *shop) awaitConsumer(ctx context.Context) {
	servers.Eventually(s.TB, "the worker has announced itself", func() bool {
		custody, err := s.operator.DataMap(ctx)
		return err == nil && len(custody) > 0 && s.status().Workers.Live > 0
	})
}
