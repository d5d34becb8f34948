// Command console is a small shop with live traffic and a few things going wrong, and the console mounted beside it.
//
//	go run ./examples/console [-port 8477]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/store/memstore"
)

func main() {
	port := flag.Int("port", 8477, "the port on 127.0.0.1; 0 is any that is free")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *port)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "console:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, port int) error {
	store, operatorKey := must(memstore.New()), must(authz.GenerateKey(authz.EdDSA))
	shop := newShop(store, operatorKey.Public())
	defer shop.router.Close()
	go func() { _ = shop.router.Run(ctx) }() // It fails only if it is run twice.
	<-shop.router.Running()
	go shop.trade(ctx)

	// This shop is made up, so whoever can reach its port is let in. A real service looks at the request's session.
	onCall := console.User{
		Name: "on-call", Rights: console.View | console.SeeContents | console.Operate | console.Amend,
		Signer: must(authz.NewSigner("on-call", operatorKey)),
	}
	pages, err := console.New(store, func(*http.Request) (console.User, bool) { return onCall, true })
	if err != nil {
		return err
	}
	defer pages.Close()
	mux := http.NewServeMux()
	mux.Handle("/ops/", pages)
	mux.Handle("/{$}", http.RedirectHandler("/ops/", http.StatusSeeOther))

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	fmt.Printf("The console is at http://%s/ops/\n%s", listener.Addr(), tour)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

const tour = `
Things to try:
  Trace order-7. Its amount is text, so amend it.
  Drain the stale letters of charge-card, and stop the drain halfway.
  Show the error texts of the letters, to see what the bank answered.
  Skip the gap in ship-order.
  Watch the breaker of send-receipt, whose mail server is down for one minute in three.
  Block the key of checkout, allow drains, and drain what was blocked.
  Erase customer-3@example.com.
`

// must is for settings that are written here, and so cannot be wrong by a user's doing.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
