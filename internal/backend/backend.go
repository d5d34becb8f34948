// Package backend is the contract between millguard and its stores. It is internal so that it can grow: users hold a
// store only as a [Provider], which they can neither call nor implement.
//
// Every write may be sent twice, or arrive late, because clients resend a command whose reply was lost. Each method
// says why that is harmless. An error means that the write may or may not have been applied.
package backend

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
)

// ErrClosed says that the store will never answer again, so there is no point in waiting for it.
var ErrClosed = errors.New("the store's client is closed")

// Backend is one store.
type Backend interface {
	Claims
	Letters
	Releases
	Holds
	Rooms
	Sequences
	Rates
	Flows
	Boards
	// Durable reports whether what is stored outlives this process.
	Durable() bool
}

// Provider is a store as users see it.
type Provider interface{ backend() Backend }

// Handle makes the type that embeds it a Provider.
type Handle struct{ b Backend }

// NewHandle returns the Handle of b.
func NewHandle(b Backend) Handle { return Handle{b} }

func (h Handle) backend() Backend { return h.b }

// Of returns the Backend behind a store, or an error if the store did not come from its constructor.
func Of(p Provider) (Backend, error) {
	if value := reflect.ValueOf(p); p == nil || (value.Kind() == reflect.Pointer && value.IsNil()) || p.backend() == nil {
		return nil, errors.New("the store is nil, or was not made by its package's New")
	}
	return p.backend(), nil
}

var guardName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]{0,127}$`)

// CheckGuardName refuses a name that could not go as it is into a store's key, a log line or a command line.
func CheckGuardName(name string) error {
	if !guardName.MatchString(name) {
		return fmt.Errorf("the name %q must be 1 to 128 letters, digits and . _ : / - and start with a letter or digit", name)
	}
	return nil
}
