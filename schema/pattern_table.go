package schema

import (
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// table is a pattern as a row for each set of instructions that can be alive, which says what each ASCII character leads
// to. It matches the short patterns of IDs and codes ten times as fast as package regexp.
type table []tableRow

type tableRow struct {
	next [utf8.RuneSelf]uint8
	// found says that a match has been seen, and foundAtEnd that the end of the text makes one.
	found, foundAtEnd bool
}

// tableOf returns nil for a program that needs more than 256 rows, or that asks for the edge of a word or a line.
func tableOf(program *syntax.Prog) (t table) {
	const most, ends = 256, syntax.EmptyBeginText | syntax.EmptyEndText
	if len(program.Inst) > 2*most || slices.ContainsFunc(program.Inst, func(inst syntax.Inst) bool {
		return inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&^ends != 0
	}) {
		return nil
	}
	found := func(alive []uint32) bool {
		return slices.ContainsFunc(alive, func(pc uint32) bool { return program.Inst[pc].Op == syntax.InstMatch })
	}
	// The first row is for the start of the text alone, so nothing leads back to it.
	sets, rows := [][]uint32{nil}, map[string]int{}
	for at := syntax.EmptyBeginText; len(t) < len(sets); at = 0 {
		alive := follow(program, sets[len(t)], at)
		row := tableRow{found: found(alive), foundAtEnd: found(follow(program, sets[len(t)], at|syntax.EmptyEndText))}
		for c := range row.next {
			moved, key := step(program, alive, rune(c))
			if rows[key] == 0 {
				rows[key], sets = len(sets), append(sets, moved)
			}
			row.next[c] = uint8(rows[key])
		}
		if t = append(t, row); len(sets) > most {
			return nil
		}
	}
	return t
}

// match knows the answer unless the table is nil or it meets a character beyond ASCII.
func (t table) match(text string) (matches, known bool) {
	if t == nil {
		return false, false
	}
	row := &t[0]
	for i := 0; i < len(text) && !row.found; i++ {
		if text[i] >= utf8.RuneSelf {
			return false, false
		}
		row = &t[row.next[text[i]]]
	}
	return row.foundAtEnd, true
}
