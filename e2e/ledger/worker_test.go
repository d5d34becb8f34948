package ledger_test

import (
	"context"
	"crypto/ed25519"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/store/pgstore"
	"github.com/millguard/millguard/store/sqlstore"
)

const (
	databaseVar = "MILLGUARD_TEST_DATABASE"
	brokerVar   = "MILLGUARD_TEST_BROKER"
	handlerVar  = "MILLGUARD_TEST_HANDLER"
	diedVar     = "MILLGUARD_TEST_DIED"

	// What a handler writes with.
	onPgx, onSQL, onGORM = "pgx", "database/sql", "GORM"

	name, topic, issuer, scope = "post", "entries", "teller", "ledger:post"
)

// signingKey is the same in every process.
func signingKey() *authz.SigningKey {
	return rig.Must(authz.SigningKeyFromCryptoSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "test"))
}

type entry struct {
	Account int `json:"account"`
	Seq     int `json:"seq"`
}

func post(ctx context.Context, tx pgx.Tx, e entry) error {
	var balance int64
	if err := tx.QueryRow(ctx, "UPDATE accounts SET balance = balance + $2 WHERE account = $1 RETURNING balance", e.Account, e.Seq).Scan(&balance); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "INSERT INTO entries (account, seq, balance) VALUES ($1, $2, $3)", e.Account, e.Seq, balance)
	return err
}

// postSQL is post in words that every database takes.
func postSQL(ctx context.Context, url sqlsite.URL, tx interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}, e entry,
) error {
	_, err := tx.ExecContext(ctx, url.Bind("UPDATE accounts SET balance = balance + ? WHERE account = ?"), e.Seq, e.Account)
	if err == nil {
		_, err = tx.ExecContext(ctx, url.Bind("INSERT INTO entries (account, seq, balance) SELECT account, ?, balance FROM accounts WHERE account = ?"), e.Seq, e.Account)
	}
	return err
}

// postGORM has a transaction of its own, as code that was written without a guard has.
func postGORM(orm *gorm.DB, e entry) error {
	return orm.Transaction(func(tx *gorm.DB) error {
		var balance int64
		account := tx.Table("accounts").Where("account = ?", e.Account).Session(&gorm.Session{})
		return errors.Join(account.Update("balance", gorm.Expr("balance + ?", e.Seq)).Error, account.Pluck("balance", &balance).Error,
			tx.Table("entries").Create(map[string]any{"account": e.Account, "seq": e.Seq, "balance": balance}).Error)
	})
}

func openLedger(ctx context.Context, url sqlsite.URL, handler string, logger *slog.Logger) (millguard.Store, func(context.Context, entry) error) {
	if handler == onPgx {
		return rig.Must(pgstore.New(ctx, rig.Must(pgxpool.New(ctx, string(url))), pgstore.WithLogger(logger))), func(ctx context.Context, e entry) error {
			tx, err := pgstore.TxFrom(ctx)
			if err != nil {
				return err
			}
			return post(ctx, tx, e)
		}
	}
	db := url.Connect()
	var orm *gorm.DB
	if handler == onGORM {
		orm = rig.Must(gorm.Open(mysql.New(mysql.Config{Conn: db})))
	}
	return rig.Must(url.Open(ctx, db)), func(ctx context.Context, e entry) error {
		tx, err := sqlstore.TxFrom(ctx)
		if err != nil {
			return err
		} else if orm == nil {
			return postSQL(ctx, url, tx, e)
		}
		session := orm.WithContext(ctx)
		session.Statement.ConnPool, session.ConnPool = tx, tx
		return postGORM(session, e)
	}
}

func runWorker() {
	ctx := context.Background()
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	store, write := openLedger(ctx, sqlsite.URL(os.Getenv(databaseVar)), os.Getenv(handlerVar), logger)
	postMessage := func(msg *message.Message) error {
		e, err := millguard.PayloadFrom[entry](msg.Context())
		if err == nil {
			err = write(msg.Context(), e)
		}
		// Random kills may all miss the moment between a write and its commit, so the first worker to get here dies there.
		if err == nil && e == (entry{Account: 0, Seq: 1}) && os.Mkdir(os.Getenv(diedVar), 0o700) == nil {
			os.Exit(1)
		}
		return err
	}
	guard := rig.Must(millguard.New(name,
		millguard.WithVerifier(rig.Must(authz.NewVerifier(topic, authz.Trust(issuer, signingKey().Public(), scope)))),
		millguard.WithStore(store),
		millguard.WithOrder(rig.Must(ordering.InSequence())),
		millguard.WithLease(2*time.Second),
		millguard.WithBackoff(10*time.Millisecond, 100*time.Millisecond),
		millguard.WithLogger(logger),
	))
	subscriber := rig.Must(redisstream.NewSubscriber(redisstream.SubscriberConfig{
		Client: redis.NewClient(&redis.Options{Addr: os.Getenv(brokerVar)}), ConsumerGroup: name,
		MaxIdleTime: 3 * time.Second, ClaimInterval: 200 * time.Millisecond,
	}, nil))
	router := rig.Must(message.NewRouter(message.RouterConfig{}, nil))
	guard.AddConsumerHandler(router, topic, subscriber, postMessage)
	panic(router.Run(ctx))
}
