package present

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/millguard/millguard/deadletter"
)

// Awaited says where the message is that a key waits for.
func Awaited(g deadletter.Gap) string {
	switch {
	case g.Running:
		return "running"
	case len(g.Held) > 0 && g.Held[0].Seq == g.Next:
		return "held"
	case len(g.Letters) > 0 && g.Letters[0].Seq == g.Next:
		return "a letter"
	case g.Started:
		return "unfinished"
	}
	return "missing"
}

// Lowest returns the stored message of a key that has the lowest number.
func Lowest(g deadletter.Gap) deadletter.Numbered {
	if len(g.Held) == 0 || (len(g.Letters) > 0 && g.Letters[0].Seq < g.Held[0].Seq) {
		return g.Letters[0]
	}
	return g.Held[0]
}

// Span writes a run of numbers.
func Span(from, through int64) string {
	if from == through {
		return strconv.FormatInt(from, 10)
	}
	return fmt.Sprintf("%d-%d", from, through)
}

// Spans writes sorted numbers as 2-5,7, and only counts those after the first few runs.
func Spans(messages []deadletter.Numbered) string {
	var runs []string
	for len(messages) > 0 && len(runs) < 4 {
		size := 1
		for size < len(messages) && messages[size].Seq <= messages[size-1].Seq+1 {
			size++
		}
		runs, messages = append(runs, Span(messages[0].Seq, messages[size-1].Seq)), messages[size:]
	}
	if len(messages) > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(runs, ","), len(messages))
	}
	return strings.Join(runs, ",")
}
