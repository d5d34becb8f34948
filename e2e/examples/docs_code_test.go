package examples_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// setting is what the manual's code takes for granted.
const setting = `package manual

import (
	"context"
	"net/http"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/nats-io/nats.go"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/sqs"
	"github.com/millguard/millguard/transport"
)

type Deletion struct{ Account string }
type Order struct{}

var (
	ctx          context.Context
	url, userID  string
	payload      []byte
	msg          *message.Message
	pub, outbox  message.Publisher
	sub          message.Subscriber
	router       *message.Router
	logger       watermill.LoggerAdapter
	chargeCard   message.NoPublishHandlerFunc
	countViews   message.NoPublishHandlerFunc
	js           nats.JetStreamContext
	guard        *millguard.Guard
	store        millguard.Store
	key          *authz.SigningKey
	signer       *authz.Signer
	verifier     *authz.Verifier
	mux          *http.ServeMux
	placeOrder   http.Handler
	authenticate func(http.Handler) http.Handler
	sessionUser  func(*http.Request) (struct{ ID string; Scopes []string }, bool)
	accounts     interface{ Owner(context.Context, string) (string, error) }
)
`

func linesOf(code string) (lines []string) {
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

// shownFrom reports whether a source has the block's lines in their order. The block may leave some out.
func shownFrom(source []string, block string) bool {
	rest := linesOf(block)
	for _, line := range source {
		if len(rest) > 0 && line == rest[0] {
			rest = rest[1:]
		}
	}
	return len(rest) == 0
}

// A block is either taken from one of the project's files, or compiled here. The README's and the tutorial's are run by other tests.
func TestTheManualsCodeCompiles(t *testing.T) {
	t.Parallel()
	var sources [][]string
	for _, text := range files(t, ".go") {
		sources = append(sources, linesOf(text))
	}
	source := setting
	for page, text := range files(t, ".md") {
		if page == root+"/README.md" || page == root+"/docs/tutorial.md" {
			continue
		}
		for _, at := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatchIndex(text, -1) {
			code := text[at[2]:at[3]]
			if slices.ContainsFunc(sources, func(source []string) bool { return shownFrom(source, code) }) {
				continue
			}
			located := fmt.Sprintf("//line %s:%d\n%s", filepath.Base(page), 1+strings.Count(text[:at[2]], "\n"), code)
			if !strings.HasPrefix(code, "type ") {
				located = "func _() {\n" + located + "}\n"
			}
			source += located
		}
	}
	file := filepath.Join(t.TempDir(), "manual.go")
	if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	// The manual leaves its error checks out, so the build fails, and must do so for that alone.
	out, _ := exec.CommandContext(t.Context(), "go", "build", "-gcflags=-e", file).CombinedOutput()
	unused := regexp.MustCompile(`(?m)^.*: declared and not used: \w+\n`)
	rest := regexp.MustCompile(`(?m)^(# command-line-arguments|go: downloading .*)\n`).ReplaceAll(unused.ReplaceAll(out, nil), nil)
	if !unused.Match(out) || len(rest) > 0 {
		t.Errorf("the compiler says:\n%s", rest)
	}
}
