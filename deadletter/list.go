package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/verdict"
)

// pageSize is how many letters are fetched, or changed, at a time.
const pageSize = 200

// Filter selects the letters that match every field that is set. The zero Filter selects all.
type Filter struct {
	// Guard, if the store does not know it, gives [ErrNotFound].
	Guard       string
	Reason      verdict.Reason
	Fingerprint string
	// Issuer and KeyID match only a verified token's.
	Issuer, KeyID string
	// DatedBefore bounds the date that a message gives itself. Whoever has its key can give it any.
	DatedBefore time.Time
	// Since and Until bound when a letter was rejected. Until itself is left out.
	Since, Until time.Time
	// IDs, unless it is nil, selects only these letters. An empty list selects none.
	IDs []string
}

func (f Filter) takesGroup(name string) bool {
	reason, fingerprint := splitGroup(name)
	return (f.Reason == "" || f.Reason == reason) && (f.Fingerprint == "" || f.Fingerprint == fingerprint)
}

func (f Filter) takes(l Letter) bool {
	return f.takesGroup(l.group()) && (f.Issuer == "" || f.Issuer == l.Issuer) && (f.KeyID == "" || f.KeyID == l.KeyID) &&
		(f.DatedBefore.IsZero() || (!l.IssuedAt.IsZero() && l.IssuedAt.Before(f.DatedBefore))) && !l.RejectedAt.Before(f.Since) && !f.past(l)
}

func (f Filter) past(l Letter) bool { return !f.Until.IsZero() && !l.RejectedAt.Before(f.Until) }

// errEnough ends a walk early, without a fault.
var errEnough = errors.New("enough")

// List yields the letters that match, by guard, reason and fingerprint, and then oldest first. It starts after the
// letter whose [Letter.Cursor] is given, or at the first for "". It fetches a page at a time, and ends after an error.
func (c *Client) List(ctx context.Context, filter Filter, cursor string) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		err := c.list(ctx, filter, cursor, func(e entry) error {
			if !yield(e.Letter, nil) {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(Letter{}, ours(err))
		}
	}
}

// Cursor marks the letter's place in a listing. It stays good after the letter has gone.
func (l Letter) Cursor() string {
	return fmt.Sprintf("%s,%s,%d", l.Guard, l.group(), l.RejectedAt.UnixMicro())
}

func parseCursor(cursor string) (backend.Range, error) {
	if cursor == "" {
		return backend.Range{}, nil
	}
	if parts := strings.Split(cursor, ","); len(parts) == 3 {
		if micros, err := strconv.ParseInt(parts[2], 10, 64); err == nil {
			return backend.Range{Guard: parts[0], Group: parts[1], After: time.UnixMicro(micros)}, nil
		}
	}
	return backend.Range{}, errors.New("the cursor is not one that a listing gave")
}

func (c *Client) list(ctx context.Context, filter Filter, cursor string, visit func(entry) error) error {
	start, err := parseCursor(cursor)
	if err != nil {
		return err
	}
	return c.eachGroup(ctx, filter, func(guard string, group backend.Group) error {
		r := backend.Range{Guard: guard, Group: group.Name}
		switch cmp.Or(strings.Compare(guard, start.Guard), strings.Compare(group.Name, start.Group)) {
		case -1:
			return nil
		case 0:
			r.After = start.After
		}
		return c.walk(ctx, r, filter, visit)
	})
}

func (c *Client) eachGroup(ctx context.Context, filter Filter, visit func(guard string, group backend.Group) error) error {
	return c.eachGuard(ctx, filter.Guard, func(guard string) error {
		tally, err := c.store.Tally(ctx, guard)
		for _, group := range tally.Groups {
			if err == nil && filter.takesGroup(group.Name) {
				err = visit(guard, group)
			}
		}
		return err
	})
}

func (c *Client) eachGuard(ctx context.Context, only string, visit func(guard string) error) error {
	guards, err := c.guards(ctx, only)
	for _, guard := range guards {
		if err == nil {
			err = visit(guard)
		}
	}
	return err
}

// walk visits the letters in a range that match, oldest first.
func (c *Client) walk(ctx context.Context, r backend.Range, filter Filter, visit func(entry) error) error {
	return c.walkPages(ctx, r, filter, func(page []entry) error {
		for _, e := range page {
			if err := visit(e); err != nil {
				return err
			}
		}
		return nil
	})
}

