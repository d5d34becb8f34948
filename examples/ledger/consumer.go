package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/store/sqlstore"
)

const topic, issuer, scope = "entries", "teller", "ledger:post"

const entrySchema = `{
	"type": "object", "required": ["account", "memo", "cents"], "additionalProperties": false,
	"properties": {
		"account": {"type": "string", "pattern": "^[a-z]{1,32}$"},
		"memo":    {"type": "string", "pattern": "^[a-z ]{1,64}$"},
		"cents":   {"type": "integer", "minimum": -1000000, "maximum": 1000000}
	}
}`

type entry struct {
	Account string `json:"account"`
	Memo    string `json:"memo"`
	Cents   int64  `json:"cents"`
}

func newGuard(key *authz.SigningKey, store millguard.Store, opts ...millguard.Option) (*millguard.Guard, error) {
	payload, errSchema := schema.Compile([]byte(entrySchema))
	verifier, errVerifier := authz.NewVerifier(topic, authz.Trust(issuer, key.Public(), scope))
	order, errOrder := ordering.InSequence()
	if err := errors.Join(errSchema, errVerifier, errOrder); err != nil {
		return nil, err
	}
	return millguard.New("post-entry", append(opts,
		millguard.WithSchema(payload),
		millguard.WithVerifier(verifier),
		millguard.WithPolicy(authz.RequireScope(scope)),
		millguard.WithStore(store),
		millguard.WithOrder(order),
		millguard.WithBackoff(50*time.Millisecond, time.Second),
	)...)
}

// postEntry needs no lock on the account, because one account runs one entry at a time.
func (l *ledger) postEntry(msg *message.Message) error {
	ctx := msg.Context()
	e, err := millguard.PayloadFrom[entry](ctx)
	if err != nil {
		return err
	}
	tx, err := sqlstore.TxFrom(ctx)
	if err != nil {
		return err
	}
	if err := l.insert(ctx, tx, e); err != nil {
		return err
	}
	if e.Memo == "rent" && millguard.AttemptFrom(ctx) == 1 {
		return errors.New("a failure after the write, to show that it is rolled back")
	}
	return nil
}

func (l *ledger) insert(ctx context.Context, tx *sql.DB, e entry) error {
	var lines, balance int64
	err := tx.QueryRowContext(ctx, l.bind("SELECT count(*), coalesce(sum(cents), 0) FROM "+l.table+" WHERE account = $1"), e.Account).Scan(&lines, &balance)
	if err == nil {
		_, err = tx.ExecContext(ctx, l.bind("INSERT INTO "+l.table+" VALUES ($1, $2, $3, $4, $5)"), lines+1, e.Account, e.Memo, e.Cents, balance+e.Cents)
	}
	return err
}
