package otelguard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backend"
)

// storeTimeout keeps a store that hangs from failing the scrape that would tell of it. Prometheus waits 10 seconds.
const storeTimeout = 2 * time.Second

// WatchDeadLetters measures these guards' dead letters, quotas, stops and inboxes in store whenever metrics are collected,
// until the registration is unregistered. A guard that the store does not know yet has none.
//
// If the store has not answered in 2 seconds, millguard.store.up is 0 and the guard's other figures are left out.
func (t *Telemetry) WatchDeadLetters(store deadletter.Store, guard string, more ...string) (metric.Registration, error) {
	w := &letterWatch{guards: slices.Compact(slices.Sorted(slices.Values(append([]string{guard}, more...))))}
	faults := make([]error, 9)
	w.client, faults[0] = deadletter.NewClient(store)
	w.up, faults[1] = t.meter.Int64ObservableGauge("millguard.store.up",
		metric.WithDescription("1 if the store could count the dead letters, and otherwise 0."))
	w.letters, faults[2] = t.meter.Int64ObservableGauge("millguard.dead_letters", metric.WithUnit("{letter}"),
		metric.WithDescription("Dead letters in the store."))
	w.age, faults[3] = t.meter.Float64ObservableGauge("millguard.dead_letters.age", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest dead letter, or 0."))
	w.dropped, faults[4] = t.meter.Int64ObservableCounter("millguard.dead_letters.dropped", metric.WithUnit("{message}"),
		metric.WithDescription("Forged, oversized or blocked messages that did not fit in their quota."))
	w.expired, faults[5] = t.meter.Int64ObservableCounter("millguard.dead_letters.expired", metric.WithUnit("{letter}"),
		metric.WithDescription("Dead letters that nobody handled within their retention."))
	w.spent, faults[6] = t.meter.Int64ObservableGauge("millguard.quota.usage", metric.WithUnit("By"),
		metric.WithDescription("Bytes that are spent of a quota."))
	w.fullness, faults[7] = t.meter.Float64ObservableGauge("millguard.quota.utilization", metric.WithUnit("1"),
		metric.WithDescription("The spent part of a quota that has a limit, by bytes or by messages, whichever is more."))
	w.full, faults[8] = t.meter.Int64ObservableGauge("millguard.dead_letters.full",
		metric.WithDescription("1 if messages that would be rejected wait for room, and otherwise 0."))
	gauges, err := w.flow.instrument(t.meter)
	faults = append(faults, err)
	for _, name := range w.guards {
		faults = append(faults, backend.CheckGuardName(name))
	}
	var registration metric.Registration
	if err = errors.Join(faults...); err == nil {
		registration, err = t.meter.RegisterCallback(w.collect, append(gauges, w.up, w.letters, w.age, w.dropped, w.expired, w.spent, w.fullness, w.full)...)
	}
	if err != nil {
		return nil, fmt.Errorf("otelguard: WatchDeadLetters: %w", err)
	}
	return registration, nil
}

type letterWatch struct {
	client                   *deadletter.Client
	guards                   []string
	up, letters, spent, full metric.Int64ObservableGauge
	age, fullness            metric.Float64ObservableGauge
	dropped, expired         metric.Int64ObservableCounter
	flow                     flowGauges
}

// collect returns no error for the store's, since a reader may then drop every other metric.
func (w *letterWatch) collect(ctx context.Context, o metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for _, guard := range w.guards {
		labels := metric.WithAttributes(guardKey.String(guard))
		found, err := w.client.Status(ctx, guard)
		if errors.Is(err, deadletter.ErrNotFound) {
			found = []deadletter.Status{{}}
		}
		o.ObserveInt64(w.up, int64(len(found)), labels)
		for _, status := range found {
			o.ObserveInt64(w.letters, int64(status.Letters), labels)
			o.ObserveFloat64(w.age, secondsSince(status.Oldest), labels)
			o.ObserveInt64(w.dropped, status.Dropped, labels)
			o.ObserveInt64(w.expired, status.Expired, labels)
			w.collectQuotas(o, guard, status.Quotas)
			w.flow.collect(o, guard, status)
		}
	}
	return nil
}

const quotaKey = attribute.Key("millguard.quota")

func (w *letterWatch) collectQuotas(o metric.Observer, guard string, q deadletter.Quotas) {
	o.ObserveInt64(w.full, oneIf(q.Full), metric.WithAttributes(guardKey.String(guard)))
	for name, usage := range map[string]deadletter.Usage{
		"untrusted": q.Untrusted, "blocked": q.Blocked, "trusted": q.Trusted, "held": q.Held, "inbox": q.Inbox, "store": q.Store,
	} {
		labels := metric.WithAttributes(guardKey.String(guard), quotaKey.String(name))
		if usage.MaxBytes > 0 {
			o.ObserveFloat64(w.fullness, usage.Fullness(), labels)
		}
		if usage.MaxBytes > 0 || name == "untrusted" || name == "trusted" || name == "held" {
			o.ObserveInt64(w.spent, usage.Bytes, labels)
		}
	}
}
