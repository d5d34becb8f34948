package recipes_test

import (
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
)

// programs has the folder of each page's program.
var programs = map[string]string{
	"cloudevents":   "examples/cloudevents",
	"cqrs-protobuf": "examples/bookings",
	"gorm":          "e2e/recipes/gorm",
	"kafka":         "e2e/recipes/kafka",
	"lambda":        "e2e/recipes/lambda",
	"no-watermill":  "e2e/recipes/no-watermill",
	"rabbitmq":      "e2e/recipes/rabbitmq",
	"redis-streams": "e2e/recipes/redis-streams",
	"sqs":           "examples/sqs",
}

func pageOf(recipe string) []block { return blocksOf(read(root + "docs/recipes/" + recipe + ".md")) }

func TestEachPageShowsItsWholeProgramWhichAUserCanCopy(t *testing.T) {
	pages := rig.Must(filepath.Glob(root + "docs/recipes/*.md"))
	require.Len(t, pages, len(programs))
	for recipe, folder := range programs {
		files := rig.Must(filepath.Glob(root + folder + "/*.go"))
		require.Len(t, files, 1, folder)
		if !slices.Contains(pageOf(recipe), block{"go", read(files[0])}) {
			t.Errorf("docs/recipes/%s.md must show %s/main.go as it is", recipe, folder)
		}
		for _, imported := range rig.Must(parser.ParseFile(token.NewFileSet(), files[0], nil, parser.ImportsOnly)).Imports {
			require.NotRegexp(t, `/(internal|e2e)[/"]`, imported.Path.Value, folder)
		}
	}
}

func TestTheRecipesThatNeedOnlyGoPrintWhatTheirPagesShow(t *testing.T) {
	t.Parallel()
	for _, recipe := range []string{"cqrs-protobuf", "cloudevents"} {
		u := newUser(t)
		printed := strings.ReplaceAll(u.run(u.build(root+programs[recipe])), " \n", "\n")
		require.Contains(t, pageOf(recipe), block{"text", printed})
	}
}

// cook is a user who has built a recipe's program, and made its key.
type cook struct {
	*user
	program string
}

// newCook gives each variable that the page exports its value from env, which must have them all.
func newCook(t *testing.T, recipe string, env ...string) cook {
	for _, name := range regexp.MustCompile(`\b[A-Z_]+=`).FindAllString(regexp.MustCompile(`(?m)^export .*`).FindString(pageOf(recipe)[0].text), -1) {
		require.True(t, slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name) }), "the page exports %s", name)
	}
	u := newUser(t, env...)
	u.run("millguard", "keys", "generate", "checkout")
	return cook{u, u.build(root + programs[recipe])}
}

func redisStore(t *testing.T) string { return "MILLGUARD_STORE=redis://" + servers.RealRedis(t).Addr }

// send publishes an order, and forge does so under another key.
func (c cook) send(id string) { c.run(c.program, "send", id) }

func (c cook) forge(id string) {
	forger := &user{c.T, c.TempDir(), c.env}
	forger.run("millguard", "keys", "generate", "checkout")
	forger.run(c.program, "send", id)
}

// chargesOnce sends an order before the worker starts, and then a copy, a forgery, and what garble publishes.
func (c cook) chargesOnce(garble func()) {
	c.send("order-1")
	worker := c.start(c.program)
	c.await(worker, "charged 2500 cents")
	c.awaitDone("order-1")
	c.send("order-1")
	c.await(worker, "millguard: duplicate ... id=order-1")
	if garble != nil {
		garble()
		c.await(worker, "millguard: rejected ... reason=malformed")
	}
	c.forge("order-2")
	c.await(worker, "millguard: rejected ... reason=unknown_key id=order-2")
	rig.Equal(c, "charges", strings.Count(c.interrupt(worker), "charged "), 1)
}

func TestRedisStreams(t *testing.T) {
	t.Parallel()
	broker := servers.RealRedis(t)
	newCook(t, "redis-streams", "BROKER=redis://"+broker.Addr, redisStore(t)).chargesOnce(func() {
		require.NoError(t, broker.Client().XAdd(t.Context(), &redis.XAddArgs{Stream: "orders", Values: []string{"no", "payload"}}).Err())
	})
}

func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	url, _ := servers.RabbitMQ(t, servers.Rabbit4)
	newCook(t, "rabbitmq", "BROKER="+url, redisStore(t)).chargesOnce(func() {
		conn := rig.Must(amqp091.Dial(url))
		defer conn.Close()
		channel := rig.Must(conn.Channel())
		// The broker refuses this unless the queue has the same arguments.
		_, err := channel.QueueDeclare("orders", true, false, false, false, amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 1000000000})
		require.NoError(t, err)
		require.NoError(t, channel.Confirm(false))
		rig.Must(channel.PublishWithDeferredConfirm("", "orders", false, false, amqp091.Publishing{Headers: amqp091.Table{"retries": 3}})).Wait()
	})
}

func TestKafka(t *testing.T) {
	t.Parallel()
	addr := servers.RealKafka(t)
	client := rig.Must(kgo.NewClient(kgo.SeedBrokers(addr)))
	t.Cleanup(client.Close)
	for recipe, topic := range map[string]string{"kafka": "orders", "no-watermill": "charges"} {
		t.Run(recipe, func(t *testing.T) {
			t.Parallel()
			admin := kadm.NewClient(client)
			rig.Must(admin.CreateTopic(t.Context(), 1, 1, nil, topic))
			servers.Eventually(t, "the topic has a leader", func() bool {
				offsets, err := admin.ListEndOffsets(t.Context(), topic)
				return err == nil && offsets.Error() == nil
			})
			newCook(t, recipe, "BROKER="+addr, redisStore(t)).chargesOnce(nil)
		})
	}
}

func TestGORMWritesBothRowsOnceOrNeither(t *testing.T) {
	t.Parallel()
	url := servers.RealPostgres(t).URL("postgres")
	c, db := newCook(t, "gorm", "BROKER=redis://"+servers.RealRedis(t).Addr, "MILLGUARD_STORE="+url), servers.PostgresPool(t, url)
	rows := func() (counts string) {
		require.NoError(t, db.QueryRow(t.Context(), "SELECT (SELECT count(*) FROM payments) || ' and ' || count(*) FROM receipts").Scan(&counts))
		return counts
	}
	worker := c.start(c.program)
	c.send("order-1")
	c.awaitDone("order-1")
	c.send("order-1")
	c.await(worker, "millguard: duplicate ... id=order-1")
	rig.Equal(t, "payments and receipts", rows(), "1 and 1")

	rig.Must(db.Exec(t.Context(), "ALTER TABLE receipts ADD CONSTRAINT refuse CHECK (false) NOT VALID"))
	c.send("order-2")
	c.await(worker, "reason=handler_failed id=order-2")
	rig.Equal(t, "after a receipt has failed", rows(), "1 and 1")
	rig.Must(db.Exec(t.Context(), "ALTER TABLE receipts DROP CONSTRAINT refuse"))
	c.awaitDone("order-2")
	rig.Equal(t, "after the retry", rows(), "2 and 2")
	c.interrupt(worker)
}
