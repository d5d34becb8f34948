package deadletter

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/flow"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/roster"
)

// DrainConfig configures [Client.Plan] and [Client.Drain]. A zero field takes its default.
type DrainConfig struct {
	Filter Filter
	// Why goes into the history. Drain requires it.
	Why string
	// Limit is the most letters to release, in the order of [Client.Drain]. The default is all.
	Limit int
	// Rate is in letters a second. The default is 10.
	Rate float64
	// MaxPending is the most letters that are released and not yet settled, and so the most that can go wrong before
	// the first failure is known. The default is 100.
	MaxPending int
	// MaxFailures is the number of letters rejected again at which the drain stops. The default is 10. Letters that
	// the guard's replay check declines do not count.
	MaxFailures int
	// Patience is how long a release waits for a consumer before it lapses and stops the drain. The default is a
	// minute, and the limit an hour.
	Patience time.Duration
	// IncludeReplayed takes in letters that have been replayed before.
	IncludeReplayed bool
	// InsecureIncludeOld takes in letters that are older than their guard's claims or their key's order are kept, or
	// whose age is unknown. Such a letter may be a copy of a message that ran, or older than one, and nothing can tell.
	InsecureIncludeOld bool
	// Progress, if set, is told of each letter as its release ends.
	Progress func(Replay)
	// Started, if set, is given the drain's reference once [Client.Drains] shows it, and before anything is released.
	Started func(reference string)
}

func (cfg *DrainConfig) setDefaults() error {
	switch {
	case cfg.Limit < 0 || cfg.MaxPending < 0 || cfg.MaxFailures < 0:
		return errors.New("the drain's Limit, MaxPending and MaxFailures must not be negative")
	case math.IsNaN(cfg.Rate) || (cfg.Rate != 0 && cfg.Rate < 0.001):
		return errors.New("the drain's Rate must be at least 0.001 letters a second")
	case cfg.Patience < 0 || cfg.Patience > time.Hour:
		return errors.New("the drain's Patience must be positive and at most an hour")
	}
	cfg.Limit, cfg.Rate, cfg.Patience = cmp.Or(cfg.Limit, math.MaxInt), cmp.Or(cfg.Rate, 10), cmp.Or(cfg.Patience, time.Minute)
	cfg.MaxPending, cfg.MaxFailures = cmp.Or(cfg.MaxPending, 100), cmp.Or(cfg.MaxFailures, 10)
	return nil
}

// PlannedGroup is what is stored of one group, and what a drain would do with it. The counts overlap.
type PlannedGroup struct {
	Group
	// OldestMessage is the earliest date of the messages themselves, where they have one.
	OldestMessage time.Time `json:"oldest_message,omitzero"`
	// ToRelease counts the letters that the drain would release.
	ToRelease int `json:"to_release"`
	// KnownDone letters have a claim that says done. Released, they run nothing and are removed.
	KnownDone int `json:"known_done"`
	// MayHaveRun letters are not known to be done, and their handler has started, or they are TooOld to tell.
	MayHaveRun int `json:"may_have_run"`
	Unverified int `json:"unverified"`
	// TooOld and Replayed letters are left out unless the configuration takes them in, and Released ones always.
	TooOld   int `json:"too_old"`
	Replayed int `json:"replayed"`
	Released int `json:"released"`
	// WillFail letters have a signer that is blocked, or a key that no live worker trusts, or are amendments that a
	// worker of the first release might take, which would spoil them. The verified ones are left out. The
	// others are not, since their key may be one that the workers are only now reading.
	WillFail int `json:"will_fail"`
	// Refused says that the guard is irreversible and has no replay check, so that only letters with outputs are released.
	Refused bool `json:"refused"`
	// Checked says that the guard will ask its replay check about each letter.
	Checked bool `json:"checked"`
	// Stopped says why the guard takes no letter just now: it is paused, or its circuit breaker is open.
	Stopped string `json:"stopped,omitzero"`
	// ConsumerSeen is when a consumer of the guard last announced itself, which each does every hour.
	ConsumerSeen time.Time `json:"consumer_seen,omitzero"`
}

// Plan is a drain's dry run. It changes nothing, and runs no check: it tells only what the store knows.
func (c *Client) Plan(ctx context.Context, cfg DrainConfig) ([]PlannedGroup, error) {
	if err := cfg.setDefaults(); err != nil {
		return nil, ours(err)
	}
	groups := map[[2]string]*PlannedGroup{}
	var ordered lanes
	err := c.eachGuard(ctx, cfg.Filter.Guard, func(guard string) error {
		facts, err := c.knowledgeOf(ctx, guard)
		if err != nil {
			return err
		}
		stopped, err := c.whyStopped(ctx, guard)
		if err != nil {
			return err
		}
		return c.walk(ctx, backend.Range{Guard: guard}, cfg.Filter, func(e entry) error {
			a, err := c.assess(ctx, e, facts, cfg)
			name := [2]string{guard, e.group()}
			group := cmp.Or(groups[name], &PlannedGroup{Stopped: stopped})
			groups[name] = group
			group.count(e, a, facts)
			switch {
			case !a.eligible || cfg.Limit == 0:
			case a.seq > 0:
				ordered.add(a.candidate)
			default:
				group.ToRelease, cfg.Limit = group.ToRelease+1, cfg.Limit-1
			}
			return err
		})
	})
	for _, l := range slices.Concat(ordered.first(cfg.Limit)...) {
		groups[[2]string{l.guard, l.group}].ToRelease++
	}
	var plan []PlannedGroup
	for _, name := range slices.SortedFunc(maps.Keys(groups), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		plan = append(plan, *groups[name])
	}
	return plan, ours(err)
}

