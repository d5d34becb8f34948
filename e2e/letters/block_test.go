package letters_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/verdict"
)

var fullSize = flag.Bool("full-size", false, "revoke a key with 11,000 messages waiting on every store")

// obeyedWithin is what is promised, so these wait that long and no longer.
const obeyedWithin = 2 * time.Second

func (d *desk) block(b deadletter.Block) {
	b.Why = "stolen"
	rig.Must(d.client.Block(d.Context(), b))
	time.Sleep(obeyedWithin)
}

func (d *desk) unblock(b deadletter.Block) {
	b.Why = "found"
	d.check(d.client.Unblock(d.Context(), b))
	time.Sleep(obeyedWithin)
}

func (d *desk) keyID() string { return d.Key.Public().IDs()[0] }

func signedWith(key *authz.SigningKey, msg *message.Message) *message.Message {
	return rig.Must(rig.Must(authz.NewSigner(rig.Issuer, key, authz.WithScopes(rig.Scope))).Sign(rig.Topic, msg)).Copy()
}

// trust has the desk's guards trust its own key and more.
func (d *desk) trust(more ...string) {
	own := strings.TrimSuffix(strings.TrimSpace(string(rig.Must(d.Key.Public().JWKS()))), "]\n}")
	keys := rig.Must(authz.ParseKeys([]byte(strings.Join(append([]string{own}, more...), ",") + "]}")))
	d.Verifier = rig.Must(authz.NewVerifier(rig.Topic, authz.Trust(rig.Issuer, keys, rig.Scope)))
}

func secret(kid string, n int) string {
	return fmt.Sprintf(`{"kty":"oct","kid":%q,"k":"%043d"}`, kid, 4*n)
}

func TestAStolenKeyIsBlockedAndItsRightfulMessagesAreDrained(t *testing.T) {
	onEachStore(t, func(d *desk) {
		d.trust(secret("next", 1))
		next, theft := rig.Must(authz.ParseSigningKey([]byte(secret("next", 1)))), time.Now().Add(-time.Minute)
		guard := d.Guard(inSequence(ordering.AllowUnordered()), millguard.WithUntrustedQuota(1, 1<<20), millguard.WithMaxPayload(100))
		w, direct := d.serve(guard), guard.Middleware(d.handle)
		d.hold(w, d.numbered(10*time.Minute, "a", 2, rig.Order))
		done := d.Order("done")
		d.Expect(direct, done, verdict.Done, "")
		stolen := deadletter.Block{Issuer: rig.Issuer, KeyID: d.keyID()}
		rig.Equal(d.TB, "what is said beforehand", fmt.Sprint(rig.Must(d.client.PlanBlock(d.Context(), stolen))), "[{charge true 1 100000 }]")
		rig.Equal(d.TB, "of a misspelt one", fmt.Sprint(rig.Must(d.client.PlanBlock(d.Context(), deadletter.Block{KeyID: "x"}))), "[{charge false 0 100000 }]")
		d.block(stolen)

		d.Expect(direct, done, verdict.Duplicate, "")
		d.Expect(direct, d.aged(5*time.Minute, "ours", rig.Subject, rig.Order), verdict.Rejected, verdict.Blocked)
		d.Expect(direct, d.Order("theirs"), verdict.Rejected, verdict.Blocked)
		d.Expect(direct, d.aged(0, "large", rig.Subject, strings.Repeat(" ", 101)), verdict.Rejected, verdict.Blocked)
		forged := d.Order("forged")
		forged.Payload = []byte("{}")
		d.Expect(direct, forged, verdict.Rejected, verdict.Tampered)
		d.Expect(d.Bare("new", millguard.WithVerifier(d.Verifier)).Middleware(d.handle), d.Order("elsewhere"), verdict.Rejected, verdict.Blocked)
		first := rig.Draft("a1", rig.Order)
		d.check(authz.SetOrder(first, "a", 1))
		w.Send(signedWith(next, first))
		rig.Await(d.Rig, verdict.Blocked, 5) // The held one has had its turn.
		d.ranOnceEach(2)
		quotas := d.status().Quotas
		rig.Equal(d.TB, "letters by quota", fmt.Sprint(quotas.Blocked.Messages, quotas.Untrusted.Messages, quotas.Trusted.Messages), "3 1 1")

		rightful := deadletter.DrainConfig{Filter: deadletter.Filter{Guard: rig.Name, Reason: verdict.Blocked, KeyID: d.keyID(), DatedBefore: theft}}
		plan := d.plan(rightful)
		rig.Equal(d.TB, "the plan", fmt.Sprint(plan.Letters, plan.WillFail, plan.ToRelease), "2 2 0")
		stolen.AllowDrains, stolen.Why = true, "to drain at once"
		rig.Must(d.client.Block(d.Context(), stolen))
		d.drain(rightful, "done:2")
		d.Expect(direct, d.Order("theirs again"), verdict.Rejected, verdict.Blocked)
		d.expect(errors.Is(d.client.Unblock(d.Context(), deadletter.Block{Issuer: rig.Issuer, Why: "x"}), deadletter.ErrNotFound), "only the same block to end", nil)
		d.unblock(stolen)
		d.Expect(direct, d.Order("theirs"), verdict.Done, "")
		d.ranOnceEach(5)
	})
}

