package deadletter

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/roster"
	"github.com/millguard/millguard/verdict"
)

// State is where a message stands in one guard.
type State string

// The states.
const (
	StateDone     State = "done"     // Its handler succeeded, or it was passed over in its sequence.
	StateRunning  State = "running"  // A worker has it now.
	StateWaiting  State = "waiting"  // It is to be tried again, when its broker or its drain brings it back.
	StateHeld     State = "held"     // The store keeps it until it may run.
	StateLetter   State = "letter"   // It is a dead letter.
	StateRejected State = "rejected" // It was rejected, and no letter of it is left.
	StateUnseen   State = "unseen"   // The store has no record of it.
)

// TraceQuery says what [Client.Trace] is to look for.
type TraceQuery struct {
	// ID is the producer's: the signed ID, the UUID of an unsigned message, or what a guard's WithID names, with a space
	// between its parts. A letter's own ID will also do.
	ID string
	// Guard limits the search to one, which the store need not know.
	Guard string
	// Issuer is tried beside those that workers say they trust.
	Issuer string
}

// Trace is what one guard knows of one issuer's message.
type Trace struct {
	Guard string `json:"guard"`
	// Issuer is empty for a message that is not verified.
	Issuer string `json:"issuer,omitzero"`
	State  State  `json:"state"`
	// Attempts counts those that it has used. Once a handler has returned outputs, it counts the tries to publish them.
	Attempts int `json:"attempts"`
	// FirstSeen is kept until it is settled. Until is when its backoff, or its worker's lease, ends.
	FirstSeen time.Time `json:"first_seen,omitzero"`
	Until     time.Time `json:"until,omitzero"`
	// OwesOutputs says that it is done, and that its outputs have yet to be published.
	OwesOutputs bool `json:"owes_outputs,omitzero"`
	// Held and Letters are its stored copies. One that is done can have letters too, such as another payload under its ID.
	Held    []Held   `json:"held,omitzero"`
	Letters []Letter `json:"letters,omitzero"`
	// NeedsIssuer says that it is unseen, but may be done: no worker has said whom the guard trusts.
	NeedsIssuer bool `json:"needs_issuer,omitzero"`
}

// Held is a message that waits in the store.
type Held struct {
	ID     string         `json:"id"`
	Reason verdict.Reason `json:"reason"`
	Detail string         `json:"detail,omitzero"`
	Since  time.Time      `json:"since"`
}

// Trace returns what each guard knows of a message: one Trace for each issuer that has used its ID there, or else one that
// says unseen. It reads the head of every letter and held message. A message that is done is known for as long as its claim is.
func (c *Client) Trace(ctx context.Context, q TraceQuery) (traces []Trace, err error) {
	guards := []string{q.Guard}
	switch {
	case strings.TrimSpace(q.ID) == "":
		err = errors.New("name the message's ID")
	case q.Guard == "":
		guards, err = c.guards(ctx, "")
	default:
		err = backend.CheckGuardName(q.Guard)
	}
	for _, guard := range guards {
		if err == nil {
			var found []Trace
			found, err = c.trace(ctx, guard, q)
			traces = append(traces, found...)
		}
	}
	if err != nil {
		return nil, ours(err)
	}
	return traces, nil
}

// lead is what has been found under one issuer, and the claims that may be its own.
type lead struct {
	Trace
	claims []backend.Key
}

