package sqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/sqltx"
)

// mysql is MySQL and MariaDB. A step locks its head's row, at READ COMMITTED so that it locks no gap.
type mysql struct {
	s *store
	// current goes before a statement that must see the latest row in a handler's transaction.
	current string
}

func seconds(d time.Duration) int64 { return int64(min(d, 24*24*time.Hour)/time.Second) + 1 }

func (m *mysql) open(ctx context.Context, s *store) error {
	own, err := sqltx.Share(s.db, 0)
	if err != nil {
		return err
	}
	// The server closes a connection that is idle for its wait_timeout, and so ends the locks of a worker that freezes. A
	// worker that is well closes it first, or the driver and the server would each log it.
	idle := sqltx.Tuning{Ping: s.timeout, Close: s.timeout}
	m.s, s.line, s.readers = s, sqltx.NewLine(s.db, own), s.newPool(own, idle, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
		fmt.Sprintf("SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', completion_type = 0, time_zone = '+00:00', "+
			"innodb_lock_wait_timeout = %d, wait_timeout = %d", seconds(s.timeout), seconds(2*s.timeout)))
	var name sql.NullString
	if err := s.query(ctx, "SELECT DATABASE()", nil, []any{&name}, nil); err != nil {
		return fmt.Errorf("cannot query MySQL: %w", err)
	} else if !name.Valid {
		return errors.New("the connection names no database")
	}
	s.quoted = "`" + strings.ReplaceAll(name.String, "`", "``") + "`.`" + s.table + "`"
	settings, err := m.settings(ctx)
	if _, has := settings["innodb_snapshot_isolation"]; has { // With it, a lease that is renewed during a handler would fail its commit.
		m.current = "SET STATEMENT innodb_snapshot_isolation = OFF FOR "
	}
	switch packet := settings["max_allowed_packet"]; {
	case err != nil:
		return err
	case settings["log_bin"] == "ON" && settings["binlog_format"] == "STATEMENT":
		return errors.New("binlog_format is STATEMENT, under which InnoDB refuses the store's writes; set it to ROW or MIXED")
	case settings["wsrep_on"] == "ON":
		return errors.New("wsrep_on is ON, and a Galera cluster neither shares row locks nor has XA transactions")
	case fmt.Sprintf("%010s", packet) < "0004194304":
		return fmt.Errorf("max_allowed_packet is %s, and the store needs 4 MiB", packet)
	}
	return m.checkEngines(ctx)
}

func (m *mysql) settings(ctx context.Context) (map[string]string, error) {
	var name, value string
	settings := map[string]string{}
	err := m.s.query(ctx, `SHOW VARIABLES WHERE Variable_name IN ('innodb_snapshot_isolation', 'log_bin', 'binlog_format', 'wsrep_on',
		'max_allowed_packet', 'read_only', 'innodb_flush_log_at_trx_commit', 'sync_binlog')`, nil, []any{&name, &value}, func() { settings[name] = value })
	return settings, err
}

func (m *mysql) checkEngines(ctx context.Context) error {
	var table, engine string
	var found []string
	err := m.s.query(ctx, `SELECT table_name, engine FROM information_schema.tables
		WHERE table_schema = DATABASE() AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND engine <> 'InnoDB' ORDER BY 1`, nil, []any{&table, &engine}, func() {
		if table == m.s.table || !slices.Contains(m.s.allowed, table) && !slices.Contains(m.s.allowed, "*") {
			found = append(found, fmt.Sprintf("%q is %s", table, engine))
		}
	})
	if len(found) > 0 {
		return fmt.Errorf("only InnoDB rolls a handler's writes back, and the table %s; convert it, or if it is not the store's and no handler "+
			"writes to it, name it in InsecureAllowTables", strings.Join(found[:min(len(found), 10)], ", "))
	}
	return err
}

func (m *mysql) hasTable(ctx context.Context) (there bool, err error) {
	var column, kind string
	var collation sql.NullString
	var wrong error
	err = m.s.query(ctx, `SELECT column_name, column_type, collation_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ?`,
		[]any{m.s.table}, []any{&column, &kind, &collation}, func() {
			if want, ours := map[string]string{"k": "varbinary(3000)", "v": "longblob"}[column]; ours && kind != want {
				wrong = fmt.Errorf("the column %s of the table %q is %s, and must be %s: a collation or a shorter type would take two keys for one",
					column, m.s.table, strings.TrimSpace(kind+" "+collation.String), want)
			}
			there = true
		})
	return there, errors.Join(err, wrong)
}

func (m *mysql) createTable(ctx context.Context) error {
	return m.s.query(ctx, "CREATE TABLE IF NOT EXISTS "+m.s.quoted+
		" (k VARBINARY(3000) PRIMARY KEY, v LONGBLOB NOT NULL, expires BIGINT, INDEX (expires)) ENGINE = InnoDB ROW_FORMAT = DYNAMIC", nil, nil, nil)
}

