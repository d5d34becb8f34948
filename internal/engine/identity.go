package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// request names the claim that the message has with this token, or with none.
func (x *Claims) request(d *Delivery, token *authz.Token) (backend.Request, error) {
	d = x.named(d)
	key, err := x.keyOf(d, token)
	if err != nil {
		return backend.Request{}, err
	}
	action, _ := x.action(d, token, x.ByValue)
	return backend.Request{Guard: x.Name, Key: key, Fingerprint: action.Fingerprint(), Lease: x.Lease, Retention: x.Retention}, nil
}

func (x *Claims) keyOf(d *Delivery, token *authz.Token) (backend.Key, error) {
	issuer, id := "", d.Message.UUID
	if token != nil {
		issuer, id = token.Originator().Issuer(), token.ID()
	}
	if len(x.ID) > 0 && (token == nil || x.SourcesSigned) {
		var parts []string
		for _, part := range x.ID {
			value, err := d.checkedWith(token).Find(part, verdict.MissingID)
			if err != nil {
				return backend.Key{}, err
			}
			if !value.IsID() {
				return backend.Key{}, &verdict.Rejection{Reason: verdict.MissingID, Detail: fmt.Sprintf("%s must be a string that is not empty, or an integer", part)}
			}
			parts = append(parts, value.Text)
		}
		id = lease.JoinID(parts)
	}
	if id == "" {
		return backend.Key{}, &verdict.Rejection{Reason: verdict.MissingID, Detail: "the message has no UUID"}
	}
	return lease.KeyOf(x.Name, issuer, id), nil
}

// Key returns the key of a verified message's action, from which its idempotency key and the IDs of its outputs are made.
func (d *Delivery) Key() backend.Key {
	if x := d.e.Claims; x != nil && x.SourcesSigned {
		if key, err := x.keyOf(d, d.Token); err == nil {
			return key
		}
	}
	return lease.KeyOf(d.e.Name, d.Token.Originator().Issuer(), d.Token.ID())
}

// action returns what the message's ID stands for, and the metadata that names its type. An envelope is no part of it.
func (x *Claims) action(d *Delivery, token *authz.Token, byValue bool) (action lease.Action, metadata map[string]string) {
	if action.Payload, metadata = d.Original.Payload, d.Original.Metadata; token != nil {
		metadata, action.Subject = token.Metadata(), token.Originator().Subject()
		action.OrderKey, action.OrderSeq, _ = token.Order()
	}
	if d.layout.Envelope != nil {
		if opened := d.readingWith(token).Opened(); opened != nil {
			action.Payload, metadata = opened.Payload, opened.Metadata
		}
	}
	if byValue {
		if canonical := d.readingWith(token).Canonical(); canonical != nil {
			action.Payload, action.ByValue = canonical, true
		}
	}
	if from := d.layout.Type; from != nil && from.Func != nil {
		action.Sourced = append(action.Sourced, d.readingWith(token).TypeName())
	}
	if o := x.Order; o != nil && o.Key != nil && (o.KeyField == nil || o.SeqField == nil) {
		if place, _ := o.PlaceOf(x.Name, token, func() *payload.Reading { return d.readingWith(token) }); place.Seq > 0 {
			action.Sourced = append(action.Sourced, string(place.Key[:]), strconv.FormatInt(place.Seq, 10))
		}
	}
	action.Type = lease.TypeOf(metadata, d.TypeKey)
	return action, metadata
}

// wasNamed reports whether another fingerprint is this message's all the same. A deploy can add or remove the guard's own
// choice of the entry that names the type, or comparing by value, or add a source, and each is part of a fingerprint.
func (x *Claims) wasNamed(d *Delivery, other backend.Fingerprint, token *authz.Token) bool {
	return other != backend.Fingerprint{} && slices.ContainsFunc([]bool{false, true}, func(byValue bool) bool {
		action, metadata := x.action(x.named(d), token, byValue)
		keys, forms := []string{wire.TypeKey, d.TypeKey}, []func(string) backend.Fingerprint{action.Retyped()}
		if len(action.Sourced) > 0 {
			action.Sourced = nil
			forms = append(forms, action.Retyped())
		}
		if d.TypeKey == "" || d.TypeKey == wire.TypeKey {
			keys = slices.AppendSeq(keys, maps.Keys(metadata))
		}
		return slices.ContainsFunc(keys, func(key string) bool {
			return slices.ContainsFunc(forms, func(retyped func(string) backend.Fingerprint) bool {
				return other == retyped(lease.TypeOf(metadata, key))
			})
		})
	})
}

// ask is lease.Take for the claim that the message has with this token. It changes req to the fingerprint that the
// record knows the message by.
func (c *claim) ask(ctx context.Context, req *backend.Request, token *authz.Token, onLost func()) (*lease.Lease, backend.Record, error) {
	if c.d.e.aliases && token == nil {
		if rec, free, err := c.followAlias(ctx, req); !free {
			return nil, rec, err
		}
	}
	held, rec, err := lease.Take(ctx, c.Store, *req, onLost)
	if err == nil && rec.Fingerprint != req.Fingerprint && c.wasNamed(c.d, rec.Fingerprint, token) {
		req.Fingerprint = rec.Fingerprint
		return lease.Take(ctx, c.Store, *req, onLost)
	}
	return held, rec, err
}
