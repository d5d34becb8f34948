// Package letter is the stored form of dead letters and of a handler's outputs: JSON objects that state their version.
package letter

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/millguard/millguard/verdict"
)

const version = 1

// Versioned is embedded in everything that is stored.
type Versioned struct {
	Version int `json:"v"`
}

func (v *Versioned) versioned() *Versioned { return v }

type record interface{ versioned() *Versioned }

// Head is what a listing shows of a letter. It holds no payload value and no token.
type Head struct {
	Versioned
	Topic  string         `json:"topic,omitzero"`
	Reason verdict.Reason `json:"reason"`
	Detail string         `json:"detail,omitzero"`
	// MessageID is the ID that the guard logged.
	MessageID string `json:"message_id,omitzero"`
	// Issuer and Subject come from a verified token.
	Issuer  string `json:"issuer,omitzero"`
	Subject string `json:"subject,omitzero"`
	// KeyID is the token's, and ClaimedIssuer is whom a token that was not verified names.
	KeyID         string `json:"key_id,omitzero"`
	ClaimedIssuer string `json:"claimed_issuer,omitzero"`
	// Amender is set for an amendment.
	Amender string `json:"amender,omitzero"`
	// IssuedAt is the date that the message gives itself.
	IssuedAt time.Time `json:"issued_at,omitzero"`
	Attempts int       `json:"attempts,omitzero"`
	// Ran says that the handler may have started.
	Ran bool `json:"ran,omitzero"`
	// Claim and Action are the key and the fingerprint of the message's claim.
	Claim  []byte `json:"claim,omitzero"`
	Action []byte `json:"action,omitzero"`
	// OrderKey and OrderSeq are the message's place in a sequence. The key is a digest.
	OrderKey []byte `json:"order_key,omitzero"`
	OrderSeq int64  `json:"order_seq,omitzero"`
	// Imported says that the letter comes from a backlog or an export, which may tell when it was FirstRejected.
	Imported      bool      `json:"imported,omitzero"`
	FirstRejected time.Time `json:"first_rejected,omitzero"`
	// Outputs counts the unpublished outputs in the body.
	Outputs     int `json:"outputs,omitzero"`
	PayloadSize int `json:"payload_size"`
	// Trimmed counts the bytes of padding that the body is without.
	Trimmed int `json:"trimmed,omitzero"`
	// Lane is the digest of the message's inbox key.
	Lane string `json:"lane,omitzero"`
	// Inbox is set on a backend.InboxShelf.
	Inbox Inbox `json:"inbox,omitzero"`
}

// Inbox is what is known of a message that the inbox or a non-blocking retry has stored.
type Inbox struct {
	// Seen is its first sight, by its worker's clock, and Due is set instead if it came before it was due.
	Seen time.Time `json:"seen,omitzero"`
	Due  time.Time `json:"due,omitzero"`
	// Fresh says that it has passed the freshness check, and Unverified that it has not passed the token's.
	Fresh      bool `json:"fresh,omitzero"`
	Unverified bool `json:"unverified,omitzero"`
	// Placed says that it is in its Lane.
	Placed bool `json:"placed,omitzero"`
	// Letter and Release are set where there is no message, and only a place is kept in the Lane for a released letter.
	Letter  string `json:"letter,omitzero"`
	Release string `json:"release,omitzero"`
}

// Body is the part of a letter that may hold anything.
type Body struct {
	Versioned
	// Message is the message as it arrived.
	Message Message   `json:"message"`
	Outputs []Message `json:"outputs,omitzero"`
	// Cause is the text of the handler's or the policy's error.
	Cause string `json:"cause,omitzero"`
	// Amendment is set if Message has an operator's payload in place of its own.
	Amendment Amendment `json:"amendment,omitzero"`
}

// Encode returns the stored form of a Head, a Body or Outputs.
func Encode(r record) ([]byte, error) {
	r.versioned().Version = version
	return json.Marshal(r)
}

// Decode reads what Encode wrote. Its error quotes none of the data.
func Decode(data []byte, into record) error {
	err := json.Unmarshal(data, into)
	switch found := into.versioned().Version; {
	case found > version:
		return fmt.Errorf("the record has format version %d, which needs a newer millguard", found)
	case err != nil || found < 1:
		return errors.New("the stored record is damaged")
	}
	return nil
}

// AllowOld are the terms of a release that may run a message whose claim, if it had one, has expired.
const AllowOld = "allow-old"

// Result is what a consumer did with a released letter.
type Result struct {
	Versioned
	Outcome verdict.Outcome `json:"outcome"`
	Reason  verdict.Reason  `json:"reason,omitzero"`
	Detail  string          `json:"detail,omitzero"`
	// Tried says that a letter which was rejected again had passed the checks, and got as far as the handler.
	Tried bool `json:"tried,omitzero"`
}

// String returns the stored form.
func (r Result) String() string {
	stored, _ := Encode(&r) // It has only strings and a flag.
	return string(stored)
}

// Note is the part of a history entry that an operator's client writes.
type Note struct {
	Versioned
	Actor  string `json:"actor"`
	Action string `json:"action"`
	Why    string `json:"why,omitzero"`
	// Reference ties together the entries of one drain or one erasure.
	Reference string `json:"reference,omitzero"`
	Outputs   int    `json:"outputs,omitzero"`
}
