// Package upgrade_test runs workers of the released version and of this one on one store.
//
// To add a scenario, add it to the list in scenarios_test.go. What a worker cannot do yet takes a field of
// control.Guard or a method of the worker.
package upgrade_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/clibuild"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/upgrade/control"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// scenario is played on each store twice: with a as the released version and b as this one, and the other way round.
// It must leave nothing held and no dead letter. Then site.audit judges it.
type scenario struct {
	name string
	// guard is what both versions start with.
	guard     control.Guard
	encrypted bool
	play      func(s *site, a, b *version)
}

type programs struct{ released, current, command string }

func TestReleasedAndCurrentWorkersShareAStore(t *testing.T) {
	rig.Slow(t)
	workspace, library := releasedWorkspace(t)
	built := programs{
		released: buildWorker(t, workspace, library, "released"),
		current:  buildWorker(t, rig.Must(filepath.Abs(root+"/go.work")), root, "current"),
		command:  clibuild.Build(t),
	}
	// The scenarios mostly wait for polls and leases, so more run at once than t.Parallel would allow.
	slots := make(chan struct{}, 8)
	onStore := func(t *testing.T, newStore func(*testing.T) string) {
		var all sync.WaitGroup
		defer all.Wait()
		for _, sc := range scenarios {
			for _, first := range []string{"released", "current"} {
				slots <- struct{}{}
				all.Go(func() {
					defer func() { <-slots }()
					t.Run(sc.name+"/"+first+" first", func(t *testing.T) {
						s := newSite(t, sc, newStore(t), built)
						if first == "released" {
							sc.play(s, s.released, s.current)
						} else {
							sc.play(s, s.current, s.released)
						}
						s.audit()
					})
				})
			}
		}
	}
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		onStore(t, func(t *testing.T) string { return "redis://" + servers.RealRedis(t).Addr })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		server := servers.SharedPostgres(t)
		onStore(t, func(t *testing.T) string { return server.NewDatabase(t) })
	})
}

// site is one empty store, and the two versions that work on it.
type site struct {
	*testing.T
	released, current *version

	settings control.Settings
	guard    control.Guard
	command  string
	// owed are the messages that must have run by the end.
	owed []owed
}

type owed struct {
	control.Draft
	signed control.Message
}

func newSite(t *testing.T, sc scenario, store string, built programs) *site {
	dir := t.TempDir()
	s := &site{T: t, guard: sc.guard, command: built.command, settings: control.Settings{
		Store: store, Journal: filepath.Join(dir, "journal"), SigningKey: filepath.Join(dir, "key"),
	}}
	if sc.encrypted {
		s.settings.LetterKeys = deadletter.GenerateKey()
	}
	require.NoError(t, os.WriteFile(s.settings.Journal, nil, 0o600))
	require.NoError(t, os.WriteFile(s.settings.SigningKey, rig.Must(rig.Must(authz.GenerateKey(authz.EdDSA)).InsecureExport()), 0o600))
	s.released = &version{site: s, name: "released", program: built.released}
	s.current = &version{site: s, name: "current", program: built.current}
	t.Cleanup(func() {
		if journal := rig.Must(os.ReadFile(s.settings.Journal)); t.Failed() {
			t.Logf("the journal ends:\n%s", journal[max(0, len(journal)-6000):])
		}
	})
	return s
}

// journal returns what the workers have recorded, in order.
func (s *site) journal() (entries []control.Entry) {
	for line := range bytes.Lines(rig.Must(os.ReadFile(s.settings.Journal))) {
		if bytes.HasSuffix(line, []byte("\n")) {
			var entry control.Entry
			require.NoError(s, json.Unmarshal(line, &entry))
			entries = append(entries, entry)
		}
	}
	return entries
}

// entries returns one kind of entry about one message.
func (s *site) entries(kind control.Kind, id string) []control.Entry {
	return slices.DeleteFunc(s.journal(), func(e control.Entry) bool { return e.Kind != kind || e.ID != id })
}

// expectStored waits until so many messages are held. It then expects both versions to read the same dead letters,
// each given as "MESSAGE-ID REASON".
func (s *site) expectStored(held int, letters ...string) {
	s.Helper()
	servers.Eventually(s, "the number of held messages is right", func() bool { return s.current.stored().Held == held })
	stored := s.current.stored()
	require.Equal(s, stored, s.released.stored(), "the versions read the store differently")
	var got []string
	for _, letter := range stored.Letters {
		got = append(got, letter.MessageID+" "+string(letter.Reason))
	}
	require.ElementsMatch(s, letters, got)
}

// audit holds the journal against what was signed: each message ran once, in its turn and as it was sent, nothing
// else ran, and nothing is left in the store. Before that, a new worker of each version gets a copy of every message.
func (s *site) audit() {
	s.expectStored(0)
	for _, v := range []*version{s.released, s.current} {
		v.stop()
		v.start()
		for _, o := range s.owed {
			v.deliver(o.signed, verdict.Duplicate)
		}
		v.stop()
	}
	s.expectStored(0)

	drafts, idempotencyKeys, last := map[string]control.Draft{}, map[string]string{}, map[string]int64{}
	var want, ran []string
	for _, o := range s.owed {
		drafts[o.ID], want = o.Draft, append(want, o.ID)
	}
	for _, e := range s.journal() {
		switch draft := drafts[e.ID]; e.Kind {
		case control.Started:
			if _, seen := idempotencyKeys[e.ID]; !seen {
				idempotencyKeys[e.ID] = e.IdempotencyKey
			}
			assert.NotEmpty(s, e.IdempotencyKey)
			assert.Equal(s, idempotencyKeys[e.ID], e.IdempotencyKey, "the idempotency key of %s", e.ID)
			assert.Equal(s, draft.Payload, e.Payload, "the payload of %s", e.ID)
			assert.Equal(s, control.Subject, e.Subject, "the originator of %s", e.ID)
		case control.Ran:
			ran = append(ran, e.ID)
			if draft.Key != "" {
				assert.Greater(s, draft.Seq, last[draft.Key], "%s ran out of turn", e.ID)
				last[draft.Key] = draft.Seq
			}
		}
	}
	assert.ElementsMatch(s, want, ran, "each message runs once")
}
