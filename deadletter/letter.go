package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

// Letter describes a rejected message. It holds no payload value and no token; [Client.Content] has those.
type Letter struct {
	ID     string         `json:"id"`
	Guard  string         `json:"guard"`
	Topic  string         `json:"topic,omitzero"`
	Reason verdict.Reason `json:"reason"`
	Detail string         `json:"detail,omitzero"`
	// Fingerprint is the same for letters whose failures differ only in their data.
	Fingerprint string `json:"fingerprint"`
	// MessageID is the signed ID, or else whatever the sender put in the UUID, cut to 128 bytes.
	MessageID string `json:"message_id"`
	// Verified says that the token's signature was checked. Only then are Issuer, Subject and KeyID set.
	Verified bool   `json:"verified"`
	Issuer   string `json:"issuer,omitzero"`
	Subject  string `json:"subject,omitzero"`
	KeyID    string `json:"key_id,omitzero"`
	// Amender is set for an amendment that is on its way, or whose handler has failed.
	Amender string `json:"amender,omitzero"`
	// IssuedAt is the date that the message gives itself, if any.
	IssuedAt time.Time `json:"issued_at,omitzero"`
	Attempts int       `json:"attempts"`
	// MayHaveRun says that the handler started at least once, or that the letter was imported and nobody knows.
	MayHaveRun bool `json:"may_have_run"`
	// Outputs counts the messages that the handler returned and that could not be published.
	Outputs     int `json:"outputs,omitzero"`
	PayloadSize int `json:"payload_size"`
	// Trimmed counts the unsigned bytes that the message is kept without, since the untrusted quota had no room for them.
	Trimmed int `json:"trimmed,omitzero"`
	// RejectedAt is when the letter was stored.
	RejectedAt time.Time `json:"rejected_at"`
	ExpiresAt  time.Time `json:"expires_at"`
	// Replays counts the releases that a consumer took and that did not end the letter.
	Replays int `json:"replays,omitzero"`
	// Released says that it is in a release now.
	Released bool `json:"released,omitzero"`
}

// Content is the part of a letter that may hold personal data and tokens.
type Content struct {
	// Message is the message as it arrived. An amendment's has the amender's payload, and Original is the producer's.
	Message  *message.Message
	Original []byte
	Outputs  []*message.Message
	// Cause is the text of the handler's or the policy's error.
	Cause string
}

// Content returns what a letter holds, after recording the view, and why, in the history.
func (c *Client) Content(ctx context.Context, guard, id, why string) (Content, error) {
	if err := backend.CheckGuardName(guard); err != nil {
		return Content{}, ours(err)
	}
	body, found, err := c.open(ctx, guard, id)
	if err == nil && !found {
		err = fmt.Errorf("letter %q: %w", id, ErrNotFound)
	}
	if err == nil {
		err = c.store.Note(ctx, guard, c.note(letter.Note{Action: string(Viewed), Why: why}), []string{id})
	}
	if err != nil {
		return Content{}, ours(err)
	}
	detached := context.WithoutCancel(ctx)
	return Content{
		Message: body.Message.Restore(detached), Original: body.Amendment.Original, Outputs: letter.RestoreAll(detached, body.Outputs), Cause: body.Cause,
	}, nil
}

// unreadable is a letter or stored outputs that cannot be opened, where the store itself is fine.
type unreadable struct{ error }

func (u unreadable) Unwrap() error { return u.error }

func (c *Client) open(ctx context.Context, guard, id string) (letter.Body, bool, error) {
	stored, found, err := c.store.GetLetter(ctx, guard, id)
	if err != nil || !found {
		return letter.Body{}, false, err
	}
	body, err := letter.Unpack(c.keys, stored)
	if err != nil {
		return body, true, unreadable{fmt.Errorf("letter %s: %w", id, err)}
	}
	return body, true, nil
}

// entry is a letter with the rest of its head.
type entry struct {
	Letter
	head letter.Head
}

// place returns the letter's place in a sequence. The number is 0 if it has none.
func (e entry) place() (backend.Key, int64) {
	if len(e.head.OrderKey) != len(backend.Key{}) {
		return backend.Key{}, 0
	}
	return backend.Key(e.head.OrderKey), e.head.OrderSeq
}

// onlyAPlace reports whether the entry is no message, and keeps a place in the inbox for a released letter.
func (e entry) onlyAPlace() bool { return e.head.Inbox.Letter != "" }

// describe goes by the store's own fields where it can, so that a letter with a damaged head can still be listed,
// discarded and erased.
func describe(stored backend.Letter) entry {
	var head letter.Head
	if err := letter.Decode(stored.Head, &head); err != nil {
		head = letter.Head{Detail: "the letter cannot be read: " + err.Error(), Ran: true}
	}
	reason, fingerprint := splitGroup(stored.Group)
	e := entry{head: head, Letter: Letter{
		ID: stored.ID, Guard: stored.Guard, Topic: head.Topic, Reason: reason, Detail: head.Detail, Fingerprint: fingerprint,
		MessageID: head.MessageID, Verified: head.Issuer != "", Issuer: head.Issuer, Subject: head.Subject,
		IssuedAt: head.IssuedAt, Attempts: head.Attempts, MayHaveRun: head.Ran, Outputs: head.Outputs,
		PayloadSize: head.PayloadSize, Trimmed: head.Trimmed, RejectedAt: stored.Stored.UTC(), ExpiresAt: stored.Expires.UTC(),
		Replays: stored.Replays, Released: stored.Release != "", Amender: head.Amender,
	}}
	if e.Verified {
		e.KeyID = head.KeyID
	}
	return e
}

// signerOf returns the issuer and the key that a stored message's token names, verified or not. The head of one that the
// first release stored does not tell, and if its body cannot be opened either the key is "".
func (c *Client) signerOf(ctx context.Context, e entry) (issuer, keyID string, err error) {
	if e.head.KeyID != "" || e.Reason == verdict.Unsigned {
		return cmp.Or(e.Issuer, e.head.ClaimedIssuer), e.head.KeyID, nil
	}
	body, _, err := c.open(ctx, e.Guard, e.ID)
	if errors.As(err, new(unreadable)) {
		err = nil
	}
	issuer, keyID = body.Message.Signer()
	return cmp.Or(e.Issuer, issuer), keyID, err
}

func splitGroup(name string) (verdict.Reason, string) {
	reason, fingerprint, _ := strings.Cut(name, ":")
	return verdict.Reason(reason), fingerprint
}

func (l Letter) group() string { return string(l.Reason) + ":" + l.Fingerprint }
