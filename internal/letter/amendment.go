package letter

import (
	"encoding/base64"

	"github.com/millguard/millguard/internal/digest"
)

// Amendment is what lets a message run with another payload than its token was made for. The first release does not read
// it, and so finds the message tampered with.
type Amendment struct {
	// Original is the payload that the message came with.
	Original []byte `json:"original"`
	// Token is the amender's, for the new payload and AmendAudience. Its ID is the message's AmendID.
	Token string `json:"token"`
}

// AmendAudience is the audience of a guard's amendments.
func AmendAudience(guard string) string { return "millguard-amendment:" + guard }

// AmendID ties an amendment to the token of the message that it corrects.
func (m Message) AmendID() string {
	sum := digest.Of("millguard amendment 1", string(m.token()))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// Amended reports whether the letter is an amendment.
func (b Body) Amended() bool { return b.Amendment.Token != "" }

// Original returns the message as it arrived.
func (b Body) Original() Message {
	if b.Amended() {
		b.Message.Payload = b.Amendment.Original
	}
	return b.Message
}
