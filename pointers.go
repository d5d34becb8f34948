package millguard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/jsonfield"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/payload"
)

// checkPointers refuses a pointer at which the codec knows that no message has anything.
func (c *config) checkPointers(l *payload.Layout) (faults []error) {
	check := func(what string, path *jsonfield.Path, kinds ...*payload.Kind) {
		if path != nil && !slices.ContainsFunc(kinds, func(k *payload.Kind) bool { return k.Has == nil || k.Has(path.Names()) }) {
			faults = append(faults, fmt.Errorf("%s is at %q, where the payload's type has no field", what, path))
		}
	}
	all := []*payload.Kind{&l.Base}
	if len(l.Kinds) > 0 {
		all = slices.Collect(maps.Values(l.Kinds))
	}
	for _, name := range slices.Sorted(maps.Keys(l.Kinds)) {
		for _, path := range l.Kinds[name].Subjects[len(l.Base.Subjects):] {
			check(fmt.Sprintf("WithType(%q): a subject", name), path, l.Kinds[name])
		}
	}
	for _, path := range l.Base.Subjects {
		check("a subject", path, all...)
	}
	for _, path := range c.idFields() {
		check("the ID", path, all...)
	}
	check("the date", cmp.Or(fieldOf(c.freshness.Date), fieldOf(codec.Field(c.freshness.TimestampField))), all...)
	check("the type", fieldOf(c.typing.From), &l.Base)
	if rules := c.order(); rules != nil {
		check("the order's key", rules.KeyField, all...)
		check("the order's number", rules.SeqField, all...)
	}
	return faults
}

// idFields returns the fields of the payload that the ID is read from.
func (c *config) idFields() (paths []*jsonfield.Path) {
	for _, source := range append(slices.Clone(c.dedup.ID), codec.Field(c.dedup.IDField)) {
		if path := fieldOf(source); path != nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// fieldOf returns nil for a source that is not a field.
func fieldOf(source codec.Source) *jsonfield.Path {
	if spec, err := locate.Of(source); err == nil {
		return spec.Field
	}
	return nil
}
