// Package rabbitaudit audits RabbitMQ, through its management API or from an export of its definitions.
package rabbitaudit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

var (
	defaultUser = audit.Check{
		ID: "default-user", Severity: audit.Medium,
		Title: "The user that RabbitMQ comes with still exists",
		Fix:   "Delete guest, whose first password everyone knows.",
	}
	notDurable = audit.Check{
		ID: "not-durable", Severity: audit.Medium,
		Title: "A restart loses the queue and its messages",
		Fix:   "Declare the queue as durable, and publish persistent messages.",
	}
	grantsItself   = audit.GrantsItself.WithFix("Take the administrator tag away from it. If it is an operator's, name it with --admin.")
	noRoute        = audit.NoRoute.WithFix("Set dead-letter-exchange in a policy. Without it a message that is rejected, expires or overflows is deleted.")
	brokenRoute    = audit.BrokenRoute.WithFix("Declare the exchange, and bind a queue to it that takes the letters' routing key. Until then they are deleted.")
	shortRetention = audit.ShortRetention.WithFix("Raise the limit to outlast the longest outage that you plan for.")
	noRetention    = audit.NoRetention.WithFix("Set message-ttl or max-length in a policy, with a dead-letter exchange; for a stream, max-age.")
)

// Config says how to judge a broker.
type Config struct {
	// Target names the server or the file, without a credential.
	Target string
	// Admins are the users that belong to operators.
	Admins []string
	// DeadLetters recognises by name a dead-letter queue that no route leads to.
	DeadLetters func(queue string) bool
}

func newSource(cfg Config) *audit.Source {
	src := audit.NewSource("rabbitmq", cfg.Target)
	src.Limit("Users from LDAP, OAuth 2 or another backend are not seen, nor are shovels and federation links.")
	src.Limit("Whoever can publish to an exchange counts for every queue behind it, whatever the routing keys and topic permissions.")
	src.Limit("Whoever can read an exchange can bind another queue to it and get copies; that is not counted as reading this one.")
	src.Limit("The consumer_timeout in a node's own configuration is not seen.")
	src.Limit("RabbitMQ has no alarms on queues, and those of a monitoring system are not seen.")
	return src
}

func (b *broker) judge(src *audit.Source, cfg Config) {
	if b.usersUnknown != "" {
		src.SkipAll("users", b.usersUnknown, defaultUser, grantsItself)
	} else {
		src.Pass(defaultUser, "guest")
	}
	for _, u := range b.users {
		if u.Name == "guest" {
			src.Fail(defaultUser, u.Name, "it is among the users")
		}
		if !slices.Contains(u.Tags, "administrator") {
			src.Pass(grantsItself, u.Name)
		} else if !slices.Contains(cfg.Admins, u.Name) {
			src.Fail(grantsItself, u.Name, "it has the administrator tag")
		}
	}
	p, taken := patterns{}, map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(b.vhosts)) {
		v := b.vhosts[name]
		// A file can repeat a queue, and so can two pages if another was declared in between.
		slices.SortStableFunc(v.queues, func(a, b queue) int { return strings.Compare(a.Name, b.Name) })
		v.queues = slices.CompactFunc(v.queues, func(a, b queue) bool { return a.Name == b.Name })
		j := judge{src: src, cfg: cfg, major: majorVersion(b.version), vhost: v, routes: newRoutes(v, p), names: map[string]string{}}
		for _, q := range v.queues {
			shown := q.Name
			if v.name != "/" {
				shown = v.name + "/" + q.Name
			}
			// Either name may hold a slash.
			if taken[shown]++; taken[shown] > 1 {
				shown += "#" + strconv.Itoa(taken[shown])
			}
			j.names[q.Name] = shown
		}
		j.queues(p)
	}
	if len(src.Queues) == 0 {
		src.Unlisted("queues", "none was found")
	}
}

// judge judges the queues of one virtual host.
type judge struct {
	src *audit.Source
	cfg Config
	// major is RabbitMQ's major version, or 0.
	major  int
	vhost  *vhost
	routes *routes
	// names are those that the report uses.
	names map[string]string
}

// configured is a queue with what its arguments and policies come to.
type configured struct {
	queue
	settings table
	unknown  string
	// targets are the queues that its dead letters may reach.
	targets []string
	// routeBroken says that some of them are sure to reach none.
	routeBroken bool
}

func (j judge) queues(p patterns) {
	queues, receives := make([]configured, len(j.vhost.queues)), map[string]bool{}
	for i, q := range j.vhost.queues {
		c := &queues[i]
		c.queue = q
		c.settings, c.unknown = p.settings(j.vhost, q)
		c.targets = j.followRoute(c)
		for _, target := range c.targets {
			receives[target] = true
		}
	}
	attached, nameless := map[string][]audit.Attached{}, map[string]bool{}
	for _, c := range j.vhost.consumers {
		user := text(c.Channel["user"])
		if user == "" { // A consumer is listed before its channel's statistics have come.
			nameless[c.Queue.Name] = true
			continue
		}
		attached[c.Queue.Name] = append(attached[c.Queue.Name], audit.Attached{
			// The client chooses its tag, so that must not make it expected.
			Name: user, Detail: "tag " + c.Tag + ", from " + cmp.Or(text(c.Channel["peer_host"]), "an unknown host"),
		})
	}
	rights := newRights(j.vhost, j.routes, p, j.cfg.Admins)
	for _, c := range queues {
		out := audit.Queue{Name: j.names[c.Name], Depth: c.Messages, Attached: attached[c.Name], AttachedUnknown: j.vhost.consumersUnknown}
		if out.AttachedUnknown == "" && (c.Messages == nil || nameless[c.Name] || c.Consumers > len(out.Attached)) {
			out.AttachedUnknown = "RabbitMQ's statistics do not yet show its consumers"
		}
		// A queue that passes its own letters on is a stage of a retry loop, and not where letters wait.
		passesOn := len(c.targets) > 0 && !slices.Contains(c.targets, c.Name)
		out.DeadLetters = receives[c.Name] && !passesOn || j.cfg.DeadLetters(c.Name)
		var targets []string
		for _, target := range c.targets {
			targets = append(targets, cmp.Or(j.names[target], target))
		}
		out.DeadLetterTo = strings.Join(targets, ", ")
		out.Publishers, out.Readers = rights.access(c.Name)
		j.src.Queues = append(j.src.Queues, out)
		if !c.Exclusive { // It ends with its connection, as its owner means it to.
			j.judgeStorage(c, out.DeadLetters)
		}
	}
}

