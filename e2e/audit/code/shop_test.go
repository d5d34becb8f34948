package code_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/clibuild"
)

func TestMain(m *testing.M) { os.Exit(clibuild.OnPath(m)) }

// shop is a user's module, in a workspace with millguard.
type shop struct {
	*testing.T
	dir string
}

const header = `package main

import "github.com/ThreeDotsLabs/watermill/message"

func main()                          {}
func consume(*message.Message) error { return nil }
`

func newShop(t *testing.T) shop {
	t.Helper()
	root, err := filepath.Abs("../../..")
	require.NoError(t, err)
	sums, err := os.ReadFile(filepath.Join(root, "go.work.sum"))
	require.NoError(t, err)
	s := shop{t, t.TempDir()}
	s.write("go.work.sum", string(sums))
	s.write("go.work", "go 1.26.0\nuse .\nuse "+strconv.Quote(root)+"\nuse "+strconv.Quote(filepath.Join(root, "e2e"))+
		"\nreplace github.com/stripe/stripe-go/v82 => ./_stripe\n")
	s.write("go.mod", "module example.com/shop\ngo 1.26.0\nrequire github.com/stripe/stripe-go/v82 v82.0.0\n")
	// This stands in for the SDK, whose calls are known by their package and name.
	s.write("_stripe/go.mod", "module github.com/stripe/stripe-go/v82\n")
	s.write("_stripe/refund/refund.go", "package refund\nfunc New() error { return nil }\nfunc Get() error { return nil }\n")
	return s
}

func (s shop) write(name, text string) {
	s.Helper()
	path := filepath.Join(s.dir, name)
	require.NoError(s, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(s, os.WriteFile(path, []byte(text), 0o644))
}

func (s shop) read(name string) string {
	s.Helper()
	data, err := os.ReadFile(filepath.Join(s.dir, name))
	require.NoError(s, err)
	return string(data)
}

// audit runs "millguard audit", checks its exit status and returns what it printed.
func (s shop) audit(status int, args ...string) string {
	s.Helper()
	cmd := exec.CommandContext(s.Context(), "millguard", append([]string{"audit"}, args...)...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "GOWORK=", "PWD="+s.dir)
	var out bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(s, err)
	}
	require.Equal(s, status, cmd.ProcessState.ExitCode(), "%s", &out)
	return out.String()
}

func TestAConsumerFailsCIUntilItIsGuardedMarkedOrAccepted(t *testing.T) {
	s := newShop(t)
	s.write("pay/pay.go", `package pay
import "github.com/stripe/stripe-go/v82/refund"
func Back() error { _ = refund.Get()
	return refund.New() }`)
	worker := func(imports, add string) {
		s.write("main.go", `package main
import ("example.com/shop/pay"; "github.com/ThreeDotsLabs/watermill/message"; `+imports+`)
func giveBack(*message.Message) error { return pay.Back() }
func main() { r := message.NewDefaultRouter(nil)
`+add+"\n}")
	}
	const add = `r.AddConsumerHandler("refund", "refunds", nil, giveBack)`

	worker("", add)
	out := s.audit(1, "code", ".", "--sarif", "audit.sarif")
	assert.Regexp(t, `refund +main.go:5 +router +refunds +unguarded +moves money`, out)
	assert.Contains(t, out, "HIGH: ")
	assert.Contains(t, out, "moves money: refund.New at pay/pay.go:4, through giveBack > Back")
	assert.NotContains(t, out, "refund.Get")
	assert.True(t, json.Valid([]byte(s.read("audit.sarif"))))
	assert.Regexp(t, `(?s)"uri": "main.go".*"startLine": 5.*"ruleId": "unguarded"`, s.read("audit.sarif"))

	s.write("audit.yaml", "accept:\n- id: code:unguarded:refund\n  reason: it goes next week\n")
	assert.Contains(t, s.audit(0, "code", "--expect", "audit.yaml"), "code:unguarded:refund: it goes next week")

	worker("", "//millguard:low-stakes test mode only\n"+add)
	assert.Contains(t, s.audit(0, "code"), "code:doubtful-mark:refund")

	worker(`"github.com/millguard/millguard"`, `g, _ := millguard.New("refund"); `+add+".AddMiddleware(g.Middleware)")
	assert.Contains(t, s.audit(0, "code"), "not on: token, schema, policy, deduplication")
	s.audit(1, "code", "--fail-on", "medium")
}

