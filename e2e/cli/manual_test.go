package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
)

const root = "../../"

// shown is a command of the manual, and the lines that the manual says it prints.
type shown struct {
	line   string
	prints []string
}

// commandsOf returns the commands in a page's shell blocks and indented blocks, in order, without the synopses.
func commandsOf(page string) (commands []shown) {
	text := strings.NewReplacer("\r", "", "\\\n", "").Replace(string(rig.Must(os.ReadFile(root + page))))
	for _, block := range regexp.MustCompile("(?s:```(\\w*)\n(.*?)```)|\n\n((?:    .*\n)+)").FindAllStringSubmatch(text, -1) {
		prompted := false
		for line := range strings.Lines(block[2] + block[3]) {
			line, prompt := strings.CutPrefix(strings.TrimSpace(line), "$ ")
			switch prompted = prompted || prompt; {
			case prompted && !prompt:
				commands[len(commands)-1].prints = append(commands[len(commands)-1].prints, line)
			case strings.Contains(line, "[--"), strings.Contains(line, "[flags]"):
			case prompt || block[1] == "sh" || block[3] != "" && regexp.MustCompile(`^(millguard|go|cd) `).MatchString(line):
				commands = append(commands, shown{line: line})
			}
		}
	}
	return commands
}

// reader follows pages in a folder of their own.
type reader struct {
	*testing.T
	dir string
	env []string
}

func newReader(t *testing.T, files map[string]string) reader {
	t.Parallel()
	r := reader{t, t.TempDir(), os.Environ()}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

// run allows the status 1, for a rejection or a finding, only if the output shows one.
func (r reader) run(command shown) string {
	r.Helper()
	cmd := exec.CommandContext(r.Context(), "sh", "-c", command.line)
	cmd.Dir, cmd.Env = r.dir, r.env
	out, err := cmd.CombinedOutput()
	if err != nil && (cmd.ProcessState.ExitCode() != 1 || !regexp.MustCompile(`(?m)^(HIGH|MEDIUM|LOW): |: schema: `).Match(out)) {
		r.Fatalf("%s: %v\n%s", command.line, err, out)
	}
	if want := strings.Join(command.prints, "\n"); want != "" && strings.TrimSpace(string(out)) != want {
		r.Fatalf("%s printed\n%s\nand the manual shows\n%s", command.line, out, want)
	}
	return string(out)
}

// follow runs a page's commands, with each old text replaced by the new one after it.
func (r reader) follow(page string, oldNew ...string) {
	r.Helper()
	commands := commandsOf(page)
	if len(commands) == 0 {
		r.Fatalf("%s has no command", page)
	}
	for _, command := range commands {
		command.line = strings.NewReplacer(oldNew...).Replace(command.line)
		r.run(command)
	}
}

func (r reader) read(name string) string {
	return string(rig.Must(os.ReadFile(filepath.Join(r.dir, name))))
}

func TestTheManualOnSigningAndRevoking(t *testing.T) {
	r := newReader(t, map[string]string{"order.json": rig.Order})
	r.follow("docs/signing.md")
	stolen := rig.Must(authz.ParseSigningKey([]byte(r.read("checkout.key"))))
	kid := regexp.MustCompile(`"kid": "(.*)"`).FindSubmatch(rig.Must(stolen.Public().JWKS()))[1]
	r.follow("docs/keys.md", "STOLEN_KID", string(kid))
	published := rig.Must(authz.ParseKeys([]byte(r.read("checkout.jwks.json"))))
	rig.Equal(t, "the stolen key is still in the set", slices.Contains(published.IDs(), string(kid)), false)
}

func TestTheManualOnSchemasAndTheVersion(t *testing.T) {
	r := newReader(t, map[string]string{
		"orders.jsonl": `{"amount":5,"note":"a"}` + "\n" + `{"amount":70}`, "order.yaml": "properties:\n  amount: {maximum: 100}\n",
		"good.json": rig.Order, "high.json": `{"amount":101}`,
	})
	r.follow("docs/schema-tools.md")
	r.follow("docs/schema.md")
	r.follow("docs/cli.md")
	r.run(shown{"millguard check --schema order.schema.json good.json", []string{"good.json: ok"}})
}

func TestTheManualOnOneReport(t *testing.T) {
	expectations := regexp.MustCompile("(?s)```yaml(.*?)```").FindSubmatch(rig.Must(os.ReadFile(root + "docs/audit.md")))[1]
	r := newReader(t, map[string]string{"audit.yaml": string(expectations), "go.mod": "module shop\ngo 1.26\n", "main.go": "package main\nfunc main() {}\n"})
	r.env = append(servers.AWSEnv(servers.Moto(t)), "GOWORK=off")
	for _, command := range commandsOf("docs/audit.md") {
		r.run(shown{line: command.line}) // The output that it shows is of another program.
	}
	rig.Equal(t, "there is a page", strings.Contains(r.read("audit.html"), "</html>"), true)
}

func TestTheManualOnAuditingBrokers(t *testing.T) {
	r := newReader(t, map[string]string{
		"acls.txt":         string(rig.Must(os.ReadFile(root + "cmd/millguard/internal/audit/kafkaaudit/testdata/acls.txt"))),
		"definitions.json": string(rig.Must(os.ReadFile("../audit/brokers/testdata/rabbitmq-bad.json"))),
	})
	redis := servers.RealRedis(t)
	redis.Do("ACL", "SETUSER", "audit", "on", ">PASSWORD", "~*", "+@all")
	ran := 0
	for _, command := range commandsOf("docs/audit-brokers.md") {
		// Only those that read a file or the test's own server are run.
		command.line = strings.Replace(command.line, "localhost:6379", redis.Addr, 1)
		if strings.Contains(command.line, redis.Addr) || regexp.MustCompile(`--(acls|definitions) \S+$`).MatchString(command.line) {
			r.run(command)
			ran++
		}
	}
	rig.Equal(t, "commands run", ran, 4)
}

func pages() (names []string) {
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/README.md"} {
		for _, path := range rig.Must(filepath.Glob(root + pattern)) {
			names = append(names, strings.TrimPrefix(path, root))
		}
	}
	return names
}

