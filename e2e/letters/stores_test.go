// Package letters_test holds dead letters to their rules on every store, through the Go API and the command line.
package letters_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/store/sqlstore"
)

// site is one empty store.
type site struct {
	store millguard.Store
	// url and raw are set for a store on a server. raw returns all that the server holds, read behind the store's back.
	url string
	raw func() string
}

type storeKind struct {
	name string
	// inProcess stores are tested on a fake clock, and the command line cannot reach them.
	inProcess bool
	open      func(testing.TB) site
}

var stores = []storeKind{
	{"memory", true, func(testing.TB) site { return site{store: rig.Must(memstore.New(memstore.WithMaxBytes(1 << 30)))} }},
	{"redis", false, func(tb testing.TB) site { return redisSite(tb, servers.RealRedis(tb)) }},
	{"postgres", false, postgresSite},
	{sqlsite.SQLite, false, sqlSite(sqlsite.SQLite)},
}

// The rules are the same on all that sqlstore serves, and the servers are slow, so they are left to a flag.
func init() {
	flag.BoolFunc("mysql", "also run on MariaDB and MySQL", func(string) error {
		stores = append(stores, storeKind{sqlsite.MariaDB, false, sqlSite(sqlsite.MariaDB)}, storeKind{sqlsite.MySQL, false, sqlSite(sqlsite.MySQL)})
		return nil
	})
}

func sqlSite(kind string) func(testing.TB) site {
	return func(tb testing.TB) site {
		url := sqlsite.New(tb, kind)
		db := url.DB(tb)
		return site{url.Store(tb, sqlstore.WithCleanupInterval(200*time.Millisecond)), string(url), func() string {
			return strings.Join(sqlsite.Rows(db, "SELECT k, v FROM millguard ORDER BY k"), "\n")
		}}
	}
}

func redisSite(tb testing.TB, server *servers.Redis) site {
	client := server.Client()
	return site{rig.Must(redisstore.New(tb.Context(), client)), "redis://" + server.Addr, func() string { return dumpRedis(client) }}
}

// dumpRedis returns a line for each key, with its contents.
func dumpRedis(client *redis.Client) string {
	ctx := context.Background()
	var dump strings.Builder
	for _, key := range slices.Sorted(slices.Values(rig.Must(client.Keys(ctx, "*").Result()))) {
		var parts []string
		switch kind := rig.Must(client.Type(ctx, key).Result()); kind {
		case "none":
		case "string":
			parts = []string{client.Get(ctx, key).Val()}
		case "set":
			parts = slices.Sorted(slices.Values(client.SMembers(ctx, key).Val()))
		case "zset":
			parts = client.ZRange(ctx, key, 0, -1).Val()
		case "hash":
			fields := client.HGetAll(ctx, key).Val()
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				parts = append(parts, name, fields[name])
			}
		default:
			panic("a key of the type " + kind)
		}
		fmt.Fprintln(&dump, key, strings.Join(parts, " "))
	}
	return dump.String()
}

func onEachStore(t *testing.T, test func(*desk)) {
	t.Parallel()
	for _, kind := range stores {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			run := func(t *testing.T) { test(newDesk(t, kind.open(t))) }
			if kind.inProcess {
				synctest.Test(t, run)
			} else {
				run(t)
			}
		})
	}
}

func onEachServer(t *testing.T, test func(*testing.T, storeKind)) {
	t.Parallel()
	for _, kind := range stores {
		if !kind.inProcess {
			t.Run(kind.name, func(t *testing.T) {
				t.Parallel()
				test(t, kind)
			})
		}
	}
}
