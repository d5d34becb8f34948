package codeaudit

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/packages"
	"google.golang.org/protobuf/encoding/protowire"
)

// payloadType returns the Go type that an option names for the payload, or nil.
func (p *program) payloadType(option ref) types.Type {
	call, called := option.call()
	if is(called, guardPkg, "WithPolicy") {
		if policies := p.objects(option.with(call.Args[0])); len(policies) == 1 {
			option = policies[0]
			call, called = option.call()
		}
	}
	if !is(called, guardPkg, "WithHandler", "WithPayloadType", "WithReplayCheck") && !is(called, authzPkg, "PolicyFor") {
		return nil
	}
	if args := call.StaticCallee().TypeArgs(); len(args) > 0 && !types.Identical(args[0], types.NewStruct(nil, nil)) {
		return instantiated(args[0], option.in)
	}
	return nil
}

// addCodecRules turns the schema check on wherever the codec has rules for the payload's type. unread says that it may
// have more than were found.
func (p *program) addCodecRules(o *options) (unread bool) {
	kinds := []*options{o}
	if len(o.types) > 0 {
		kinds = nil
		for i := range o.types {
			kinds = append(kinds, &o.types[i])
		}
	}
	for _, codec := range o.codecs {
		for _, kind := range kinds {
			answer := p.codecRules(codec, cmp.Or(kind.payload, o.payload), maxWrappers)
			if answer == yes && o.sureCodec {
				kind.always = append(kind.always, schema)
			} else if answer != no {
				unread = true
			}
		}
	}
	return unread
}

func (p *program) codecRules(codec ref, payload types.Type, depth int) certainty {
	var answers []certainty
	for _, origin := range p.objects(codec) {
		answer := maybe
		switch call, called := origin.call(); {
		case is(called, codecPkg, "JSON", "Unmarshal"):
			answer = no
		case is(called, codecPkg+"/cecodec", "New") && depth > 0:
			answer = p.codecRules(origin.with(call.Args[0]), payload, depth-1)
		case is(called, codecPkg+"/protocodec", "Binary", "JSON") && payload != nil:
			answer = p.protoRules(payload, map[types.Type]bool{})
		}
		answers = append(answers, answer)
	}
	if slices.Min(answers) != slices.Max(answers) {
		return maybe
	}
	return answers[0]
}

// The numbers of fields in descriptor.proto, and of protovalidate's extension to its options.
const (
	fileMessages                                                              = 4
	messageName, messageFields, nestedMessages, messageOptions, messageOneofs = 1, 2, 3, 7, 8
	fieldOptions, oneofOptions                                                = 8, 2
	validateRules                                                             = 1159
)

// protoRules says whether a generated message, or one that it holds, has a protovalidate rule. The rules are in the
// descriptor that protoc-gen-go writes into the message's file.
func (p *program) protoRules(t types.Type, seen map[types.Type]bool) (answer certainty) {
	named, ok := types.Unalias(pointee(t)).(*types.Named)
	if !ok {
		return maybe
	}
	fields, ok := named.Underlying().(*types.Struct)
	if !ok || seen[named] {
		return no
	}
	seen[named] = true
	message := describedAs(named.Obj().Name(), within(rawDescriptor(p.fileOf(named.Obj())), fileMessages))
	switch {
	case message == nil:
		return maybe
	case slices.Concat(within(message, messageOptions, validateRules), within(message, messageFields, fieldOptions, validateRules),
		within(message, messageOneofs, oneofOptions, validateRules)) != nil:
		return yes
	}
	for field := range fields.Fields() {
		held := field.Type()
		switch collection := held.(type) {
		case *types.Slice:
			held = collection.Elem()
		case *types.Map:
			held = collection.Elem()
		}
		pkg, _ := typeName(held)
		switch {
		case !field.Exported() || pkg == "" || under(pkg, "google.golang.org/protobuf"):
		case types.IsInterface(held):
			answer = max(answer, maybe) // The members of a oneof are not followed.
		default:
			answer = max(answer, p.protoRules(held, seen))
		}
	}
	return answer
}

// fileOf returns the file that declares an object. Under -trimpath, export data does not have its folder.
func (p *program) fileOf(object types.Object) string {
	name := p.fset.Position(object.Pos()).Filename
	for pkg := range packages.Postorder(p.graph) {
		if object.Pkg() != nil && pkg.PkgPath == object.Pkg().Path() {
			return filepath.Join(pkg.Dir, filepath.Base(name))
		}
	}
	return name
}

// describedAs finds the message that has a Go name, in which the names of nested messages are joined.
func describedAs(name string, messages [][]byte) []byte {
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }
	for _, message := range messages {
		rest, ok := strings.CutPrefix(plain(name), plain(string(slices.Concat(within(message, messageName)...))))
		if ok && rest == "" {
			return message
		}
		if ok {
			if nested := describedAs(rest, within(message, nestedMessages)); nested != nil {
				return nested
			}
		}
	}
	return nil
}

// within returns the values at a path of fields in an encoded message.
func within(message []byte, path ...protowire.Number) (found [][]byte) {
	if len(path) == 0 {
		return [][]byte{message}
	}
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			break
		}
		if number == path[0] && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tag:])
			found = append(found, within(value, path[1:]...)...)
		}
		message = message[size:]
	}
	return found
}

// rawDescriptor reads the descriptor in a generated file, where it is a sum of strings or a list of bytes.
func rawDescriptor(filename string) (raw []byte) {
	file, err := parser.ParseFile(token.NewFileSet(), filename, nil, parser.SkipObjectResolution)
	if err != nil {
		return nil
	}
	for node := range ast.Preorder(file) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || !strings.HasSuffix(spec.Names[0].Name, "_rawDesc") {
			continue
		}
		for part := range ast.Preorder(spec) {
			literal, ok := part.(*ast.BasicLit)
			if !ok {
				continue
			}
			if text, err := strconv.Unquote(literal.Value); err == nil {
				raw = append(raw, text...)
			} else if b, err := strconv.ParseUint(literal.Value, 0, 8); err == nil {
				raw = append(raw, byte(b))
			}
		}
	}
	return raw
}
