package protocol

import (
	"context"
	"time"

	"github.com/millguard/millguard/internal/backend"
)

// bucket is the head of its partition. Each action that is let past has a row under its digest and one under its number, which
// both last for the period. So the limit is reached while the row of the action that many back is there.
type bucket struct {
	// queued is the last place that was given out.
	spent, queued int64
}

func (b *bucket) fields(r *record) { number(r, &b.spent, &b.queued) }

func (s *store) Spend(ctx context.Context, sp backend.Spending) (time.Duration, error) {
	return run(ctx, s, digestKey("r ", sp.Bucket[:]), writing, func(st *step) (wait time.Duration) {
		var b bucket
		var leaves count
		decode(st.head, &b)
		action := digestKey(st.key+"a ", sp.Action[:])
		found := st.get(action, st.key+digits(b.spent+1-int64(sp.Limit)))
		switch {
		case found[0] != nil:
			return 0
		case decode(found[1], &leaves):
			place := max(int64(leaves), plus(b.queued, sp.Period/time.Duration(sp.Limit)))
			if wait = time.Duration(place - st.now); wait > sp.Queue {
				return wait
			}
			b.queued = place
		default:
			b.spent, leaves = b.spent+1, count(st.in(sp.Period))
			st.put(action, nil, int64(leaves))
			st.put(st.key+digits(b.spent), encode(&leaves), int64(leaves))
		}
		st.write(Row{Key: st.key, Value: encode(&b), Expires: plus(max(st.now, b.queued), sp.Period), Cost: overhead})
		return wait
	})
}
