package millguard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/hold"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/roster"
	"github.com/millguard/millguard/internal/stepwise"
	"github.com/millguard/millguard/internal/subscription"
)

// announcer tells operators of a running guard: it says in the store that the guard is there and what it has done, and
// raises the alarm.
type announcer struct {
	poller   *hold.Poller
	letters  *deadletter.Client
	consumer letter.Consumer
	alarm    deadletter.AlarmConfig
	member   *roster.Member
	// consumers counts the subscriptions and runners that have not left.
	consumers atomic.Int64
}

func (c *config) newAnnouncer(e *engine.Engine) (a *announcer, err error) {
	a = &announcer{poller: e.Poller, consumer: letter.Consumer{Irreversible: c.irreversible, Replay: c.replayMode()}, alarm: c.alarm}
	a.consumer.Checks, a.consumer.Observing = c.checks()
	a.alarm.Guard, a.alarm.Logger = c.settle.Name, e.Logger
	keys := func() (issuers, amenders map[string][]string) { return keyIDs(c.token.Verifier), keyIDs(e.Amenders) }
	a.member = roster.NewMember(e.Poller.Store, e.Name, roster.Worker{Settings: c.summary(e), Enforced: c.verified()}, e.Flow.StoreTime, keys)
	e.Observers = append(e.Observers, a.member.Count)
	a.letters, err = deadletter.NewClient(c.store)
	return a, err
}

// keyIDs returns the IDs of each trusted issuer's keys. verifier may be nil.
func keyIDs(verifier *authz.Verifier) map[string][]string {
	if verifier == nil {
		return nil
	}
	ids := map[string][]string{}
	for issuer, keys := range hidden.Of(verifier)() {
		ids[issuer] = keys.IDs
	}
	return ids
}

// steps returns the work of one consumer, which is of a kind that letter.Consumer knows. a may be nil.
func (a *announcer) steps(kind, topic string) []stepwise.Step {
	if a == nil {
		return nil
	}
	a.consumers.Add(1)
	consumer, store := a.consumer, a.poller.Store
	consumer.Kind, consumer.Topic = kind, topic
	announce := func(ctx context.Context) time.Duration {
		if errors.Join(a.poller.Custody.Announce(ctx, store), letter.AnnounceConsumer(ctx, store, a.alarm.Guard, consumer)) != nil {
			return time.Second // The alarm reports a store that is down.
		}
		return letter.AnnounceInterval
	}
	checkIn := func(ctx context.Context) time.Duration {
		_ = a.member.CheckIn(ctx, false) // Likewise.
		return roster.Interval
	}
	return []stepwise.Step{checkIn, announce, stepwise.Take(func(ctx context.Context) { _ = a.letters.Watch(ctx, a.alarm) })} // New has checked its settings.
}

// leave is for a subscription whose steps have ended. The last one tells the store. a may be nil.
func (a *announcer) leave() {
	if a == nil || a.consumers.Add(-1) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), subscription.FlushTime)
	defer cancel()
	_ = a.member.CheckIn(ctx, true) // Failing that, the worker goes silent, as one that was killed does.
}
