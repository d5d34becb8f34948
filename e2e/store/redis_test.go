// Package store_test runs the store suite, and each store's own tests, on real servers.
package store_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/e2e/internal/faultproxy"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/internal/storetest"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/verdict"
)

func open(t *testing.T, client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	t.Helper()
	store, err := redisstore.New(t.Context(), client, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func suite(t *testing.T, client redis.UniversalClient, clock *servers.Redis, opts ...redisstore.Option) {
	storetest.Run(t, func(t *testing.T, test func(*testing.T, storetest.Subject)) {
		_, cluster := client.(*redis.ClusterClient)
		test(t, storetest.Subject{Store: open(t, client, append(opts, redisstore.WithPrefix(rand.Text()))...), Pass: clock.Pass, Apart: cluster})
	})
}

func TestSuiteOnOneServer(t *testing.T) {
	t.Parallel()
	server := servers.AnyRedis(t)
	suite(t, server.Client(), server)
}

func TestSuiteOnValkey(t *testing.T) {
	t.Parallel()
	server := servers.Valkey(t)
	suite(t, server.Client(), server)
}

func sentinelClient(t *testing.T, sentinel *servers.Redis) *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: servers.SentinelName, SentinelAddrs: []string{sentinel.Addr}})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func clusterClient(t *testing.T, nodes []*servers.Redis) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func do(t *testing.T, store idempotency.Store, id string, fn func()) verdict.Outcome {
	t.Helper()
	outcome, _ := idempotency.Do(t.Context(), store, idempotency.Action{Name: "n", ID: id}, func(context.Context) error {
		fn()
		return nil
	})
	return outcome
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := servers.RedisCluster(t, servers.RealRedis, 0).Nodes
	t.Run("one guard's claims spread over every node", func(t *testing.T) {
		store := open(t, clusterClient(t, nodes))
		for i := range 100 {
			rig.Equal(t, "outcome", do(t, store, fmt.Sprint(i), func() {}), verdict.Done)
		}
		for _, node := range nodes {
			if node.Client().DBSize(t.Context()).Val() == 0 {
				t.Error("a node has no claim")
			}
		}
	})
	t.Run("suite", func(t *testing.T) { suite(t, clusterClient(t, nodes), nodes[0]) })
	t.Run("a completion lands after the client is closed", func(t *testing.T) {
		client := clusterClient(t, nodes)
		rig.Equal(t, "outcome", do(t, open(t, client), "closing", func() { _ = client.Close() }), verdict.Done)
	})
	t.Run("one node that evicts is enough to refuse", func(t *testing.T) {
		nodes[2].Do("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
		if _, err := redisstore.New(t.Context(), clusterClient(t, nodes)); err == nil {
			t.Fatal("the store started")
		}
	})
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	group := servers.RedisSentinel(t, 1)
	master, sentinel := group.Nodes[0], group.Sentinel
	client := sentinelClient(t, sentinel)
	t.Run("a claim is completed on the new master after a failover", func(t *testing.T) {
		store := open(t, client)
		rig.Equal(t, "before", do(t, store, "before", func() {}), verdict.Done)
		rig.Equal(t, "during", do(t, store, "during", master.Stop), verdict.Done)
		rig.Equal(t, "a copy from before", do(t, store, "before", func() {}), verdict.Duplicate)
		rig.Equal(t, "a copy from during", do(t, store, "during", func() {}), verdict.Duplicate)
	})
	t.Run("suite, on the new master", func(t *testing.T) { suite(t, client, master) })
}

func TestServerThatEvictsIsRefused(t *testing.T) {
	t.Parallel()
	server := servers.RealRedis(t)
	for _, policy := range []string{"allkeys-lru", "allkeys-random", "volatile-lru", "volatile-ttl"} {
		server.Do("CONFIG", "SET", "maxmemory-policy", policy)
		_, err := redisstore.New(t.Context(), server.Client())
		if err == nil || !strings.Contains(err.Error(), policy) || !strings.Contains(err.Error(), "InsecureAllowEviction") {
			t.Errorf("%s: %v", policy, err)
		}
		open(t, server.Client(), redisstore.InsecureAllowEviction())
	}
}

func TestWarningsAboutTheServer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		settings []string
		want     string
	}{
		"set up well":         {nil, ""},
		"hides INFO only":     {[]string{`rename-command INFO ""`}, ""},
		"hides its policy":    {[]string{`rename-command INFO ""`, `rename-command CONFIG ""`}, "does not tell its maxmemory-policy"},
		"no append-only file": {[]string{"appendonly no"}, "appendonly off"},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			open(t, servers.RealRedis(t, c.settings...).Client(), redisstore.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			if !strings.Contains(log.String(), c.want) || (c.want == "" && log.Len() > 0) {
				t.Fatalf("logged %q, want %q", &log, c.want)
			}
		})
	}
}

