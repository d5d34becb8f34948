// Package tables hands handlers to loops and to structs, as the code that wire writes does.
package tables

import (
	"context"
	"os"
	"os/exec"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millguard/millguard"
)

func remove(*message.Message) error { return os.Remove("x") }
func run(*message.Message) error    { return exec.Command("x").Run() }

type handler interface {
	Topic() string
	Handle(*message.Message) error
}

type mailer struct{}

func (*mailer) Topic() string                   { return "mail" }
func (*mailer) Handle(m *message.Message) error { return run(m) }

type cleaner struct{ topic string }

func newCleaner(topic string) *cleaner           { return &cleaner{topic: topic} }
func (c *cleaner) Topic() string                 { return c.topic }
func (*cleaner) Handle(m *message.Message) error { return remove(m) }

func provideHandlers(m *mailer, files, logs *cleaner) []handler {
	return []handler{
		m,     // want name=tables/mail topic=mail hints=runs_commands:exec.Command status=unguarded
		files, // want name=tables/files topic=files hints=deletes_files:os.Remove status=guarded
		logs,  // want name=tables/logs topic=logs status=unguarded
	}
}

func newRouter(handlers []handler) *message.Router {
	r := message.NewDefaultRouter(nil)
	g, _ := millguard.New("files")
	_, _ = millguard.GuardHandlers(r, g)
	for _, h := range handlers {
		r.AddConsumerHandler(h.Topic(), h.Topic(), nil, h.Handle)
	}
	return r
}

func injector() *message.Router {
	return newRouter(provideHandlers(&mailer{}, newCleaner("files"), newCleaner("logs")))
}

type route struct {
	Topic  string
	Handle message.NoPublishHandlerFunc
}

func twoTables(r *message.Router) {
	first := []route{
		{"a", remove}, // want topic=a hints=deletes_files:os.Remove
		{"b", run},    // want topic=b hints=runs_commands:exec.Command
	}
	for i := range first {
		r.AddConsumerHandler(first[i].Topic, first[i].Topic, nil, first[i].Handle)
	}
	for _, row := range []route{{"c", run}} { // want topic=c hints=runs_commands:exec.Command
		r.AddConsumerHandler(row.Topic, row.Topic, nil, func(m *message.Message) error { return row.Handle(m) })
	}
}

type registry struct {
	byTopic map[string]message.NoPublishHandlerFunc
}

func (r *registry) on(topic string, h message.NoPublishHandlerFunc) { r.byTopic[topic] = h }

func (r *registry) start() {
	for topic, h := range r.byTopic {
		message.NewDefaultRouter(nil).AddConsumerHandler(topic, topic, nil, h)
	}
}

func registered() {
	r := &registry{byTopic: map[string]message.NoPublishHandlerFunc{}}
	r.on("d", remove) // want topic=d hints=deletes_files:os.Remove
	r.on("e", run)    // want topic=e hints=runs_commands:exec.Command
	r.start()
}

// More has handlers besides its own.
func More(more []message.NoPublishHandlerFunc) {
	for _, h := range append(more, remove) { // want hints~os.Remove
		message.NewDefaultRouter(nil).AddConsumerHandler("more", "t", nil, h) // unchecked more_handlers
	}
}

func oneByOne(p *cqrs.EventProcessor) {
	for _, h := range []cqrs.EventHandler{
		cqrs.NewEventHandler("f", func(context.Context, *route) error { return remove(nil) }), // want name=tables/f hints~os.Remove
		cqrs.NewEventHandler("g", func(context.Context, *route) error { return nil }),         // want name=tables/g hints=
	} {
		_, _ = p.AddHandler(h)
	}
}

type worker struct {
	queue  string
	handle message.NoPublishHandlerFunc
}

func newWorker(queue string, h message.NoPublishHandlerFunc) *worker { return &worker{queue, h} }

func (w *worker) loop(ch *amqp.Channel) {
	deliveries, _ := ch.Consume(w.queue, "", true, true, true, true, nil)
	for d := range deliveries {
		w.one(d)
	}
}

