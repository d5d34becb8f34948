// Package order is the inside of an ordering.Policy: its settings, how it names a message's place, and how a
// turn is taken and passed on.
package order

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/digest"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/verdict"
)

// Rules are a policy's settings.
type Rules struct {
	Latest                bool
	GapTimeout, Retention time.Duration
	MaxAhead              int64
	// StartWait is how long the first messages of an unknown key wait for lower ones, if StartAnywhere is set.
	StartAnywhere bool
	StartWait     time.Duration
	// SharedAs stands for the guard's name in a key.
	SharedAs      string
	AcrossIssuers bool
	// Key and Seq are nil where the place is the token's.
	Key, Seq *locate.Spec
	// KeyField and SeqField are set where those are in the payload.
	KeyField, SeqField *jsonfield.Path
	AllowUnordered     bool
}

// Decide returns the settings that say what a number means.
func (r *Rules) Decide() decide.Order {
	return decide.Order{
		Latest: r.Latest, GapTimeout: r.GapTimeout, Retention: r.Retention, MaxAhead: r.MaxAhead, StartAnywhere: r.StartAnywhere, StartWait: r.StartWait,
	}
}

// Provider is a policy as users see it.
type Provider interface{ rules() *Rules }

// Handle makes the type that embeds it a Provider.
type Handle struct{ r *Rules }

// NewHandle returns the Handle of r.
func NewHandle(r *Rules) Handle { return Handle{r} }

func (h Handle) rules() *Rules { return h.r }

// Of returns the rules of a policy that is not nil.
func Of(p Provider) (*Rules, error) {
	if p.rules() == nil {
		return nil, errors.New("the ordering policy was not made by ordering.InSequence or ordering.LatestWins")
	}
	return p.rules(), nil
}

// Place is a message's place in a sequence. Seq is 0 for a message that has none.
type Place struct {
	Key backend.Key
	Seq int64
}

// PlaceOf returns the place of a message, or a rejection if it should have one and has not. token may be nil.
func (r *Rules) PlaceOf(guard string, token *authz.Token, read func() *payload.Reading) (Place, error) {
	var issuer, key string
	var seq int64
	if token != nil {
		issuer = token.Originator().Issuer()
		key, seq, _ = token.Order()
	}
	if r.Key != nil {
		var err error
		if key, seq, err = r.sourced(read()); err != nil {
			return Place{}, err
		}
	}
	if seq == 0 {
		if r.AllowUnordered {
			return Place{}, nil
		}
		return Place{}, &verdict.Rejection{Reason: verdict.MissingID, Detail: "the message has no place in a sequence"}
	}
	return Place{r.KeyOf(guard, issuer, key), seq}, nil
}

// KeyOf names a sequence in the store. Stored sequences depend on it, so it never changes.
func (r *Rules) KeyOf(guard, issuer, key string) backend.Key {
	scope := "guard " + guard
	if r.SharedAs != "" {
		scope = "shared " + r.SharedAs
	}
	if r.AcrossIssuers {
		issuer = ""
	}
	sum := digest.Of("millguard order 1", scope, issuer, key)
	return backend.Key(sum[:])
}

func (r *Rules) sourced(reading *payload.Reading) (string, int64, error) {
	key, err := reading.Find(r.Key, verdict.MissingID)
	if err != nil {
		return "", 0, err
	}
	number, err := reading.Find(r.Seq, verdict.MissingID)
	if err != nil || number == (jsonfield.Value{}) {
		return "", 0, err
	}
	if !key.IsID() {
		return "", 0, &verdict.Rejection{Reason: verdict.MissingID, Detail: fmt.Sprintf("%s must be a string that is not empty, or an integer", r.Key)}
	}
	seq, err := strconv.ParseInt(number.Text, 10, 64)
	if err != nil && r.Latest {
		if at, isTime := locate.ParseTime(number.Text); isTime {
			seq, err = at.UnixMicro(), nil
		}
	}
	if err != nil || seq < 1 || seq > backend.MaxSeq {
		return "", 0, &verdict.Rejection{Reason: verdict.OutOfBounds, Detail: fmt.Sprintf("%s must be an integer from 1 to 2^53-1, or under LatestWins a time", r.Seq)}
	}
	return key.Text, seq, nil
}
