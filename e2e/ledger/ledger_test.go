// Package ledger_test keeps a ledger in each database with workers that are killed.
package ledger_test

import (
	"cmp"
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
)

var (
	seed     = flag.Uint64("seed", 1, "decides the order of the messages, their copies, and which worker is killed when")
	accounts = flag.Int("accounts", 8, "how many accounts get 100 entries each")
)

func TestMain(m *testing.M) {
	if os.Getenv(databaseVar) != "" {
		runWorker()
	}
	m.Run()
}

const entriesEach, workers = 100, 3

// createTables makes nothing unique, so only the guard keeps an entry from being posted twice or out of order.
func createTables(tb testing.TB, url sqlsite.URL, accounts int) *sql.DB {
	db, serial := url.DB(tb), map[string]string{sqlsite.SQLite: "integer PRIMARY KEY"}[url.Dialect()]
	rig.Must(db.ExecContext(tb.Context(), "CREATE TABLE accounts (account integer PRIMARY KEY, balance bigint NOT NULL)"))
	rig.Must(db.ExecContext(tb.Context(), "CREATE TABLE entries (posted "+cmp.Or(serial, "serial")+", account integer, seq integer, balance bigint)"))
	for account := range accounts {
		rig.Must(db.ExecContext(tb.Context(), fmt.Sprintf("INSERT INTO accounts VALUES (%d, 0)", account)))
	}
	return db
}

func TestEveryEntryIsPostedOnceAndInOrderThoughWorkersAreKilled(t *testing.T) {
	for kind, handlers := range map[string][workers]string{
		sqlsite.Postgres: {onPgx, onSQL, onPgx}, sqlsite.SQLite: {onSQL, onSQL, onSQL}, sqlsite.MariaDB: {onGORM, onGORM, onGORM}, sqlsite.MySQL: {onSQL, onSQL, onSQL},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			keepLedger(t, sqlsite.New(t, kind), handlers)
		})
	}
}

func keepLedger(t *testing.T, url sqlsite.URL, handlers [workers]string) {
	broker, store, died := servers.RealRedis(t), rig.Must(deadletter.NewClient(url.Store(t))), filepath.Join(t.TempDir(), "died")
	db, client := createTables(t, url, *accounts), broker.Client()
	count := func(query string) int { return rig.Must(strconv.Atoi(sqlsite.Rows(db, query)[0])) }
	status := func() deadletter.Status { return rig.Must(store.Status(context.WithoutCancel(t.Context()), name))[0] }
	t.Cleanup(func() {
		if t.Failed() { // This tells a slow machine from a message that nothing will wake.
			t.Logf("%d entries; store: %+v; broker: %+v", count("SELECT count(*) FROM entries"), status(), client.XInfoGroups(context.Background(), topic).Val())
		}
	})
	random := rand.New(rand.NewPCG(*seed, 0))
	messages := shuffledEntries(random)
	if err := rig.Must(redisstream.NewPublisher(redisstream.PublisherConfig{Client: client}, nil)).Publish(topic, messages...); err != nil {
		t.Fatal(err)
	}

	var all []*servers.Process
	start := func(worker int) *servers.Process {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), databaseVar+"="+string(url), brokerVar+"="+broker.Addr, handlerVar+"="+handlers[worker], diedVar+"="+died)
		all = append(all, servers.Start(t, cmd, syscall.SIGKILL))
		return all[len(all)-1]
	}
	var running [workers]*servers.Process
	for i := range running {
		running[i] = start(i)
	}
	// Kills follow the progress and not the clock, so that a slow machine has as many as a fast one.
	posted := func() int { return count("SELECT coalesce(max(posted), 0) FROM entries") }
	read := func() (n int) {
		for _, group := range client.XInfoGroups(t.Context(), topic).Val() {
			n = int(group.EntriesRead)
		}
		return n
	}
	entries := *accounts * entriesEach
	for step, stride := 0, entries/10; step < len(messages)+entries-stride; {
		step += 1 + random.IntN(stride)
		servers.Eventually(t, "the workers get on", func() bool { return read()+posted() >= step })
		victim := random.IntN(workers)
		running[victim].Stop(syscall.SIGKILL)
		running[victim] = start(victim)
	}
	servers.Eventually(t, "the broker and the store have nothing left", func() bool {
		return read() >= len(messages) && client.XPending(t.Context(), topic, name).Val().Count == 0 && status().Held == 0
	})

	rig.Equal(t, "dead letters", status().Letters, 0)
	rig.Equal(t, "entries", count("SELECT count(*) FROM entries"), entries)
	// Entry n adds n, so the balance after it is a triangular number.
	rig.Equal(t, "entries out of place, or with a wrong balance", count(`SELECT count(*) FROM (
		SELECT seq, balance, row_number() OVER (PARTITION BY account ORDER BY posted) AS place FROM entries) e
		WHERE seq <> place OR balance <> seq * (seq + 1) / 2`), 0)
	rig.Equal(t, "accounts with the right balance", count("SELECT count(*) FROM accounts WHERE balance = 5050"), *accounts)
	_, err := os.Stat(died)
	rig.Equal(t, "some worker died between its write and the commit", err, nil)
	for _, worker := range all {
		rig.Equal(t, "a worker panicked or had a data race", strings.Contains(worker.Output(), "goroutine "), false)
	}
	t.Logf("seed %d: %d messages, %d kills", *seed, len(messages), len(all)-workers)
}

// shuffledEntries returns every entry, signed, and a second copy of about one in five.
func shuffledEntries(random *rand.Rand) []*message.Message {
	signer := rig.Must(authz.NewSigner(issuer, signingKey(), authz.WithScopes(scope)))
	var messages []*message.Message
	for account := range *accounts {
		for seq := 1; seq <= entriesEach; seq++ {
			draft := rig.Draft(fmt.Sprint(account, "/", seq), fmt.Sprintf(`{"account":%d,"seq":%d}`, account, seq))
			if err := authz.SetOrder(draft, fmt.Sprint(account), int64(seq)); err != nil {
				panic(err)
			}
			signed := rig.Must(signer.Sign(topic, draft))
			if messages = append(messages, signed); random.IntN(5) == 0 {
				messages = append(messages, signed.Copy())
			}
		}
	}
	random.Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] })
	return messages
}
