package codeaudit

import (
	"go/types"
	"slices"

	"github.com/millguard/millguard/verdict"
)

// The checks, in a guard's own words.
const (
	bounds        = string(verdict.CheckBounds)
	signedToken   = string(verdict.CheckToken)
	messageType   = string(verdict.CheckType)
	freshness     = string(verdict.CheckFreshness)
	schema        = string(verdict.CheckSchema)
	policy        = string(verdict.CheckPolicy)
	deduplication = string(verdict.CheckDeduplication)
	rate          = string(verdict.CheckRate)
	order         = string(verdict.CheckOrder)

	// payloadDates is no check: it says that freshness does not rest on the token.
	payloadDates = "dates in the payload"
)

// allChecks is in the order in which a guard runs them.
var allChecks = []string{bounds, signedToken, messageType, freshness, schema, policy, deduplication, rate, order}

// optionChecks says what each option turns on. One that is not here changes no check.
var optionChecks = map[string][]string{
	"WithVerifier":       {signedToken, freshness},
	"WithTimestampField": {freshness, payloadDates},
	"WithDate":           {freshness, payloadDates},
	"WithFreshness":      {freshness}, // New refuses it without a date, which may be an envelope's.
	"WithType":           {messageType},
	"WithSchema":         {schema},
	"Irreversible":       {schema}, // It may be a codec's rules.
	"WithPolicy":         {policy},
	"WithStore":          {deduplication},
	"WithRateLimit":      {rate},
	"WithOrder":          {order},
}

// guard is what is known of a guard from the call that made it.
type guard struct {
	// names are its own, and handlers those of its handler in a router. Each is nil if it is not known.
	names, handlers     []string
	enforced, observing []string
	irreversible        bool
	// unknown says why other checks may be on, or these may only observe.
	unknown []string
}

// readGuard reads the guards that r may be.
func (p *program) readGuard(r ref) guard {
	// Where a guard comes from does not make a function a wrapper.
	defer p.quietly()()

	var guards []guard
	for _, origin := range p.objects(r) {
		call, called := origin.call()
		if !is(called, guardPkg, "New") {
			guards = append(guards, guard{unknown: []string{"its guard is made by code that could not be found"}})
			continue
		}
		guards = append(guards, p.readOptions(p.texts(origin.with(call.Args[0])), origin.with(call.Args[1])))
	}
	return either(guards)
}

// options is what a list of options comes to.
type options struct {
	// always are on whichever way the program goes, and sometimes on some paths.
	always, sometimes, observed []string
	irreversible, incomplete    bool
	// renamed says that there may be a WithHandlerName, and handlers has its name if that is sure.
	renamed  bool
	handlers []string
	// types are the options of each WithType.
	types []options
	// payload is the Go type that an option is sure to name.
	payload types.Type
	// codecs are the arguments of WithCodec, and sureCodec says that there is always one.
	codecs    []ref
	sureCodec bool
}

// collect reads a list of options. A type's own list cannot hold further types.
func (p *program) collect(list ref, ofType bool) (o options) {
	items, complete := p.list(list)
	o.incomplete = !complete
	for _, item := range items {
		origins := p.origins(item.ref)
		// A check is sure if every option that this one may be turns it on.
		votes := map[string]int{}
		for _, origin := range origins {
			call, called := origin.call()
			if called == nil || called.Pkg() == nil || called.Pkg().Path() != guardPkg {
				o.incomplete = true
				continue
			}
			for _, check := range optionChecks[called.Name()] {
				votes[check]++
			}
			sure := item.always && len(origins) == 1
			if payload := p.payloadType(origin); payload != nil && sure {
				o.payload = payload
			}
			switch name := called.Name(); {
			case name == "WithCodec":
				o.codecs, o.sureCodec = append(o.codecs, origin.with(call.Args[0])), sure
			case name == "Irreversible":
				o.irreversible = true
			case name == "WithHandlerName":
				if o.renamed = true; sure {
					o.handlers = p.texts(origin.with(call.Args[0]))
				}
			case name == "InsecureObserve":
				o.observed = append(o.observed, p.observedChecks(origin.with(call.Args[len(call.Args)-1]))...)
			case name == "WithType" && !ofType:
				o.types = append(o.types, p.collect(origin.with(call.Args[len(call.Args)-1]), true))
			}
		}
		for check, n := range votes {
			if item.always && n == len(origins) {
				o.always = append(o.always, check)
			} else {
				o.sometimes = append(o.sometimes, check)
			}
		}
	}
	return o
}

