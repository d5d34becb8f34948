package soak_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// conduct is what the handler does with a genuine order. Those that fail do so on their first attempt only.
type conduct string

const (
	plain       conduct = "plain"
	inSequence  conduct = "in sequence"
	withOutput  conduct = "with an output"
	slow        conduct = "outlasts a lease"
	failsBefore conduct = "fails before its effect"
	failsAfter  conduct = "fails after its effect"
	panicsAfter conduct = "panics after its effect"
	hangsAfter  conduct = "times out after its effect"
	saysLater   conduct = "says later"
	refused     conduct = "is refused by the handler"
	replayed    conduct = "is refused, mended and replayed"
)

// order is a payload. The handler goes by it alone, so that the ledger does not depend on what the guard says of it.
type order struct {
	ID      string  `json:"id"`
	Amount  int     `json:"amount"`
	Conduct conduct `json:"conduct,omitzero"`
	Key     string  `json:"key,omitzero"`
	Seq     int64   `json:"seq,omitzero"`
	// Forgery is the reason for which the guard must reject the message. Its ID is often that of a genuine order.
	Forgery verdict.Reason `json:"forgery,omitzero"`
}

var forgeries = []verdict.Reason{
	verdict.Unsigned, verdict.Tampered, verdict.BadToken, verdict.WrongAudience, verdict.Stale, verdict.Forbidden, verdict.Schema, verdict.Blocked,
}

// send is one message, on one of the two brokers.
type send struct {
	order
	bySQS bool
}

// traffic returns n sends. Copies, and the messages of one sequence, come close together and in any order.
func traffic(random *rand.Rand, n int) []send {
	var sends []send
	add := func(o order, copies int) {
		for range copies {
			sends = append(sends, send{o, random.IntN(2) == 0})
		}
	}
	rare := []conduct{slow, failsBefore, failsAfter, panicsAfter, hangsAfter, saysLater, refused, replayed}
	for i := 0; len(sends) < n; i++ {
		o, copies := order{ID: fmt.Sprint("order-", i), Amount: 1 + random.IntN(100), Conduct: plain}, 1
		if random.IntN(8) == 0 {
			copies += 1 + random.IntN(2)
		}
		switch roll := random.IntN(100); {
		case i%50 == 0:
			if o.Conduct = rare[i/50%len(rare)]; o.Conduct == slow {
				copies = 3
			} else if o.Conduct == replayed {
				o.ID = mendable + o.ID
			}
		case roll < 2 && n-len(sends) >= 5*copies:
			o.Conduct, o.Key = inSequence, o.ID
			for o.Seq = 1; o.Seq <= 5; o.Seq++ {
				o.ID = fmt.Sprint(o.Key, "/", o.Seq)
				add(o, copies)
			}
			continue
		case roll < 10:
			o.Conduct = withOutput
		case roll < 16:
			forgery := order{ID: o.ID, Amount: o.Amount, Forgery: forgeries[random.IntN(len(forgeries))]}
			if random.IntN(2) == 0 {
				forgery.ID = fmt.Sprint("forgery-", i)
			}
			add(forgery, 1)
		}
		add(o, copies)
	}
	sends = sends[:n]
	for near := range slices.Chunk(sends, 40) {
		random.Shuffle(len(near), func(i, j int) { near[i], near[j] = near[j], near[i] })
	}
	return sends
}

// keyOf returns a key that is the same in every process. All have one ID.
func keyOf(seed byte) *authz.SigningKey {
	return rig.Must(authz.SigningKeyFromCryptoSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)), "soak"))
}

var trustedKey, otherKey, stolenKey, amendersKey = keyOf(1), keyOf(2), keyOf(3), keyOf(4)

// robbedIssuer is trusted with stolenKey, and blocked.
const robbedIssuer, amender = "billing", "operator"

// message signs the order anew, as a producer that retries would, or forges it.
func (o order) message() *message.Message {
	issuer, key, topic, scope, age := rig.Issuer, trustedKey, rig.Topic, rig.Scope, time.Duration(0)
	draft := func(o order) *message.Message {
		return message.NewMessageWithContext(authz.OnBehalfOf(context.Background(), rig.Subject), o.ID, rig.Must(json.Marshal(o)))
	}
	signed := o
	switch o.Forgery {
	case verdict.Unsigned:
		return draft(o)
	case verdict.Tampered:
		signed.Forgery = ""
	case verdict.BadToken:
		key = otherKey
	case verdict.Blocked:
		issuer, key = robbedIssuer, stolenKey
	case verdict.WrongAudience:
		topic = "refunds"
	case verdict.Stale:
		age = 2 * window
	case verdict.Forbidden:
		scope = readScope
	case verdict.Schema:
		signed.Amount = 0
	}
	msg := draft(signed)
	if o.Key != "" {
		check(authz.SetOrder(msg, o.Key, o.Seq))
	}
	msg = rig.Must(rig.Must(authz.NewSigner(issuer, key, authz.WithScopes(scope), rig.Dated(-age))).Sign(topic, msg))
	if o.Forgery == verdict.Tampered {
		msg.Payload = draft(o).Payload
	}
	return msg
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
