package console

import (
	"fmt"
	"slices"
	"time"

	"github.com/millguard/millguard/deadletter"
	"github.com/millguard/millguard/internal/present"
	"github.com/millguard/millguard/verdict"
)

// chart is stacked bars in a box that is 10 wide for each, and 100 high.
type chart struct {
	Span  string
	Width int
	Bars  []bar
	// Peak is the most outcomes in a Step.
	Peak         int64
	Step         string
	From, Middle time.Time
	Totals       []part
}

type bar struct {
	X     int
	Title string
	Parts []part
}

type part struct {
	Outcome   verdict.Outcome
	N         int64
	Y, Height float64
}

// leastHeight keeps one failure in sight beside thousands of successes.
const leastHeight = 3

func chartOf(counts []deadletter.Count, span string) (c chart) {
	if len(counts) < 2 {
		return c
	}
	c = chart{Span: span, Width: 10 * len(counts), Step: "a minute", From: counts[0].From, Middle: counts[len(counts)/2].From}
	if step := counts[1].From.Sub(c.From); step != time.Minute {
		c.Step = fmt.Sprintf("in %.0f minutes", step.Minutes())
	}
	for _, step := range counts {
		var sum int64
		for _, n := range step.Outcomes {
			sum += n
		}
		c.Peak = max(c.Peak, sum)
	}
	for i, step := range counts {
		b, y := bar{X: 10*i + 1, Title: step.From.Format("15:04 UTC")}, 100.0
		for _, outcome := range slices.Backward(present.Outcomes) { // The failures are at the foot, where they can be compared.
			if n := step.Outcomes[outcome]; n > 0 {
				height := max(leastHeight, (100-leastHeight*float64(len(present.Outcomes)-1))*float64(n)/float64(c.Peak))
				y -= height
				b.Parts, b.Title = append(b.Parts, part{outcome, n, y, height}), fmt.Sprintf("%s, %s %s", b.Title, count(n), outcome)
			}
		}
		if len(b.Parts) > 0 {
			c.Bars = append(c.Bars, b)
		}
	}
	totals := present.Totals(counts)
	for _, outcome := range present.Outcomes {
		if totals[outcome] > 0 {
			c.Totals = append(c.Totals, part{Outcome: outcome, N: totals[outcome]})
		}
	}
	return c
}
