// Package soak_test runs three worker processes on Redis Streams and SQS under faults, and holds a ledger of what they
// did against the guard's promise. docs/proof.md has the command for a full run.
package soak_test

import (
	"flag"
	"os"
	"testing"
)

var (
	messagesFlag = flag.Int("messages", 2000, "how many messages to send to each store's workers, with copies and forgeries")
	flowFlag     = flag.Bool("flow", false, "give the workers every feature on every store, and not only on three")
	seedFlag     = flag.Uint64("seed", 1, "picks the messages and the faults")
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(workerVar); settings != "" {
		runWorker(settings)
		return
	}
	os.Exit(m.Run())
}

func TestSoak(t *testing.T) {
	t.Parallel()
	for _, store := range []storeKind{onCluster, onSentinel, onRedis, onPostgres, onSQLite, onMariaDB, onMySQL} {
		t.Run(string(store), func(t *testing.T) {
			t.Parallel()
			if store == onMySQL && !*flowFlag {
				t.Skip("it runs with -flow; MariaDB has the same code")
			}
			flow := *flowFlag || store == onCluster || store == onPostgres || store == onSQLite
			report := audit(soak(t, plan{store: store, messages: *messagesFlag, seed: *seedFlag, flow: flow}))
			t.Logf("seed %d\n%s", *seedFlag, report.figures())
			for breach, cases := range report.breaches {
				t.Errorf("%s: %d, such as\n%s", breach, len(cases), sample(cases))
			}
		})
	}
}

func TestSoakReportsABrokenGuard(t *testing.T) {
	t.Parallel()
	report := audit(soak(t, plan{store: onRedis, messages: 600, seed: 1, broken: true}))
	for _, want := range []breach{lost, forgeryRan, sharedLease, unexplainedRepeat} {
		if len(report.breaches[want]) == 0 {
			t.Errorf("the audit did not report %q:\n%s", want, report.figures())
		}
	}
}