func TestAPackageThatDoesNotLoadIsAFinding(t *testing.T) {
	s := newShop(t)
	s.write("main.go", header+`func add(r *message.Router) { r.AddConsumerHandler("fine", "t", nil, consume) } //millguard:low-stakes fine`)
	s.write("typo/typo.go", "package typo\n\nvar X = missing\n")
	s.write("syntax/syntax.go", "package syntax\nfunc {")
	s.write("user/user.go", "package user\nimport _ \"example.com/shop/typo\"\n")
	s.write("lost/lost.go", "package lost\nimport _ \"nowhere\"\n")
	out := s.audit(1, "code")
	for _, want := range []string{
		"code:not-loaded:example.com/shop/typo  (typo/typo.go:3)", "undefined: missing", "code:not-loaded:example.com/shop/syntax",
		"code:not-loaded:example.com/shop/user", "code:not-loaded:example.com/shop/lost", "low stakes: fine", "4 not checked",
	} {
		assert.Contains(t, out, want)
	}
	assert.NotContains(t, out, s.dir)
}

func TestPatternsThatMatchNothingAreAnError(t *testing.T) {
	s := newShop(t)
	assert.Contains(t, s.audit(2, "code"), "no Go package matches ./...")
	assert.Contains(t, s.audit(2, "code", "./nowhere"), "nowhere")
	assert.Contains(t, s.audit(2, "code", "./nowhere/..."), "nowhere")
	assert.Contains(t, shop{t, t.TempDir()}.audit(2, "code"), "module")
}

func TestAModuleWhosePathEndsInGoIsAudited(t *testing.T) {
	for _, module := range []string{"main.go", "example.com/other.go"} {
		s := newShop(t)
		s.write("go.mod", "module "+module+"\ngo 1.26.0\n")
		s.write("main.go", header+`func add(r *message.Router) { r.AddConsumerHandler("here", "t", nil, consume); second() }`)
		s.write("second.go", "package main\nfunc second() {}")
		out := s.audit(1, "code")
		assert.Contains(t, out, "code:unguarded:here")
		assert.NotContains(t, out, "not-loaded")
	}
}

func TestClientsVersionsAndModulesThatAreNotKnownAreNamed(t *testing.T) {
	t.Setenv("GOPROXY", "off")
	s := shop{t, t.TempDir()}
	mod, main := "module example.com/shop\ngo 1.26.0\n", "package main\n"
	// Each stands in for a library, since only its name, its version and its imports are looked at.
	for i, lib := range []struct{ module, version, folder, imports string }{
		{"github.com/ThreeDotsLabs/watermill", "v1.99.0", "/message", ""},
		{"github.com/IBM/sarama/v2", "v2.0.0", "", ""},
		{"github.com/nsqio/go-nsq", "v1.1.0", "", ""},
		{"example.com/platform", "v1.0.0", "/events", `import _ "github.com/ThreeDotsLabs/watermill/message"`},
		{"example.com/colours", "v1.0.0", "", ""},
	} {
		dir := "./_libs/" + strconv.Itoa(i)
		s.write(dir+"/go.mod", "module "+lib.module)
		s.write(dir+lib.folder+"/lib.go", "package lib\n"+lib.imports)
		mod += "require " + lib.module + " " + lib.version + "\nreplace " + lib.module + " => " + dir + "\n"
		main += "import _ " + strconv.Quote(lib.module+lib.folder) + "\n"
	}
	s.write("go.mod", mod)
	s.write("main.go", main+"func main() {}")
	s.write("worker/go.mod", "module example.com/worker")
	var subjects []string
	for _, n := range run(t, s.dir).NotChecked {
		subjects = append(subjects, n.Subject)
	}
	assert.ElementsMatch(t, []string{
		"github.com/ThreeDotsLabs/watermill@v1.99.0", "github.com/IBM/sarama/v2", "github.com/nsqio/go-nsq", "example.com/platform/events", "worker",
	}, subjects)
	assert.Contains(t, s.audit(1, "code", "--fail-unchecked"), "github.com/nsqio/go-nsq")
}

func TestCodeThatIsLeftOutIsShownAsNotChecked(t *testing.T) {
	s := newShop(t)
	const add = `func add(r *message.Router) { r.AddConsumerHandler("hidden", "t", nil, consume) }`
	s.write("main.go", "package main\nimport _ \"example.com/shop/inner\"\nfunc main() {}")
	s.write("tagged.go", "//go:build prod\n\n"+strings.Replace(header, "func main()", "func _()", 1)+add)
	s.write("inner/inner.go", strings.Replace(header, "package main", "package inner", 1)+add)
	out := s.audit(1, "code", ".", "--fail-unchecked")
	assert.Contains(t, out, "No consumer was found.")
	assert.Regexp(t, `tagged.go\n +build constraints leave the file out`, out)
	assert.Regexp(t, `example.com/shop/inner\n +the package is imported and has consumers`, out)
	assert.Contains(t, s.audit(1, "code", ".", "--tags", "prod"), "code:unguarded:hidden")
}
