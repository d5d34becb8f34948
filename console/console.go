// Package console is a web console for whoever is on call: it shows what is wrong with a store's guards, traces a message,
// and drains, amends, discards and erases dead letters. Whatever it does, a [deadletter.Client] does.
//
// A service mounts the [Handler] under any path that ends in a slash, with or without [http.StripPrefix]. Its pages fetch
// nothing from elsewhere. Nobody gets in but whom the service's own function names.
package console

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/deadletter"
)

// Rights are what a user may do. Join them with |.
type Rights uint8

// The rights. Each of the others also needs View.
const (
	// View shows counts, workers, message IDs, originators, reasons and the history.
	View Rights = 1 << iota
	// SeeContents shows payloads, tokens and error texts, and allows a search by text. Each use goes into the history.
	SeeContents
	// Operate allows every change but an amendment: drain, discard, skip, pause, resume, block and erase.
	Operate
	// Amend allows a letter to be replayed with another payload. It needs the user's Signer.
	Amend
)

// User is whoever sent a request.
type User struct {
	// Name goes into the history, and is required.
	Name   string
	Rights Rights
	// Signer signs the user's amendments, with a name and a key that the guard's WithAmender trusts. It may be nil.
	Signer *authz.Signer
}

// Handler serves the console. It is safe for concurrent use, and several replicas of a service may each have one.
type Handler struct {
	settings
	store    deadletter.Store
	identify func(*http.Request) (User, bool)
	origins  *http.CrossOriginProtection

	// life ends with Close, and jobs are the drains and amendments that it then waits for. mu keeps one from starting after that.
	mu   sync.Mutex
	life context.Context
	end  context.CancelFunc
	jobs sync.WaitGroup
	// starting is held until a drain shows in the store.
	starting sync.Mutex
}

type settings struct {
	hosts []string
	keys  []deadletter.Option
}

// Option configures a Handler.
type Option func(*settings) error

// WithHosts names the hosts, without their ports, under which browsers reach the console. A request for any other is
// refused, so that a page elsewhere cannot reach it by pointing a name of its own at its address. Without this option only
// localhost and loopback addresses are allowed.
func WithHosts(names ...string) Option {
	return func(s *settings) error {
		if len(names) == 0 {
			return errors.New("WithHosts: there is no name")
		}
		for _, name := range names {
			if _, err := netip.ParseAddr(name); err != nil && (name == "" || strings.ContainsAny(name, ":/*@ ")) {
				return fmt.Errorf("WithHosts: %q is not a host's name or address, with no scheme, port or wildcard", name)
			}
			s.hosts = append(s.hosts, hostOf(name))
		}
		return nil
	}
}

// WithKeys lets the console read and amend the letters of guards that encrypt them.
func WithKeys(keys *deadletter.Keys) Option {
	return func(s *settings) error {
		s.keys = []deadletter.Option{deadletter.WithKeys(keys)}
		return nil
	}
}

// New returns the console of a store. identify is called for each request, and returns false for one whose sender is not
// signed in. It must check a credential: the console has no sessions of its own.
func New(store deadletter.Store, identify func(*http.Request) (User, bool), opts ...Option) (*Handler, error) {
	h := &Handler{store: store, identify: identify, origins: http.NewCrossOriginProtection()}
	var err error
	if identify == nil {
		err = errors.New("the function that names the user is nil, and nobody gets in without one")
	}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("console: an option is nil")
		}
		err = errors.Join(err, opt(&h.settings))
	}
	if _, errClient := deadletter.NewClient(store, h.keys...); err != nil || errClient != nil {
		return nil, fmt.Errorf("console: %w", errors.Join(err, errClient))
	}
	h.life, h.end = context.WithCancel(context.Background())
	return h, nil
}

// Close interrupts the drains and amendments that were started here, and waits until they have withdrawn what no consumer
// has taken. Call it before the store is closed. It always returns nil.
func (h *Handler) Close() error {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.jobs.Wait()
	return nil
}

// detach runs a job that outlives its request.
func (h *Handler) detach(job func(context.Context)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.life.Err() != nil {
		return failure{http.StatusServiceUnavailable, "This console is shutting down, so nothing was started."}
	}
	h.jobs.Go(func() { job(h.life) })
	return nil
}

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// ServeHTTP goes by the last part of the path alone, and every link is relative, so the console need not know its prefix.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "Cache-Control": "no-store", "Referrer-Policy": "same-origin", "X-Content-Type-Options": "nosniff",
		"X-Frame-Options": "DENY", "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	_, name := path.Split(r.URL.Path)
	site := r.Header.Get("Sec-Fetch-Site")
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	switch {
	case !h.serves(hostOf(r.Host)):
		http.Error(w, "The console is not served under this host name. Name it with console.WithHosts, or --host.", http.StatusMisdirectedRequest)
	case h.origins.Check(r) != nil || ((site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"):
		http.Error(w, "The console takes no request from another site, but for a link that is followed.", http.StatusForbidden)
	case r.URL.Path == "" && !strings.HasSuffix(asked, "/"): // A prefix was stripped, and relative links need the slash after it.
		redirect(w, "./"+path.Base(asked)+"/")
	case slices.Contains([]string{"console.css", "console.js", "icon.svg"}, name):
		w.Header().Set("Cache-Control", "private, max-age=300")
		http.ServeFileFS(w, r, files, "assets/"+name)
	default:
		h.visit(w, r, name)
	}
}

func (h *Handler) serves(host string) bool {
	if h.hosts != nil {
		return slices.Contains(h.hosts, host)
	}
	address, _ := netip.ParseAddr(host) // A name is no loopback address.
	return host == "localhost" || address.IsLoopback()
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.ToLower(strings.Trim(address, "[]."))
}

// redirect is not http.Redirect, which would resolve the link against a path whose prefix may have been stripped.
func redirect(w http.ResponseWriter, link string) {
	w.Header().Set("Location", link)
	w.WriteHeader(http.StatusSeeOther)
}
