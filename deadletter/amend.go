package deadletter

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/digest"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

var (
	// ErrNotAmendable says that a letter cannot be amended as things stand, and that nothing was changed.
	ErrNotAmendable = errors.New("the letter cannot be amended")
	// ErrMayHaveRun says that it can be only with InsecureMayHaveRun.
	ErrMayHaveRun = errors.New("the letter may have run already")
)

// Amendment is a corrected payload for a letter.
type Amendment struct {
	// Guard and Letter are as for [Client.Find].
	Guard, Letter string
	Payload       []byte
	// Signer has the name and the key that the guard's WithAmender trusts.
	Signer *authz.Signer
	// Why goes into the history, and is required.
	Why string
	// InsecureMayHaveRun allows a letter whose handler has started, or that is too old for the store to tell. Its effect may
	// have happened, and a service that has seen its idempotency key may answer as it did then.
	InsecureMayHaveRun bool
	// Patience is as in a [DrainConfig].
	Patience time.Duration
	// DryRun only finds out whether the letter can be amended, and needs no Payload, Signer or Why.
	DryRun bool
}

// Amend replays a letter with a corrected payload, and waits for what its consumer does. The amendment has the original's
// claim, idempotency key, originator, metadata and place in order, so only one of the two can ever be done. It passes every
// check that a released letter does.
//
// The letter goes if the amendment is done. If the handler fails the amendment takes its place, under the ID that the
// Replay gives. If a check refuses it or no consumer takes it, the letter stays as it was. After [Unknown] both are there.
//
// A letter that is unverified, blocked, done or running gives [ErrNotAmendable], as does a guard that is stopped.
func (c *Client) Amend(ctx context.Context, a Amendment) (Replay, error) {
	cfg := DrainConfig{Patience: a.Patience, Why: a.Why, InsecureIncludeOld: a.InsecureMayHaveRun}
	err := cfg.setDefaults()
	if !a.DryRun {
		if err = errors.Join(err, needWhy(a.Why)); a.Signer == nil {
			err = errors.Join(err, errors.New("the amendment has no Signer"))
		}
	}
	var e entry
	if err == nil {
		e, err = c.find(ctx, a.Guard, a.Letter)
	}
	if err == nil {
		err = c.checkAmendable(ctx, e, cfg)
	}
	if err != nil || a.DryRun {
		return Replay{Guard: e.Guard, Letter: e.ID}, ours(err)
	}
	replay, err := c.amend(ctx, e, a, cfg)
	return replay, ours(err)
}

func (c *Client) checkAmendable(ctx context.Context, e entry, cfg DrainConfig) error {
	facts, err := c.knowledgeOf(ctx, e.Guard)
	if err != nil {
		return err
	}
	a, errAssess := c.assess(ctx, e, facts, cfg)
	issuer, keyID, errSigner := c.signerOf(ctx, e)
	stopped, err := c.whyStopped(ctx, e.Guard)
	refuse := func(why string) error { return fmt.Errorf("%w: %s", ErrNotAmendable, why) }
	switch err = errors.Join(errAssess, errSigner, err); {
	case err != nil:
		return err
	case !e.Verified:
		return refuse("its signature has not been verified, so nobody vouches for its originator")
	case e.Reason == verdict.Blocked || e.Reason == verdict.RevokedKey || a.willFail || facts.blocks.Bar(issuer, []string{keyID}, false):
		return refuse("its signer is, or was, blocked or revoked")
	case a.done || decide.Succeeded(a.claim):
		return refuse("a message with its ID is done")
	case e.Released || underway(a.claim):
		return refuse("a message with its ID is running, or is about to")
	case a.refused:
		return refuse(e.Guard + " is irreversible and has no replay check")
	case stopped != "":
		return refuse(e.Guard + " " + stopped)
	case cfg.InsecureIncludeOld:
		return nil
	case e.MayHaveRun || a.claim.Ran:
		return fmt.Errorf("%w: its handler has started", ErrMayHaveRun)
	case a.tooOld:
		return fmt.Errorf("%w: it is too old for the store to tell", ErrMayHaveRun)
	}
	return nil
}

