// Package recipes_test follows the tutorial and the recipes of the manual, as a user would.
package recipes_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/clibuild"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
)

const root = "../../"

func TestMain(m *testing.M) { os.Exit(clibuild.OnPath(m)) }

func read(path string) string {
	return strings.ReplaceAll(string(rig.Must(os.ReadFile(path))), "\r", "")
}

// block is a page's fenced block.
type block struct{ language, text string }

func blocksOf(page string) (blocks []block) {
	for _, match := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, block{match[1], match[2]})
	}
	return blocks
}

// user has a folder and variables of their own.
type user struct {
	*testing.T
	dir string
	env []string
}

func newUser(t *testing.T, env ...string) *user {
	return &user{t, t.TempDir(), slices.Concat(os.Environ(), env)}
}

// build compiles a package or files with this module's dependencies. As in clibuild, "go run" keeps the link in the cache.
func (u *user) build(sources ...string) string {
	u.Helper()
	program := filepath.Join(u.TempDir(), "program")
	out, err := exec.CommandContext(u.Context(), "go", slices.Concat([]string{"run", "-exec", "cp"}, sources, []string{program})...).CombinedOutput()
	require.NoError(u, err, "%s", out)
	return program
}

func (u *user) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

// run returns the output of a command that must succeed.
func (u *user) run(program string, args ...string) string {
	u.Helper()
	return u.awaitSuccess(u.start(program, args...))
}

type process struct {
	*servers.Process
	cmd *exec.Cmd
}

func (u *user) start(program string, args ...string) process {
	cmd := u.command(program, args...)
	return process{servers.Start(u, cmd, syscall.SIGKILL), cmd}
}

func (p process) hasExited() bool {
	select {
	case <-p.Exited():
		return true
	default:
		return false
	}
}

func (u *user) awaitSuccess(p process) string {
	u.Helper()
	servers.Eventually(u, p.cmd.String()+" exits", p.hasExited)
	require.True(u, p.cmd.ProcessState.Success(), "%s: %s\n%s", p.cmd, p.cmd.ProcessState, p.Output())
	return p.Output()
}

// interrupt presses Ctrl-C, and returns all that the process has printed.
func (u *user) interrupt(p process) string {
	u.Helper()
	p.Signal(syscall.SIGINT)
	return u.awaitSuccess(p)
}

// await waits until a process has printed these lines in this order. In a line, "..." stands for any text.
func (u *user) await(p process, lines string) {
	u.Helper()
	pattern := strings.NewReplacer(`\.\.\.`, `.*`, "\n", `(?s:.*)`).Replace(regexp.QuoteMeta(strings.TrimSpace(lines)))
	expected := regexp.MustCompile(pattern)
	servers.Eventually(u, "the worker prints "+lines, func() bool { return p.hasExited() || expected.MatchString(p.Output()) })
	require.Regexp(u, expected, p.Output())
}

// awaitDone waits until the store has recorded a message as done, which is after its handler has returned.
func (u *user) awaitDone(id string) {
	u.Helper()
	servers.Eventually(u, id+" is done", func() bool {
		out, _ := u.command("millguard", "trace", id, "--issuer", "checkout", "--json").Output() // It exits 1 until the message is seen.
		return strings.Contains(string(out), `"state":"done"`)
	})
}
