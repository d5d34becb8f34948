package schema

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// adapter makes the copy of a document that the library compiles. It changes what the library would refuse and real
// schemas have: a pattern that is not RE2, a $schema that nobody supplies, and an $id that stands twice.
type adapter struct {
	*loader
	idKeyword string
	// places has where each $id stands, and referred the addresses that a $ref names.
	places   map[string][]string
	referred map[string]bool
}

func (l *loader) adapt(doc *document) (any, error) {
	a := adapter{loader: l, idKeyword: "$id", places: map[string][]string{}, referred: map[string]bool{}}
	draft, foreign := draftAt(doc.metaSchema()), l.foreignMetaSchema(doc)
	if draft == jsonschema.Draft4 || draft == nil && l.draft == jsonschema.Draft4 {
		a.idKeyword = "id"
	}
	base, err := url.Parse(doc.url)
	if err != nil {
		return nil, err
	}
	adapted := a.copy(doc.url+"#", base, doc.value)
	if foreign != nil && !l.draftNamed {
		return nil, fmt.Errorf("%s: $schema is %s: %w, or name the draft that applies with WithDraft or --draft", doc.url, doc.metaSchema(), foreign)
	} else if foreign != nil {
		delete(adapted.(map[string]any), "$schema")
	}
	for _, id := range slices.Sorted(maps.Keys(a.places)) {
		if at := a.places[id]; len(at) > 1 && a.referred[id] {
			return nil, fmt.Errorf("a $ref leads to %s, which is the %s of both %s and %s", id, a.idKeyword, at[0], at[1])
		}
	}
	return adapted, nil
}

// draftAt returns the draft whose meta-schema has that address, or nil.
func draftAt(address string) *jsonschema.Draft {
	address = strings.Replace(address, "http://", "https://", 1)
	for _, draft := range drafts {
		if address == draft.URL() || address == "https://json-schema.org/schema" && draft == jsonschema.Draft2020 {
			return draft
		}
	}
	return nil
}

// copy takes any value but a literal for a schema, since a $ref can make it one.
func (a *adapter) copy(at string, base *url.URL, value any) any {
	if list, ok := value.([]any); ok {
		list = slices.Clone(list)
		for i, item := range list {
			list[i] = a.copy(at+"/"+strconv.Itoa(i), base, item)
		}
		return list
	}
	object, ok := value.(map[string]any)
	if !ok {
		return value
	}
	if object = maps.Clone(object); a.separateIDs {
		base = a.identify(at, base, object)
	}
	for _, name := range sortedNames(object) {
		pattern, isText := object[name].(string)
		named, isObject := object[name].(map[string]any)
		switch at := at + "/" + pointerEscapes.Replace(name); {
		case name == "const", name == "enum":
		case name == "pattern" && isText:
			object[name] = a.standIn(pattern)
		case keywords[name].holds == holdsNamed && isObject:
			members := map[string]any{}
			for _, member := range sortedNames(named) {
				key := member
				if name == "patternProperties" {
					key = a.standIn(member)
				}
				members[key] = a.copy(at+"/"+pointerEscapes.Replace(member), base, named[member])
			}
			object[name] = members
		default:
			object[name] = a.copy(at, base, object[name])
		}
	}
	return object
}

// identify notes the $id and the $ref of object, makes its $id unique, and returns the base of the references in it.
func (a *adapter) identify(at string, base *url.URL, object map[string]any) *url.URL {
	resolve := func(keyword string) *url.URL {
		text, _ := object[keyword].(string)
		if text, _, _ = strings.Cut(text, "#"); text == "" {
			return nil
		}
		address, _ := base.Parse(text) // The library reports a bad one.
		return address
	}
	if id := resolve(a.idKeyword); id != nil && !strings.HasSuffix(at, "#") {
		base = id
		if a.places[id.String()] = append(a.places[id.String()], at); len(a.places[id.String()]) > 1 {
			unique := *id
			unique.RawQuery += "copy=" + strconv.Itoa(len(a.places[id.String()]))
			_, anchor, _ := strings.Cut(object[a.idKeyword].(string), "#")
			object[a.idKeyword] = strings.TrimSuffix(unique.String()+"#"+anchor, "#")
		}
	} else if id != nil {
		base = id
	}
	if target := resolve("$ref"); target != nil {
		a.referred[target.String()] = true
	}
	return base
}

// standIn returns a pattern that the library can compile, and that asWritten turns back into this one.
func (l *loader) standIn(pattern string) string {
	if _, err := regexp.Compile(pattern); err == nil {
		return pattern
	}
	name := "millguard-pattern-" + strconv.Itoa(len(l.standIns))
	l.standIns[name] = pattern
	return name
}

func (l *loader) asWritten(pattern string) string {
	if written, replaced := l.standIns[pattern]; replaced {
		return written
	}
	return pattern
}
