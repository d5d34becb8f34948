package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/ctxkey"
	"github.com/millguard/millguard/internal/protocol"
	"github.com/millguard/millguard/internal/sqltx"
)

// sqlite has one connection that writes, for the store's steps and handlers' transactions alike. At most one handler waits
// for it, so a step waits for at most two. It is also the protocol.Renewals, in a file of their own.
type sqlite struct {
	s              *store
	writer, leases *sqltx.Pool
	// yielded is when this process last left the file to the others. It belongs to whoever has the writer.
	yielded time.Time
}

// The store does its own waiting, in shorter sleeps than SQLite's, and within its contexts.
const noWaiting = "PRAGMA busy_timeout = 0"

var inProcess = sqltx.Tuning{InProcess: true}

func (l *sqlite) open(ctx context.Context, s *store) error {
	if len(s.allowed) > 0 {
		return errors.New("InsecureAllowTables is only for MySQL")
	}
	if most := s.db.Stats().MaxOpenConnections; most > 0 && most < 5 {
		return fmt.Errorf("SetMaxOpenConns(%d) is too few: the store keeps 4 for itself, and lets only one of them write", most)
	}
	l.s, s.quoted, s.line = s, `main."`+s.table+`"`, make(sqltx.Line, 1)
	s.readers, l.writer = s.newPool(2, inProcess, noWaiting), s.newPool(1, inProcess, noWaiting)
	var file string
	if err := s.query(ctx, "SELECT file FROM pragma_database_list WHERE name = 'main'", nil, []any{&file}, nil); err != nil {
		return fmt.Errorf("cannot query SQLite: %w", err)
	} else if file == "" {
		return errors.New("the database is in memory or temporary, so each connection has its own and none lasts; name a file, or use memstore")
	}
	if err := l.checkPragmas(ctx); err != nil {
		return err
	}
	l.leases = s.newPool(1, inProcess, noWaiting, "ATTACH '"+strings.ReplaceAll(file, "'", "''")+"-leases' AS leases",
		"PRAGMA leases.journal_mode = WAL", "PRAGMA leases.synchronous = NORMAL",
		"CREATE TABLE IF NOT EXISTS leases.renewals_v1 (until INTEGER, lease TEXT, PRIMARY KEY (lease)) WITHOUT ROWID")
	if !s.migrates { // Perhaps this is no store, and then it gets no second file.
		return nil
	}
	_, err := l.Renewed(ctx, "")
	return err
}

func (l *sqlite) pragma(ctx context.Context, name string) (value string, err error) {
	err = l.s.query(ctx, "PRAGMA "+name, nil, []any{&value}, nil)
	return value, err
}

func (l *sqlite) checkPragmas(ctx context.Context) error {
	for _, p := range []struct{ name, bad, why string }{
		{"synchronous", "0", "OFF, so a crash can damage the file; set it to FULL"},
		{"locking_mode", "exclusive", "EXCLUSIVE, so the store's connections would lock each other out"},
		{"read_uncommitted", "1", "on, so a write that is rolled back can be taken for done"},
		{"query_only", "1", "on, so nothing can be stored"},
		{"journal_mode", "off", "OFF, so nothing can be rolled back; set it to WAL"},
		{"journal_mode", "memory", "MEMORY, so a crash can damage the file; set it to WAL"},
	} {
		if value, err := l.pragma(ctx, p.name); err != nil {
			return err
		} else if value == p.bad {
			return fmt.Errorf("the pragma %s is %s", p.name, p.why)
		}
	}
	var tables int
	err := l.s.query(ctx, "SELECT count(*) FROM sqlite_master", nil, []any{&tables}, nil)
	setting := "journal_mode"
	if err != nil || (tables == 0 && !l.s.migrates) {
		return err
	} else if tables == 0 {
		setting += " = WAL"
	}
	mode, err := l.pragma(ctx, setting)
	if err == nil && mode != "wal" {
		err = fmt.Errorf("the pragma journal_mode is %s, so a handler's transaction would keep leases from being read; run PRAGMA journal_mode = WAL once",
			strings.ToUpper(mode))
	}
	return err
}

func (l *sqlite) hasTable(ctx context.Context) (there bool, err error) {
	err = l.s.query(ctx, "SELECT count(*) FROM sqlite_master WHERE name = ?", []any{l.s.table}, []any{&there}, nil)
	return there, err
}

// createTable has keys that are blobs, which no collation applies to.
func (l *sqlite) createTable(ctx context.Context) error {
	return l.s.transact(ctx, true, func(c *sqltx.Conn) error {
		return errors.Join(
			c.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+l.s.quoted+" (k BLOB NOT NULL PRIMARY KEY, v BLOB NOT NULL, expires INTEGER)"),
			c.Exec(ctx, fmt.Sprintf(`CREATE INDEX IF NOT EXISTS main."%s_expires" ON %[1]q (expires) WHERE expires IS NOT NULL`, l.s.table)))
	})
}

func (l *sqlite) Inspect(ctx context.Context) ([]backend.Finding, error) {
	synchronous, err := l.pragma(ctx, "synchronous")
	if err != nil {
		return nil, fmt.Errorf("cannot query SQLite: %w", err)
	}
	return []backend.Finding{unsoundIf(synchronous < "2", backend.Persistence,
		"SQLite has the pragma synchronous below FULL; a loss of power can forget messages that were acked")}, nil
}

var errWaitsForItself = errors.New("sqlstore: SQLite's one writer is this handler's own transaction; call idempotency.Do before TxFrom")

