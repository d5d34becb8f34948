package soak_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/faultproxy"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/e2e/internal/sqsfake"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/sqs"
)

type storeKind string

const (
	onRedis    storeKind = "Redis"
	onPostgres storeKind = "Postgres"
	onSQLite   storeKind = "SQLite"
	onMySQL    storeKind = "MySQL"
	onMariaDB  storeKind = "MariaDB"
	// These two have WithReplicas: a master with two replicas, and three masters with one each.
	onSentinel storeKind = "Sentinel"
	onCluster  storeKind = "Cluster"

	// patience is how long a backlog may stand still, with no fault in force, before the soak stops waiting.
	patience = 2 * time.Minute
)

// transactional reports whether the handler's effect is a row in the guard's transaction.
func (k storeKind) transactional() bool { return k != onRedis && k != onSentinel && k != onCluster }

// plan is one soak. The seed fixes the messages and the faults, but not how the processes interleave.
type plan struct {
	store    storeKind
	messages int
	seed     uint64
	// flow gives the workers an inbox, a circuit breaker, a rate limit and encrypted letters, and adds pauses and outages of the
	// handler's bank.
	flow bool
	// broken has the workers break the guard's rules, in place of any fault.
	broken bool
}

// site is the servers and the workers.
type site struct {
	*testing.T
	plan
	random *rand.Rand

	streams      *servers.Redis
	streamClient *redis.Client
	queue        *sqsfake.Server
	toQueue      message.Publisher

	store     millguard.Store
	database  sqlsite.URL
	group     *servers.RedisGroup
	killStore func() (mend func())

	// flags is a folder, whose files tell the handlers how to behave.
	flags string

	seats []*seat
	lives []*life

	amended atomic.Int64
}

// seat is the place of one worker. It has proxies of its own, so that it can be cut off while the others work.
type seat struct {
	settings workerSettings
	// toStore has a proxy for each of the store's servers.
	toStore   []*faultproxy.Proxy
	toStreams *faultproxy.Proxy
	*life
}

// life is one process.
type life struct {
	process *servers.Process
	path    string
	// ended is when it was told to end, and pauses are when it was stopped.
	ended   int64
	pauses  []span
	entries []entry
}

// soak sends the plan's messages in rounds, with faults in each, waits for the workers, and returns what there is to audit.
func soak(t *testing.T, p plan) evidence {
	s := newSite(t, p)
	ev := evidence{store: p.store, faults: map[string]int{}}
	deal, leastRounds := dealer(s.random, p)
	began, rounds := time.Now(), max(leastRounds, p.messages/1000)
	size := (p.messages + rounds - 1) / rounds
	if p.broken {
		deal = func() []fault { return nil }
	}
	stopReplaying := s.keepReplaying()
	for round := range slices.Chunk(traffic(s.random, p.messages), size) {
		ev.sends = append(ev.sends, round...)
		s.play(round, deal(), ev.faults)
		if ev.stuck = !s.drain(func() int { return s.backlog() - size/2 }); ev.stuck {
			break
		}
	}
	ev.stuck = ev.stuck || !s.drain(s.backlog) || !s.drain(s.held)
	stopReplaying()
	ev.stuck = ev.stuck || !s.drain(func() int { return s.replay(s.Context()) })
	ev.took = time.Since(began)
	s.collect(&ev)
	return ev
}

func newSite(t *testing.T, p plan) *site {
	s := &site{T: t, plan: p, random: rand.New(rand.NewPCG(p.seed, 0)), queue: sqsfake.New(), flags: t.TempDir()}
	s.streams = servers.RealRedis(t, "appendfsync always")
	s.streamClient = s.streams.Client()
	check(s.streamClient.XGroupCreateMkStream(t.Context(), rig.Topic, rig.Name, "0").Err())
	s.queue.CreateQueue(rig.Topic, nil)
	s.toQueue = rig.Must(sqs.NewPublisher(sqs.PublisherConfig{Client: s.queue.Client(), Logger: quiet, CallTimeout: time.Hour}))
	t.Cleanup(func() { _ = s.toQueue.Close() })

	url, addrs := s.startStore()
	rig.Must(s.operator().Block(t.Context(), deadletter.Block{Issuer: robbedIssuer, Why: "a soak"}))
	endpoint := s.queue.Listen(t)
	for range 3 {
		at := &seat{toStreams: faultproxy.Start(t, s.streams.Addr)}
		at.settings = workerSettings{Kind: p.store, Store: url, Via: map[string]string{}, Streams: at.toStreams.Addr, SQS: endpoint, Broken: p.broken, Flow: p.flow, Flags: s.flags}
		for _, addr := range addrs {
			proxy := faultproxy.Start(t, addr)
			at.toStore, at.settings.Via[addr] = append(at.toStore, proxy), proxy.Addr
		}
		s.seats = append(s.seats, at)
		s.hire(at)
	}
	return s
}

