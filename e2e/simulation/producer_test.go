package simulation_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/internal/wire"
)

const (
	issuer = "shop"
	// envelopeKey is the metadata entry by which the simulation knows a message wherever it turns up.
	envelopeKey = "envelope"
)

var people = []string{"ann", "bob", "cyd", "dee"}

type producer struct {
	signingKey int
	actions    []*action
	// genuine are the envelopes that are not forgeries.
	genuine  []*envelope
	messages map[*envelope]*message.Message
	// keys are the ordering keys, and lastSeq the last number of each.
	keys    []string
	lastSeq map[string]int64
}

func newProducer() producer {
	return producer{signingKey: 1, messages: map[*envelope]*message.Message{}, lastSeq: map[string]int64{}}
}

type payload struct {
	ID      string `json:"id"`
	Version int    `json:"version"`
	Person  string `json:"person"`
	Date    string `json:"date"`
	Amount  int    `json:"amount"`
	Key     string `json:"key,omitzero"`
	Seq     int64  `json:"seq,omitzero"`
	Amended bool   `json:"amended,omitzero"`
}

func jwk(key int) string {
	secret := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%032d", key))
	return fmt.Sprintf(`{"kty":"oct","alg":"HS256","kid":"key-%d","k":%q}`, key, secret)
}

func verifierOf(keys []int) *authz.Verifier {
	var jwks []string
	for _, key := range keys {
		jwks = append(jwks, jwk(key))
	}
	set := rig.Must(authz.ParseKeys([]byte(`{"keys":[` + strings.Join(jwks, ",") + `]}`)))
	return rig.Must(authz.NewVerifier(topic, authz.Trust(issuer, set)))
}

func (w *world) newAction(d dice) *action {
	p := &w.producer
	a := &action{
		id: fmt.Sprint("m", len(p.actions)+1), version: 1, person: oneOf(d, people...), kind: oneOf(d, kinds...),
		date: time.Now(), invalid: d.percent(4), script: drawScript(d),
	}
	if w.deployed.outputs {
		a.outputs = d.IntN(3)
	}
	if w.deployed.order != unordered && d.percent(80) {
		if len(p.keys) == 0 || d.percent(25) {
			p.keys = append(p.keys, fmt.Sprint("k", len(p.keys)+1))
		}
		a.key = recent(d, p.keys)
		p.lastSeq[a.key] += oneOf[int64](d, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2)
		a.seq = p.lastSeq[a.key]
	}
	p.actions = append(p.actions, a)
	return a
}

// revise returns another action with a's ID and place.
func (w *world) revise(d dice, a *action) *action {
	revised := *a
	revised.version, revised.date, revised.invalid, revised.script = len(w.envelopes)+2, time.Now(), false, drawScript(d)
	return &revised
}

// seal signs an action now, unless change says otherwise.
func (w *world) seal(a *action, change func(*envelope)) *envelope {
	e := &envelope{action: a, number: len(w.envelopes), issued: time.Now(), signingKey: w.producer.signingKey}
	if change != nil {
		change(e)
	}
	body := payload{a.id, a.version, a.person, a.date.Format(time.RFC3339), 1, a.key, a.seq, false}
	if a.invalid {
		body.Amount = 0
	}
	msg := message.NewMessageWithContext(authz.OnBehalfOf(context.Background(), a.person), a.id, rig.Must(json.Marshal(body)))
	msg.Metadata = message.Metadata{envelopeKey: strconv.Itoa(e.number), "name": a.kind, "kind": a.kind, "address": "1 Elm St\n"}
	if w.deployed.signed {
		msg = sign(e, msg)
	} else {
		e.issued, e.due = a.date, time.Time{}
	}
	w.envelopes, w.producer.messages[e] = append(w.envelopes, e), msg
	if e.signingKey != 0 {
		w.producer.genuine = append(w.producer.genuine, e)
	}
	return e
}

func sign(e *envelope, msg *message.Message) *message.Message {
	if e.key != "" {
		must(authz.SetOrder(msg, e.key, e.seq))
	}
	if !e.due.IsZero() && e.number%2 == 0 {
		must(authz.SetNotBefore(msg, e.due))
	} else if !e.due.IsZero() {
		delay.Message(msg, delay.Until(e.due))
	}
	key := rig.Must(authz.ParseSigningKey([]byte(jwk(e.signingKey))))
	signer := rig.Must(authz.NewSigner(issuer, key, authz.WithClock(func() time.Time { return e.issued })))
	return rig.Must(signer.Sign(topic, msg))
}

func must(err error) { rig.Must(0, err) }

// envelopeOf returns the envelope that a message is a copy of.
func (w *world) envelopeOf(msg *message.Message) *envelope {
	return w.envelopes[rig.Must(strconv.Atoi(msg.Metadata[envelopeKey]))]
}

