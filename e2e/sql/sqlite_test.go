package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/idempotency"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/sqlstore"
	"github.com/millguard/millguard/verdict"
)

var onSQLite = []string{sqlsite.SQLite}

// A second store on the file stands for another process. The time that passes is the point here, so this sleeps.
func TestAnOpenTransactionCostsNobodyALease(t *testing.T) {
	on(t, onSQLite, func(b *bank) {
		const lease = 3 * time.Second
		other := rig.New(b.t, b.url.Store(b.t))
		other.Key, other.Verifier = b.Key, b.Verifier
		opts := []millguard.Option{quick, millguard.WithLease(lease), millguard.WithMaxAttempts(1)}
		opened, checked := make(chan struct{}), make(chan struct{})
		var started, all sync.WaitGroup
		others := map[string]message.HandlerFunc{
			"runs":   func(msg *message.Message) ([]*message.Message, error) { <-checked; return nil, msg.Context().Err() },
			"ends":   func(*message.Message) ([]*message.Message, error) { return nil, nil },
			"queues": b.inTx(nil),
		}
		for id, then := range others {
			started.Add(1)
			h := other.Guard(opts...).Middleware(func(msg *message.Message) ([]*message.Message, error) {
				started.Done()
				<-opened
				return then(msg)
			})
			all.Go(func() {
				if _, err := rig.Once(b.Context(), h, b.Order(id)); err != nil {
					b.Error(id, err)
				}
			})
		}
		started.Wait()
		story := b.until(b.Guard(opts...).Middleware(b.inTx(func(ctx context.Context, _ *sql.DB) error {
			close(opened)
			defer close(checked)
			time.Sleep(2 * lease)
			for _, id := range []string{"holds", "runs", "ends", "queues"} {
				if rec := rig.Must(rig.Must(backend.Of(b.Store)).Look(ctx, keyOf(id))); rec.State != backend.Running || rec.Wait == 0 {
					b.Errorf("the lease of the one that %s is over: %+v", id, rec)
				}
			}
			return ctx.Err()
		})), b.Order("holds"))
		all.Wait()
		rig.Equal(b.t, "the holder, the others and the rows", fmt.Sprint(story, " ", len(rig.Events(other, verdict.Done)), " ", b.effects()), "done 3 holds 1, queues 1")
	})
}

func TestABusyFileUsesNoAttempt(t *testing.T) {
	on(t, onSQLite, func(b *bank) {
		var holder *sql.Tx
		runs := 0
		story := b.until(b.Guard(quick, millguard.WithMaxAttempts(1), millguard.WithTimeout(2*time.Second)).Middleware(func(msg *message.Message) ([]*message.Message, error) {
			if runs++; runs == 1 {
				holder = rig.Must(b.admin.BeginTx(b.Context(), nil))
				defer func() { _ = holder.Rollback() }()
				rig.Equal(b.t, "another's write", b.write(b.Context(), holder, "other"), nil)
			}
			return b.inTx(nil)(msg)
		}), b.Order("a"))
		rig.Equal(b.t, "the story and the rows", story+"; "+b.effects(), "store_unavailable done; a 1")
	})
}

func TestAHandlerThatWouldWaitForItselfIsTold(t *testing.T) {
	on(t, onSQLite, func(b *bank) {
		rig.Equal(b.t, "the story", b.until(b.Guard().Middleware(b.inTx(func(ctx context.Context, _ *sql.DB) error {
			_, err := idempotency.Do(ctx, b.Store, idempotency.Action{Name: "mail", ID: "1"}, func(context.Context) error { return nil })
			for ; err != nil && !strings.Contains(err.Error(), "before TxFrom"); err = errors.Unwrap(err) {
				continue
			}
			rig.Equal(b.t, "it is told", err != nil, true)
			return nil
		})), b.Order("a")), "done")
	})
}

func TestATransactionBeginsAfterAnActionAndMayMakeATrigger(t *testing.T) {
	on(t, onSQLite, func(b *bank) {
		rig.Equal(b.t, "the story", b.until(b.Guard().Middleware(func(msg *message.Message) ([]*message.Message, error) {
			outcome, _ := idempotency.Do(msg.Context(), b.Store, idempotency.Action{Name: "mail", ID: "1"}, func(context.Context) error {
				_, err := sqlstore.TxFrom(msg.Context())
				rig.Equal(b.t, "it is refused during the action", err != nil, true)
				return nil
			})
			rig.Equal(b.t, "the action", outcome, verdict.Done)
			return b.inTx(func(ctx context.Context, tx *sql.DB) error {
				_, err := tx.ExecContext(ctx, "CREATE TRIGGER t AFTER DELETE ON effects BEGIN SELECT 1; END")
				return err
			})(msg)
		}), b.Order("a")), "done")
	})
}
