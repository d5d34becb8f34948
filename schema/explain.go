package schema

import (
	"cmp"
	"errors"
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"github.com/millguard/millguard/verdict"
)

// ownFailure marks an error whose message was written here, and so holds nothing of the payload.
const ownFailure = "own"

// noneTagged follows the keyword in the failure of a branch that its tag rules out.
const noneTagged = ": matches none of the alternatives by its "

// asFailure returns f, which is at or below the value in hand, as an error of the library. With hide, the name of that
// value is not to be shown. The library adds no step for an empty name, so then the place is one step short; it still
// shows nothing that it should not.
func asFailure(context jsonschema.ValidationContext, f *fault, hide bool) error {
	failure := context.Error("", "")
	here := failure.InstanceLocation
	failure.AbsoluteKeywordLocation, failure.Message, failure.KeywordLocation = ownFailure, f.rule, ""
	if hide {
		failure.InstanceLocation = here[:max(strings.LastIndexByte(here, '/'), 0)] + "/" + anyName
	}
	failure.InstanceLocation += strings.ReplaceAll(f.place, "%", "%25") // It is escaped as in a URL.
	if hide || f.path != f.place || f.names != "" {                     // Nothing else reads this field of ours.
		name, _ := url.PathUnescape(here)
		failure.KeywordLocation = clip(name+f.path) + "\n" + f.names
	}
	return failure
}

// explain picks one failure from the library's tree of them, the same one whatever order its maps were walked in.
func (e *engine) explain(err error) *fault {
	root, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		// The graph has no loop and the parser makes only JSON values. Should it happen anyway, it must not count as a
		// mismatch, which "not" would turn into a match.
		panic(err)
	}
	failure := pick(root)
	place, _ := url.PathUnescape(failure.InstanceLocation)
	f := &fault{reason: verdict.Schema, place: place, path: place, rule: e.rule(failure)}
	switch _, keyword := keywordOf(failure); {
	case keyword == "additionalProperties": // The library lists them in no order.
		names := strings.Split(strings.TrimSuffix(strings.TrimPrefix(failure.Message, keyword+" '"), "' not allowed"), "', '")
		slices.Sort(names)
		for _, name := range names[:min(len(names), 10)] {
			f.names += ", '" + unquotable.Replace(clip(name)) + "'"
		}
		f.names = f.names[len(", "):]
	case failure.AbsoluteKeywordLocation == ownFailure && failure.KeywordLocation != "":
		f.path, f.names, _ = strings.Cut(failure.KeywordLocation, "\n")
	}
	return f
}

// keywordOf returns the node and the keyword that an error of the library is from.
func keywordOf(failure *jsonschema.ValidationError) (node, keyword string) {
	node, keyword, _ = strings.Cut(failure.AbsoluteKeywordLocation, "/")
	keyword, _, _ = strings.Cut(keyword, "/")
	return node, keyword
}

func pick(failure *jsonschema.ValidationError) *jsonschema.ValidationError {
	_, keyword := keywordOf(failure)
	if len(failure.Causes) == 0 || keyword == "minContains" {
		return failure
	}
	if keyword == "anyOf" || keyword == "oneOf" {
		return pickBranch(failure)
	}
	var best *jsonschema.ValidationError
	for _, cause := range failure.Causes {
		if candidate := pick(cause); best == nil || compareFailures(candidate, best) < 0 {
			best = candidate
		}
	}
	return best
}

