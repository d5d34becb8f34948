package servers

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Postgres is a PostgreSQL server that a test started. It trusts the user postgres, and does not sync to disk.
type Postgres struct {
	Addr string

	databases atomic.Int64
	process   *Process
	start     func() bool
}

// RealPostgres starts PostgreSQL. Each setting is name=value.
func RealPostgres(tb testing.TB, settings ...string) *Postgres {
	tb.Helper()
	// Debian keeps the server's programs off the PATH.
	packaged, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	slices.Reverse(packaged)
	initdb, err := filepath.EvalSymlinks(Program(tb, append([]string{"initdb"}, packaged...)...))
	if err != nil {
		tb.Fatal(err)
	}
	dir, owner := postgresHome(tb)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), program), append([]string{"-D", filepath.Join(dir, "data")}, args...)...)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = dir, []string{"LC_ALL=C"}, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}
	if out, err := command("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync").CombinedOutput(); err != nil {
		tb.Fatalf("initdb: %v\n%s", err, out)
	}
	// Another test can take the port between its being found free and the server's start.
	for range 5 {
		port := strconv.Itoa(FreePort(tb))
		args := []string{"-h", "127.0.0.1", "-p", port, "-k", "", "-F"}
		for _, setting := range settings {
			args = append(args, "-c", setting)
		}
		p := &Postgres{Addr: "127.0.0.1:" + port}
		p.start = func() bool {
			p.process = Start(tb, command("postgres", args...), syscall.SIGINT)
			return p.process.prints(tb, "ready to accept connections")
		}
		if p.start() {
			return p
		}
	}
	tb.Fatal("postgres did not start")
	return nil
}

// Crash stops the server with no checkpoint and no word to its clients.
func (p *Postgres) Crash() { p.process.Stop(syscall.SIGQUIT) }

// Restart starts the server again, on the same port and data.
func (p *Postgres) Restart(tb testing.TB) {
	tb.Helper()
	Eventually(tb, "postgres starts again", p.start)
}

var sharedPostgres shared[*Postgres]

// SharedPostgres returns a server that runs for as long as any test that asked for it, and that none may disturb.
func SharedPostgres(tb testing.TB) *Postgres {
	tb.Helper()
	return sharedPostgres.get(tb, func(owner testing.TB) *Postgres { return RealPostgres(owner, "max_connections=1000") })
}

// postgresHome returns a folder for the server, and the user to run it as: PostgreSQL refuses to run as root.
func postgresHome(tb testing.TB) (string, *syscall.Credential) {
	tb.Helper()
	dir, err := os.MkdirTemp("", "postgres") //nolint:usetesting // The test's own folder is closed to other users, and ends with it.
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	if os.Geteuid() != 0 {
		return dir, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			tb.Fatal(err)
		}
	}
	var owner syscall.Credential
	if _, err := fmt.Sscan(account.Uid+" "+account.Gid, &owner.Uid, &owner.Gid); err != nil {
		tb.Fatal(err)
	}
	if err := os.Chown(dir, int(owner.Uid), int(owner.Gid)); err != nil {
		tb.Fatal(err)
	}
	return dir, &owner
}

// URL returns the address of a database. The one named postgres always exists.
func (p *Postgres) URL(database string) string {
	return "postgres://postgres@" + p.Addr + "/" + database + "?sslmode=disable"
}

// NewDatabase creates an empty database, and returns its URL.
func (p *Postgres) NewDatabase(tb testing.TB) string {
	tb.Helper()
	conn, err := pgx.Connect(tb.Context(), p.URL("postgres"))
	if err != nil {
		tb.Fatal(err)
	}
	defer conn.Close(tb.Context())
	name := fmt.Sprint("test", p.databases.Add(1))
	if _, err := conn.Exec(tb.Context(), "CREATE DATABASE "+name); err != nil {
		tb.Fatal(err)
	}
	return p.URL(name)
}

// PostgresPool returns a pool that is closed when the test ends.
func PostgresPool(tb testing.TB, url string) *pgxpool.Pool {
	tb.Helper()
	pool, err := pgxpool.New(tb.Context(), url)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(pool.Close)
	return pool
}

// prints waits until the process has printed text, and reports false if it exits first.
func (p *Process) prints(tb testing.TB, text string) (printed bool) {
	tb.Helper()
	// Erlang and Java start very slowly on a busy machine.
	within(tb, 6*time.Minute, p.cmd.Path+" prints "+text, func() bool {
		select {
		case <-p.Exited():
			return true
		default:
			printed = strings.Contains(p.Output(), text)
			return printed
		}
	})
	return printed
}
