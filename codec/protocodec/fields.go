package protocodec

import (
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// has reports whether names lead to a field in the JSON form of a message. That of a well-known type is its own, and may
// have any member.
func has(msg protoreflect.MessageDescriptor, names []string) bool {
	if len(names) == 0 || msg != nil && msg.FullName().Parent() == "google.protobuf" {
		return true
	}
	for i := 0; msg != nil && i < msg.Fields().Len(); i++ {
		field, rest := msg.Fields().Get(i), names[1:]
		if names[0] != "*" && names[0] != string(field.Name()) {
			continue
		}
		if len(rest) > 0 && (field.IsList() || field.IsMap()) {
			if field.IsList() && rest[0] != "*" && strings.Trim(rest[0], "0123456789") != "" {
				continue
			}
			rest = rest[1:]
		}
		if field.IsMap() {
			field = field.MapValue()
		}
		if has(field.Message(), rest) {
			return true
		}
	}
	return false
}
