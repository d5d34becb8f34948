package schema

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// decimal is a number as digits × 10^exponent. digits has no zero at either end, so equal numbers are equal decimals
// however they were written, and zero is the zero decimal.
type decimal struct {
	negative bool
	digits   string
	exponent int
}

// exponentOf returns the exponent that a JSON number is written with. One that overflows comes back as the nearest int32.
func exponentOf(literal string) int64 {
	for i := range len(literal) {
		if literal[i]|0x20 == 'e' {
			exponent, _ := strconv.ParseInt(literal[i+1:], 10, 32)
			return exponent
		}
	}
	return 0
}

// checkNumber returns the bound that a JSON number is over, or "".
func (l limits) checkNumber(literal string) string {
	if len(literal) > l.numberLength {
		return fmt.Sprintf("a number has %d characters; the limit is %d", len(literal), l.numberLength)
	}
	if exponent := exponentOf(literal); max(exponent, -exponent) > int64(l.exponent) {
		return fmt.Sprintf("a number has an exponent beyond the limit of ±%d", l.exponent)
	}
	return ""
}

// toDecimal reads a JSON number that has passed checkNumber.
func toDecimal(literal string) decimal { return decimalIn(nil, literal) }

// decimalIn is toDecimal with room for the digits, which must not be used again while the result is.
func decimalIn(room []byte, literal string) decimal {
	d := decimal{negative: literal[0] == '-'}
	digits, point := room[:0], false
	for i := 0; i < len(literal); i++ {
		switch c := literal[i]; {
		case c == '.':
			point = true
		case c > '9':
			d.exponent, i = d.exponent+int(exponentOf(literal[i:])), len(literal)
		case c >= '0':
			if c != '0' || len(digits) > 0 {
				digits = append(digits, c)
			}
			if point {
				d.exponent--
			}
		}
	}
	if len(digits) == 0 {
		return decimal{}
	}
	for ; digits[len(digits)-1] == '0'; d.exponent++ {
		digits = digits[:len(digits)-1]
	}
	d.digits = view(digits)
	return d
}

func (d decimal) isInteger() bool { return d.exponent >= 0 }

func (d decimal) sign() int {
	if d.negative {
		return -1
	}
	return min(len(d.digits), 1)
}

func (d decimal) compare(other decimal) int {
	if d.sign() != other.sign() {
		return cmp.Compare(d.sign(), other.sign())
	}
	if order := cmp.Compare(len(d.digits)+d.exponent, len(other.digits)+other.exponent); order != 0 {
		return d.sign() * order
	}
	return d.sign() * strings.Compare(d.digits, other.digits)
}

// integerText returns d in plain digits, if it is an integer of no more digits than 64 bits can need.
func (d decimal) integerText() (string, bool) {
	switch {
	case d.digits == "":
		return "0", true
	case !d.isInteger() || len(d.digits)+d.exponent > 20:
		return "", false
	case d.negative:
		return "-" + d.digits + strings.Repeat("0", d.exponent), true
	}
	return d.digits + strings.Repeat("0", d.exponent), true
}

// fitsFloat says whether a float of that many bits stands for the number: it prints as the same number again, as 0.1
// does, or it is the same integer exactly.
func fitsFloat(literal string, bits int) bool {
	f, err := strconv.ParseFloat(literal, bits)
	if err != nil {
		return false
	}
	want := toDecimal(literal)
	// Plain digits may be an ID, and an ID that merely prints the same converts to another integer.
	if text, short := want.integerText(); !short || text != literal {
		double, _ := strconv.ParseFloat(literal, 64)
		// C prints a float as a double, and a double with up to 17 digits: 9.99 as 9.9900000000000002.
		const mostDigits = 17
		spells := func(f float64) bool {
			return len(want.digits) <= mostDigits && toDecimal(strconv.FormatFloat(f, 'e', len(want.digits)-1, 64)) == want
		}
		shortest := func(f float64, bits int) decimal { return toDecimal(strconv.FormatFloat(f, 'e', -1, bits)) }
		if shortest(f, bits) == want || spells(f) || shortest(f, bits) == shortest(double, 64) && spells(double) {
			return true
		}
	}
	return f == math.Trunc(f) && toDecimal(strconv.FormatFloat(f, 'f', 0, 64)) == want
}