// amend stores the amendment as a letter of its own, so that it is encrypted and can be erased, and drains that.
func (c *Client) amend(ctx context.Context, e entry, a Amendment, cfg DrainConfig) (Replay, error) {
	replay := Replay{Guard: e.Guard, Letter: e.ID}
	d := c.newDrain(cfg)
	id, err := c.putAmendment(ctx, e, a, d.report.Reference)
	if err != nil {
		return replay, err
	}
	d.cfg.Progress = func(ended Replay) { replay, replay.Letter = ended, e.ID }
	if err = d.finish(ctx, d.offer(ctx, candidate{guard: e.Guard, id: id})); err != nil {
		d.giveUp(ctx)
	} else if replay.Fate == "" {
		err = fmt.Errorf("%w: it was not released, since the guard has stopped or someone else got to it first", ErrNotAmendable)
	}
	gone := id
	switch {
	case replay.Fate == Unknown:
		return replay, err
	case replay.Fate == Done || replay.Fate == Duplicate || replay.Fate == Ignored:
		gone = e.ID
	case replay.tried:
		gone, replay.Letter = e.ID, id
	case replay.Reason == verdict.Tampered:
		replay.Detail = "a worker with a millguard that knows no amendment took it; stop that worker, or upgrade it"
	}
	if ctx = context.WithoutCancel(ctx); gone == id {
		refusal := letter.Note{Action: string(NotAmended), Why: string(cmp.Or(replay.Reason, verdict.Reason(replay.Fate))), Reference: d.report.Reference}
		err = errors.Join(err, c.store.Note(ctx, e.Guard, c.note(refusal), []string{e.ID}))
	}
	if _, failed := c.store.RemoveLetters(ctx, e.Guard, []string{gone}, false, nil); failed != nil {
		err = errors.Join(err, fmt.Errorf("letter %s is left over, and can be discarded: %w", gone, failed))
	}
	return replay, err
}

// putAmendment returns the ID of the new letter. That follows from the original's, so a letter has one amendment at a time.
func (c *Client) putAmendment(ctx context.Context, e entry, a Amendment, reference string) (string, error) {
	custody, err := c.custodyOf(ctx, e.Guard)
	if err != nil {
		return "", err
	}
	body, found, err := c.open(ctx, e.Guard, e.ID)
	if err != nil {
		return "", err
	} else if !found {
		return "", fmt.Errorf("letter %s: %w", e.ID, ErrNotFound)
	}
	original := body.Original()
	signed, err := a.Signer.Sign(letter.AmendAudience(e.Guard),
		message.NewMessageWithContext(authz.OnBehalfOf(context.Background(), c.whoami()), original.AmendID(), a.Payload))
	if err != nil {
		return "", err
	}
	body = letter.Body{Message: original, Amendment: letter.Amendment{Original: original.Payload, Token: signed.Metadata[authz.TokenKey]}}
	body.Message.Payload = a.Payload
	head, entry := e.head, note{Note: letter.Note{Action: string(Amended), Why: a.Why, Reference: reference}}
	entry.Issuer, entry.KeyID = letter.Capture(signed).Signer()
	head.Amender, head.Detail = entry.Issuer, "an amendment that has not been tried"
	sum := digest.Of("millguard amendment of 1", e.Guard, e.ID)
	packed, err := custody.Pack(hex.EncodeToString(sum[:16]), head, body)
	if err == nil { // This is for one that was cut short.
		_, err = c.store.RemoveLetters(ctx, e.Guard, []string{packed.ID}, false, nil)
	}
	if err != nil {
		return "", err
	}
	busy := fmt.Errorf("%w: another amendment of it is on its way", ErrNotAmendable)
	if _, taken, err := c.store.GetLetter(ctx, e.Guard, packed.ID); err != nil {
		return "", err
	} else if taken {
		return "", busy
	}
	if err = c.store.Note(ctx, e.Guard, c.encode(entry), []string{e.ID}); err == nil {
		_, err = c.store.PutLetter(ctx, packed, max(time.Until(e.ExpiresAt), min(custody.LetterRetention, time.Hour)), nil)
	}
	if err != nil {
		return "", err
	}
	stored, _, err := c.store.GetLetter(ctx, e.Guard, packed.ID)
	if err == nil && !bytes.Equal(stored.Body, packed.Body) {
		err = busy
	}
	return packed.ID, err
}
