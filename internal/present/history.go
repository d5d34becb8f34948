package present

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millguard/millguard/deadletter"
)

// Command is the first entry of a command, with the command's totals.
type Command struct {
	deadletter.Entry
	letters, held, outputs int
	lastLetter             string
}

// What says what the command touched.
func (c *Command) What() string {
	var parts []string
	if c.letters == 1 {
		parts = append(parts, c.lastLetter)
	} else if c.letters > 1 {
		parts = append(parts, Plural(c.letters, "letter"))
	}
	if c.held > 0 {
		parts = append(parts, Plural(c.held, "held message"))
	}
	if c.Key != "" {
		parts = append(parts, Span(c.From, c.Through)+" of "+c.Key)
	}
	if c.outputs > 0 {
		parts = append(parts, "the outputs of "+Plural(c.outputs, "message"))
	}
	switch {
	case c.Action == deadletter.Amended:
		return strings.Join(parts, " and ") + ", signed by " + c.Issuer
	case c.Issuer+c.KeyID != "":
		return Signer(c.Issuer, c.KeyID)
	}
	return strings.Join(parts, " and ")
}

// Commands is a history with one row for each command.
type Commands struct {
	All []*Command
	// byCommand joins the entries of commands that ran at the same time.
	byCommand map[[3]string]*Command
}

// Add gives a view a row of its own, and the expiries of one day one row.
func (h *Commands) Add(entry deadletter.Entry) {
	command := [3]string{entry.Guard, string(entry.Action), entry.Reference}
	if entry.Action == deadletter.Expired {
		command[2] = entry.At.Format(time.DateOnly)
	}
	row := h.byCommand[command]
	if row == nil || command[2] == "" {
		if h.byCommand == nil {
			h.byCommand = map[[3]string]*Command{}
		}
		row = &Command{Entry: entry}
		row.Letters, row.Held, h.All, h.byCommand[command] = nil, nil, append(h.All, row), row
	}
	row.letters, row.held, row.outputs = row.letters+len(entry.Letters), row.held+len(entry.Held), row.outputs+entry.Outputs
	if len(entry.Letters) > 0 {
		row.lastLetter = entry.Letters[0]
	}
}

// ErasableBy lists what a place's data can be erased by.
func ErasableBy(p deadletter.Place) string {
	var by []string
	if p.Erasable {
		by = append([]string{"originator"}, p.SubjectFields...)
	}
	for _, name := range slices.Sorted(maps.Keys(p.TypeFields)) {
		for _, field := range p.TypeFields[name] {
			by = append(by, field+" in "+name)
		}
	}
	return strings.Join(by, ", ")
}
