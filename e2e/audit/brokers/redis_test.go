package brokers_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/servers"
)

func redisUser(name, rules string) string { return "user " + name + " on >" + secret + " " + rules }

func redisURL(user string, server *servers.Redis) string {
	return "redis://" + user + ":" + secret + "@" + server.Addr
}

func fill(t *testing.T, client *redis.Client, count int, stream func(i int) string) {
	_, err := client.Pipelined(t.Context(), func(p redis.Pipeliner) error {
		for i := range count {
			p.XAdd(t.Context(), &redis.XAddArgs{Stream: stream(i), ID: fmt.Sprint(i+1, "-0"), Values: []string{"payload", secret}})
		}
		return nil
	})
	require.NoError(t, err)
}

func TestRedisSetUpBadly(t *testing.T) {
	t.Parallel()
	server := servers.RealRedis(t, "appendonly no", "maxmemory 1gb", "maxmemory-policy allkeys-lru", redisUser("app", "~* +@all -@admin"))
	fill(t, server.Client(), 10_000, func(int) string { return "orders" })
	server.Do("XADD", "orders.poison", "*", "payload", secret)
	server.Do("XGROUP", "CREATE", "orders", hostile, "0")
	// The entry that is stuck is on the third page of those pending, and beyond where the group now stands.
	server.Do("XREADGROUP", "GROUP", hostile, hostile, "COUNT", 2500, "STREAMS", "orders", ">")
	server.Do("XCLAIM", "orders", hostile, hostile, 0, "2400-0", "RETRYCOUNT", 40)
	server.Do("XGROUP", "SETID", "orders", hostile, "5-0", "ENTRIESREAD", 5)

	c := newCommand(t, "MILLGUARD_REDIS_URL=redis://"+server.Addr)
	r := c.audit("redis", "--expect", c.file("queues: [{name: orders, consumers: [app, default]}]"))
	assert.Equal(t, []string{
		"high eviction:server", "high no-password:default", "high shared-credential:orders", "high shared-credential:orders.poison",
		"high unexpected-consumer:orders", "high wildcard:orders", "high wildcard:orders.poison",
		"medium can-grant-itself:default", "medium letters-without-alarm:orders.poison", "medium no-persistence:server",
		"medium redelivered:orders", "medium wildcard-queues:app", "low no-retention:orders",
	}, r.findings())
	assert.Equal(t, new(int64(10_000)), r.queue("orders").Depth)
	c.keepsText("redis")
}

func TestRedisSetUpWell(t *testing.T) {
	t.Parallel()
	server := servers.RealRedis(t, "user default off", redisUser("ops", "~* +@all"), redisUser("blind", "+ping"), redisUser("lister", "+scan"),
		redisUser("checkout", "~orders +xadd"), redisUser("worker", "~orders +xreadgroup +xack +xautoclaim"),
		redisUser("audit", documented(t, `ACL SETUSER audit on >PASSWORD (.*)`)))
	ops := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "ops", Password: secret})
	defer ops.Close()
	fill(t, ops, 5, func(int) string { return "orders" })
	for _, args := range [][]any{
		{"XGROUP", "CREATE", "orders", "charge-card", "0"}, {"XREADGROUP", "GROUP", "charge-card", "one", "STREAMS", "orders", ">"},
		{"XTRIM", "orders", "MAXLEN", 3},
	} {
		require.NoError(t, ops.Do(t.Context(), args...).Err())
	}
	changes := func() string {
		return ops.InfoMap(t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save")
	}
	before := changes()
	require.NotEmpty(t, before)

	c := newCommand(t)
	expect := c.file("queues: [{name: orders, publishers: [checkout, ops], consumers: [worker, charge-card, ops]}]")
	r := c.audit("redis", "--url", redisURL("audit", server), "--admin", "ops", "--expect", expect)
	assert.Empty(t, r.findings())
	assert.Empty(t, r.unchecked())
	assert.Equal(t, "checkout ops > ops worker", r.access("orders"))
	assert.Equal(t, "5 pending, 1 consumer: one", r.queue("orders").Attached[0].Detail)
	assert.Equal(t, before, changes(), "the audit wrote")

	for user, want := range map[string][]string{
		"blind":  {"all:streams", "eviction:server", "no-password:server", "no-persistence:server"},
		"lister": {"no-retention:orders", "redelivered:orders", "shared-credential:orders", "unexpected-consumer:orders", "wildcard:orders"},
	} {
		r = c.audit("redis", "--url", redisURL(user, server), "--expect", expect)
		assert.Subset(t, r.unchecked(), want)
		assert.Empty(t, r.passed())
	}
	assert.Contains(t, c.refused("redis", "--url", redisURL("nobody", server)), "WRONGPASS")
}

