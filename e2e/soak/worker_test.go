package soak_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/sqs"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/store/sqlstore"
	"github.com/millguard/millguard/verdict"
)

const (
	workerVar = "MILLGUARD_TEST_WORKER"
	readScope = "orders:read"

	lease      = 2 * time.Second
	timeout    = 2 * lease
	redelivery = 2 * time.Second
	window     = 6 * time.Hour
	// A Redis Streams subscriber delivers one message at a time, so each worker has several.
	streamSubscribers = 8
)

var (
	quiet   = slog.New(slog.DiscardHandler)
	errBank = errors.New("the bank said no")

	letterKeys = rig.Must(deadletter.ParseKeys([]byte(base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{5, 6, 7, 8}, 8)))))
)

// workerSettings tell a process where its servers and its ledger are.
type workerSettings struct {
	Kind                        storeKind
	Store, Streams, SQS, Ledger string
	// Via has the proxy for each of the store's servers.
	Via          map[string]string
	Flags        string
	Broken, Flow bool
}

type worker struct {
	workerSettings
	ledger ledger
	// tried has what failed once in this process, on purpose.
	tried sync.Map
}

func runWorker(settings string) {
	w := &worker{}
	check(json.Unmarshal([]byte(settings), &w.workerSettings))
	w.ledger = ledger{rig.Must(os.OpenFile(w.Ledger, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))}
	go w.ledger.watchStalls()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	var flow []millguard.Option
	if w.Flow {
		flow = []millguard.Option{
			millguard.WithNonBlockingRetries(), millguard.WithInbox(), millguard.WithCircuitBreaker(),
			millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Messages: 400, Period: time.Second}),
			millguard.WithEncryption(letterKeys), millguard.WithSubjectFields("/id"),
		}
	}
	guard := rig.Must(millguard.New(rig.Name, append(flow,
		millguard.WithReplayCheck(func(context.Context, order, time.Duration) (bool, error) { return true, nil }),
		millguard.WithSchema(rig.Must(schema.Compile([]byte(rig.OrderSchema)))),
		millguard.WithVerifier(rig.Must(authz.NewVerifier(rig.Topic, authz.Trust(rig.Issuer, trustedKey.Public(), rig.Scope, readScope),
			authz.Trust(robbedIssuer, stolenKey.Public(), rig.Scope)))),
		millguard.WithAmender(amender, amendersKey.Public()),
		millguard.WithPolicy(authz.RequireScope(rig.Scope)),
		millguard.WithFreshness(window),
		millguard.WithStore(w.store(ctx)),
		millguard.WithOrder(rig.Must(ordering.InSequence(ordering.AllowUnordered(), ordering.WithGapTimeout(window)))),
		millguard.Irreversible(),
		millguard.InsecureShareAcrossHandlers(),
		millguard.WithLease(lease),
		millguard.WithTimeout(timeout),
		millguard.WithMaxAttempts(50),
		millguard.WithBackoff(20*time.Millisecond, 500*time.Millisecond),
		millguard.WithConcurrency(16),
		millguard.WithShutdownTimeout(timeout),
		millguard.WithUntrustedQuota(1<<30, 1<<40),
		millguard.WithLogger(quiet),
		millguard.WithObserver(func(_ context.Context, e verdict.Event) {
			w.ledger.add(entry{What: reported, Order: order{ID: e.ID}, Outcome: fmt.Sprint(e.Outcome, " ", e.Reason)})
		}),
	)...))
	subscribers := []message.Subscriber{rig.Must(sqs.NewSubscriber(sqs.SubscriberConfig{
		Client: awssqs.NewFromConfig(servers.AWSConfig(w.SQS)), Logger: quiet,
		MaxInFlight: 40, VisibilityTimeout: redelivery, WaitTime: time.Second,
		// After a failure to publish, the default would hide a message that was often received for minutes.
		NackDelay: func(int) time.Duration { return time.Second },
	}))}
	for range streamSubscribers {
		subscribers = append(subscribers, rig.Must(redisstream.NewSubscriber(redisstream.SubscriberConfig{
			Client: redis.NewClient(&redis.Options{Addr: w.Streams}), ConsumerGroup: rig.Name,
			MaxIdleTime: redelivery, ClaimInterval: redelivery / 4, DisableIndefiniteInitialBlock: true,
		}, nil)))
	}
	router := rig.Must(message.NewRouter(message.RouterConfig{}, nil))
	if w.Broken {
		router.AddMiddleware(w.bypass)
	}
	router.AddMiddleware(guard.Middleware)
	for i, subscriber := range subscribers {
		router.AddHandler(fmt.Sprint(rig.Name, i), rig.Topic, guard.Subscriber(subscriber), "receipts", w, w.handle)
	}
	go func() {
		<-router.Running()
		fmt.Println("ready")
	}()
	check(router.Run(ctx))
}

func (w *worker) store(ctx context.Context) millguard.Store {
	if w.Kind.transactional() {
		store := rig.Must(backend.Of(w.databaseStore(ctx)))
		return backend.NewHandle(transactingWitness{witness{store, w.ledger}, store.(backend.Transactor)})
	}
	store := rig.Must(backend.Of(w.redisStore(ctx)))
	if w.Broken {
		store = &brokenStore{Backend: store}
	}
	return backend.NewHandle(witness{store, w.ledger})
}

