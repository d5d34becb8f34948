// Package producers_test runs the example producers, as programs, against guarded Go consumers.
package producers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/memstore"
	"github.com/millguard/millguard/verdict"
)

const examples = "../../examples"

func output(t *testing.T, program string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return out
}

// nodeExample returns a folder with the example and its dependency. Only a run that requires its programs installs
// from the network; any other takes what is in the example's folder or in npm's cache.
func nodeExample(t *testing.T) string {
	source := filepath.Join(examples, "producer-node")
	if _, err := os.Stat(filepath.Join(source, "node_modules", "jose")); err == nil {
		return source
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
		t.Fatal(err)
	}
	mode := "--offline"
	if rig.AllTests() {
		mode = "--prefer-offline"
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	install := exec.CommandContext(ctx, servers.Program(t, "npm"), "ci", mode, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
	install.Dir = dir
	if out, err := install.CombinedOutput(); err != nil {
		t.Logf("npm ci: %v\n%s", err, out)
		servers.Missing(t, "jose")
	}
	return dir
}

func TestNodeProducerIsAccepted(t *testing.T) {
	node := servers.Program(t, "node")
	exercise(t, node, filepath.Join(nodeExample(t), "main.js"))
}

func TestPythonProducerIsAccepted(t *testing.T) {
	python := servers.Program(t, "/usr/bin/python3")
	if exec.CommandContext(t.Context(), python, "-c", "import jwt, cryptography").Run() != nil {
		servers.Missing(t, "python3-jwt with python3-cryptography")
	}
	t.Setenv("PYTHONDONTWRITEBYTECODE", "1")
	exercise(t, python, filepath.Join(examples, "producer-python", "main.py"))
}

// .ci/install fetches the libraries, and has a program print where they are.
func TestJavaProducerIsAccepted(t *testing.T) {
	t.Setenv("LC_ALL", "C.UTF-8") // Java reads its arguments by the locale.
	classes := t.TempDir()
	sources := rig.Must(filepath.Glob(filepath.Join(examples, "producer-java", "src", "main", "java", "*.java")))
	jars := strings.TrimSpace(string(output(t, servers.Program(t, "producer-java-classpath"))))
	output(t, servers.Program(t, "javac"), append([]string{"-Xlint:all,-classfile", "-Werror", "-d", classes, "-cp", jars}, sources...)...)
	exercise(t, servers.Program(t, "java"), "-cp", classes+":"+jars, "Main")
}

func exercise(t *testing.T, interpreter string, args ...string) {
	r := rig.New(t, rig.Must(memstore.New()))
	keyFile := filepath.Join(t.TempDir(), "checkout.key")
	if err := os.WriteFile(keyFile, rig.Must(r.Key.InsecureExport()), 0o600); err != nil {
		t.Fatal(err)
	}
	produce := func() *message.Message {
		var printed struct {
			UUID, Payload string
			Metadata      message.Metadata
		}
		if err := json.Unmarshal(output(t, interpreter, append(args, keyFile, "user:größe", "№4812")...), &printed); err != nil {
			t.Fatal(err)
		}
		msg := message.NewMessage(printed.UUID, []byte(printed.Payload))
		msg.Metadata = printed.Metadata
		return msg
	}
	seen := make(chan string, 3)
	worker := r.Serve(func(w *rig.Worker) {
		r.Guard().AddConsumerHandler(w.Router, rig.Topic, w.PubSub, func(msg *message.Message) error {
			who, _ := authz.OriginatorFrom(msg.Context())
			seen <- fmt.Sprint(who.Subject(), " ", who.Scopes(), " ", msg.UUID, " ", msg.Metadata)
			return nil
		})
	})

	worker.Send(produce())
	rig.Await(r, verdict.Done, 1)
	rig.Equal(t, "what the handler saw", <-seen, "user:größe [orders:charge] charge-№4812 map[name:Charge]")

	again := produce()
	worker.Send(again)
	rig.Await(r, verdict.Duplicate, 1)

	altered, renamed := again.Copy(), again.Copy()
	altered.Payload, renamed.Metadata["name"] = []byte(`{"amount":6}`), "Refund"
	worker.Send(altered, renamed)
	rig.Await(r, verdict.Tampered, 2)
	rig.Equal(t, "further runs", len(seen), 0)
}
