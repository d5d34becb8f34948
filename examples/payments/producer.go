package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
)

type namedMessage struct {
	name    string
	message *message.Message
}

// orders returns the messages to send. A real producer would use signer.Publisher, and send only the first.
func orders(topic string, key *authz.SigningKey) ([]namedMessage, error) {
	attackersKey, err := authz.GenerateKey(authz.EdDSA)
	faults := []error{err}
	signAs := func(id string, key *authz.SigningKey, user string, age time.Duration, payload []byte) *message.Message {
		msg := message.NewMessageWithContext(authz.OnBehalfOf(context.Background(), user), id, payload)
		signer, err := authz.NewSigner("checkout", key, authz.WithScopes("orders:charge"),
			authz.WithClock(func() time.Time { return time.Now().Add(-age) }))
		if err == nil {
			var signed *message.Message
			if signed, err = signer.Sign(topic, msg); err == nil {
				return signed
			}
		}
		faults = append(faults, err)
		return msg
	}
	sign := func(key *authz.SigningKey, user string, age time.Duration, payload []byte) *message.Message {
		return signAs(watermill.NewUUID(), key, user, age, payload)
	}
	encode := func(o order) []byte {
		payload, err := json.Marshal(o)
		faults = append(faults, err)
		return payload
	}

	note := strings.Repeat("Leave it at the door. ", 50)
	payload := encode(order{"ann", 2500, note})
	good, tampered := sign(key, "ann", 0, payload), sign(key, "ann", 0, payload)
	tampered.Payload = bytes.Replace(payload, []byte("2500"), []byte("99900"), 1)
	return []namedMessage{
		{"failing order", sign(key, "cyd", 0, encode(order{"cyd", 2500, note}))},
		{"good order", good},
		// With the same token it could merge with the good order in the inbox, and have no outcome of its own to show.
		{"its duplicate", signAs(good.UUID, key, "ann", time.Second, payload)},
		{"forged", sign(attackersKey, "ann", 0, payload)},
		{"tampered", tampered},
		{"stale", sign(key, "ann", 3*time.Hour, payload)},
		{"unauthorised", sign(key, "bob", 0, payload)},
		{"malformed", sign(key, "ann", 0, payload[:20])},
		{"1000 times too large", sign(key, "ann", 0, encode(order{"ann", 2500, strings.Repeat(note, 1000)}))},
	}, errors.Join(faults...)
}
