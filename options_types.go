package millguard

import (
	"errors"
	"fmt"
)

// WithType names one of the types of message on the guard's topic, with what is particular to it. A guard with types
// rejects a message of any other as unknown_type.
//
// [WithSchema], [WithPayloadType], [WithPolicy] and [WithSubjectFields] add to the guard's own, which apply to every
// type. [WithFreshness], [WithReplayCheck] and [WithHandler] replace the guard's. No other option is allowed here.
//
// The type is the metadata entry "name", which Watermill's cqrs sets; with a verifier it must be signed. The handler
// must choose what to do by that same entry, or by the place given with [WithTypeFrom].
func WithType(name string, opts ...Option) Option {
	return func(c *config) error {
		if _, twice := c.types[name]; twice || name == "" {
			return fmt.Errorf("WithType: the name %q is empty, or is given twice", name)
		}
		own := newConfig(c.settle.Name)
		var faults []error
		for i, opt := range opts {
			own.typed = false
			if opt != nil {
				faults = append(faults, opt(own))
			}
			if !own.typed {
				faults = append(faults, fmt.Errorf("option %d is not one that a type can have", i+1))
			}
		}
		if err := errors.Join(faults...); err != nil {
			return fmt.Errorf("WithType(%q): %w", name, err)
		}
		c.types[name] = own.kind
		return nil
	}
}

// perType marks an option as one that [WithType] takes.
func perType(opt Option) Option {
	return func(c *config) error {
		c.typed = true
		return opt(c)
	}
}

// IgnoreUnknownTypes acks a message whose type no [WithType] names, for a topic that also carries other handlers'
// messages. It must still pass the byte bounds and the token, and it takes its turn in its sequence. A message with
// no type at all is still rejected.
func IgnoreUnknownTypes() Option {
	return func(c *config) error {
		c.typing.IgnoreUnknown = true
		return nil
	}
}
