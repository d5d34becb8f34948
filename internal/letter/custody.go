package letter

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/digest"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/seal"
)

// maxSubjects bounds the tags of one letter, or of one message's outputs. One with more counts as unparsed.
const maxSubjects = 1000

// Custody applies a guard's Rules to what it stores.
type Custody struct {
	Rules
	Guard string
	Keys  *seal.Keys
	// Quotas are zero for a guard that keeps no letters in its store.
	Quotas Quotas
	// Read returns the subjects in a message, and whether those are all. Only a guard whose Rules are Coded has it.
	Read func(*message.Message) (subjects []string, whole bool)

	paths      []*jsonfield.Path
	typePaths  map[string][]*jsonfield.Path
	typeField  *jsonfield.Path
	registered atomic.Bool
}

// NewCustody returns the custody of a guard. keys may be nil.
func NewCustody(guard string, rules Rules, keys *seal.Keys) (*Custody, error) {
	c := &Custody{Rules: rules, Guard: guard, Keys: keys}
	c.SubjectFields, c.Encrypted = slices.Clone(rules.SubjectFields), seal.Usable(keys)
	if keys != nil && !c.Encrypted {
		return nil, errors.New("the encryption keys were not made by deadletter.ParseKeys")
	}
	var faults []error
	parse := func(pointers ...string) (paths []*jsonfield.Path) {
		for _, pointer := range pointers {
			path, err := jsonfield.Parse(pointer)
			paths, faults = append(paths, path), append(faults, err)
		}
		return paths
	}
	c.paths, c.typePaths = parse(rules.SubjectFields...), map[string][]*jsonfield.Path{}
	for name, pointers := range rules.TypeFields {
		c.typePaths[name] = parse(pointers...)
	}
	if rules.TypeField != "" {
		c.typeField = parse(rules.TypeField)[0]
	}
	if err := errors.Join(faults...); err != nil {
		return nil, fmt.Errorf("a subject field: %w", err)
	}
	return c, nil
}

// Register tells the store the rules, once, so that nothing is stored where the data map does not show it.
func (c *Custody) Register(ctx context.Context, store backend.Letters) error {
	if c.registered.Load() {
		return nil
	}
	err := c.Announce(ctx, store)
	c.registered.Store(err == nil)
	return err
}

// Announce tells the store the rules and the quotas.
func (c *Custody) Announce(ctx context.Context, store backend.Letters) error {
	rules, quotas := c.Rules, c.Quotas
	if err := SetFact(ctx, store, c.Guard, &rules); err != nil || quotas == (Quotas{}) {
		return err
	}
	return SetFact(ctx, store, c.Guard, &quotas)
}

// Registered reports whether the store has the rules.
func (c *Custody) Registered() bool { return c.registered.Load() }

// Pack returns a letter as the store takes it: grouped, tagged with its subjects, and sealed.
func (c *Custody) Pack(id string, head Head, body Body) (backend.Letter, error) {
	return c.PackOn(c.Guard, id, head, body)
}

// HeldRetention is how long a message is held at the most: it must not outlast its claim.
func (c *Custody) HeldRetention() time.Duration { return min(c.LetterRetention, c.ClaimRetention) }

// PackOn is Pack for any of the guard's shelves.
func (c *Custody) PackOn(shelf, id string, head Head, body Body) (backend.Letter, error) {
	claimed := body.Message.Claimed()
	if head.IssuedAt.IsZero() && head.Issuer == "" {
		head.IssuedAt = claimed.issuedAt()
	}
	if head.Issuer == "" {
		head.ClaimedIssuer, head.KeyID = body.Message.Signer()
	}
	for _, date := range []*time.Time{&head.IssuedAt, &head.FirstRejected} {
		if date.Year() < 0 || date.Year() > 9999 { // A sender chose it, and JSON has no form for it.
			*date = time.Time{}
		}
	}
	if head.Claim == nil {
		head.Claim, head.Action = claimed.claim(c.Guard, c.TypeKey, body.Message)
	}
	head.Outputs, head.PayloadSize = len(body.Outputs), len(body.Message.Payload)
	packed := backend.Letter{Guard: shelf, ID: id, Group: groupOf(head, body.Cause)}
	packed.Subjects, packed.Unparsed = c.subjects(body.Message, body.Outputs, head.Subject, claimed.Subject)
	if body.Amended() {
		more, unparsed := c.subjects(body.Original(), nil)
		packed.Subjects, packed.Unparsed = slices.Compact(slices.Sorted(slices.Values(append(packed.Subjects, more...)))), packed.Unparsed || unparsed
	}
	var err error
	if packed.Head, err = Encode(&head); err != nil {
		return packed, err
	}
	plain, err := Encode(&body)
	packed.Body = seal.Seal(c.Keys, plain, Place(packed))
	return packed, err
}