// pickBranch returns the failure of the one branch that was plainly meant: all others want another type, another value
// of the discriminating member, or another constant. Without such a branch it returns the failure of the choice itself.
func pickBranch(choice *jsonschema.ValidationError) *jsonschema.ValidationError {
	var meant []*jsonschema.ValidationError
	var ruledOut *jsonschema.ValidationError
	for _, branch := range choice.Causes {
		candidate := pick(branch)
		switch here := candidate.InstanceLocation == choice.InstanceLocation; {
		case here && candidate.AbsoluteKeywordLocation == ownFailure && strings.HasPrefix(candidate.Message[len("oneOf"):], noneTagged):
			ruledOut = candidate
		case !here || !isWrongType(candidate):
			meant = append(meant, candidate)
		}
	}
	if len(meant) == 0 {
		return cmp.Or(ruledOut, choice)
	}
	if len(meant) > 1 {
		meant = slices.DeleteFunc(meant, isWrongConstant)
	}
	if len(meant) != 1 {
		return choice
	}
	return meant[0]
}

func isWrongType(failure *jsonschema.ValidationError) bool {
	return failure.AbsoluteKeywordLocation == ownFailure && strings.HasPrefix(failure.Message, typeRule)
}

func isWrongConstant(failure *jsonschema.ValidationError) bool {
	return failure.AbsoluteKeywordLocation == ownFailure && strings.HasPrefix(failure.Message, constRule)
}

// compareFailures puts a wrong constant first, then the outermost place, and there a wrong type. A member that is not
// allowed comes last, innermost first: unevaluatedProperties says that of every member of a subschema that failed for
// another reason.
func compareFailures(a, b *jsonschema.ValidationError) int {
	first := func(is func(*jsonschema.ValidationError) bool) int {
		switch {
		case is(a) == is(b):
			return 0
		case is(a):
			return -1
		}
		return 1
	}
	outermost := strings.Count(a.InstanceLocation, "/") - strings.Count(b.InstanceLocation, "/")
	if a.Message == neverRule {
		outermost = -outermost
	}
	return cmp.Or(
		first(isWrongConstant),
		first(func(f *jsonschema.ValidationError) bool { return f.Message != neverRule }),
		outermost,
		cmp.Compare(len(a.InstanceLocation), len(b.InstanceLocation)), // Item 2 before item 10.
		cmp.Compare(a.InstanceLocation, b.InstanceLocation),
		first(isWrongType),
		cmp.Compare(a.AbsoluteKeywordLocation, b.AbsoluteKeywordLocation),
		cmp.Compare(a.Message, b.Message),
		cmp.Compare(a.KeywordLocation, b.KeywordLocation))
}

// rule words a failure. The library's message is used only for keywords where it is known to quote just the schema.
func (e *engine) rule(failure *jsonschema.ValidationError) string {
	if failure.AbsoluteKeywordLocation == ownFailure {
		return failure.Message
	}
	node, keyword := keywordOf(failure)
	index, _ := strconv.Atoi(node)
	s := &e.graph.nodes[index].applied
	text := "is not met"
	switch keyword {
	case "required", "dependentRequired", "dependencies", "minProperties", "maxProperties", "minItems", "maxItems",
		"additionalItems", "minLength", "maxLength":
		text = failure.Message
	case "additionalProperties":
		text = "has a member that the schema does not declare"
	case "minimum":
		text = "must be at least " + decimalText(s.Minimum)
	case "exclusiveMinimum":
		text = "must be more than " + decimalText(s.ExclusiveMinimum)
	case "maximum":
		text = "must be at most " + decimalText(s.Maximum)
	case "exclusiveMaximum":
		text = "must be less than " + decimalText(s.ExclusiveMaximum)
	case "multipleOf":
		text = "must be a multiple of " + decimalText(s.MultipleOf)
	case "minContains":
		keyword, text = "contains", "must have at least "+strconv.Itoa(s.MinContains)+" matching items"
	case "maxContains":
		text = "must have at most " + strconv.Itoa(s.MaxContains) + " matching items"
	case "not":
		text = "matches a schema that it must not"
	case "anyOf", "oneOf":
		if text = "matches none of the alternatives"; len(failure.Causes) == 0 {
			text = "matches more than one alternative"
		}
	}
	return keyword + ": " + text
}

func decimalText(n *big.Rat) string {
	places, _ := n.FloatPrec()
	return n.FloatString(places)
}
