package engine

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/verdict"
)

// alias returns the claim that a signed message would have had unsigned, while the token is only observed.
func (c *claim) alias() (backend.Request, bool) {
	if c.d.Token == nil || !c.d.e.aliases {
		return backend.Request{}, false
	}
	req, err := c.request(c.d, nil)
	req.Owner, req.Forgive = aliasOwner(c.req.Owner, c.req.Key), aliasOwner(c.req.Forgive, c.req.Key)
	req.FirstSeen, req.WillRun = c.req.FirstSeen, true
	return req, err == nil
}

// underAlias runs a signed message under its unsigned claim as well, so that a producer which starts to sign between
// two copies of a message, or stops, does not have it run twice.
func (c *claim) underAlias(req backend.Request, onLost func(), run func() ([]*message.Message, error)) ([]*message.Message, error) {
	d := c.d
	var held *lease.Lease
	rec, err := askStore(d, untilCancelled, func(ctx context.Context) (rec backend.Record, err error) {
		held, rec, err = c.ask(ctx, &req, nil, onLost)
		return rec, err
	})
	if err != nil {
		return nil, err
	}
	if held != nil {
		defer func() { _ = d.write(held, lastRecord(held, d.concluded == verdict.Done, c.admitted)) }() // Failing that, the lease runs out.
	}
	switch {
	case rec.Fingerprint != req.Fingerprint, held != nil && !rec.State.HasOutputs():
		// Anyone can send another payload under this ID unsigned, and that must not keep the signed one from running.
		return run()
	case decide.Succeeded(rec):
		if err := c.record(c.lease.In(backend.Done)); err != nil {
			return nil, err
		}
		return nil, d.Stop(duplicate)
	}
	stop := decide.Unclaimed(rec, req)
	if stop.Kind == decide.Duplicate { // The unsigned copy is a dead letter, and is for its release to run.
		if err := d.endLease(stop); err != nil {
			return nil, err
		}
	}
	return nil, d.Stop(stop)
}

// lastRecord ends a claim that counts no attempt. Outputs that another run left in it are still owed.
func lastRecord(l *lease.Lease, done, admitted bool) backend.Record {
	if done && !l.Record.State.HasOutputs() {
		return l.In(backend.Done)
	}
	return decide.ClaimAfter(l.Record, decide.Stop{Kind: decide.Block}, admitted)
}

// aliasOwner names a signed message as the owner of its unsigned claim. The name holds the key of its own claim, which
// an unsigned copy could not work out. Stored claims depend on its form.
func aliasOwner(owner string, own backend.Key) string {
	if owner == "" {
		return ""
	}
	return owner + "." + base64.RawURLEncoding.EncodeToString(own[:])
}

// signedKeyOf returns the key in an aliasOwner, or the zero key for any other owner.
func signedKeyOf(owner string) (key backend.Key) {
	_, encoded, _ := strings.Cut(owner, ".")
	if raw, err := base64.RawURLEncoding.DecodeString(encoded); err == nil && len(raw) == len(key) {
		key = backend.Key(raw)
	}
	return key
}

// followAlias reports whether an unsigned claim may be asked for, and otherwise returns the record that stands for it.
// One that a signed copy left open stands as that copy's own claim does. Only that one is written with the success, and
// in the handler's transaction, so a crash can leave the other behind.
func (c *claim) followAlias(ctx context.Context, req *backend.Request) (rec backend.Record, free bool, err error) {
	if rec, err = c.Store.Look(ctx, req.Key); err != nil {
		return rec, false, err
	}
	if rec.Fingerprint != req.Fingerprint && c.wasNamed(c.d, rec.Fingerprint, nil) {
		req.Fingerprint = rec.Fingerprint
	}
	key := signedKeyOf(rec.Owner)
	open := rec.State == backend.Running || rec.State == backend.Waiting // Outputs in it are the unsigned copy's to publish.
	if !open || key == (backend.Key{}) || key == signedKeyOf(req.Owner) || rec.Fingerprint != req.Fingerprint {
		return rec, true, nil
	}
	signed, err := c.Store.Look(ctx, key)
	switch {
	case err != nil:
	case decide.Succeeded(signed):
		rec.State, rec.Wait = backend.Done, 0
	case signed.State != backend.Running:
		free = true
	case signed.Wait > 0:
		rec.State, rec.Wait = backend.Running, signed.Wait
	default: // Its worker may only be stalled, and must not be able to commit.
		rec.State, signed.State = backend.Running, backend.Waiting
		free, err = c.Store.Write(ctx, backend.Write{Guard: req.Guard, Key: key, Record: signed, Retention: req.Retention})
	}
	return rec, free && err == nil, err
}
