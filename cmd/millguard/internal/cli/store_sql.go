package cli

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/spf13/cobra"
	_ "modernc.org/sqlite" // The driver.

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/store/sqlstore"
)

// openSQLStore leaves migrations and clean-up to the workers. rest is the URL after its scheme.
func openSQLStore(cmd *cobra.Command, scheme, rest string) (deadletter.Store, func(), error) {
	opts := []sqlstore.Option{sqlstore.WithoutMigrations(), sqlstore.WithCleanupInterval(0), sqlstore.WithLogger(slog.New(slog.DiscardHandler))}
	place, parameters, _ := strings.Cut(rest, "?")
	query, err := url.ParseQuery(parameters)
	switch {
	case err != nil:
		return nil, nil, errNotAURL
	case query.Has("prefix") || query.Has("schema"):
		return nil, nil, fmt.Errorf("--store: a %s URL takes ?table=, not ?prefix= or ?schema=", scheme)
	case query.Has("table"):
		opts, parameters = append(opts, sqlstore.WithTable(query.Get("table"))), withoutParameter(parameters, "table")
	}
	var db *sql.DB
	open := sqlstore.NewSQLite
	if scheme == "mysql" { // No handler runs here, so the other tables' engines do not matter.
		open, opts = sqlstore.NewMySQL, append(opts, sqlstore.InsecureAllowTables("*"))
		db, place, err = connectMySQL(rest, parameters)
	} else if _, err = os.Stat(place); err == nil { // The driver would make a file that is missing.
		db, err = sql.Open("sqlite", place+"?"+parameters)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("--store: %w", err)
	}
	store, err := open(cmd.Context(), db, opts...)
	if err != nil {
		_ = db.Close()
		if errors.Is(err, sqlstore.ErrNotMigrated) {
			err = fmt.Errorf("%w; check the database and ?table=, or start a worker first", err)
		}
		return nil, nil, fmt.Errorf("cannot use the store at %s: %w", place, err)
	}
	return store, func() {
		store.Close()
		_ = db.Close()
	}, nil
}

// connectMySQL also returns the host, which is all of the URL that an error may repeat.
func connectMySQL(rest, parameters string) (_ *sql.DB, host string, _ error) {
	address, err := url.Parse("mysql://" + rest)
	if err != nil || address.Host == "" || spillsPassword(address) {
		return nil, "", errors.New("a MySQL URL is mysql://USER:PASSWORD@HOST:PORT/DATABASE; escape any special character in a password")
	}
	config, err := mysql.ParseDSN("tcp(" + address.Host + ")/" + url.PathEscape(strings.TrimPrefix(address.Path, "/")) + "?" + parameters)
	if err != nil {
		return nil, "", fmt.Errorf("a setting in the MySQL URL is wrong: %w", err)
	}
	config.Passwd, _ = address.User.Password()
	config.User, config.Timeout, config.Logger = address.User.Username(), cmp.Or(config.Timeout, 10*time.Second), &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, "", err
	}
	return sql.OpenDB(connector), address.Host, nil
}
