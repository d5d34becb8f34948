package payload

import (
	"bytes"
	"errors"
	"maps"
	"reflect"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/failure"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/verdict"
)

// Signed is a verified token.
type Signed interface {
	ID() string
	Metadata() map[string]string
}

// Reading is what has been read of one message. It is safe for concurrent use.
type Reading struct {
	layout  *Layout
	arrived *message.Message
	payload []byte
	signed  Signed

	mu     sync.Mutex
	opened memo[*message.Message]
	// json is by the layout's Base, and by the message's own Kind.
	json  [2]memo[[]byte]
	found map[*locate.Spec]*memo[jsonfield.Value]
	// decoded is from the codec's Decode, and values are from JSON.
	decoded memo[reflect.Value]
	values  []any // A *T for each T. Nobody outside is given one.
}

type memo[T any] struct {
	value T
	err   error
	known bool
}

func (m *memo[T]) get(read func() (T, error)) (T, error) {
	if !m.known {
		m.value, m.err = read()
		m.known = true
	}
	return m.value, m.err
}

// Read begins to read a payload, which must not change. The UUID and the metadata are those of signed, or of arrived if that is nil.
func (l *Layout) Read(arrived *message.Message, payload []byte, signed Signed) *Reading {
	return &Reading{layout: l, arrived: arrived, payload: payload, signed: signed}
}

// call runs a user's function on a message of its own, and makes a rejection of what goes wrong.
func call[T any](who string, reason verdict.Reason, read func(*message.Message) (T, error), msg *message.Message) (result T, err error) {
	defer func() {
		if value := recover(); value != nil {
			panicked := failure.Panicked(who, value)
			err = &verdict.Rejection{Reason: reason, Detail: panicked.What, Err: panicked}
		}
	}()
	own := message.NewMessage(msg.UUID, bytes.Clone(msg.Payload))
	maps.Copy(own.Metadata, msg.Metadata)
	result, err = read(own)
	failure.Probe(err)
	if _, later := errors.AsType[*verdict.Deferral](err); err == nil || later || decide.IsPayloadReason(verdict.ReasonOf(err)) {
		return result, err
	}
	return result, &verdict.Rejection{Reason: reason, Detail: who + " cannot read the message", Err: err}
}

// open returns what may be believed of the message, out of its envelope.
func (r *Reading) open() (*message.Message, error) {
	return r.opened.get(func() (*message.Message, error) {
		msg := &message.Message{Payload: r.payload}
		if r.signed != nil {
			msg.UUID, msg.Metadata = r.signed.ID(), r.signed.Metadata()
		} else {
			msg.UUID, msg.Metadata = r.arrived.UUID, maps.Clone(r.arrived.Metadata)
		}
		if r.layout.Envelope == nil {
			return msg, nil
		}
		opened, err := call("the codec", verdict.Malformed, r.layout.Envelope.Open, msg)
		if opened == nil && err == nil {
			err = &verdict.Rejection{Reason: verdict.Malformed, Detail: "the codec found no message in the envelope"}
		}
		return opened, err
	})
}

// Opened returns the message out of its envelope, or nil if it has none or that cannot be read. The caller must not change it.
func (r *Reading) Opened() *message.Message {
	if r.layout.Envelope == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if opened, err := r.open(); err == nil {
		return opened
	}
	return nil
}

// Data returns the payload out of its envelope, in whichever mode that came. The caller must not change it.
func (r *Reading) Data() []byte {
	if opened := r.Opened(); opened != nil {
		return opened.Payload
	}
	return r.payload
}

// TypeName returns the name of the message's type, or "".
func (r *Reading) TypeName() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.typeName()
}

func (r *Reading) typeName() string {
	if r.layout.Type == nil {
		return ""
	}
	if name, err := r.find(r.layout.Type, verdict.UnknownType); err == nil && !name.IsNumber {
		return name.Text
	}
	return ""
}

func (r *Reading) kind() *Kind {
	if len(r.layout.Kinds) > 0 {
		if own := r.layout.Kinds[r.typeName()]; own != nil {
			return own
		}
	}
	return &r.layout.Base
}

// JSON returns the payload as JSON. The caller must not change it.
func (r *Reading) JSON() ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.jsonBy(r.kind())
}

var errUnread = &verdict.Rejection{Reason: verdict.UnknownType, Detail: "the codec cannot read a message of no known type"}

func (r *Reading) jsonBy(kind *Kind) ([]byte, error) {
	if kind.JSON == nil && r.layout.Envelope == nil && !kind.Unread {
		return r.payload, nil
	}
	known := &r.json[1]
	if kind == &r.layout.Base {
		known = &r.json[0]
	}
	return known.get(func() ([]byte, error) {
		switch opened, err := r.open(); {
		case err != nil:
			return nil, err
		case kind.Unread:
			return nil, errUnread
		case kind.JSON == nil:
			return opened.Payload, nil
		default:
			return call("the codec", verdict.Malformed, kind.JSON, opened)
		}
	})
}

// Find returns what is at a source, or the zero Value. A user's function that fails gives a rejection with that reason.
func (r *Reading) Find(spec *locate.Spec, reason verdict.Reason) (jsonfield.Value, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.find(spec, reason)
}

func (r *Reading) find(spec *locate.Spec, reason verdict.Reason) (jsonfield.Value, error) {
	if r.found == nil {
		r.found = map[*locate.Spec]*memo[jsonfield.Value]{}
	}
	if r.found[spec] == nil {
		r.found[spec] = new(memo[jsonfield.Value])
	}
	return r.found[spec].get(func() (value jsonfield.Value, err error) {
		if spec.Field != nil {
			kind := &r.layout.Base
			if spec != r.layout.Type {
				kind = r.kind()
			}
			text, err := r.jsonBy(kind)
			if err != nil {
				return value, err
			}
			return spec.Field.Find(text)
		}
		opened, err := r.open()
		if err == nil && spec.Func != nil {
			value.Text, err = call("the source's function", reason, spec.Func, opened)
		} else if err == nil {
			value.Text = opened.Metadata[spec.Key]
		}
		return value, err
	})
}

// Canonical returns the same bytes for payloads that differ only in how they were written, or nil for one that cannot be read.
// Numbers keep their spelling, since RFC 8785 would round two to one. Stored claims depend on it, so it never changes.
func (r *Reading) Canonical() []byte {
	text, err := r.JSON()
	if value := jsontext.Value(bytes.Clone(text)); err == nil && value.Format(jsontext.ReorderRawObjects(true)) == nil {
		return value
	}
	return nil
}
