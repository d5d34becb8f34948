package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millguard/millguard/deadletter"
)

// maxForm bounds a request's body, which may have a payload of 1 MiB with every byte escaped.
const maxForm = 4 << 20

// visit is one request, and what its page is given.
type visit struct {
	route
	h      *Handler
	ctx    context.Context
	client *deadletter.Client
	// form has the query and what was typed. A page that asks before a change adds what the answer is to be about.
	form url.Values
	// next is where to go after a change, and reveal says that the user has asked to see contents.
	next   string
	reveal bool

	User            User
	Notice, Problem string
	// Guards are the store's, for a page that offers a choice of them.
	Guards []string
	// Data is the page's own. It is nil if that could not be read.
	Data any
}

// failure is an error in words for the user.
type failure struct {
	status int
	text   string
}

func (f failure) Error() string { return f.text }

var (
	errUnanswered = invalid("Nothing was changed, since the question below has not been answered.")
	errChanged    = failure{http.StatusConflict, "Things have changed since you were asked, so nothing was done. This is how they stand now."}
)

func invalid(format string, args ...any) error {
	return failure{http.StatusUnprocessableEntity, fmt.Sprintf(format, args...)}
}

func (h *Handler) visit(w http.ResponseWriter, r *http.Request, name string) {
	v := &visit{route: routes[name], h: h, ctx: r.Context(), form: url.Values{}}
	if err := v.admit(w, r); err != nil {
		v.title, v.section = http.StatusText(v.explain(err)), "none"
		v.render(w, "refused", v.explain(err))
		return
	}
	var err error
	if r.Method == http.MethodPost {
		err = v.act(v)
	} else {
		v.form.Del("count")
		n, _ := strconv.Atoi(v.form.Get("n")) // Anything else is none.
		v.Notice = strings.Replace(notices[v.form.Get("done")], "%d", strconv.Itoa(n), 1)
	}
	if err == nil && v.next != "" {
		redirect(w, v.next)
		return
	}
	status := v.explain(err)
	if status != http.StatusServiceUnavailable {
		if failed := v.show(v); err == nil {
			status = v.explain(failed)
		}
	}
	v.render(w, cmp.Or(name, "overview"), status)
}

// admit finds out who asks, and refuses what they may not do.
func (v *visit) admit(w http.ResponseWriter, r *http.Request) (err error) {
	user, known := v.h.identify(r)
	if !known || strings.TrimSpace(user.Name) == "" {
		return failure{http.StatusUnauthorized, "You are not signed in. Sign in to the service that hosts this console or, " +
			"for the millguard command, open the link that it printed."}
	}
	v.User = user
	needed := View | v.toShow
	switch {
	case v.show == nil:
		return failure{http.StatusNotFound, "The console has no such page."}
	case r.Method == http.MethodPost && v.act != nil:
		needed |= v.toAct
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		return failure{http.StatusMethodNotAllowed, "The page does not take that kind of request."}
	}
	if err := v.need(needed); err != nil {
		return err
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	if err := r.ParseForm(); errors.As(err, new(*http.MaxBytesError)) {
		return failure{http.StatusRequestEntityTooLarge, "The form has over 4 MiB, and nothing was changed. Go back; the millguard command takes more."}
	} else if err != nil {
		return failure{http.StatusBadRequest, "The link or the form is damaged, and nothing was changed."}
	}
	v.form = r.Form
	v.client, err = deadletter.NewClient(v.h.store, append([]deadletter.Option{deadletter.WithActor(user.Name)}, v.h.keys...)...)
	return err
}

func (v *visit) need(rights Rights) error {
	for i, words := range []string{"view this console", "see contents", "operate guards", "amend letters"} {
		if right := View << i; rights&right != 0 && v.User.Rights&right == 0 {
			return failure{http.StatusForbidden, "You do not have the right to " + words + "."}
		}
	}
	return nil
}

// explain sets the page's problem, and returns its status.
func (v *visit) explain(err error) int {
	if err == nil {
		return http.StatusOK
	}
	if own, is := errors.AsType[failure](err); is {
		v.Problem = own.text
		return own.status
	}
	text := strings.TrimPrefix(strings.TrimPrefix(err.Error(), "deadletter: "), "not found: ")
	v.Problem = strings.ToUpper(text[:1]) + text[1:] + "."
	switch {
	case errors.Is(err, deadletter.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, deadletter.ErrNoKey):
		v.Problem += " Give the console the keys with console.WithKeys, or --keys."
	case errors.Is(err, deadletter.ErrNotAmendable), errors.Is(err, deadletter.ErrMayHaveRun), errors.Is(err, deadletter.ErrNoGap):
		return http.StatusConflict
	case !v.storeAnswers():
		v.Problem = "The store does not answer (" + text + "). What you typed is still here. If you asked for a change, " +
			"the history will tell how far it got."
		return http.StatusServiceUnavailable
	}
	return http.StatusUnprocessableEntity
}

func (v *visit) storeAnswers() bool {
	ctx, cancel := context.WithTimeout(v.ctx, 2*time.Second)
	defer cancel()
	_, err := v.client.Blocks(ctx)
	return err == nil
}

// Get returns a field without the space around it.
func (v *visit) Get(name string) string { return strings.TrimSpace(v.form.Get(name)) }

func (v *visit) why() (string, error) {
	if v.Get("why") == "" {
		return "", invalid("Say why. It goes into the history.")
	}
	return v.Get("why"), nil
}

// ask has the page ask about a change that touches so many messages.
func (v *visit) ask(count int) { v.form.Set("count", strconv.Itoa(count)) }

// Count returns what ask was given.
func (v *visit) Count() int {
	count, _ := strconv.Atoi(v.Get("count")) // answer refuses anything else.
	return count
}

// answer returns the count that the user was asked about, and their reason.
func (v *visit) answer() (count int, why string, err error) {
	if count, err = strconv.Atoi(v.Get("count")); err != nil || count < 0 {
		return 0, "", errUnanswered
	}
	why, err = v.why()
	return count, why, err
}

func listGuards(v *visit) error {
	all, err := v.client.Status(v.ctx, "")
	for _, s := range all {
		v.Guards = append(v.Guards, s.Guard)
	}
	return err
}
