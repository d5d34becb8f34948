package soak_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
)

// happening is what an entry records.
type happening string

const (
	// The handler writes these.
	started   happening = "started"
	effect    happening = "effect"
	succeeded happening = "succeeded"
	failed    happening = "failed"
	published happening = "published"

	// These are seen between the guard and its store. asked is a write that is about to be sent.
	asked    happening = "asked"
	granted  happening = "granted"
	recorded happening = "recorded"
	gaveUp   happening = "gave up"

	// reported is what the guard said of a delivery. It helps to explain a breach, and the audit does not go by it.
	reported happening = "reported"

	// stalled is a time in which the process did not run.
	stalled happening = "stalled"
)

// entry is one line of a ledger. Times are nanoseconds on the machine's clock, which the stores share.
type entry struct {
	What happening
	// Run is the owner of the claim under which it happened.
	Run   string `json:",omitzero"`
	Order order  `json:",omitzero"`
	// Key is the idempotency key.
	Key     string `json:",omitzero"`
	Outcome string `json:",omitzero"`
	// Since is when a call to the store was made, or a stall began.
	Since int64 `json:",omitzero"`
	At    int64
}

func now() int64 { return time.Now().UnixNano() }

// ledger is one process's file. Each entry is one write, so it outlives the process from the moment that add returns.
type ledger struct{ file *os.File }

func (l ledger) add(e entry) {
	e.At = now()
	rig.Must(l.file.Write(append(rig.Must(json.Marshal(e)), '\n')))
}

func readLedger(path string) (entries []entry) {
	for line := range bytes.Lines(rig.Must(os.ReadFile(path))) {
		if bytes.HasSuffix(line, []byte("\n")) { // A kill can cut the last write short.
			var e entry
			check(json.Unmarshal(line, &e))
			entries = append(entries, e)
		}
	}
	return entries
}

// watchStalls also ends a worker whose test has died.
func (l ledger) watchStalls() {
	for parent, last := os.Getppid(), now(); os.Getppid() == parent; {
		time.Sleep(lease / 50)
		woke := now()
		if woke-last > int64(lease/6) {
			l.add(entry{What: stalled, Since: last})
		}
		last = woke
	}
	os.Exit(1)
}

// witness is a store that notes what its callers asked, and what they were told.
type witness struct {
	backend.Backend
	ledger ledger
}

type transactingWitness struct {
	witness
	backend.Transactor
}

func (w transactingWitness) OneWriter() bool { return backend.HasOneWriter(w.Backend) }

func (w witness) Claim(ctx context.Context, req backend.Request) (backend.Record, error) {
	since := now()
	rec, err := w.Backend.Claim(ctx, req)
	if err == nil && rec.State == backend.Running && rec.Owner == req.Owner {
		w.ledger.add(entry{What: granted, Run: req.Owner, Since: since})
	}
	return rec, err
}

func (w witness) Write(ctx context.Context, write backend.Write) (bool, error) {
	since := now()
	w.ledger.add(entry{What: asked, Run: write.Owner, Since: since})
	held, err := w.Backend.Write(ctx, write)
	if err == nil && held {
		what := recorded
		switch write.State {
		case backend.Running:
			what = granted
		case backend.Waiting, backend.Rejected:
			what = gaveUp
		}
		w.ledger.add(entry{What: what, Run: write.Owner, Since: since})
	}
	return held, err
}
