package letters_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/pgstore"
)

// suite stops the servers, which are slow to start, only after the last test.
type suite struct{ *testing.M }

func (s suite) Run() int { return servers.Keep(s.M) }

func postgresSite(tb testing.TB) site {
	url := servers.SharedPostgres(tb).NewDatabase(tb)
	pool, raw := servers.PostgresPool(tb, url), servers.PostgresPool(tb, url+"&bytea_output=escape")
	store := rig.Must(pgstore.New(tb.Context(), pool, pgstore.WithCleanupInterval(time.Second), pgstore.WithLogger(rig.New(tb, nil).Logger())))
	tb.Cleanup(store.Close)
	return site{store, url, func() string { return dumpPostgres(raw) }}
}

// dumpPostgres returns a line for each row.
func dumpPostgres(pool *pgxpool.Pool) string {
	column := func(query string) []string {
		return rig.Must(pgx.CollectRows(rig.Must(pool.Query(context.Background(), query)), pgx.RowTo[string]))
	}
	var rows []string
	for _, table := range column("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = 'millguard' ORDER BY 1") {
		rows = append(rows, column(fmt.Sprintf("SELECT t::text FROM millguard.%s t ORDER BY 1", table))...)
	}
	return strings.Join(rows, "\n")
}
