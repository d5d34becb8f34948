package roster

import (
	"context"
	"fmt"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/verdict"
)

// Scale is how finely, and for how long, outcomes are counted.
type Scale struct{ Step, Span time.Duration }

// The scales.
var (
	Hour = Scale{time.Minute, time.Hour}
	Day  = Scale{20 * time.Minute, 24 * time.Hour}
)

func countsBoard(guard string) string { return "counts/" + guard }

// Bucket is one step of a scale.
type Bucket struct {
	Scale
	From time.Time
}

// At returns the bucket that a time is in.
func (s Scale) At(t time.Time) Bucket { return Bucket{s, t.Truncate(s.Step).UTC()} }

func (b Bucket) name(worker string) string {
	return fmt.Sprintf("%d %d %s", b.Step/time.Second, b.From.Unix(), worker)
}

func bucketNamed(name string) (b Bucket, known bool) {
	var step, from int64
	_, _ = fmt.Sscan(name, &step, &from) // A name that cannot be read has no step.
	for _, scale := range []Scale{Hour, Day} {
		if int64(scale.Step/time.Second) == step {
			return scale.At(time.Unix(from, 0)), true
		}
	}
	return b, false
}

func (b Bucket) over(now time.Time) bool { return now.Sub(b.From) > b.Span }

// counts is the stored record of what one worker did in one bucket.
type counts struct {
	letter.Versioned
	Outcomes map[verdict.Outcome]int64 `json:"outcomes"`
}

// ReadCounts returns the sums over a guard's workers, live or not.
func ReadCounts(ctx context.Context, store backend.Boards, guard string) (map[Bucket]map[verdict.Outcome]int64, error) {
	records, err := store.Board(ctx, countsBoard(guard))
	sums := map[Bucket]map[verdict.Outcome]int64{}
	for name, value := range records {
		var own counts
		bucket, known := bucketNamed(name)
		if !known || letter.Decode(value, &own) != nil {
			continue
		}
		if sums[bucket] == nil {
			sums[bucket] = map[verdict.Outcome]int64{}
		}
		for outcome, n := range own.Outcomes {
			sums[bucket][outcome] += n
		}
	}
	return sums, err
}