func TestABlockCoversEveryNameOfAKeyAndHasAQuota(t *testing.T) {
	onEachStore(t, func(d *desk) {
		d.trust(secret("one", 1), secret("alias", 1))
		alias := rig.Must(authz.ParseSigningKey([]byte(secret("alias", 1))))
		direct := d.Guard(millguard.WithBlockedQuota(2, 1<<20)).Middleware(d.handle)
		rig.Must(d.client.Block(d.Context(), deadletter.Block{KeyID: "one", Why: "stolen"}))
		var dropped []bool
		sent := map[string]*message.Message{}
		for _, id := range []string{"a", "a", "b", "c"} {
			msg := cmp.Or(sent[id], signedWith(alias, rig.Draft(id, rig.Order)))
			sent[id], msg.Metadata["hop"] = msg, fmt.Sprint(len(dropped)) // A copy is no new letter, however it is padded.
			dropped = append(dropped, d.Expect(direct, msg, verdict.Rejected, verdict.Blocked).Dropped)
		}
		d.Expect(direct, d.Order("other key"), verdict.Done, "")
		rig.Equal(d.TB, "dropped", fmt.Sprint(dropped, d.status().Dropped), "[false false false true] 1")
		observing := d.Bare("observing", millguard.WithVerifier(d.Verifier), millguard.InsecureObserve(verdict.CheckToken))
		d.Expect(observing.Middleware(d.handle), signedWith(alias, rig.Draft("e", rig.Order)), verdict.Done, "")
		d.expect(rig.Events(d.Rig, verdict.Blocked)[4].Observed, "a report", nil)
	})
}

func TestABlockStopsAMessageThatHasPassedItsTokenCheck(t *testing.T) {
	onEachStore(t, func(d *desk) {
		guard := d.Guard(millguard.WithPolicy(func(context.Context, authz.Originator, []byte) error {
			d.block(deadletter.Block{Issuer: rig.Issuer})
			return nil
		}))
		d.Expect(guard.Middleware(d.handle), d.Order("a"), verdict.Rejected, verdict.Blocked)
		l := d.Letters(verdict.Blocked)[0]
		rig.Equal(d.TB, "runs, attempts and whether it may have run", fmt.Sprint(d.runs(), l.Attempts, l.MayHaveRun), "0 0 false")
	})
}

