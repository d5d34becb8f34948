package sql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/lease"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/store/sqlstore"
	"github.com/millguard/millguard/verdict"
)

// bank is a rig on one database. Its table has no unique key, so that only the guard keeps a second row out.
type bank struct {
	*rig.Rig
	t     *testing.T
	kind  string
	url   sqlsite.URL
	admin *sql.DB
}

func newBank(t *testing.T, kind string, url sqlsite.URL) *bank {
	b := &bank{rig.New(t, url.Store(t)), t, kind, url, url.DB(t)}
	b.exec("CREATE TABLE effects (id varchar(50), attempt integer)")
	return b
}

func on(t *testing.T, kinds []string, test func(*bank)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(newBank(t, kind, sqlsite.New(t, kind)))
		})
	}
}

var onServers = sqlsite.All[1:]

func (b *bank) exec(statements ...string) {
	for _, statement := range statements {
		rig.Must(b.admin.ExecContext(b.Context(), statement))
	}
}

func (b *bank) effects() string {
	return strings.Join(sqlsite.Rows(b.admin, "SELECT id, attempt FROM effects ORDER BY id, attempt"), ", ")
}

type executor interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func (b *bank) write(ctx context.Context, tx executor, id string) error {
	_, err := tx.ExecContext(ctx, b.url.Bind("INSERT INTO effects VALUES (?, ?)"), id, millguard.AttemptFrom(ctx))
	return err
}

type work func(context.Context, *sql.DB) error

// inTx returns a handler that writes its row, and then calls do.
func (b *bank) inTx(do work) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		tx, err := sqlstore.TxFrom(msg.Context())
		if err == nil {
			err = b.write(msg.Context(), tx, msg.UUID)
		}
		if err == nil && do != nil {
			err = do(msg.Context(), tx)
		}
		return nil, err
	}
}

// until delivers a message until it is settled, and returns its outcomes but for the routine waits.
func (b *bank) until(h message.HandlerFunc, msg *message.Message) string {
	var story []string
	servers.Eventually(b.t, "the message is settled", func() bool {
		_, err := rig.Once(b.Context(), h, msg)
		if reason := verdict.ReasonOf(err); err != nil && reason != verdict.BackingOff && reason != verdict.InProgress {
			story = append(story, string(reason))
		}
		return err == nil
	})
	last := b.Last()
	return strings.TrimSpace(strings.Join(append(story, string(last.Outcome), string(last.Reason)), " "))
}

var (
	quick   = millguard.WithBackoff(time.Millisecond, time.Millisecond)
	errBank = errors.New("the bank is down")
)

func (b *bank) entry(seq int64) *message.Message {
	msg := rig.Draft(fmt.Sprint(seq), rig.Order)
	return b.Sign(rig.Must(msg, authz.SetOrder(msg, "account", seq)))
}

func inSequence() millguard.Option { return millguard.WithOrder(rig.Must(ordering.InSequence())) }

func TestWritesDoneRecordOutputsAndSequenceCommitTogetherOrNotAtAll(t *testing.T) {
	on(t, sqlsite.All, func(b *bank) {
		// The last of the transaction's writes fails: that of the sequence, whose record starts with the number that is done.
		b.exec(map[string][]string{
			sqlsite.SQLite: {`CREATE TRIGGER refuse BEFORE INSERT ON millguard WHEN CAST(NEW.k AS TEXT) LIKE 's %' AND CAST(NEW.v AS TEXT) LIKE '1 %'
				BEGIN SELECT RAISE(ABORT, 'refused'); END`},
			sqlsite.MySQL: {`CREATE TRIGGER refuse BEFORE INSERT ON millguard FOR EACH ROW IF NEW.k LIKE 's %' AND NEW.v LIKE '1 %' THEN SIGNAL SQLSTATE '45000'; END IF`},
			sqlsite.Postgres: {`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refused'; END $$`,
				`CREATE TRIGGER refuse BEFORE UPDATE ON millguard.sequences FOR EACH ROW WHEN (NEW.done > 0) EXECUTE FUNCTION refuse()`},
		}[b.url.Dialect()]...)
		h := b.Guard(quick, inSequence()).Middleware(func(msg *message.Message) ([]*message.Message, error) {
			_, err := b.inTx(nil)(msg)
			return []*message.Message{message.NewMessage("receipt", make([]byte, 1<<20))}, err
		})
		state := func() string {
			trace := rig.Must(rig.Must(deadletter.NewClient(b.Store)).Trace(b.Context(), deadletter.TraceQuery{ID: "1", Guard: rig.Name, Issuer: rig.Issuer}))[0]
			return fmt.Sprint(len(b.effects()) > 0, " ", trace.State == deadletter.StateDone, " ", trace.OwesOutputs)
		}
		outputs, err := rig.Once(b.Context(), h, b.entry(1))
		rig.Equal(b.t, "outputs, failure, rows, done and owed", fmt.Sprint(len(outputs), " ", err != nil, " ", state()), "0 true false false false")
		_, err = rig.Once(b.Context(), h, b.entry(2))
		rig.Equal(b.t, "the next number", verdict.ReasonOf(err), verdict.OrderGap)

		b.exec("DROP TRIGGER refuse" + map[string]string{sqlsite.Postgres: " ON millguard.sequences"}[b.kind])
		msg := b.entry(1)
		servers.Eventually(b.t, "it is done", func() bool { outputs, err = h(msg); return err == nil })
		rig.Equal(b.t, "rows, done and owed", state(), "true true true")
		rig.Equal(b.t, "rows", len(sqlsite.Rows(b.admin, "SELECT id FROM effects")), 1)
		rig.Equal(b.t, "outputs stored", rig.Must(backend.Of(b.Store)).EachOutputs(b.Context(), rig.Name, func(_ backend.Key, stored []byte) error {
			return map[bool]error{true: errBank}[len(stored) > 1<<20]
		}), errBank)
		msg.Ack()
	})
}

