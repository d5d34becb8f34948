package formats_test

import (
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/redisstore"
)

// site is an empty server. Its dump is text, and load passes each time in it through move.
type site interface {
	store() millguard.Store
	dump() string
	load(dump string, move func(time.Time) time.Time)
}

var stores = map[string]func(*testing.T) site{
	"testdata/redis-v1.txt":    func(t *testing.T) site { return redisSite{t, servers.RealRedis(t)} },
	"testdata/postgres-v1.sql": func(t *testing.T) site { return postgresSite{t, servers.RealPostgres(t).NewDatabase(t)} },
}

func init() {
	for _, kind := range sqlsite.OnRows {
		stores["testdata/"+kind+"-v1.txt"] = func(t *testing.T) site { return sqlSite{t, sqlsite.New(t, kind)} }
	}
}

// moveNumbers moves the times that are in seconds, milliseconds, microseconds or nanoseconds.
func moveNumbers(dump string, move func(time.Time) time.Time) string {
	return regexp.MustCompile(`\b\d{10}(\d{3}){0,3}\b`).ReplaceAllStringFunc(dump, func(digits string) string {
		nanos, err := strconv.ParseInt((digits + "000000000")[:19], 10, 64)
		if err != nil {
			return digits
		}
		return fmt.Sprintf("%019d", move(time.Unix(0, nanos)).UnixNano())[:len(digits)]
	})
}

type sqlSite struct {
	t   *testing.T
	url sqlsite.URL
}

func (s sqlSite) store() millguard.Store { return s.url.Store(s.t) }

// dump returns the statements that make the table, and then each row's key, value and expiry, quoted as Go does.
func (s sqlSite) dump() string {
	var text strings.Builder
	db, schema := s.url.DB(s.t), "SELECT '', sql FROM sqlite_master WHERE sql IS NOT NULL"
	if s.url.Dialect() == sqlsite.MySQL {
		schema = "SHOW CREATE TABLE millguard"
	}
	for _, statement := range sqlsite.Rows(db, schema) {
		_, created, _ := strings.Cut(statement, "CREATE")
		fmt.Fprintln(&text, "CREATE", strings.Join(strings.Fields(created), " "))
	}
	for _, row := range sqlsite.Rows(db, "SELECT hex(k), hex(v), coalesce(expires, 0) FROM millguard ORDER BY k") {
		words := strings.Split(row, " ")
		fmt.Fprintf(&text, "%+q %+q %s\n", rig.Must(hex.DecodeString(words[0])), rig.Must(hex.DecodeString(words[1])), words[2])
	}
	return text.String()
}

func (s sqlSite) load(dump string, move func(time.Time) time.Time) {
	db := s.url.DB(s.t)
	if s.url.Dialect() == sqlsite.SQLite {
		rig.Must(db.ExecContext(s.t.Context(), "PRAGMA journal_mode = WAL"))
	}
	for line := range strings.Lines(moveNumbers(dump, move)) {
		var key, value string
		var expires int64
		if _, err := fmt.Sscanf(line, "%q %q %d", &key, &value, &expires); err != nil {
			rig.Must(db.ExecContext(s.t.Context(), line))
		} else {
			rig.Must(db.ExecContext(s.t.Context(), "INSERT INTO millguard VALUES (?, ?, nullif(?, 0))", []byte(key), []byte(value), expires))
		}
	}
}

type redisSite struct {
	t      *testing.T
	server *servers.Redis
}

func (r redisSite) store() millguard.Store {
	return rig.Must(redisstore.New(r.t.Context(), r.server.Client()))
}

// dump returns one command a line, with each word quoted as Go does.
func (r redisSite) dump() string {
	var text strings.Builder
	add := func(words ...string) { fmt.Fprintln(&text, strings.Trim(fmt.Sprintf("%+q", words), "[]")) }
	ctx, client := r.t.Context(), r.server.Client()
	for _, key := range slices.Sorted(slices.Values(rig.Must(client.Keys(ctx, "*").Result()))) {
		switch kind := rig.Must(client.Type(ctx, key).Result()); kind {
		case "string":
			add("SET", key, rig.Must(client.Get(ctx, key).Result()))
		case "set":
			add(append([]string{"SADD", key}, rig.Must(client.SMembers(ctx, key).Result())...)...)
		case "hash":
			fields := rig.Must(client.HGetAll(ctx, key).Result())
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				add("HSET", key, name, fields[name])
			}
		case "zset":
			for _, z := range rig.Must(client.ZRangeWithScores(ctx, key, 0, -1).Result()) {
				add("ZADD", key, strconv.FormatFloat(z.Score, 'f', -1, 64), z.Member.(string))
			}
		default:
			r.t.Fatalf("%s is a %s", key, kind)
		}
		if expiry := rig.Must(client.Do(ctx, "PEXPIRETIME", key).Int64()); expiry > 0 {
			add("PEXPIREAT", key, fmt.Sprint(expiry))
		}
	}
	return text.String()
}

func (r redisSite) load(dump string, move func(time.Time) time.Time) {
	dump = moveNumbers(dump, move)
	client, quoted := r.server.Client(), regexp.MustCompile(`"(\\.|[^"\\])*"`)
	for line := range strings.Lines(dump) {
		var words []any
		for _, word := range quoted.FindAllString(line, -1) {
			words = append(words, rig.Must(strconv.Unquote(word)))
		}
		rig.Must(client.Do(r.t.Context(), words...).Result())
	}
}

type postgresSite struct {
	t   *testing.T
	url string
}

func (p postgresSite) store() millguard.Store {
	store := rig.Must(pgstore.New(p.t.Context(), servers.PostgresPool(p.t, p.url)))
	p.t.Cleanup(store.Close)
	return store
}

// dump returns the rows. The tables and functions of version 1 are in a sample of their own.
func (p postgresSite) dump() string {
	cmd := exec.Command(servers.Program(p.t, "pg_dump"), "--data-only", "--column-inserts", "--exclude-table=*.millguard_migrations", p.url)
	cmd.Env = append(os.Environ(), "PGTZ=UTC")
	return strings.Join(regexp.MustCompile(`(?m)^(INSERT|SELECT pg_catalog.setval).*\n`).FindAllString(string(rig.Must(cmd.Output())), -1), "")
}

func (p postgresSite) load(dump string, move func(time.Time) time.Time) {
	const layout = "2006-01-02 15:04:05.999999-07"
	dump = regexp.MustCompile(`\d{4}-\d\d-\d\d [\d:.]+\+00`).ReplaceAllStringFunc(dump, func(at string) string {
		return move(rig.Must(time.Parse(layout, at))).UTC().Format(layout)
	})
	pool := servers.PostgresPool(p.t, p.url)
	defer pool.Close()
	rig.Must(pool.Exec(p.t.Context(), string(rig.Must(os.ReadFile("../store/testdata/postgres-v1.sql")))))
	if strings.Contains(dump, "letter_accounts") { // The rows need the later tables, and say what their triggers did.
		if err := pgstore.Migrate(p.t.Context(), pool); err != nil {
			p.t.Fatal(err)
		}
		dump = "SET session_replication_role = replica;\n" + dump
	}
	var tables string
	if err := pool.QueryRow(p.t.Context(), `SELECT string_agg('millguard.' || tablename, ',') FROM pg_tables
		WHERE schemaname = 'millguard' AND tablename <> 'millguard_migrations'`).Scan(&tables); err != nil {
		p.t.Fatal(err)
	}
	rig.Must(pool.Exec(p.t.Context(), "TRUNCATE "+tables+";\n"+dump))
}
