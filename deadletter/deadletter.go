// Package deadletter governs the messages that guards have rejected.
//
// A guard with a store keeps each rejected message whole, as it arrived, with the reason, for a limited time. A
// [Client] counts and lists those letters, raises an alarm over them, replays them through their guard, discards them,
// erases a person from them, and moves them in and out. Whatever changes a letter or shows its content goes into a
// history. The same goes for the retention, erasure and encryption of the messages that a guard holds for their turn or
// their rate, and a client shows and skips the gaps that they wait for. It also traces a message by
// its ID, shows a guard's workers, amends a letter, pauses a guard and blocks a key. The millguard command does the same from
// a shell, and package console from a browser.
package deadletter

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/seal"
)

// Store keeps dead letters. The stores under millguard's store folder implement it; other packages cannot.
type Store interface{ backend.Provider }

var (
	// ErrNotFound says that there is no such letter or guard. A letter may have expired.
	ErrNotFound = errors.New("not found")
	// ErrNoKey says that a letter is encrypted with a key that the client was not given.
	ErrNoKey = seal.ErrNoKey
)

// Client works on the letters in one store. It is safe for concurrent use.
type Client struct {
	settings
	store backend.Backend
}

type settings struct {
	actor string
	keys  *Keys
}

// Option configures a Client.
type Option func(*settings) error

// WithActor sets the name that the history records. The default is the user and the host of this process. It is taken
// on trust: whoever has the store's credential can give any.
func WithActor(name string) Option {
	return func(s *settings) error {
		if strings.TrimSpace(name) == "" {
			return errors.New("WithActor: the name is blank")
		}
		s.actor = letter.Clip(name)
		return nil
	}
}

// WithKeys lets the client read and write the contents of letters that a guard has encrypted.
func WithKeys(keys *Keys) Option {
	return func(s *settings) error {
		if !seal.Usable(keys) {
			return errors.New("WithKeys: the keys are nil, or were not made by ParseKeys")
		}
		s.keys = keys
		return nil
	}
}

// NewClient returns a client for store.
func NewClient(store Store, opts ...Option) (*Client, error) {
	b, err := backend.Of(store)
	c := &Client{store: b}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("deadletter: an option is nil")
		}
		err = errors.Join(err, opt(&c.settings))
	}
	if err != nil {
		return nil, ours(err)
	}
	return c, nil
}

func (c *Client) whoami() string {
	if c.actor != "" {
		return c.actor
	}
	return letter.LocalActor()
}

// note returns what goes into the history for an action.
func (c *Client) note(n letter.Note) []byte { return c.encode(note{Note: n}) }

// note is the stored form of an Entry.
type note struct {
	letter.Note
	Key     string `json:"key,omitzero"`
	From    int64  `json:"from,omitzero"`
	Through int64  `json:"through,omitzero"`
	Issuer  string `json:"issuer,omitzero"`
	KeyID   string `json:"key_id,omitzero"`
}

// maxWhy bounds an operator's reason, in bytes.
const maxWhy = 1000

func (c *Client) encode(n note) []byte {
	n.Actor, n.Why = c.whoami(), letter.ClipTo(n.Why, maxWhy)
	stored, _ := letter.Encode(&n) // It has only strings and numbers.
	return stored
}

func newReference() string { return strings.ToLower(rand.Text()[:16]) }

// guards returns the one guard that is named, which the store must know, or else all.
func (c *Client) guards(ctx context.Context, only string) ([]string, error) {
	all, err := c.store.Guards(ctx)
	all = slices.DeleteFunc(all, func(shelf string) bool { _, held := backend.GuardOf(shelf); return held })
	switch {
	case err != nil || only == "":
		return all, err
	case !slices.Contains(all, only):
		return nil, fmt.Errorf("guard %q: %w; the store knows %q", only, ErrNotFound, all)
	}
	return []string{only}, nil
}

// walkShelves visits a guard's held messages before its letters, since one can turn into the other.
func (c *Client) walkShelves(ctx context.Context, guard string, visit func(shelf string, page []entry) error) error {
	for _, shelf := range append(backend.HeldShelves(guard), guard) {
		if err := c.walkPresent(ctx, &backend.Range{Guard: shelf}, func(page []entry) error { return visit(shelf, page) }); err != nil {
			return err
		}
	}
	return nil
}

func needWhy(why string) error {
	if strings.TrimSpace(why) == "" {
		return errors.New("say why, for the history")
	}
	return nil
}

// ours marks an error as this package's.
func ours(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("deadletter: %w", err)
}