// trace reads the shelves before the claims, since a message moves from one to the other.
func (c *Client) trace(ctx context.Context, guard string, q TraceQuery) (traces []Trace, err error) {
	crew, err := c.crewOf(ctx, guard)
	if err != nil {
		return nil, err
	}
	leads, wanted := map[string]*lead{}, map[string]bool{}
	follow := func(issuer string) *lead {
		if leads[issuer] == nil {
			leads[issuer] = &lead{Trace: Trace{Guard: guard, Issuer: issuer}}
			for _, id := range readingsOf(q.ID) {
				key := lease.KeyOf(guard, issuer, id)
				leads[issuer].claims, wanted[string(key[:])] = append(leads[issuer].claims, key), true
			}
		}
		return leads[issuer]
	}
	for _, issuer := range append(issuersOf(crew.workers), "", q.Issuer) {
		follow(issuer)
	}
	start := strings.ToLower(strings.TrimSpace(q.ID))
	mayBeLetter := letter.StartsID(start)
	needsToken := slices.Contains(crew.facts.Consumer.Checks, string(verdict.CheckToken))
	err = c.walkShelves(ctx, guard, func(shelf string, page []entry) error {
		for _, e := range page {
			if e.MessageID != letter.Clip(q.ID) && e.MessageID != strings.TrimSpace(q.ID) && (!mayBeLetter || !strings.HasPrefix(e.ID, start)) && !wanted[string(e.head.Claim)] {
				continue
			}
			l := follow(e.Issuer)
			if l.Attempts = max(l.Attempts, e.Attempts); shelf == guard {
				l.Letters = append(l.Letters, e.Letter)
			} else {
				l.Held = append(l.Held, Held{ID: e.ID, Reason: e.Reason, Detail: e.Detail, Since: e.RejectedAt})
			}
			if len(e.head.Claim) == len(backend.Key{}) && (e.Verified || (!needsToken && e.head.KeyID == "")) { // A forgery names another's claim.
				l.claims = append(l.claims, backend.Key(e.head.Claim))
			}
		}
		return nil
	})
	for _, issuer := range slices.Sorted(maps.Keys(leads)) {
		l, rec := leads[issuer], backend.Record{}
		for i := 0; err == nil && rec.State == backend.Absent && i < len(l.claims); i++ {
			rec, err = c.store.Look(ctx, l.claims[i])
		}
		if l.read(rec, crew.now); l.State != StateUnseen {
			traces = append(traces, l.Trace)
		}
	}
	if len(traces) == 0 {
		unsigned := crew.facts.Consumer.Version > 0 && !needsToken
		traces = []Trace{{Guard: guard, State: StateUnseen, NeedsIssuer: len(leads) == 1 && !unsigned}}
	}
	return traces, err
}

func issuersOf(workers []roster.Worker) (issuers []string) {
	for _, w := range workers {
		issuers = slices.AppendSeq(issuers, maps.Keys(w.Keys))
	}
	return issuers
}

// readingsOf returns the IDs that a claim may have for what an operator typed: as it is, trimmed, in parts at each space,
// and in two at any one.
func readingsOf(typed string) []string {
	id := strings.TrimSpace(typed)
	ids, words := []string{typed, id}, strings.SplitN(id, " ", 8)
	if len(words) > 1 {
		ids = append(ids, lease.JoinID(words))
	}
	for i := 1; i < len(words); i++ {
		ids = append(ids, lease.JoinID([]string{strings.Join(words[:i], " "), strings.Join(words[i:], " ")}))
	}
	return slices.Compact(ids)
}

func (t *Trace) read(rec backend.Record, now time.Time) {
	t.Attempts, t.FirstSeen, t.OwesOutputs = cmp.Or(rec.Attempts, t.Attempts), rec.FirstSeen.UTC(), rec.State.HasOutputs()
	if rec.Wait > 0 {
		t.Until = now.Add(rec.Wait)
	}
	open := rec.State == backend.Running || rec.State == backend.Waiting
	switch {
	case decide.Succeeded(rec):
		t.State = StateDone
	case decide.Running(rec):
		t.State = StateRunning
	case len(t.Held) > 0:
		t.State = StateHeld
	case open && (rec.Wait > 0 || (len(t.Letters) == 0 && !rec.FirstSeen.IsZero())):
		t.State = StateWaiting
	case len(t.Letters) > 0:
		t.State = StateLetter
	case rec.State != backend.Absent:
		t.State = StateRejected
	default:
		t.State = StateUnseen
	}
}