// hire starts a worker in the seat, and waits until it has subscribed.
func (s *site) hire(at *seat) {
	at.settings.Ledger = filepath.Join(s.TempDir(), "ledger")
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), workerVar+"="+string(rig.Must(json.Marshal(at.settings))))
	at.life = &life{process: servers.Start(s, cmd, syscall.SIGKILL), path: at.settings.Ledger, ended: math.MaxInt64}
	s.lives = append(s.lives, at.life)
	servers.Eventually(s, "a worker is ready", func() bool {
		s.expectAlive(at.life)
		return strings.Contains(at.process.Output(), "ready\n")
	})
}

func (s *site) expectAlive(l *life) {
	select {
	case <-l.process.Exited():
		s.Fatalf("a worker ended by itself:\n%s", l.process.Output())
	default:
	}
}

// dismiss signals a worker to end.
func (s *site) dismiss(l *life, signal syscall.Signal) {
	s.expectAlive(l)
	l.ended = now()
	l.process.Signal(signal)
}

// play sends one round, and lets the faults strike while the workers are at it.
func (s *site) play(round []send, faults []fault, counts map[string]int) {
	var sending sync.WaitGroup
	underWay := make(chan struct{})
	sending.Go(func() {
		s.publish(round[:len(round)/2])
		close(underWay)
		s.publish(round[len(round)/2:])
	})
	<-underWay
	time.Sleep(between(s.random, 0, 50*time.Millisecond))
	var mends []func()
	for _, f := range faults {
		counts[f.name]++
		mends = append(mends, f.strike(s, s.seats[s.random.IntN(len(s.seats))]))
	}
	if len(faults) > 0 {
		time.Sleep(between(s.random, lease/4, 2*lease))
	}
	for _, mend := range slices.Backward(mends) {
		mend()
	}
	sending.Wait()
}

// publish tries the stream until it answers, which may add copies.
func (s *site) publish(sends []send) {
	for batch := range slices.Chunk(sends, 100) {
		var queued []*message.Message
		var entries []map[string]any
		for _, one := range batch {
			if msg := one.message(); one.bySQS {
				queued = append(queued, msg)
			} else {
				entries = append(entries, rig.Must(redisstream.DefaultMarshallerUnmarshaller{}.Marshal(rig.Topic, msg)))
			}
		}
		if err := s.toQueue.Publish(rig.Topic, queued...); err != nil && s.Context().Err() == nil {
			s.Error(err)
		}
		for s.Context().Err() == nil {
			pipe := s.streamClient.Pipeline()
			for _, values := range entries {
				pipe.XAdd(s.Context(), &redis.XAddArgs{Stream: rig.Topic, Values: values})
			}
			if _, err := pipe.Exec(s.Context()); err == nil {
				break
			}
			time.Sleep(lease / 10)
		}
	}
}

// backlog counts the messages that the brokers have and that are not acked. It is huge while that is not known.
func (s *site) backlog() int {
	groups, err := s.streamClient.XInfoGroups(s.Context(), rig.Topic).Result()
	if err != nil {
		return math.MaxInt32
	}
	// The group's own lag is not reliable after a restart.
	unread, err := s.streamClient.XRange(s.Context(), rig.Topic, "("+groups[0].LastDeliveredID, "+").Result()
	if err != nil {
		return math.MaxInt32
	}
	visible, hidden := s.queue.Depth(rig.Topic)
	return int(groups[0].Pending) + len(unread) + visible + hidden
}

func (s *site) held() int {
	status, err := s.operator().Status(s.Context(), rig.Name)
	if err != nil {
		return math.MaxInt32
	}
	return status[0].Held
}

// drain waits until nothing is left, and reports false if what is left stops falling.
func (s *site) drain(left func() int) bool {
	for least, fell := math.MaxInt, time.Now(); time.Since(fell) < patience; time.Sleep(lease / 10) {
		n := left()
		if n <= 0 {
			return true
		}
		if n < least {
			least, fell = n, time.Now()
		}
	}
	return false
}

// collect ends the workers, and reads the ledgers, the dead letters and the committed rows.
func (s *site) collect(ev *evidence) {
	for _, at := range s.seats {
		s.dismiss(at.life, syscall.SIGTERM)
	}
	for _, l := range s.lives {
		l.process.Stop(syscall.SIGTERM)
		if output := l.process.Output(); output != "ready\n" {
			s.Errorf("a worker printed:\n%s", output)
		}
		l.entries = readLedger(l.path)
	}
	ev.lives, ev.amended = s.lives, int(s.amended.Load())
	for stored, err := range s.operator().List(s.Context(), deadletter.Filter{}, "") {
		check(err)
		ev.letters = append(ev.letters, stored)
	}
	if s.database != "" {
		ev.committed = sqlsite.Rows(s.database.DB(s), "SELECT run FROM effects")
	}
	if ev.stuck {
		ev.left = fmt.Sprintf("%d in the brokers and %d held", s.backlog(), s.held())
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}
