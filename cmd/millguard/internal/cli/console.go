package cli

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/millguard/millguard/console"
	"github.com/millguard/millguard/internal/letter"
)

type consoleFlags struct {
	listen, cert, key string
	hosts, rights     []string
}

var rightNames = map[string]console.Rights{"view": console.View, "contents": console.SeeContents, "operate": console.Operate, "amend": console.Amend}

func newConsole() *cobra.Command {
	var f consoleFlags
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the web console, and print a link that signs you in",
		Long: "Each link works once, and another is printed when it has been used. An address that is not loopback needs TLS.\n" +
			"A drain that was started here is interrupted when the command ends.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	defineStoreFlag(cmd)
	defineKeys(cmd)
	defineActor(cmd)
	defineAmender(cmd)
	cmd.Flags().StringVar(&f.listen, "listen", "127.0.0.1:8477", "the `ADDRESS` to listen on; port 0 is any that is free")
	cmd.Flags().StringVar(&f.cert, "tls-cert", "", "`FILE` with the server's certificate")
	cmd.Flags().StringVar(&f.key, "tls-key", "", "`FILE` with that certificate's private key")
	cmd.Flags().StringSliceVar(&f.hosts, "host", nil, "a `NAME` under which browsers reach it (default: that of --listen, or any of loopback)")
	cmd.Flags().StringSliceVar(&f.rights, "rights", []string{"view", "contents", "operate", "amend"}, "the `RIGHTS` of whoever signs in")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (f *consoleFlags) run(cmd *cobra.Command) error {
	if err := refuseEmptyFlags(cmd); err != nil {
		return err
	}
	who, errUser := f.user(cmd)
	keys, errKeys := letterKeys(cmd)
	secure, err := f.checkAddress()
	if err = errors.Join(errUser, errKeys, err); err != nil {
		return err
	}
	var opts []console.Option
	if keys != nil {
		opts = append(opts, console.WithKeys(keys))
	}
	if len(f.hosts) > 0 {
		opts = append(opts, console.WithHosts(f.hosts...))
	}
	store, closeStore, err := openStore(cmd)
	if err != nil {
		return err
	}
	defer closeStore()
	door := &door{session: rand.Text(), secure: secure != nil}
	pages, err := console.New(store, func(r *http.Request) (console.User, bool) { return who, door.admits(r) }, opts...)
	if err != nil {
		return err
	}
	defer pages.Close()
	listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", f.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	host, port, _ := net.SplitHostPort(listener.Addr().String()) // It has both.
	scheme := "http"
	if len(f.hosts) > 0 {
		host = f.hosts[0]
	}
	if secure != nil {
		scheme, listener = "https", tls.NewListener(listener, secure)
	}
	door.cookie, door.pages = "millguard-"+port, pages
	door.announce = func(code string) {
		link := scheme + "://" + net.JoinHostPort(host, port) + "/?signin=" + code
		_ = printResult(cmd, map[string]string{"link": link}, "Sign in with this link, which works once: "+link) // Nobody may be reading.
	}
	door.renew()
	server := &http.Server{Handler: door, ReadHeaderTimeout: 10 * time.Second, ErrorLog: log.New(cmd.ErrOrStderr(), "millguard: ", 0)}
	defer context.AfterFunc(cmd.Context(), func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (f *consoleFlags) user(cmd *cobra.Command) (who console.User, err error) {
	if who.Name, _ = cmd.Flags().GetString("actor"); who.Name == "" {
		who.Name = letter.LocalActor()
	}
	for _, name := range f.rights {
		if rightNames[name] == 0 {
			return who, fmt.Errorf("--rights %q is none of view, contents, operate and amend", name)
		}
		who.Rights |= rightNames[name] | console.View
	}
	if who.Signer, err = amenderOf(cmd); who.Signer != nil && who.Rights&console.Amend == 0 {
		err = errors.New("--amender needs amend among the --rights")
	}
	return who, err
}

// checkAddress returns nil for plain HTTP, and fills in the hosts of an address that is not loopback.
func (f *consoleFlags) checkAddress() (*tls.Config, error) {
	host, _, err := net.SplitHostPort(f.listen)
	if err != nil {
		return nil, errors.New("--listen is not an address such as 127.0.0.1:8477")
	}
	address, _ := netip.ParseAddr(host) // A name is no loopback address.
	switch loopback := strings.EqualFold(host, "localhost") || address.IsLoopback(); {
	case !loopback && f.cert == "":
		return nil, errors.New("--listen is not a loopback address, so it needs --tls-cert and --tls-key; or keep to loopback, and use an SSH tunnel")
	case !loopback && len(f.hosts) == 0 && (host == "" || address.IsUnspecified()):
		return nil, errors.New("--listen is every address, so say with --host under which name browsers reach it")
	case !loopback && len(f.hosts) == 0:
		f.hosts = []string{host}
	}
	if f.cert == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}

// door gives the session's cookie for a code that works once.
type door struct {
	pages           http.Handler
	cookie, session string
	secure          bool
	announce        func(code string)

	mu   sync.Mutex
	code string
}

func (d *door) renew() {
	d.code = rand.Text()
	d.announce(d.code)
}

func (d *door) admits(r *http.Request) bool {
	cookie, err := r.Cookie(d.cookie)
	return err == nil && subtle.ConstantTimeCompare([]byte(cookie.Value), []byte(d.session)) == 1
}

func (d *door) spend(code string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	right := subtle.ConstantTimeCompare([]byte(code), []byte(d.code)) == 1
	if right {
		d.renew()
	}
	return right
}

func (d *door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet || !d.spend(r.URL.Query().Get("signin")) {
		d.pages.ServeHTTP(w, r)
		return
	}
	http.SetCookie(w, &http.Cookie{Name: d.cookie, Value: d.session, Path: "/", HttpOnly: true, Secure: d.secure, SameSite: http.SameSiteLaxMode})
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
