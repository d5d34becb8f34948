package millguard_test

import (
	"context"
	"encoding/json"
	"math/big"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

// tally counts how often a payload is decoded.
type tally struct{}

var decodings atomic.Int64

func (*tally) UnmarshalJSON([]byte) error {
	decodings.Add(1)
	return nil
}

type basketLines struct {
	Lines [][1]*int `json:"lines"`
}

type basket struct {
	basketLines
	Tally tally            `json:"tally"`
	Tags  map[string][]int `json:"tags"`
	Free  any              `json:"free"`
	Raw   json.RawMessage  `json:"raw"`
	At    time.Time        `json:"at"`
	Next  *basket          `json:"next"`
}

const basketPayload = `{"tally":0,"lines":[[1]],"tags":{"a":[1],"b":[],"c":null},"free":{"a":[{"b":1}]},"raw":[1],"at":"2026-01-31T10:00:00+01:00","next":{"lines":[[1]]}}`

// expectEqualValues has two policies and a handler each compare their value with what encoding/json reads, and then spoil it.
func expectEqualValues[T any](t *testing.T, payload string, spoil func(T)) {
	var want T
	rig.Equal(t, "encoding/json's error", json.Unmarshal([]byte(payload), &want), nil)
	decodings.Store(0)
	seen := 0
	use := func(_ context.Context, _ authz.Originator, got T) error { //nolint:unparam // It is a policy.
		if seen++; !reflect.DeepEqual(got, want) {
			t.Errorf("reader %d got %+v, want %+v", seen, got, want)
		}
		spoil(got)
		return nil
	}
	r := rig.New(t, rig.Must(memstore.New()))
	g := r.Bare("baskets", millguard.WithVerifier(r.Verifier), millguard.WithPayloadType[T](),
		millguard.WithPolicy(authz.PolicyFor(use)), millguard.WithPolicy(authz.PolicyFor(use)))
	r.Expect(g.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		_ = use(msg.Context(), authz.Originator{}, rig.Must(millguard.PayloadFrom[T](msg.Context())))
		return nil, use(msg.Context(), authz.Originator{}, rig.Must(millguard.PayloadFrom[T](msg.Context())))
	}), r.Sign(rig.Draft("1", payload)), verdict.Done, "")
	rig.Equal(t, "readers", seen, 4)
}

func TestAPayloadIsDecodedOnceAndNoReaderChangesAnothersValue(t *testing.T) {
	expectEqualValues(t, basketPayload, func(b *basket) {
		*b.Lines[0][0], b.Tags["a"][0], b.Tags["d"], b.Raw[1], *b.Next.Lines[0][0], b.At = 9, 9, nil, '9', 9, time.Time{}
		b.Free.(map[string]any)["a"].([]any)[0].(map[string]any)["b"] = 9
	})
	rig.Equal(t, "decodings", decodings.Load(), 1)
	// Only big.Int knows what it refers to.
	expectEqualValues(t, `[123456789012345678901234567890]`, func(sums []big.Int) { sums[0].Sub(&sums[0], big.NewInt(1)) })
}

func TestAPolicyThatIsGivenOtherBytesDecodesThose(t *testing.T) {
	var got int
	inner := authz.PolicyFor(func(_ context.Context, _ authz.Originator, n int) error {
		got = n
		return nil
	})
	r := rig.New(t, rig.Must(memstore.New()))
	g := r.Bare("numbers", millguard.WithVerifier(r.Verifier), millguard.WithPayloadType[int](),
		millguard.WithPolicy(func(ctx context.Context, who authz.Originator, _ []byte) error { return inner(ctx, who, []byte("2")) }))
	r.Expect(g.Middleware(new(rig.Handler).Handle), r.Sign(rig.Draft("1", "1")), verdict.Done, "")
	rig.Equal(t, "the policy's value", got, 2)
}

func TestAnUndeclaredNameReachesTheEventAndTheLetterButNoLog(t *testing.T) {
	s := rig.Must(schema.Compile([]byte(`{"additionalProperties":false,"vendor":1}`), schema.InsecureAllowUnknown()))
	r := rig.New(t, rig.Must(memstore.New()))
	h := r.Bare(rig.Name, millguard.WithSchema(s)).Middleware(new(rig.Handler).Handle)
	const want = `not declared at "/": 'coupon'`
	r.Expect(h, rig.Draft("1", `{"coupon":1}`), verdict.Rejected, verdict.Schema)
	rig.Equal(t, "the event's cause", r.Last().Err.Error(), want)
	rig.Equal(t, "the letter's cause", r.Content(r.Letters(verdict.Schema)[0]).Cause, want)
	rig.Equal(t, "the log has the name", strings.Contains(r.Log(), "coupon"), false)
	rig.Equal(t, "the log warns of the keyword", strings.Contains(r.Log(), "vendor"), true)
}
