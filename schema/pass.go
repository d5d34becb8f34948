package schema

import (
	"bytes"
	"hash/maphash"
	"slices"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
)

// pass checks a payload as its tokens go by, and builds no tree. It answers "valid" or "ask the library", so every
// refusal still comes from one place.
//
// All the subschemas that apply to a value read it together, each once however many ways lead to it. Each gets an exact
// answer, since "not" and "oneOf" turn a failure into a match; where one cannot be had, the whole pass gives up.
type pass struct {
	*Schema
	meter
	*tokens

	// These are stacks, with a run of entries for each value that is open.
	trials  []trial
	demands []demand
	hashes  []uint64

	// By node: the serial number of the last value that it was opened for, and its answer for the last that was closed.
	opened []uint64
	passed []bool
	serial uint64

	// hashing counts the open arrays whose items must be unique.
	hashing int
	// escapes says that the payload has a backslash somewhere.
	escapes           bool
	text, key, digits []byte
}

// trial is one subschema at work on one value.
type trial struct {
	*op
	failed bool
	// count is of its required members so far, or of the items that match contains.
	count int
	seen  uint64
}

// demand is a subschema that a trial applies to a member or an item. One that is counted need not match.
type demand struct {
	trial   int
	op      *op
	counted bool
}

// undecided is the panic with which a pass gives up.
type undecided struct{}

func giveUpIf(condition bool) {
	if condition {
		panic(undecided{})
	}
}

var hashSeed = maphash.MakeSeed()

func newPass(s *Schema) *pass {
	return &pass{Schema: s, opened: make([]uint64, len(s.graph.program)), passed: make([]bool, len(s.graph.program)), digits: make([]byte, 0, 128)}
}

// run reports whether payload is sure to be valid.
func (p *pass) run(payload []byte) (valid bool) {
	defer func() { _ = recover() }() // Whatever stopped the pass, the library's side will meet and report.
	root := &p.graph.program[p.graph.root.index]
	p.left, p.hashing, p.trials, p.hashes, p.demands = p.budget(payload), 0, p.trials[:0], p.hashes[:0], append(p.demands[:0], demand{op: root})
	return readText(payload, func(t *tokens) *fault {
		p.tokens, p.escapes = t, bytes.IndexByte(payload, '\\') >= 0
		p.value(0, p.decoder.PeekKind())
		return nil
	}) == nil && p.passed[root.index]
}

// value reads one value for the demands from that index on. While p.hashing, equal values give equal hashes.
func (p *pass) value(demands int, kind jsontext.Kind) (hash uint64) {
	base := p.open(demands)
	switch kind {
	case '{':
		hash = p.object(base)
	case '[':
		hash = p.array(base)
	case '"':
		hash = p.checkString(base, p.readString())
	case '0':
		hash = p.checkNumber(base, view(p.read()))
	default:
		hash = p.checkLiteral(base, p.read()[0])
	}
	p.close(base)
	return hash
}

// view is b as a string, which nothing may keep.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func (p *pass) read() []byte {
	raw, err := p.decoder.ReadValue()
	giveUpIf(err != nil)
	return raw
}

func (p *pass) readDelimiter() {
	_, err := p.decoder.ReadToken()
	giveUpIf(err != nil || p.decoder.StackDepth() > p.limits.depth)
}

// readString returns a string that holds until the next is read.
func (p *pass) readString() string {
	raw := p.read()
	text := raw[1 : len(raw)-1]
	if p.escapes && bytes.IndexByte(text, '\\') >= 0 {
		p.text, _ = jsontext.AppendUnquote(p.text[:0], raw) // The decoder has checked it.
		text = p.text
	}
	giveUpIf(len(text) > p.limits.stringBytes)
	return view(text)
}

// open makes a trial for each subschema that the demands lead to, after those that it depends on, and returns the first.
func (p *pass) open(demands int) (base int) {
	p.serial++
	base = len(p.trials)
	for _, d := range p.demands[demands:] {
		p.openOne(d.op)
	}
	return base
}

