package store_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/memstore"
)

const histories, clients, callsEach = 100, 5, 12

// history is the calls of several clients on one key.
type history struct {
	*testing.T
	store backend.Claims
	key   backend.Key
	clock atomic.Int64

	mu   sync.Mutex
	done []porcupine.Operation
}

func claimOf(rec backend.Record) claim {
	c := claim{
		state: rec.State, action: rec.Fingerprint[0], owner: rec.Owner, release: rec.Release, outputs: string(rec.Outputs),
		attempts: rec.Attempts, ran: rec.Ran,
	}
	if !rec.FirstSeen.IsZero() {
		c.firstSeen = rec.FirstSeen.Unix()
	}
	if rec.Wait > time.Duration(lasting/2) {
		c.left = lasting
	} else if rec.Wait > 0 {
		c.left = brief
	}
	return c
}

func (c claim) record() backend.Record {
	rec := backend.Record{
		State: c.state, Fingerprint: backend.Fingerprint{c.action}, Owner: c.owner, Release: c.release,
		Attempts: c.attempts, Ran: c.ran, Wait: time.Duration(c.left),
	}
	if c.firstSeen != 0 {
		rec.FirstSeen = time.Unix(c.firstSeen, 0)
	}
	if c.outputs != "" {
		rec.Outputs = []byte(c.outputs)
	}
	return rec
}

// send makes one call and notes it. It yields on both sides, so that calls overlap also in memory.
func (h *history) send(client int, call any) (answer any) {
	began := h.clock.Add(1)
	runtime.Gosched()
	var rec backend.Record
	var err error
	switch call := call.(type) {
	case look:
		rec, err = h.store.Look(h.Context(), h.key)
		answer = claimOf(rec)
	case take:
		rec, err = h.store.Claim(h.Context(), backend.Request{
			Guard: rig.Name, Key: h.key, Fingerprint: backend.Fingerprint{call.action}, Owner: call.owner, Forgive: call.forgive,
			FirstSeen: time.Unix(call.firstSeen, 0), Release: call.release, WillRun: call.willRun,
			Lease: time.Duration(call.lease), Retention: time.Hour,
		})
		answer = claimOf(rec)
	case put:
		answer, err = h.store.Write(h.Context(), backend.Write{Guard: rig.Name, Key: h.key, Record: call.record(), Retention: time.Hour})
	}
	if err != nil {
		h.Error(err)
	}
	runtime.Gosched()
	ended := h.clock.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.done = append(h.done, porcupine.Operation{ClientId: client, Input: call, Call: began, Output: answer, Return: ended})
	return answer
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// client acts as a worker does, but also sends its calls again: the last one, or one from long ago.
func (h *history) client(id int, random *rand.Rand) {
	var sent []any
	var mine claim
	for n := range callsEach {
		var call any
		switch roll := random.IntN(10); {
		case roll == 0:
			call = look{}
		case roll <= 2 && n > 0:
			call = pick(random, sent[n-1], pick(random, sent...))
		case mine.leased() && roll < 9:
			call = put{nextWrite(random, mine)}
		default:
			call = take{
				action: pick[byte](random, 1, 1, 1, 1, 2), owner: fmt.Sprint(id, "-", n), forgive: pick(random, "", mine.owner),
				release: pick(random, "", "", "", "", "r1", "r2"), firstSeen: 1 + random.Int64N(1000), willRun: random.IntN(4) > 0,
				lease: pick(random, brief, brief, lasting),
			}
		}
		sent = append(sent, call)
		answer := h.send(id, call)
		switch call := call.(type) {
		case take:
			if got := answer.(claim); got.leased() && got.owner == call.owner {
				mine = got
			}
		case put:
			if mine = call.claim; answer == false {
				mine.state = backend.Absent
			}
		}
		if random.IntN(6) == 0 {
			time.Sleep(time.Duration(brief))
		}
	}
}

// nextWrite renews, releases, completes or rejects a claim.
func nextWrite(random *rand.Rand, c claim) claim {
	if c.state == backend.Publishing {
		c.state = pick(random, backend.Publishing, backend.Unpublished, backend.Unpublished, backend.Done)
	} else {
		c.state = pick(random, backend.Running, backend.Running, backend.Waiting, backend.Waiting, backend.Waiting,
			backend.Publishing, backend.Done, backend.Rejected)
	}
	switch c.state {
	case backend.Running:
		c.left = pick(random, brief, lasting)
	case backend.Publishing:
		c.left, c.outputs = pick(random, brief, lasting), cmp.Or(c.outputs, "outputs of "+c.owner)
	case backend.Waiting, backend.Unpublished:
		c.left, c.attempts = pick(random, over, brief), max(0, c.attempts-random.IntN(2))
	default:
		c.left, c.firstSeen, c.outputs = over, 0, ""
	}
	return c
}

// firstIllegal runs histories until one fits no order of its calls, and returns that one as text.
func firstIllegal(t *testing.T, store backend.Claims) string {
	states := map[backend.State]int{}
	for seed := range uint64(histories) {
		h := &history{T: t, store: store, key: backend.Key{1, byte(seed), byte(seed >> 8)}}
		var running sync.WaitGroup
		for id := range clients {
			running.Go(func() { h.client(id, rand.New(rand.NewPCG(seed, uint64(id)))) })
		}
		running.Wait()
		if !porcupine.CheckOperations(claimModel, h.done) {
			slices.SortFunc(h.done, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
			var text strings.Builder
			for _, op := range h.done {
				fmt.Fprintf(&text, "%3d-%3d %s\n", op.Call, op.Return, claimModel.DescribeOperation(op.Input, op.Output))
			}
			return text.String()
		}
		for _, op := range h.done {
			if answer, ok := op.Output.(claim); ok {
				states[answer.state]++
			}
		}
	}
	if len(states) < 7 {
		t.Errorf("the histories did not reach every state: %v", states)
	}
	return ""
}

func TestClaimHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	stores := map[string]func(*testing.T) backend.Provider{
		"memory": func(*testing.T) backend.Provider { return rig.Must(memstore.New()) },
		"Redis":  func(t *testing.T) backend.Provider { return open(t, servers.RealRedis(t).Client()) },
		"Postgres": func(t *testing.T) backend.Provider {
			return openPostgres(t, servers.PostgresPool(t, servers.SharedPostgres(t).NewDatabase(t)))
		},
	}
	for _, kind := range sqlsite.All {
		stores[kind+" through database/sql"] = func(t *testing.T) backend.Provider { return sqlsite.New(t, kind).Store(t) }
	}
	for name, start := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if illegal := firstIllegal(t, rig.Must(backend.Of(start(t)))); illegal != "" {
				t.Errorf("no order of these calls fits the model:\n%s", illegal)
			}
		})
	}
}

// unfenced lets a worker write after another has taken its claim.
type unfenced struct{ backend.Claims }

func (s unfenced) Write(ctx context.Context, w backend.Write) (bool, error) {
	w.Owner = rig.Must(s.Look(ctx, w.Key)).Owner
	return s.Claims.Write(ctx, w)
}

func TestClaimModelRefusesAStoreThatIgnoresTheOwner(t *testing.T) {
	t.Parallel()
	if firstIllegal(t, unfenced{rig.Must(backend.Of(rig.Must(memstore.New())))}) == "" {
		t.Error("every history fits the model")
	}
}
