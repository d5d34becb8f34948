package deadletter

import (
	"context"
	"fmt"
	"strings"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
)

// Found is a letter with what the rest of the store knows of it. Its MayHaveRun also goes by its claim and its age.
type Found struct {
	Letter
	// KnownDone, TooOld and WillFail are as in a [PlannedGroup].
	KnownDone bool `json:"known_done"`
	TooOld    bool `json:"too_old"`
	WillFail  bool `json:"will_fail,omitzero"`
}

// Find returns the letter with an ID, or the only one whose ID starts with 8 or more digits. Those take reading the head
// of every letter. guard may be "" for any.
func (c *Client) Find(ctx context.Context, guard, id string) (Found, error) {
	e, err := c.find(ctx, guard, id)
	if err != nil {
		return Found{}, ours(err)
	}
	plan, err := c.Plan(ctx, DrainConfig{Filter: Filter{Guard: e.Guard, IDs: []string{e.ID}}})
	found := Found{Letter: e.Letter}
	for _, g := range plan {
		found.KnownDone, found.TooOld, found.WillFail, found.MayHaveRun = g.KnownDone > 0, g.TooOld > 0, g.WillFail > 0, g.MayHaveRun+g.KnownDone > 0
	}
	return found, err
}

func (c *Client) find(ctx context.Context, guard, id string) (found entry, err error) {
	var filter Filter
	if id = strings.ToLower(strings.TrimSpace(id)); !letter.StartsID(id) {
		return found, fmt.Errorf("%.64q is not a letter's ID, which is 32 hex digits, or the first 8 or more of them", id)
	} else if letter.IsID(id) {
		filter.IDs = []string{id}
	}
	err = c.eachGuard(ctx, guard, func(guard string) error {
		return c.walk(ctx, backend.Range{Guard: guard}, filter, func(e entry) error {
			switch {
			case !strings.HasPrefix(e.ID, id):
			case found.ID == e.ID:
				return fmt.Errorf("guards %s and %s both have that letter; name one", found.Guard, e.Guard)
			case found.ID != "":
				return fmt.Errorf("letters %s and %s both start with %s; give more digits", found.ID, e.ID, id)
			default:
				found = e
			}
			return nil
		})
	})
	if err == nil && found.ID == "" {
		err = fmt.Errorf("%w: there is no such letter; the history tells if it was released, amended, discarded, erased or expired", ErrNotFound)
	}
	return found, err
}
