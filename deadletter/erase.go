package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
)

// Erasure says what [Client.Erase] is to erase. Set Subject, Text or both.
type Erasure struct {
	// Subject is an originator, or a value of one of a guard's subject fields. It is found through an index. An e-mail
	// address matches in any case, and anything else only exactly.
	Subject string
	// Text, of 4 characters or more, is looked for in any case in everything that is stored, which takes reading it
	// all. It finds what could not be parsed, and what is in no subject field.
	Text string
	// Guard limits the erasure to one. The default is every guard.
	Guard string
	// Why goes into the history, with the subject and the text taken out of it.
	Why string
	// DryRun counts, and erases nothing. With a Text it tells of contents, so with a Why the history records the search.
	DryRun bool
}

// Receipt says what an erasure did. It does not name the person, so it can be kept.
type Receipt struct {
	// Reference names the erasure in the history.
	Reference string    `json:"reference"`
	At        time.Time `json:"at"`
	Actor     string    `json:"actor"`
	DryRun    bool      `json:"dry_run,omitzero"`
	// Guards has every guard that was searched.
	Guards []ErasedFrom `json:"guards"`
	// Remains names the places that may still hold the person's data.
	Remains []string `json:"remains"`
}

// ErasedFrom is one guard's part of a Receipt.
type ErasedFrom struct {
	Guard   string `json:"guard"`
	Letters int    `json:"letters"`
	// Held counts held messages, those of the inbox too. One that had a place in a sequence leaves a gap.
	Held int `json:"held"`
	// Outputs counts the messages whose unpublished outputs were erased. They will not be published.
	Outputs int `json:"outputs"`
	// Unparsed counts the letters, held messages and messages with unpublished outputs that remain, and whose subjects
	// could not all be read. A scan for Text covers them.
	Unparsed int `json:"unparsed,omitzero"`
	// Unreadable counts what could not be searched: it is damaged, or encrypted with a key that was not given.
	Unreadable int `json:"unreadable,omitzero"`
}

// Total returns how much was erased.
func (r Receipt) Total() int {
	total := 0
	for _, g := range r.Guards {
		total += g.Letters + g.Held + g.Outputs
	}
	return total
}

// Complete reports whether everything could be searched.
func (r Receipt) Complete() bool {
	return !slices.ContainsFunc(r.Guards, func(g ErasedFrom) bool { return g.Unparsed+g.Unreadable > 0 })
}

// Erase deletes everything in the store that is about one person: whole letters, released or not, held messages,
// unpublished outputs, and their index entries. The receipt is good even with an error, and says how far it got.
func (c *Client) Erase(ctx context.Context, erasure Erasure) (Receipt, error) {
	e := &eraser{Client: c, Erasure: erasure, receipt: Receipt{Reference: newReference(), At: time.Now().UTC(), Actor: c.whoami(), DryRun: erasure.DryRun}}
	e.Subject, e.Text = strings.TrimSpace(e.Subject), strings.TrimSpace(e.Text)
	switch {
	case e.Subject == "" && e.Text == "":
		return e.receipt, ours(errors.New("name a subject or a text to erase"))
	case e.Text != "" && utf8.RuneCountInString(e.Text) < 4:
		return e.receipt, ours(errors.New("a text of under 4 characters would match other people's letters"))
	}
	for _, erased := range []string{e.Subject, e.Text} {
		if erased != "" {
			e.Why = regexp.MustCompile("(?i)"+regexp.QuoteMeta(strings.ToValidUTF8(erased, "?"))).ReplaceAllLiteralString(e.Why, "[erased]")
		}
	}
	err := c.eachGuard(ctx, e.Guard, func(guard string) error {
		from := ErasedFrom{Guard: guard}
		err := e.eraseFrom(ctx, &from)
		e.receipt.Guards = append(e.receipt.Guards, from)
		return err
	})
	if err == nil && !e.DryRun && e.receipt.Total() == 0 {
		err = c.eachGuard(ctx, e.Guard, func(guard string) error { return e.noteSearch(ctx, guard) })
	}
	if len(e.topics) == 0 {
		e.receipt.Remains = append(e.receipt.Remains, "the source topics, for as long as the broker keeps them")
	}
	for _, topic := range e.topics {
		e.receipt.Remains = append(e.receipt.Remains, fmt.Sprintf("the source topic %q, for as long as the broker keeps it", topic))
	}
	e.receipt.Remains = append(e.receipt.Remains,
		"other topics and queues, poison topics included, and whatever handlers wrote",
		"exports, and the store's own backups, replicas' disks and append-only files until they are rewritten",
		"logs, which hold message IDs; and claims, order records and rate buckets, which hold only hashes")
	return e.receipt, ours(err)
}

type eraser struct {
	*Client
	Erasure
	receipt Receipt
	topics  []string
}

func (e *eraser) noteOf(outputs int) []byte {
	return e.note(letter.Note{Action: string(Erased), Why: e.Why, Reference: e.receipt.Reference, Outputs: outputs})
}

