package middleware

import (
	"fmt"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/locate"
)

// sourceOr returns what one of two settings says, a source or a JSON Pointer, or nil if neither is set.
func sourceOr(name string, source codec.Source, pointerName, pointer string) (*locate.Spec, error) {
	switch set := source != (codec.Source{}); {
	case set && pointer != "":
		return nil, fmt.Errorf("%s cannot go with %s", name, pointerName)
	case pointer != "":
		return specOf(pointerName, codec.Field(pointer))
	case set:
		return specOf(name, source)
	}
	return nil, nil
}

// specOf returns what the setting of that name says.
func specOf(name string, source codec.Source) (*locate.Spec, error) {
	spec, err := locate.Of(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return spec, nil
}
