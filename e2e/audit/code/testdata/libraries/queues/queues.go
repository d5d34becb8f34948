// Package queues takes messages with the clients that millguard does not depend on.
package queues

import (
	"context"
	"os"
	"os/exec"

	"cloud.google.com/go/pubsub"
	pubsub2 "cloud.google.com/go/pubsub/v2"
	confluent "github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/go-redis/redis/v8"
	"github.com/hibiken/asynq"
	"github.com/riverqueue/river"
	"github.com/segmentio/kafka-go"
	"github.com/streadway/amqp"
)

func older(ctx context.Context, ch *amqp.Channel, client redis.Cmdable) {
	_, _ = ch.Consume("a", "", true, true, true, true, nil)                    // want kind=amqp topic=a status=unguarded
	client.XReadGroup(ctx, &redis.XReadGroupArgs{Streams: []string{"b", ">"}}) // want kind=redis topic=b
}

func read(ctx context.Context, r *kafka.Reader) {
	m, _ := r.FetchMessage(ctx)
	_ = os.Remove(string(m.Value))
}

func kafkaGo(ctx context.Context) {
	read(ctx, kafka.NewReader(kafka.ReaderConfig{Topic: "a"}))                      // want kind=kafka-go topic=a hints~os.Remove
	read(ctx, kafka.NewReader(kafka.ReaderConfig{GroupTopics: []string{"b", "c"}})) // want topic=b,c
	_, _ = kafka.NewReader(kafka.ReaderConfig{Topic: os.Args[1]}).ReadMessage(ctx)  // want topic= expr=os.Args[1]
	conn, _ := kafka.DialLeader(ctx, "tcp", "broker", "d", 0)
	_, _ = conn.ReadBatch(1, 2).ReadMessage() // want topic=d
}

func withConfluent(producer *confluent.Producer) {
	a, _ := confluent.NewConsumer(nil)
	b, _ := confluent.NewConsumer(nil)
	_ = a.SubscribeTopics([]string{"a", "b"}, nil)
	_ = b.Subscribe("c", nil)
	a.Poll(1)               // want kind=confluent topic=a,b
	_, _ = b.ReadMessage(0) // want topic=c
	<-producer.Events()
}

func google(ctx context.Context, one *pubsub.Client, two *pubsub2.Client) {
	_ = one.Subscription("a").Receive(ctx, func(_ context.Context, m *pubsub.Message) { _ = os.Remove(m.ID) }) // want kind=pubsub topic=a hints~os.Remove
	_ = two.Subscriber("b").Receive(ctx, func(context.Context, *pubsub2.Message) {})                           // want kind=pubsub topic=b hints=
}

type resize struct{}

func (resize) ProcessTask(context.Context, *asynq.Task) error { return exec.Command("convert").Run() }
func purge(context.Context, *asynq.Task) error                { return os.Remove("x") }

func logged(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, t *asynq.Task) error { return next.ProcessTask(ctx, t) })
}

func tasks(server *asynq.Server) {
	mux := asynq.NewServeMux()
	mux.HandleFunc("purge", purge)         // want name=queues/purge kind=asynq topic=purge hints~os.Remove
	mux.Handle("resize", logged(resize{})) // want name=queues/resize.ProcessTask topic=resize hints~exec.Command
	mux.Handle("more:", asynq.NewServeMux())
	_ = server.Run(mux)
	_ = server.Run(logged(mux))
	_ = server.Start(asynq.HandlerFunc(purge)) // want kind=asynq topic= hints~os.Remove
}

type (
	sweep   struct{}
	count   struct{}
	sweeper struct{ river.WorkerDefaults[sweep] }
)

func (sweep) Kind() string                                     { return "sweep" }
func (count) Kind() string                                     { return "count" }
func (*sweeper) Work(context.Context, *river.Job[sweep]) error { return os.RemoveAll("x") }

func add[T river.JobArgs](workers *river.Workers, w river.Worker[T]) { river.AddWorker(workers, w) }

func jobs(workers *river.Workers) {
	add(workers, &sweeper{})                                                                                          // want name=queues/sweeper.Work kind=river topic=sweep hints~os.RemoveAll
	_ = river.AddWorkerSafely(workers, river.WorkFunc(func(context.Context, *river.Job[count]) error { return nil })) // want topic=count hints= unknown=
}
