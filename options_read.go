package millguard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/middleware"
	"github.com/millguard/millguard/schema"
)

// WithCodec sets how payloads are read. The default is JSON. A payload that the codec cannot read is a dead letter, and a
// Go type that the codec does not suit is an error of [New].
func WithCodec(format codec.Codec) Option {
	return func(c *config) error {
		switch {
		case format == nil:
			return errors.New("WithCodec: the argument is nil")
		case c.codec != nil:
			return errors.New("WithCodec is given twice")
		}
		c.codec = format
		return nil
	}
}

// WithPayloadType rejects a payload that does not decode into a T, before the handler runs, so that [PayloadFrom]
// cannot fail in it.
func WithPayloadType[T any]() Option {
	return perType(func(c *config) error {
		c.decodes = append(c.decodes, decodingOf[T]())
		return nil
	})
}

func decodingOf[T any]() decoding { return decoding{reflect.TypeFor[T](), middleware.Decodes[T]()} }

// WithHandler has [Guard.Handle] call handle with the payload as a T. It implies [WithPayloadType], and [New] fails if no T
// could hold what the guard's schema allows. Inside [WithType] it is for that type, in the place of the guard's own. With a
// T of struct{} the payload is not decoded, and may be empty.
func WithHandler[T any](handle func(ctx context.Context, payload T) error) Option {
	return perType(func(c *config) error {
		switch {
		case handle == nil:
			return errors.New("WithHandler: the function is nil")
		case c.handler != nil:
			return errors.New("WithHandler is given twice")
		case reflect.TypeFor[T]() == reflect.TypeFor[struct{}]():
			c.handler = &typedHandler{run: func(ctx context.Context) error { return handle(ctx, *new(T)) }}
			return nil
		}
		c.handler = &typedHandler{decodes: []decoding{decodingOf[T]()}, fits: schema.Fits[T], run: func(ctx context.Context) error {
			payload, err := PayloadFrom[T](ctx)
			if err != nil {
				return err
			}
			return handle(ctx, payload)
		}}
		return nil
	})
}

// WithID de-duplicates by what is at one or more sources, each a string or an integer, and not by the signed ID or the
// message's UUID. Under a verifier each issuer has IDs of its own. Messages that were done under other IDs are not recognised.
func WithID(parts ...codec.Source) Option {
	return func(c *config) error {
		faults := []error{checkSources("WithID", len(c.dedup.ID) > 0, parts...)}
		if c.dedup.ID = slices.Clone(parts); len(parts) == 0 {
			faults = append(faults, errors.New("WithID: there is no source"))
		}
		return errors.Join(faults...)
	}
}

// WithDate checks freshness by the date at a source: RFC 3339 text, or seconds, milliseconds, microseconds or nanoseconds
// since the epoch, as a number or in a string. Without a verifier it stops late messages, but not someone who forges one.
// With one, the token's dates bind as well, and stand in for a date that is missing.
func WithDate(source codec.Source) Option {
	return func(c *config) error { return setSource("WithDate", &c.freshness.Date, source) }
}

// WithTypeFrom reads a message's type from a source, and not from the metadata entry "name". A function can give a type to
// what has none, such as a tombstone, for [WithType] to accept or [IgnoreUnknownTypes] to ignore.
func WithTypeFrom(source codec.Source) Option {
	return func(c *config) error { return setSource("WithTypeFrom", &c.typing.From, source) }
}

// CompareByValue takes a message for a duplicate if its ID is known and its payload has the same value, however that was
// written: JSON in any order and spacing, or a Protobuf map. By default the bytes must be the same, or it is an id_conflict.
func CompareByValue() Option {
	return func(c *config) error {
		c.dedup.ByValue = true
		return nil
	}
}

// WithIDField is [WithID] with one [codec.Field], for messages that are not verified.
func WithIDField(pointer string) Option {
	return func(c *config) error { return c.replace("WithIDField", &c.dedup.IDField, pointer, codec.Field) }
}

// WithTimestampField is [WithDate] with a [codec.Field], for messages that are not verified.
func WithTimestampField(pointer string) Option {
	return func(c *config) error {
		return c.replace("WithTimestampField", &c.freshness.TimestampField, pointer, codec.Field)
	}
}

// WithTypeMetadata is [WithTypeFrom] with [codec.Metadata].
func WithTypeMetadata(key string) Option {
	return func(c *config) error {
		return c.replace("WithTypeMetadata", &c.typing.MetadataKey, key, codec.Metadata)
	}
}

// WithTypeField is [WithTypeFrom] with a [codec.Field].
func WithTypeField(pointer string) Option {
	return func(c *config) error { return c.replace("WithTypeField", &c.typing.Field, pointer, codec.Field) }
}

func setSource(option string, target *codec.Source, source codec.Source) error {
	given := *target != codec.Source{}
	*target = source
	return checkSources(option, given, source)
}

func checkSources(option string, given bool, sources ...codec.Source) error {
	if given {
		return errors.New(option + " is given twice")
	}
	for _, source := range sources {
		if _, err := locate.Of(source); err != nil {
			return fmt.Errorf("%s: %w", option, err)
		}
	}
	return nil
}

// replace sets an option that programs have always been able to repeat.
func (c *config) replace(option string, target *string, value string, source func(string) codec.Source) error {
	if *target != "" && *target != value {
		c.warnings = append(c.warnings, fmt.Sprintf("%s is given twice, and %q replaces %q", option, value, *target))
	}
	*target = value
	return checkSources(option, false, source(value))
}
