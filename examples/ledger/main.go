// Command ledger sends an account's entries out of order, one of them twice, to a handler that fails once after its
// write. It prints what the guard did, and the ledger: every entry once and in order.
//
//	go run ./examples/ledger
//	go run ./examples/ledger -store mysql://root@localhost:3306/shop
//	go run ./examples/ledger -store postgres://localhost/postgres
//
// With no flag it uses SQLite, in a temporary file. It works in tables of its own, which it drops at the end.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/verdict"
)

// entries are numbered from 1, and arrivals is the order in which they are sent.
var (
	entries  = []entry{{"main", "salary", 300000}, {"main", "rent", -120000}, {"main", "groceries", -8450}, {"main", "refund", 1999}}
	arrivals = []int{3, 2, 1, 1, 4}
)

func main() {
	url := flag.String("store", "", "the database's `URL`: sqlite://FILE, mysql:// or postgres://")
	flag.StringVar(url, "postgres", "", "the same as -store")
	flag.Parse()
	if err := run(*url); err != nil {
		fmt.Fprintln(os.Stderr, "ledger:", err)
		os.Exit(1)
	}
}

func run(url string) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if url == "" {
		dir, err := os.MkdirTemp("", "ledger")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		url = "sqlite://" + filepath.Join(dir, "ledger.db")
	}
	l, err := openLedger(ctx, url)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.drop(context.WithoutCancel(ctx))) }()
	if err := consume(ctx, l); err != nil {
		return err
	}
	return printLedger(ctx, l)
}

// consume sends the entries, and returns when all of them are done.
func consume(ctx context.Context, l *ledger) error {
	key, err := authz.GenerateKey(authz.EdDSA)
	if err != nil {
		return err
	}
	done := make(chan struct{}, len(entries))
	guard, err := newGuard(key, l.store,
		millguard.WithLogger(slog.New(slog.DiscardHandler)),
		millguard.WithObserver(func(_ context.Context, event verdict.Event) {
			if fmt.Println(strings.TrimSpace(fmt.Sprint(event.ID, ": ", event.Outcome, " ", event.Reason))); event.Outcome == verdict.Done {
				done <- struct{}{}
			}
		}),
	)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}
	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	guard.AddConsumerHandler(router, topic, broker, l.postEntry)
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(ctx) }()
	select {
	case <-router.Running():
		defer router.Close()
	case err := <-stopped:
		return err
	}
	if err := produce(ctx, key, broker); err != nil {
		return err
	}
	for range entries {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func produce(ctx context.Context, key *authz.SigningKey, broker message.Publisher) error {
	signer, err := authz.NewSigner(issuer, key, authz.WithScopes(scope))
	if err != nil {
		return err
	}
	for _, number := range arrivals {
		e := entries[number-1]
		payload, err := json.Marshal(e)
		if err != nil {
			return err
		}
		msg := message.NewMessageWithContext(authz.OnBehalfOf(ctx, "user:7"), fmt.Sprint("entry-", number), payload)
		if err := authz.SetOrder(msg, e.Account, int64(number)); err != nil {
			return err
		}
		if err := signer.Publisher(broker).Publish(topic, msg); err != nil {
			return err
		}
	}
	return nil
}

func printLedger(ctx context.Context, l *ledger) error {
	rows, err := l.db.QueryContext(ctx, "SELECT memo, cents, balance FROM "+l.table+" ORDER BY line")
	if err != nil {
		return err
	}
	defer rows.Close()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nMEMO\tCENTS\tBALANCE")
	for err == nil && rows.Next() {
		var e entry
		var balance int64
		err = rows.Scan(&e.Memo, &e.Cents, &balance)
		fmt.Fprintf(table, "%s\t%d\t%d\n", e.Memo, e.Cents, balance)
	}
	return errors.Join(err, rows.Err(), table.Flush())
}
