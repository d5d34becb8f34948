package console

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"html"
	"html/template"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/internal/textsafe"
	"github.com/millguard/millguard/verdict"
)

//go:embed assets pages
var files embed.FS

var functions = template.FuncMap{
	"link": link, "list": func(items ...any) []any { return items }, "clock": clock, "count": count, "body": body,
	"plural": plural,
	"ago":    present.Ago, "roughly": present.Roughly, "spent": present.Spent, "signer": present.Signer, "originator": present.Originator,
	"awaited": present.Awaited, "lowest": present.Lowest, "span": present.Span, "spans": present.Spans, "advice": present.ReplayAdvice,
	"traced": present.Traced, "fates": present.FatesOf, "state": present.WorkerState, "setting": present.Setting, "erasable": present.ErasableBy,
	"percent": func(part float64) string { return fmt.Sprintf("%d%%", int(100*part)) },
	"reasons": func() []verdict.Reason { return present.Reasons },
	"settled": func(p deadletter.DrainProgress) (n int) {
		for _, some := range p.Fates {
			n += some
		}
		return n
	},
}

// pages has each file of the folder pages, joined with the two that all share.
var pages = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("layout.html").Funcs(functions).ParseFS(files, "pages/shared/*.html"))
	all := map[string]*template.Template{}
	names, _ := fs.Glob(files, "pages/*.html") // The pattern is sound.
	for _, name := range names {
		all[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, name))
	}
	return all
})

// render escapes what is not printable in the whole page, so that no sender's text can reverse or hide another, or act on a
// terminal that it is pasted into.
func (v *visit) render(w http.ResponseWriter, name string, status int) {
	var page strings.Builder
	if err := pages()[name].Execute(&page, v); err != nil {
		http.Error(w, "The page cannot be made: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, textsafe.PrintableLines(page.String())) // The browser has gone.
}

// Typed returns a field for a form, in a way that render leaves as it was typed.
func (v *visit) Typed(name string) template.HTML {
	var escaped strings.Builder
	for _, r := range html.EscapeString(strings.ReplaceAll(v.form.Get(name), "\r\n", "\n")) {
		if unicode.IsPrint(r) {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "&#%d;", r)
		}
	}
	return template.HTML(escaped.String())
}

// Title and Section are the route's.
func (v *visit) Title() string   { return v.title }
func (v *visit) Section() string { return v.section }

// MayView, MaySee, MayOperate and MayAmend say what a page offers. The routes say what is allowed.
func (v *visit) MayView() bool    { return v.need(View) == nil }
func (v *visit) MaySee() bool     { return v.need(SeeContents) == nil }
func (v *visit) MayOperate() bool { return v.need(Operate) == nil }
func (v *visit) MayAmend() bool   { return v.need(Amend) == nil }

// link returns the URL of a page, with names and values for its query. An empty value is left out.
func link(page string, pairs ...any) string {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if name, value := fmt.Sprint(pairs[i]), fmt.Sprint(pairs[i+1]); value == "" {
			query.Del(name)
		} else {
			query.Set(name, value)
		}
	}
	return strings.TrimSuffix("./"+page+"?"+query.Encode(), "?")
}

// clock leaves out the date of a time that is today.
func clock(at time.Time) string {
	if at = at.UTC(); at.YearDay() == time.Now().UTC().YearDay() && time.Since(at).Abs() < 24*time.Hour {
		return at.Format("15:04:05 UTC")
	}
	return at.Format("2006-01-02 15:04 UTC")
}

// count puts commas into a number.
func count(n any) string {
	digits := fmt.Sprint(n)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func plural(n int, noun string) string {
	return count(n) + strings.TrimPrefix(present.Plural(n, noun), strconv.Itoa(n))
}

const maxShown = 256 << 10

// body returns a payload to be read: indented if it is JSON of a modest depth, and cut short if it is very long.
func body(payload []byte) string {
	if len(payload) > maxShown {
		return fmt.Sprintf("%s\n... and %s more bytes, which 'millguard dlq show --content' has", payload[:maxShown], count(len(payload)-maxShown))
	}
	var indented bytes.Buffer
	if bytes.Count(payload, []byte("{"))+bytes.Count(payload, []byte("[")) > 100 || json.Indent(&indented, payload, "", "  ") != nil {
		return string(payload)
	}
	return indented.String()
}
