package middleware

import (
	"bytes"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/decoded"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// Schema rejects a payload that is not strict JSON within the schema's field bounds, or that does not match it.
func Schema(s *schema.Schema) (message.HandlerMiddleware, error) {
	if s == nil {
		return nil, invalid("Schema", errors.New("the schema is nil"))
	}
	return engine.Gate(verdict.CheckSchema, func(d *engine.Delivery) error { return s.Validate(d.Message.Payload) }), nil
}

// Decodes rejects a payload that [schema.Decode] cannot read into a T, such as one with a number that the schema
// allows and T cannot hold.
func Decodes[T any]() message.HandlerMiddleware {
	return engine.Gate(verdict.CheckSchema, func(d *engine.Delivery) error {
		if values := d.Decoded(); bytes.Equal(values.Payload, d.Message.Payload) {
			return decoded.Fits[T](values)
		}
		_, err := schema.Decode[T](d.Message.Payload) // A middleware of the user's has changed it.
		return err
	})
}
