package schema

import (
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// holds is where a keyword's value has subschemas.
type holds int

const (
	holdsNone  holds = iota
	holdsValue       // the value is a schema, or a list of them
	holdsNamed       // each member of the value is a schema
)

type keyword struct {
	first, last int // the drafts that act on it
	holds       holds
	// inert says that it never decides a payload, so no check is lost where a draft ignores it.
	inert bool
	// needs is a keyword without which it is ignored.
	needs string
}

var draftNumbers = map[*jsonschema.Draft]int{
	jsonschema.Draft4: 4, jsonschema.Draft6: 6, jsonschema.Draft7: 7, jsonschema.Draft2019: 2019, jsonschema.Draft2020: 2020,
}

var keywords = func() map[string]keyword {
	table := map[string]keyword{}
	add := func(k keyword, names string) {
		for name := range strings.FieldsSeq(names) {
			table[name] = k
		}
	}
	add(keyword{inert: true}, `$schema $id $anchor $dynamicAnchor $recursiveAnchor $vocabulary $comment title description
		default examples deprecated readOnly writeOnly contentEncoding contentMediaType`)
	add(keyword{inert: true}, "example discriminator externalDocs xml") // OpenAPI's.
	add(keyword{first: 4, last: 2020}, "nullable")
	add(keyword{inert: true, holds: holdsNamed}, "$defs definitions")
	add(keyword{inert: true, holds: holdsValue}, "contentSchema")
	add(keyword{first: 4, last: 4}, "id")
	add(keyword{first: 4, last: 2020}, `$ref type enum format pattern required uniqueItems multipleOf minimum maximum
		exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems minProperties maxProperties`)
	add(keyword{first: 4, last: 2020, holds: holdsValue}, "allOf anyOf oneOf not items additionalProperties")
	add(keyword{first: 4, last: 2020, holds: holdsNamed}, "properties patternProperties dependencies")
	add(keyword{first: 4, last: 2019, holds: holdsValue, needs: "items"}, "additionalItems")
	add(keyword{first: 6, last: 2020}, "const")
	add(keyword{first: 6, last: 2020, holds: holdsValue}, "contains propertyNames")
	add(keyword{first: 7, last: 2020, holds: holdsValue}, "if")
	add(keyword{first: 7, last: 2020, holds: holdsValue, needs: "if"}, "then else")
	add(keyword{first: 2019, last: 2020}, "dependentRequired $recursiveRef")
	add(keyword{first: 2019, last: 2020, needs: "contains"}, "minContains maxContains")
	add(keyword{first: 2019, last: 2020, holds: holdsValue}, "unevaluatedItems unevaluatedProperties")
	add(keyword{first: 2019, last: 2020, holds: holdsNamed}, "dependentSchemas")
	add(keyword{first: 2020, last: 2020}, "$dynamicRef")
	add(keyword{first: 2020, last: 2020, holds: holdsValue}, "prefixItems")
	return table
}()

func sortedNames(value any) []string {
	object, _ := value.(map[string]any)
	return slices.Sorted(maps.Keys(object))
}

// subschemas walks a schema as it was written: it yields value and every schema object below it, used or not, each with
// its location, in a fixed order. It follows no $ref. If seen is not nil, it skips the locations in it and adds the rest.
func subschemas(at string, value any, seen map[string]bool) iter.Seq2[string, map[string]any] {
	return func(yield func(string, map[string]any) bool) {
		var walk func(at string, value any) bool
		walk = func(at string, value any) bool {
			if list, ok := value.([]any); ok {
				for i, item := range list {
					if !walk(at+"/"+strconv.Itoa(i), item) {
						return false
					}
				}
			}
			object, ok := value.(map[string]any)
			if !ok || seen[at] {
				return true
			}
			if seen != nil {
				seen[at] = true
			}
			if !yield(at, object) {
				return false
			}
			for _, name := range sortedNames(object) {
				switch keywords[name].holds {
				case holdsValue:
					if !walk(at+"/"+name, object[name]) {
						return false
					}
				case holdsNamed:
					for _, member := range sortedNames(object[name]) {
						if !walk(at+"/"+name+"/"+pointerEscapes.Replace(member), object[name].(map[string]any)[member]) {
							return false
						}
					}
				}
			}
			return true
		}
		walk(at, value)
	}
}

var pointerUnescapes = strings.NewReplacer("~1", "/", "~0", "~")

// written returns a compiled schema as it was written, and where. It returns nil for a part of a draft's meta-schema.
func (l *loader) written(s *jsonschema.Schema) (at string, value any) {
	id, pointer, _ := strings.Cut(s.Location, "#")
	doc := l.byLocation[id]
	if doc == nil {
		return "", nil
	}
	at, value = doc.url+"#", doc.value
	for _, step := range strings.Split(pointer, "/")[1:] {
		step, _ = url.PathUnescape(pointerUnescapes.Replace(step)) // The library has resolved it in the same way.
		step = l.asWritten(step)
		at += "/" + pointerEscapes.Replace(step)
		switch parent := value.(type) {
		case map[string]any:
			value = parent[step]
		case []any:
			index, _ := strconv.Atoi(step)
			value = parent[index]
		}
	}
	return at, value
}

// checkKeywords refuses what the author meant as a check and the validator would pass over, or warns of it.
func (l *loader) checkKeywords(starts []*jsonschema.Schema) (warnings []string, err error) {
	seen := map[string]bool{}
	for _, start := range starts {
		from, value := l.written(start)
		for at, object := range subschemas(from, value, seen) {
			// Up to draft 7, $defs is no keyword, and what it holds counts only if it is used.
			if err := l.checkPatterns(object); err != nil && (draftNumbers[start.Draft] > 7 || !strings.Contains(at, "/$defs/")) {
				return nil, fmt.Errorf("%s: %w", at, err)
			}
			if !strings.HasSuffix(at, "#") && namesAnotherDraft(object, start.Draft) {
				return nil, fmt.Errorf("%s: $schema names another draft than the file's; give that schema a file of its own", at)
			}
			for _, name := range sortedNames(object) {
				switch problem, advice := ignoredKeyword(object, name, draftNumbers[start.Draft]); {
				case problem == "", l.lax:
				case l.allowUnknown:
					warnings = append(warnings, clip(localNames.Replace(at))+": "+clip(problem))
				default:
					return nil, fmt.Errorf("%s: %s%s (for a schema that you cannot change, see InsecureAllowUnknown or --allow-unknown)", at, problem, advice)
				}
			}
		}
	}
	slices.Sort(warnings)
	return warnings, nil
}

// checkPatterns finds a bad pattern even in a definition that nothing uses.
func (l *loader) checkPatterns(object map[string]any) error {
	all := sortedNames(object["patternProperties"])
	if pattern, ok := object["pattern"].(string); ok {
		all = append(all, pattern)
	}
	for _, pattern := range all {
		if _, err := l.patterns.compile(pattern); err != nil {
			return err
		}
	}
	return nil
}

func namesAnotherDraft(object map[string]any, draft *jsonschema.Draft) bool {
	named, _ := object["$schema"].(string)
	for _, other := range drafts {
		if other != draft && strings.Contains(named, strings.TrimPrefix(other.URL(), "https")) {
			return true
		}
	}
	return false
}

// ignoredKeyword says why a keyword of object would have no effect, if it would have none, and what its author can do.
func ignoredKeyword(object map[string]any, name string, draft int) (problem, advice string) {
	has := func(name string) bool {
		_, found := object[name]
		return found
	}
	_, isTuple := object["items"].([]any)
	format, _ := object["format"].(string)
	switch k, known := keywords[name]; {
	case k.inert, strings.HasPrefix(name, "x-"), name == "nullable" && object[name] == false:
	case !known:
		return fmt.Sprintf("unknown keyword %q", name), `; an annotation of your own must start with "x-"`
	case draft < k.first || draft > k.last:
		return fmt.Sprintf("the keyword %q is not part of draft %d, and would be ignored", name, draft), ""
	case has("$ref") && draft <= 7 && name != "$ref" && name != "id":
		return fmt.Sprintf("draft %d ignores %q beside $ref", draft, name), "; put the $ref in an allOf"
	case k.needs != "" && !has(k.needs):
		return fmt.Sprintf("%q is ignored without %q", name, k.needs), ""
	case name == "additionalItems" && !isTuple:
		return `"additionalItems" is ignored unless "items" is a list`, ""
	case name == "nullable" && object[name] != true:
		return `"nullable" is ignored unless it is true or false`, ""
	case name == "nullable" && !has("type") && slices.ContainsFunc([]string{"$ref", "allOf", "anyOf", "oneOf"}, has):
		return `"nullable" is ignored without "type"`, ""
	case name == "format" && formatOf(format) == nil:
		return fmt.Sprintf("unknown format %q", format), "; these can be checked: " + strings.Join(formatNames(), ", ")
	}
	return "", ""
}
