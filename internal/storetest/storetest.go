// Package storetest is the one suite that every store passes.
package storetest

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// Subject is an empty store under test.
type Subject struct {
	Store backend.Provider
	// Pass returns once the store's clock has moved on by at least d.
	Pass func(d time.Duration)
	// Apart says that a claim cannot carry its admission.
	Apart bool
}

// long outlasts any test, and short is waited out.
const (
	long  = time.Hour
	short = 60 * time.Millisecond
)

// Run runs the suite. with calls its argument on a new Subject.
func Run(t *testing.T, with func(t *testing.T, test func(*testing.T, Subject))) {
	for _, cases := range []map[string]func(*fixture){
		claimCases, letterCases, indexCases, releaseCases, heldCases, laneCases, flowCases, boardCases, roomCases, sequenceCases, admissionCases,
	} {
		for name, test := range cases {
			t.Run(name, func(t *testing.T) {
				with(t, func(t *testing.T, subject Subject) {
					store, err := backend.Of(subject.Store)
					if err != nil {
						t.Fatal(err)
					}
					f := &fixture{T: t, store: store, pass: subject.Pass, apart: subject.Apart}
					_, _ = rand.Read(f.key[:])
					test(f)
				})
			})
		}
	}
}

type fixture struct {
	*testing.T
	store backend.Backend
	pass  func(time.Duration)
	key   backend.Key
	apart bool
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) expect(holds bool, what string, got any) {
	f.Helper()
	if !holds {
		f.Fatalf("want %s; got %+v", what, got)
	}
}
