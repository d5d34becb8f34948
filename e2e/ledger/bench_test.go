package ledger_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/sqlstore"
)

// BenchmarkTransaction runs one handler in a bare transaction and in a guard's, by turns, so that other load on the
// machine falls on both. The smaller the handler, the more the guard weighs.
func BenchmarkTransaction(b *testing.B) {
	handlers := map[string]func(*message.Message, pgx.Tx, entry) error{
		"ledger": func(msg *message.Message, tx pgx.Tx, e entry) error { return post(msg.Context(), tx, e) },
		"insert": func(msg *message.Message, tx pgx.Tx, e entry) error {
			_, err := tx.Exec(msg.Context(), "INSERT INTO entries (account, seq) VALUES ($1, $2)", e.Account, e.Seq)
			return err
		},
	}
	for _, fsync := range []string{"on", "off"} {
		server := servers.RealPostgres(b, "fsync="+fsync)
		for _, handler := range []string{"ledger", "insert"} {
			for _, parallel := range []int{1, 8} {
				b.Run(fmt.Sprintf("fsync=%s/handler=%s/parallel=%d", fsync, handler, parallel), func(b *testing.B) {
					comparePgx(b, server.NewDatabase(b), parallel, func(msg *message.Message, tx pgx.Tx) error {
						var e entry
						if err := json.Unmarshal(msg.Payload, &e); err != nil {
							return err
						}
						return handlers[handler](msg, tx, e)
					})
				})
			}
		}
	}
}

func comparePgx(b *testing.B, url string, parallel int, handle func(*message.Message, pgx.Tx) error) {
	pool, quiet := servers.PostgresPool(b, url+"&pool_max_conns=8"), slog.New(slog.DiscardHandler)
	db := createTables(b, sqlsite.URL(url), 100)
	store := rig.Must(pgstore.New(b.Context(), pool, pgstore.WithLogger(quiet)))
	defer store.Close()
	bare := func(msg *message.Message) ([]*message.Message, error) {
		return nil, pgx.BeginFunc(msg.Context(), pool, func(tx pgx.Tx) error { return handle(msg, tx) })
	}
	compare(b, db, store, parallel, bare, func(msg *message.Message) ([]*message.Message, error) {
		tx, err := pgstore.TxFrom(msg.Context())
		if err != nil {
			return nil, err
		}
		return nil, handle(msg, tx)
	})
}

// BenchmarkDatabaseSQL is the same for the ledger's handler on database/sql, with every commit synced to disk.
func BenchmarkDatabaseSQL(b *testing.B) {
	for _, kind := range sqlsite.All {
		b.Run(kind, func(b *testing.B) {
			var database func(testing.TB) string
			switch kind {
			case sqlsite.SQLite:
				database = func(tb testing.TB) string {
					return strings.Replace(string(sqlsite.New(tb, kind)), "NORMAL", "FULL", 1) + "&_txlock=immediate"
				}
			case sqlsite.Postgres:
				database = servers.RealPostgres(b, "fsync=on").NewDatabase
			default:
				database = servers.RealMySQL(b, kind, "innodb-flush-log-at-trx-commit=1").NewDatabase
			}
			for _, parallel := range []int{1, 8} {
				b.Run(fmt.Sprint("parallel=", parallel), func(b *testing.B) { compareSQL(b, sqlsite.URL(database(b)), parallel) })
			}
		})
	}
}

func compareSQL(b *testing.B, url sqlsite.URL, parallel int) {
	store, db := url.Store(b), createTables(b, url, 100)
	if url.Dialect() == sqlsite.SQLite { // That is its fastest: the writers wait in line, and not in SQLite's sleeps.
		db.SetMaxOpenConns(1)
	}
	entryOf := func(msg *message.Message) (e entry) { return *rig.Must(&e, json.Unmarshal(msg.Payload, &e)) }
	compare(b, db, store, parallel, func(msg *message.Message) ([]*message.Message, error) {
		tx := rig.Must(db.BeginTx(msg.Context(), nil))
		return nil, errors.Join(postSQL(msg.Context(), url, tx, entryOf(msg)), tx.Commit())
	}, func(msg *message.Message) ([]*message.Message, error) {
		return nil, postSQL(msg.Context(), url, rig.Must(sqlstore.TxFrom(msg.Context())), entryOf(msg))
	})
}

func compare(b *testing.B, db *sql.DB, store millguard.Store, parallel int, bare, inGuard message.HandlerFunc) {
	guarded := rig.Must(millguard.New(name, millguard.WithStore(store), millguard.WithLogger(slog.New(slog.DiscardHandler)))).Middleware(inGuard)
	const turn = 64
	run := func(h message.HandlerFunc) time.Duration {
		began := time.Now()
		var all sync.WaitGroup
		for account := range parallel {
			all.Go(func() {
				for range turn / parallel {
					msg := message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, `{"account":%d,"seq":1}`, account))
					if _, err := rig.Once(b.Context(), h, msg); err != nil {
						b.Error(err)
					}
				}
			})
		}
		all.Wait()
		return time.Since(began)
	}
	run(bare)
	run(guarded)
	var bareTime, guardedTime time.Duration
	for b.Loop() {
		bareTime += run(bare)
		guardedTime += run(guarded)
	}
	var entries int
	if err := db.QueryRowContext(b.Context(), "SELECT count(*) FROM entries").Scan(&entries); err != nil || entries != 2*turn*(b.N+1) {
		b.Fatalf("%d entries were committed: %v", entries, err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(turn*b.N)/bareTime.Seconds(), "bare/s")
	b.ReportMetric(float64(turn*b.N)/guardedTime.Seconds(), "guarded/s")
	b.ReportMetric(bareTime.Seconds()/guardedTime.Seconds(), "ratio")
}
