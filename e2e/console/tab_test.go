// Package console_test does each of the console's jobs in Chromium, with the keyboard alone.
package console_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/chromedp/chromedp/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millguard/millguard/e2e/internal/clibuild"
	"github.com/millguard/millguard/e2e/internal/servers"
)

var screenshots = flag.String("screenshots", "", "save each page that a test sees in this `folder`, wide and light, and narrow and dark")

func TestMain(m *testing.M) { os.Exit(clibuild.OnPath(m)) }

// newBrowser starts one for a test and its subtests.
func newBrowser(t *testing.T) context.Context {
	allocator, disconnect := remote.NewAllocator(context.WithoutCancel(t.Context()), servers.Chromium(t))
	t.Cleanup(disconnect)
	browser, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(closeBrowser)
	require.NoError(t, chromedp.Do(browser))
	return browser
}

// tab checks each page that it comes to, and fails its test if a script fails, the policy is broken, or anything is fetched
// from outside the console.
type tab struct {
	*testing.T
	ctx   context.Context
	close func()
	base  string
	// status is that of the last page.
	status int
}

var shots struct {
	sync.Mutex
	taken int
}

func newTab(browser context.Context, t *testing.T, base string) *tab {
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	b := &tab{T: t, ctx: ctx, base: base, close: sync.OnceFunc(func() { closeTab(); cancel() })}
	b.do(chromedp.EmulateViewport(1280, 800))
	var mu sync.Mutex
	var faults []string
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch event := event.(type) {
		case *network.EventRequestWillBeSent:
			// The browser itself asks for that icon when a refusal is plain text.
			if url := event.Request.URL; strings.HasPrefix(event.DocumentURL, base) && !strings.HasPrefix(url, base) && !strings.HasSuffix(url, "/favicon.ico") {
				faults = append(faults, "fetched "+url)
			}
		case *runtime.EventExceptionThrown:
			faults = append(faults, event.ExceptionDetails.Text)
		case *log.EventEntryAdded:
			if strings.Contains(event.Entry.Text, "Content Security Policy") {
				faults = append(faults, event.Entry.Text)
			}
		}
	}))
	t.Cleanup(func() {
		b.close()
		mu.Lock()
		defer mu.Unlock()
		assert.Empty(t, faults)
	})
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, steps...))
}

// evaluate runs a script in which each %s is one of args, as JSON.
func evaluate[T any](b *tab, script string, args ...any) T {
	b.Helper()
	for i, arg := range args {
		encoded, err := json.Marshal(arg)
		require.NoError(b, err)
		args[i] = encoded
	}
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(script, args...), func(p *runtime.EvaluateParams) { p.AwaitPromise = new(true) }))
	require.NoError(b, err, script)
	return value
}

func (b *tab) load(step chromedp.Action[chromedp.Void]) *tab {
	b.Helper()
	response, err := chromedp.RunResponse(b.ctx, step)
	require.NoError(b, err)
	b.status = int(response.Status)
	b.inspect()
	return b
}

func (b *tab) open(page string) *tab {
	b.Helper()
	return b.load(chromedp.Navigate(b.base + page))
}

// focus goes to the first control whose label starts so, within the first row that has the text row.
func (b *tab) focus(controls, row, label string) {
	b.Helper()
	found := evaluate[bool](b, `(() => {
		const scope = %s ? [...document.querySelectorAll("tr, li")].find(e => e.textContent.includes(%[1]s)) : document;
		const named = e => (e.labels?.[0]?.textContent ?? e.ariaLabel ?? e.textContent).trim().startsWith(%s);
		const control = [...scope.querySelectorAll(%s)].find(e => named(e) && e.checkVisibility());
		control?.focus();
		control?.select?.();
		return document.activeElement === control && control.tabIndex >= 0;
	})()`, row, label, controls)
	require.True(b, found, "the keyboard cannot reach %q in:\n%s", label, b.text())
}

// press follows a link of the page's content, or presses a button.
func (b *tab) press(label string) *tab {
	b.Helper()
	return b.pressIn("", label)
}

func (b *tab) pressIn(row, label string) *tab {
	b.Helper()
	b.focus("main a, main button", row, label)
	return b.load(chromedp.KeyEvent(kb.Enter))
}

// fill types in place of what a field has.
func (b *tab) fill(label, text string) *tab {
	b.Helper()
	b.focus("input, textarea, select", "", label)
	if regexp.MustCompile(`^[ -~]{1,40}$`).MatchString(text) {
		b.do(chromedp.KeyEvent(text))
	} else { // No keyboard has it, so it is pasted.
		evaluate[bool](b, `document.execCommand("insertText", false, %s)`, text)
	}
	return b
}

func (b *tab) tick(label string) *tab {
	b.Helper()
	b.focus("input, summary", "", label)
	b.do(chromedp.KeyEvent(" "))
	return b
}

func (b *tab) text() string {
	b.Helper()
	return strings.Join(strings.Fields(evaluate[string](b, `document.body.innerText`)), " ")
}

func (b *tab) value(name string) string {
	b.Helper()
	return evaluate[string](b, `[...document.querySelectorAll("main [name]")].find(e => e.name === %s)?.value ?? "no such field"`, name)
}

func (b *tab) shows(status int, texts ...string) *tab {
	b.Helper()
	for _, text := range texts {
		require.Contains(b, b.text(), text)
	}
	require.Equal(b, status, b.status, b.text())
	return b
}

// comesToShow waits, with no reload, for a live page.
func (b *tab) comesToShow(text string) *tab {
	b.Helper()
	servers.Eventually(b, "the page shows "+text, func() bool { return strings.Contains(b.text(), text) })
	b.inspect()
	return b
}

func (b *tab) inspect() {
	b.Helper()
	if evaluate[string](b, `document.contentType`) != "text/html" {
		return
	}
	where := evaluate[string](b, `location.href`)
	assert.Empty(b, evaluate[[]string](b, `[...document.querySelectorAll("body *")].filter(e =>
		e.matches("script, style, iframe, b, img:not(.brand img), a[href]:not([href^='./'], [href^='#'])") || e.getAttributeNames().some(n => /^(on|style)/.test(n)) ||
		(e.matches("input:not([type=hidden]), select, textarea") && !e.labels.length && !e.ariaLabel)).map(e => e.outerHTML)`), where)
	all := evaluate[string](b, `document.title + document.body.textContent.replaceAll(document.querySelector("textarea")?.textContent, "")`)
	assert.Equal(b, -1, strings.IndexFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), where)
	assert.Equal(b, 1, evaluate[int](b, `document.querySelectorAll("h1").length`), where)
	backgrounds := map[string]bool{}
	for _, look := range []struct {
		scheme string
		width  int64
	}{{"dark", 375}, {"light", 1280}} {
		b.do(chromedp.EmulateViewport(look.width, 600))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		})
		require.NoError(b, err)
		assert.False(b, evaluate[bool](b, `document.documentElement.scrollWidth > innerWidth`), "%s is wider than %d", where, look.width)
		backgrounds[evaluate[string](b, `getComputedStyle(document.body).backgroundColor`)] = true
		b.shoot(look.scheme)
	}
	assert.Len(b, backgrounds, 2, "light and dark")
}

func (b *tab) shoot(scheme string) {
	if *screenshots == "" {
		return
	}
	image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	require.NoError(b, err)
	shots.Lock()
	defer shots.Unlock()
	page := evaluate[string](b, `location.pathname.split("/").pop() || "overview"`)
	require.NoError(b, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%03d-%s-%s.png", shots.taken/2, page, scheme)), image, 0o644))
	shots.taken++
}
