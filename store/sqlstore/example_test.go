package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ThreeDotsLabs/watermill/message"
	_ "modernc.org/sqlite"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/store/sqlstore"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)

	db, err := sql.Open("sqlite", filepath.Join(dir, "shop.db"))
	check(err)
	defer db.Close()
	store, err := sqlstore.NewSQLite(ctx, db)
	check(err)
	defer store.Close()
	_, err = db.ExecContext(ctx, "CREATE TABLE payments (id text)")
	check(err)

	guard, err := millguard.New("record-payment", millguard.WithStore(store))
	check(err)
	record := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		tx, err := sqlstore.TxFrom(msg.Context())
		if err != nil {
			return nil, err
		}
		_, err = tx.ExecContext(msg.Context(), "INSERT INTO payments (id) VALUES (?)", msg.UUID)
		return nil, err
	})
	for range 2 { // The second is a duplicate, and adds no row.
		_, err := record(message.NewMessage("payment-1", []byte("{}")))
		check(err)
	}

	var rows int
	check(db.QueryRowContext(ctx, "SELECT count(*) FROM payments").Scan(&rows))
	fmt.Println(rows)
	// Output: 1
}
