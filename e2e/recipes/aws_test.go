package recipes_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/sqs"
)

func TestSQSWithRedisAsItsStore(t *testing.T) {
	t.Parallel()
	endpoint, store := servers.Moto(t), "redis://"+servers.RealRedis(t).Addr
	u := newUser(t)
	u.env = servers.AWSEnv(endpoint)
	out := u.run(u.build(root+programs["sqs"]), "-redis", store)
	for _, line := range []string{`charged 25 for "order-1"`, `"order-1": duplicate`, `charged 40 for "order-2"`, `"order-3": rejected unsigned`} {
		require.Equal(t, 1, strings.Count(out, line), "%s in:\n%s", line, out)
	}
	require.Contains(t, u.run("millguard", "dlq", "list", "--store", store), "order-3")
}

// lambdaRuntime is the API from which a function on Lambda takes its events.
type lambdaRuntime struct {
	addr            string
	events, answers chan string
}

func newLambdaRuntime(t *testing.T) lambdaRuntime {
	l, mux := lambdaRuntime{events: make(chan string, 1), answers: make(chan string, 1)}, http.NewServeMux()
	mux.HandleFunc("GET /2018-06-01/runtime/invocation/next", func(w http.ResponseWriter, r *http.Request) {
		select {
		case event := <-l.events:
			w.Header().Set("Lambda-Runtime-Aws-Request-Id", "request")
			w.Header().Set("Lambda-Runtime-Deadline-Ms", fmt.Sprint(time.Now().Add(15*time.Minute).UnixMilli()))
			fmt.Fprint(w, event)
		case <-r.Context().Done():
		}
	})
	mux.HandleFunc("POST /2018-06-01/runtime/invocation/request/{result}", func(w http.ResponseWriter, r *http.Request) {
		l.answers <- string(rig.Must(io.ReadAll(r.Body)))
		w.WriteHeader(http.StatusAccepted)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	l.addr = server.Listener.Addr().String()
	return l
}

func TestLambda(t *testing.T) {
	t.Parallel()
	endpoint, store, runtime := servers.Moto(t), servers.RealRedis(t), newLambdaRuntime(t)
	c := newCook(t, "lambda")
	c.env = append(servers.AWSEnv(endpoint), "AWS_LAMBDA_RUNTIME_API="+runtime.addr,
		"MILLGUARD_STORE=redis://"+store.Addr, "CHECKOUT_KEYS="+read(filepath.Join(c.dir, "checkout.jwks.json")))
	function := c.start(c.program)

	client := awssqs.NewFromConfig(servers.AWSConfig(endpoint))
	queue := rig.Must(client.CreateQueue(t.Context(), &awssqs.CreateQueueInput{QueueName: aws.String("orders")})).QueueUrl
	plain := rig.Must(sqs.NewPublisher(sqs.PublisherConfig{Client: client}))
	key := rig.Must(authz.SigningKeyFromFile(filepath.Join(c.dir, "checkout.key")))
	signed := rig.Must(authz.NewSigner("checkout", key, authz.WithScopes("orders:charge"), authz.SignAsSelf())).Publisher(plain)
	// trigger publishes an order, gives it to the function as the event source mapping would, and returns the answer.
	trigger := func(pub message.Publisher, id string) string {
		require.NoError(t, pub.Publish("orders", message.NewMessage(id, []byte(`{"cents":2500}`))))
		received := rig.Must(client.ReceiveMessage(t.Context(), &awssqs.ReceiveMessageInput{
			QueueUrl: queue, MessageAttributeNames: []string{"All"}, WaitTimeSeconds: 20, VisibilityTimeout: 3600,
		})).Messages[0]
		record := map[string]any{"messageId": id, "body": received.Body, "messageAttributes": received.MessageAttributes}
		runtime.events <- string(rig.Must(json.Marshal(map[string]any{"Records": []any{record}})))
		servers.Eventually(t, "the function answers", func() bool { return len(runtime.answers) > 0 || function.hasExited() })
		require.False(t, function.hasExited())
		return <-runtime.answers
	}

	const deleted = `{"batchItemFailures":[]}`
	require.JSONEq(t, deleted, trigger(signed, "order-1"))
	require.JSONEq(t, deleted, trigger(signed, "order-1"))
	require.JSONEq(t, deleted, trigger(plain, "order-2"))
	store.Kill()
	require.JSONEq(t, `{"batchItemFailures":[{"itemIdentifier":"order-3"}]}`, trigger(signed, "order-3"))
	c.await(function, "charged 2500 cents\nduplicate ... id=order-1\nreason=unsigned id=order-2\nreason=store_unavailable id=order-3")
	rig.Equal(t, "charges", strings.Count(function.Output(), "charged "), 1)
}
