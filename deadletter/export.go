package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millguard/millguard/internal/backend"
	"github.com/millguard/millguard/internal/intent"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/textsafe"
)

const exportFormat = "millguard-letter/1"

// exported is one line of an export.
type exported struct {
	Format string `json:"format"`
	Letter
	// FirstRejected is set for a letter that was itself imported. It is zero if that time is unknown, and is written
	// even then: without it the next import would take the time of the last for the letter's age.
	FirstRejected *time.Time        `json:"first_rejected,omitempty"`
	Message       *exportedMessage  `json:"message"`
	Unpublished   []exportedMessage `json:"unpublished,omitzero"`
	Cause         string            `json:"cause,omitzero"`
	// Lane is the digest of its inbox key.
	Lane string `json:"lane,omitzero"`
	// Original and AmendmentToken are an amendment's.
	Original       data   `json:"original_payload,omitzero"`
	AmendmentToken string `json:"amendment_token,omitzero"`
}

type exportedMessage struct {
	UUID     data          `json:"uuid"`
	Metadata [][2]data     `json:"metadata"`
	Payload  *data         `json:"payload"`
	Intent   intent.Intent `json:"intent,omitzero"`
}

type data = textsafe.Data

func exportMessage(m letter.Message) exportedMessage {
	e := exportedMessage{UUID: m.UUID, Payload: (*data)(&m.Payload), Intent: m.Intent}
	for _, entry := range m.Metadata {
		e.Metadata = append(e.Metadata, [2]data{entry[0], entry[1]})
	}
	return e
}

func (e exportedMessage) stored() letter.Message {
	m := letter.Message{UUID: e.UUID, Intent: e.Intent}
	if e.Payload != nil {
		m.Payload = *e.Payload
	}
	for _, entry := range e.Metadata {
		m.Metadata = append(m.Metadata, [2][]byte{entry[0], entry[1]})
	}
	return m
}

var (
	reasonCode = regexp.MustCompile(`^[a-z_]{1,32}$`)
	laneDigest = regexp.MustCompile(`^[0-9a-f]{0,64}$`)
)

// parseExported reads one line. encoding/json's errors quote the input, and it would mend invalid UTF-8 in a signed payload.
func parseExported(line []byte) (exported, error) {
	e := exported{Letter: Letter{PayloadSize: -1}}
	err := json.Unmarshal(line, &e)
	wrongType, _ := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !utf8.Valid(line):
		return e, errors.New("the text is neither UTF-8 nor UTF-16")
	case errors.As(err, new(*json.SyntaxError)):
		return e, errors.New("it is not one whole JSON value; an export has one letter on each line")
	case errors.As(err, new(*time.ParseError)):
		return e, errors.New("a time is not in RFC 3339 form, such as 2026-01-31T09:00:00Z")
	case e.Format != exportFormat:
		return e, fmt.Errorf(`it is not an exported letter: its "format" is not %q`, exportFormat)
	case wrongType != nil:
		return e, fmt.Errorf("%q has the wrong type", strings.TrimPrefix(wrongType.Field, "Letter."))
	case err != nil:
		return e, errors.New(`a time is not a string, or a part of a message is neither a string nor {"base64": ...}`)
	case !letter.IsID(e.ID):
		return e, errors.New(`"id" is missing, or is not 32 hex digits`)
	case !reasonCode.MatchString(string(e.Reason)):
		return e, errors.New(`"reason" is missing, or is not a reason code`)
	case !laneDigest.MatchString(e.Lane):
		return e, errors.New(`"lane" is not a digest in hex digits`)
	case e.Message == nil || e.Message.Payload == nil:
		return e, errors.New(`"message" or its "payload" is missing`)
	case e.PayloadSize >= 0 && e.PayloadSize != len(*e.Message.Payload):
		return e, fmt.Errorf(`the payload has %d bytes and "payload_size" says %d, so it was changed after the export`, len(*e.Message.Payload), e.PayloadSize)
	}
	return e, nil
}

// Export writes the letters that match as JSON Lines, whole and decrypted, after recording that, and why, in the
// history. It returns how many it wrote. An export is outside retention and erasure: look after it.
func (c *Client) Export(ctx context.Context, w io.Writer, filter Filter, why string) (int, error) {
	note := c.note(letter.Note{Action: string(Exported), Why: why, Reference: newReference()})
	written := 0
	err := c.eachGuard(ctx, filter.Guard, func(guard string) error {
		return c.walkPages(ctx, backend.Range{Guard: guard}, filter, func(page []entry) error {
			for i, e := range page {
				line, err := c.exportLine(ctx, e)
				// After the first is read, so that a missing key leaves no false record.
				if err == nil && i == 0 {
					err = c.store.Note(ctx, guard, note, idsOf(page))
				}
				if err == nil && line != nil {
					written++
					_, err = w.Write(line)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
	return written, ours(err)
}

func (c *Client) exportLine(ctx context.Context, e entry) ([]byte, error) {
	body, found, err := c.open(ctx, e.Guard, e.ID)
	if err != nil || !found {
		return nil, err
	}
	line := exported{Format: exportFormat, Letter: e.Letter, Message: new(exportMessage(body.Message)), Cause: body.Cause, Lane: e.head.Lane}
	line.Original, line.AmendmentToken = body.Amendment.Original, body.Amendment.Token
	if e.head.Imported {
		line.FirstRejected = &e.head.FirstRejected
	}
	for _, output := range body.Outputs {
		line.Unpublished = append(line.Unpublished, exportMessage(output))
	}
	return textsafe.JSON(line)
}
