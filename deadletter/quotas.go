package deadletter

import (
	"context"
	"errors"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
)

// Quotas says how much of its store one guard takes. The limits are those of the worker that started last.
type Quotas struct {
	// Untrusted is the letters of forged and oversized messages, and the padding of signed ones.
	Untrusted Usage `json:"untrusted"`
	// Blocked is the letters of messages whose key is blocked or revoked. It is zero while there are none.
	Blocked Usage `json:"blocked,omitzero"`
	// Trusted is the other letters. Its limit is the guard's budget.
	Trusted Usage `json:"trusted"`
	Held    Usage `json:"held"`
	// Inbox has the held quota over again. It is zero while the inbox is empty.
	Inbox Usage `json:"inbox,omitzero"`
	// Store is the memory of the server that has the letters, whoever uses it. It is zero if that has no limit or does
	// not tell.
	Store Usage `json:"store,omitzero"`
	// Full says that there is no room for another trusted letter, so the guard does not ack what it would reject.
	Full bool `json:"full"`
}

// Usage is how much of one quota is spent. Bytes are what the store is charged, indexes included. A limit is 0 if there
// is none, or if no worker has told the store.
type Usage struct {
	Messages    int   `json:"messages"`
	MaxMessages int   `json:"max_messages,omitzero"`
	Bytes       int64 `json:"bytes"`
	MaxBytes    int64 `json:"max_bytes,omitzero"`
}

// Fullness returns the spent part of whichever limit is nearer: 1 when it is reached, and 0 if there is none.
func (u Usage) Fullness() float64 {
	part := func(spent, limit int64) float64 {
		if limit <= 0 {
			return 0
		}
		return float64(spent) / float64(limit)
	}
	return max(part(int64(u.Messages), int64(u.MaxMessages)), part(u.Bytes, u.MaxBytes))
}

// filling reports whether one of the guard's own quotas is nearly spent. One sender has three quarters of a held one.
func (q Quotas) filling() bool {
	return max(q.Untrusted.Fullness(), q.Blocked.Fullness(), q.Trusted.Fullness()) >= 0.8 || max(q.Held.Fullness(), q.Inbox.Fullness()) >= 0.6
}

func (c *Client) quotas(ctx context.Context, guard string, hasInbox bool) (Quotas, error) {
	letters, err := c.store.Room(ctx, guard)
	if err != nil {
		return Quotas{}, err
	}
	held, errHeld := c.store.Room(ctx, backend.HeldShelf(guard))
	limits, errLimits := letter.ReadQuotas(ctx, c.store, guard)
	usage := func(spent backend.Quota, messages int, bytes int64) Usage {
		return Usage{Messages: spent.Letters, MaxMessages: messages, Bytes: spent.Bytes, MaxBytes: bytes}
	}
	q := Quotas{
		Untrusted: usage(letters.Charged, limits.UntrustedLetters, limits.UntrustedBytes),
		Trusted:   usage(letters.Trusted, 0, limits.LetterBudget),
		Held:      usage(held.Charged, limits.HeldMessages, limits.HeldBytes),
		Full:      letters.Full(limits.LetterBudget),
	}
	if letters.Blocked.Letters > 0 {
		q.Blocked = usage(letters.Blocked, limits.BlockedLetters, limits.BlockedBytes)
	}
	if letters.Size > 0 {
		q.Store = Usage{Bytes: letters.Used, MaxBytes: letters.Size}
	}
	if hasInbox {
		held, err = c.store.Room(ctx, backend.InboxShelf(guard))
		q.Inbox = usage(held.Charged, limits.HeldMessages, limits.HeldBytes)
	}
	return q, errors.Join(err, errHeld, errLimits)
}