// walkPages is walk, a page at a time. No page is empty.
func (c *Client) walkPages(ctx context.Context, r backend.Range, filter Filter, visit func([]entry) error) error {
	if since := filter.Since.Add(-time.Microsecond); since.After(r.After) {
		r.After = since
	}
	r.Limit = pageSize
	for more := true; more; {
		stored, err := c.fetch(ctx, r, filter.IDs)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		more = len(stored) == pageSize && filter.IDs == nil
		var page []entry
		for _, s := range stored {
			e := describe(s)
			if r.After, more = s.Stored, more && !filter.past(e.Letter); filter.takes(e.Letter) && !e.onlyAPlace() {
				page = append(page, e)
			}
		}
		if len(page) > 0 {
			if err := visit(page); err != nil {
				return err
			}
		}
	}
	return nil
}

// walkPresent is walkPages for what is stored now, since an inbox can fill faster than it is read. It moves r past that.
func (c *Client) walkPresent(ctx context.Context, r *backend.Range, visit func([]entry) error) error {
	tally, err := c.store.Tally(ctx, r.Guard)
	if err != nil || len(tally.Groups) == 0 {
		return err
	}
	from := *r
	r.After = newest(tally)
	return c.walkPages(ctx, from, Filter{Until: r.After.Add(time.Microsecond)}, visit)
}

// newest and oldest return when a shelf's last and first letter were stored, or zero.
func newest(tally backend.Tally) (at time.Time) {
	for _, group := range tally.Groups {
		if group.Newest.After(at) {
			at = group.Newest.UTC()
		}
	}
	return at
}

func oldest(tally backend.Tally) (at time.Time) {
	for _, group := range tally.Groups {
		if at.IsZero() || group.Oldest.Before(at) {
			at = group.Oldest.UTC()
		}
	}
	return at
}

// fetch returns the next page of a range or, if there are IDs, those of them that are in it.
func (c *Client) fetch(ctx context.Context, r backend.Range, ids []string) ([]backend.Letter, error) {
	if ids == nil {
		return c.store.ListLetters(ctx, r)
	}
	var found []backend.Letter
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		stored, there, err := c.store.GetLetter(ctx, r.Guard, id)
		if err != nil {
			return nil, err
		}
		if there && stored.Stored.After(r.After) && (r.Group == "" || r.Group == stored.Group) {
			stored.Body = nil
			found = append(found, stored)
		}
	}
	slices.SortFunc(found, func(a, b backend.Letter) int { return a.Stored.Compare(b.Stored) })
	return found, nil
}

func idsOf(page []entry) []string {
	ids := make([]string, len(page))
	for i, e := range page {
		ids[i] = e.ID
	}
	return ids
}

// Group is the letters of one guard that failed alike.
type Group struct {
	Guard       string         `json:"guard"`
	Reason      verdict.Reason `json:"reason"`
	Fingerprint string         `json:"fingerprint"`
	// Sample is the ID of the oldest letter, whose [Content] has a sample of the cause, and Detail is that letter's.
	Sample  string    `json:"sample"`
	Detail  string    `json:"detail"`
	Letters int       `json:"letters"`
	Oldest  time.Time `json:"oldest"`
	Newest  time.Time `json:"newest"`
}

func (g *Group) add(l Letter) {
	if g.Letters++; g.Letters == 1 {
		g.Guard, g.Reason, g.Fingerprint, g.Sample, g.Detail, g.Oldest = l.Guard, l.Reason, l.Fingerprint, l.ID, l.Detail, l.RejectedAt
	}
	g.Newest = l.RejectedAt
}

// Groups counts the letters that match, in the order of [Client.List]. It reads every letter only for a filter by
// signer, time or ID.
func (c *Client) Groups(ctx context.Context, filter Filter) ([]Group, error) {
	whole := filter.Issuer == "" && filter.KeyID == "" && filter.DatedBefore.IsZero() && filter.Since.IsZero() && filter.Until.IsZero() && filter.IDs == nil
	var groups []Group
	err := c.eachGroup(ctx, filter, func(guard string, counted backend.Group) error {
		var group Group
		r := backend.Range{Guard: guard, Group: counted.Name, Limit: 1}
		if !whole {
			if err := c.walk(ctx, r, filter, func(e entry) error { group.add(e.Letter); return nil }); err != nil {
				return err
			}
		} else if first, err := c.store.ListLetters(ctx, r); err != nil {
			return err
		} else if len(first) > 0 {
			group.add(describe(first[0]).Letter)
			group.Letters, group.Newest = counted.Letters, counted.Newest.UTC()
		}
		if group.Letters > 0 {
			groups = append(groups, group)
		}
		return nil
	})
	return groups, ours(err)
}
