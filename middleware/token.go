package middleware

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/inherit"
	"github.com/millguard/millguard/internal/intent"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// TokenConfig configures [Token].
type TokenConfig struct {
	// Verifier is required.
	Verifier *authz.Verifier
	// InsecureUnsignedKeys are metadata keys that reach the handler without being signed, beside the tracing and
	// correlation keys. Whoever can publish can set them.
	InsecureUnsignedKeys []string
}

// Token rejects a message unless a trusted issuer signed this payload for this topic. It does not look at the token's
// dates or its scopes: [Freshness] and [Authorize] do. Inside a [Settle] with a store it also obeys that store's blocks.
//
// What comes after it finds the originator with [authz.OriginatorFrom]. The message's UUID is then the signed ID, and
// its metadata the signed entries and the allowed unsigned ones. The name of any other key is logged once.
func Token(cfg TokenConfig) (message.HandlerMiddleware, error) {
	if cfg.Verifier == nil || len(cfg.Verifier.Grants()) == 0 {
		return nil, invalid("Token", errors.New("the Verifier is nil, or was not made by authz.NewVerifier"))
	}
	if slices.Contains(cfg.InsecureUnsignedKeys, authz.TokenKey) {
		return nil, invalid("Token", errors.New("InsecureUnsignedKeys must not name the token's own key"))
	}
	t := &tokenStage{verifier: cfg.Verifier, unsigned: append(wire.UnsignedKeys(), cfg.InsecureUnsignedKeys...), dropped: map[string]bool{}}
	return engine.Step(t.handle).Middleware, nil
}

// maxDroppedNames bounds what a sender can make the stage log and remember.
const maxDroppedNames = 100

type tokenStage struct {
	verifier *authz.Verifier
	unsigned []string

	mu      sync.Mutex
	dropped map[string]bool
}

func (t *tokenStage) handle(d *engine.Delivery, next message.HandlerFunc) ([]*message.Message, error) {
	msg, signed := d.Message, d.Message
	if arrived := d.Original.Metadata[authz.TokenKey]; arrived != "" && msg.Metadata[authz.TokenKey] == "" { // An outer stage took it off.
		signed = msg.Copy()
		signed.Metadata[authz.TokenKey] = arrived
	}
	token, err := d.Authenticate(t.verifier, signed)
	if d.Unopened != nil {
		token, err = nil, d.Refuse(decide.Untrusted, d.Unopened)
	}
	if err = d.Judge(verdict.CheckToken, err); err != nil {
		return nil, err
	}
	if token == nil {
		return d.Call(msg.Context(), next)
	}
	d.Token = token

	// A Retry middleware outside this stage passes the same copy in again.
	defer func(uuid string, metadata message.Metadata) { msg.UUID, msg.Metadata = uuid, metadata }(msg.UUID, msg.Metadata)
	if trusted := t.trusted(d); !d.Mode(verdict.CheckToken).Enforced {
		msg.Metadata = maps.Clone(msg.Metadata)
		maps.Copy(msg.Metadata, trusted)
		delete(msg.Metadata, authz.TokenKey)
	} else {
		msg.UUID, msg.Metadata = token.ID(), trusted
	}

	d.Input = inherit.Of(msg)
	ctx := token.Context(d.Input.Context(msg.Context()))
	if d.Guard() != "" {
		key := d.Key()
		ctx = intent.Begin(lease.WithKey(ctx, key), key[:])
	}
	return d.Call(ctx, next)
}

// trusted returns the metadata that the handler may see.
func (t *tokenStage) trusted(d *engine.Delivery) message.Metadata {
	metadata := d.Token.Metadata()
	if metadata == nil {
		metadata = map[string]string{}
	}
	for key, value := range d.Message.Metadata {
		if _, signed := metadata[key]; signed || wire.SameName(key, authz.TokenKey) {
			continue
		}
		switch i := slices.IndexFunc(t.unsigned, func(name string) bool { return wire.SameName(key, name) }); {
		case slices.Contains(t.unsigned, key):
			metadata[key] = value
		case i >= 0: // A hop has renamed it. A signed entry of the right name comes first, and then an unsigned one.
			name := t.unsigned[i]
			if _, taken := metadata[name]; !taken {
				arrived, _ := wire.Find(d.Message.Metadata, name)
				metadata[name] = d.Message.Metadata[arrived]
			}
		case t.firstDrop(letter.Clip(key)):
			d.Logger().WarnContext(d.Transport, "millguard: an unsigned metadata key is hidden from the handler while the token is enforced",
				"guard", d.Guard(), "key", letter.Clip(key))
		}
	}
	return metadata
}

func (t *tokenStage) firstDrop(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dropped[key] || len(t.dropped) == maxDroppedNames {
		return false
	}
	t.dropped[key] = true
	return true
}