func (w *worker) one(d amqp.Delivery) { _ = w.handle(message.NewMessage("", d.Body)) }

func listen(ch *amqp.Channel, queue string, h message.NoPublishHandlerFunc) {
	go func() {
		d, _, _ := ch.Get(queue, true)
		_ = h(message.NewMessage("", d.Body))
	}()
}

func workers(ch *amqp.Channel) {
	h := newWorker("h", remove) // want name=tables/remove topic=h hints=deletes_files:os.Remove
	i := newWorker("i", run)    // want topic=i hints=runs_commands:exec.Command
	go h.loop(ch)
	for range 3 {
		go i.loop(ch)
	}
	listen(ch, "j", remove) // want topic=j hints=deletes_files:os.Remove
	listen(ch, "k", run)    // want topic=k hints=runs_commands:exec.Command
}

func byType(ch *amqp.Channel) {
	types := map[string]message.NoPublishHandlerFunc{"remove": remove, "run": run}
	hooks := []message.NoPublishHandlerFunc{remove, run}
	d, _, _ := ch.Get("typed", true) // want name=tables/byType topic=typed hints~os.Remove hints~exec.Command
	for _, hook := range hooks {
		_ = hook(message.NewMessage("", d.Body))
	}
	_ = types[d.Type](message.NewMessage("", d.Body))
}

func add(h message.NoPublishHandlerFunc) {
	message.NewDefaultRouter(nil).AddConsumerHandler("l", "l", nil, h)
}

func used() { add(run) } // want topic=l

func unused(h message.NoPublishHandlerFunc) { add(h) } // unchecked nothing_that_was_loaded_calls_it

type reader struct {
	ch    *amqp.Channel
	queue string
}

func (r *reader) read() { _, _, _ = r.ch.Get(r.queue, true) }

func readers(ch *amqp.Channel) {
	m := &reader{ch, "m"}        // want topic=m
	n := &reader{ch, os.Args[1]} // want topic=
	m.read()
	n.read()
}

// app is made by two commands, and has one consumer.
type app struct {
	ch     *amqp.Channel
	mailer handler
}

func newApp() *app { return &app{mailer: &mailer{}} }
func serve()       { newApp().start() }
func work()        { newApp().start() }

func (a *app) start() {
	d, _, _ := a.ch.Get("once", true) // want topic=once hints~exec.Command
	_ = a.mailer.Handle(message.NewMessage("", d.Body))
}

type bus interface {
	listen(string, message.NoPublishHandlerFunc)
}

type (
	rabbitBus struct{ ch *amqp.Channel }
	routerBus struct{ r *message.Router }
)

func (b rabbitBus) listen(topic string, h message.NoPublishHandlerFunc) {
	d, _, _ := b.ch.Get(topic, true)
	_ = h(message.NewMessage("", d.Body))
}

func (b routerBus) listen(topic string, h message.NoPublishHandlerFunc) {
	b.r.AddConsumerHandler(topic, topic, nil, h)
}

func onEither(b bus) {
	b.listen("o", run)                   // want topic=o
	bus(routerBus{}).listen("p", remove) // want topic=p kind=router
}

type settable struct{ handle, after message.NoPublishHandlerFunc }

func (s *settable) then(h message.NoPublishHandlerFunc) { s.after = h }

func (s *settable) set(h message.NoPublishHandlerFunc) { s.handle = h }

func (s *settable) get(ch *amqp.Channel, queue string) {
	d, _, _ := ch.Get(queue, true)
	msg := message.NewMessage("", d.Body)
	_ = s.handle(msg)
	_ = s.after(msg)
}

func setLater(ch *amqp.Channel) {
	q, r := &settable{}, &settable{}
	q.set(remove) // want topic~q hints=deletes_files:os.Remove
	r.set(run)    // want topic~r hints=runs_commands:exec.Command
	q.then(func(*message.Message) error { return nil })
	r.then(func(*message.Message) error { return nil })
	q.get(ch, "q")
	r.get(ch, "r")
}