type cents struct{ n int64 }

func (c *cents) Value() (driver.Value, error) { return c.n, nil }

func TestAHandlerCannotEndItsTransaction(t *testing.T) {
	on(t, sqlsite.All, func(b *bank) {
		ignoring := func(statement string) work {
			return func(ctx context.Context, tx *sql.DB) error {
				_, _ = tx.ExecContext(ctx, statement)
				_ = b.write(ctx, tx, "after")
				return nil
			}
		}
		cases := map[string]work{
			"fails":        func(context.Context, *sql.DB) error { return errBank },
			"panics":       func(context.Context, *sql.DB) error { panic("broken") },
			"sends COMMIT": ignoring("/* now */ commit"),
			"passes what panics": func(ctx context.Context, tx *sql.DB) error {
				return tx.QueryRowContext(ctx, b.url.Bind("SELECT ?"), (*cents)(nil)).Err()
			},
			"sends ROLLBACK":      ignoring("ROLLBACK"),
			"leaves its own open": func(ctx context.Context, tx *sql.DB) error { return b.write(ctx, rig.Must(tx.Begin()), "own") }, //nolint:noctx // Nothing is to end it.
			"commits its own, and fails": func(ctx context.Context, tx *sql.DB) error {
				own := rig.Must(tx.BeginTx(ctx, nil))
				return errors.Join(b.write(ctx, own, "own"), own.Commit(), errBank)
			},
			"gives a statement up": func(ctx context.Context, tx *sql.DB) error {
				ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
				defer cancel()
				return ignoring(map[string]string{
					sqlsite.SQLite: "INSERT INTO effects WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT 'x', count(*) FROM n",
					sqlsite.MySQL:  "SELECT SLEEP(1)", sqlsite.Postgres: "SELECT pg_sleep(1)",
				}[b.url.Dialect()])(ctx, tx)
			},
		}
		switch b.exec("CREATE TABLE once (n integer PRIMARY KEY)", "INSERT INTO once VALUES (1)"); b.url.Dialect() {
		case sqlsite.MySQL:
			b.exec("CREATE PROCEDURE ends() COMMIT")
			cases["makes a table"], cases["calls what commits"], cases["begins"] = ignoring("CREATE TABLE more (n integer)"), ignoring("CALL ends()"), ignoring("BEGIN")
		case sqlsite.SQLite:
			cases["names its rollback"] = ignoring("ROLLBACK TRANSACTION überweisung")
			cases["has a conflict roll back"], cases["hides END"] = ignoring("INSERT OR ROLLBACK INTO once VALUES (1)"), ignoring("SELECT ';--';\n-- '\nEnd transaction")
		}
		for name, do := range cases {
			rig.Equal(b.t, name, b.until(b.Guard(quick, millguard.WithMaxAttempts(2)).Middleware(b.inTx(do)), b.Order(name)), "handler_failed rejected attempts_exhausted")
			rig.Equal(b.t, "rows of one that "+name, b.effects(), "")
		}
	})
}

