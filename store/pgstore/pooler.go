package pgstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	errStatementPooling = errors.New("a pooler in front of Postgres allows no transactions; set its pool_mode to transaction or session")
	errLosesStatements  = errors.New("a pooler in front of Postgres does not keep prepared statements, which pgx uses by default; " +
		"add default_query_exec_mode=exec to the URL, or set max_prepared_statements in PgBouncer 1.21 or later")
)

// checkPooler fails behind a pooler that cannot carry the store's calls. It goes by what the pooler does, since most do
// not say what they are, and it prepares none of the store's statements, which would stay behind on the server.
func (s *store) checkPooler(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	held, err := s.own(ctx)
	if err != nil {
		return fmt.Errorf("cannot query Postgres: %w", err)
	}
	defer held.giveBack()
	conn, mode := held.PgConn(), held.Config().DefaultQueryExecMode
	s.readsText = mode == pgx.QueryExecModeExec || mode == pgx.QueryExecModeSimpleProtocol
	results, err := conn.Exec(ctx, "BEGIN; SELECT pg_backend_pid()").ReadAll()
	if err == nil {
		err = conn.Exec(ctx, "ROLLBACK").Close()
	}
	switch {
	case sqlState(err) == stateProtocol && strings.Contains(err.Error(), "statement pooling"):
		return fmt.Errorf("%w (%w)", errStatementPooling, err)
	case err != nil:
		return fmt.Errorf("cannot query Postgres: %w", err)
	}
	// A pooler gives each client a process ID of its own making.
	direct := len(results) == 2 && len(results[1].Rows) == 1 && string(results[1].Rows[0][0]) == fmt.Sprint(conn.PID())
	if !direct && mode == pgx.QueryExecModeCacheStatement && s.losesStatements(ctx, conn) {
		return errLosesStatements
	}
	return nil
}

// losesStatements prepares and runs a statement on conn, and prepares one of the same name on another connection. A
// pooler that does not keep track either loses the first or clashes on the second, unless it happens to choose the
// same server twice and then another: at most one time in four.
func (s *store) losesStatements(ctx context.Context, conn *pgconn.PgConn) bool {
	held, err := s.passing(ctx)
	if err != nil {
		return false
	}
	defer held.giveBack()
	other := held.PgConn()
	for range 8 {
		name := "millguard_" + rand.Text()
		_, err = conn.Prepare(ctx, name, "SELECT 1", nil)
		if err == nil {
			_, err = conn.ExecPrepared(ctx, name, nil, nil, nil).Close()
		}
		if err == nil {
			_, err = other.Prepare(ctx, name, "SELECT 1", nil)
		}
		if errors.Join(err, conn.Deallocate(ctx, name), other.Deallocate(ctx, name)) != nil {
			break
		}
	}
	return sqlState(err) == stateNoStatement || sqlState(err) == stateStatementExists
}
