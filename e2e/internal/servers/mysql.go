package servers

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	_ "github.com/go-sql-driver/mysql" // The driver.
)

// MySQL is a MySQL or MariaDB server that a test started. Its root has no password, and it does not sync to disk.
type MySQL struct {
	Addr string

	databases atomic.Int64
	process   *Process
	start     func() bool
}

// The kinds of MySQL server.
const (
	OracleMySQL = "mysql"
	MariaDB     = "mariadb"
)

// RealMySQL starts a server of one kind. Each setting is name=value.
func RealMySQL(tb testing.TB, kind string, settings ...string) *MySQL {
	tb.Helper()
	dir, err := os.MkdirTemp("", kind) //nolint:usetesting // A shared server outlives the test, and a socket's path must be short.
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--innodb-flush-log-at-trx-commit=2", "--innodb-use-native-aio=0"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	var program string
	var install *exec.Cmd
	if kind == MariaDB {
		program, common = Program(tb, "mariadbd", "/usr/sbin/mariadbd"), append(common, "--innodb-log-file-size=32M")
		install = exec.Command(Program(tb, "mariadb-install-db"), append(common, "--auth-root-authentication-method=normal", "--skip-test-db")...)
	} else {
		// Debian's MariaDB has a mysqld too, so .ci/install gives this one another name.
		program, common = Program(tb, "mysql9-server"), append(common, "--skip-log-bin", "--performance-schema=OFF", "--loose-mysqlx=OFF")
		install = exec.Command(program, append(common, "--initialize-insecure")...)
	}
	if out, err := install.CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v\n%s", install.Path, err, out)
	}
	for range 5 { // Another test can take the port between its being found free and the server's start.
		port := strconv.Itoa(FreePort(tb))
		args := slices.Concat(common, []string{"--bind-address=127.0.0.1", "--port=" + port, "--socket=" + filepath.Join(dir, "socket"), "--max-connections=1000"})
		for _, setting := range settings {
			args = append(args, "--"+setting)
		}
		m := &MySQL{Addr: "127.0.0.1:" + port}
		m.start = func() bool {
			m.process = Start(tb, exec.Command(program, args...), syscall.SIGKILL)
			return m.process.prints(tb, "ready for connections")
		}
		if m.start() {
			return m
		}
	}
	tb.Fatal(kind + " did not start")
	return nil
}

var sharedMySQL = map[string]*shared[*MySQL]{OracleMySQL: {}, MariaDB: {}}

// SharedMySQL is as SharedPostgres.
func SharedMySQL(tb testing.TB, kind string) *MySQL {
	tb.Helper()
	return sharedMySQL[kind].get(tb, func(owner testing.TB) *MySQL { return RealMySQL(owner, kind) })
}

// Crash kills the server.
func (m *MySQL) Crash() { m.process.Stop(syscall.SIGKILL) }

// Restart starts it again, on the same port and data.
func (m *MySQL) Restart(tb testing.TB) {
	tb.Helper()
	Eventually(tb, "the server starts again", m.start)
}

// NewDatabase creates an empty database, and returns its URL.
func (m *MySQL) NewDatabase(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprint("test", m.databases.Add(1))
	db, err := sql.Open("mysql", "root@tcp("+m.Addr+")/")
	if err == nil {
		defer db.Close()
		_, err = db.ExecContext(tb.Context(), "CREATE DATABASE "+name)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return "mysql://root@" + m.Addr + "/" + name
}