func (l *sqlite) begin(ctx context.Context, writes bool) (*sqltx.Conn, error) {
	pool, statement := l.s.readers, "BEGIN"
	if writes {
		pool, statement = l.writer, "BEGIN IMMEDIATE"
	}
	if t, _ := ctx.Value(ctxkey.Tx).(*transaction); writes && t != nil && t.s == l.s && t.open.Load() {
		return nil, errWaitsForItself
	}
	c, err := pool.Get(ctx)
	if err != nil {
		return nil, fmt.Errorf("SQLite is busy, or cannot be opened: %w", err)
	}
	// SQLite keeps no line, so a process that always has more to write leaves gaps that are longer than the others' sleeps.
	if writes && time.Since(l.yielded) > 50*time.Millisecond {
		backoff.Sleep(ctx, time.Until(c.Used().Add(2*time.Millisecond)))
		l.yielded = time.Now()
	}
	if err := l.s.retry(ctx, func() error { return c.Exec(context.WithoutCancel(ctx), statement) }); err != nil {
		c.Release(l.faultOf(err) == conflict)
		return nil, err
	}
	return c, nil
}

func (*sqlite) headQuery() (now, lock string) { return "0", "" }

var (
	// sqliteText is what a statement has that is not a keyword: strings, quoted names and comments.
	sqliteText    = regexp.MustCompile("(?s)'[^']*'|\"[^\"]*\"|`[^`]*`|\\[[^\\]]*\\]|--[^\n]*|/\\*.*?(?:\\*/|$)")
	sqliteTrigger = regexp.MustCompile(`(?is)\bCREATE\s+(?:TEMP\w*\s+)?TRIGGER\b.*?;\s*END\b`)
	// sqliteEnds finds the only statements that end a transaction. SQLite has no procedure that could hide one.
	sqliteEnds = regexp.MustCompile(`(?i)(?:^|;)[\s\x{feff}]*(?:COMMIT\b|END\b|BEGIN\b|ROLLBACK(?:\s+TRANSACTION(?:\s+[^\s;]+)?)?\s*(?:;|$))`)
)

func endsOnSQLite(query string) bool {
	// Most are one statement that starts with its verb, and the patterns take as long as SQLite does to run one.
	verb, _, _ := strings.Cut(strings.TrimSpace(query), " ")
	if !strings.Contains(query, ";") && slices.Contains([]string{"INSERT", "UPDATE", "DELETE", "SELECT"}, strings.ToUpper(verb)) {
		return false
	}
	return sqliteEnds.MatchString(sqliteTrigger.ReplaceAllString(sqliteText.ReplaceAllString(query, " "), "CREATE"))
}

func (l *sqlite) beginHandler(ctx context.Context) (*session, error) {
	c, err := l.s.line.Join(ctx, func(ctx context.Context) (*sqltx.Conn, error) { return l.begin(ctx, true) })
	if err != nil {
		return nil, err
	}
	return &session{
		Conn: c,
		ends: endsOnSQLite,
		// Some failures roll everything back, and only then can a transaction begin.
		survives: func(ctx context.Context) bool { return c.Exec(context.WithoutCancel(ctx), "BEGIN") != nil },
		end: func(ctx context.Context, commit bool) (err error) {
			if commit {
				err = c.Exec(context.WithoutCancel(ctx), "COMMIT")
			}
			c.Release((commit && err == nil) || c.Exec(ctx, "ROLLBACK") == nil)
			return err
		},
	}, nil
}

// faultOf goes by SQLite's own words, which every driver passes on.
func (*sqlite) faultOf(err error) fault {
	if err == nil {
		return other
	}
	for words, kind := range map[string]fault{
		"database is locked": conflict, "database table is locked": conflict, "locking protocol": conflict, "FOREIGN KEY constraint failed": refused,
		"database or disk is full": unwell, "disk I/O error": unwell, "attempt to write a readonly database": unwell,
	} {
		if strings.Contains(err.Error(), words) {
			return kind
		}
	}
	return other
}

// onLeases runs statements that each commit by themselves, and so lock only the file that they write.
func (l *sqlite) onLeases(ctx context.Context, work func(*sqltx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, l.s.timeout)
	defer cancel()
	return l.s.retry(ctx, func() error {
		c, err := l.leases.Get(ctx)
		if err == nil {
			err = work(c)
			c.Release(err == nil || l.faultOf(err) == conflict)
		}
		return err
	})
}

func (l *sqlite) Renew(ctx context.Context, lease string, until int64) (int64, error) {
	err := l.onLeases(ctx, func(c *sqltx.Conn) error {
		if err := c.Exec(ctx, "DELETE FROM leases.renewals_v1 WHERE until < ?", time.Now().Add(-time.Minute).UnixNano()); err != nil {
			return err
		}
		return c.Exec(ctx, "INSERT INTO leases.renewals_v1 VALUES (?, ?) ON CONFLICT (lease) DO UPDATE SET until = max(until, excluded.until)", until, l.s.table+" "+lease)
	})
	return time.Now().UnixNano(), err
}

func (l *sqlite) Renewed(ctx context.Context, lease string) (int64, error) {
	var until sql.NullInt64
	err := l.onLeases(ctx, func(c *sqltx.Conn) error {
		return c.Query(ctx, "SELECT until FROM leases.renewals_v1 WHERE lease = ?", []any{l.s.table + " " + lease}, []any{&until}, nil)
	})
	return until.Int64, err
}

var _ protocol.Renewals = (*sqlite)(nil)
