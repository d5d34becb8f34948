package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/memstore"
)

type employee struct {
	Email  string
	OnCall bool
}

// signedIn stands for the service's own look at the request's session.
func signedIn(r *http.Request) (employee, bool) {
	return employee{Email: "ann@example.com"}, r.Header.Get("Cookie") != ""
}

func Example() {
	store, mux := rig.Must(memstore.New()), http.NewServeMux()

	pages, err := console.New(store, func(r *http.Request) (console.User, bool) {
		who, ok := signedIn(r)
		user := console.User{Name: who.Email, Rights: console.View}
		if who.OnCall {
			user.Rights |= console.SeeContents | console.Operate
		}
		return user, ok
	}, console.WithHosts("admin.example.com"))
	if err != nil {
		panic(err)
	}
	defer pages.Close()
	mux.Handle("/ops/", pages)

	for _, try := range [][2]string{{"", "/ops/"}, {"session=1", "/ops/"}, {"session=1", "/ops/erase"}} {
		request, answer := httptest.NewRequest(http.MethodGet, "https://admin.example.com"+try[1], nil), httptest.NewRecorder()
		request.Header.Set("Cookie", try[0])
		mux.ServeHTTP(answer, request)
		fmt.Println(try[1], http.StatusText(answer.Code))
	}
	// Output:
	// /ops/ Unauthorized
	// /ops/ OK
	// /ops/erase Forbidden
}
