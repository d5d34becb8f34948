package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// pattern is a regular expression, translated to RE2, with its cost.
type pattern struct {
	*regexp.Regexp
	written string
	width   int
	table   table
}

// patterns compiles each text once.
type patterns map[string]*pattern

func (known patterns) compile(written string) (*pattern, error) {
	if p := known[written]; p != nil {
		return p, nil
	}
	p := &pattern{written: written}
	text, err := translate(written)
	if err == nil {
		p.Regexp, err = regexp.Compile(text)
	}
	if fault, ok := errors.AsType[*syntax.Error](err); ok && !strings.Contains(written, fault.Expr) {
		err = errors.New(fault.Code.String()) // It would quote the translation.
	}
	if err != nil {
		return nil, fmt.Errorf("the pattern `%s`: %w", clip(written), err)
	}
	parsed, _ := syntax.Parse(text, syntax.Perl)
	program, _ := syntax.Compile(parsed.Simplify())
	p.width, p.table, known[written] = widthOf(program), tableOf(program), p
	return p, nil
}

// cost is the most steps that matching text can take.
func (p *pattern) cost(text string) int64 { return int64(len(text)+1) * int64(p.width) }

func (p *pattern) matches(m *meter, text string) bool {
	m.spend(p.cost(text))
	if matches, known := p.table.match(text); known {
		return matches
	}
	return p.MatchString(text)
}

// widthOf returns the most instructions that the matcher can have alive at one character. The
// program's length would be a bound too, but a thousand times too high for an everyday ^.{1,1000}$.
func widthOf(program *syntax.Prog) int {
	mostEffort := 2_000_000 + 100*min(len(program.Inst), 3*mostRepeats)
	samples := sampleRunes(program)
	first := follow(program, nil, ^syntax.EmptyOp(0))
	width, effort := 1, 0
	seen := map[string]bool{}
	for pending := [][]uint32{first}; len(pending) > 0; pending = pending[1:] {
		alive := pending[0]
		width = max(width, len(alive))
		for _, r := range samples {
			if moved, key := step(program, alive, r); !seen[key] {
				seen[key] = true
				next := follow(program, moved, ^syntax.EmptyBeginText)
				pending = append(pending, next)
				effort += 10 * len(next)
			}
			if effort += len(alive); effort > mostEffort {
				return len(program.Inst)
			}
		}
	}
	return width
}

// step returns the instructions that come after those alive that take r, and a key for them.
func step(program *syntax.Prog, alive []uint32, r rune) (moved []uint32, key string) {
	var packed []byte
	for _, pc := range alive {
		if inst := &program.Inst[pc]; len(inst.Rune) > 0 && inst.MatchRune(r) {
			moved, packed = append(moved, inst.Out), binary.AppendUvarint(packed, uint64(inst.Out))
		}
	}
	return moved, string(packed)
}

// sampleRunes returns a rune for each set of the classes in program that some rune is in.
func sampleRunes(program *syntax.Prog) []rune {
	samples := []rune{0}
	var classes []*syntax.Inst
	seen := map[*rune]bool{} // The copies of a repeated class share their ranges.
	for pc, inst := range program.Inst {
		if len(inst.Rune) == 0 || seen[&inst.Rune[0]] {
			continue
		}
		seen[&inst.Rune[0]], classes = true, append(classes, &program.Inst[pc])
		for i := 0; i < len(inst.Rune); i += 2 {
			samples = append(samples, inst.Rune[i])
		}
		if len(inst.Rune) == 1 {
			for r := unicode.SimpleFold(inst.Rune[0]); r != inst.Rune[0]; r = unicode.SimpleFold(r) {
				samples = append(samples, r)
			}
		}
	}
	slices.Sort(samples)
	sets := map[string]bool{}
	return slices.DeleteFunc(slices.Compact(samples), func(r rune) bool {
		var set []byte
		for i, class := range classes {
			if class.MatchRune(r) {
				set = binary.AppendUvarint(set, uint64(i))
			}
		}
		repeated := sets[string(set)]
		sets[string(set)] = true
		return repeated
	})
}

// follow returns, in order, the instructions reached without reading from those given and from a new start, at a place where
// these anchors hold.
func follow(program *syntax.Prog, from []uint32, at syntax.EmptyOp) []uint32 {
	var alive []uint32
	seen := map[uint32]bool{}
	for stack := append(slices.Clone(from), uint32(program.Start)); len(stack) > 0; {
		pc := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if seen[pc] {
			continue
		}
		seen[pc] = true
		alive = append(alive, pc)
		switch inst := &program.Inst[pc]; inst.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^at == 0 {
				stack = append(stack, inst.Out)
			}
		}
	}
	slices.Sort(alive)
	return alive
}