func (p *pass) openOne(o *op) {
	if p.spend(lookupSteps); p.opened[o.index] == p.serial {
		return
	}
	p.opened[o.index] = p.serial
	for _, part := range o.inPlace {
		p.openOne(part)
	}
	p.trials = append(p.trials, trial{op: o})
}

// close gives each trial its answer.
func (p *pass) close(base int) {
	for i := base; i < len(p.trials); i++ {
		s := &p.trials[i]
		p.passed[s.index] = !s.failed && (len(s.inPlace)+len(s.dependencies) == 0 || p.combine(s))
	}
	p.trials = p.trials[:base]
}

func (p *pass) combine(s *trial) bool {
	matches := func(parts []*op) (n int) {
		for _, part := range parts {
			if p.passed[part.index] {
				n++
			}
		}
		return n
	}
	holds := func(part *op) bool { return part == nil || p.passed[part.index] }
	p.spend(int64(len(s.dependencies)))
	for _, d := range s.dependencies {
		if s.seen&d.trigger != 0 && (s.seen&d.names != d.names || !holds(d.op)) {
			return false
		}
	}
	branch := s.otherwise
	if holds(s.when) {
		branch = s.then
	}
	return matches(s.allOf) == len(s.allOf) && (len(s.anyOf) == 0 || matches(s.anyOf) > 0) && (len(s.oneOf) == 0 || matches(s.oneOf) == 1) &&
		(s.not == nil || !holds(s.not)) && holds(branch)
}

// answer tells the trials what came of the demands from that index on.
func (p *pass) answer(demands int) {
	for _, d := range p.demands[demands:] {
		switch s, passed := &p.trials[d.trial], p.passed[d.op.index]; {
		case d.counted && passed:
			s.count++
		case !d.counted && !passed:
			s.failed = true
		}
	}
	p.demands = p.demands[:demands]
}

// admits reports whether the trial is still in the running, given a value of that kind.
func (s *trial) admits(kind kindSet) bool {
	s.failed = s.failed || s.kinds&kind == 0
	giveUpIf(!s.failed && s.beyond&kind != 0)
	return !s.failed
}

func within(n, least, most int) bool { return n >= least && (most < 0 || n <= most) }

func (p *pass) array(base int) (hash uint64) {
	end, demands, hashes, unique := len(p.trials), len(p.demands), len(p.hashes), false
	for i := base; i < end; i++ {
		if s := &p.trials[i]; s.admits(kindArray) && s.assertions.unique {
			unique = true
		}
	}
	if unique {
		p.hashing++
	}
	p.readDelimiter()
	count := 0
	for kind := p.decoder.PeekKind(); kind != ']'; kind = p.decoder.PeekKind() {
		giveUpIf(count == p.limits.members)
		p.spend(int64(end - base))
		for i := base; i < end; i++ {
			s := &p.trials[i]
			item := s.rest
			if count < len(s.tuple) {
				item = s.tuple[count]
			}
			if item != nil && !s.failed {
				p.demands = append(p.demands, demand{trial: i, op: item})
			}
			if s.contains != nil && !s.failed {
				p.demands = append(p.demands, demand{trial: i, op: s.contains, counted: true})
			}
		}
		itemHash := p.value(demands, kind)
		p.answer(demands)
		if count++; p.hashing > 0 {
			hash = maphash.Comparable(hashSeed, [2]uint64{hash, itemHash})
		}
		if unique {
			p.hashes = append(p.hashes, itemHash)
		}
	}
	p.readDelimiter()
	if unique {
		slices.Sort(p.hashes[hashes:])
		giveUpIf(len(slices.Compact(p.hashes[hashes:])) != count)
		p.hashing, p.hashes = p.hashing-1, p.hashes[:hashes]
	}
	for i := base; i < end; i++ {
		s := &p.trials[i]
		s.failed = s.failed || !within(count, s.applied.MinItems, s.maxItems) ||
			s.contains != nil && !within(s.count, s.applied.MinContains, s.applied.MaxContains)
	}
	return hash + '['
}

