package engine

import (
	"bytes"

	"github.com/millguard/millguard/authz"
	"github.com/millguard/millguard/internal/payload"
)

var plainJSON = new(payload.Layout)

// Reading returns what has been read of the message that the guard checks.
func (d *Delivery) Reading() *payload.Reading { return d.readingWith(d.Token) }

// Checked is Reading for a stage. In a chain that is put together by hand, a middleware may have changed the payload.
func (d *Delivery) Checked() *payload.Reading { return d.checkedWith(d.Token) }

func (d *Delivery) checkedWith(token *authz.Token) *payload.Reading {
	if !bytes.Equal(d.Message.Payload, d.Original.Payload) {
		return d.read(d.Message.Payload, token)
	}
	return d.readingWith(token)
}

func (d *Delivery) readingWith(token *authz.Token) *payload.Reading {
	d.readings.Lock()
	defer d.readings.Unlock()
	known := &d.readings.arrived
	if token != nil {
		known = &d.readings.signed
	}
	if *known == nil {
		*known = d.read(d.Original.Payload, token)
	}
	return *known
}

func (d *Delivery) read(text []byte, token *authz.Token) *payload.Reading {
	if token == nil {
		return d.layout.Read(d.Message, text, nil)
	}
	return d.layout.Read(d.Message, text, token)
}

// ReadBy reports whether the delivery is one of the guard that has this layout.
func (d *Delivery) ReadBy(layout *payload.Layout) bool { return d.layout == layout }
