// Package container has fx and dig hand handlers to the code that adds them.
package container

import (
	"context"
	"os"
	"os/exec"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"go.uber.org/dig"
	"go.uber.org/fx"
)

type handler interface {
	Topic() string
	Handle(*message.Message) error
}

type (
	mailer  struct{}
	cleaner struct{}
	spare   struct{}
)

func newMailer() *mailer                       { return &mailer{} }
func (*mailer) Topic() string                  { return "mail" }
func (*mailer) Handle(*message.Message) error  { return exec.Command("mail").Run() }
func newCleaner() (*cleaner, error)            { return &cleaner{}, nil }
func (*cleaner) Topic() string                 { return "clean" }
func (*cleaner) Handle(*message.Message) error { return os.Remove("x") }
func newSpare() *spare                         { return &spare{} }
func (*spare) Topic() string                   { return "spare" }
func (*spare) Handle(*message.Message) error   { return nil }

func asHandler(f any) any {
	return fx.Annotate(f, fx.As(new(handler)), fx.ResultTags(`group:"handlers"`))
}

func addHandlers(r *message.Router, handlers []handler) {
	for _, h := range handlers {
		r.AddConsumerHandler(h.Topic(), h.Topic(), nil, h.Handle)
	}
}

type route struct {
	Name, Topic string
	Handle      message.NoPublishHandlerFunc
}

type routeResult struct {
	fx.Out
	Route route `group:"routes"`
}

func newRoute(c *cleaner) routeResult { return routeResult{Route: route{"route", "a", c.Handle}} }

func newRoutes(m *mailer) []route {
	return []route{
		{"first", "b", m.Handle},  // want name=container/first topic=b hints~exec.Command
		{"second", "c", m.Handle}, // want name=container/second topic=c
	}
}

type params struct {
	fx.In
	Router   *message.Router
	Routes   []route               `group:"routes"`
	Events   []cqrs.EventHandler   `group:"events"`
	Commands []any                 `group:"commands"`
	Others   []cqrs.CommandHandler `group:"filled elsewhere"`
}

func addRoutes(p params) {
	for _, r := range p.Routes {
		p.Router.AddConsumerHandler(r.Name, r.Topic, nil, r.Handle)
	}
}

func onBooked() cqrs.EventHandler {
	return cqrs.NewEventHandler("booked", func(context.Context, *spare) error { return os.Remove("x") })
}

type book struct{}

func (book) HandlerName() string               { return "book" }
func (book) NewCommand() any                   { return &book{} }
func (book) Handle(context.Context, any) error { return exec.Command("x").Run() }

type timed struct{ next cqrs.CommandHandler }

func (t *timed) HandlerName() string                       { return t.next.HandlerName() }
func (t *timed) NewCommand() any                           { return t.next.NewCommand() }
func (t *timed) Handle(ctx context.Context, cmd any) error { return t.next.Handle(ctx, cmd) }

func addProcessors(p params, events *cqrs.EventProcessor, commands *cqrs.CommandProcessor) {
	_ = events.AddHandlers(p.Events...)
	var all []cqrs.CommandHandler
	for _, h := range p.Commands {
		if plain := h.(cqrs.CommandHandler); len(os.Args) > 1 {
			all = append(all, &timed{plain})
		} else {
			all = append(all, plain)
		}
	}
	_ = commands.AddHandlers(all...)
	_ = commands.AddHandlers(p.Others...) // want status=unknown unknown~could_not_be_listed
}

var _ = fx.Options(
	fx.Provide(
		message.NewDefaultRouter, newMailer, newCleaner, newSpare,
		asHandler(newMailer),  // want name=container/mail kind=router topic=mail status=unguarded hints=runs_commands:exec.Command
		asHandler(newCleaner), // want name=container/clean topic=clean hints=deletes_files:os.Remove
		fx.Annotate(newSpare, fx.As(new(handler)), fx.ResultTags(`group:"unused"`)),
		newRoute, // want name=container/route topic=a hints=deletes_files:os.Remove
		fx.Annotate(newRoutes, fx.ResultTags(`group:"routes,flatten"`)),
		fx.Annotated{Group: "events", Target: onBooked}, // want name=container/booked kind=cqrs hints~os.Remove
	),
	fx.Supply(fx.Annotate(book{}, fx.As(new(any)), fx.ResultTags(`group:"commands"`))), // want name=container/book hints~exec.Command
	fx.Invoke(addRoutes, addProcessors, fx.Annotate(addHandlers, fx.ParamTags("", `group:"handlers"`))),
)

func withDig(c *dig.Container) {
	_ = c.Provide(func() []message.NoPublishHandlerFunc {
		return []message.NoPublishHandlerFunc{
			newMailer().Handle, // want name=container/mailer.Handle topic=dig hints~exec.Command
			newSpare().Handle,  // want name=container/spare.Handle hints=
		}
	})
	_ = c.Invoke(func(r *message.Router, all []message.NoPublishHandlerFunc) {
		for _, h := range all {
			r.AddConsumerHandler(os.Args[1], "dig", nil, h)
		}
	})
}
