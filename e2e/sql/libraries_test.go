package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	entsql "entgo.io/ent/dialect/sql"
	"entgo.io/ent/dialect/sql/sqlgraph"
	"entgo.io/ent/schema/field"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/sqlstore"
)

// Effect is a row of the bank's table.
type Effect struct {
	ID      string
	Attempt int
}

// withGORM is the manual's.
func withGORM(ctx context.Context, orm *gorm.DB) (*gorm.DB, error) {
	tx, err := sqlstore.TxFrom(ctx)
	if err != nil {
		return nil, err
	}
	session := orm.WithContext(ctx)
	session.Statement.ConnPool, session.ConnPool = tx, tx
	return session, nil
}

// DBTX and Queries are as sqlc generates them for database/sql.
type DBTX interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

type Queries struct{ db DBTX }

func TestSQLCGORMAndEntWriteInTheTransaction(t *testing.T) {
	on(t, sqlsite.All, func(b *bank) {
		libraries := map[string]work{
			"sqlc": func(ctx context.Context, tx *sql.DB) error {
				var rows int
				queries := Queries{tx}
				return errors.Join(b.write(ctx, queries.db, "by sqlc"), queries.db.QueryRowContext(ctx, "SELECT count(*) FROM effects").Scan(&rows))
			},
			// This is what a generated client's update does. It begins and commits a transaction of its own.
			"ent": func(ctx context.Context, tx *sql.DB) error {
				update := sqlgraph.NewUpdateSpec("effects", []string{"id", "attempt"}, sqlgraph.NewFieldSpec("id", field.TypeString))
				update.Node.ID.Value = "ent"
				update.AddField("attempt", field.TypeInt, 10)
				return sqlgraph.UpdateNode(ctx, entsql.OpenDB(map[bool]string{true: "sqlite3", false: b.url.Dialect()}[b.kind == sqlsite.SQLite], tx), update)
			},
		}
		// GORM's dialect for SQLite needs cgo. MySQL's writes these statements as SQLite takes them.
		dialect := mysql.New(mysql.Config{Conn: b.admin, SkipInitializeWithVersion: b.kind == sqlsite.SQLite})
		if b.kind == sqlsite.Postgres {
			dialect = postgres.New(postgres.Config{Conn: b.admin})
		}
		orm := rig.Must(gorm.Open(dialect))
		libraries["GORM"] = func(ctx context.Context, _ *sql.DB) error {
			session, found := rig.Must(withGORM(ctx, orm)), Effect{}
			undone := session.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(&Effect{"undone", 0}).Error, errBank) })
			rig.Equal(b.t, "its own transaction", errors.Is(undone, errBank), true)
			own := session.Begin()
			return errors.Join(own.First(&found, "id = ?", "GORM").Error, own.Commit().Error, session.Create(&Effect{"by GORM", found.Attempt}).Error)
		}
		for name, write := range libraries {
			rig.Equal(b.t, name, b.until(b.Guard(quick).Middleware(b.inTx(func(ctx context.Context, tx *sql.DB) error {
				if err := write(ctx, tx); err != nil {
					b.Error(name, err)
				} else if millguard.AttemptFrom(ctx) > 1 {
					return nil
				}
				return errBank
			})), b.Order(name)), "handler_failed done")
		}
		var outside int64
		rig.Equal(b.t, "the program's own GORM", orm.Model(&Effect{}).Count(&outside).Error, nil)
		rig.Equal(b.t, "rows", fmt.Sprint(outside, sqlsite.Rows(b.admin, "SELECT id, attempt FROM effects ORDER BY lower(id)")), "5 [by GORM 2 by sqlc 2 ent 12 GORM 2 sqlc 2]")
	})
}
