package examples_test

import (
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/internal/rig"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func readme() string {
	return strings.ReplaceAll(string(rig.Must(os.ReadFile(root+"/README.md"))), "\r", "")
}

func TestTheReadmesProgramPrintsWhatItShows(t *testing.T) {
	t.Parallel()
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```\n\n```text\n(.*?)```").FindStringSubmatch(readme())
	require.NotNil(t, blocks, "a program, and then its output")
	require.Equal(t, string(rig.Must(format.Source([]byte(blocks[1])))), blocks[1])
	file := filepath.Join(t.TempDir(), "main.go")
	check(os.WriteFile(file, []byte(blocks[1]), 0o600))
	out, err := exec.CommandContext(t.Context(), "go", "run", file).CombinedOutput()
	require.NoError(t, err, "%s", out)
	// The README leaves out the times, and the alarm's line, which comes when it will.
	require.Regexp(t, strings.NewReplacer(`\.\.\.`, `.*`, "\n", `(?s:.*)`).Replace(regexp.QuoteMeta(blocks[2])), string(out))
	rig.Equal(t, "charges", strings.Count(string(out), "charged "), 1)
}

func TestTheReadmeShowsWhatTheFirstExamplePrints(t *testing.T) {
	require.Contains(t, regexp.MustCompile(` {2,}`).ReplaceAllString(readme(), "|"), paymentsTable)
}
