package redisstore

import (
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

var spendScript = script("rate", "spend")

func (s *store) bucketKey(bucket backend.Key) string {
	return s.prefix + ":r1:{" + compact.EncodeToString(bucket[:]) + "}"
}

func (s *store) Spend(ctx context.Context, spending backend.Spending) (time.Duration, error) {
	reply, err := s.runSmall(ctx, spendScript, s.bucketKey(spending.Bucket), spending.Action[:], spending.Limit, spending.Period.Microseconds(), spending.Queue.Microseconds())
	if err != nil {
		return 0, err
	}
	micros, err := reply.Int64()
	return time.Duration(micros) * time.Microsecond, err
}
