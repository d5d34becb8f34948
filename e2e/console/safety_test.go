package console_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/verdict"
)

func TestSafety(t *testing.T) {
	run(t, map[string]job{"rights": rights, "other sites": otherSites, "text stays text": textStaysText, "troubles": troubles})
}

const view, see, operate = console.View, console.View | console.SeeContents, console.View | console.Operate

// needs has the rights that it takes to get each page, and to post to it. 0 is for a page that takes no post.
var needs = map[string][2]console.Rights{
	"overview": {view}, "guard": {view}, "trace": {view}, "drains": {view}, "progress": {view}, "gaps": {view}, "blocks": {view},
	"history": {view}, "datamap": {view}, "letters": {view, see}, "letter": {view, see}, "drain": {view, operate},
	"pause": {operate, operate}, "resume": {operate, operate}, "discard": {operate, operate}, "stop": {operate, operate}, "skip": {operate, operate},
	"block": {operate, operate}, "unblock": {operate, operate}, "erase": {operate, operate}, "amend": {view | console.Amend, view | console.Amend},
}

func rights(_ context.Context, s *shop, b *tab) {
	for _, file := range rig.Must(filepath.Glob("../../console/pages/*.html")) {
		if page := strings.TrimSuffix(filepath.Base(file), ".html"); page != "refused" {
			require.Contains(b, needs, page)
		}
	}
	s.serve()
	s.send(verdict.Held, s.numbered("second", 2))
	id := s.send(verdict.Rejected, s.failing("a", rig.Subject, `{"amount":"secret"}`, "secret"))
	query := url.Values{"guard": {rig.Name}, "id": {id}, "key": {rig.Must(s.client.Gaps(b.ctx, ""))[0].Key}, "next": {"1"}, "issuer": {rig.Issuer}}.Encode()
	// This would be a whole answer to any question.
	const answer = "why=no+right&count=1&seen=9000000000000000+0+0&rate=10&subject=user:7&payload={}&may-have-run=on&step="
	request := func(method, page, body string) (status int) {
		got := evaluate[[2]any](b, `fetch(%s, {method: %s, body: %s ? new URLSearchParams(%[3]s) : null}).then(async r => [r.status, await r.text()])`,
			"./"+strings.TrimPrefix(page, "overview")+"?"+query, method, body)
		assert.NotContains(b, got[1], "secret")
		return int(got[0].(float64))
	}
	b.open("")
	for has := range all + 1 {
		s.signIn("eve", has)
		for page, need := range needs {
			assert.Equal(b, has&need[0] != need[0], request("GET", page, "") == http.StatusForbidden, "GET %s with the rights %04b", page, has)
			if need[1] == 0 {
				assert.Equal(b, http.StatusMethodNotAllowed, request("POST", page, answer), page)
			} else if has&need[1] != need[1] {
				assert.Equal(b, http.StatusForbidden, request("POST", page, answer+map[string]string{"erase": "erase", "amend": "run"}[page]), "POST %s with %04b", page, has)
			}
		}
	}
	s.signIn("eve", all&^console.SeeContents)
	for page, step := range map[string][]string{"amend": {"load"}, "erase": {"count&text=secret", "erase&text=secret"}} {
		for _, step := range step {
			status := evaluate[int](b, `fetch(%s, {method: "POST", body: new URLSearchParams(%s)}).then(r => r.status)`, "./"+page+"?"+query, answer+step)
			assert.Equal(b, http.StatusForbidden, status, step)
		}
	}
	s.signIn("", all)
	for page := range needs {
		assert.Equal(b, "401 401", fmt.Sprint(request("GET", page, ""), request("POST", page, answer)), page)
	}
	b.open("").shows(http.StatusUnauthorized, "You are not signed in")
	assert.Equal(b, "1 map[] ", fmt.Sprint(s.letters(), " ", s.runs(), " ", s.history()), "something was changed or seen")

	s.signIn("eve", view)
	b.open("discard").shows(http.StatusForbidden, "You do not have the right to operate guards")
	assert.NotRegexp(b, "Discard|Amend|Block…|Show contents|Erase", b.open("letter?id="+id).shows(ok, "You do not have the right to see contents").text())
}

func otherSites(browser context.Context, s *shop, b *tab) {
	s.serve()
	s.send(verdict.Rejected, s.backlog(1)...)
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><main><a href="%sletters">a link</a>
			<form method="post" action="%[1]sdiscard"><input name="why" value="x"><input name="count" value="1"><input name="seen" value="9000000000000000 0 0"><button>go</button></form>`, s.url)
	}))
	defer other.Close()
	for _, site := range []string{other.URL, strings.Replace(other.URL, "127.0.0.1", "localhost", 1)} {
		b.do(chromedp.Navigate(site))
		b.press("go").shows(http.StatusForbidden, "no request from another site")
		b.do(chromedp.Navigate(site))
		b.press("a link").shows(ok, "Letters 1")
	}
	assert.Equal(b, 1, s.letters())

	get := func(header ...string) (int, http.Header) {
		request := rig.Must(http.NewRequestWithContext(b.ctx, http.MethodGet, s.url+"letters", nil))
		for i := 0; i < len(header); i += 2 {
			request.Header.Set(header[i], header[i+1])
		}
		request.Host = request.Header.Get("Host")
		response, err := http.DefaultClient.Do(request)
		require.NoError(b, err)
		defer response.Body.Close()
		rig.Must(io.Copy(io.Discard, response.Body))
		return response.StatusCode, response.Header
	}
	for want, headers := range map[int][][]string{
		http.StatusMisdirectedRequest: {{"Host", "shop.example"}, {"Host", "localhost.shop.example:80"}, {"Host", "127.0.0.1.shop.example"}},
		http.StatusForbidden:          {{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"}, {"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "empty"}},
		ok:                            {{"Host", "LOCALHOST:1"}, {"Host", "[::1]:1"}},
	} {
		for _, header := range headers {
			status, answer := get(header...)
			assert.Equal(b, want, status, header)
			assert.Equal(b, "no-store", answer.Get("Cache-Control"))
		}
	}

	// This tab is not watched, since it breaks the policy on purpose.
	ctx, closeTab := chromedp.NewContext(browser)
	defer closeTab()
	plain := &tab{T: b.T, ctx: ctx, base: s.url}
	assert.False(b, evaluate[bool](plain.open(""), `document.body.appendChild(document.createElement("script")).text = "window.ran = true"; !!window.ran`))
}

const (
	markup  = `</textarea></pre>"'><img src=x onerror=alert(1)><script>alert(1)</script><b>`
	hostile = markup + "\x1b[2J\u202e&amp;"
	shown   = markup + `\x1b[2J\u202e&amp;`
)