func (p *pass) object(base int) (hash uint64) {
	end, demands, checksNames := len(p.trials), len(p.demands), false
	for i := base; i < end; i++ {
		if s := &p.trials[i]; s.admits(kindObject) && s.names != nil {
			checksNames = true
		}
	}
	p.readDelimiter()
	count := 0
	for ; p.decoder.PeekKind() == '"'; count++ {
		giveUpIf(count == p.limits.members)
		name := p.readString()
		if checksNames {
			p.checkName(base, name)
		}
		p.spend(int64(end-base) * int64(lookupSteps+len(name)/32))
		declared := false
		for i := base; i < end; i++ {
			if !p.trials[i].failed {
				declared = p.demandMember(i, name) || declared
			}
		}
		// A branch that has failed may declare its lookalike further down, so the library's side has to look.
		giveUpIf(!declared && p.names.hasLookalike(name) && !slices.ContainsFunc(p.trials[base:], func(s trial) bool { return s.declared[name] }))
		var nameHash uint64
		if p.hashing > 0 {
			nameHash = maphash.String(hashSeed, name)
		}
		valueHash := p.value(demands, p.decoder.PeekKind())
		if p.answer(demands); p.hashing > 0 {
			hash += maphash.Comparable(hashSeed, [2]uint64{nameHash, valueHash}) // A sum, since their order means nothing.
		}
	}
	giveUpIf(p.decoder.PeekKind() != '}')
	p.readDelimiter()
	for i := base; i < end; i++ {
		s := &p.trials[i]
		s.failed = s.failed || s.count < s.required || !within(count, s.applied.MinProperties, s.applied.MaxProperties)
	}
	return hash + '{'
}

// checkName applies propertyNames.
func (p *pass) checkName(base int, name string) {
	demands := len(p.demands)
	for i := base; i < len(p.trials); i++ {
		if s := &p.trials[i]; s.names != nil && !s.failed {
			p.demands = append(p.demands, demand{trial: i, op: s.names})
		}
	}
	inner := p.open(demands)
	p.checkString(inner, name)
	p.close(inner)
	p.answer(demands)
}

// demandMember adds what trial i asks of a member, and reports whether it declares the name.
func (p *pass) demandMember(i int, name string) bool {
	s, before := &p.trials[i], len(p.demands)
	m := s.member(name)
	if m != nil {
		if s.seen |= m.bit; m.required {
			s.count++
		}
		if m.op != nil {
			p.demands = append(p.demands, demand{trial: i, op: m.op})
		}
	}
	for j := range s.patterns {
		if e := &s.patterns[j]; e.pattern.matches(&p.meter, name) {
			p.demands = append(p.demands, demand{trial: i, op: &p.graph.program[e.to.index]})
		}
	}
	switch {
	case len(p.demands) > before:
	case s.closed:
		s.failed = true
	case s.others != nil:
		p.demands = append(p.demands, demand{trial: i, op: s.others})
	case s.unevaluated != nil && s.applied.AdditionalProperties == nil && !p.evaluated(s.surely, name):
		giveUpIf(p.evaluated(s.perhaps, name)) // It depends on which branches will match.
		p.demands = append(p.demands, demand{trial: i, op: s.unevaluated})
	}
	return m != nil
}

// evaluated reports whether one of the subschemas has a keyword for the member.
func (p *pass) evaluated(by []*op, name string) bool {
	return slices.ContainsFunc(by, func(o *op) bool {
		p.spend(int64(lookupSteps + len(name)/32))
		return o.applied.Properties[name] != nil || o.applied.AdditionalProperties != nil || o.unevaluated != nil ||
			slices.ContainsFunc(o.patterns, func(e edge) bool { return e.pattern.matches(&p.meter, name) })
	})
}