// Place is what a letter's body is sealed for.
func Place(l backend.Letter) string { return "letter " + l.Guard + " " + l.ID }

// Unpack returns a whole letter's body. keys may be nil.
func Unpack(keys *seal.Keys, l backend.Letter) (Body, error) {
	var body Body
	plain, err := seal.Open(keys, l.Body, Place(l))
	if err != nil {
		return body, err
	}
	return body, Decode(plain, &body)
}

// PackOutputs returns a handler's outputs as its claim holds them. They are about whoever its message was about.
func (c *Custody) PackOutputs(key backend.Key, from Message, subject string, outputs []Message) ([]byte, error) {
	tags, unparsed := c.subjects(from, outputs, subject)
	if unparsed {
		tags = append(tags, othersTag)
	}
	plain, err := Encode(&Outputs{Messages: outputs, Subjects: tags})
	return seal.Seal(c.Keys, plain, outputsPlace(key)), err
}

// UnpackOutputs undoes PackOutputs.
func UnpackOutputs(keys *seal.Keys, key backend.Key, data []byte) (Outputs, error) {
	var stored Outputs
	plain, err := seal.Open(keys, data, outputsPlace(key))
	if err != nil {
		return stored, err
	}
	return stored, Decode(plain, &stored)
}

func outputsPlace(key backend.Key) string { return "outputs " + hex.EncodeToString(key[:]) }

// subjects returns the tags of everyone whom a message and its outputs name, and whether it may name others.
func (c *Custody) subjects(msg Message, outputs []Message, subjects ...string) (tags []string, unparsed bool) {
	paths, typed := c.pathsOf(msg)
	found, whole := c.subjectsOf(msg, paths)
	inOutputs, unread := subjectsOfOutputs(paths, outputs)
	subjects, unparsed = slices.Concat(subjects, found, inOutputs), msg.unreadable() || !whole || unread || !typed && c.Read == nil
	// Nothing says what an output's codec is.
	unparsed = unparsed || c.Coded && len(outputs) > 0 && len(c.paths)+len(c.typePaths) > 0
	seen := map[string]bool{"": true}
	for _, subject := range subjects {
		if seen[subject] {
			continue
		}
		if len(tags) == maxSubjects {
			return tags, true
		}
		seen[subject], tags = true, append(tags, Tag(subject))
	}
	return tags, unparsed
}

func (c *Custody) subjectsOf(msg Message, paths []*jsonfield.Path) (subjects []string, whole bool) {
	if c.Read != nil {
		arrived := msg.Restore(context.Background())
		subjects, whole = c.Read(arrived)
		// Entries that were added or changed on the way can make it read as another message than the one that was signed.
		if claimed := msg.Claimed(); claimed.ID != "" {
			arrived.Metadata = claimed.Metadata
			signed, read := c.Read(arrived)
			subjects, whole = append(subjects, signed...), whole && read
		}
		return subjects, whole
	}
	whole = !c.Coded || len(paths) == 0
	for _, path := range paths {
		found, read := path.Collect(msg.Payload)
		subjects, whole = append(subjects, found...), whole && read
	}
	return subjects, whole
}

// pathsOf returns the subject fields of every type that the message may have, and whether its type is known.
func (c *Custody) pathsOf(msg Message) ([]*jsonfield.Path, bool) {
	if len(c.typePaths) == 0 {
		return c.paths, true
	}
	var names []string
	if c.typeField != nil {
		names, _ = c.typeField.Collect(msg.Payload)
	} else if name, has := msg.entry(c.TypeKey); has {
		names = append(names, string(name))
	}
	if signed, has := msg.Claimed().Metadata[c.TypeKey]; has && c.typeField == nil {
		names = append(names, signed)
	}
	paths, typed := slices.Clone(c.paths), len(names) > 0
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		own, known := c.typePaths[name]
		paths, typed = append(paths, own...), typed && known
	}
	return paths, typed
}

// Tag stands for a data subject in an index. An e-mail address is the same in any case; other IDs are not.
func Tag(subject string) string {
	if subject = strings.TrimSpace(subject); strings.Contains(subject, "@") {
		subject = strings.ToLower(subject)
	}
	sum := digest.Of("millguard subject 1", subject)
	return hex.EncodeToString(sum[:16])
}

// Born returns when the message began to age: its own date, else when it was first rejected. It is zero for an
// imported message that has neither.
func (h Head) Born(stored time.Time) time.Time {
	switch {
	case !h.IssuedAt.IsZero():
		return h.IssuedAt
	case h.Imported:
		return h.FirstRejected
	}
	return stored
}
