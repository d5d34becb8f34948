package transports_test

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backoff"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

// withRunner has consume read the topic as docs/recipes/no-watermill.md does, and expects a retry, a letter and its
// replay to work.
func withRunner(s *stage, consume func(context.Context, *millguard.Runner)) {
	var seen sync.Map
	runner := s.guard(millguard.WithNonBlockingRetries(), millguard.WithReplayCheck(func(context.Context, map[string]int, time.Duration) (bool, error) {
		return true, nil
	})).Runner(s.topic, func(msg *message.Message) error {
		switch _, again := seen.LoadOrStore(msg.UUID, true); {
		case again:
		case msg.UUID == "flaky":
			return errDeclined
		case msg.UUID == "refused":
			return verdict.Reject(errDeclined)
		}
		return s.charge(msg)
	})
	ctx, stop := context.WithCancel(s.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { consume(ctx, runner) })
	running.Go(func() {
		for backoff.Sleep(ctx, 50*time.Millisecond) {
			if _, err := runner.RunDue(ctx); err != nil && ctx.Err() == nil {
				s.Error(err)
			}
		}
	})
	s.publish(s.Order("flaky"), s.Order("refused"), s.Order("good"), s.Order("good"))
	rig.Await(s.Rig, verdict.Rejected, 1)
	rig.Must(rig.Must(deadletter.NewClient(s.Store)).Drain(ctx, deadletter.DrainConfig{Why: "a test"}))
	s.finish("flaky", "refused", "good")
	s.Letters()
}

func runnerOnFranz(s *stage) {
	client := rig.Must(kgo.NewClient(kgo.SeedBrokers(s.addr), kgo.ConsumerGroup(group+"-"+s.topic), kgo.ConsumeTopics(s.topic), kgo.DisableAutoCommit()))
	defer client.Close()
	withRunner(s, func(ctx context.Context, runner *millguard.Runner) {
		for ctx.Err() == nil {
			for record := range client.PollFetches(ctx).RecordsAll() {
				msg := message.NewMessage("", record.Value)
				for _, header := range record.Headers {
					msg.Metadata[header.Key] = string(header.Value)
				}
				for decision := runner.Handle(ctx, msg); !decision.Ack(); decision = runner.Handle(ctx, msg) {
					if !backoff.Sleep(ctx, decision.Delay) {
						return
					}
				}
				_ = client.CommitRecords(ctx, record) // Failing that, it comes again as a duplicate.
			}
		}
	})
}

func runnerOnNATS(s *stage) {
	conn := rig.Must(nats.Connect(s.addr))
	defer conn.Close()
	consumer := rig.Must(rig.Must(jetstream.New(conn)).CreateConsumer(s.Context(), s.topic, jetstream.ConsumerConfig{Durable: "runner"}))
	s.drained = func() bool {
		info := rig.Must(consumer.Info(s.Context()))
		return info.NumPending == 0 && info.NumAckPending == 0
	}
	withRunner(s, func(ctx context.Context, runner *millguard.Runner) {
		defer rig.Must(consumer.Consume(func(entry jetstream.Msg) {
			msg := message.NewMessage("", entry.Data())
			for name := range entry.Headers() {
				msg.Metadata[name] = entry.Headers().Get(name)
			}
			if decision := runner.Handle(ctx, msg); decision.Ack() {
				_ = entry.Ack() // Failing that, it comes again as a duplicate.
			} else {
				_ = entry.NakWithDelay(decision.Delay)
			}
		})).Stop()
		<-ctx.Done()
	})
}