func (w *worker) databaseStore(ctx context.Context) millguard.Store {
	if w.Kind == onPostgres {
		config := rig.Must(pgxpool.ParseConfig(w.Store + "&pool_max_conns=16"))
		config.ConnConfig.DialFunc = w.dial
		return rig.Must(pgstore.New(ctx, rig.Must(pgxpool.NewWithConfig(ctx, config)), pgstore.WithLogger(quiet), pgstore.WithConnections(8)))
	}
	check(mysql.SetLogger(&mysql.NopLogger{}))
	url := sqlsite.URL(w.Store)
	for server, proxy := range w.Via {
		url = sqlsite.URL(strings.Replace(w.Store, server, proxy, 1))
	}
	return rig.Must(url.Open(ctx, url.Connect()))
}

func (w *worker) redisStore(ctx context.Context) *redisstore.Store {
	options := &redis.UniversalOptions{Addrs: []string{w.Store}, Dialer: w.dial, IsClusterMode: w.Kind == onCluster}
	if w.Kind == onSentinel {
		options.MasterName = servers.SentinelName
	}
	var opts []redisstore.Option
	if w.Kind != onRedis {
		opts = []redisstore.Option{redisstore.WithReplicas(1, lease/2), redisstore.WithLogger(quiet)}
	}
	// New fails while a master has no replica in step, and a supervisor would start the worker again.
	for client, began := redis.NewUniversalClient(options), time.Now(); ; time.Sleep(lease / 10) {
		if store, err := redisstore.New(ctx, client, opts...); err == nil || w.Kind == onRedis || time.Since(began) > patience {
			return rig.Must(store, err)
		}
	}
}

func (w *worker) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	proxy, known := w.Via[addr]
	if !known {
		return nil, fmt.Errorf("%s is not one of the store's servers", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, proxy)
}

func orderOf(msg *message.Message) (o order) {
	check(json.Unmarshal(msg.Payload, &o))
	return o
}

func (w *worker) handle(msg *message.Message) (outputs []*message.Message, err error) {
	ctx, o, run := msg.Context(), orderOf(msg), "unclaimed "+msg.UUID
	if owner := engine.OwnerFrom(ctx); owner != "" {
		run = owner
	}
	key, _ := idempotency.KeyFrom(ctx)
	w.ledger.add(entry{What: started, Run: run, Order: o, Key: key})
	end := failed
	defer func() { w.ledger.add(entry{What: end, Run: run}) }()
	if err := w.charge(ctx, o, run); err != nil {
		return nil, err
	}
	if end = succeeded; o.Conduct == withOutput {
		outputs = append(outputs, message.NewMessage("receipt-"+o.ID, msg.Payload))
	}
	return outputs, nil
}

func (w *worker) charge(ctx context.Context, o order, run string) error {
	first := millguard.AttemptFrom(ctx) == 1
	switch {
	case o.Conduct == refused, o.Conduct == replayed && !w.raised(o.ID):
		return verdict.Reject(errBank)
	case o.Conduct == failsBefore && first, w.raised(bankDown):
		return errBank
	case o.Conduct == saysLater && w.firstTry(o):
		return verdict.Later(lease/10, errBank)
	}
	if err := w.takeEffect(ctx, run); err != nil {
		return err
	}
	switch {
	case o.Conduct == failsAfter && first:
		return errBank
	case o.Conduct == panicsAfter && first:
		panic(errBank)
	case o.Conduct == hangsAfter && first:
		<-ctx.Done()
		return ctx.Err()
	case o.Conduct == slow: // It ignores its context, and so succeeds also when it has lost its lease.
		time.Sleep(lease * 7 / 4)
	default: // A fault should find handlers between their effect and their end.
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}

func (w *worker) takeEffect(ctx context.Context, run string) error {
	switch {
	case w.Kind == onPostgres:
		tx, err := pgstore.TxFrom(ctx)
		if err == nil {
			_, err = tx.Exec(ctx, "INSERT INTO effects (run) VALUES ($1)", run)
		}
		return err
	case w.Kind.transactional():
		tx, err := sqlstore.TxFrom(ctx)
		if err == nil {
			_, err = tx.ExecContext(ctx, "INSERT INTO effects (run) VALUES (?)", run)
		}
		return err
	}
	w.ledger.add(entry{What: effect, Run: run})
	return nil
}

func (w *worker) firstTry(o order) bool {
	_, tried := w.tried.LoadOrStore(o.ID, true)
	return !tried
}

// Publish takes the handler's outputs. One in ten fails at first.
func (w *worker) Publish(_ string, receipts ...*message.Message) error {
	for _, receipt := range receipts {
		o := orderOf(receipt)
		if o.Amount%10 == 0 && w.firstTry(o) {
			return errBank
		}
		w.ledger.add(entry{What: published, Order: o})
	}
	return nil
}

func (*worker) Close() error { return nil }