// drawLag returns how long a message takes to reach the broker, by which messages overtake each other.
func drawLag(d dice) time.Duration {
	if d.percent(70) {
		return 0
	}
	return d.around(5*time.Millisecond, time.Second, 30*time.Second, 10*time.Minute, 2*time.Hour)
}

func (w *world) sendNew(d dice) { w.send(w.seal(w.newAction(d), nil), drawLag(d), false) }

func (w *world) sendBurst(d dice) {
	for range 2 + d.IntN(4) {
		w.send(w.seal(w.newAction(d), nil), d.around(10*time.Millisecond), false)
	}
}

// sendTwins sends two copies that reach the workers together.
func (w *world) sendTwins(d dice) {
	e := w.seal(w.newAction(d), nil)
	w.send(e, 0, false)
	w.send(e, d.around(0, 3*time.Millisecond, time.Second), false)
}

// sendUnsigned sends a copy from a producer that does not sign yet.
func (w *world) sendUnsigned(d dice) {
	e := w.seal(w.earlier(d).action, func(e *envelope) { e.signingKey = 0 })
	delete(w.producer.messages[e].Metadata, authz.TokenKey)
	w.send(e, drawLag(d), false)
}

// sendThroughHop signs an action again, and sends it through a hop that rewrites metadata, and may add too much.
func (w *world) sendThroughHop(d dice) {
	e := w.seal(w.earlier(d).action, func(e *envelope) { e.padded = d.percent(40) })
	msg := w.producer.messages[e]
	msg.Metadata["address"], msg.Metadata["Millguard-Token"] = "1 Elm St", msg.Metadata[authz.TokenKey]
	delete(msg.Metadata, authz.TokenKey)
	delay.Message(msg, delay.For(d.around(time.Hour, day)))
	for i := 0; e.padded && i < 64; i++ {
		msg.Metadata[fmt.Sprint("hop", i)] = ""
	}
	w.send(e, drawLag(d), false)
}

// sendCancelled sends a message whose every delivery has a context that is already cancelled.
func (w *world) sendCancelled(d dice) { w.send(w.seal(w.newAction(d), nil), 0, true) }

// earlier returns a genuine envelope: often one that is or was in the store, and else one that may not have reached the
// broker yet.
func (w *world) earlier(d dice) *envelope {
	if len(w.producer.genuine) == 0 {
		w.sendNew(d)
	}
	e, stays := recent(d, w.producer.genuine), w.stays
	if d.percent(50) {
		stays = slices.DeleteFunc(slices.Clone(stays), func(s *stay) bool { return !s.held || s.left.happened() })
	}
	if len(stays) > 0 && d.percent(50) {
		if stored := recent(d, stays).envelope; stored.signingKey != 0 {
			return stored
		}
	}
	return e
}

func (w *world) sendCopy(d dice) {
	e := w.earlier(d)
	for range 1 + d.IntN(2) {
		w.send(e, drawLag(d), false)
	}
}

// sendPadded sends a genuine message with so much unsigned metadata that few such fit beside the held messages.
func (w *world) sendPadded(d dice) {
	e := w.seal(w.newAction(d), nil)
	w.producer.messages[e].Metadata["padding"] = strings.Repeat("p", 60_000)
	w.send(e, drawLag(d), false)
}

func (w *world) sendResigned(d dice) { w.send(w.seal(w.earlier(d).action, nil), drawLag(d), false) }

func (w *world) sendCorrected(d dice) {
	w.send(w.seal(w.revise(d, w.earlier(d).action), nil), drawLag(d), false)
}

func (w *world) sendOddlyDated(d dice) {
	a, offset := w.newAction(d), d.around(20*time.Second, 10*time.Minute, 3*time.Hour, 2*day, 30*day)
	a.date = a.date.Add(oneOf(d, offset, -offset))
	if !w.deployed.signed && d.percent(30) {
		a.date = rig.Must(time.Parse(time.RFC3339, oneOf(d, "9999-12-31T23:59:59-05:00", "0000-01-01T00:00:00+05:00", "0001-01-01T00:00:00Z")))
	}
	e := w.seal(a, func(e *envelope) {
		if d.percent(50) {
			e.issued = a.date
		} else {
			e.due = time.Now().Add(offset)
		}
	})
	w.send(e, 0, false)
	if !e.due.IsZero() && offset < calmFor/2 {
		w.send(e, offset, false)
	}
}

// sendForgery sends other content under a genuine message's ID.
func (w *world) sendForgery(d dice) {
	genuine := w.earlier(d)
	e := w.seal(w.revise(d, genuine.action), func(e *envelope) { e.signingKey = 0 })
	switch metadata := w.producer.messages[e].Metadata; d.IntN(3) {
	case 0:
		delete(metadata, authz.TokenKey)
	case 1:
		metadata[authz.TokenKey] = wire.Token(w.producer.messages[genuine].Metadata)
	}
	w.send(e, 0, false)
}
