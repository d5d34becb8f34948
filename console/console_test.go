package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/memstore"
)

func viewer(*http.Request) (console.User, bool) {
	return console.User{Name: "ann", Rights: console.View}, true
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	store := rig.Must(memstore.New())
	with := func(opt console.Option) error {
		_, err := console.New(store, viewer, opt)
		return err
	}
	_, noUser := console.New(store, nil)
	_, noStore := console.New(nil, viewer)
	for want, err := range map[string]error{
		"nobody gets in": noUser, "store": noStore, "option is nil": with(nil), "no name": with(console.WithHosts()), "eys": with(console.WithKeys(nil)),
		`"a.example:443"`: with(console.WithHosts("a.example:443")), `"*.example"`: with(console.WithHosts("*.example")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestWhereItAnswers(t *testing.T) {
	store := rig.Must(memstore.New())
	local, named := rig.Must(console.New(store, viewer)), rig.Must(console.New(store, viewer, console.WithHosts("Ops.example", "2001:db8::1")))
	for _, c := range []struct {
		handler   http.Handler
		url, want string
	}{
		{local, "http://localhost:1/a/b/", "200 "},
		{local, "http://[::1]:1/", "200 "},
		{local, "http://localhost.example/", "421 "},
		{named, "https://OPS.example.:8443/", "200 "},
		{named, "https://[2001:db8::1]/", "200 "},
		{named, "http://localhost/", "421 "},
		{http.StripPrefix("/a/ops", local), "http://localhost/a/ops?x=1", "303 ./ops/"},
		{http.StripPrefix("/a/ops", local), "http://localhost/a/ops/letters", "200 "},
		{http.StripPrefix("/a/ops/", local), "http://localhost/a/ops/letters", "200 "},
		{http.StripPrefix("/a/ops/", local), "http://localhost/a/ops/", "200 "},
	} {
		answer := httptest.NewRecorder()
		c.handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, c.url, nil))
		rig.Equal(t, c.url, fmt.Sprint(answer.Code, " ", answer.Header().Get("Location")), c.want)
	}
}