// Each page that a tab comes to is inspected for what such a text would add to it.
func textStaysText(_ context.Context, s *shop, b *tab) {
	s.signIn(hostile, all)
	s.serve()
	forged := message.NewMessage("javascript:alert(1)", []byte(hostile+"\xff"))
	forged.Metadata[hostile] = hostile
	b.open("letter?id="+s.send(verdict.Rejected, forged)).fill("Why?", hostile).press("Show contents").shows(ok, shown+`\xff`).press("Trace")
	id := s.send(verdict.Rejected, s.failing(hostile, hostile, fmt.Sprintf(`{"note":%q}`, markup), hostile))
	s.send(verdict.Held, s.numbered(hostile+"2", 2))

	b.open("letters").shows(ok, shown+" via checkout").fill("Why?", hostile).press("Show error texts").shows(ok, "refused the message "+shown)
	b.press(markup).shows(ok, "Letter of "+shown, ": "+shown).press("Trace").shows(ok, "is a dead letter")
	assert.Equal(b, hostile, b.value("id"))
	b.open("gaps").press("Skip").shows(ok, "The key of "+shown)
	b.open("amend?id="+id).fill("Why?", hostile).fill("The corrected", hostile).tick("Run it although").press("Review").shows(ok, "Why: "+shown)
	b.press("Sign and run it").shows(http.StatusConflict, "malformed")
	assert.Equal(b, hostile+hostile, b.value("payload")+b.value("why"))
	b.open("drain?id="+id).fill("Why?", hostile).press("Release").comesToShow("1 rejected").shows(ok, "Why "+shown).open("drains").shows(ok, shown)
	b.open("pause?guard="+rig.Name).fill("Why?", hostile).press("Pause the guard").shows(ok, "paused by "+shown+": "+shown).press("Resume")
	b.open("block").fill("Issuer", hostile).press("See what").fill("Why?", hostile).press("Block it").shows(ok, "the issuer "+shown).press("Unblock").shows(ok, shown)
	b.open("").shows(ok, "has blocked the issuer "+shown).open("history").shows(ok, shown+" "+id+" "+shown)
	b.open("erase").fill("An originator", hostile).fill("Why?", "x").press("Count them").shows(ok, "subject: "+shown).press("Erase 1").shows(ok, "Erased 1")
	for _, page := range []string{"letters?guard=", "letters?since=", "discard?issuer=", "letter?id=", "guard?guard=", "history?id=", "?done=", "letters?done=discarded&n="} {
		b.open(page + url.QueryEscape(hostile))
	}
}

func troubles(_ context.Context, s *shop, b *tab) {
	s.serve()
	id := s.send(verdict.Rejected, s.Sign(rig.Draft("order-7", `{"amount":0}`)))
	s.send(verdict.Rejected, s.backlog(2)...)
	const down = "The store does not answer"
	for page, fields := range map[string][]string{
		"discard?reason=stale": {"Discard 2"}, "drain?reason=schema": {"Release 1"}, "pause?guard=" + rig.Name: {"Pause the"}, "block?issuer=other": {"Block it"},
		"letter?id=" + id: {"Show contents"}, "letters": {"Show error"}, "amend?id=" + id: {"Review", "The corrected", "payload"}, "erase": {"Count them", "An originator", "subject"},
	} {
		if b.open(page).fill("Why?", "typed with care"); len(fields) > 1 {
			b.fill(fields[1], "{}")
		}
		mend := s.proxy.Cut()
		b.press(fields[0]).shows(http.StatusServiceUnavailable, down)
		if assert.Equal(b, "typed with care", b.value("why"), page); len(fields) > 1 {
			assert.Equal(b, "{}", b.value(fields[2]), page)
		}
		mend()
		b.awaitStore()
		if strings.HasPrefix(page, "discard") {
			b.press("Discard 2").shows(ok, "Discarded: 2.")
		}
	}
	b.open("")
	mend := s.proxy.Cut()
	b.comesToShow(down)
	mend()
	b.comesToShow("Some things need a look")

	b.open("amend?id="+id).fill("Why?", "typed with care").fill("The corrected", rig.Order).press("Review")
	rig.Must(s.client.Discard(b.ctx, deadletter.Filter{}, "someone else"))
	b.press("Sign and run it").shows(http.StatusNotFound, "There is no such letter")
	assert.Equal(b, rig.Order+" typed with care", b.value("payload")+" "+b.value("why"))
	b.open("letter?id="+id).shows(http.StatusNotFound, "There is no such letter").press("See its history").shows(ok, "someone else")
}

func (b *tab) awaitStore() {
	servers.Eventually(b, "the console reaches the store", func() bool { return evaluate[bool](b, `fetch("./blocks").then(r => r.ok)`) })
}
