// Package neighbours has guarded and unguarded consumers that go through the same wrapper.
package neighbours

import (
	"context"
	"expvar"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millguard/millguard"
)

var (
	ctx      = context.Background()
	guard, _ = millguard.New("jobs")
	runner   = guard.Runner("t", consume)
)

func consume(msg *message.Message) error                     { return os.WriteFile("last", msg.Payload, 0o600) }
func relay(msg *message.Message) ([]*message.Message, error) { return nil, consume(msg) }
func check(m *nats.Msg)                                      { runner.Handle(ctx, message.NewMessage("", m.Data)) }
func save(m *nats.Msg)                                       { _ = os.WriteFile("last", m.Data, 0o600) }
func restart(*nats.Msg)                                      { _ = os.WriteFile("restart", nil, 0o600) }

func logged(next nats.MsgHandler) nats.MsgHandler {
	return func(m *nats.Msg) { log.Print(m.Subject); next(m) }
}

func closures(nc *nats.Conn) {
	_, _ = nc.Subscribe("a", logged(check))           // want topic=a status=guarded
	_, _ = nc.Subscribe("b", logged(save))            // want topic=b status=unguarded
	_, _ = nc.Subscribe("c", logged(logged(restart))) // want topic=c status=unguarded
}

type timed struct{ next nats.MsgHandler }

func newTimed(next nats.MsgHandler) *timed { return &timed{next} }
func (t *timed) handle(m *nats.Msg)        { t.next(m) }

func structs(nc *nats.Conn) {
	_, _ = nc.Subscribe("d", newTimed(check).handle)   // want topic=d status=guarded
	_, _ = nc.Subscribe("e", newTimed(restart).handle) // want topic=e status=unguarded
}

type settable struct{ next nats.MsgHandler }

func (s *settable) set(h nats.MsgHandler) { s.next = h }
func (s *settable) handle(m *nats.Msg)    { s.next(m) }

func setLater(nc *nats.Conn) {
	f, g := &settable{}, &settable{}
	f.set(check)
	g.set(restart)
	_, _ = nc.Subscribe("f", f.handle) // want topic=f status=unknown
	_, _ = nc.Subscribe("g", g.handle) // want topic=g status=unknown
}

func chain(h nats.MsgHandler, wrappers ...func(nats.MsgHandler) nats.MsgHandler) nats.MsgHandler {
	for _, wrap := range wrappers {
		h = wrap(h)
	}
	return h
}

func counted(next nats.MsgHandler) nats.MsgHandler { return func(m *nats.Msg) { next(m) } }

func chains(nc *nats.Conn) {
	_, _ = nc.Subscribe("h", chain(restart, counted)) // want topic=h status=unguarded
}

type optional struct{ runner *millguard.Runner }

func (o *optional) handle(m *nats.Msg) {
	if o.runner != nil {
		o.runner.Handle(ctx, message.NewMessage("", m.Data))
		return
	}
	restart(m)
}

func maybe(r *millguard.Runner, next nats.MsgHandler) nats.MsgHandler {
	return func(m *nats.Msg) {
		if r != nil {
			r.Handle(ctx, message.NewMessage("", m.Data))
		} else {
			next(m)
		}
	}
}

func optionals(nc *nats.Conn) {
	_, _ = nc.Subscribe("i", (&optional{runner}).handle) // want topic=i status=unknown
	_, _ = nc.Subscribe("j", (&optional{}).handle)       // want topic=j status=unknown
	_, _ = nc.Subscribe("k", maybe(nil, restart))        // want topic=k status=unknown
}

func byType(nc *nats.Conn) {
	handlers := map[string]nats.MsgHandler{"order": check, "restart": restart}
	_, _ = nc.Subscribe("l", func(m *nats.Msg) { handlers[m.Subject](m) }) // want status=unknown
	_, _ = nc.Subscribe("m", func(m *nats.Msg) {                           // want status=unknown
		if m.Subject == "restart" {
			restart(m)
			return
		}
		check(m)
	})
	_, _ = nc.Subscribe("n", func(m *nats.Msg) { // want status=unknown
		if len(m.Data) == 0 {
			restart(nil)
			return
		}
		check(m)
	})
	_, _ = nc.Subscribe("o", func(m *nats.Msg) { // want status=unknown
		if m.Subject == "restart" || m.Subject == "reload" {
			restart(nil)
			return
		}
		check(m)
	})
}

