package letter

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/bounds"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/wire"
)

// Claimed is what a message's token says, unverified. It is good enough to find a letter by, and to warn of one, and
// never decides that anything may run.
type Claimed struct {
	Issuer   string            `json:"iss"`
	Subject  string            `json:"sub"`
	ID       string            `json:"jti"`
	IssuedAt float64           `json:"iat"`
	Metadata map[string]string `json:"meta"`
	Order    struct {
		Key string `json:"key"`
		Seq int64  `json:"seq"`
	} `json:"ord"`
}

func (m Message) entry(key string) ([]byte, bool) {
	for _, entry := range m.Metadata {
		if string(entry[0]) == key {
			return entry[1], true
		}
	}
	return nil, false
}

// token returns the message's token. One that was imported, or kept by an earlier release, may have it under a hop's name.
func (m Message) token() []byte {
	token, found := m.entry(wire.TokenKey)
	for _, entry := range m.Metadata {
		if !found && wire.SameName(string(entry[0]), wire.TokenKey) {
			return entry[1]
		}
	}
	return token
}

func (m Message) unreadable() bool {
	_, marked := m.entry(wire.UnreadableKey)
	return marked
}

// TokenText returns the decoded claims of the message's token, or nil.
func (m Message) TokenText() []byte {
	_, rest, _ := strings.Cut(string(m.token()), ".")
	claims, _, _ := strings.Cut(rest, ".")
	text, _ := base64.RawURLEncoding.DecodeString(claims) // What comes before a fault is still worth having.
	return text
}

// Signer returns the issuer and the key that the message's token names, cut short. They are not verified.
func (m Message) Signer() (issuer, keyID string) {
	encoded, _, _ := strings.Cut(string(m.token()), ".")
	text, _ := base64.RawURLEncoding.DecodeString(encoded[:min(len(encoded), bounds.Token)])
	var header struct {
		KeyID string `json:"kid"`
	}
	_ = json.Unmarshal(text, &header) // One that cannot be read names none.
	return Clip(m.Claimed().Issuer), Clip(header.KeyID)
}

// Claimed returns as much of the token as can be read.
func (m Message) Claimed() Claimed {
	var claimed Claimed
	if text := m.TokenText(); len(text) <= bounds.Payload {
		_ = json.Unmarshal(text, &claimed) // It fills in what it can.
	}
	return claimed
}

func (c Claimed) issuedAt() time.Time {
	if c.IssuedAt < 1 || c.IssuedAt > wire.LastSecond {
		return time.Time{}
	}
	return time.Unix(int64(c.IssuedAt), 0).UTC()
}

// claim returns the key and the fingerprint that the message's claim would have.
func (c Claimed) claim(guard, typeKey string, msg Message) (key, action []byte) {
	if c.ID == "" {
		c.ID, c.Metadata = string(msg.UUID), map[string]string{}
		for _, entry := range msg.Metadata {
			c.Metadata[string(entry[0])] = string(entry[1])
		}
	}
	kind := lease.TypeOf(c.Metadata, typeKey)
	k := lease.KeyOf(guard, c.Issuer, c.ID)
	f := lease.Action{Payload: msg.Payload, Subject: c.Subject, Type: kind, OrderKey: c.Order.Key, OrderSeq: c.Order.Seq}.Fingerprint()
	return k[:], f[:]
}
