// Package servers starts real servers for tests, on free loopback ports, and stops them when the test ends.
package servers

import (
	"bytes"
	"net"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/millguard/millguard/internal/rig"
)

// Program returns the path of the first of names that exists. If none does, it calls [Missing]. A test that needs one is
// [rig.Slow].
func Program(tb testing.TB, names ...string) string {
	tb.Helper()
	rig.Slow(tb)
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(tb, names[0])
	return ""
}

// Missing skips the test for want of a program, or fails it if all tests are to run.
func Missing(tb testing.TB, program string) {
	tb.Helper()
	if rig.AllTests() {
		tb.Fatalf("%s is not installed, and %s is set", program, rig.AllTestsVar)
	}
	tb.Skipf("%s is not installed", program)
}

// useReal reports whether a test that has a stand-in for a program is to use the program.
func useReal(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil && rig.SlowTests() || rig.AllTests()
}

// FreePort returns a loopback port that nothing listens on.
func FreePort(tb testing.TB) int {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// Process is a program that a test started.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs cmd until the test ends, then stops it with the signal stop. A failed test logs the end of its output.
func Start(tb testing.TB, cmd *exec.Cmd, stop syscall.Signal) *Process {
	tb.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // Tests kill their processes.
		close(p.exited)
	}()
	tb.Cleanup(func() {
		p.Stop(stop)
		if out := p.Output(); tb.Failed() && out != "" {
			tb.Logf("%s printed:\n%s", cmd.Path, out[max(0, len(out)-2000):])
		}
	})
	return p
}

// Write collects the process's output.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns what the process has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Exited is closed when the process has exited.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Stop sends a signal and waits for the process to exit. After 20 seconds it kills it.
func (p *Process) Stop(signal syscall.Signal) {
	p.Signal(signal)
	select {
	case <-p.exited:
	case <-time.After(20 * time.Second):
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}

// Eventually polls until ready returns true, and fails the test if it has not after two minutes.
func Eventually(tb testing.TB, what string, ready func() bool) {
	tb.Helper()
	within(tb, 2*time.Minute, what, ready)
}

func within(tb testing.TB, limit time.Duration, what string, ready func() bool) {
	tb.Helper()
	poll := time.NewTicker(10 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(limit); !ready(); <-poll.C {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