// With --help a command reads its flags and does nothing, so no address in the manual is contacted.
func TestEveryCommandInTheManualExistsWithItsFlags(t *testing.T) {
	r := newReader(t, nil)
	r.env = append(r.env, "GUARD=charge", "LETTER=0", "RATE=1")
	call, found := regexp.MustCompile(`^(?:go run \S*/)?millguard ([^#>|;&]*)`), 0
	for _, page := range pages() {
		for _, command := range commandsOf(page) {
			if match := call.FindStringSubmatch(command.line); match != nil {
				help := r.run(shown{line: "millguard --help=true " + match[1]})
				if !strings.HasPrefix(match[1], "-") && strings.Contains(help, "Available Commands:") {
					t.Errorf("%s: %s is not a command", page, command.line)
				}
				found++
			}
		}
	}
	if found < 30 {
		t.Errorf("only %d commands were found", found)
	}
}

// A pattern that matches nothing passes, so the reader would measure nothing and not be told.
func TestEveryGoTestInTheManualSelectsSomething(t *testing.T) {
	for _, page := range pages() {
		text := strings.ReplaceAll(string(rig.Must(os.ReadFile(root+page))), `\|`, "|")
		for _, call := range regexp.MustCompile("(?:cd (\\S+) && )?go test ([^`#\n]*)").FindAllStringSubmatch(text, -1) {
			words, functions := strings.Fields(strings.ReplaceAll(call[2], "'", "")), []string{}
			for _, word := range words {
				if word != "." && !strings.HasPrefix(word, "./") || strings.HasSuffix(word, "...") {
					continue
				}
				files := rig.Must(filepath.Glob(filepath.Join(root, call[1], word, "*_test.go")))
				if len(files) == 0 {
					t.Errorf("%s: %s: %s has no tests", page, call[0], word)
				}
				for _, file := range files {
					for _, match := range regexp.MustCompile(`(?m)^func ((Test|Benchmark|Fuzz)\w*)`).FindAllStringSubmatch(string(rig.Must(os.ReadFile(file))), -1) {
						functions = append(functions, match[1])
					}
				}
			}
			for i, word := range words {
				if !slices.Contains([]string{"-run", "-bench", "-fuzz"}, word) || i+1 == len(words) || words[i+1] == "^$" || len(functions) == 0 {
					continue
				}
				top, _, _ := strings.Cut(words[i+1], "/")
				if !slices.ContainsFunc(functions, regexp.MustCompile(top).MatchString) {
					t.Errorf("%s: %s: %s selects nothing", page, call[0], top)
				}
			}
		}
	}
}
