package schema

import (
	"hash/maphash"
	"unicode/utf8"
)

func (p *pass) checkString(base int, text string) uint64 {
	p.key = p.key[:0]
	key := func() []byte {
		if p.spend(int64(len(text) / 32)); len(p.key) == 0 {
			p.key = appendTextKey(p.key, text)
		}
		return p.key
	}
	// The branches of a choice often ask the same, one after another.
	var last *assertions
	var broken bool
	for i := base; i < len(p.trials); i++ {
		s := &p.trials[i]
		if !s.admits(kindString) {
			continue
		}
		a := &s.assertions
		if s.failed = len(a.choices) > 0 && !a.lists(key()) || !p.hasLength(text, s.applied.MinLength, s.applied.MaxLength); s.failed {
			continue
		}
		if a.pattern != nil || a.format != nil {
			if last == nil || last.pattern != a.pattern || last.format != a.format {
				last, broken = a, !a.matchesPattern(&p.meter, text) || !a.hasFormat(&p.meter, text)
			}
			s.failed = broken
		}
	}
	if p.hashing == 0 {
		return 0
	}
	return maphash.Bytes(hashSeed, key())
}

// hasLength counts the characters only if the bytes leave a doubt.
func (p *pass) hasLength(text string, least, most int) bool {
	if within(len(text), 0, most) && len(text)/utf8.UTFMax >= least {
		return true
	}
	p.spend(int64(len(text) / 2))
	return within(utf8.RuneCountInString(text), least, most)
}

func (p *pass) checkNumber(base int, literal string) uint64 {
	giveUpIf(p.limits.checkNumber(literal) != "")
	if base == len(p.trials) && p.hashing == 0 {
		return 0
	}
	d, kind := decimalIn(p.digits, literal), kindNumber
	if d.isInteger() {
		kind |= kindInteger
	}
	p.spend(int64((len(p.trials) - base) * len(literal)))
	key := func() []byte {
		p.key = appendNumberKey(p.key[:0], d)
		return p.key
	}
	for i := base; i < len(p.trials); i++ {
		if s := &p.trials[i]; s.admits(kind) {
			s.failed = len(s.assertions.choices) > 0 && !s.assertions.lists(key()) || !s.assertions.fitsFormat(d) || !s.allowsNumber(d)
		}
	}
	if p.hashing == 0 {
		return 0
	}
	return maphash.Bytes(hashSeed, key())
}

func (o *op) allowsNumber(d decimal) bool {
	for _, b := range o.bounds {
		if sign := d.compare(b.limit); sign == b.sign || sign == 0 && b.exclusive {
			return false
		}
	}
	return o.multiple == nil || o.multiple.divides(d)
}

// divides reports whether d is a multiple. The digits of d end in no zero, so a power of ten cannot be taken out of them.
func (by *divisor) divides(d decimal) bool {
	var rest uint64
	for i := range len(d.digits) {
		rest = (rest*10 + uint64(d.digits[i]-'0')) % by.digits
	}
	// After 64 zeros, more bring no factor that 64 bits could lack.
	for range min(d.exponent-by.exponent, 64) {
		rest = rest * 10 % by.digits
	}
	return d.digits == "" || d.exponent >= by.exponent && rest == 0
}

// checkLiteral takes true, false or null by its first letter, which is also its key.
func (p *pass) checkLiteral(base int, letter byte) uint64 {
	kind := kindBoolean
	if letter == 'n' {
		kind = kindNull
	}
	p.key = append(p.key[:0], letter)
	for i := base; i < len(p.trials); i++ {
		if s := &p.trials[i]; s.admits(kind) {
			s.failed = !s.assertions.lists(p.key)
		}
	}
	return uint64(letter)
}
