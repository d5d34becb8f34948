// Package speed_test measures a guard against what a user would assemble, and against the least that could do its job.
package speed_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/verdict"
)

const inFlight = 64

const orderSchema = `{
	"type": "object", "additionalProperties": false, "required": ["order_id", "customer", "currency", "total", "items"],
	"properties": {
		"order_id": {"type": "string", "pattern": "^ord_[a-z0-9]{8,32}$"},
		"customer": {
			"type": "object", "additionalProperties": false, "required": ["id", "email"],
			"properties": {"id": {"type": "string", "maxLength": 64}, "email": {"type": "string", "format": "email", "maxLength": 254}}
		},
		"currency": {"enum": ["USD", "EUR", "GBP"]},
		"total": {"type": "integer", "minimum": 1, "maximum": 100000000},
		"items": {"type": "array", "minItems": 1, "maxItems": 10000, "items": {
			"type": "object", "additionalProperties": false, "required": ["sku", "name", "quantity", "unit_price"],
			"properties": {
				"sku": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]{5}$"},
				"name": {"type": "string", "minLength": 1, "maxLength": 200},
				"quantity": {"type": "integer", "minimum": 1, "maximum": 1000},
				"unit_price": {"type": "integer", "minimum": 0, "maximum": 10000000}
			}
		}}
	}
}`

// order has about 100 bytes for each item.
func order(items int) string {
	lines := make([]string, items)
	for i := range lines {
		lines[i] = fmt.Sprintf(`{"sku":"ABC-%05d","name":"Stainless steel kettle, 1.7 litres","quantity":%d,"unit_price":2499}`, i, i%9+1)
	}
	return `{"order_id":"ord_8f3k2m9x","customer":{"id":"user:7","email":"ann@example.com"},"currency":"USD","total":114954,"items":[` +
		strings.Join(lines, ",") + `]}`
}

// bench is a producer and a real Redis.
type bench struct {
	*rig.Rig
	server *servers.Redis
	signed atomic.Int64
	done   atomic.Int64
}

func newBench(b *testing.B) *bench {
	server := servers.RealRedis(b)
	return &bench{Rig: rig.New(b, rig.Must(redisstore.New(b.Context(), server.Client()))), server: server}
}

// guard has every check on, with default options. Its handler only counts.
func (s *bench) guard() message.HandlerFunc { return s.guardWith().Middleware(s.handle) }

func (s *bench) guardWith(opts ...millguard.Option) *millguard.Guard {
	return rig.Must(millguard.New(rig.Name, append(opts,
		millguard.WithSchema(rig.Must(schema.Compile([]byte(orderSchema)))),
		millguard.WithVerifier(s.Verifier),
		millguard.WithPolicy(authz.RequireScope(rig.Scope)),
		millguard.WithStore(s.Store),
		millguard.Irreversible(),
		millguard.WithLogger(slog.New(slog.DiscardHandler)),
	)...))
}

func (s *bench) handle(*message.Message) ([]*message.Message, error) {
	s.done.Add(1)
	return nil, nil
}

// messages returns n signed messages, each with a new ID.
func (s *bench) messages(n int, payload string) []*message.Message {
	signer := rig.Must(authz.NewSigner(rig.Issuer, s.Key, authz.WithScopes(rig.Scope)))
	messages := make([]*message.Message, n)
	spread(n, runtime.GOMAXPROCS(0), func(i int) {
		messages[i] = rig.Must(signer.Sign(rig.Topic, rig.Draft(fmt.Sprintf("%036d", s.signed.Add(1)), payload))).Copy()
	})
	return messages
}

func spread(n, workers int, do func(i int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				do(i - 1)
			}
		})
	}
	wg.Wait()
}

// deliver returns how long h takes over the messages, all of which must reach the handler.
func (s *bench) deliver(h message.HandlerFunc, messages []*message.Message, workers int) time.Duration {
	before, began := s.done.Load(), time.Now()
	spread(len(messages), workers, func(i int) {
		if _, err := h(messages[i]); err != nil {
			s.Error(err)
		}
	})
	took := time.Since(began)
	rig.Equal(s.TB, "messages that ran", int(s.done.Load()-before), len(messages))
	return took
}

// The three take turns, so that a change in the machine's speed falls on all alike. An op is one round.
func BenchmarkAgainstStockAndFloor(b *testing.B) {
	const round = 4000
	s, payload := newBench(b), order(10)
	names, handlers := []string{"stock", "floor", "guard"}, []message.HandlerFunc{s.stock(), s.floor(), s.guard()}
	took := make([]time.Duration, len(handlers))
	for b.Loop() {
		for i, h := range handlers {
			took[i] += s.deliver(h, s.messages(round, payload), inFlight)
		}
	}
	for i, name := range names {
		b.ReportMetric(float64(took[i].Microseconds())/float64(b.N*round), name+"-µs/msg")
	}
	b.ReportMetric(took[0].Seconds()/took[2].Seconds(), "guard/stock")
	b.ReportMetric(float64(len(payload)), "payload-bytes")
}