func TestBadConfigurationFailsInNew(t *testing.T) {
	t.Parallel()
	server, stopped := servers.RealRedis(t), servers.RealRedis(t)
	stopped.Stop()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": server.Addr}})
	defer ring.Close()
	for want, c := range map[string]struct {
		client redis.UniversalClient
		opt    redisstore.Option
	}{
		"client is nil":       {(*redis.Client)(nil), redisstore.WithPrefix("p")},
		"Ring":                {ring, redisstore.WithPrefix("p")},
		"cannot run a script": {stopped.Client(), redisstore.WithPrefix("p")},
		"WithPrefix":          {server.Client(), redisstore.WithPrefix("{p}")},
		"WithTimeout":         {server.Client(), redisstore.WithTimeout(0)},
		"WithLogger":          {server.Client(), redisstore.WithLogger(nil)},
	} {
		if _, err := redisstore.New(t.Context(), c.client, c.opt); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestFirstTimeMessageCostsTwoRoundTrips(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.Start(t, servers.RealRedis(t).Addr)
	r := rig.New(t, open(t, servers.RedisClient(t, proxy.Addr)))
	h := r.Guard().Middleware((&rig.Handler{}).Handle)
	var readings atomic.Int64 // A worker asks about once a second whether the guard is paused, and who is blocked.
	proxy.LoseReplies(func(request []byte) bool {
		if bytes.Contains(request, []byte("facts")) {
			readings.Add(1)
		}
		return false
	})
	before, began := proxy.RoundTrips(), time.Now()
	for i := range 100 {
		r.Expect(h, r.Order(fmt.Sprint(i)), verdict.Done, "")
	}
	rig.Equal(t, "round trips for 100 messages", proxy.RoundTrips()-before-int(readings.Load()), 200)
	r.Expect(h, r.Order("0"), verdict.Duplicate, "")
	rig.Equal(t, "round trips with a duplicate", proxy.RoundTrips()-before-int(readings.Load()), 201)
	rig.Equal(t, "the readings go by the clock", readings.Load() <= 2*(2+int64(time.Since(began).Seconds())), true)
}

// The figure is all that the server allocates, its hash tables included, just after they have doubled.
func TestDoneRecordTakesAtMost250Bytes(t *testing.T) {
	t.Parallel()
	client := servers.RealRedis(t, "appendonly no", "slowlog-log-slower-than -1").Client()
	store := open(t, client, redisstore.WithLogger(slog.New(slog.DiscardHandler)))
	used := func() int {
		return rig.Must(strconv.Atoi(client.InfoMap(t.Context(), "memory").Item("Memory", "used_memory")))
	}
	do(t, store, "warm", func() {})
	used()
	const records = 1<<13 + 100
	before := used()
	for range records {
		rig.Equal(t, "outcome", do(t, store, watermill.NewUUID(), func() {}), verdict.Done)
	}
	each := (used() - before) / records
	t.Logf("%d bytes a record", each)
	if each > 250 {
		t.Errorf("a done record takes %d bytes", each)
	}
}

func TestRecordOfANewerVersionIsNotTouched(t *testing.T) {
	t.Parallel()
	client := servers.AnyRedis(t).Client()
	store := open(t, client)
	do(t, store, "a", func() {})
	key := client.Keys(t.Context(), "*").Val()[0]
	client.Set(t.Context(), key, "2 something else", 0)
	rig.Equal(t, "outcome", do(t, store, "a", func() { t.Error("it ran") }), verdict.Retry)
	rig.Equal(t, "record", client.Get(t.Context(), key).Val(), "2 something else")
}

// A sender's digest is personal data, whose retention must hold while no worker runs.
func TestNothingNamesASenderAfterItsHeldMessagesExpire(t *testing.T) {
	t.Parallel()
	const sender = "5e0de75e0de75e0de75e0de7"
	server := servers.RealRedis(t, "rdbcompression no")
	client := server.Client()
	store := rig.Must(backend.Of(open(t, client)))
	hold := func(guard string, retention time.Duration) {
		rig.Must(store.Hold(t.Context(), backend.Holding{
			Letter:    backend.Letter{Guard: backend.HeldShelf(guard), ID: retention.String(), Group: "a:b"},
			Retention: retention, Quota: backend.Quota{Letters: 10, Bytes: 1 << 20}, Sender: sender,
		}))
	}
	naming := func(guard string) (keys int) {
		for _, key := range client.Keys(t.Context(), "*{"+guard+"*").Val() {
			if strings.Contains(client.Dump(t.Context(), key).Val(), sender) {
				keys++
			}
		}
		return keys
	}
	hold("brief", 50*time.Millisecond)
	hold("long", time.Hour)
	hold("long", 50*time.Millisecond)
	server.Pass(50 * time.Millisecond)
	rig.Equal(t, "keys that name it once all have expired", naming("brief"), 0)
	rig.Equal(t, "keys that name it while one is held", naming("long"), 2)
}