func TestCodeThatIsWrittenForAPoolRunsInTheTransaction(t *testing.T) {
	on(t, sqlsite.All, func(b *bank) {
		var leaked *sql.DB
		h := b.Guard(quick).Middleware(b.inTx(func(ctx context.Context, tx *sql.DB) error {
			leaked = tx
			undone := rig.Must(tx.BeginTx(ctx, nil))
			rig.Equal(b.t, "a write beside its own transaction fails", b.write(ctx, tx, "beside") != nil, true)
			rig.Equal(b.t, "rolled back", errors.Join(b.write(ctx, undone, "undone"), undone.Rollback()), nil)
			_, err := tx.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
			rig.Equal(b.t, "a level is refused", err != nil, true)
			kept := rig.Must(tx.BeginTx(ctx, nil))
			defer func() { _ = kept.Rollback() }()
			insert, rows := rig.Must(kept.PrepareContext(ctx, b.url.Bind("INSERT INTO effects VALUES (?, 0)"))), rig.Must(kept.QueryContext(ctx, "SELECT id FROM effects"))
			defer insert.Close()
			defer rows.Close()
			for id := ""; rows.Next(); {
				rig.Must(insert.ExecContext(ctx, "copy; COMMIT "+*rig.Must(&id, rows.Scan(&id))))
			}
			rig.Must(kept.ExecContext(ctx, "UPDATE effects SET attempt = CASE WHEN id = '; END' THEN 9 ELSE attempt END"))
			if err := errors.Join(rows.Err(), kept.Commit()); err != nil || millguard.AttemptFrom(ctx) > 1 {
				return err
			}
			return errBank
		}))
		rig.Equal(b.t, "the story", b.until(h, b.Order("a")), "handler_failed done")
		rig.Equal(b.t, "a copy", b.until(h, b.Order("a")), "duplicate")
		rig.Equal(b.t, "a write after the handler fails", b.write(b.Context(), leaked, "late") != nil, true)
		rig.Equal(b.t, "rows", b.effects(), "a 2, copy; COMMIT a 0")
		_, err := sqlstore.TxFrom(b.Context())
		rig.Equal(b.t, "outside a handler", err, sqlstore.ErrNoTx)
	})
}

func TestADeadlockAndALocksTimeoutUseNoAttempt(t *testing.T) {
	on(t, onServers, func(b *bank) {
		b.exec("CREATE TABLE accounts (n integer PRIMARY KEY, balance integer)", "INSERT INTO accounts VALUES (0, 0), (1, 0)")
		add := func(ctx context.Context, tx executor, n int) error {
			_, err := tx.ExecContext(ctx, fmt.Sprint("UPDATE accounts SET balance = balance + 1 WHERE n = ", n))
			return err
		}
		guard := b.Guard(quick, millguard.WithMaxAttempts(1))
		var locked, all sync.WaitGroup
		stories := make([]string, 2)
		locked.Add(2)
		for n := range 2 {
			meet := sync.OnceFunc(func() { locked.Done(); locked.Wait() })
			all.Go(func() {
				stories[n] = b.until(guard.Middleware(b.inTx(func(ctx context.Context, tx *sql.DB) error {
					err := add(ctx, tx, n)
					meet()
					return errors.Join(err, add(ctx, tx, 1-n))
				})), b.Order(fmt.Sprint(n)))
			})
		}
		all.Wait()
		rig.Equal(b.t, fmt.Sprint("one has lost in ", stories), strings.Contains(fmt.Sprint(stories), "store_unavailable"), true)

		holder, runs := rig.Must(b.admin.BeginTx(b.Context(), nil)), 0
		rig.Equal(b.t, "locked", add(b.Context(), holder, 0), nil)
		rig.Equal(b.t, "after a timeout", b.until(guard.Middleware(b.inTx(func(ctx context.Context, tx *sql.DB) error {
			if runs++; runs == 2 {
				_ = holder.Rollback()
			}
			rig.Must(tx.ExecContext(ctx, map[string]string{sqlsite.MySQL: "SET innodb_lock_wait_timeout = 1", sqlsite.Postgres: "SET LOCAL lock_timeout = 100"}[b.url.Dialect()]))
			return add(ctx, tx, 0)
		})), b.Order("2")), "store_unavailable done")
		rig.Equal(b.t, "rows and balances", b.effects()+fmt.Sprint(sqlsite.Rows(b.admin, "SELECT balance FROM accounts ORDER BY n")), "0 1, 1 1, 2 1[3 2]")
	})
}

func TestALostConnectionUsesNoAttempt(t *testing.T) {
	on(t, onServers, func(b *bank) {
		for _, then := range []string{"writes", "returns"} {
			runs := 0
			story := b.until(b.Guard(quick, millguard.WithMaxAttempts(1)).Middleware(b.inTx(func(ctx context.Context, tx *sql.DB) error {
				if runs++; runs > 1 {
					return nil
				} else if b.kind == sqlsite.Postgres {
					b.exec("SELECT pg_terminate_backend(" + sqlsite.Rows(tx, "SELECT pg_backend_pid()")[0] + ", 10000)")
				} else {
					b.exec("KILL " + sqlsite.Rows(tx, "SELECT CONNECTION_ID()")[0])
				}
				if then == "writes" {
					return b.write(ctx, tx, "after")
				}
				return nil
			})), b.Order(then))
			rig.Equal(b.t, "one that then "+then, story, "store_unavailable done")
		}
		rig.Equal(b.t, "rows", b.effects(), "returns 1, writes 1")
	})
}

