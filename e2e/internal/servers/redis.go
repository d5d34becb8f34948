package servers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// go-redis logs every failed dial, and these tests make many.
func init() { logging.Disable() }

// Redis is a server that a test started.
type Redis struct {
	Addr string

	tb      testing.TB
	command []string
	process *Process
	mini    *miniredis.Miniredis
}

// AnyRedis starts redis-server, or miniredis among the quick tests and on a machine without it.
func AnyRedis(tb testing.TB) *Redis {
	tb.Helper()
	if useReal("redis-server") {
		return RealRedis(tb)
	}
	tb.Log("using miniredis")
	mini := miniredis.RunT(tb)
	return &Redis{Addr: mini.Addr(), tb: tb, mini: mini}
}

// RealRedis starts redis-server with an append-only file. Each setting is one line of its configuration.
func RealRedis(tb testing.TB, settings ...string) *Redis {
	tb.Helper()
	return startRedis(tb, append([]string{`save ""`, "appendonly yes", "appendfsync no"}, settings...))
}

// Valkey is RealRedis with valkey-server.
func Valkey(tb testing.TB, settings ...string) *Redis {
	tb.Helper()
	return startServer(tb, "valkey-server", append([]string{`save ""`, "appendonly yes", "appendfsync no"}, settings...))
}

func startRedis(tb testing.TB, settings []string, flags ...string) *Redis {
	tb.Helper()
	return startServer(tb, "redis-server", settings, flags...)
}

func startServer(tb testing.TB, name string, settings []string, flags ...string) *Redis {
	tb.Helper()
	program, dir := Program(tb, name), tb.TempDir()
	// Another test can take the port between its being found free and the server's start.
	for range 5 {
		port := strconv.Itoa(FreePort(tb))
		config := filepath.Join(dir, "redis.conf")
		lines := append([]string{"bind 127.0.0.1", "port " + port, "dir " + strconv.Quote(dir)}, settings...)
		if err := os.WriteFile(config, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
			tb.Fatal(err)
		}
		r := &Redis{Addr: "127.0.0.1:" + port, tb: tb, command: append([]string{program, config}, flags...)}
		if r.launch() {
			return r
		}
	}
	tb.Fatal(name, "did not start")
	return nil
}

// launch goes by the server's own log, so that it never mistakes another test's server for this one.
func (r *Redis) launch() (started bool) {
	r.process = Start(r.tb, exec.Command(r.command[0], r.command[1:]...), syscall.SIGKILL)
	Eventually(r.tb, "Redis is ready", func() bool {
		select {
		case <-r.process.Exited():
			return true
		default:
			log := r.process.Output()
			started = strings.Contains(log, "Ready to accept connections") || strings.Contains(log, "Sentinel ID is")
			return started
		}
	})
	return started
}

// Client returns a client that is closed when the test ends.
func (r *Redis) Client() *redis.Client { return RedisClient(r.tb, r.Addr) }

// RedisClient returns a client with go-redis's default settings that is closed when the test ends.
func RedisClient(tb testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// Do runs one command, which must succeed.
func (r *Redis) Do(args ...any) {
	r.tb.Helper()
	client := r.Client()
	defer client.Close()
	if err := client.Do(r.tb.Context(), args...).Err(); err != nil {
		r.tb.Fatal(err)
	}
}

// Signal sends the server a signal.
func (r *Redis) Signal(signal syscall.Signal) { r.process.Signal(signal) }

// Stop shuts the server down.
func (r *Redis) Stop() { r.process.Stop(syscall.SIGTERM) }

// Kill ends the server at once, as a crash does.
func (r *Redis) Kill() { r.process.Stop(syscall.SIGKILL) }

// Restart starts a stopped server again, with its data and without its scripts.
func (r *Redis) Restart() {
	r.tb.Helper()
	Eventually(r.tb, "Redis has its port again", r.launch)
}

// Pass returns once the server's own clock has moved on by more than d.
func (r *Redis) Pass(d time.Duration) {
	d += 2 * time.Millisecond
	<-time.After(d)
	if r.mini != nil {
		r.mini.FastForward(d)
	}
}

// Follow makes the server a replica of master, and returns once master counts it. In a cluster it joins first.
func (r *Redis) Follow(master *Redis) {
	r.tb.Helper()
	ctx, own, theirs := r.tb.Context(), r.Client(), master.Client()
	master.Do("CONFIG", "SET", "repl-diskless-sync-delay", 0)
	if id, err := theirs.Do(ctx, "CLUSTER", "MYID").Text(); err != nil {
		r.Do("REPLICAOF", "127.0.0.1", master.port())
	} else {
		r.meet(master)
		Eventually(r.tb, "the replica knows its master", func() bool { return own.ClusterReplicate(ctx, id).Err() == nil })
	}
	Eventually(r.tb, "a replica is in step", func() bool { return master.acknowledgedBy(1) })
}

// CutReplication drops the master's replicas and turns them away, until the master restarts.
func (r *Redis) CutReplication() {
	r.tb.Helper()
	r.Do("ACL", "SETUSER", "default", "-psync", "-sync")
	r.Do("CLIENT", "KILL", "TYPE", "replica")
}

// acknowledgedBy reports whether so many replicas acknowledge a new write. FUNCTION FLUSH is one that needs no key.
func (r *Redis) acknowledgedBy(replicas int) bool {
	ctx, client := r.tb.Context(), redis.NewClient(&redis.Options{Addr: r.Addr})
	defer client.Close()
	pipe := client.Pipeline()
	pipe.FunctionFlush(ctx)
	wait := pipe.Do(ctx, "WAIT", replicas, 100)
	_, err := pipe.Exec(ctx)
	got, _ := wait.Int()
	return err == nil && got >= replicas
}

func (r *Redis) port() string { return strings.TrimPrefix(r.Addr, "127.0.0.1:") }