// followRoute judges a queue's dead-letter route, if it has one, and returns the queues at its end.
func (j judge) followRoute(c *configured) []string {
	if c.settings[routeExchange] == nil || c.kind() == "stream" {
		return nil
	}
	subject, name := j.names[c.Name], text(c.settings[routeExchange])
	broken := func(evidence string) {
		c.routeBroken = true
		j.src.Fail(brokenRoute, subject, evidence)
	}
	if unknown := cmp.Or(c.unknown, j.routes.unknown); unknown != "" {
		j.src.Skip(brokenRoute, subject, unknown)
		return nil
	}
	if _, exists := j.routes.exchanges[name]; !exists && name != "" {
		broken("its dead-letter exchange, " + name + ", does not exist")
		return nil
	}
	keys := j.routes.keys(c.Name)
	if key := c.settings[routeKey]; key != nil {
		keys = []*string{new(text(key))}
	}
	targets := map[string]bool{}
	for _, key := range keys {
		reached := map[string]bool{}
		switch sure := j.routes.deliver(name, key, reached, map[string]bool{}); {
		case sure:
			j.src.Pass(brokenRoute, subject)
		case len(reached) > 0 || name == "" && key == nil:
			j.src.Skip(brokenRoute, subject, "whether a letter reaches a queue depends on its own routing key or headers")
		case key == nil:
			broken("no queue is bound to its dead-letter exchange, " + name)
		default:
			broken(fmt.Sprintf("its dead-letter exchange, %s, routes the key %q to no queue", cmp.Or(name, defaultExchange), *key))
		}
		maps.Copy(targets, reached)
	}
	// A policy for all queues does this to a dead-letter queue too, where it does no harm.
	if len(targets) == 1 && targets[c.Name] && name == "" && !j.cfg.DeadLetters(c.Name) {
		broken("the default exchange routes its dead letters back to it")
		return nil
	}
	return slices.Sorted(maps.Keys(targets))
}

func (j judge) judgeStorage(c configured, holdsLetters bool) {
	subject := j.names[c.Name]
	switch {
	case c.Durable == nil:
		j.src.Skip(notDurable, subject, "its definition does not say")
	case !*c.Durable:
		j.src.Fail(notDurable, subject, "durable is false")
	case c.AutoDelete:
		check := notDurable
		check.Title, check.Fix = "The queue and its messages go when its last consumer stops", "Declare the queue without auto-delete."
		j.src.Fail(check, subject, "auto_delete is true")
	default:
		j.src.Pass(notDurable, subject)
	}
	if c.unknown != "" {
		j.src.SkipAll(subject, c.unknown, noRoute, brokenRoute, shortRetention, noRetention)
		j.src.SkipAll(subject, c.unknown, c.lossChecks()...)
		return
	}
	j.judgeLosses(c)

	routed := c.settings[routeExchange] != nil
	switch {
	case c.kind() == "stream": // It keeps a message however its consumers fare.
	case routed:
		j.src.Pass(noRoute, subject)
	case !holdsLetters:
		j.src.Fail(noRoute, subject, "neither its arguments nor a policy sets dead-letter-exchange")
	}

	limits := []string{"message-ttl", "expires", "max-length", "max-length-bytes"}
	if c.kind() == "stream" {
		limits = []string{"max-age", "max-length-bytes"}
	}
	limits = slices.DeleteFunc(limits, func(key string) bool { return c.settings[key] == nil })
	j.src.Pass(noRetention, subject)
	if len(limits) == 0 {
		j.src.Fail(noRetention, subject, "it has no limit on age or length")
	}
	j.src.Pass(shortRetention, subject)
	for _, key := range limits {
		// A message that expires is dead-lettered, but not one whose queue expires.
		if strings.HasPrefix(key, "max-length") || key == "message-ttl" && routed {
			continue
		}
		if millis, known := milliseconds(text(c.settings[key])); !known {
			j.src.Skip(shortRetention, subject, "its "+key+" could not be read")
		} else if millis < float64(audit.LeastRetention.Milliseconds()) {
			j.src.Fail(shortRetention, subject, key+" is "+(time.Duration(millis)*time.Millisecond).String())
		}
	}
}

// milliseconds reads a number of them, or a stream's age, such as 7D.
func milliseconds(value string) (float64, bool) {
	const day = 86_400_000
	digits := strings.TrimRight(value, "YMDhms")
	unit := map[string]float64{"": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "D": day, "M": 30 * day, "Y": 365 * day}[value[len(digits):]]
	n, err := strconv.ParseFloat(digits, 64)
	return n * unit, err == nil && unit > 0
}
