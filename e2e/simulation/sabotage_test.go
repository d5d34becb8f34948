package simulation_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// forgetful records a success as a claim that is free.
type forgetful struct{ backend.Backend }

func (f forgetful) Write(ctx context.Context, w backend.Write) (bool, error) {
	if w.State == backend.Done {
		w.State = backend.Waiting
	}
	return f.Backend.Write(ctx, w)
}

// leaky says that it has stored each letter, and stores none.
type leaky struct{ backend.Backend }

func (leaky) PutLetter(context.Context, backend.Letter, time.Duration, *backend.Quota) (bool, error) {
	return true, nil
}

// lawless gives every message its turn.
type lawless struct{ backend.Backend }

func (lawless) Enter(_ context.Context, turn backend.Turn, _ bool, _ string) (backend.Sequence, error) {
	return backend.Sequence{Holder: turn.Claim, Owner: turn.Owner}, nil
}

// generous lets every message past its rate limit.
type generous struct{ backend.Backend }

func (generous) Spend(context.Context, backend.Spending) (time.Duration, error) { return 0, nil }

// TestABrokenStoreIsFound shows that a run records enough for the checks, and that the report is of use.
func TestABrokenStoreIsFound(t *testing.T) {
	for check, broken := range map[string]func(backend.Backend) backend.Backend{
		"every repeat is allowed": func(b backend.Backend) backend.Backend { return forgetful{b} },
		"nothing is lost":         func(b backend.Backend) backend.Backend { return leaky{b} },
		"order holds":             func(b backend.Backend) backend.Backend { return lawless{b} },
		"rates hold":              func(b backend.Backend) backend.Backend { return generous{b} },
	} {
		t.Run(check, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(100) {
				h := simulate(t, seed+1, func(w *world) {
					// A commit would notice a turn that the store never gave, and the message would only go round.
					w.store.Backend, w.deployed.transactions, w.deployed.claimCarries = broken(w.store.Backend), false, false
				})
				for _, b := range judge(h) {
					if b.check != check {
						continue
					}
					if text := h.leadingTo(b); !strings.Contains(text, b.about.String()) || strings.Count(text, "\n") > 50 {
						t.Errorf("the report is long, or is not about %s:\n%s", b.about, text)
					}
					return
				}
			}
			t.Error("no seed found it")
		})
	}
}
