// Package sql_test holds the stores on database/sql to their promises, on SQLite, MariaDB, MySQL and Postgres.
package sql_test

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/storetest"
	"github.com/millguard/millguard/store/sqlstore"
)

func TestMain(m *testing.M) { os.Exit(servers.Keep(m)) }

func TestSuite(t *testing.T) {
	for _, kind := range sqlsite.All {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			url := sqlsite.New(t, kind)
			storetest.Run(t, func(t *testing.T, test func(*testing.T, storetest.Subject)) {
				if kind == sqlsite.Postgres {
					url = sqlsite.New(t, kind)
				}
				store := url.Store(t, sqlstore.WithTable("t"+strings.ToLower(rand.Text())), sqlstore.WithCleanupInterval(100*time.Millisecond))
				test(t, storetest.Subject{Store: store, Pass: time.Sleep})
			})
		})
	}
}
