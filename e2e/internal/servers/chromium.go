package servers

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// Chromium starts a headless browser that can reach no host but loopback, and returns its DevTools URL.
func Chromium(tb testing.TB) string {
	tb.Helper()
	program := Program(tb, "chromium", "chromium-browser", "google-chrome")
	// Its helpers may still write here as it exits, which would fail the removal of a tb.TempDir.
	profile, err := os.MkdirTemp("", "chromium") //nolint:usetesting // See above.
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(profile) })
	args := []string{
		"--headless", "--disable-gpu", "--hide-scrollbars", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--remote-debugging-port=0", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It will not start as root otherwise.
	}
	process := Start(tb, exec.Command(program, append(args, "about:blank")...), syscall.SIGTERM)

	var address []string
	Eventually(tb, "Chromium listens", func() bool {
		select {
		case <-process.Exited():
			tb.Fatal("Chromium exited")
		default:
		}
		written, _ := os.ReadFile(filepath.Join(profile, "DevToolsActivePort")) // It is not there until then.
		address = strings.Fields(string(written))
		return len(address) == 2
	})
	return "ws://127.0.0.1:" + address[0] + address[1]
}