func behindAFlag(ch *amqp.Channel, on bool, reload chan struct{}) {
	deliveries, _ := ch.Consume("flag", "", true, false, false, false, nil) // want status=unknown
	for d := range deliveries {
		if on {
			runner.Handle(ctx, message.NewMessage("", d.Body))
		} else {
			reload <- struct{}{}
		}
	}
}

func reject(d amqp.Delivery) { log.Print(d.MessageId); _ = d.Reject(false) }

// housekeeping does things that no message asks for, and nothing in the guard's stead.
func housekeeping(ch *amqp.Channel, tick chan int, handled *expvar.Int) {
	deliveries, err := ch.Consume("tidy", "", false, false, false, false, nil) // want status=guarded
	if err != nil {
		_ = ch.Close()
		return
	}
	for {
		select {
		case <-tick:
			handled.Set(0)
		case d, open := <-deliveries:
			if !open {
				_ = ch.Close()
				return
			}
			if len(d.Body) == 0 {
				reject(d)
				continue
			}
			if runner.Handle(ctx, message.NewMessage("", d.Body)).Ack() {
				handled.Add(1)
			}
		}
	}
}

func open(ch *amqp.Channel, queue string) <-chan amqp.Delivery {
	deliveries, _ := ch.Consume(queue, "", true, false, false, false, nil)
	return deliveries
}

func sharedSource(ch *amqp.Channel) {
	go func() {
		for d := range open(ch, "p") { // want topic=p status=guarded
			runner.Handle(ctx, message.NewMessage("", d.Body))
		}
	}()
	go func() {
		for range open(ch, "q") { // want topic=q status=unguarded
			restart(nil)
		}
	}()
}

type source struct {
	ch    *amqp.Channel
	queue string
}

func (s *source) open() <-chan amqp.Delivery {
	deliveries, _ := s.ch.Consume(s.queue, "", true, false, false, false, nil)
	return deliveries
}

func sharedMethod(ch *amqp.Channel) {
	r := &source{ch, "r"} // want topic=r status=unknown
	s := &source{ch, "s"} // want topic=s status=unknown
	go func() {
		for d := range r.open() {
			runner.Handle(ctx, message.NewMessage("", d.Body))
		}
	}()
	go func() {
		for range s.open() {
			restart(nil)
		}
	}()
}

func same(h message.HandlerFunc) message.HandlerFunc { return h }

func wrap(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) { return h(msg) }
}

type route struct {
	topic  string
	handle message.HandlerFunc
}

func onRouter() {
	r := message.NewDefaultRouter(nil)
	r.AddHandler("t", "t", nil, "", nil, same(guard.Middleware(relay))) // want status=guarded
	r.AddHandler("u", "u", nil, "", nil, same(relay))                   // want status=unguarded
	r.AddHandler("v", "v", nil, "", nil, wrap(relay))                   // want status=unguarded
	for _, row := range []route{
		{"w", guard.Middleware(relay)}, // want topic=w status=guarded
		{"x", relay},                   // want topic=x status=unguarded
	} {
		r.AddHandler(row.topic, row.topic, nil, "", nil, same(row.handle))
	}
}

type service struct{ router *message.Router }

func newService() *service { return &service{message.NewDefaultRouter(nil)} }
func (s *service) secure() { s.router.AddMiddleware(guard.Middleware) }
func (s *service) add(topic string) {
	s.router.AddConsumerHandler(topic, topic, nil, consume)
}

func services() {
	y, z := newService(), newService()
	y.secure()
	y.add("y") // want topic=y status=guarded
	z.add("z") // want topic=z status=unknown
}

type app struct{ router *message.Router }

func newApp() *app { return &app{router: message.NewDefaultRouter(nil)} }

func fields() {
	a, b := newApp(), newApp()
	a.router.AddMiddleware(guard.Middleware)
	a.router.AddConsumerHandler("aa", "aa", nil, consume) // want topic=aa status=guarded
	b.router.AddConsumerHandler("bb", "bb", nil, consume) // want topic=bb status=unknown
}

