package formats_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/internal/roster"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

func onCallSample(name string) string { return strings.Replace(name, "-v1", "-oncall-v1", 1) }

func (s *shop) serveAmendable(h message.NoPublishHandlerFunc) *rig.Worker {
	guard := s.Guard(millguard.WithClock(s.clock), millguard.WithEncryption(s.keys), millguard.WithAmender("ann", s.Key.Public()))
	return s.Serve(func(w *rig.Worker) { guard.AddConsumerHandler(w.Router, rig.Topic, w.PubSub, h) })
}

func TestWriteOnCallSamples(t *testing.T) {
	if !*write {
		t.Skip("only with -write-samples")
	}
	for name, open := range stores {
		if _, err := os.Stat(onCallSample(name)); err == nil {
			continue
		}
		site := open(t)
		s := newShop(t, site.store(), 0)
		refuse := func(*message.Message) error { return verdict.Reject(errors.New("the bank is down")) }
		w := s.serveAmendable(refuse)
		s.send(w, "refused", "rejected handler_rejected")
		rig.Must(s.operator.Drain(t.Context(), deadletter.DrainConfig{Why: "a try", InsecureIncludeOld: true}))
		rig.Must(s.operator.Amend(t.Context(), deadletter.Amendment{
			Letter: s.letters()["refused"].ID, Payload: []byte(`{"amount":6}`), Signer: rig.Must(authz.NewSigner("ann", s.Key)), Why: "a slip", InsecureMayHaveRun: true,
		}))
		w.Stop()
		rig.Must(s.operator.Block(t.Context(), deadletter.Block{Issuer: rig.Issuer, AllowDrains: true, Why: "stolen"}))
		w = s.serveAmendable(refuse)
		s.send(w, "paid", "rejected blocked")
		w.Stop()
		s.check(os.WriteFile(onCallSample(name), fmt.Appendf(nil, "%s\n%s", time.Now().UTC().Format(header), site.dump()), 0o644))
	}
}

func TestTodaysGuardCarriesOnFromABlockAndAnAmendmentOfVersion1(t *testing.T) {
	for name, open := range stores {
		t.Run(strings.TrimPrefix(onCallSample(name), "testdata/"), func(t *testing.T) {
			t.Parallel()
			s := loadSample(t, open(t), onCallSample(name))
			store := rig.Must(backend.Of(s.Store))
			block, drain, worker := rig.Must(s.operator.Blocks(t.Context()))[0], rig.Must(s.operator.Drains(t.Context()))[0], rig.Must(s.operator.Workers(t.Context(), ""))[0].Workers[0]
			var rejected int64
			for bucket, counts := range rig.Must(roster.ReadCounts(t.Context(), store, rig.Name)) {
				if bucket.Scale == roster.Day {
					rejected += counts[verdict.Rejected]
				}
			}
			rig.Equal(t, "the records", fmt.Sprintln(block.Issuer, block.AllowDrains, block.Why, drain.Why, drain.Fates, drain.Over, worker.Stopped,
				worker.Settings["amenders"], len(worker.Keys[rig.Issuer]), rejected, s.status().Quotas.Blocked.Messages, s.letters()["refused"].Amender),
				"checkout true stolen a try map[rejected:1] true true ann 1 4 1 ann\n")
			s.check(s.operator.Unblock(t.Context(), block))
			ran := make(chan string, 2)
			s.serveAmendable(func(msg *message.Message) error {
				ran <- string(msg.Payload) + millguard.AmenderFrom(msg.Context())
				return nil
			})
			rig.Must(s.operator.Drain(t.Context(), deadletter.DrainConfig{Why: "a test", InsecureIncludeOld: true, IncludeReplayed: true, MaxPending: 1}))
			rig.Equal(t, "runs", len(ran), 2)
			rig.Equal(t, "what ran", <-ran+" "+<-ran, `{"amount":6}ann {"amount":5,"email":"paid@example.com"}`)
		})
	}
}

func TestARevokedKeyInAKeyFileOfVersion1IsKnown(t *testing.T) {
	s := newShop(t, rig.Must(memstore.New()), 0)
	verifier := rig.Must(authz.NewVerifier(rig.Topic, authz.Trust(rig.Issuer, rig.Must(authz.KeysFromFile("testdata/revoked-v1.jwks.json")))))
	_, err := verifier.Authenticate(t.Context(), s.message("paid"))
	rig.Equal(t, "the reason", verdict.ReasonOf(err), verdict.RevokedKey)
}
