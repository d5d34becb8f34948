package present

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/verdict"
)

// Reasons are those that a letter can have.
var Reasons = []verdict.Reason{
	verdict.TooLarge, verdict.Unsigned, verdict.BadToken, verdict.UnknownKey, verdict.WrongAudience, verdict.Tampered,
	verdict.RevokedKey, verdict.Blocked, verdict.Stale, verdict.FromFuture, verdict.Malformed, verdict.OutOfBounds,
	verdict.Ambiguous, verdict.Schema, verdict.UnknownType, verdict.Forbidden, verdict.MissingID, verdict.IDConflict,
	verdict.RateLimited, verdict.OrderGap, verdict.AttemptsExhausted, verdict.HandlerRejected, verdict.ReplayDeclined, verdict.Imported,
}

// Fates are in the order in which a report gives them.
var Fates = []deadletter.Fate{
	deadletter.Done, deadletter.Duplicate, deadletter.Ignored, deadletter.Declined, deadletter.Rejected,
	deadletter.Untaken, deadletter.Unknown, deadletter.Gone,
}

// Outcomes are in the order in which a table gives them.
var Outcomes = []verdict.Outcome{verdict.Done, verdict.Duplicate, verdict.Ignored, verdict.Held, verdict.Retry, verdict.Rejected}

// Filter completes a filter with the times that were typed for it. prefix comes before a field's name in an error.
func Filter(f deadletter.Filter, prefix, since, until, datedBefore string) (_ deadletter.Filter, err error) {
	if f.Reason != "" && !slices.Contains(Reasons, f.Reason) {
		return f, fmt.Errorf("%sreason %q is none of %v", prefix, f.Reason, Reasons)
	}
	parse := func(name, text string) time.Time {
		at, wrong := ParseMoment(prefix+name, text)
		err = cmp.Or(err, wrong)
		return at
	}
	f.Since, f.Until, f.DatedBefore = parse("since", since), parse("until", until), parse("dated-before", datedBefore)
	if err == nil && !f.Until.IsZero() && !f.Since.Before(f.Until) {
		err = fmt.Errorf("%ssince is not before %[1]suntil; a time such as 3d means that long ago", prefix)
	}
	return f, err
}

// Seen counts the letters in some groups, and returns the Until that leaves out those which have come since.
func Seen(groups []deadletter.Group) (letters int, until time.Time) {
	for _, g := range groups {
		if letters += g.Letters; !g.Newest.Before(until) {
			until = g.Newest.Add(time.Microsecond)
		}
	}
	return letters, until
}

// Sum adds a plan's groups up. Its Newest is that of them all.
func Sum(plan []deadletter.PlannedGroup) (sum deadletter.PlannedGroup) {
	for _, g := range plan {
		sum.ToRelease, sum.TooOld, sum.Replayed = sum.ToRelease+g.ToRelease, sum.TooOld+g.TooOld, sum.Replayed+g.Replayed
		sum.Released, sum.WillFail, sum.MayHaveRun = sum.Released+g.Released, sum.WillFail+g.WillFail, sum.MayHaveRun+g.MayHaveRun
		if g.Newest.After(sum.Newest) {
			sum.Newest = g.Newest
		}
	}
	return sum
}

// FatesOf lists what came of a drain's letters.
func FatesOf(report deadletter.DrainReport) string {
	var fates []string
	for _, fate := range Fates {
		if n := report.Fates[fate]; n > 0 || fate == deadletter.Done {
			fates = append(fates, fmt.Sprint(n, " ", fate))
		}
	}
	return strings.Join(fates, ", ")
}

// Amended says what came of an amendment of a letter, and whether that letter is now dealt with.
func Amended(letter string, r deadletter.Replay) (text string, settled bool) {
	cause := strings.TrimSuffix(fmt.Sprintf("%s: %s", r.Reason, r.Detail), ": ")
	switch {
	case r.Fate == deadletter.Done:
		return "The amendment is done, and the letter is gone.", true
	case r.Fate == deadletter.Duplicate || r.Fate == deadletter.Ignored:
		return "The amendment did not run, since the message or a later one of its key is done. The letter is gone.", true
	case r.Fate == deadletter.Gone:
		return "The amendment was erased, or expired, on its way.", false
	case r.Fate == deadletter.Untaken:
		return "No consumer took the amendment, and nothing ran. The letter is as it was.", false
	case r.Fate == deadletter.Unknown:
		return "A consumer took the amendment, and has not said what it did. Trace the message before you try again.", false
	case r.Letter != letter:
		return fmt.Sprintf("The amendment failed (%s), and is now the letter %s in place of the original.", cause, r.Letter), false
	}
	return fmt.Sprintf("The amendment was refused (%s). The letter is as it was.", cause), false
}

// Signer names whom a block is of.
func Signer(issuer, keyID string) string {
	switch {
	case keyID == "":
		return "the issuer " + issuer
	case issuer == "":
		return "the key " + keyID
	}
	return "the key " + keyID + " of " + issuer
}

// Traced says in a sentence what a trace's state means.
func Traced(t deadletter.Trace) string {
	switch t.State {
	case deadletter.StateDone:
		if t.OwesOutputs {
			return "Its handler succeeded, and its outputs have yet to be published."
		}
		return "It is done, and a copy would be a duplicate."
	case deadletter.StateRunning:
		return "A worker has it now."
	case deadletter.StateWaiting:
		if wait := time.Until(t.Until); wait > time.Second {
			return "It is tried again in " + Roughly(wait) + "."
		}
		return "It is tried again when its broker brings it back."
	case deadletter.StateHeld:
		return "The store keeps it until it may run."
	case deadletter.StateLetter:
		return "It was rejected, and is a dead letter."
	case deadletter.StateRejected:
		return "It was rejected, and its letter has been discarded or erased, or has expired."
	case deadletter.StateUnseen:
	}
	if t.NeedsIssuer {
		return "It is neither held nor a letter. No worker has said whom this guard trusts, so name the issuer to see if it is done."
	}
	return "There is no record: it has not come, or was ignored or dropped, or is older than the claims are kept."
}

// Originator says whose message a letter is.
func Originator(l deadletter.Letter) string {
	if !l.Verified {
		return "not verified"
	}
	return l.Subject + ", verified through " + l.Issuer
}

// ReplayAdvice completes a sentence that starts with the group's guard.
func ReplayAdvice(g deadletter.PlannedGroup) string {
	switch {
	case g.Refused:
		return "is irreversible and has no replay check, so it replays nothing. Give it WithReplayCheck."
	case g.ConsumerSeen.IsZero():
		return "has never had a consumer with the guard's subscriber, and only that takes released letters."
	case g.Checked:
		return "will ask its replay check whether each letter is still correct."
	}
	return "has no replay check: a letter that passes the other checks runs, however old it is."
}
