package schema

import (
	"encoding/json"
	"math/big"
)

// Work is counted in steps, of about the time that a regular expression takes for one instruction on one character.
const (
	defaultStepsPerByte = 200
	// freeBytes are added to every payload's length, since a small payload may still meet a large schema.
	freeBytes = 10_000

	visitSteps   = 100 // applying one subschema to one value
	failureSteps = 100 // describing a failure, and keeping it until its branch is decided
	memberSteps  = 10  // the library lists a value's members or items at every visit
	lookupSteps  = 3   // looking for one declared name
)

// meter holds what is left of one call's budget.
type meter struct{ left int64 }

// budgetSpent is the panic that ends an evaluation. An error would not do: under "not" it would count as a success.
type budgetSpent struct{}

func (m *meter) spend(steps int64) {
	if m.left -= steps; m.left < 0 {
		panic(budgetSpent{})
	}
}

// libraryCost is what the keywords that the library evaluates cost for one node, subschemas aside.
type libraryCost struct {
	perObject    int64
	perNameByte  int64
	countsRunes  bool
	numberChecks int64
	numberDigits int64 // of the longest number that a value is compared with
}

func libraryCostOf(n *node) libraryCost {
	s := &n.applied
	c := libraryCost{countsRunes: s.MinLength != -1 || s.MaxLength != -1}
	c.perObject = lookupSteps*int64(len(s.Properties)+len(s.DependentSchemas)) + memberSteps*int64(len(s.Required))
	for _, names := range s.DependentRequired {
		c.perObject += failureSteps * int64(len(names))
	}
	for _, dependency := range s.Dependencies {
		names, _ := dependency.([]string)
		c.perObject += lookupSteps + failureSteps*int64(len(names))
	}
	// Names are hashed, and where they come from the payload they are escaped or quoted too.
	if s.AdditionalProperties != nil {
		c.perNameByte = 3
	}
	for _, e := range n.edges {
		if e.reach == matchedMembers || e.reach == otherMembers || e.reach == memberNames {
			c.perNameByte += 2
		}
	}
	for _, bound := range []*big.Rat{s.Minimum, s.ExclusiveMinimum, s.Maximum, s.ExclusiveMaximum, s.MultipleOf} {
		if bound != nil {
			c.numberChecks++
			c.numberDigits = max(c.numberDigits, int64(bound.Num().BitLen()+bound.Denom().BitLen())/3)
		}
	}
	return c
}

func (c *libraryCost) of(value any) int64 {
	steps := int64(visitSteps)
	switch value := value.(type) {
	case map[string]any:
		var nameBytes int64
		for name := range value {
			nameBytes += int64(len(name))
		}
		steps += c.perObject + memberSteps*int64(len(value)) + nameBytes*c.perNameByte + nameBytes/32
	case []any:
		steps += memberSteps * int64(len(value))
	case string:
		if c.countsRunes {
			steps += int64(len(value) / 2)
		}
	case json.Number:
		steps += int64(len(value))
		if c.numberChecks > 0 {
			// The number becomes a fraction with all its digits, and reducing a fraction is quadratic.
			exponent := exponentOf(string(value))
			digits := int64(len(value)) + max(exponent, -exponent) + c.numberDigits
			steps += c.numberChecks * (20 + 2*digits + digits*digits/1000)
		}
	}
	return steps
}
