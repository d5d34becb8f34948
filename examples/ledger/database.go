package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/url"
	"regexp"
	"strings"

	_ "github.com/go-sql-driver/mysql" // A program of your own needs only one of these three.
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/sqlstore"
)

// ledger is a table, and a store in the same database.
type ledger struct {
	db    *sql.DB
	store interface {
		millguard.Store
		Close()
	}
	scheme, table string
	// dropStore removes what the store has made.
	dropStore string
}

func openLedger(ctx context.Context, address string) (*ledger, error) {
	own := "example_" + strings.ToLower(rand.Text())
	scheme, rest, _ := strings.Cut(address, "://")
	l := &ledger{scheme: scheme, table: own + "_ledger", dropStore: "DROP TABLE " + own}
	parts, err := url.Parse(address)
	switch {
	case scheme == "sqlite":
		if l.db, err = sql.Open("sqlite", rest); err == nil {
			l.store, err = sqlstore.NewSQLite(ctx, l.db, sqlstore.WithTable(own))
		}
	case err == nil && scheme == "mysql":
		password, _ := parts.User.Password()
		if l.db, err = sql.Open("mysql", parts.User.Username()+":"+password+"@tcp("+parts.Host+")"+parts.RequestURI()); err == nil {
			l.store, err = sqlstore.NewMySQL(ctx, l.db, sqlstore.WithTable(own))
		}
	default:
		l.dropStore = "DROP SCHEMA " + own + " CASCADE"
		if l.db, err = sql.Open("pgx", address); err == nil {
			l.store, err = pgstore.NewFromDB(ctx, l.db, pgstore.WithSchema(own))
		}
	}
	if err != nil {
		return nil, err
	}
	// The table has no unique key. The guard alone keeps an entry from being posted twice.
	_, err = l.db.ExecContext(ctx, "CREATE TABLE "+l.table+" (line bigint, account text, memo text, cents bigint, balance bigint)")
	return l, err
}

func (l *ledger) bind(query string) string {
	if l.scheme == "mysql" {
		return regexp.MustCompile(`\$\d`).ReplaceAllString(query, "?")
	}
	return query
}

func (l *ledger) drop(ctx context.Context) error {
	l.store.Close()
	_, errStore := l.db.ExecContext(ctx, l.dropStore)
	_, errTable := l.db.ExecContext(ctx, "DROP TABLE "+l.table)
	return errors.Join(errStore, errTable, l.db.Close())
}
