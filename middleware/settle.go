package middleware

import (
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/verdict"
)

// SettleConfig configures [Settle]. Rejected messages need a home: set exactly one of Store, PoisonPublisher and
// InsecureDiscard.
type SettleConfig struct {
	// Name is required. It names the guard in dead letters, logs and events.
	Name string

	// Store keeps rejected messages as dead letters.
	Store deadletter.Store
	// LetterRetention is how long it keeps them. It defaults to 14 days.
	LetterRetention time.Duration
	// SubjectFields are JSON Pointers to the payload fields that name a person, by which letters can be erased.
	SubjectFields []string
	// Keys, if set, encrypt the letters' contents and the stored outputs.
	Keys *deadletter.Keys
	// UntrustedLetters and UntrustedBytes bound the letters of messages that failed the byte bounds or the token, which anyone
	// who can publish can make. Past either, such messages are counted and dropped. They default to 10,000 and 64 MiB.
	UntrustedLetters int
	UntrustedBytes   int64
	// BlockedLetters and BlockedBytes do the same for messages under a blocked or revoked key. They default to 100,000 and 512 MiB.
	BlockedLetters int
	BlockedBytes   int64
	// HeldMessages and HeldBytes bound the messages that wait in Store for their turn or their rate. Past either, such
	// a message is rejected, as it is past its sender's share. They default to 100,000 and 256 MiB.
	HeldMessages int
	HeldBytes    int64
	// LetterBudget bounds the bytes that the other letters take in Store. Once they are spent, a message that would be
	// rejected waits unacked. The default is no budget.
	LetterBudget int64
	// PoisonPublisher publishes rejected messages to PoisonTopic, with the metadata of Watermill's PoisonQueue.
	PoisonPublisher message.Publisher
	PoisonTopic     string
	// InsecureDiscard drops rejected messages.
	InsecureDiscard bool

	// Deduplicator should be the one in the chain, if there is one. It is asked whether a message that an earlier
	// stage refuses has already run.
	Deduplicator *Deduplicator
	// Types should be the one in the chain, if there is one, for its subject fields.
	Types *Types
	// InsecureObserve are the checks, of the stages inside this one, that only report what they would refuse. While the
	// token is observed, a check that needs one rejects an unverified message unless it is observed too.
	InsecureObserve []verdict.Check

	// MaxAttempts defaults to 10. Attempts are counted in the Deduplicator's store, or else in bounded memory.
	MaxAttempts int
	// FirstBackoff doubles after each failure up to MaxBackoff, less up to a quarter of jitter. They default to a
	// second and a minute.
	FirstBackoff, MaxBackoff time.Duration
	// MaxRetryAge ends the retries that use no attempt, counted from the message's first sight. It defaults to an hour.
	MaxRetryAge time.Duration

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// InsecureLogErrorText puts the text of handlers' and policies' errors into the log, where otherwise only their
	// type goes, since the text may quote the payload.
	InsecureLogErrorText bool
	// Observers are offered every outcome.
	Observers []verdict.Observer
	// Clock is what freshness and the retry age go by. It defaults to [time.Now].
	Clock func() time.Time
}

// Settle is the outermost stage. It turns whatever comes back into an ack, a dead letter or a delayed retry, and
// reports it.
//
// A rejection is stored and then acked. A failure or a panic is an attempt: Settle waits out the backoff, or has the
// transport do so, and returns an error, until the attempts are used up. A deferral, a shutdown, a lost lease and an
// outage of the store use no attempt. The error that it returns wraps the handler's, but does not repeat its text.
func Settle(cfg SettleConfig) (message.HandlerMiddleware, error) {
	e, err := engine.New(engine.Config{
		Name: cfg.Name, Store: cfg.Store, LetterRetention: cfg.LetterRetention, SubjectFields: cfg.SubjectFields, Keys: cfg.Keys,
		UntrustedLetters: cfg.UntrustedLetters, UntrustedBytes: cfg.UntrustedBytes, HeldMessages: cfg.HeldMessages, HeldBytes: cfg.HeldBytes,
		BlockedLetters: cfg.BlockedLetters, BlockedBytes: cfg.BlockedBytes,
		LetterBudget: cfg.LetterBudget, PoisonPublisher: cfg.PoisonPublisher, PoisonTopic: cfg.PoisonTopic, InsecureDiscard: cfg.InsecureDiscard,
		Claims: hidden.OrZero(cfg.Deduplicator), Types: hidden.OrZero(cfg.Types), InsecureObserve: cfg.InsecureObserve,
		MaxAttempts: cfg.MaxAttempts, FirstBackoff: cfg.FirstBackoff, MaxBackoff: cfg.MaxBackoff, MaxRetryAge: cfg.MaxRetryAge,
		Logger: cfg.Logger, InsecureLogErrorText: cfg.InsecureLogErrorText, Observers: cfg.Observers, Clock: cfg.Clock,
	})
	if err != nil {
		return nil, invalid("Settle", err)
	}
	// Anything may come next, so the copy is the handler's own from the start.
	isolate := engine.Step(func(d *engine.Delivery, next message.HandlerFunc) ([]*message.Message, error) {
		d.Isolate()
		return d.Call(d.Message.Context(), next)
	})
	return func(next message.HandlerFunc) message.HandlerFunc {
		return e.Handler([]message.HandlerMiddleware{isolate.Middleware}, next)
	}, nil
}