func TestAUserWhoCanWatchOrReplicateRedisReadsEveryStream(t *testing.T) {
	t.Parallel()
	server := servers.RealRedis(t, redisUser("watcher", "+monitor"), redisUser("replica", "~other +psync +replconf"), redisUser("idle", "~* +ping"))
	server.Do("XADD", "orders", "*", "payload", secret)
	r := newCommand(t).audit("redis", "--url", "redis://"+server.Addr)
	assert.Equal(t, "default > default replica watcher", r.access("orders"))
	assert.Subset(t, r.findings(), []string{"medium wildcard-queues:replica", "medium wildcard-queues:watcher"})
}

// Redis itself says, with ACL DRYRUN, what each random user may do.
func TestRedisAgreesOnWhoMayPublishAndRead(t *testing.T) {
	t.Parallel()
	server := servers.RealRedis(t)
	client, random := server.Client(), rand.New(rand.NewPCG(1, 2))
	streams := []string{"orders", "order5", "refunds", "a*b", "[x]"}
	pick := func(words string) (picked []string) {
		from := strings.Fields(words)
		for range 1 + random.IntN(3) {
			picked = append(picked, from[random.IntN(len(from))])
		}
		return picked
	}
	rules := func() []string {
		return append(pick(`~ord* %R~* %W~*s ~order[^s] ~order[0-9] %R~re?unds ~a\*b %W~\[x\] ~[x]`)[:1], pick(
			"+@all +@stream +@write +@read -@write -@read -@dangerous +xadd -xadd +xrange -xclaim +xinfo +xinfo|groups -@stream +@keyspace +monitor +psync")...)
	}
	var users []string
	for i := range 60 {
		users = append(users, fmt.Sprintf("u%02d", i))
		args := []any{"ACL", "SETUSER", users[i], "on", ">" + secret}
		for _, rule := range rules() {
			args = append(args, rule)
		}
		if i%2 == 0 {
			args = append(args, "("+strings.Join(rules(), " ")+")")
		}
		server.Do(args...)
	}
	fill(t, client, len(streams), func(i int) string { return streams[i] })
	may := func(stream string, commands ...string) string {
		return strings.Join(slices.DeleteFunc(append([]string{"default"}, users...), func(user string) bool {
			return !slices.ContainsFunc(commands, func(command string) bool {
				args := []any{"ACL", "DRYRUN", user}
				for word := range strings.FieldsSeq(strings.ReplaceAll(command, "KEY", stream)) {
					args = append(args, word)
				}
				answer, err := client.Do(t.Context(), args...).Text()
				require.NoError(t, err)
				return answer == "OK"
			})
		}), " ")
	}
	r := newCommand(t).audit("redis", "--url", "redis://"+server.Addr)
	for _, stream := range streams {
		assert.Equal(t, may(stream, "XADD KEY * a b", "RESTORE KEY 0 x")+" > "+may(stream, "XREADGROUP GROUP g c STREAMS KEY >", "XREAD STREAMS KEY 0",
			"XRANGE KEY - +", "XREVRANGE KEY + -", "XINFO STREAM KEY", "DUMP KEY", "XCLAIM KEY g c 0 1-0", "XAUTOCLAIM KEY g c 0 0",
			"MONITOR", "PSYNC ? -1", "SYNC"), r.access(stream), stream)
	}
}

func TestEveryStreamOfAClusterIsReported(t *testing.T) {
	t.Parallel()
	nodes := servers.RedisCluster(t, servers.RealRedis, 0).Nodes
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}})
	defer client.Close()
	const count = 3600 // More than one SCAN's worth on each node.
	_, err := client.Pipelined(t.Context(), func(p redis.Pipeliner) error {
		for i := range count {
			p.XAdd(t.Context(), &redis.XAddArgs{Stream: fmt.Sprint("stream-", i), Values: []string{"a", "b"}})
		}
		return nil
	})
	require.NoError(t, err)
	c := newCommand(t)
	assert.Len(t, c.audit("redis", "--url", "redis+cluster://"+nodes[0].Addr).Queues, count)
	assert.Contains(t, c.audit("redis", "--url", "redis://"+nodes[0].Addr).unchecked(), "all:cluster")
}