func (g *PlannedGroup) count(e entry, a assessment, facts knowledge) {
	g.add(e.Letter)
	g.Refused, g.Checked, g.ConsumerSeen = g.Refused || a.refused, facts.Consumer.Replay == letter.ReplayChecked, facts.Consumer.Seen
	if !e.IssuedAt.IsZero() && (g.OldestMessage.IsZero() || e.IssuedAt.Before(g.OldestMessage)) {
		g.OldestMessage = e.IssuedAt
	}
	for count, holds := range map[*int]bool{
		&g.KnownDone: a.done, &g.MayHaveRun: !a.done && (e.MayHaveRun || a.ran || a.tooOld), &g.Unverified: !e.Verified,
		&g.TooOld: a.tooOld, &g.Replayed: e.Replays > 0, &g.Released: e.Released, &g.WillFail: a.willFail || a.tooNew,
	} {
		if holds {
			*count++
		}
	}
}

type assessment struct {
	done, ran, tooOld, tooNew, refused, willFail, eligible bool
	// claim is the record under its ID, whichever action that is of.
	claim backend.Record
	// candidate is set if the letter is eligible.
	candidate
}

// knowledge is what the store knows of how a guard will take a letter.
type knowledge struct {
	letter.Facts
	blocks flow.Blocks
	// takers are the workers that may take it, or none if there may be others.
	takers []roster.Worker
	// oldWorker says that one of the first release has been seen lately.
	oldWorker bool
}

func (c *Client) knowledgeOf(ctx context.Context, guard string) (k knowledge, err error) {
	crew, err := c.crewOf(ctx, guard)
	if k.Facts, k.oldWorker = crew.facts, !crew.facts.Consumer.OldWorker(crew.now).IsZero(); !k.oldWorker {
		k.takers = crew.live()
	}
	if err == nil {
		k.blocks, err = flow.ReadBlocks(ctx, c.store)
	}
	return k, err
}

// refusesSigner reports whether a letter's token is known to be refused for its signer. One that names none is left to the guard.
func (c *Client) refusesSigner(ctx context.Context, e entry, k knowledge) (bool, error) {
	if len(k.takers) == 0 && len(k.blocks) == 0 || slices.ContainsFunc(k.takers, func(w roster.Worker) bool { return !w.Enforced }) {
		return false, nil
	}
	issuer, keyID, err := c.signerOf(ctx, e)
	trusted := len(k.takers) == 0 || keyID == "" || slices.ContainsFunc(k.takers, func(w roster.Worker) bool { return w.MayTrust(issuer, keyID) })
	return !trusted || k.blocks.Bar(issuer, []string{keyID}, e.Amender == ""), err
}

func (c *Client) assess(ctx context.Context, e entry, facts knowledge, cfg DrainConfig) (assessment, error) {
	// A letter with outputs runs nothing, so it needs no replay check.
	a := assessment{done: e.head.Outputs > 0, refused: e.head.Outputs == 0 && facts.Consumer.Replay == letter.ReplayRefused}
	if len(e.head.Claim) == len(backend.Key{}) && len(e.head.Action) == len(backend.Fingerprint{}) {
		rec, err := c.store.Look(ctx, backend.Key(e.head.Claim))
		if err != nil {
			return a, err
		}
		if a.claim = rec; rec.Fingerprint == backend.Fingerprint(e.head.Action) {
			a.done, a.ran = a.done || decide.Succeeded(rec), rec.Ran
		}
	}
	// The letter may wait for the whole of the patience, and clocks differ.
	age := time.Now().Add(cfg.Patience).Sub(e.head.Born(e.RejectedAt))
	a.tooOld = !a.done && age >= facts.Rules.ClaimRetention-time.Minute
	// The store does not know which order a guard keeps, so this goes by the one that refuses more.
	rules := decide.Order{Latest: true, Retention: facts.Rules.OrderRetention}
	if key, number := e.place(); !a.done && !a.tooOld && number > 0 && rules.Retention > 0 && rules.Outlived(age) {
		seq, err := c.store.Sequence(ctx, key)
		if err != nil {
			return a, err
		}
		a.tooOld = rules.Forgotten(number, seq)
	}
	var err error
	if a.willFail, err = c.refusesSigner(ctx, e, facts); err != nil {
		return a, err
	}
	a.tooNew = e.Amender != "" && facts.oldWorker
	a.eligible = !a.refused && !a.tooNew && (!a.willFail || !e.Verified) && !e.Released && (!a.tooOld || cfg.InsecureIncludeOld) && (e.Replays == 0 || cfg.IncludeReplayed)
	if a.eligible {
		a.candidate, err = c.candidateOf(ctx, e, facts.Facts)
	}
	return a, err
}
