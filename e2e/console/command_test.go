package console_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

var printedLink = regexp.MustCompile(`(https?://\S+/)(\S*)\n`)

// linkOf waits for the nth link that a process prints, and returns its base and the rest.
func linkOf(t *testing.T, process *servers.Process, n int) (base, rest string) {
	servers.Eventually(t, "a link is printed", func() bool { return len(printedLink.FindAllString(process.Output(), -1)) > n })
	match := printedLink.FindAllStringSubmatch(process.Output(), -1)[n]
	return match[1], match[2]
}

func (s *shop) command(flags ...string) *exec.Cmd {
	return exec.Command("millguard", append([]string{"console", "--store", "redis://" + s.redis.Addr, "--listen", "127.0.0.1:0"}, flags...)...)
}

func TestTheCommandLetsInWhoeverUsesItsLinkFirst(t *testing.T) {
	t.Parallel()
	s, key := newShop(t), filepath.Join(t.TempDir(), "ann.key")
	require.NoError(t, os.WriteFile(key, rig.Must(s.ann.InsecureExport()), 0o600))
	s.serve()
	id := s.send(verdict.Rejected, s.Sign(rig.Draft("order-7", `{"amount":0}`)))
	s.send(verdict.Rejected, s.backlog(50)...)
	cmd := s.command("--actor", "ann", "--amender", "ann", "--signing-key", key)
	process := servers.Start(t, cmd, syscall.SIGKILL)
	base, link := linkOf(t, process, 0)

	b := newTab(newBrowser(t), t, base)
	b.open("").shows(http.StatusUnauthorized, "open the link that it printed").open("?signin=").shows(http.StatusUnauthorized)
	b.open(link).shows(ok, "51 dead letters")
	assert.Equal(t, base+" ", evaluate[string](b, `location.href + " " + document.cookie`))
	again, err := http.Get(base + link)
	require.NoError(t, err)
	defer again.Body.Close()
	assert.Equal(t, http.StatusUnauthorized, again.StatusCode)
	_, next := linkOf(t, process, 1)
	assert.NotEqual(t, link, next)

	b.open("amend?id="+id).fill("Why?", "a slip").fill("The corrected", rig.Order).press("Review").press("Sign and run it").shows(ok, "The amendment is done")
	b.open("drain").fill("Letters a second", "0.01").fill("Why?", "slowly").press("Release 50")
	process.Stop(syscall.SIGINT)
	drain := rig.Must(s.client.Drains(t.Context()))[0]
	assert.True(t, cmd.ProcessState.Success() && drain.Over && drain.Stopped != "", "%+v", drain)
	b.comesToShow("this page is out of date")
}

func TestTheCommandNeedsTLSOffLoopback(t *testing.T) {
	t.Parallel()
	s, dir := newShop(t), t.TempDir()
	sample := httptest.NewTLSServer(nil) // Its certificate is for 127.0.0.1.
	defer sample.Close()
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	require.NoError(t, os.WriteFile(cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sample.Certificate().Raw}), 0o600))
	private := rig.Must(x509.MarshalPKCS8PrivateKey(sample.TLS.Certificates[0].PrivateKey))
	require.NoError(t, os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	withTLS := " --tls-cert " + cert + " --tls-key " + key
	for flags, want := range map[string]string{
		"--listen 0.0.0.0:0": "needs --tls-cert", "--listen :0": "needs --tls-cert", "--listen [::]:0" + withTLS: "say with --host", "--listen 8477": "not an address",
		"--rights view,root": "is none of", "--host https://ops.example": "with no scheme", "--amender ann": "signing-key", "--tls-cert " + cert + " --tls-key " + cert: "--tls-key:",
	} {
		cmd := s.command(strings.Fields(flags)...)
		output, _ := cmd.CombinedOutput()
		assert.Contains(t, string(output), want, flags)
		assert.Equal(t, 2, cmd.ProcessState.ExitCode(), flags)
	}

	base, link := linkOf(t, servers.Start(t, s.command(strings.Fields("--rights view --host 127.0.0.1"+withTLS)...), syscall.SIGINT), 0)
	trusted := x509.NewCertPool()
	trusted.AddCert(sample.Certificate())
	client := &http.Client{Jar: rig.Must(cookiejar.New(nil)), Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}}
	defer client.CloseIdleConnections()
	status := func(page, host string) int {
		request := rig.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, base+page, nil))
		request.Host = host
		response, err := client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	assert.Equal(t, []int{401, 200, 403, 421}, []int{status("", ""), status(link, ""), status("erase", ""), status("", "localhost")})
	assert.True(t, strings.HasPrefix(base, "https://"))
}

func TestTheExampleNeedsOnlyGo(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "shop")
	output, err := exec.Command("go", "build", "-o", program, "../../examples/console").CombinedOutput()
	require.NoError(t, err, "%s", output)
	base, _ := linkOf(t, servers.Start(t, exec.Command(program, "-port", "0"), syscall.SIGINT), 0)
	b := newTab(newBrowser(t), t, base)
	b.open("").comesToShow(" done").shows(ok, "charge-card has", "ship-order", "send-receipt")
	servers.Eventually(t, "order-7 is a letter", func() bool { return strings.Contains(b.open("trace?id=order-7").text(), "is a dead letter") })
	b.press("order-7").press("Amend").fill("Why?", "the tour").fill("The corrected", `{"cents":2500,"email":"customer-7@example.com"}`)
	b.press("Review").press("Sign and run it").shows(ok, "The amendment is done")
	b.open("gaps").shows(ok, "parcel-14", "missing")
}
