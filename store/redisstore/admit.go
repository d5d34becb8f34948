package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/internal/backend"
)

var (
	admitScript = scriptWithShortcut("claim_new", "rate", "sequence", "admit", "record", "claim")
	probeScript = join([]string{"probe"})
)

// admission returns the keys and the arguments that admit.lua takes after those of the claim.
func (s *store) admission(claimKey string, req backend.Request) (keys []string, args []any) {
	a := req.Admission
	keys, args = []string{claimKey, claimKey}, []any{req.Key[:], millis(a.Pass.Retention), a.Turn.Seq, req.Owner, millis(a.Turn.Retention), a.Latest}
	if a.Turn.Seq > 0 {
		keys[0] = s.sequenceKey(a.Turn.Key)
	}
	for _, spending := range a.Spendings {
		keys[1] = s.sequenceKey(a.Pass.Key)
		keys, args = append(keys, s.bucketKey(spending.Bucket)), append(args, spending.Limit, spending.Period.Microseconds())
	}
	return keys, args
}

// probe is what hasOneServer has found, for good or until some time.
type probe struct {
	found bool
	until time.Time
}

// hasOneServer reports whether a script can reach any key. A client that is not a cluster's may still talk to a proxy, which
// refuses such a script or, worse, runs it where its first key is. So keys that one script has written are looked for
// each in its own place, once.
func (s *store) hasOneServer(ctx context.Context) bool {
	if _, plain := s.client.(*redis.Client); !plain {
		return false
	}
	if known := s.oneServer.Load(); known != nil && (known.until.IsZero() || time.Now().Before(known.until)) {
		return known.found
	}
	s.oneServer.Store(&probe{until: time.Now().Add(10 * time.Second)}) // It stands if there is no clear answer.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	keys, name := make([]string, 32), s.prefix+":probe:"+rand.Text()
	for i := range keys {
		keys[i] = name + strconv.Itoa(i)
	}
	found, err := bounded(ctx, s, func(ctx context.Context) (int64, error) {
		if err := probeScript.Run(ctx, s.client, keys).Err(); err != nil {
			return 0, err
		}
		return s.client.Del(ctx, keys...).Result()
	})
	_, refused := errors.AsType[redis.Error](err)
	passing := redis.IsReadOnlyError(err) || redis.IsLoadingError(err) || redis.IsOOMError(err) || redis.IsMasterDownError(err)
	if err == nil || refused && !passing {
		s.oneServer.Store(&probe{found: found == int64(len(keys))})
	}
	return found == int64(len(keys))
}
