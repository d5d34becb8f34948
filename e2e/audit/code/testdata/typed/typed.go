// Package typed has typed handlers, codecs and the other stores.
package typed

import (
	"context"
	"database/sql"
	"os"
	"os/exec"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"google.golang.org/protobuf/types/known/emptypb"

	mg "github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/codec/cecodec"
	"github.com/millguard/millguard/codec/protocodec"
	"github.com/millguard/millguard/examples/bookings/pb"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/sqlstore"
)

func book(context.Context, *pb.BookRoom) error        { return os.Remove("x") }
func cancel(context.Context, *pb.CancelBooking) error { return exec.Command("x").Run() }
func empty(context.Context, *emptypb.Empty) error     { return nil }

func add(opts ...mg.Option) {
	g, _ := mg.New("typed", opts...)
	g.AddConsumerHandler(message.NewDefaultRouter(nil), "t", nil, g.Handle)
}

func addProto[T any](handle func(context.Context, T) error) {
	g, _ := mg.New("generic", mg.WithCodec(protocodec.JSON()), mg.WithHandler(handle))
	g.Runner("t", g.Handle)
}

func handlers(own codec.Codec) {
	proto := mg.WithCodec(protocodec.Binary())
	a, _ := mg.New("a", proto, mg.WithHandler(book))
	b, _ := mg.New("b", proto, mg.WithHandler(empty))
	c, _ := mg.New("c", proto, mg.WithType("book", mg.WithHandler(book)), mg.WithType("cancel", mg.WithHandler(cancel)))
	d, _ := mg.New("d", proto, mg.WithType("book", mg.WithHandler(book)), mg.WithType("empty", mg.WithHandler(empty)))
	e, _ := mg.New("e", mg.WithCodec(cecodec.New(protocodec.JSON())), mg.WithHandler(book), mg.WithFreshness(time.Hour))
	f, _ := mg.New("f", mg.WithCodec(cecodec.New(codec.JSON())), mg.WithHandler(book))
	g, _ := mg.New("g", mg.WithCodec(own), mg.WithHandler(book))
	h, _ := mg.New("h", proto, mg.WithPolicy(authz.PolicyFor(func(context.Context, authz.Originator, *pb.BookRoom) error { return nil })))
	r := message.NewDefaultRouter(nil)
	a.AddConsumerHandler(r, "t", nil, a.Handle)   // want status=guarded checks=bounds,schema hints=deletes_files:os.Remove unknown=
	b.AddConsumerHandler(r, "t", nil, b.Handle)   // want checks=bounds hints= unknown=
	c.AddConsumerHandler(r, "t", nil, c.Handle)   // want checks=bounds,type,schema hints~os.Remove hints~exec.Command
	d.AddConsumerHandler(r, "t", nil, d.Handle)   // want checks=bounds,type unknown=
	e.AddConsumerHandler(r, "t", nil, e.Handle)   // want checks=bounds,freshness,schema
	f.AddConsumerHandler(r, "t", nil, f.Handle)   // want checks=bounds unknown=
	g.AddConsumerHandler(r, "t", nil, g.Handle)   // want checks=bounds unknown~codec_may_have_rules
	h.AddConsumerHandler(r, "t", nil, nil)        // want checks=bounds,schema,policy
	r.AddConsumerHandler("i", "t", nil, a.Handle) // want status=unguarded hints~os.Remove
	addProto(book)                                // want kind=runner checks=bounds,schema hints~os.Remove
	addProto(empty)                               // want checks=bounds hints=
}

func forget(ctx context.Context, _ struct{}) error {
	tx, _ := sqlstore.TxFrom(ctx)
	_, err := tx.ExecContext(ctx, "DELETE FROM users")
	return err
}

func stores(ctx context.Context, db *sql.DB) {
	mysql, _ := sqlstore.NewMySQL(ctx, db)
	postgres, _ := pgstore.NewFromDB(ctx, db)
	add(mg.WithStore(mysql), mg.WithHandler(forget), mg.WithInbox(), mg.WithCircuitBreaker())        // want checks=bounds,deduplication hints~deletes_data unknown=
	add(mg.WithStore(postgres), mg.WithHandler(empty), mg.WithDate(codec.Field("/at")), mg.WithID()) // want checks=bounds,freshness,deduplication hints= unknown=
}
