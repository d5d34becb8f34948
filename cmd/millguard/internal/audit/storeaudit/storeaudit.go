// Package storeaudit audits the guards that have registered in a millguard store. It reads no letter, and changes
// nothing but what any call to the store does: entries that have expired are tidied away.
package storeaudit

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
)

var (
	missingChecks = audit.Check{
		ID: "missing-checks", Severity: audit.Medium,
		Title: "The guard leaves checks out",
		Fix:   "Give the guard a verifier, a schema and a policy. With millguard.Irreversible it refuses to start without them.",
	}
	onlyObserving = audit.Check{
		ID: "only-observing", Severity: audit.Medium,
		Title: "Checks only observe, and stop nothing",
		Fix:   "Enforce each check once it has stopped reporting good messages.",
	}
	replayUnchecked = audit.Check{
		ID: "replay-unchecked", Severity: audit.Medium,
		Title: "An irreversible action can be replayed without asking whether it is still wanted",
		Fix:   "Give the guard a replay check, or have it refuse replays.",
	}
	notRunning = audit.Check{
		ID: "not-running", Severity: audit.Low,
		Title: "The guard has stopped reporting, so what is known of it may be out of date",
		Fix:   "Start the consumer. If it was retired, deal with its letters and accept this finding.",
	}
	lettersLost = audit.Check{
		ID: "letters-lost", Severity: audit.Medium,
		Title: "Rejected messages were lost before anyone saw them",
		Fix:   "Deal with dead letters within their retention, and find who sends the messages that are dropped.",
	}
	// serverChecks are by the subject of a finding.
	serverChecks = map[string]audit.Check{
		backend.Eviction: {
			ID: "eviction", Severity: audit.High,
			Title: "The store deletes claims and dead letters when its memory is full",
			Fix:   "Set maxmemory-policy to noeviction.",
		},
		backend.Persistence: {
			ID: "no-persistence", Severity: audit.Medium, Advisory: true,
			Title: "A crash of the store can forget messages that were acked",
			Fix:   "In Redis set appendonly to yes. In Postgres leave fsync and synchronous_commit on.",
		},
	}
	notEncrypted = audit.Check{
		ID: "not-encrypted", Severity: audit.Low, Advisory: true,
		Title: "Dead letters are stored in the clear",
		Fix:   "Give the guard encryption keys if its messages hold personal data.",
	}
)

const (
	// A subscriber reports every hour.
	silence = 3 * time.Hour
	// lossMemory is how long a lost letter stays a finding. The store's counts never go down.
	lossMemory = 14 * 24 * time.Hour
)

// Audit reports on every guard in store. target names the store, without its credential.
func Audit(ctx context.Context, store deadletter.Store, target string) (*audit.Source, error) {
	shelves, err := backend.Of(store)
	if err != nil {
		return nil, err
	}
	client, err := deadletter.NewClient(store)
	if err != nil {
		return nil, err
	}
	guards, err := shelves.Guards(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list the guards: %w", err)
	}
	var inboxes []string
	for _, shelf := range guards {
		if guard, _ := backend.GuardOf(shelf); backend.IsInbox(shelf) {
			inboxes = append(inboxes, guard)
		}
	}
	guards = slices.DeleteFunc(guards, func(shelf string) bool { _, held := backend.GuardOf(shelf); return held })

	src := audit.NewSource("store", target)
	src.Limit("A consumer with no guard, or whose guard uses another store or prefix, is invisible here; 'audit code' finds it.")
	src.Limit("Where replicas of a guard differ, the store shows the one that reported last.")
	src.Limit("Only an alarm with a callback is known to the store; one built on logs or metrics is not.")
	judgeServer(ctx, src, shelves, inboxes)
	if len(guards) == 0 {
		src.Unlisted("guards", "none has registered in the store; check the URL's database and ?prefix=")
	}
	for _, guard := range guards {
		facts, factsErr := letter.ReadFacts(ctx, shelves, guard)
		judgeConsumer(src, guard, facts.Consumer, factsErr)
		status, err := client.Status(ctx, guard)
		switch {
		case factsErr != nil:
			src.SkipAll(guard, unreadable(factsErr), audit.LettersWithoutAlarm, lettersLost, notEncrypted)
		case err != nil:
			src.SkipAll(guard, "its letters could not be counted: "+err.Error(), audit.LettersWithoutAlarm, lettersLost, notEncrypted)
		default:
			judgeLetters(src, status[0], facts)
		}
	}
	return src, ctx.Err()
}