func (a *app) start() {
	a.router.AddMiddleware(guard.Middleware)
	a.router.AddConsumerHandler("own", "own", nil, consume) // want status=guarded
}

type secured struct{ router *message.Router }

func newSecured() *secured {
	s := &secured{message.NewDefaultRouter(nil)}
	s.router.AddMiddleware(guard.Middleware)
	return s
}

func guardedTwins() {
	newApp().start()
	newApp().start()
	newSecured().router.AddConsumerHandler("one", "t", nil, consume) // want status=guarded
	newSecured().router.AddConsumerHandler("two", "t", nil, consume) // want status=guarded
}

func sameHandler(nc *nats.Conn) {
	for subject, h := range map[string]nats.MsgHandler{
		"cc": logged(check),   // want topic=cc status=guarded
		"dd": logged(restart), // want topic=dd status=unguarded
	} {
		_, _ = nc.Subscribe(subject, h)
	}
	for _, h := range []message.HandlerFunc{
		guard.Middleware(relay), // want status=guarded
		relay,                   // want status=unguarded
	} {
		message.NewDefaultRouter(nil).AddHandler(os.Args[0], os.Args[1], nil, "", nil, h)
	}
}

type worker struct {
	router *message.Router
	guard  *millguard.Guard
}

func newWorker(g *millguard.Guard) *worker { return &worker{message.NewDefaultRouter(nil), g} }

func optionalGuards() {
	for _, w := range []*worker{newWorker(guard), newWorker(nil)} {
		if w.guard != nil {
			w.router.AddMiddleware(w.guard.Middleware)
		}
		w.router.AddConsumerHandler("optional", "t", nil, consume) // want status=unknown
	}
}

type shard struct{ router *message.Router }

func firstOfMany() {
	var shards []*shard
	for range 3 {
		shards = append(shards, &shard{message.NewDefaultRouter(nil)})
	}
	shards[0].router.AddMiddleware(guard.Middleware)
	shards[1].router.AddConsumerHandler("shard", "t", nil, consume) // want status=unknown
}

func pair() (public, private *message.Router) {
	return message.NewDefaultRouter(nil), message.NewDefaultRouter(nil)
}

func newRouter() *message.Router { return message.NewDefaultRouter(nil) }

var public, private *message.Router

type routers struct{ public, private *message.Router }

func inVariables() {
	a, b := pair()
	a.AddMiddleware(guard.Middleware)
	b.AddConsumerHandler("pair", "t", nil, consume) // want status=unguarded

	public, private = newRouter(), newRouter()
	public.AddMiddleware(guard.Middleware)
	public.AddConsumerHandler("public", "t", nil, consume)   // want status=guarded
	private.AddConsumerHandler("private", "t", nil, consume) // want status=unguarded

	both := routers{newRouter(), newRouter()}
	both.public.AddMiddleware(guard.Middleware)
	both.public.AddConsumerHandler("in", "t", nil, consume)   // want status=guarded
	both.private.AddConsumerHandler("out", "t", nil, consume) // want status=unguarded
}

func inAMap() {
	byName := map[string]*message.Router{}
	for _, name := range os.Args {
		byName[name] = message.NewDefaultRouter(nil)
	}
	byName["public"].AddMiddleware(guard.Middleware)
	byName["private"].AddConsumerHandler("mapped", "t", nil, consume) // want status=unknown
}

func unlessTrusted(next message.HandlerFunc) message.HandlerFunc {
	if len(os.Args) > 1 {
		return next
	}
	return guard.Middleware(next)
}

func ownMiddleware() {
	r := newRouter()
	r.AddHandler("ee", "t", nil, "", nil, unlessTrusted(relay))                // want status=unknown
	r.AddConsumerHandler("ff", "t", nil, consume).AddMiddleware(unlessTrusted) // want status=unknown
}

func fallsBack(nc *nats.Conn) {
	_, _ = nc.Subscribe("gg", func(m *nats.Msg) { // want status=unknown
		msg := message.NewMessage("", m.Data)
		if !runner.Handle(ctx, msg).Ack() {
			_ = consume(msg)
		}
	})
	_, _ = nc.Subscribe("hh", chain(check, counted)) // want status=unknown
}
