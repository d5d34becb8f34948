// Package router adds handlers in the ways that programs do.
package router

import (
	"context"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/schema"
)

const prefix = "shop."

var refunds = prefix + "refunds"

func consume(*message.Message) error                     { return nil }
func relay(*message.Message) ([]*message.Message, error) { return nil, nil }

func newGuard(name string) *millguard.Guard {
	guard, err := millguard.New(name, millguard.WithSchema(&schema.Schema{}))
	if err != nil {
		log.Fatal(err)
	}
	return guard
}

func plain(sub message.Subscriber, pub message.Publisher) {
	r := message.NewDefaultRouter(nil)
	r.AddMiddleware(middleware.Recoverer, middleware.Retry{}.Middleware)
	r.AddHandler("a", "orders", sub, "out", pub, relay)                    // want name=router/a topic=orders status=unguarded kind=router
	r.AddNoPublisherHandler("b", refunds, sub, consume)                    // want topic=shop.refunds status=unguarded
	r.AddConsumerHandler("c", os.Getenv("TOPIC"), sub, consume)            // want topic= expr~os.Getenv status=unguarded
	r.AddConsumerHandler("d", "t", newGuard("d").Subscriber(sub), consume) // want status=unguarded
	add := r.AddConsumerHandler
	add("e", "bound", sub, consume) // want topic=bound status=unguarded
}

func guarded(ctx context.Context, sub message.Subscriber, pub message.Publisher) error {
	r, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}
	newGuard("one").AddConsumerHandler(r, "t", sub, consume)                                     // want name=router/one status=guarded checks=bounds,schema
	newGuard("two").AddHandler(r, "in", sub, "out", pub, relay)                                  // want topic=in guard=two status=guarded
	r.AddConsumerHandler("three", "t", sub, consume).AddMiddleware(newGuard("three").Middleware) // want guard=three status=guarded
	r.AddHandler("four", "t", sub, "out", pub, newGuard("four").Middleware(relay))               // want guard=four status=guarded
	h := r.AddConsumerHandler("five", "t", sub, consume)                                         // want guard=five status=guarded
	r.AddConsumerHandler("neighbour", "t", sub, consume)                                         // want status=unguarded
	g, err := millguard.New("five")
	if err != nil {
		return err
	}
	h.AddMiddleware(middleware.Recoverer, g.Middleware)
	return r.Run(ctx)
}

func newRouter() *message.Router { return message.NewDefaultRouter(nil) }

func twoRouters(sub message.Subscriber) {
	with, without := newRouter(), newRouter()
	with.AddMiddleware(newGuard("whole").Middleware)
	with.AddConsumerHandler("with", "t", sub, consume)       // want guard=whole status=guarded
	without.AddConsumerHandler("without", "t", sub, consume) // want status=unguarded
}

func register(r *message.Router, name, topic string, h message.NoPublishHandlerFunc) *message.Handler {
	return r.AddConsumerHandler(name, topic, nil, h)
}

func protect(h *message.Handler, name string) { h.AddMiddleware(newGuard(name).Middleware) }

func wrappers() {
	r := newRouter()
	register(r, "w1", "first", consume)                 // want name=router/w1 topic=first status=unguarded
	protect(register(r, "w2", "second", consume), "g2") // want topic=second guard=g2 status=guarded
	protect(register(r, "w3", "third", consume), "g3")  // want topic=third guard=g3 status=guarded
}

func table() {
	r := newRouter()
	for _, row := range []struct{ name, topic string }{{"x", "tx"}, {"y", "ty"}} {
		r.AddConsumerHandler(row.name, row.topic, nil, consume) // want name=router/table topic=tx,ty status=unguarded
	}
	for topic, h := range map[string]message.NoPublishHandlerFunc{
		"m1": consume, // want name=router/m1 topic=m1 status=guarded
		"m2": consume, // want name=router/m2 topic=m2 status=guarded
	} {
		newGuard(topic).AddConsumerHandler(r, topic, nil, h)
	}
}

type service struct {
	router *message.Router
	guard  *millguard.Guard
	topic  string
}

func newService() *service {
	return &service{router: newRouter(), guard: newGuard("service"), topic: "fields"}
}

func (s *service) start() {
	s.router.AddConsumerHandler("service", s.topic, nil, s.handle).AddMiddleware(s.guard.Middleware) // want topic=fields guard=service status=guarded
}

func (s *service) handle(*message.Message) error { return nil }

type adder interface {
	AddConsumerHandler(string, string, message.Subscriber, message.NoPublishHandlerFunc) *message.Handler
}

func behindAnInterface(r adder) {
	r.AddConsumerHandler("interface", "t", nil, consume) // want status=unknown
}

func typed[T any](r *message.Router, topic string, handle func(T) error) {
	r.AddConsumerHandler(topic, topic, nil, func(*message.Message) error { return handle(*new(T)) })
}

func generics() {
	r := newRouter()
	typed(r, "numbers", func(int) error { return nil }) // want topic=numbers hints=
	typed(r, "paths", os.Remove)                        // want topic=paths hints~os.Remove
}

func eachInALoop(topics []string) error {
	r := newRouter()
	for _, topic := range topics {
		h := r.AddConsumerHandler(topic, topic, nil, consume) // want status=guarded
		g, err := millguard.New(topic)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := os.Stat(topic); err != nil {
			return err
		}
		h.AddMiddleware(g.Middleware)
	}
	return nil
}

func ownMiddleware() {
	g := newGuard("own")
	h := newRouter().AddConsumerHandler("own", "t", nil, consume) // want guard=own status=guarded
	h.AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc { return g.Middleware(next) })
}
