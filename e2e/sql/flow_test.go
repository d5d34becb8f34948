package sql_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/e2e/internal/clibuild"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/ordering"
	"github.com/millguard/millguard/ratelimit"
	"github.com/millguard/millguard/verdict"
)

// One worker has the inbox, the breaker, order and a rate, with its writes in the transaction, and an operator looks on.
func TestAnOutageAndADrainWithEveryFeatureOn(t *testing.T) {
	cli := clibuild.Build(t)
	on(t, sqlsite.All, func(b *bank) {
		run := func(store sqlsite.URL, line string) string {
			out, _ := exec.CommandContext(b.Context(), cli, append(strings.Fields(line), "--store", string(store))...).CombinedOutput() // Its status is in its words.
			return string(out)
		}
		var down, picky atomic.Bool
		down.Store(true)
		picky.Store(true)
		guard := b.Guard(millguard.WithInbox(), millguard.WithCircuitBreaker(), millguard.WithBackoff(time.Second, time.Second), millguard.WithMaxAttempts(100),
			millguard.WithOrder(rig.Must(ordering.InSequence(ordering.AllowUnordered()))),
			millguard.WithRateLimit(ratelimit.Limit{Per: ratelimit.Issuer, Messages: 20, Period: time.Second}))
		w := b.Serve(func(w *rig.Worker) {
			guard.AddConsumerHandler(w.Router, rig.Topic, w.PubSub, func(msg *message.Message) error {
				switch _, err := b.inTx(nil)(msg); {
				case err != nil:
					return err
				case down.Load():
					return errBank
				case msg.UUID == "odd" && picky.Load():
					return verdict.Reject(errBank)
				}
				return nil
			})
		})
		w.Send(b.entry(3), b.entry(2), b.entry(1), b.entry(2), b.Order("odd"))
		for n := range 30 {
			w.Send(b.Order(fmt.Sprint("order-", n)))
		}
		pages := rig.Must(console.New(b.Store, func(*http.Request) (console.User, bool) { return console.User{Name: "ann", Rights: console.View}, true }))
		servers.Eventually(b.t, "the console shows the open breaker", func() bool {
			page := httptest.NewRecorder()
			pages.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "http://localhost/", nil))
			return strings.Contains(page.Body.String(), "breaker open")
		})
		down.Store(false)
		run(b.url, "resume --guard charge --why mended")
		rig.Await(b.Rig, verdict.Done, 33)
		rig.Await(b.Rig, verdict.Rejected, 1)
		picky.Store(false)
		assert.Contains(b, run(b.url, "dlq drain --release --why mended --yes"), "Released 1 letter: 1 done")
		assert.Regexp(b, `charge +checkout +done`, run(b.url, "trace odd"))
		assert.Equal(b, []string{"34 34"}, sqlsite.Rows(b.admin, "SELECT count(*), count(DISTINCT id) FROM effects"))
		if b.kind != sqlsite.Postgres {
			assert.Contains(b, run(b.url.With("table=other"), "dlq status"), `there is no table "other"`)
			assert.Contains(b, run(b.url.With("prefix=other"), "dlq status"), "takes ?table=")
		}
		if secret := "mysql://ann:se%2Fcret@" + strings.TrimPrefix(string(b.url), "mysql://root@"); b.url.Dialect() == sqlsite.MySQL {
			assert.Regexp(b, "^[^/]*Access denied[^/]*$", run(sqlsite.URL(secret), "dlq status"))
		} else {
			assert.Contains(b, run("sqlite://missing.db", "dlq status"), "no such file")
		}
	})
}
