package redisaudit

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

// operation is a command, and the right that it needs on its key: "R", "W", or none if it takes no key.
type operation struct{ command, right string }

var (
	publishing = []operation{{"xadd", "W"}, {"restore", "W"}}
	// The claims return entries, although Redis asks only for the right to write.
	reading = []operation{
		{"xreadgroup", "R"}, {"xread", "R"}, {"xrange", "R"}, {"xrevrange", "R"}, {"xinfo|stream", "R"}, {"dump", "R"},
		{"xclaim", "W"}, {"xautoclaim", "W"},
		// These show every entry that is added to any stream, whatever keys the user has.
		{"monitor", ""}, {"psync", ""}, {"sync", ""},
	}
)

const setUser = "acl|setuser"

// user is one who can log in. Password hashes are never kept.
type user struct {
	name              string
	noPassword, admin bool
	// A command is allowed if one selector allows both it and its key. The first is the user's root rule.
	selectors []selector
}

type selector struct {
	// commands also holds COMMAND|ARGUMENT for a command that is allowed only with that first argument.
	commands map[string]bool
	keys     []keyPattern
}

type keyPattern struct{ rule, rights, glob string }

// readUsers returns the users that it could read, with an error if that may not be all.
func readUsers(ctx context.Context, client *redis.Client) (users []user, err error) {
	names, err := client.Do(ctx, "ACL", "USERS").StringSlice()
	if err != nil {
		return nil, errors.New(failure("ACL USERS", err))
	}
	categories := categories{client, map[string][]string{}}
	for _, name := range names {
		reply, err := client.Do(ctx, "ACL", "GETUSER", name).Result()
		if err != nil {
			return users, errors.New(failure("ACL GETUSER", err))
		}
		root := fields(reply)
		flags := words(root["flags"])
		u := user{name: name, noPassword: slices.Contains(flags, "nopass")}
		if _, described := root["commands"]; !described {
			return users, errors.New("ACL GETUSER gave an answer of an unknown form")
		}
		if slices.Contains(flags, "off") || !u.noPassword && len(words(root["passwords"])) == 0 {
			continue
		}
		more, _ := root["selectors"].([]any)
		for _, rules := range append([]any{reply}, more...) {
			s, err := readSelector(ctx, fields(rules), categories)
			if err != nil {
				return users, err
			}
			u.selectors = append(u.selectors, s)
		}
		users = append(users, u)
	}
	return users, nil
}

// fields reads a map in either version of the protocol.
func fields(reply any) map[string]any {
	named := map[string]any{}
	switch reply := reply.(type) {
	case map[any]any:
		for key, value := range reply {
			name, _ := key.(string)
			named[name] = value
		}
	case []any:
		for i := 0; i+1 < len(reply); i += 2 {
			name, _ := reply[i].(string)
			named[name] = reply[i+1]
		}
	}
	return named
}

func words(reply any) (words []string) {
	switch reply := reply.(type) {
	case string:
		return strings.FieldsFunc(reply, func(r rune) bool { return r == ' ' })
	case []any:
		for _, item := range reply {
			word, _ := item.(string)
			words = append(words, word)
		}
	}
	return words
}

// categories asks the server what each holds, since that changes between versions.
type categories struct {
	client *redis.Client
	known  map[string][]string
}

func (c categories) commands(ctx context.Context, name string) ([]string, error) {
	if _, known := c.known[name]; !known {
		commands, err := c.client.Do(ctx, "ACL", "CAT", name).StringSlice()
		if err != nil {
			return nil, errors.New(failure("ACL CAT", err))
		}
		c.known[name] = commands
	}
	return c.known[name], nil
}

