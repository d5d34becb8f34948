package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/failure"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// report sends an outcome to the log and to the observers.
func (d *Delivery) report(event verdict.Event) {
	if d.e.memory == nil { // There is no Settle stage.
		return
	}
	if !event.Observed && d.last != nil {
		d.last.Store(new(event))
	}
	event.Guard, event.ID = d.e.Name, d.ID()
	event.StoreCalls, event.StoreTime = int(d.storeCalls.Swap(0)), time.Duration(d.storeTime.Swap(0))
	if !d.Issued.IsZero() {
		event.Age = max(0, d.Now().Sub(d.Issued))
	}
	if d.Replay != nil {
		event.Letter = d.Replay.ID
	}
	if d.Token != nil {
		event.Issuer, event.Amender = d.Token.Originator().Issuer(), d.Amender()
	}
	ctx := context.WithoutCancel(d.Transport)
	d.log(ctx, event)
	for _, observer := range d.e.Observers {
		d.e.offer(ctx, observer, event)
	}
	if witness, probed := ctx.Value(ctxkey.Witness{}).(verdict.Observer); probed {
		witness(ctx, event)
	}
}

func (e *Engine) offer(ctx context.Context, observer verdict.Observer, event verdict.Event) {
	defer func() {
		if value := recover(); value != nil {
			e.Logger.ErrorContext(ctx, "millguard: "+failure.Panicked("the observer", value).What, "guard", e.Name)
		}
	}()
	observer(ctx, event)
}

func (d *Delivery) log(ctx context.Context, event verdict.Event) {
	e, level := d.e, levelOf(event)
	if !e.Logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{slog.String("guard", event.Guard), slog.String("outcome", string(event.Outcome))}
	add := func(present bool, attr slog.Attr) {
		if present {
			attrs = append(attrs, attr)
		}
	}
	add(event.Reason != "", slog.String("reason", string(event.Reason)))
	add(true, slog.String("id", event.ID))
	add(event.Issuer != "", slog.String("issuer", event.Issuer))
	add(event.Amender != "", slog.String("amender", event.Amender))
	add(event.Attempt > 0, slog.Int("attempt", event.Attempt))
	add(event.Detail != "", slog.String("detail", event.Detail))
	add(event.Delay > 0, slog.Duration("delay", event.Delay))
	add(event.Letter != "", slog.String("letter", event.Letter))
	add(event.Dropped, slog.Bool("dropped", true))
	// The router's own lines have the UUID under this name.
	uuid, correlation := letter.Clip(d.Original.UUID), letter.Clip(wire.Entry(d.Original.Metadata, wire.CorrelationKey))
	add(uuid != event.ID, slog.String("message_uuid", uuid))
	add(correlation != "", slog.String(wire.CorrelationKey, correlation))
	if d.Token != nil {
		add(true, slog.String("key_id", letter.Clip(d.Token.KeyID())))
	}
	if event.Err != nil {
		add(true, slog.String("error_type", innermostType(event.Err)))
		if e.InsecureLogErrorText {
			add(true, slog.String("error", causeText(event.Err)))
		}
	}
	text := "millguard: "
	if event.Observed {
		text += "would be "
		add(true, slog.Bool("observed", true))
	}
	e.Logger.LogAttrs(ctx, level, text+string(event.Outcome), attrs...)
}

func levelOf(event verdict.Event) slog.Level {
	switch event.Reason {
	case verdict.Queued:
		return slog.LevelDebug
	case verdict.OrderGap, verdict.RateLimited, verdict.FromFuture, verdict.UnknownType, verdict.Superseded:
		if event.Outcome == verdict.Held || event.Outcome == verdict.Ignored {
			return slog.LevelInfo
		}
	case "":
		if event.Outcome == verdict.Done {
			return slog.LevelDebug
		}
		return slog.LevelInfo
	case verdict.InProgress, verdict.BackingOff, verdict.HandlerDeferred, verdict.Interrupted, verdict.Paused, verdict.CircuitOpen, verdict.Backlog:
		return slog.LevelInfo
	case verdict.StoreUnavailable, verdict.LettersFull, verdict.Misconfigured:
		return slog.LevelError
	}
	return slog.LevelWarn
}

func innermostType(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}

// causeText returns up to 4 KiB of an error's text, with a panic's value.
func causeText(err error) string {
	if err == nil {
		return ""
	}
	text := fmt.Sprint(err) // Unlike a call to Error, this survives a nil pointer in err.
	if own, ok := errors.AsType[*failure.Error](err); ok && own.Panic != nil {
		text = fmt.Sprintf("%s: %v", text, own.Panic)
	}
	return letter.ClipTo(text, letter.MaxCause)
}

// ID names the message in a log. It is never an ID that was read from the payload.
func (d *Delivery) ID() string {
	if d.Token != nil {
		return letter.Clip(d.Token.ID())
	}
	return letter.Clip(d.Original.UUID)
}