// noteSearch records one that erases nothing, if it has a reason, since its count tells something of the contents.
func (e *eraser) noteSearch(ctx context.Context, guard string) error {
	if e.Why == "" {
		return nil
	}
	return e.store.Note(ctx, guard, e.note(letter.Note{Action: string(Searched), Why: e.Why, Reference: e.receipt.Reference}), nil)
}

func (e *eraser) addTopic(topic string) {
	if topic != "" && !slices.Contains(e.topics, topic) {
		e.topics = append(e.topics, topic)
	}
}

// eraseFrom takes held messages, then outputs, then letters, since each can turn into the next.
func (e *eraser) eraseFrom(ctx context.Context, from *ErasedFrom) error {
	facts, err := letter.ReadFacts(ctx, e.store, from.Guard)
	if err != nil {
		return err
	}
	e.addTopic(facts.Consumer.Topic)
	if e.DryRun {
		if err := e.noteSearch(ctx, from.Guard); err != nil {
			return err
		}
	}
	if err := e.eraseShelves(ctx, from, backend.HeldShelves(from.Guard), heldPasses, &from.Held); err != nil {
		return err
	}
	if err := e.eraseOutputs(ctx, from, facts.Rules); err != nil {
		return err
	}
	return e.eraseShelves(ctx, from, []string{from.Guard}, 1, &from.Letters)
}

// heldPasses is more than the times that a held message can be stored anew: when it is verified, and when it takes its
// place behind its key. Each pass reads what has come since the last, so one that moves cannot escape them all.
const heldPasses = 4

func (e *eraser) eraseShelves(ctx context.Context, from *ErasedFrom, shelves []string, passes int, erased *int) error {
	searches := make([]search, len(shelves))
	for i, shelf := range shelves {
		searches[i] = search{backend.Range{Guard: shelf, Subject: letter.Tag(e.Subject)}, backend.Range{Guard: shelf}, map[string]bool{}}
	}
	for i := range passes * len(searches) {
		if err := e.search(ctx, from, &searches[i%len(searches)], erased); err != nil {
			return err
		}
	}
	if e.Text != "" {
		return nil
	}
	for _, shelf := range shelves {
		tally, err := e.store.Tally(ctx, shelf)
		if from.Unparsed += tally.Unparsed; err != nil {
			return err
		}
	}
	return nil
}

// search is how far an erasure has got on one shelf.
type search struct {
	bySubject, byText backend.Range
	// indexed keeps a dry run from counting twice a letter that both searches find.
	indexed map[string]bool
}

func (e *eraser) search(ctx context.Context, from *ErasedFrom, s *search, erased *int) (err error) {
	if e.Subject != "" {
		err = e.eraseLetters(ctx, erased, &s.bySubject, func(l entry) (bool, error) {
			s.indexed[l.ID] = true
			return true, nil
		})
	}
	if err != nil || e.Text == "" {
		return err
	}
	return e.eraseLetters(ctx, erased, &s.byText, func(l entry) (bool, error) {
		if s.indexed[l.ID] || contains(e.Text, []byte(l.Subject), []byte(l.MessageID)) {
			return !s.indexed[l.ID], nil
		}
		body, _, err := e.open(ctx, l.Guard, l.ID)
		if errors.As(err, new(unreadable)) {
			from.Unreadable++
			return false, nil
		}
		return contains(e.Text, []byte(body.Cause), body.Amendment.Original) || mentions(e.Text, append(body.Outputs, body.Message)), err
	})
}

func (e *eraser) eraseLetters(ctx context.Context, erased *int, r *backend.Range, matches func(entry) (bool, error)) error {
	return e.walkPresent(ctx, r, func(page []entry) error {
		var ids []string
		for _, l := range page {
			match, err := matches(l)
			if err != nil {
				return err
			}
			if match {
				ids = append(ids, l.ID)
				e.addTopic(l.Topic)
			}
		}
		if len(ids) > 0 && !e.DryRun {
			if _, err := e.store.RemoveLetters(ctx, r.Guard, ids, true, e.noteOf(0)); err != nil {
				return err
			}
		}
		*erased += len(ids)
		return nil
	})
}

func (e *eraser) eraseOutputs(ctx context.Context, from *ErasedFrom, rules letter.Rules) error {
	custody, err := letter.NewCustody(from.Guard, rules, nil)
	if err != nil {
		return err
	}
	err = e.store.EachOutputs(ctx, from.Guard, func(key backend.Key, data []byte) error {
		outputs, err := letter.UnpackOutputs(e.keys, key, data)
		found := letter.NotNamed
		if err == nil && e.Subject != "" {
			found = custody.Search(outputs, e.Subject)
		}
		switch {
		case err != nil:
			from.Unreadable++
		case found == letter.Named || (e.Text != "" && mentions(e.Text, outputs.Messages)):
			if !e.DryRun {
				if err := e.store.DropOutputs(ctx, from.Guard, key); err != nil {
					return err
				}
			}
			from.Outputs++
		case found == letter.MayBeNamed && e.Text == "":
			from.Unparsed++
		}
		return nil
	})
	if from.Outputs > 0 && !e.DryRun {
		err = cmp.Or(err, e.store.Note(ctx, from.Guard, e.noteOf(from.Outputs), nil))
	}
	return err
}
