package millguard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// HealthState is what a [HealthCheck] found.
type HealthState string

// The states. Only HealthFailing makes a guard not ready.
const (
	HealthOK         HealthState = "ok"
	HealthUnverified HealthState = "unverified" // It cannot be told.
	HealthAtRisk     HealthState = "at_risk"    // The guard works, but may soon not, or a crash can break a promise.
	HealthFailing    HealthState = "failing"    // Messages wait, or good ones may be refused.
)

// HealthCheck is one thing that a guard depends on.
type HealthCheck struct {
	// Name is "store"; "store." and one of its server's settings, such as "store.eviction"; "clock"; or "keys." and an issuer.
	Name  string      `json:"name"`
	State HealthState `json:"state"`
	// Detail says what is wrong, and is empty for HealthOK. It holds no address and no secret.
	Detail string `json:"detail,omitempty"`
	// Err is the store's own error, which may name its address and user.
	Err error `json:"-"`
}

// Health is the state of one guard in this worker.
type Health struct {
	Guard string `json:"guard"`
	// Ready says that no check is failing. A guard that is stopped is ready, so that a deploy which mends it can go on.
	Ready bool `json:"ready"`
	// Paused and BreakerOpen are false while the store does not answer.
	Paused      bool          `json:"paused"`
	BreakerOpen bool          `json:"breaker_open"`
	Checks      []HealthCheck `json:"checks"`
}

// Health checks the store, this worker's clock against the store's, and each trusted issuer's keys. It takes no longer
// than ctx and the store's timeout allow. Use it for readiness, never for liveness: a restart mends none of them.
// [HealthHandler] serves both.
func (g *Guard) Health(ctx context.Context) Health {
	health := Health{Checks: []HealthCheck{}}
	if store, err := backend.Of(g.store); err == nil {
		answer := make(chan Health, 1)
		go func() { answer <- g.storeHealth(ctx, store) }()
		select {
		case health = <-answer:
		case <-ctx.Done():
			health = storeFailed(ctx.Err())
		}
	}
	health.Guard, health.Checks = g.name, append(health.Checks, keysHealth(g.verifier)...)
	health.Ready = !slices.ContainsFunc(health.Checks, func(c HealthCheck) bool { return c.State == HealthFailing })
	return health
}

func (g *Guard) storeHealth(ctx context.Context, store backend.Backend) Health {
	// This comes first, so that to connect is no part of the round trip that the clock is judged by.
	if _, err := store.Look(ctx, backend.Key{}); err != nil {
		return storeFailed(err)
	}
	before := g.engine.Clock()
	state, now, err := flow.Read(ctx, store, g.name)
	clock := clockHealth(before.Sub(now), now.Sub(g.engine.Clock()), g.skew)
	if err != nil {
		return storeFailed(err)
	}
	findings, err := backend.Inspect(ctx, store)
	if err != nil {
		return storeFailed(err)
	}
	checks := []HealthCheck{{Name: "store", State: HealthOK}}
	for _, finding := range findings {
		state := HealthAtRisk
		switch {
		case finding.State == backend.Sound:
			state = HealthOK
		case finding.State == backend.Unverified:
			state = HealthUnverified
		case finding.Subject == backend.Writable:
			state = HealthFailing
		}
		checks = append(checks, HealthCheck{Name: "store." + finding.Subject, State: state, Detail: finding.Detail})
	}
	return Health{Paused: state.Paused(), BreakerOpen: state.Open() && g.engine.Breaker != nil, Checks: append(checks, clock)}
}

func storeFailed(err error) Health {
	detail := "the store cannot be reached, or refuses the call"
	if deferral, is := errors.AsType[*verdict.Deferral](err); is {
		detail = deferral.Detail
	} else if errors.Is(err, context.DeadlineExceeded) {
		detail = "the store did not answer in time"
	}
	return Health{Checks: []HealthCheck{
		{Name: "store", State: HealthFailing, Detail: detail, Err: err},
		{Name: "clock", State: HealthUnverified, Detail: "the store's time is not known"},
	}}
}

// clockHealth is given how far this clock is ahead of the store's, and behind it, at the least. Tokens are dated in whole
// seconds, so less than one is never a fault.
func clockHealth(ahead, behind, skew time.Duration) HealthCheck {
	limit, way := min(max(skew, time.Second), wire.DefaultSkew), "ahead of"
	if max(ahead, behind) <= limit {
		return HealthCheck{Name: "clock", State: HealthOK}
	}
	if behind > ahead {
		way = "behind"
	}
	return HealthCheck{Name: "clock", State: HealthFailing, Detail: fmt.Sprintf(
		"this worker's clock is %s %s the store's, and may be off by %s", max(ahead, behind).Round(100*time.Millisecond), way, limit)}
}

func keysHealth(verifier *authz.Verifier) (checks []HealthCheck) {
	if verifier == nil {
		return nil
	}
	issuers := hidden.Of(verifier)()
	for _, issuer := range slices.Sorted(maps.Keys(issuers)) {
		check := HealthCheck{Name: "keys." + issuer, State: HealthOK}
		switch keys := issuers[issuer]; {
		case keys.Unusable:
			check.State, check.Detail = HealthFailing, "there are no usable keys, so the issuer's messages wait"
		case keys.Stale:
			check.State, check.Detail = HealthAtRisk, "the keys cannot be read anew, so a new or a revoked one goes unnoticed"
		}
		checks = append(checks, check)
	}
	return checks
}
