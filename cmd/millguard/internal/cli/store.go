package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/store/redisstore"
)

const storeVar = "MILLGUARD_STORE"

var errNotAURL = errors.New("--store is not a URL such as redis://localhost:6379 or postgres://localhost/db; " +
	"escape any special character in a password")

// defineStoreFlag gives a command, and those under it, the flag that openStore reads.
func defineStoreFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().String("store", "", "the store's `URL`: redis[s]://, redis[s]+cluster:// or redis[s]+sentinel://, "+
		"with ?prefix= if it has one; postgres://, with ?schema=; or mysql:// or sqlite://FILE, with ?table= (default $"+storeVar+")")
}

// openStore connects to the store that the flag or the environment names. No error repeats the URL, which may hold a
// password.
func openStore(cmd *cobra.Command) (store deadletter.Store, closeStore func(), err error) {
	flag, _ := cmd.Flags().GetString("store")
	raw := strings.TrimSpace(cmp.Or(flag, os.Getenv(storeVar)))
	if raw == "" {
		return nil, nil, errors.New("name the store with --store URL, or in $" + storeVar)
	}
	if scheme, rest, _ := strings.Cut(raw, "://"); strings.EqualFold(scheme, "mysql") || strings.EqualFold(scheme, "sqlite") {
		return openSQLStore(cmd, strings.ToLower(scheme), rest)
	}
	address, err := url.Parse(raw)
	if err == nil && address.Opaque == "" && (address.Scheme == "postgres" || address.Scheme == "postgresql") {
		return openPostgresStore(cmd, address)
	}
	if err != nil || address.Host == "" || spillsPassword(address) {
		return nil, nil, errNotAURL
	}
	return openRedisStore(cmd, address)
}

func openRedisStore(cmd *cobra.Command, address *url.URL) (deadletter.Store, func(), error) {
	// An operator must be able to reach the letters however the server is set up.
	opts := []redisstore.Option{redisstore.InsecureAllowEviction(), redisstore.WithLogger(slog.New(slog.DiscardHandler))}
	if query := address.Query(); query.Has("prefix") {
		opts = append(opts, redisstore.WithPrefix(query.Get("prefix")))
		query.Del("prefix")
		address.RawQuery = query.Encode()
	}
	client, err := redisClient(*address)
	if err != nil {
		return nil, nil, fmt.Errorf("--store: %w", err)
	}
	store, err := redisstore.New(cmd.Context(), client, opts...)
	if err != nil {
		_ = client.Close()
		return nil, nil, fmt.Errorf("cannot use the store at %s: %w", address.Host, err)
	}
	return store, func() { _ = client.Close() }, nil
}

// redisClient returns a client for a URL whose scheme is redis or rediss, alone or with +cluster or +sentinel.
func redisClient(address url.URL) (redis.UniversalClient, error) {
	logging.Disable()
	scheme, topology, _ := strings.Cut(address.Scheme, "+")
	if scheme != "redis" && scheme != "rediss" {
		return nil, fmt.Errorf("the scheme %q is unknown", address.Scheme)
	}
	address.Scheme = scheme
	switch topology {
	case "":
		options, err := redis.ParseURL(address.String())
		if err != nil {
			return nil, err
		}
		return redis.NewClient(options), nil
	case "cluster":
		options, err := redis.ParseClusterURL(address.String())
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(options), nil
	case "sentinel":
		options, err := redis.ParseFailoverURL(address.String())
		if err != nil {
			return nil, err
		}
		if options.MasterName == "" {
			return nil, errors.New("a sentinel URL needs ?master_name=")
		}
		return redis.NewUniversalClient(&redis.UniversalOptions{
			Addrs: options.SentinelAddrs, MasterName: options.MasterName, DB: options.DB, TLSConfig: options.TLSConfig,
			Username: options.Username, Password: options.Password,
			SentinelUsername: options.SentinelUsername, SentinelPassword: options.SentinelPassword,
		}), nil
	}
	return nil, fmt.Errorf("%q is neither cluster nor sentinel", topology)
}
