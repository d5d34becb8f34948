package soak_test

import (
	"strings"
	"testing"

	"github.com/millguard/millguard/e2e/internal/servers"
	"github.com/millguard/millguard/e2e/internal/sqlsite"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/rig"
	"github.com/millguard/millguard/store/redisstore"
)

// startStore returns what a worker connects to, and the addresses of all the store's servers.
func (s *site) startStore() (url string, addrs []string) {
	t := s.T
	switch s.plan.store {
	case onPostgres:
		server := servers.RealPostgres(t, "max_connections=300")
		return s.useDatabase(server.NewDatabase(t), server), []string{server.Addr}
	case onMySQL, onMariaDB:
		server := servers.RealMySQL(t, strings.ToLower(string(s.plan.store)))
		return s.useDatabase(server.NewDatabase(t), server), []string{server.Addr}
	case onSQLite:
		return s.useDatabase(string(sqlsite.New(t, sqlsite.SQLite)), nil), nil
	case onRedis:
		server := servers.RealRedis(t, "appendfsync always")
		s.store, s.killStore = rig.Must(redisstore.New(t.Context(), server.Client())), func() func() {
			server.Kill()
			return server.Restart
		}
		return server.Addr, []string{server.Addr}
	case onSentinel:
		s.group = servers.RedisSentinel(t, 2)
		addrs = append(addrs, s.group.Sentinel.Addr)
	case onCluster:
		s.group = servers.RedisCluster(t, servers.RealRedis, 1, "cluster-node-timeout 5000", "cluster-replica-validity-factor 0")
	}
	for _, node := range s.group.Nodes {
		addrs = append(addrs, node.Addr)
	}
	s.store, s.killStore = rig.Must(redisstore.New(t.Context(), s.group.Client())), func() func() {
		s.group.Settle()
		restart := s.group.KillMaster(s.shelf())
		return func() {
			restart()
			s.group.Settle()
		}
	}
	return addrs[0], addrs
}

type databaseServer interface {
	Crash()
	Restart(testing.TB)
}

// useDatabase makes the store and the handler's table. server is nil for SQLite.
func (s *site) useDatabase(url string, server databaseServer) string {
	s.database = sqlsite.URL(url)
	s.store, s.killStore = s.database.Store(s.T), func() func() {
		server.Crash()
		return func() { server.Restart(s.T) }
	}
	// No constraint stands in the way of a second effect.
	rig.Must(s.database.DB(s).ExecContext(s.Context(), "CREATE TABLE effects (run text NOT NULL)"))
	return url
}

// shelves have the hash tags of the guard's letters and held messages.
var shelves = []string{"{" + rig.Name + "}", "{" + backend.HeldShelf(rig.Name) + "}", "{" + backend.InboxShelf(rig.Name) + "}"}

func (s *site) shelf() string { return shelves[s.random.IntN(len(shelves))] }

// busyKeys returns some keys of sequences, and of whatever else the masters have.
func (s *site) busyKeys() (keys []string) {
	client := s.group.Master(s.shelf()).Client()
	defer client.Close()
	for _, pattern := range []string{"*:waiters", "*:s1:*", "*"} {
		found := rig.Must(client.Keys(s.Context(), pattern).Result())
		keys = append(keys, found[:min(len(found), 3)]...)
	}
	return keys
}