// The manual's commands revoke a key of which more messages wait than the untrusted quota has room for.
func TestNoMessageOfARevokedKeyIsDropped(t *testing.T) {
	dir := t.TempDir()
	keys := func(line string) string {
		return (&desk{Rig: rig.New(t, nil)}).shell(fmt.Sprintf("cd %q && millguard keys %s", dir, line), nil).expect(0, "")
	}
	keys("generate checkout")
	file, old := filepath.Join(dir, "checkout.jwks.json"), rig.Must(authz.SigningKeyFromFile(filepath.Join(dir, "checkout.key")))
	keys("rotate checkout.jwks.json --out checkout-2.key")
	before := rig.Must(os.ReadFile(file))
	if said := keys("remove checkout.jwks.json --kid=" + old.Public().IDs()[0]); !strings.Contains(said, "become dead letters with the\nreason revoked_key") {
		t.Fatalf("the command said %q", said)
	}
	onEachStore(t, func(d *desk) {
		// The full size is slow, so it is for the store in memory, unless a flag asks for it on all.
		waiting, quota := 11_000, []millguard.Option{}
		if d.url != "" && !*fullSize {
			waiting, quota = 110, append(quota, millguard.WithUntrustedQuota(100, 64<<20))
		}
		verifier := func(data []byte) *authz.Verifier {
			return rig.Must(authz.NewVerifier(rig.Topic, authz.Trust(rig.Issuer, rig.Must(authz.ParseKeys(data)), rig.Scope)))
		}
		d.Key, d.Verifier = old, verifier(before)
		earlier := d.letterOf(d.Guard(), d.stale("earlier"))
		d.Verifier = verifier(rig.Must(os.ReadFile(file)))
		guard := d.Guard(append(quota, millguard.WithLogger(slog.New(slog.DiscardHandler)))...)
		var all sync.WaitGroup
		for first := range 4 {
			all.Go(func() {
				for i := first; i < waiting; i += 4 {
					rig.Must(rig.Once(d.Context(), guard.Middleware(d.handle), d.Order(fmt.Sprint("order-", i))))
				}
			})
		}
		all.Wait()
		forged := d.Order("forged")
		forged.Metadata[authz.TokenKey] = forged.Metadata[authz.TokenKey][:strings.LastIndex(forged.Metadata[authz.TokenKey], ".")+1] + strings.Repeat("A", 86)
		d.Expect(guard.Middleware(d.handle), forged, verdict.Rejected, verdict.BadToken)
		status := d.status()
		rig.Equal(d.TB, "letters, blocked ones, dropped and runs", fmt.Sprint(status.Letters, status.Quotas.Blocked.Messages, status.Dropped, d.runs()), fmt.Sprint(waiting+2, waiting, 0, 0))
		for l, err := range d.client.List(d.Context(), deadletter.Filter{Reason: verdict.RevokedKey}, "") {
			d.check(err)
			d.expect(l.KeyID == d.keyID() && l.Subject == rig.Subject && time.Since(l.IssuedAt) < time.Hour, "its key and its date", l)
			break
		}

		d.serve(guard)
		for _, g := range rig.Must(d.client.Plan(d.Context(), deadletter.DrainConfig{})) {
			d.expect(g.WillFail == g.Letters && g.ToRelease == g.Unverified, "a dry run that says they will fail", g)
		}
		d.expect(rig.Must(d.client.Find(d.Context(), "", earlier)).WillFail, "the same of one", nil)
		if d.url != "" {
			d.shell("millguard dlq drain --reason stale", nil).expect(0, "1 letter will fail")
			d.shell("millguard dlq list --reason revoked_key --limit 1", nil).expect(0, d.keyID())
		}
	})
}

func TestARevokedKeyVouchesForNobodyAndKeepsItsNamesTogether(t *testing.T) {
	onEachStore(t, func(d *desk) {
		keys := rig.Must(authz.ParseKeys(fmt.Appendf(nil, `{"keys":[%s],"mg_revoked":[%s,%s]}`, secret("alias", 1), secret("one", 1), secret("two", 2))))
		verifier := millguard.WithVerifier(rig.Must(authz.NewVerifier(rig.Topic, authz.Trust(rig.Issuer, keys, rig.Scope))))
		signed := func(kid string, n int) *message.Message {
			return signedWith(rig.Must(authz.ParseSigningKey([]byte(secret(kid, n)))), rig.Draft(kid, rig.Order))
		}
		rig.Must(d.client.Block(d.Context(), deadletter.Block{KeyID: "one", Why: "stolen"}))
		d.Expect(d.Bare("enforcing", verifier).Middleware(d.handle), signed("alias", 1), verdict.Rejected, verdict.Blocked)
		vouched := true
		d.Deliver(d.Bare("observing", verifier, millguard.InsecureObserve(verdict.CheckToken)).Middleware(func(msg *message.Message) ([]*message.Message, error) {
			_, vouched = authz.OriginatorFrom(msg.Context())
			return nil, nil
		}), signed("two", 2))
		rig.Equal(d.TB, "the handler has an originator", vouched, false)
	})
}
