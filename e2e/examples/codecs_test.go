package examples_test

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/guardtest"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/redisstore"
)

func TestTheExamplesOfCodecsNeedOnlyGo(t *testing.T) {
	for example, want := range map[string]string{
		"bookings": "booked 12 for 2 nights\nrejected: forbidden: the policy refused the action\n" +
			"rejected: schema: at /nights: breaks the protovalidate rule \"int32.gte_lte\"\n",
		"cloudevents": "charged 2500 for the event 1\nduplicate \nrejected schema\nrejected tampered\n",
	} {
		cmd := exec.CommandContext(t.Context(), "go", "run", "./examples/"+example)
		cmd.Dir, cmd.Stderr = root, t.Output()
		rig.Equal(t, example, string(rig.Must(cmd.Output())), want)
	}
}

type Order struct {
	Amount int `json:"amount"`
}

func TestTheManualsTypedHandlerTakesTwelveLinesAndPassesTheProbe(t *testing.T) {
	issuer := guardtest.NewIssuer(t, "checkout", "orders", authz.WithScopes("orders:charge"))
	ctx, redisClient, publicKey := t.Context(), servers.AnyRedis(t).Client(), rig.Must(issuer.Keys().JWKS())
	orderSchema := []byte(`{"type":"object","required":["amount"],"additionalProperties":false,"properties":{"amount":{"type":"integer","minimum":1,"maximum":100}}}`)
	var charged atomic.Int64
	done := make(chan struct{}, 1000)
	chargeCard := func(ctx context.Context, _ Order) error {
		charged.Add(1)
		done <- struct{}{}
		return ctx.Err()
	}
	var handler message.HandlerFunc
	rig.New(t, nil).Serve(func(w *rig.Worker) {
		router, sub := w.Router, w.PubSub

		order, err := schema.Compile(orderSchema)
		check(err)
		keys, err := authz.ParseKeys(publicKey)
		check(err)
		verifier, err := authz.NewVerifier("orders", authz.Trust("checkout", keys, "orders:charge"))
		check(err)
		store, err := redisstore.New(ctx, redisClient)
		check(err)
		guard, err := millguard.New("charge-card", millguard.Irreversible(),
			millguard.WithSchema(order),
			millguard.WithVerifier(verifier),
			millguard.WithPolicy(authz.RequireScope("orders:charge")),
			millguard.WithStore(store),
			millguard.WithHandler(chargeCard), // func(ctx context.Context, order Order) error
		)
		check(err)
		guard.AddConsumerHandler(router, "orders", sub, guard.Handle)

		handler = guard.Middleware(guardtest.Consumer(guard.Handle))
	}).Send(issuer.Message(rig.Order))
	<-done
	guardtest.Probe(t, guardtest.Experiment{
		Handler: handler, Issuer: issuer, Effects: func() int { return int(charged.Load()) },
		Good: func(int) *message.Message { return message.NewMessage("", []byte(rig.Order)) },
	})
	block := regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(rig.Must(os.ReadFile(root + "/docs/codecs.md")))[1]
	rig.Equal(t, "the manual's lines", len(linesOf(string(block))), 12)
}