// judgeServer is given the guards that have stored messages for the inbox or a non-blocking retry.
func judgeServer(ctx context.Context, src *audit.Source, store backend.Backend, inboxes []string) {
	const subject = "server"
	findings, err := backend.Inspect(ctx, store)
	if err != nil {
		src.SkipAll(subject, "its settings could not be read: "+err.Error(), serverChecks[backend.Eviction], serverChecks[backend.Persistence])
	}
	for _, finding := range findings {
		switch check, audited := serverChecks[finding.Subject]; {
		case !audited:
		case finding.State == backend.Sound:
			src.Pass(check, subject)
		case finding.State == backend.Unverified:
			src.Skip(check, subject, finding.Detail)
		case len(inboxes) > 0:
			check.Severity, check.Advisory = audit.High, false
			src.Fail(check, subject, finding.Detail, "it has the only copy of messages that have yet to run, for: "+strings.Join(inboxes, ", "))
		default:
			src.Fail(check, subject, finding.Detail)
		}
	}
}

func unreadable(err error) string { return "what it registered could not be read: " + err.Error() }

func judgeConsumer(src *audit.Source, guard string, c letter.Consumer, err error) {
	checks := []audit.Check{missingChecks, onlyObserving, replayUnchecked, notRunning}
	if err != nil || c.Seen.IsZero() {
		reason := "it has never run with the guard's subscriber, which is what registers its checks"
		if err != nil {
			reason = unreadable(err)
		}
		src.Consumers = append(src.Consumers, audit.Consumer{Name: guard, Kind: "guard", Guard: guard, Status: audit.StatusUnknown, Unknown: []string{reason}})
		src.SkipAll(guard, reason, checks...)
		return
	}
	src.Consumers = append(src.Consumers, audit.Consumer{
		Name: guard, Kind: "guard", Guard: guard, Topic: c.Topic, Status: audit.Guarded,
		Checks: c.Checks, Observing: c.Observing, Irreversible: c.Irreversible,
	})
	for _, check := range checks {
		src.Pass(check, guard)
	}
	// Without the token nothing else says who sent a message.
	graded := func(check audit.Check, names []string) audit.Check {
		if slices.Contains(names, "token") {
			check.Severity = audit.High
		}
		return check
	}
	missing := slices.DeleteFunc([]string{"token", "freshness", "schema", "policy", "deduplication"}, func(name string) bool {
		return slices.Contains(c.Checks, name) || slices.Contains(c.Observing, name)
	})
	if len(missing) > 0 {
		src.Fail(graded(missingChecks, missing), guard, "it does not check: "+strings.Join(missing, ", "))
	}
	if len(c.Observing) > 0 {
		src.Fail(graded(onlyObserving, c.Observing), guard, "it only observes: "+strings.Join(c.Observing, ", "))
	}
	if c.Irreversible && c.Replay == letter.ReplayUnchecked {
		src.Fail(replayUnchecked, guard, "it is irreversible, and runs any letter that an operator releases")
	}
	if time.Since(c.Seen) > silence {
		src.Fail(notRunning, guard, "it last reported at "+c.Seen.UTC().Format(time.RFC3339))
	}
}

func judgeLetters(src *audit.Source, status deadletter.Status, facts letter.Facts) {
	guard := status.Guard
	src.Pass(audit.LettersWithoutAlarm, guard)
	if until := facts.Watcher.Until; !until.After(time.Now()) {
		check, alarm := audit.LettersWithoutAlarm, "no alarm with a callback has watched it"
		if !until.IsZero() {
			alarm = "no alarm has watched it since " + until.UTC().Format(time.RFC3339)
		}
		if status.Letters == 0 {
			check.Severity, check.Title = audit.Low, "No alarm would say that a dead letter has arrived"
			check.Fix = "Alarm on the first dead letter, and send the alarm to a person."
		}
		src.Fail(check, guard, "it holds "+audit.Count(status.Letters, "letter"), alarm)
	}

	src.Pass(lettersLost, guard)
	if time.Since(status.LastExpired) < lossMemory {
		src.Fail(lettersLost, guard, fmt.Sprintf("%s expired, the last at %s", audit.Count(int(status.Expired), "letter"), status.LastExpired.Format(time.RFC3339)))
	}
	if time.Since(status.LastDropped) < lossMemory {
		src.Fail(lettersLost, guard, fmt.Sprintf("%s did not fit in the quota, the last at %s", audit.Count(int(status.Dropped), "message"), status.LastDropped.Format(time.RFC3339)))
	}

	switch {
	case facts.Rules.LetterRetention == 0:
		src.Skip(notEncrypted, guard, "it has not registered how it keeps letters")
	case facts.Rules.Encrypted:
		src.Pass(notEncrypted, guard)
	default:
		src.Fail(notEncrypted, guard, "it registered no encryption")
	}
}
