package audit

import (
	"slices"
	"strings"
)

// Consumer is code that takes messages: one found in the source, or a guard that has registered in a store.
type Consumer struct {
	// Name is unique in its source, and is the subject of the findings about it.
	Name string `json:"name"`
	// Kind is how it takes messages, in a word or two: "router", "cqrs", "subscribe", "guard", or a client, such as "sqs".
	Kind string `json:"kind"`
	// Topic is empty if it is not known. TopicExpr is then the expression that gives it, if there is one.
	Topic     string    `json:"topic,omitempty"`
	TopicExpr string    `json:"topic_expr,omitempty"`
	Location  *Location `json:"location,omitempty"`

	Status Status `json:"status"`
	// Guard is the guard's name, if it is known.
	Guard string `json:"guard,omitempty"`
	// Checks are enforced. Observing are run, but stop nothing.
	Checks    []string `json:"checks,omitempty"`
	Observing []string `json:"observing,omitempty"`

	// Irreversible says that its guard declares it so.
	Irreversible bool   `json:"irreversible,omitempty"`
	Hints        []Hint `json:"hints,omitempty"`
	// LowStakes is the reason that its author gave for leaving it unguarded.
	LowStakes string `json:"low_stakes,omitempty"`
	// Unknown lists what could not be worked out about it.
	Unknown []string `json:"unknown,omitempty"`
}

// Status says whether a guard stands before a consumer.
type Status string

// The statuses.
const (
	Guarded       Status = "guarded"
	Unguarded     Status = "unguarded"
	StatusUnknown Status = "unknown"
)

// Hint is a sign that a consumer does something that cannot be undone.
type Hint struct {
	// Effect is one of the effects below.
	Effect string `json:"effect"`
	// Call is the call that shows it, and Location is where that is.
	Call     string   `json:"call"`
	Location Location `json:"location"`
	// Through lists the functions that lead from the handler to the call.
	Through []string `json:"through,omitempty"`
}

// The effects.
const (
	MovesMoney   = "moves money"
	RunsCommands = "runs commands"
	DeletesData  = "deletes data"
	DeletesFiles = "deletes files"
	SendsMail    = "sends mail"
)

// Weight is greater for an effect that costs more when it is forged or repeated. It is from 1 to 6.
func (h Hint) Weight() int {
	return 2 + slices.Index([]string{SendsMail, DeletesFiles, DeletesData, RunsCommands, MovesMoney}, h.Effect)
}

func (h Hint) String() string {
	text := h.Effect + ": " + h.Call + " at " + h.Location.String()
	if len(h.Through) > 1 {
		text += ", through " + strings.Join(h.Through, " > ")
	}
	return text
}