func readSelector(ctx context.Context, rules map[string]any, categories categories) (selector, error) {
	s := selector{commands: map[string]bool{setUser: false}}
	for _, op := range slices.Concat(publishing, reading) {
		s.commands[op.command] = false
	}
	for _, rule := range words(rules["commands"]) {
		allow, name := rule[0] == '+', strings.ToLower(rule[1:])
		named := []string{name}
		if category, is := strings.CutPrefix(name, "@"); is && category != "all" {
			var err error
			if named, err = categories.commands(ctx, category); err != nil {
				return s, err
			}
		} else if strings.Contains(name, "|") {
			s.commands[name] = allow
		}
		for command := range s.commands {
			parent, _, _ := strings.Cut(command, "|")
			if name == "@all" || slices.Contains(named, command) || slices.Contains(named, parent) {
				s.commands[command] = allow
			}
		}
	}

	_, bare := rules["keys"].([]any) // Redis 6 lists patterns without their tilde.
	for _, rule := range words(rules["keys"]) {
		if bare {
			rule = "~" + rule
		}
		rights, glob, _ := strings.Cut(rule, "~")
		if rights == "" {
			rights = "RW"
		}
		s.keys = append(s.keys, keyPattern{rule, rights, glob})
	}
	return s, nil
}

func access(users []user, operations []operation, stream string) (access audit.Access) {
	for _, u := range users {
		if grant, allowed := u.grant(operations, stream); allowed {
			access.Grants = append(access.Grants, grant)
		}
	}
	return access
}

// grant returns the widest rule by which u can run one of operations on stream.
func (u user) grant(operations []operation, stream string) (grant audit.Grant, allowed bool) {
	for _, s := range u.selectors {
		for _, key := range s.keys {
			if !match(key.glob, stream) {
				continue
			}
			for _, op := range operations {
				whole := s.commands[op.command]
				if op.right == "" || !strings.Contains(key.rights, op.right) || !whole && !s.commands[op.command+"|"+strings.ToLower(stream)] {
					continue
				}
				if all := whole && strings.Trim(key.glob, "*") == ""; !allowed || all && !grant.AllQueues {
					via := strings.ToUpper(strings.ReplaceAll(op.command, "|", " ")) + " on " + key.rule
					grant, allowed = audit.Grant{Principal: u.name, Via: via, Anyone: u.noPassword, AllQueues: all, Admin: u.admin}, true
				}
			}
		}
	}
	for _, op := range operations {
		if op.right == "" && !grant.AllQueues && slices.ContainsFunc(u.selectors, func(s selector) bool { return s.commands[op.command] }) {
			return audit.Grant{Principal: u.name, Via: strings.ToUpper(op.command), Anyone: u.noPassword, AllQueues: true, Admin: u.admin}, true
		}
	}
	return grant, allowed
}

// match is Redis's glob, which works on bytes: *, ?, [a-z], [^a] and a backslash that escapes.
func match(pattern, key string) bool {
	p, k, star, resume := 0, 0, -1, 0
	for k < len(key) {
		if p < len(pattern) && pattern[p] == '*' {
			p, star, resume = p+1, p+1, k
		} else if width, ok := matchByte(pattern[p:], key[k]); ok {
			p, k = p+width, k+1
		} else if star >= 0 {
			resume++
			p, k = star, resume
		} else {
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}

// matchByte matches c against the first element of pattern, and returns that element's width.
func matchByte(pattern string, c byte) (width int, ok bool) {
	switch {
	case pattern == "":
		return 0, false
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, pattern[1] == c
	case pattern[0] != '[':
		return 1, pattern[0] == '?' || pattern[0] == c
	}
	i, negated := 1, strings.HasPrefix(pattern, "[^")
	if negated {
		i++
	}
	for ; i < len(pattern) && pattern[i] != ']'; i++ {
		low, high := pattern[i], pattern[i]
		if low == '\\' && i+1 < len(pattern) {
			i++
			low, high = pattern[i], pattern[i]
		} else if i+2 < len(pattern) && pattern[i+1] == '-' {
			i += 2
			high = pattern[i]
		}
		ok = ok || min(low, high) <= c && c <= max(low, high)
	}
	return min(i+1, len(pattern)), ok != negated
}
