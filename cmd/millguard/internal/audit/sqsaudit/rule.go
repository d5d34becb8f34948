package sqsaudit

import (
	"regexp"
	"slices"
	"strings"
)

// ruleToken matches a quoted name, a word, or a bracket. Commas only separate.
var ruleToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[^\s(),"]+|[()]`)

// raisers returns the alarms that bring a composite alarm's rule nearer to true when they go off.
func raisers(rule string) (names []string) {
	tokens := ruleToken.FindAllString(rule, -1)
	// negated says whether the term that comes next is, and groups the same for each open bracket.
	negated, groups := false, []bool{false}
	for len(tokens) > 0 {
		token := tokens[0]
		tokens = tokens[1:]
		switch token {
		case "NOT":
			negated = !negated
			continue
		case "(":
			groups = append(groups, negated)
		case ")":
			groups = groups[:max(1, len(groups)-1)]
		case "AT_LEAST": // AT_LEAST(2, NOT OK, (a, b)) is read as NOT OK(a, b), in a bracket.
			groups, tokens = append(groups, negated), tokens[min(2, len(tokens)):]
		case "ALARM", "OK", "INSUFFICIENT_DATA":
			end := slices.Index(tokens, ")")
			if end < 1 {
				return names
			}
			if token == "ALARM" && !negated || token == "OK" && negated {
				for _, name := range tokens[1:end] {
					names = append(names, alarmName(name))
				}
			}
			tokens = tokens[end+1:]
		}
		negated = groups[len(groups)-1]
	}
	return names
}

func alarmName(token string) string {
	if len(token) > 1 && token[0] == '"' {
		token = strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(token[1 : len(token)-1])
	}
	if _, name, isARN := strings.Cut(token, ":alarm:"); isARN {
		return name
	}
	return token
}