type typedOrder struct {
	ID       string `json:"order_id"`
	Customer struct {
		ID    string `json:"id"`
		Email string `json:"email"`
	} `json:"customer"`
	Currency string `json:"currency"`
	Total    int64  `json:"total"`
	Items    []struct {
		SKU       string `json:"sku"`
		Name      string `json:"name"`
		Quantity  int    `json:"quantity"`
		UnitPrice int64  `json:"unit_price"`
	} `json:"items"`
}

// The typed handler takes turns with one that calls json.Unmarshal.
func BenchmarkTypedAgainstUntyped(b *testing.B) {
	s, payload := newBench(b), order(10)
	count := func(ctx context.Context, o typedOrder) error {
		s.done.Add(int64(len(o.Items) / 10))
		return ctx.Err()
	}
	typed := s.guardWith(millguard.WithHandler(count))
	handlers := []message.HandlerFunc{
		s.guardWith().Middleware(func(msg *message.Message) ([]*message.Message, error) {
			var o typedOrder
			if err := json.Unmarshal(msg.Payload, &o); err != nil {
				return nil, err
			}
			return nil, count(msg.Context(), o)
		}),
		typed.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, typed.Handle(msg) }),
	}
	var took [2]time.Duration
	for b.Loop() {
		for i, h := range handlers {
			took[i] += s.deliver(h, s.messages(4000, payload), inFlight)
		}
	}
	b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "typed/untyped")
}

// The two take turns too. An op is a thousand calls of each.
func BenchmarkValidateAgainstStock(b *testing.B) {
	const round = 1000
	payload, own := []byte(order(10)), rig.Must(schema.Compile([]byte(orderSchema)))
	var took [2]time.Duration
	for validators := []func([]byte) error{stockValidator(b), own.Validate}; b.Loop(); {
		for i, validate := range validators {
			began := time.Now()
			for range round {
				if err := validate(payload); err != nil {
					b.Fatal(err)
				}
			}
			took[i] += time.Since(began)
		}
	}
	b.ReportMetric(took[1].Seconds()*1e6/float64(b.N*round), "µs/call")
	b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "times-stock")
	large := []byte(order(10_000))
	b.ReportMetric(testing.AllocsPerRun(10, func() { _ = own.Validate(large) }), "allocs@950KB")
}

// With 64 in flight this is the one to profile. With 1 it shows that a lone message waits for no other.
func BenchmarkGuard(b *testing.B) {
	for _, workers := range []int{1, inFlight} {
		b.Run(fmt.Sprint(workers, " in flight"), func(b *testing.B) {
			s := newBench(b)
			h, messages := s.guard(), s.messages(b.N, order(10))
			b.ReportAllocs()
			b.ResetTimer()
			s.deliver(h, messages, workers)
		})
	}
}

func BenchmarkPayloadSize(b *testing.B) {
	for _, items := range []int{10, 100, 1000, 10_000} {
		payload := order(items)
		b.Run(fmt.Sprint(len(payload), " bytes"), func(b *testing.B) {
			s := newBench(b)
			h, messages := s.guard(), s.messages(b.N, payload)
			b.ReportAllocs()
			b.ResetTimer()
			b.ReportMetric(float64(s.deliver(h, messages, 1))/float64(b.N*len(payload)), "ns/byte")
		})
	}
}

// Storing the letter is left out: that takes time in proportion to its size, up to the untrusted quota.
func BenchmarkRefusingAnOversizedMessage(b *testing.B) {
	largest := make([]byte, 512<<20) // One buffer for all, so that the collector sees the same heap.
	for _, mib := range []int{2, 32, 512} {
		b.Run(fmt.Sprint(mib, " MiB"), func(b *testing.B) {
			refused := 0
			h := rig.Must(millguard.New(rig.Name,
				millguard.WithVerifier(rig.New(b, nil).Verifier), millguard.InsecureDiscardRejected(), millguard.WithLogger(slog.New(slog.DiscardHandler)),
				millguard.WithObserver(func(_ context.Context, event verdict.Event) {
					if event.Reason == verdict.TooLarge {
						refused++
					}
				}),
			)).Middleware(new(rig.Handler).Handle)
			msg := message.NewMessage("1", largest[:mib<<20])
			b.ReportAllocs()
			for b.Loop() {
				_, _ = h(msg)
			}
			rig.Equal(b, "refused", refused, b.N)
		})
	}
}

// An op is a million messages.
func BenchmarkMemoryOverAMillionMessages(b *testing.B) {
	const batch = 10_000
	s := newBench(b)
	h, payload := s.guard(), order(10)
	for b.Loop() {
		for sent := batch; sent <= 1_000_000; sent += batch {
			s.deliver(h, s.messages(batch, payload), inFlight)
			if sent == batch || sent == 100_000 || sent == 1_000_000 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				b.ReportMetric(float64(stats.HeapAlloc+stats.StackInuse)/(1<<20), fmt.Sprint("MiB@", sent))
			}
		}
	}
	runtime.KeepAlive(h)
}