func (m *mysql) Inspect(ctx context.Context) ([]backend.Finding, error) {
	settings, err := m.settings(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot query MySQL: %w", err)
	}
	flush := settings["innodb_flush_log_at_trx_commit"]
	return []backend.Finding{
		unsoundIf(settings["read_only"] != "OFF", backend.Writable, "MySQL has read_only on, so messages wait"),
		unsoundIf(flush == "0" || flush == "2" || (settings["log_bin"] == "ON" && settings["sync_binlog"] != "1"), backend.Persistence,
			"MySQL has an innodb_flush_log_at_trx_commit or a sync_binlog other than 1; a crash can forget messages that were acked"),
	}, nil
}

func (m *mysql) begin(ctx context.Context, writes bool) (*sqltx.Conn, error) {
	c, err := m.s.readers.Get(ctx)
	if err != nil {
		return nil, err
	}
	if !writes {
		err = c.Exec(ctx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
	}
	if err == nil {
		err = c.Exec(ctx, "START TRANSACTION")
	}
	if err != nil {
		c.Release(false)
		return nil, err
	}
	return c, nil
}

// headQuery has the time after the wait for the lock, so that it never goes back from one step to the next.
func (*mysql) headQuery() (now, lock string) {
	return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', SYSDATE(6))", " FOR UPDATE"
}

// beginHandler begins an XA transaction, since in one the server refuses COMMIT, ROLLBACK and whatever commits by itself, as
// CREATE TABLE does. It is never prepared, so it ends with its connection. The server closes that if it is idle for longer
// than the handler has left.
func (m *mysql) beginHandler(ctx context.Context) (*session, error) {
	id, idle := " '"+rand.Text()+"'", "@@SESSION.wait_timeout"
	if deadline, ok := ctx.Deadline(); ok {
		idle = fmt.Sprint(max(5, seconds(time.Until(deadline))+1))
	}
	c, err := m.s.line.Join(ctx, func(ctx context.Context) (*sqltx.Conn, error) { return sqltx.Borrow(ctx, m.s.db) })
	if err != nil {
		return nil, err
	}
	if err = c.Exec(ctx, "SET @millguard_idle = @@SESSION.wait_timeout, SESSION wait_timeout = "+idle); err == nil {
		err = c.Exec(ctx, "XA START"+id)
	}
	if err != nil {
		c.Release(false)
		return nil, err
	}
	return &session{Conn: c, adapt: m.adapt, end: func(ctx context.Context, commit bool) error {
		err := c.Exec(ctx, "XA END"+id)
		if !commit { // After a deadlock only XA END fails.
			err = c.Exec(ctx, "XA ROLLBACK"+id)
		} else if err == nil {
			err = c.Exec(ctx, "XA COMMIT"+id+" ONE PHASE")
		}
		c.Release(err == nil && c.Exec(ctx, "SET SESSION wait_timeout = @millguard_idle") == nil)
		return err
	}}, nil
}

// adapt saves the round trip that would prepare a statement on a borrowed connection. Its arguments are bytes, numbers and nulls.
func (m *mysql) adapt(query string, args []any) string {
	parts := strings.Split(strings.Replace(query, "SYSDATE(6)", "UTC_TIMESTAMP(6)", 1), "?") // Its time zone is the user's.

	first := len(parts) - len(args) // The database's name may have such marks too.
	text := []byte(m.current + strings.Join(parts[:first], "?"))
	for i, arg := range args {
		switch arg := arg.(type) {
		case []byte:
			text = append(hex.AppendEncode(append(text, "X'"...), arg), '\'')
		case int64:
			text = strconv.AppendInt(text, arg, 10)
		default:
			text = append(text, "NULL"...)
		}
		text = append(text, parts[first+i]...)
	}
	return string(text)
}

// mysqlCode is how drivers start the text of a server's error.
var mysqlCode = regexp.MustCompile(`^(?i:error) (\d+)`)

var mysqlFaults = map[string]fault{
	"1020": conflict, "1205": conflict, "1213": conflict, "1402": conflict, "1613": conflict, "1614": conflict, "3101": conflict,
	"1062": duplicate, "1040": crowded, "1203": crowded, "1226": crowded, "1399": refused,
	"1021": unwell, "1114": unwell, "1290": unwell, "1792": unwell, "1836": unwell,
}

func (*mysql) faultOf(err error) fault {
	if err != nil {
		if code := mysqlCode.FindStringSubmatch(err.Error()); code != nil {
			return mysqlFaults[code[1]]
		}
	}
	return other
}
