package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/faultproxy"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/store/redisstore"
	"github.com/millguard/millguard/verdict"
)

const all = console.View | console.SeeContents | console.Operate | console.Amend

// shop is one guard on a Redis of its own, and a console that reaches that through a proxy.
type shop struct {
	*rig.Rig
	redis  *servers.Redis
	proxy  *faultproxy.Proxy
	client *deadletter.Client
	ann    *authz.SigningKey
	user   atomic.Pointer[console.User]
	url    string
	worker *rig.Worker

	mu sync.Mutex
	// ran has the payload of each success, by ID.
	ran map[string][]string
}

func newShop(t *testing.T) *shop {
	redis := servers.RealRedis(t)
	s := &shop{
		Rig: rig.New(t, rig.Must(redisstore.New(t.Context(), redis.Client()))), redis: redis, proxy: faultproxy.Start(t, redis.Addr),
		ann: rig.Must(authz.GenerateKey(authz.EdDSA)), ran: map[string][]string{},
	}
	s.client = rig.Must(deadletter.NewClient(s.Store, deadletter.WithActor("bob")))
	s.signIn("ann", all)
	s.url = s.mount("/ops/queues")
	return s
}

// mount starts a console under a prefix, which is stripped if it has two parts.
func (s *shop) mount(prefix string) string {
	store := rig.Must(redisstore.New(s.Context(), servers.RedisClient(s.TB, s.proxy.Addr)))
	pages := rig.Must(console.New(store, func(*http.Request) (console.User, bool) { return *s.user.Load(), true }))
	mux := http.NewServeMux()
	if strings.Count(prefix, "/") == 2 {
		mux.Handle(prefix+"/", http.StripPrefix(prefix, pages))
	} else {
		mux.Handle(prefix+"/", pages)
	}
	server := httptest.NewServer(mux)
	s.Cleanup(func() {
		server.Close()
		_ = pages.Close()
	})
	return server.URL + prefix + "/"
}

func (s *shop) signIn(name string, rights console.Rights) {
	s.user.Store(&console.User{Name: name, Rights: rights, Signer: rig.Must(authz.NewSigner("ann", s.ann))})
}

// serve starts a worker, whose handler refuses a payload that has an error to give.
func (s *shop) serve(opts ...millguard.Option) *rig.Worker {
	guard := s.Guard(append(opts, millguard.WithAmender("ann", s.ann.Public()), millguard.WithSubjectFields("/email"),
		millguard.WithOrder(rig.Must(ordering.InSequence(ordering.AllowUnordered()))))...)
	before := s.live()
	s.worker = s.Serve(func(w *rig.Worker) { guard.AddConsumerHandler(w.Router, rig.Topic, w.PubSub, s.consume) })
	servers.Eventually(s.TB, "the worker has checked in", func() bool { return s.live() > before })
	return s.worker
}

func (s *shop) live() (workers int) {
	for _, status := range rig.Must(s.client.Status(s.Context(), "")) {
		workers += status.Workers.Live
	}
	return workers
}

func (s *shop) consume(msg *message.Message) error {
	if cause := msg.Metadata["error"]; cause != "" && millguard.AmenderFrom(msg.Context()) == "" {
		return verdict.Reject(errors.New(cause))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ran[msg.UUID] = append(s.ran[msg.UUID], string(msg.Payload))
	return nil
}

func (s *shop) runs() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprint(s.ran)
}

// send waits until each message has had that outcome, and returns the last one's letter.
func (s *shop) send(outcome verdict.Outcome, messages ...*message.Message) string {
	s.Helper()
	before := len(rig.Events(s.Rig, outcome))
	s.worker.Send(messages...)
	events := rig.Await(s.Rig, outcome, before+len(messages))
	return events[len(events)-1].Letter
}

func (s *shop) backlog(n int) (messages []*message.Message) {
	for i := range n {
		messages = append(messages, s.Sign(rig.Draft(fmt.Sprint("late-", i), rig.Order), rig.Dated(-2*time.Hour)))
	}
	return messages
}

func (s *shop) failing(id, subject, payload, cause string) *message.Message {
	msg := message.NewMessageWithContext(authz.OnBehalfOf(context.Background(), subject), id, []byte(payload))
	msg.Metadata["error"] = cause
	return s.Sign(msg)
}

func (s *shop) numbered(id string, seq int64) *message.Message {
	msg := rig.Draft(id, rig.Order)
	rig.Must(0, authz.SetOrder(msg, "account", seq))
	return s.Sign(msg)
}

// history returns who did what, and why.
func (s *shop) history() string {
	var lines []string
	for entry, err := range s.client.History(s.Context(), "", time.Time{}) {
		if line := fmt.Sprint(rig.Must(entry, err).Actor, " ", entry.Action, ": ", entry.Why); len(lines) == 0 || lines[len(lines)-1] != line {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "; ")
}

func (s *shop) letters() int { return rig.Must(s.client.Status(s.Context(), rig.Name))[0].Letters }
