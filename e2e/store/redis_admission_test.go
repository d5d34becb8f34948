package store_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/faultproxy"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/verdict"
)

// sharded is a client's hook that does what a proxy over two servers does to DEL: it looks for half of the keys elsewhere.
type sharded struct{ onPipeline }

func (sharded) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (sharded) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); cmd.Name() == "del" && strings.Contains(fmt.Sprint(args[1]), ":probe:") {
			args[2] = "elsewhere"
		}
		return next(ctx, cmd)
	}
}

func TestAClaimCarriesTheRateAndTheTurnOnlyToASingleServer(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]int{"one server": 3, "a sharding proxy": 6} {
		proxy := faultproxy.Start(t, servers.RealRedis(t).Addr)
		client := servers.RedisClient(t, proxy.Addr)
		if name != "one server" {
			client.AddHook(sharded{})
		}
		r := rig.New(t, open(t, client))
		h := r.Guard(
			millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Messages: 11, Period: time.Hour, Reject: true}), millguard.WithOrder(rig.Must(ordering.InSequence())),
		).Middleware((&rig.Handler{}).Handle)
		numbered := func(seq int64) *message.Message {
			msg := rig.Draft(fmt.Sprint(seq), rig.Order)
			rig.Equal(t, "SetOrder", authz.SetOrder(msg, "account", seq), nil)
			return r.Sign(msg)
		}
		r.Expect(h, numbered(1), verdict.Done, "") // It loads the scripts.
		var readings atomic.Int64
		proxy.LoseReplies(func(request []byte) bool {
			if bytes.Contains(request, []byte("facts")) {
				readings.Add(1)
			}
			return false
		})
		before := proxy.RoundTrips()
		for seq := range int64(10) {
			r.Expect(h, numbered(seq+2), verdict.Done, "")
		}
		rig.Equal(t, name+": round trips for 10 messages", proxy.RoundTrips()-before-int(readings.Load()), 10*want)
		r.Expect(h, numbered(12), verdict.Rejected, verdict.RateLimited)
	}
}
