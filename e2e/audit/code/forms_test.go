// Package code_test runs the audit of code on real packages.
package code_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/auditjson"
	"github.com/millguard/millguard/internal/rig"
)

func run(t *testing.T, dir string, patterns ...string) *auditjson.Source {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "millguard", append([]string{"audit", "code", "--json", "--fail-on", "never"}, patterns...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	report, err := auditjson.Parse(out)
	require.NoError(t, err)
	return report.Sources[0]
}

func findingIDs(src *auditjson.Source) (ids []string) {
	for _, f := range src.Findings {
		ids = append(ids, f.ID)
	}
	return ids
}

// facts writes a consumer in the words of a want comment, where an underscore stands for a space.
func facts(c auditjson.Consumer) map[string]string {
	var hints []string
	for _, hint := range c.Hints {
		hints = append(hints, hint.Effect+":"+hint.Call)
	}
	first := append(c.Hints, auditjson.Hint{})[0]
	return map[string]string{
		"name": strings.TrimPrefix(c.Name, "audit/code/testdata/"), "kind": c.Kind,
		"topic": strings.ReplaceAll(c.Topic, ", ", ","), "expr": c.TopicExpr,
		"status": string(c.Status), "guard": c.Guard, "irreversible": strconv.FormatBool(c.Irreversible),
		"checks": strings.Join(c.Checks, ","), "observing": strings.Join(c.Observing, ","),
		"hints": strings.Join(hints, ","), "through": strings.Join(first.Through, ","), "at": first.Location.String(),
		"unknown": strings.Join(c.Unknown, ","),
	}
}

func TestEachWayOfConsumingIsReadAsItsCommentSays(t *testing.T) {
	readAsCommentsSay(t, "testdata", "router", "doubts", "cqrs", "loops", "hints", "options", "clients", "runners", "tables", "typed",
		"decorated", "neighbours")
}

// The libraries are the real ones, in a module of their own so that millguard does not depend on them.
func TestOtherClientsAndContainersAreReadAsTheirCommentsSay(t *testing.T) {
	rig.Slow(t) // It fetches and compiles them.
	t.Setenv("GOWORK", "off")
	readAsCommentsSay(t, "testdata/libraries", "queues", "container")
}

// Each line of a package that ends in "// want KEY=VALUE KEY~PART" must be a consumer with those facts, and no other
// line may be one. Likewise for "// unchecked PART" and the lines that are not checked.
func readAsCommentsSay(t *testing.T, dir string, pkgs ...string) {
	for _, pkg := range pkgs {
		t.Run(pkg, func(t *testing.T) {
			src := run(t, dir, "./"+pkg)
			found, unchecked := map[string]auditjson.Consumer{}, map[string]string{}
			for _, c := range src.Consumers {
				assert.NotContains(t, found, c.Location.String(), "listed twice")
				found[c.Location.String()] = c
			}
			for _, n := range src.NotChecked {
				if n.Check == "unguarded" {
					unchecked[n.Subject] = n.Reason
				}
			}
			require.NotEmpty(t, found, "%+v", src.Findings)
			source, err := os.ReadFile(filepath.Join(dir, pkg, pkg+".go"))
			require.NoError(t, err)
			for i, line := range strings.Split(string(source), "\n") {
				at := fmt.Sprintf("%s/%s.go:%d", pkg, pkg, i+1)
				if _, reason, marked := strings.Cut(line, "// unchecked "); marked {
					assert.Contains(t, unchecked[at], strings.ReplaceAll(reason, "_", " "), at)
					delete(unchecked, at)
				}
				_, wants, marked := strings.Cut(line, "// want ")
				c, listed := found[at]
				delete(found, at)
				if assert.Equal(t, marked, listed, "%s: is it a consumer?", at) && marked {
					compare(t, at, wants, facts(c))
					gates := strings.Contains(strings.Join(findingIDs(src), " ")+" ", cmp.Or(
						map[auditjson.Status]string{auditjson.StatusUnknown: ":guard-unknown:"}[c.Status], ":unguarded:")+c.Name+" ")
					assert.Equal(t, c.Status != auditjson.Guarded, gates, "%s: is it a finding?", at)
				}
			}
			assert.Empty(t, found)
			assert.Empty(t, unchecked)
		})
	}
}

func compare(t *testing.T, at, wants string, got map[string]string) {
	t.Helper()
	for want := range strings.FieldsSeq(wants) {
		i := strings.IndexAny(want, "=~")
		key, value := want[:i], strings.ReplaceAll(want[i+1:], "_", " ")
		require.Contains(t, got, key, at)
		if want[i] == '=' {
			assert.Equal(t, value, got[key], "%s: %s", at, key)
		} else {
			assert.Contains(t, got[key], value, "%s: %s", at, key)
		}
	}
}

func TestAMarkNeedsAReasonAndCoversOneConsumer(t *testing.T) {
	src := run(t, "testdata", "./marks")
	reasons := map[string]string{}
	for _, c := range src.Consumers {
		reasons[filepath.Base(c.Name)] = c.LowStakes
	}
	assert.Equal(t, map[string]string{
		"above": "it only counts, and the count is rebuilt nightly", "beside": "it only counts",
		"declared": "it only warms a cache", "deletes": "the cache is rebuilt",
		"next": "", "below": "", "no-reason": "", "far": "",
	}, reasons)
	const pkg = "audit/code/testdata/marks/"
	require.Equal(t, []string{
		"code:doubtful-mark:" + pkg + "deletes",
		"code:unguarded:" + pkg + "below", "code:unguarded:" + pkg + "far",
		"code:unguarded:" + pkg + "next", "code:unguarded:" + pkg + "no-reason",
		"code:stray-mark:marks/marks.go:31",
	}, findingIDs(src))
	assert.Contains(t, src.Findings[4].Evidence[1], "gives no reason")
}
