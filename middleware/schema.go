package middleware

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/payload"
	"github.com/millguard/millguard/schema"
	"github.com/millguard/millguard/verdict"
)

// Schema rejects a payload that is not strict JSON within the schema's field bounds, or that does not match it.
func Schema(s *schema.Schema) (message.HandlerMiddleware, error) {
	if s == nil {
		return nil, invalid("Schema", errors.New("the schema is nil"))
	}
	return engine.Gate(verdict.CheckSchema, func(d *engine.Delivery) error {
		text, err := d.Checked().JSON()
		if err != nil {
			return err
		}
		return s.Validate(text)
	}), nil
}

// Decodes rejects a payload that [schema.Decode] cannot read into a T, such as one with a number that the schema
// allows and T cannot hold.
func Decodes[T any]() message.HandlerMiddleware {
	return engine.Gate(verdict.CheckSchema, func(d *engine.Delivery) error { return payload.Fits[T](d.Checked()) })
}
