package memstore_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/internal/storetest"
	"github.com/millguard/millguard/store/memstore"
)

func open(t *testing.T, opts ...memstore.Option) (*memstore.Store, backend.Backend) {
	t.Helper()
	store, err := memstore.New(opts...)
	if err != nil {
		t.Fatal(err)
	}
	b, _ := backend.Of(store)
	return store, b
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T, test func(*testing.T, storetest.Subject)) {
		synctest.Test(t, func(t *testing.T) {
			store, _ := open(t)
			test(t, storetest.Subject{Store: store, Pass: time.Sleep})
		})
	})
}

func claim(t *testing.T, b backend.Backend, n byte) error {
	_, err := b.Claim(t.Context(), backend.Request{Key: backend.Key{n}, Owner: "o", Lease: time.Second, Retention: time.Hour})
	return err
}

func TestFullStoreRefusesAndEvictsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, b := open(t, memstore.WithMaxBytes(1024))
		if claim(t, b, 1) != nil || claim(t, b, 2) != nil {
			t.Fatal("two claims should fit")
		}
		if err := claim(t, b, 3); err == nil || !strings.Contains(err.Error(), "WithMaxBytes") {
			t.Fatalf("a third claim: %v", err)
		}
		if _, err := b.PutLetter(t.Context(), backend.Letter{Guard: "g", ID: "a"}, time.Hour, nil); err == nil {
			t.Fatal("a letter without room must be an error, not a drop")
		}
		if rec, _ := b.Look(t.Context(), backend.Key{1}); rec.State != backend.Running {
			t.Fatal("the first claim was evicted")
		}
		time.Sleep(time.Hour + time.Second)
		if err := claim(t, b, 3); err != nil {
			t.Fatalf("after the retention: %v", err)
		}
	})
}

func TestForgeriesLeaveRoomForClaims(t *testing.T) {
	_, b := open(t, memstore.WithMaxBytes(8192))
	for i := range 100 {
		if _, err := b.PutLetter(t.Context(), backend.Letter{Guard: "g", ID: fmt.Sprint(i)}, time.Hour, &backend.Quota{Letters: 1000, Bytes: 1 << 20}); err != nil {
			t.Fatal(err)
		}
	}
	if err := claim(t, b, 1); err != nil {
		t.Fatal(err)
	}
}

func TestAResultIsKeptForADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, b := open(t)
		ctx := t.Context()
		rig.Must(b.PutLetter(ctx, backend.Letter{Guard: "g", ID: "a"}, time.Hour, nil))
		for i, release := range []string{"r1", "r2", "r3"} {
			rig.Equal(t, "error", b.Finish(ctx, backend.Finish{Guard: "g", ID: fmt.Sprint(i), Release: release, Result: "done"}), nil)
			time.Sleep(time.Hour)
		}
		time.Sleep(backend.ResultRetention - 4*time.Hour)
		for _, want := range []string{"[done] [done]", "[gone] [done]", "[gone] [gone]"} {
			got := fmt.Sprint(rig.Must(b.Progress(ctx, "g", "r1", []string{"0"}, false)), rig.Must(b.Progress(ctx, "g", "r2", []string{"1"}, false)))
			rig.Equal(t, "results", got, want)
			time.Sleep(time.Hour)
		}
	})
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, opt := range []memstore.Option{nil, memstore.WithMaxBytes(0)} {
		if _, err := memstore.New(opt); err == nil {
			t.Error("no error")
		}
	}
}
