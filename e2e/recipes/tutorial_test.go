package recipes_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
)

// student has the tutorial's two terminals.
type student struct {
	*user
	redis  *servers.Redis
	worker process
	// shell has what the second terminal has defined, and log what the workers that have stopped printed.
	shell, log string
}

// The page is the test's script: its files are written, its changes made and its commands run, and what it shows must be printed.
func TestTheTutorial(t *testing.T) {
	t.Parallel()
	servers.Program(t, "redis-cli")
	s := &student{user: newUser(t), redis: servers.RealRedis(t)}
	_, port, _ := strings.Cut(s.redis.Addr, ":")
	for _, b := range blocksOf(strings.ReplaceAll(read(root+"docs/tutorial.md"), "6390", port)) {
		switch b.language {
		case "go":
			name, _, _ := strings.Cut(strings.TrimPrefix(b.text, "// "), "\n")
			s.write(filepath.Join(s.dir, name), b.text)
		case "diff":
			s.change(b.text)
		case "sh":
			for line := range strings.Lines(b.text) {
				s.enter(strings.TrimSpace(line))
			}
		default:
			s.await(s.worker, b.text)
		}
	}
	charges := map[string]int{}
	for line := range strings.Lines(s.log) {
		if _, id, charged := strings.Cut(strings.TrimSpace(line), " cents for "); charged {
			charges[id]++
		}
	}
	require.Equal(t, map[string]int{"order-1": 2, "order-2": 1, "order-3": 2, "order-4": 1, "order-5": 1, "order-7": 1, "order-9": 1}, charges)
}

func (s *student) write(path, text string) {
	require.NoError(s, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s, os.WriteFile(path, []byte(text), 0o600))
}

func (s *student) sources(folder string) []string {
	return rig.Must(filepath.Glob(filepath.Join(s.dir, folder, "*.go")))
}

func (s *student) change(diff string) {
	lines, places := map[byte]string{}, 0
	for line := range strings.Lines(diff) {
		lines[line[0]] += line[1:]
	}
	for _, path := range s.sources("worker") {
		places += strings.Count(read(path), lines['-'])
		s.write(path, strings.ReplaceAll(read(path), lines['-'], lines['+']))
	}
	require.Equal(s, 1, places, "the places that this fits:\n%s", diff)
}

func (s *student) enter(line string) {
	switch words := strings.Fields(line); {
	case words[0] == "mkdir", words[0] == "redis-server", strings.HasPrefix(line, "go mod "):
		// The test has its own folder and server, and builds with this module's dependencies.
	case words[0] == "export", strings.HasSuffix(words[0], "()"):
		s.shell += line + "\n"
	case line == "go run ./worker":
		s.stopWorker()
		s.worker = s.start(s.build(s.sources("worker")...))
	case strings.HasSuffix(line, " shutdown"):
		s.stopWorker()
		s.run("sh", "-ec", line)
	case strings.HasPrefix(line, "go run ./send "):
		s.run("sh", "-ec", `"$0" `+strings.TrimPrefix(line, "go run ./send "), s.build(s.sources("send")...))
	default:
		s.run("sh", "-ec", s.shell+line)
	}
}

// stopWorker waits for the last ack first, as a reader's own slowness does.
func (s *student) stopWorker() {
	if s.worker.Process == nil {
		return
	}
	client := s.redis.Client()
	servers.Eventually(s, "every message is acked", func() bool {
		return rig.Must(client.XPending(s.Context(), "orders", "billing").Result()).Count == 0
	})
	s.log += s.interrupt(s.worker)
}