// Its lease is renewed after its snapshot is taken, and with MariaDB's later default a locking read then fails.
func TestASlowHandlerCommitsAndAStalledOneDoesNot(t *testing.T) {
	t.Parallel()
	for _, kind := range onServers {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b := newBank(t, kind, sqlsite.New(t, kind).With(map[string]string{
				sqlsite.MariaDB: "innodb_snapshot_isolation=ON", sqlsite.MySQL: "time_zone=%27-05:00%27", sqlsite.Postgres: "default_transaction_isolation=serializable",
			}[kind]))
			store := rig.Must(backend.Of(b.Store))
			h := b.Guard(quick, millguard.WithLease(3*time.Second)).Middleware(b.inTx(func(_ context.Context, tx *sql.DB) error {
				sqlsite.Rows(tx, "SELECT id FROM effects")
				last := time.Hour
				servers.Eventually(t, "the lease is renewed", func() (renewed bool) {
					left := rig.Must(store.Look(t.Context(), keyOf("slow"))).Wait
					renewed, last = left > last, left
					return renewed
				})
				return nil
			}))
			rig.Equal(t, "the slow one", b.until(h, b.Order("slow")), "done")
			_, err := rig.Once(t.Context(), b.Guard(quick).Middleware(b.inTx(func(ctx context.Context, _ *sql.DB) error {
				rec := rig.Must(store.Look(ctx, keyOf("stalled")))
				rig.Must(store.Claim(ctx, backend.Request{Key: keyOf("stalled"), Fingerprint: rec.Fingerprint, Owner: "another", Forgive: rec.Owner, Lease: time.Hour, Retention: time.Hour}))
				return nil
			})), b.Order("stalled"))
			rig.Equal(t, "the one that was taken over", fmt.Sprint(verdict.ReasonOf(err), " ", b.effects()), "lease_lost slow 1")
		})
	}
}

func keyOf(id string) backend.Key { return lease.KeyOf(rig.Name, rig.Issuer, id) }

func TestHandlersThatAlsoQueryASmallPoolAllFinish(t *testing.T) {
	on(t, sqlsite.All, func(b *bank) {
		db := b.url.DB(b.t)
		db.SetMaxOpenConns(map[bool]int{true: 5, false: 3}[b.kind == sqlsite.SQLite])
		store := rig.Must(b.url.Open(b.Context(), db))
		defer store.Close()
		b.Store = store
		h := b.Guard(quick, millguard.WithMaxAttempts(1)).Middleware(b.inTx(func(context.Context, *sql.DB) error {
			sqlsite.Rows(db, "SELECT 1")
			return nil
		}))
		var all sync.WaitGroup
		for n := range 12 {
			all.Go(func() { b.until(h, b.Order(fmt.Sprint(n))) })
		}
		all.Wait()
		rig.Equal(b.t, "rows", len(sqlsite.Rows(b.admin, "SELECT id FROM effects")), 12)
	})
}

func TestAServerThatCrashesLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	server := servers.RealMySQL(t, servers.MariaDB)
	b := newBank(t, sqlsite.MariaDB, sqlsite.URL(server.NewDatabase(t)))
	crash := sync.OnceFunc(func() {
		server.Crash()
		server.Restart(t)
	})
	h := b.Guard(quick, millguard.WithMaxAttempts(1), millguard.WithLease(time.Minute)).Middleware(b.inTx(func(context.Context, *sql.DB) error {
		crash()
		return nil
	}))
	rig.Equal(t, "the story", b.until(h, b.Order("a"))+"; "+b.until(h, b.Order("a"))+"; "+b.effects(), "store_unavailable done; duplicate; a 1")
}

// The cancellations sweep over a call, so that some fall inside its transaction. SQLite keeps the lock of a connection that is
// closed with statements still prepared.
func TestACallThatIsCancelledLeavesNoLockBehind(t *testing.T) {
	on(t, sqlsite.OnRows, func(b *bank) {
		store, other := rig.Must(backend.Of(b.Store)), rig.Must(backend.Of(b.url.Store(b.t)))
		for i := range 200 {
			began := time.Now()
			if err := other.SetFact(b.Context(), rig.Name, "whole", fmt.Append(nil, i)); err != nil {
				b.t.Fatalf("after %d cancelled calls: %v", i, err)
			}
			ctx, cancel := context.WithTimeout(b.Context(), time.Since(began)*time.Duration(i%20)/16)
			_ = store.SetFact(ctx, rig.Name, "cut short", fmt.Append(nil, i))
			cancel()
		}
	})
}
