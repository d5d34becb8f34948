// Package codeaudit finds the consumers in Go packages, and works out which are guarded and what they can do.
//
// It builds the user's module in SSA form and traces values backwards, from a registration to the topic, the handler
// and the guard. It calls a consumer guarded only if it can show that; when in doubt it says unknown.
package codeaudit

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

// Config says what to audit.
type Config struct {
	// Dir is where the go command runs, and what file names are relative to. The default is the working directory.
	Dir string
	// Patterns name packages as they do for the go command.
	Patterns []string
	// Tags are build tags, separated by commas.
	Tags string
}

// Audit reads the packages. It fails only if the patterns name none: a package that does not load is a finding.
func Audit(ctx context.Context, cfg Config) (*audit.Source, error) {
	l, err := load(ctx, cfg)
	if err != nil {
		return nil, err
	}
	src := audit.NewSource("code", l.modules())
	l.reportPackages(src)
	l.reportImports(src)
	l.reportModules(src, cfg.Patterns)
	p := newProgram(l)
	attachments, marks := p.attachments(), p.marks()

	consumers := p.consumers()
	slices.SortStableFunc(consumers, func(a, b *consumer) int {
		atA, atB := p.locate(a.pos), p.locate(b.pos)
		return cmp.Or(cmp.Compare(atA.File, atB.File), atA.Line-atB.Line)
	})
	uses, transports := map[string]int{}, transports{}
	for _, c := range consumers {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		p.chosen, p.forks = c.chosen, nil
		mark := p.markOf(c, marks)
		pkg := p.files[p.fset.Position(c.pos).Filename]
		if pkg != nil && !p.named[pkg.PkgPath] && (c.site.CallInstruction == nil || !p.named[c.site.Parent().Pkg.Pkg.Path()]) {
			src.Skip(unguarded, pkg.PkgPath, "the package is imported and has consumers, but the patterns leave it out")
			continue
		}
		if c.unread != "" {
			src.Skip(unguarded, p.locate(c.pos).String(), c.unread)
			continue
		}
		p.attach(c, attachments)
		result := p.describe(c)
		if transports.repeats(c, result) {
			continue
		}
		if pkg != nil && pkg.Module != nil {
			result.Name = strings.TrimPrefix(strings.TrimPrefix(pkg.PkgPath, pkg.Module.Path)+"/"+result.Name, "/")
		} else {
			result.Name = path.Dir(result.Location.File) + "/" + result.Name
		}
		if uses[result.Name]++; uses[result.Name] > 1 {
			result.Name += fmt.Sprintf("#%d", uses[result.Name])
		}
		if mark != nil {
			result.LowStakes = mark.reason
		}
		judge(src, result, c, mark)
		src.Consumers = append(src.Consumers, result)
	}
	for _, m := range marks.all {
		if m.named && !m.used {
			src.FailAt(strayMark, m.at.String(), &m.at, "no consumer starts on the line that it is about")
		}
	}
	src.Limit("Hints come from a list of known calls, reached through the handler's own module. A consumer with none may still do " +
		"something irreversible: through another module, an HTTP request or reflection.")
	src.Limit("Consumers are found by the calls of Watermill and of a list of brokers' clients. Another client is shown as not " +
		"checked if its name or its imports give it away. Test files, and what another module puts in a container, are not read.")
	return src, nil
}

// maxUnknown bounds how many calls that could not be followed are listed for one consumer.
const maxUnknown = 5

func (p *program) describe(c *consumer) audit.Consumer {
	g := together(c.guards)
	result := audit.Consumer{
		Name: c.title, Kind: c.kind, Topic: strings.Join(c.topics, ", "), Location: new(p.locate(c.pos)),
		Status: audit.Guarded, Guard: strings.Join(g.names, ", "),
		Checks: g.enforced, Observing: g.observing, Irreversible: g.irreversible,
	}
	if len(c.names) == 1 && c.names[0] != "" {
		result.Name = c.names[0]
	}
	if result.Topic == "" {
		result.TopicExpr = c.topicExpr
	}
	var doubts []string
	if len(c.guards) == 0 {
		result.Status, doubts = audit.Unguarded, sorted(c.doubts)
		if len(doubts) > 0 {
			result.Status = audit.StatusUnknown
		}
	}
	hints, lost := p.hints(slices.Concat(c.entries, c.delegated.entries))
	slices.SortStableFunc(hints, func(a, b audit.Hint) int { return b.Weight() - a.Weight() })
	if lost = sorted(lost); len(lost) > maxUnknown {
		lost = append(lost[:maxUnknown], audit.Count(len(lost)-maxUnknown, "more call")+" could not be followed")
	}
	result.Hints, result.Unknown = hints, slices.Concat(doubts, sorted(g.unknown), sorted(c.unknown), lost)
	return result
}
