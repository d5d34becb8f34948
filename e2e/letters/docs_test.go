package letters_test

import (
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
)

// The runbook's shell blocks run in order, on a backlog that went stale. A line that must exit 1 says so.
func TestTheRunbook(t *testing.T) {
	onEachServer(t, func(t *testing.T, kind storeKind) {
		// The full size is slow, so one store has it, and not under the race detector.
		backlog, rate := 300, 200
		if build, _ := debug.ReadBuildInfo(); kind.name == "redis" && !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			backlog, rate = 10_000, 2000
		}
		d := newDesk(t, kind.open(t))
		guard := d.Guard()
		d.reject(guard, d.backlog(backlog)...)
		d.reject(guard, message.NewMessage("forged", []byte(rig.Order)), d.aged(16*day, "old", rig.Subject, rig.Order))
		old := d.Last().Letter
		d.serve(guard)
		ordered, behindTheGap := d.Bare("ordered", millguard.WithVerifier(d.Verifier), inSequence()), new(rig.Handler)
		d.hold(d.Serve(func(w *rig.Worker) { ordered.AddConsumerHandler(w.Router, rig.Topic, w.PubSub, behindTheGap.Consume) }), d.numbered(0, "a", 2, rig.Order))
		key := rig.Must(d.client.Gaps(t.Context(), ""))[0].Key
		env := append(os.Environ(), "GUARD="+rig.Name, "LETTER="+old, fmt.Sprint("RATE=", rate), "KEY="+key, "NUMBER=1",
			"MESSAGE=old", "ISSUER="+rig.Issuer, "KID="+d.keyID(), "THEFT=5m")
		dir := t.TempDir()
		var took time.Duration
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(readText(t, "../../docs/runbook.md"), -1) {
			for line := range strings.Lines(block[1]) {
				status, start := strings.Count(line, "# exits 1"), time.Now()
				if output := d.shell(fmt.Sprintf("cd %q && echo y | %s", dir, line), env).expect(status, ""); strings.Contains(output, fmt.Sprintf("Released %d letters: %[1]d done.", backlog-10)) {
					took = time.Since(start)
				}
				if strings.Contains(line, "dlq skip") { // The next line blocks its key.
					servers.Eventually(t, "the held message has run", func() bool { return behindTheGap.Runs() == 1 })
				}
				if strings.Contains(line, "a public image") {
					time.Sleep(obeyedWithin)
					d.reject(guard, d.aged(10*time.Minute, "ours", rig.Subject, rig.Order), d.Order("the thief's"))
				}
			}
		}
		d.expect(took.Seconds() >= float64(backlog-11)/float64(rate), "one command that drains the backlog no faster than its rate", took)
		d.ranOnceEach(backlog + 2)
		rig.Equal(t, "letters", d.status().Letters, 0)
		rig.Equal(t, "runs of the held message", behindTheGap.Runs(), 1)
	})
}

func readText(t *testing.T, name string) string {
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r", "")
}

func TestTheManualsGoCodeIsFromTheExample(t *testing.T) {
	example := strings.ReplaceAll(readText(t, "../../deadletter/example_test.go"), "\n\t", "\n")
	blocks := regexp.MustCompile("(?s)```go(\n.*?\n)```").FindAllStringSubmatch(readText(t, "../../docs/dead-letters.md"), -1)
	rig.Equal(t, "blocks", len(blocks), 2)
	for _, block := range blocks {
		if !strings.Contains(example, block[1]) {
			t.Errorf("this is not in the example:%s", block[1])
		}
	}
}
