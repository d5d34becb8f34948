package code_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

// exampleConsumers was written from the examples' source. Every folder of examples/ must be here.
var exampleConsumers = map[string][]string{
	"accounts":        {"delete-account guarded"},
	"bookings":        {"Book a room guarded"},
	"cloudevents":     {"charge-card guarded"},
	"console":         {"charge-card guarded", "ship-order guarded", "send-receipt guarded"},
	"producer-java":   nil,
	"ledger":          {"post-entry guarded"},
	"payments":        {"unguarded unguarded", "charge-card guarded"},
	"producer-node":   nil,
	"producer-python": nil,
	"sqs":             {"charge-card guarded"},
}

var startsConsuming = regexp.MustCompile(`\.(Add(Consumer|NoPublisher)?Handler|Subscribe|ReceiveMessage)\(|cqrs\.New(Command|Event)Handler\(`)

func TestEveryConsumerInTheExamplesIsFound(t *testing.T) {
	folders, err := os.ReadDir(filepath.Join(root, "examples"))
	require.NoError(t, err)
	found := map[string][]string{}
	for _, folder := range folders {
		if folder.IsDir() {
			found[folder.Name()] = nil
		}
	}
	var places []string
	for _, c := range run(t, root, "./examples/...").Consumers {
		folder, name, _ := strings.Cut(strings.TrimPrefix(c.Name, "examples/"), "/")
		found[folder] = append(found[folder], name+" "+string(c.Status))
		places = append(places, c.Location.String())
	}
	assert.Equal(t, exampleConsumers, found, "read the example that differs, and list its consumers in exampleConsumers")

	// A search of the text is a second count, which shares nothing with the audit.
	var searched []string
	files := os.DirFS(root)
	require.NoError(t, fs.WalkDir(files, "examples", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(files, path)
		for i, line := range strings.Split(string(source), "\n") {
			if code, _, _ := strings.Cut(line, "// "); startsConsuming.MatchString(code) {
				searched = append(searched, fmt.Sprintf("%s:%d", path, i+1))
			}
		}
		return err
	}))
	assert.ElementsMatch(t, searched, places)
}

// The lines are those of Watermill v1.5.2, from a search of its source for every call that adds a handler or subscribes.
// Left out are calls that only pass another on: the router's and the processors' older names, and three decorators.
func TestEveryConsumerInWatermillIsFound(t *testing.T) {
	const module = "github.com/ThreeDotsLabs/watermill/"
	found := map[string][]int{}
	for _, c := range run(t, root, module+"...").Consumers {
		file := strings.TrimPrefix(c.Location.File, module)
		found[file] = append(found[file], c.Location.Line)
	}
	assert.Equal(t, map[string][]int{
		// Each of these calls a wrapper of Router.AddConsumerHandler.
		"components/cqrs/command_processor.go":     {211, 229, 261},
		"components/cqrs/event_processor.go":       {203, 221, 244},
		"components/cqrs/event_processor_group.go": {199},

		"components/fanin/fanin.go":                 {93},
		"components/forwarder/forwarder.go":         {101},
		"components/requestreply/backend_pubsub.go": {152},
		"components/requeuer/requeuer.go":           {113},
		"message/router.go":                         {458},
		"pubsub/gochannel/fanout.go":                {81},
		"pubsub/tests/bench_pubsub.go":              {20},
		"pubsub/tests/test_pubsub.go": {
			269, 317, 380, 461, 507, 561, 644, 672, 732, 744, 790, 807,
			835, 836, 840, 841, // These call the helpers that subscribe at 1226 and 1268.
			865, 897, 900, 927, 999, 1031, 1066, 1167,
		},
	}, found)
}
