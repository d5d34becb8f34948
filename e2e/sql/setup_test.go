package sql_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/sqlstore"
)

func refusal(t *testing.T, url sqlsite.URL, opts ...sqlstore.Option) error {
	store, err := url.Open(t.Context(), url.DB(t), opts...)
	if err == nil {
		store.Close()
	}
	return err
}

func TestAPragmaThatWouldBreakThePromiseIsRefusedByName(t *testing.T) {
	t.Parallel()
	file := func() sqlsite.URL { return sqlsite.URL("sqlite://" + filepath.Join(t.TempDir(), "it's.db")) }
	for _, pragma := range []string{"synchronous(OFF)", "journal_mode(OFF)", "journal_mode(MEMORY)", "locking_mode(EXCLUSIVE)", "read_uncommitted(1)", "query_only(1)"} {
		assert.ErrorContains(t, refusal(t, file().With("_pragma="+pragma)), "the pragma "+strings.Split(pragma, "(")[0])
	}
	assert.ErrorContains(t, refusal(t, "sqlite://:memory:"), "in memory")
	assert.ErrorContains(t, refusal(t, file(), sqlstore.InsecureAllowTables("old")), "only for MySQL")
	used := file()
	rig.Must(used.DB(t).ExecContext(t.Context(), "CREATE TABLE orders (id)"))
	assert.ErrorContains(t, refusal(t, used), "journal_mode is DELETE")
	for pragma, warns := range map[string]bool{"FULL": false, "NORMAL": true} {
		var log bytes.Buffer
		require.NoError(t, refusal(t, file().With("_pragma=synchronous("+pragma+")"), sqlstore.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
		assert.Equal(t, warns, strings.Contains(log.String(), "can forget messages"), pragma)
	}
}

func TestAnEngineOrACollationThatWouldBreakThePromiseIsRefusedByName(t *testing.T) {
	on(t, []string{sqlsite.MariaDB, sqlsite.MySQL}, func(b *bank) {
		b.exec("CREATE TABLE legacy (n integer) ENGINE = MyISAM")
		assert.ErrorContains(b, refusal(b.t, b.url), `"legacy" is MyISAM`)
		assert.ErrorContains(b, refusal(b.t, b.url, sqlstore.WithoutMigrations()), `"legacy" is MyISAM`)
		assert.NoError(b, refusal(b.t, b.url, sqlstore.InsecureAllowTables("legacy")))
		assert.ErrorContains(b, refusal(b.t, b.url, sqlstore.InsecureAllowTables("legacy"), sqlstore.WithTable("legacy")), `"legacy" is MyISAM`)
		b.exec("DROP TABLE legacy", "ALTER TABLE millguard MODIFY k varchar(700) COLLATE utf8mb4_general_ci")
		assert.ErrorContains(b, refusal(b.t, b.url), "varchar(700) utf8mb4_general_ci")
		assert.ErrorContains(b, refusal(b.t, b.url[:strings.LastIndex(string(b.url), "/")+1]), "names no database")
	})
}

func TestTheTableIsMadeOnceAndALaterOneIsRefused(t *testing.T) {
	on(t, sqlsite.OnRows, func(b *bank) {
		fresh := sqlsite.New(b.t, b.kind)
		assert.ErrorIs(b, refusal(b.t, fresh, sqlstore.WithoutMigrations()), sqlstore.ErrNotMigrated)
		faults := make([]error, 6)
		var all sync.WaitGroup
		for i := range faults {
			all.Go(func() { faults[i] = refusal(b.t, fresh) })
		}
		all.Wait()
		assert.NoError(b, errors.Join(append(faults, refusal(b.t, fresh, sqlstore.WithoutMigrations()))...))
		b.exec("UPDATE millguard SET v = '2'")
		assert.ErrorContains(b, refusal(b.t, b.url), "a later release")
		assert.ErrorContains(b, refusal(b.t, b.url, sqlstore.WithTable("effects")), `"effects" cannot be used as a store`)
		for want, opt := range map[string]sqlstore.Option{
			"is nil": nil, "WithTable": sqlstore.WithTable("a`b"), "WithTimeout": sqlstore.WithTimeout(0), "WithLogger": sqlstore.WithLogger(nil),
			"WithCleanupInterval": sqlstore.WithCleanupInterval(-1), "no name": sqlstore.InsecureAllowTables(),
		} {
			assert.ErrorContains(b, refusal(b.t, fresh, opt), want)
		}
	})
}

func TestAPoolThatIsTooSmallOrOfAnotherDatabaseIsRefused(t *testing.T) {
	on(t, sqlsite.All, func(b *bank) {
		db := b.url.DB(b.t)
		if b.kind != sqlsite.SQLite {
			_, err := sqlstore.NewSQLite(b.Context(), db)
			assert.ErrorContains(b, err, "cannot query SQLite")
		}
		if b.kind != sqlsite.Postgres {
			_, err := pgstore.NewFromDB(b.Context(), db)
			assert.ErrorContains(b, err, "pgx/v5/stdlib")
		}
		db.SetMaxOpenConns(2)
		_, err := b.url.Open(b.Context(), db)
		assert.ErrorContains(b, err, "SetMaxOpenConns(2) is too few")
	})
}

func TestCleanUpLeavesNothingOfWhatHasExpired(t *testing.T) {
	on(t, sqlsite.OnRows, func(b *bank) {
		store := rig.Must(backend.Of(b.Store))
		for n := range 260 {
			rig.Must(store.Claim(b.Context(), backend.Request{Key: backend.Key{byte(n), byte(n >> 8)}, Owner: "o", Lease: time.Millisecond}))
			rig.Must(store.PutLetter(b.Context(), backend.Letter{Guard: "g", ID: fmt.Sprint(n), Head: []byte("ann"), Body: []byte("ann"), Subjects: []string{"ann"}}, time.Second, nil))
		}
		large := backend.Letter{Guard: "g", ID: "large", Body: bytes.Repeat([]byte{0, '\''}, 12<<20)}
		rig.Must(store.PutLetter(b.Context(), large, time.Hour, nil))
		got, _, err := store.GetLetter(b.Context(), "g", "large")
		assert.True(b, err == nil && bytes.Equal(got.Body, large.Body), "a letter that is larger than a packet", err)
		rig.Must(store.RemoveLetters(b.Context(), "g", []string{"large"}, false, nil))
		b.url.Store(b.t, sqlstore.WithCleanupInterval(100*time.Millisecond))
		servers.Eventually(b.t, "only the shelf and its history are left", func() bool {
			return !slices.ContainsFunc(sqlsite.Rows(b.admin, "SELECT k FROM millguard"), func(key string) bool {
				return !regexp.MustCompile(`^(v|k "g" |l "g" ([ne] \d+ )?)$`).MatchString(key)
			})
		})
		assert.EqualValues(b, 260, rig.Must(store.Tally(b.Context(), "g")).Expired)
	})
}

func TestAProgramLinksOnlyTheDriversThatItImports(t *testing.T) {
	for _, store := range []string{"redisstore", "sqlstore"} {
		out := rig.Must(exec.CommandContext(t.Context(), "go", "list", "-deps", "../..", "../../console", "../../store/"+store).Output())
		assert.Contains(t, string(out), "store/"+store)
		assert.NotRegexp(t, "pgx|sqlite|mysql", string(out))
	}
}

func TestAnIdleStoreClosesItsConnectionsBeforeMySQLDoes(t *testing.T) {
	t.Parallel()
	url := sqlsite.New(t, sqlsite.MariaDB)
	url.Store(t).Close() // To make the table may take longer than this timeout.
	db := url.DB(t)
	var store sqlsite.Store
	servers.Eventually(t, "the store opens", func() bool {
		opened, err := url.Open(t.Context(), db, sqlstore.WithTimeout(time.Second), sqlstore.WithCleanupInterval(0))
		store = opened
		return err == nil
	})
	defer store.Close()
	servers.Eventually(t, "it has no connection", func() bool { return db.Stats().InUse == 0 })
	servers.Eventually(t, "it answers", func() bool {
		_, err := rig.Must(backend.Of(store)).Guards(t.Context())
		return err == nil
	})
}
