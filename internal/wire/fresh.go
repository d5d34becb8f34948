package wire

import (
	"fmt"
	"time"

	"github.com/millguard/millguard/verdict"
)

// Dates are the times that a message states. Due and Expires may be zero.
type Dates struct {
	Issued, Due, Expires time.Time
}

// Start is when the freshness window opens.
func (d Dates) Start() time.Time {
	if d.Due.IsZero() {
		return d.Issued
	}
	return d.Due
}

// Early returns a from_future rejection if the message is dated after now, or is not yet due.
func (d Dates) Early(now time.Time, skew time.Duration) error {
	latest := now.Add(skew)
	switch {
	case d.Issued.After(latest):
		return &verdict.Rejection{
			Reason: verdict.FromFuture,
			Detail: fmt.Sprintf("the message is dated more than %s ahead of this clock", skew),
		}
	case d.Due.After(latest):
		return &verdict.Rejection{Reason: verdict.FromFuture, Detail: "the message came before it is due (nbf)"}
	}
	return nil
}

// Late returns a stale rejection if seen is past the window or the expiry, whichever is earlier.
func (d Dates) Late(seen time.Time, window, skew time.Duration) error {
	earliest := seen.Add(-skew)
	switch {
	case earliest.After(d.Start().Add(window)):
		return &verdict.Rejection{
			Reason: verdict.Stale,
			Detail: fmt.Sprintf("the message is older than the window of %s", window),
		}
	case !d.Expires.IsZero() && !earliest.Before(d.Expires):
		return &verdict.Rejection{Reason: verdict.Stale, Detail: "the token has expired (exp)"}
	}
	return nil
}

// LastSecond is the end of the year 9999, in seconds since the epoch. No date is later.
const LastSecond = 253402300799
