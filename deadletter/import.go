package deadletter

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/textfile"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/transport"
	"github.com/millguard/millguard/verdict"
)

// ImportConfig configures [Client.ImportTopic] and [Client.Import].
type ImportConfig struct {
	// Guard is the one whose letters they become. It must have registered in the store, which it does when its
	// subscriber starts, since its retention, subject fields and encryption apply. For an export the default is each
	// letter's own.
	Guard string
	// Why goes into the history.
	Why string
	// Limit is the most messages to take. The default is all.
	Limit int
	// Idle is how long a topic must be silent to count as empty. The default is 10 seconds.
	Idle time.Duration
	// DryRun reads and checks an export, and stores nothing. A topic has no dry run.
	DryRun bool
}

// ImportTopic moves a backlog, such as a poison topic or a broker's own dead-letter queue, into the store. Each message
// is acked once it is stored, as an unverified letter with the reason imported. It returns how many it took, also with
// an error. It does not close sub.
func (c *Client) ImportTopic(ctx context.Context, sub message.Subscriber, topic string, cfg ImportConfig) (int, error) {
	if sub == nil || cfg.Guard == "" || cfg.DryRun || cfg.Idle < 0 || cfg.Limit < 0 {
		return 0, ours(errors.New("importing a topic takes a subscriber, a Guard, no DryRun, and no negative Idle or Limit"))
	}
	im := c.newImporter(cfg)
	if _, err := im.custody(ctx, cfg.Guard); err != nil {
		return 0, ours(err)
	}
	ctx, unsubscribe := context.WithCancel(ctx)
	defer unsubscribe()
	messages, err := sub.Subscribe(ctx, topic)
	if err != nil {
		return 0, ours(err)
	}
	defer func() {
		unsubscribe()
		go func() { // What the transport has in hand goes back, until it has stopped.
			for msg := range messages {
				msg.Nack()
			}
		}()
	}()
	for !im.full() && err == nil {
		select {
		case msg, open := <-messages:
			if !open {
				err = cmp.Or(ctx.Err(), errors.New("the subscriber closed before the topic was empty"))
			} else if err = im.takeMessage(ctx, msg); err != nil {
				msg.Nack()
			} else {
				msg.Ack()
			}
		case <-time.After(cmp.Or(cfg.Idle, 10*time.Second)):
			return im.finish(ctx, nil)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return im.finish(ctx, err)
}

func (im *importer) takeMessage(ctx context.Context, msg *message.Message) error {
	head := letter.Head{
		Reason: verdict.Imported, Detail: "the message comes from a backlog", Ran: true,
		Topic: letter.Clip(msg.Metadata["topic_poisoned"]),
	}
	if enqueued, told := transport.EnqueueTimeFrom(msg.Context()); told {
		head.FirstRejected = enqueued.UTC()
	}
	body := letter.Body{Message: letter.Capture(msg), Cause: msg.Metadata[wire.PoisonReasonKey]}
	// Two equal messages with no UUID may be two actions, and the first is acked before the second comes.
	id := letter.IDOf(im.cfg.Guard, head.Reason, body.Message, false)
	if msg.UUID == "" {
		id = letter.IDOf(im.cfg.Guard, head.Reason, letter.Message{UUID: []byte(newReference())}, false)
	}
	return im.take(ctx, im.cfg.Guard, id, head, body)
}

// maxLine bounds a line of an export: a letter of the default quota's size, with every byte escaped.
const maxLine = 400 << 20

// Import stores the letters that [Client.Export] wrote. They keep their IDs and reasons, so importing twice adds
// nothing. They count as unverified until a consumer has checked them again, and their retention starts anew. It
// returns how many it read, also with an error, which names the line.
func (c *Client) Import(ctx context.Context, r io.Reader, cfg ImportConfig) (int, error) {
	im := c.newImporter(cfg)
	lines := bufio.NewScanner(textfile.NewReader(r))
	lines.Buffer(nil, maxLine)
	number := 1
	for ; !im.full() && lines.Scan(); number++ {
		if line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff"))); len(line) > 0 {
			if err := cmp.Or(ctx.Err(), im.takeLine(ctx, line)); err != nil {
				return im.finish(ctx, fmt.Errorf("line %d: %w", number, err))
			}
		}
	}
	if err := lines.Err(); err != nil {
		return im.finish(ctx, fmt.Errorf("line %d: %w", number, err))
	}
	return im.finish(ctx, nil)
}

func (im *importer) takeLine(ctx context.Context, line []byte) error {
	e, err := parseExported(line)
	if err != nil {
		return err
	}
	head := letter.Head{
		Topic: letter.Clip(e.Topic), Reason: e.Reason, Detail: letter.ClipTo(e.Detail, letter.MaxCause), IssuedAt: e.IssuedAt,
		Attempts: e.Attempts, Ran: e.MayHaveRun, FirstRejected: *cmp.Or(e.FirstRejected, &e.RejectedAt), Lane: e.Lane,
		Amender: letter.Clip(e.Amender),
	}
	body := letter.Body{Message: e.Message.stored(), Cause: e.Cause, Amendment: letter.Amendment{Original: e.Original, Token: e.AmendmentToken}}
	for _, output := range e.Unpublished {
		body.Outputs = append(body.Outputs, output.stored())
	}
	return im.take(ctx, cmp.Or(im.cfg.Guard, e.Guard), e.ID, head, body)
}

type importer struct {
	*Client
	cfg       ImportConfig
	note      []byte
	custodies map[string]*letter.Custody
	taken     int
	// unnoted are letters that the history has yet to hear of, by guard.
	unnoted map[string][]string
}

func (c *Client) newImporter(cfg ImportConfig) *importer {
	return &importer{
		Client: c, cfg: cfg, custodies: map[string]*letter.Custody{}, unnoted: map[string][]string{},
		note: c.note(letter.Note{Action: string(Imported), Why: cfg.Why, Reference: newReference()}),
	}
}

func (im *importer) full() bool { return im.cfg.Limit > 0 && im.taken >= im.cfg.Limit }

func (im *importer) custody(ctx context.Context, guard string) (_ *letter.Custody, err error) {
	if im.custodies[guard] == nil {
		im.custodies[guard], err = im.custodyOf(ctx, guard)
	}
	return im.custodies[guard], err
}

// custodyOf returns what stores a letter as its guard would.
func (c *Client) custodyOf(ctx context.Context, guard string) (*letter.Custody, error) {
	if err := backend.CheckGuardName(guard); err != nil {
		return nil, err
	}
	facts, err := letter.ReadFacts(ctx, c.store, guard)
	var keys *Keys
	switch {
	case err != nil:
		return nil, err
	case facts.Rules.Version == 0:
		return nil, fmt.Errorf("guard %q: %w; start its consumer once, so that the store learns its retention and subject fields", guard, ErrNotFound)
	case facts.Rules.Encrypted && c.keys == nil:
		return nil, fmt.Errorf("guard %s encrypts its letters, and no keys were given", guard)
	case facts.Rules.Encrypted:
		keys = c.keys
	}
	custody, err := letter.NewCustody(guard, facts.Rules, keys)
	if err == nil {
		custody.Quotas, err = letter.ReadQuotas(ctx, c.store, guard)
	}
	if err != nil {
		return nil, err
	}
	return custody, nil
}

func (im *importer) take(ctx context.Context, guard, id string, head letter.Head, body letter.Body) error {
	custody, err := im.custody(ctx, guard)
	if err != nil {
		return err
	}
	head.Imported, head.MessageID, body.Cause = true, letter.Clip(string(body.Message.UUID)), letter.ClipTo(body.Cause, letter.MaxCause)
	packed, err := custody.Pack(id, head, body)
	if packed.Budget = custody.Quotas.LetterBudget; err == nil && !im.cfg.DryRun {
		if _, err = im.store.PutLetter(ctx, packed, custody.LetterRetention, nil); err == nil {
			im.unnoted[guard] = append(im.unnoted[guard], id)
		}
	}
	if err != nil {
		return err
	}
	if im.taken++; im.taken%pageSize == 0 {
		return im.flush(ctx)
	}
	return nil
}

func (im *importer) flush(ctx context.Context) error {
	for guard, ids := range im.unnoted {
		if err := im.store.Note(context.WithoutCancel(ctx), guard, im.note, ids); err != nil {
			return err
		}
		delete(im.unnoted, guard)
	}
	return nil
}

func (im *importer) finish(ctx context.Context, err error) (int, error) {
	return im.taken, ours(cmp.Or(err, im.flush(ctx)))
}
