package deadletter

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/failure"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/stepwise"
)

// Alarm is the state of one guard and its letters.
type Alarm struct {
	Status
	// Overdue says that the oldest letter is older than the alarm's MaxAge.
	Overdue bool
	// Dropping and Expiring say that messages were dropped, or letters or held messages expired, within the last hour.
	Dropping, Expiring bool
	// Filling says that one of the guard's Quotas is four fifths spent, or for the held and the inbox one as much as
	// four fifths of one sender's share. The alarm also changes when they are Full.
	Filling bool
	// BreakerOpen says that the circuit breaker is open, and LongPause that the guard has been paused for over an hour.
	BreakerOpen, LongPause bool
	// Err is set if the store could not be asked. Guard is then empty if the alarm watches every guard.
	Err error
}

// Firing reports whether anything needs attention. An Alarm that is not firing says that the last is over.
func (a Alarm) Firing() bool { return a.signs() != signs{} }

type signs struct {
	letters              [6]bool
	open, paused, failed bool
}

func (a Alarm) signs() signs {
	return signs{[6]bool{a.Letters > 0, a.Overdue, a.Dropping, a.Expiring, a.Filling, a.Quotas.Full}, a.BreakerOpen, a.LongPause, a.Err != nil}
}

// AlarmConfig configures [Client.Watch].
type AlarmConfig struct {
	// Guard is the one to watch. The default is every guard.
	Guard string
	// MaxAge is the age at which a letter is overdue. The default is a day.
	MaxAge time.Duration
	// Interval is the time between checks. The default is 30 seconds. A circuit breaker that opens or closes brings the
	// next one forward, within 2 seconds.
	Interval time.Duration
	// Notify is called when a guard's alarm starts, changes its kind or ends, and every hour while it is firing. A
	// panic in it is logged.
	Notify func(context.Context, Alarm)
	// Logger gets the same. The default is [slog.Default].
	Logger *slog.Logger
}

const (
	// alarmMemory is how long a drop or an expiry keeps an alarm firing, and how often one that is firing is repeated.
	alarmMemory = time.Hour
	longPause   = time.Hour
	// glanceInterval is how often the breaker alone is looked at.
	glanceInterval = 2 * time.Second
)

// Watch checks the letters, the quotas and the stops until ctx ends. It returns an error only for a bad configuration.
func (c *Client) Watch(ctx context.Context, cfg AlarmConfig) error {
	if cfg.MaxAge < 0 || cfg.Interval < 0 {
		return ours(errors.New("the alarm's MaxAge and Interval must not be negative"))
	}
	if cfg.Guard != "" {
		if err := backend.CheckGuardName(cfg.Guard); err != nil {
			return ours(err)
		}
	}
	cfg.MaxAge, cfg.Interval, cfg.Logger = cmp.Or(cfg.MaxAge, 24*time.Hour), cmp.Or(cfg.Interval, 30*time.Second), cmp.Or(cfg.Logger, slog.Default())
	w := &watcher{Client: c, AlarmConfig: cfg, last: map[string]raised{}}
	stepwise.Run(ctx, w.step)
	return nil
}

type watcher struct {
	*Client
	AlarmConfig
	last map[string]raised
	// guards are those of the last check, and due is when the next is.
	guards []string
	due    time.Time
}

// step checks what is due, and returns how long it is until more may be.
func (w *watcher) step(ctx context.Context) time.Duration {
	if time.Now().Before(w.due) {
		for _, guard := range w.guards {
			if state, _, err := flow.Read(ctx, w.store, guard); err == nil && state.Open() != w.last[guard].signs.open {
				w.raise(ctx, w.check(ctx, guard))
			}
		}
		return min(glanceInterval, time.Until(w.due))
	}
	if w.guards = []string{w.Guard}; w.Guard == "" {
		var err error
		w.guards, err = w.Client.guards(ctx, "")
		w.raise(ctx, Alarm{Err: err})
	}
	for _, guard := range w.guards {
		w.raise(ctx, w.check(ctx, guard))
	}
	if ctx.Err() == nil {
		w.due = time.Now().Add(w.Interval)
	}
	return min(glanceInterval, w.Interval)
}

type raised struct {
	signs signs
	at    time.Time
}

func (w *watcher) check(ctx context.Context, guard string) Alarm {
	status, err := w.status(ctx, guard)
	if err == nil && w.Notify != nil {
		// An audit looks for this. A store that is full can refuse it, and the alarm matters more.
		_ = letter.SetFact(ctx, w.store, guard, &letter.Watcher{Until: time.Now().Add(2*w.Interval + time.Minute).UTC()})
	}
	return Alarm{
		Status: status, Err: err, Overdue: status.Letters > 0 && time.Since(status.Oldest) > w.MaxAge,
		Dropping: time.Since(status.LastDropped) < alarmMemory, Expiring: time.Since(status.LastExpired) < alarmMemory,
		Filling: status.Quotas.filling(), BreakerOpen: !status.Breaker.Opened.IsZero(),
		LongPause: !status.Pause.Since.IsZero() && time.Since(status.Pause.Since) > longPause,
	}
}

func (w *watcher) raise(ctx context.Context, alarm Alarm) {
	last := w.last[alarm.Guard]
	if ctx.Err() != nil || (alarm.signs() == last.signs && (!alarm.Firing() || time.Since(last.at) < alarmMemory)) {
		return
	}
	w.last[alarm.Guard] = raised{alarm.signs(), time.Now()}
	w.log(ctx, alarm)
	if w.Notify == nil {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			w.Logger.ErrorContext(ctx, "millguard: "+failure.Panicked("the alarm", value).What, "guard", alarm.Guard)
		}
	}()
	w.Notify(ctx, alarm)
}

func (w *watcher) log(ctx context.Context, alarm Alarm) {
	if alarm.BreakerOpen {
		w.Logger.ErrorContext(ctx, "millguard: the guard is stopped by its circuit breaker", "guard", alarm.Guard,
			"since", alarm.Breaker.Opened, "probes", alarm.Breaker.Probes, "held", alarm.Held)
	}
	if alarm.LongPause {
		w.Logger.WarnContext(ctx, "millguard: the guard has been paused for over an hour", "guard", alarm.Guard,
			"since", alarm.Pause.Since, "actor", alarm.Pause.Actor, "why", alarm.Pause.Why)
	}
	switch {
	case alarm.Err != nil:
		w.Logger.ErrorContext(ctx, "millguard: dead letters cannot be counted", "guard", alarm.Guard, "error", alarm.Err)
	case alarm.signs().letters != signs{}.letters:
		level, text, q := slog.LevelWarn, "millguard: dead letters need attention", alarm.Quotas
		if q.Full {
			level, text = slog.LevelError, text+"; there is no room for more, so messages that would be rejected wait"
		}
		w.Logger.Log(ctx, level, text, "guard", alarm.Guard, "letters", alarm.Letters,
			"overdue", alarm.Overdue, "dropped", alarm.Dropped, "expired", alarm.Expired, slog.Group("percent_full",
				"untrusted", int(100*q.Untrusted.Fullness()), "blocked", int(100*q.Blocked.Fullness()), "trusted", int(100*q.Trusted.Fullness()),
				"held", int(100*q.Held.Fullness()), "inbox", int(100*q.Inbox.Fullness()), "store", int(100*q.Store.Fullness())))
	case !alarm.Firing():
		w.Logger.InfoContext(ctx, "millguard: the dead-letter alarm is over", "guard", alarm.Guard)
	}
}
