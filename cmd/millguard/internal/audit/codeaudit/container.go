package codeaudit

import (
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

const (
	fxPkg  = "go.uber.org/fx"
	digPkg = "go.uber.org/dig"
)

// container is what fx or dig gives to parameters and fields. wire needs none: it writes plain calls.
type container struct {
	params map[*ssa.Parameter]*supply
	fields map[*types.Var]*supply
	// unread says that a tag could not be read, so that any group may have more members.
	unread bool
}

// supply stands for a value that comes out of a container.
type supply struct {
	// Value is the function that makes it.
	ssa.Value
	typ types.Type
	// from is what it may be, or nothing if another module makes it. A group has members instead.
	from    []ref
	members []item
}

func (s *supply) Type() types.Type { return s.typ }

// Referrers is nil: what uses a supply is not known.
func (*supply) Referrers() *[]ssa.Instruction { return nil }

// slot is what a container keeps values under: a group, or a type and perhaps a name.
type slot struct{ group, typ, name string }

func slotOf(t types.Type, tag reflect.StructTag) slot {
	if group, _, _ := strings.Cut(tag.Get("group"), ","); group != "" {
		return slot{group: group}
	}
	return slot{typ: types.TypeString(types.Unalias(t), nil), name: tag.Get("name")}
}

// annotations are what fx.Annotate and its kin add to a function.
type annotations struct {
	paramTags, resultTags []reflect.StructTag
	// as are the interfaces that its first result is given as.
	as []types.Type
}

// wiring collects the calls that fill a container.
type wiring struct {
	*program
	provided map[slot][]item
	params   map[*ssa.Parameter]slot
	fields   map[*types.Var]slot
	unread   bool
}

func newWiring(p *program) *wiring {
	return &wiring{program: p, provided: map[slot][]item{}, params: map[*ssa.Parameter]slot{}, fields: map[*types.Var]slot{}}
}

func (p *program) readContainer() container {
	w := newWiring(p)
	for _, call := range p.calls {
		called := calledFunc(call.Common())
		if !is(called, fxPkg, "Provide", "Invoke", "Decorate", "Supply", "Replace") &&
			!is(called, digPkg, "Container.Provide", "Container.Invoke", "Container.Decorate", "Scope.Provide", "Scope.Invoke", "Scope.Decorate") {
			continue
		}
		for _, s := range p.expand(site{call, nil, call}, func(s site) { newWiring(p).arguments(s) }, nil) {
			w.arguments(s)
		}
	}
	c := container{map[*ssa.Parameter]*supply{}, map[*types.Var]*supply{}, w.unread}
	for param, slot := range w.params {
		c.params[param] = w.supply(slot, param.Type())
	}
	for field, slot := range w.fields {
		c.fields[field] = w.supply(slot, field.Type())
	}
	return c
}

// supply returns what is in a slot, or nil if nothing that was read puts anything there.
func (w *wiring) supply(from slot, t types.Type) *supply {
	items := w.provided[from]
	if len(items) == 0 {
		return nil
	}
	s := &supply{Value: items[0].Value, typ: t}
	for _, item := range items {
		if from.group != "" {
			s.members = append(s.members, item)
		} else {
			s.from = append(s.from, item.ref)
		}
	}
	return s
}

// arguments reads the functions or values that a call gives to a container.
func (w *wiring) arguments(s site) {
	called := calledFunc(s.Common())
	_, args := arguments(s.Common())
	items, notes := []item{{ref: s.ref(args[0]), pos: s.Pos()}}, annotations{}
	if called.Pkg().Path() == fxPkg {
		items, _ = w.list(s.ref(args[0]))
	} else {
		notes = w.annotations(s.ref(args[1]))
	}
	for _, item := range items {
		if s.shown != s.CallInstruction && item.in == s.in || !item.pos.IsValid() {
			item.pos = s.shown.Pos()
		}
		w.unwrap(item.ref, notes, func(target ref, notes annotations) {
			switch signature, isFunc := target.Type().Underlying().(*types.Signature); {
			case called.Name() == "Supply" || called.Name() == "Replace":
				w.provide(target, tagAt(notes.resultTags, 0), notes.as, item.pos)
			case isFunc:
				w.takes(target, notes)
				if called.Name() != "Invoke" {
					w.gives(target, signature, notes, item.pos)
				}
			case strings.Contains(string(tagAt(notes.resultTags, 0)), "group:"):
				w.unread = true
			}
		})
	}
}

// unwrap calls yield with each thing that r may be, less its annotations.
func (w *wiring) unwrap(r ref, notes annotations, yield func(ref, annotations)) {
	for _, origin := range w.objects(r) {
		targets, notes := []ref{origin}, notes
		if call, called := origin.call(); is(called, fxPkg, "Annotate") {
			targets, notes = w.objects(origin.with(call.Args[0])), w.annotations(origin.with(call.Args[1]))
		} else if isType(origin.Type(), fxPkg, "Annotated") {
			targets = nil
			for _, target := range w.literalField(origin, "Target") {
				targets = append(targets, w.objects(target)...)
			}
			for _, key := range []string{"Group", "Name"} {
				for _, value := range w.literalField(origin, key) {
					notes.resultTags = []reflect.StructTag{w.tag(key, value)}
				}
			}
		}
		for _, target := range targets {
			yield(target, notes)
		}
	}
}

// tag reads a whole tag or, with a key, its value.
func (w *wiring) tag(key string, r ref) reflect.StructTag {
	texts := w.texts(r)
	switch {
	case len(texts) != 1:
		w.unread = true
		return `name:"?"`
	case key != "":
		return reflect.StructTag(strings.ToLower(key) + `:"` + texts[0] + `"`)
	}
	return reflect.StructTag(texts[0])
}

func (w *wiring) annotations(list ref) (notes annotations) {
	items, _ := w.list(list)
	for _, item := range items {
		for _, origin := range w.objects(item.ref) {
			call, called := origin.call()
			if is(called, digPkg, "Group", "Name") {
				notes.resultTags = []reflect.StructTag{w.tag(called.Name(), origin.with(call.Args[0]))}
			}
			if !is(called, fxPkg, "ParamTags", "ResultTags", "As") && !is(called, digPkg, "As") {
				continue
			}
			args, _ := w.list(origin.with(call.Args[0]))
			for i, arg := range args {
				switch {
				case called.Name() == "ParamTags":
					notes.paramTags = append(notes.paramTags, w.tag("", arg.ref))
				case called.Name() == "ResultTags":
					notes.resultTags = append(notes.resultTags, w.tag("", arg.ref))
				case i == 0:
					notes.as = append(notes.as, pointee(w.objects(arg.ref)[0].Type()))
				}
			}
		}
	}
	return notes
}

func tagAt(tags []reflect.StructTag, index int) reflect.StructTag {
	if index < len(tags) {
		return tags[index]
	}
	return ""
}

// embedding returns t as a struct if it embeds dig's type of that name, which fx has too.
func embedding(t types.Type, name string) *types.Struct {
	s, ok := t.Underlying().(*types.Struct)
	if ok && slices.ContainsFunc(slices.Collect(s.Fields()), func(f *types.Var) bool { return f.Embedded() && isType(f.Type(), digPkg, name) }) {
		return s
	}
	return nil
}

// takes notes what a function's parameters are filled from.
func (w *wiring) takes(target ref, notes annotations) {
	fn := w.body(funcOf(target.Value))
	if fn == nil {
		return
	}
	for i, param := range fn.Params[len(fn.Params)-fn.Signature.Params().Len():] {
		in := embedding(param.Type(), "In")
		if in == nil {
			w.params[param] = slotOf(param.Type(), tagAt(notes.paramTags, i))
			continue
		}
		for i := range in.NumFields() {
			w.fields[in.Field(i).Origin()] = slotOf(in.Field(i).Type(), reflect.StructTag(in.Tag(i)))
		}
	}
}

// gives notes a function's results.
func (w *wiring) gives(target ref, signature *types.Signature, notes annotations, pos token.Pos) {
	for i := range signature.Results().Len() {
		result := &supply{Value: target.Value, typ: signature.Results().At(i).Type()}
		if fn := w.body(funcOf(target.Value)); fn != nil {
			result.from = results(fn, i, target.in)
		}
		out := embedding(result.typ, "Out")
		if out == nil && !isError(result.typ) {
			w.provide(ref{Value: result}, tagAt(notes.resultTags, i), notes.as, pos)
		}
		notes.as = nil
		for i := 0; out != nil && i < out.NumFields(); i++ {
			field := &supply{Value: target.Value, typ: out.Field(i).Type(), from: w.literalField(ref{Value: result}, out.Field(i).Name())}
			w.provide(ref{Value: field}, reflect.StructTag(out.Tag(i)), nil, pos)
		}
	}
}

func (w *wiring) provide(value ref, tag reflect.StructTag, as []types.Type, pos token.Pos) {
	items := []item{{ref: value, pos: pos}}
	if strings.Contains(tag.Get("group"), ",flatten") {
		var complete bool
		items, complete = w.list(value)
		w.unread = w.unread || !complete
	}
	if len(as) == 0 || tag.Get("group") != "" {
		as = []types.Type{value.Type()}
	}
	for _, t := range as {
		slot := slotOf(t, tag)
		for _, item := range items {
			// Which modules one program is made of is not known, so no member is sure to be there.
			item.always = false
			w.provided[slot] = append(w.provided[slot], item)
		}
	}
}