func (p *program) readOptions(names []string, list ref) (g guard) {
	o := p.collect(list, false)
	if g.names, g.handlers = names, names; o.renamed {
		g.handlers = o.handlers
	}
	o.always = append(o.always, bounds)
	unreadRules := p.addCodecRules(&o)
	// A check that is given type by type is on only if no type is left without it.
	for _, check := range []string{schema, policy} {
		sure, possible := slices.Contains(o.always, messageType) && !o.incomplete, len(o.types) > 0
		for _, own := range o.types {
			has := slices.Contains(own.always, check)
			sure, possible = sure && has, possible && (has || own.incomplete || slices.Contains(own.sometimes, check))
		}
		if sure {
			o.always = append(o.always, check)
		} else if possible {
			o.sometimes = append(o.sometimes, check)
		}
	}
	// A sender escapes whatever is read from a token by leaving the token off.
	if slices.Contains(o.observed, signedToken) && slices.Contains(slices.Concat(o.always, o.sometimes), signedToken) {
		o.observed = append(o.observed, policy, rate, order)
		if !slices.Contains(o.always, payloadDates) {
			o.observed = append(o.observed, freshness)
		}
	}
	g.irreversible = o.irreversible
	for _, check := range allChecks {
		switch {
		case slices.Contains(o.always, check) && slices.Contains(o.observed, check):
			g.observing = append(g.observing, check)
		case slices.Contains(o.always, check):
			g.enforced = append(g.enforced, check)
		case slices.Contains(o.sometimes, check):
			g.unknown = append(g.unknown, "its guard's "+check+" check is on only on some paths")
		}
	}
	if unreadRules && !slices.Contains(o.always, schema) {
		g.unknown = append(g.unknown, "its guard's codec may have rules that take a schema's place, and they could not be read")
	}
	if o.incomplete {
		g.unknown = append(g.unknown, "some of its guard's options could not be read; they may add checks, or make checks only observe")
	}
	return g
}

// observedChecks reads the arguments of InsecureObserve, where none means all. If there is one that it does not know,
// or there may be none, it assumes the worst.
func (p *program) observedChecks(list ref) (checks []string) {
	items, complete := p.list(list)
	for _, item := range items {
		names := p.texts(item.ref)
		checks, complete = append(checks, names...), complete && names != nil
	}
	isStrange := func(name string) bool { return !slices.Contains(allChecks, name) }
	if !complete || slices.ContainsFunc(checks, isStrange) || !slices.ContainsFunc(items, func(i item) bool { return i.always }) {
		return allChecks
	}
	return checks
}

// either returns what holds whichever of guards is the one in use.
func either(guards []guard) guard {
	result := guards[0]
	for _, g := range guards[1:] {
		result.names, result.handlers = eitherName(result.names, g.names), eitherName(result.handlers, g.handlers)
		if !slices.Equal(result.enforced, g.enforced) {
			result.unknown = append(slices.Clip(result.unknown), "it may have any of several guards; the checks shown are those that all have")
		}
		result.enforced = keep(func(c string) bool { return slices.Contains(result.enforced, c) && slices.Contains(g.enforced, c) })
		result.observing = keep(func(c string) bool { return slices.Contains(result.observing, c) || slices.Contains(g.observing, c) })
		result.irreversible = result.irreversible || g.irreversible
		result.unknown = slices.Concat(result.unknown, g.unknown)
	}
	return result
}

func eitherName(a, b []string) []string {
	if a == nil || b == nil {
		return nil
	}
	return sorted(slices.Concat(a, b))
}

// together returns what holds when all of guards stand before a handler.
func together(guards []guard) (result guard) {
	for _, g := range guards {
		result.names = sorted(slices.Concat(result.names, g.names))
		result.handlers = sorted(slices.Concat(result.handlers, g.handlers))
		result.enforced = keep(func(c string) bool { return slices.Contains(result.enforced, c) || slices.Contains(g.enforced, c) })
		result.observing = slices.Concat(result.observing, g.observing)
		result.irreversible = result.irreversible || g.irreversible
		result.unknown = slices.Concat(result.unknown, g.unknown)
	}
	result.observing = keep(func(c string) bool {
		return slices.Contains(result.observing, c) && !slices.Contains(result.enforced, c)
	})
	return result
}

// keep returns the checks that pass a test, in order.
func keep(test func(check string) bool) (checks []string) {
	for _, check := range allChecks {
		if test(check) {
			checks = append(checks, check)
		}
	}
	return checks
}
