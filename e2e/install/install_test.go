// Package install_test installs what is committed, in each way that a user can, and runs it.
package install_test

import (
	"archive/zip"
	"bytes"
	"debug/buildinfo"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
)

const (
	modulePath = "github.com/millguard/millguard"
	// Only the repository has the one, and only the proxy the other.
	gitVersion = "v0.0.1-git"
	zipVersion = "v0.0.1-zip"
)

func TestInstalling(t *testing.T) {
	rig.Slow(t) // It compiles the product three times.
	u := newUser(t)
	repository := u.publish()

	t.Run("from a git URL", func(t *testing.T) {
		u.with(t, "GOPRIVATE="+modulePath, "GONOPROXY="+modulePath, "GONOSUMDB="+modulePath, "GOVCS=private:git,*:off").install(gitVersion)
	})

	t.Run("from a module zip", func(t *testing.T) {
		u := u.with(t, "GOPROXY="+fileURL(u.path("proxy"))+","+u.proxies, "GONOPROXY=none", "GONOSUMDB="+modulePath)
		var archive bytes.Buffer
		version, versions := module.Version{Path: modulePath, Version: zipVersion}, "proxy/"+modulePath+"/@v/"
		u.check(modzip.CreateFromVCS(&archive, version, repository, "HEAD", ""))
		u.write(versions+"list", zipVersion+"\n")
		u.write(versions+zipVersion+".info", `{"Version":"`+zipVersion+`"}`)
		u.write(versions+zipVersion+".mod", u.run(repository, "git", "show", "HEAD:go.mod")+"\n")
		u.write(versions+zipVersion+".zip", archive.String())
		_, err := modzip.CheckZip(version, u.path(versions+zipVersion+".zip"))
		u.check(err)
		u.checkContents(repository, archive.Bytes())
		u.install(zipVersion)
	})

	t.Run("from a checkout, as the README says", func(t *testing.T) {
		u := u.with(t, "GOBIN="+u.path("bin"), "GONOSUMDB="+modulePath)
		readme := u.run(repository, "git", "show", "HEAD:README.md")
		command := func(pattern string) string {
			found := regexp.MustCompile(`(?m)^` + pattern).FindString(readme)
			if found == "" {
				t.Fatalf("the README has no command like %s", pattern)
			}
			return found
		}
		u.with(t, "GOWORK=auto").run(repository, "sh", "-ec", command(`go install \./.*`))
		cli := u.path("bin/millguard")
		u.shows(u.run(u.home, cli, "--version", "--json"), `"revision":"`+u.run(repository, "git", "rev-parse", "HEAD")+`"`)
		shop := u.newModule("shop")
		u.run(shop, "sh", "-ec", command("go mod edit [^`]*"))
		u.mainJob(cli, shop)
	})
}

func (u user) install(version string) {
	u = u.with(u.T, "GOBIN="+u.path("bin-"+version))
	u.run(u.home, "go", "install", modulePath+"/cmd/millguard@"+version)
	cli := u.path("bin-" + version + "/millguard")
	u.shows(u.run(u.home, cli, "--version"), "millguard "+version+" ")

	shop := u.newModule("shop-" + version)
	u.run(shop, "go", "get", modulePath+"@"+version)
	u.run(shop, "go", "get", ".")
	u.mainJob(cli, shop)
}

func (u user) newModule(name string) string {
	u.check(os.CopyFS(u.path(name), os.DirFS("testdata/shop")))
	u.run(u.path(name), "go", "mod", "init", "shop")
	return u.path(name)
}

// mainJob checks payloads with the command, runs a guarded handler with the library, and finds its letter in the console.
func (u user) mainJob(cli, shop string) {
	rig.Equal(u, "check", u.exits(1, shop, cli, "check", "--schema", "order.schema.json", "good.json", "high.json"),
		"good.json: ok\nhigh.json: schema: at /amount: maximum: must be at most 100")
	u.run(shop, cli, "keys", "generate", "checkout")
	u.run(shop, "go", "build", "-buildvcs=false", "-o", "shop", ".")
	program, redis := filepath.Join(shop, "shop"), servers.AnyRedis(u.T).Addr
	rig.Equal(u, "the program", u.run(shop, program, redis), "charged user:7\ndone\nduplicate\nrejected")
	u.visitConsole(cli, redis)

	var linked []string
	for _, dependency := range rig.Must(buildinfo.ReadFile(program)).Deps {
		linked = append(linked, dependency.Path)
	}
	u.shows(strings.Join(linked, " "), "github.com/redis/go-redis/v9")
	unwanted := regexp.MustCompile(`\S*(aws|smithy|kafka|sarama|franz-go|jackc|lib/pq|mysql|sqlite|opentelemetry|cobra|x/tools)\S*`)
	if found := unwanted.FindAllString(strings.Join(linked, " "), -1); found != nil {
		u.Errorf("a program with only the guard and Redis links %v", found)
	}
}

func (u user) visitConsole(cli, redis string) {
	cmd := exec.Command(cli, "console", "--store", "redis://"+redis, "--listen", "127.0.0.1:0")
	cmd.Dir, cmd.Env = u.home, u.env
	console, link := servers.Start(u.T, cmd, syscall.SIGINT), []string(nil)
	servers.Eventually(u.T, "the console prints its link", func() bool {
		link = regexp.MustCompile(`(http://127\.0\.0\.1:\d+/)\?signin=\S+\s`).FindStringSubmatch(console.Output())
		return link != nil
	})
	browser := &http.Client{Jar: rig.Must(cookiejar.New(nil))}
	get := func(url string) string {
		answer, err := browser.Get(url)
		u.check(err)
		defer answer.Body.Close()
		return string(rig.Must(io.ReadAll(answer.Body)))
	}
	get(strings.TrimSpace(link[0]))
	u.shows(get(link[1]+"letters"), "unsigned")
	u.shows(get(link[1]+"console.css"), "prefers-color-scheme")
}

func (u user) checkContents(repository string, archive []byte) {
	const maxBytes = 2 << 20
	u.Logf("the zip has %d bytes", len(archive))
	if len(archive) > maxBytes {
		u.Errorf("the zip is over %d bytes", maxBytes)
	}
	for _, file := range rig.Must(zip.NewReader(bytes.NewReader(archive), int64(len(archive)))).File {
		if regexp.MustCompile(`/(node_modules|__pycache__|e2e)/|\.(test|exe|key)$`).MatchString(file.Name) {
			u.Errorf("the zip has %s", file.Name)
		}
	}
	// A zip leaves symbolic links and submodules out without a word.
	for entry := range strings.Lines(u.run(repository, "git", "ls-files", "--stage")) {
		if !strings.HasPrefix(entry, "100") {
			u.Errorf("this is not a regular file: %s", entry)
		}
	}
}

func (u user) shows(text, want string) {
	u.Helper()
	if !strings.Contains(text, want) {
		u.Fatalf("got %s, want %s in it", text, want)
	}
}
