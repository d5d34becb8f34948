package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millguard/millguard/codec"
	"github.com/millguard/millguard/internal/decide"
	"github.com/millguard/millguard/internal/engine"
	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/internal/letter"
	"github.com/millguard/millguard/internal/locate"
	"github.com/millguard/millguard/internal/wire"
	"github.com/millguard/millguard/verdict"
)

// TypesConfig configures [NewTypes].
type TypesConfig struct {
	// Types is required. It has the known types by name.
	Types map[string]Type
	// MetadataKey is the entry that names a message's type. After a [Token] stage only a signed entry counts. It
	// defaults to "name", which Watermill's cqrs sets.
	MetadataKey string
	// Field, in place of MetadataKey, is a JSON Pointer to a string in the payload.
	Field string
	// From, in place of either, is where the type is.
	From codec.Source
	// IgnoreUnknown acks a message of an unknown type, where otherwise it is rejected. One with no type is always
	// rejected.
	IgnoreUnknown bool
	// Observed are the stages for a message of no known type, while [verdict.CheckType] is only observed.
	Observed []message.HandlerMiddleware
	// Deduplicator should be the one in the chain, if there is one. An ignored message takes its turn there, so that
	// it leaves no gap in its sequence.
	Deduplicator *Deduplicator
}

// Type is what is particular to one type of message.
type Type struct {
	// Stages are its checks, outermost first.
	Stages []message.HandlerMiddleware
	// SubjectFields are added to those of [SettleConfig].
	SubjectFields []string
}

// Types is the stage that gives each type of message its own checks. It is a type of its own because [Settle] asks
// it whom a stored message is about.
type Types struct {
	cfg  TypesConfig
	from *locate.Spec
	rules
}

type rules = hidden.Value[letter.Rules]

// NewTypes returns the stage.
func NewTypes(cfg TypesConfig) (*Types, error) {
	var faults []error
	if _, unnamed := cfg.Types[""]; len(cfg.Types) == 0 || unnamed {
		faults = append(faults, errors.New("there must be at least one type, and each must have a name"))
	}
	t := &Types{cfg: cfg}
	t.cfg.Types, t.cfg.Observed = map[string]Type{}, slices.Clone(cfg.Observed)
	all := slices.Clone(cfg.Observed)
	for name, kind := range cfg.Types {
		t.cfg.Types[name] = Type{Stages: slices.Clone(kind.Stages)}
		all = append(all, kind.Stages...)
	}
	if slices.ContainsFunc(all, func(stage message.HandlerMiddleware) bool { return stage == nil }) {
		faults = append(faults, errors.New("a stage is nil"))
	}
	if cfg.Field == "" && cfg.From == (codec.Source{}) {
		cfg.From = codec.Metadata(cmp.Or(cfg.MetadataKey, wire.TypeKey))
	} else if cfg.MetadataKey != "" {
		faults = append(faults, errors.New("the type is in MetadataKey or in Field or From, not in both"))
	}
	var err error
	t.from, err = sourceOr("From", cfg.From, "the Field", cfg.Field)
	faults = append(faults, err)
	if err := invalid("NewTypes", faults...); err != nil {
		return nil, err
	}
	rules := letter.Rules{TypeKey: t.from.Key, TypeFields: letter.TypeFieldsOf(cfg.Types, func(kind Type) []string { return kind.SubjectFields })}
	if t.from.Field != nil {
		rules.TypeField = t.from.String()
	}
	t.rules = hidden.New(rules)
	return t, nil
}

// Middleware runs the stages of the message's type, and then next.
func (t *Types) Middleware(next message.HandlerFunc) message.HandlerFunc {
	chains := map[string]message.HandlerFunc{}
	for name, kind := range t.cfg.Types {
		chains[name] = engine.Chain(kind.Stages, next)
	}
	observed := engine.Chain(t.cfg.Observed, next)
	return engine.Step(func(d *engine.Delivery, _ message.HandlerFunc) ([]*message.Message, error) {
		d.TypeKey = t.from.Key
		name, err := t.nameOf(d)
		if known := chains[name]; known != nil {
			return d.Call(d.Message.Context(), known)
		}
		// The name is not repeated: it may be a payload value.
		unknown := decide.Stop{Kind: decide.Reject, Source: decide.Check, Reason: verdict.UnknownType, Detail: "the guard has no such type"}
		if err == nil && t.cfg.IgnoreUnknown && !d.OwesOutputs() && d.Amender() == "" {
			unknown.Kind = decide.Ignore
		}
		switch err = d.Judge(verdict.CheckType, cmp.Or(err, d.Stop(unknown))); {
		case err == nil:
			return d.Call(d.Message.Context(), observed)
		case unknown.Kind == decide.Ignore:
			return hidden.OrZero(t.cfg.Deduplicator).Ignore(d, err)
		}
		return nil, err
	}).Middleware(next)
}

func (t *Types) nameOf(d *engine.Delivery) (string, error) {
	value, err := d.Checked().Find(t.from, verdict.UnknownType)
	var detail string
	switch {
	case err != nil:
		return "", err
	case value.Text != "" && !value.IsNumber:
		return value.Text, nil
	case t.from.Key != "" && d.Token != nil:
		detail = fmt.Sprintf("the signed metadata has no entry %q to name the type", t.from.Key)
	case t.from.Key != "":
		detail = fmt.Sprintf("the metadata has no entry %q to name the type", t.from.Key)
	default:
		detail = fmt.Sprintf("%s must be a string that names the type", t.from)
	}
	return "", &verdict.Rejection{Reason: verdict.UnknownType, Detail: detail}
}
