// Package sqlsite gives tests an empty database of each kind that database/sql reaches, and a store on it.
package sqlsite

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // The driver.
	_ "modernc.org/sqlite"             // Likewise.

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/sqlstore"
)

// The kinds of database.
const (
	SQLite   = "sqlite"
	MariaDB  = servers.MariaDB
	MySQL    = servers.OracleMySQL
	Postgres = "postgres"
)

// OnRows are the kinds of package sqlstore, and All has Postgres too.
var (
	OnRows = []string{SQLite, MariaDB, MySQL}
	All    = []string{SQLite, MariaDB, MySQL, Postgres}
)

// URL is a database as the command line names it.
type URL string

// New returns an empty database, on a server that is shared.
func New(tb testing.TB, kind string) URL {
	tb.Helper()
	switch kind {
	case SQLite:
		return URL("sqlite://" + filepath.Join(tb.TempDir(), "store.db") + "?_pragma=busy_timeout(10000)&_pragma=synchronous(NORMAL)")
	case Postgres:
		return URL(servers.SharedPostgres(tb).NewDatabase(tb))
	}
	return URL(servers.SharedMySQL(tb, kind).NewDatabase(tb))
}

// Dialect is SQLite, MySQL or Postgres.
func (u URL) Dialect() string {
	scheme, _, _ := strings.Cut(string(u), ":")
	return scheme
}

// With adds a setting of the driver's.
func (u URL) With(setting string) URL {
	if strings.Contains(string(u), "?") {
		return u + URL("&"+setting)
	}
	return u + URL("?"+setting)
}

// Connect returns a pool that the caller closes.
func (u URL) Connect() *sql.DB {
	driver, source := u.Dialect(), strings.TrimPrefix(string(u), "sqlite://")
	switch driver {
	case Postgres:
		driver = "pgx"
	case MySQL:
		source = regexp.MustCompile(`^mysql://(.*)@([^/]*)`).ReplaceAllString(source, "$1@tcp($2)")
	}
	db := rig.Must(sql.Open(driver, source))
	db.SetMaxIdleConns(16)
	return db
}

// DB returns a pool that is closed when the test ends.
func (u URL) DB(tb testing.TB) *sql.DB {
	db := u.Connect()
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

// Store is one that can be closed.
type Store interface {
	millguard.Store
	Close()
}

// Open returns a store that warns of nothing. Postgres takes none of the options.
func (u URL) Open(ctx context.Context, db *sql.DB, opts ...sqlstore.Option) (Store, error) {
	quiet := slog.New(slog.DiscardHandler)
	switch opts = append([]sqlstore.Option{sqlstore.WithLogger(quiet)}, opts...); u.Dialect() {
	case Postgres:
		return pgstore.NewFromDB(ctx, db, pgstore.WithLogger(quiet))
	case MySQL:
		return sqlstore.NewMySQL(ctx, db, opts...)
	}
	return sqlstore.NewSQLite(ctx, db, opts...)
}

// Store is Open on a pool of its own, until the test ends.
func (u URL) Store(tb testing.TB, opts ...sqlstore.Option) Store {
	tb.Helper()
	store, err := u.Open(tb.Context(), u.DB(tb), opts...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(store.Close)
	return store
}

// Bind turns a statement's question marks into what the database takes.
func (u URL) Bind(query string) string {
	for n := 1; u.Dialect() == Postgres && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", fmt.Sprint("$", n), 1)
	}
	return query
}

// Rows returns a line for each row that a query gives, with its values between spaces.
func Rows(db *sql.DB, query string) (lines []string) {
	rows := rig.Must(db.QueryContext(context.Background(), query))
	defer rows.Close()
	for rows.Next() {
		values, targets := make([]string, len(rig.Must(rows.Columns()))), []any{}
		for i := range values {
			targets = append(targets, &values[i])
		}
		lines = append(lines, strings.Join(rig.Must(values, rows.Scan(targets...)), " "))
	}
	return rig.Must(lines, rows.Err())
}
