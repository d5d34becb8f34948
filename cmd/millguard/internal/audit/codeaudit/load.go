package codeaudit

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/millguard/millguard/cmd/millguard/internal/audit"
)

// loaded is the packages that the user named, with what they import from their own modules.
type loaded struct {
	dir   string
	fset  *token.FileSet
	pkgs  []*packages.Package
	named map[string]bool
	files map[string]*packages.Package
	// graph has the named packages with all that they import, and no syntax.
	graph []*packages.Package
}

// load asks the go command twice: for the import graph, and then for the syntax of the user's own packages. Other
// modules come from export data, which is much quicker than checking their source.
func load(ctx context.Context, cfg Config) (*loaded, error) {
	dir, err := filepath.Abs(cfg.Dir)
	if err != nil {
		return nil, err
	}
	query := &packages.Config{
		Context: ctx, Dir: dir, Fset: token.NewFileSet(),
		Mode: packages.NeedName | packages.NeedFiles | packages.NeedImports | packages.NeedDeps | packages.NeedModule,
	}
	if cfg.Tags != "" {
		query.BuildFlags = []string{"-tags=" + cfg.Tags}
	}
	roots, err := packages.Load(query, cfg.Patterns...)
	if err != nil {
		return nil, fmt.Errorf("cannot list the packages: %w", err)
	}
	l := &loaded{dir: dir, fset: query.Fset, named: map[string]bool{}, files: map[string]*packages.Package{}, graph: roots}
	modules := map[string]bool{}
	for _, pkg := range roots {
		if pkg.Dir == "" && len(pkg.GoFiles) == 0 && len(pkg.Errors) > 0 {
			return nil, fmt.Errorf("cannot load %s: %s", pkg.ID, pkg.Errors[0].Msg)
		}
		if pkg.ID == "command-line-arguments" {
			return nil, errors.New("name packages, such as ./..., and not files")
		}
		l.named[pkg.PkgPath] = true
		if pkg.Module != nil {
			modules[pkg.Module.Path] = true
		}
	}
	if len(roots) == 0 {
		return nil, fmt.Errorf("no Go package matches %s; run this in a Go module", strings.Join(cfg.Patterns, " "))
	}
	wanted := map[string]bool{}
	for _, pkg := range roots {
		wanted[patternOf(pkg)] = true
	}
	packages.Visit(roots, func(pkg *packages.Package) bool {
		// The guard is known by its API, so its workings are not read for the sake of a package that uses it.
		if isGuardAPI(pkg.PkgPath) || pkg.Module != nil && pkg.Module.Path == guardPkg && !modules[guardPkg] {
			return false
		}
		if pkg.Module != nil && (modules[pkg.Module.Path] || pkg.Module.Main) {
			wanted[patternOf(pkg)] = true
		}
		return true
	}, nil)

	query.Mode = packages.LoadSyntax | packages.NeedModule
	if l.pkgs, err = packages.Load(query, slices.Sorted(maps.Keys(wanted))...); err != nil {
		return nil, fmt.Errorf("cannot load the packages: %w", err)
	}
	for _, pkg := range l.pkgs {
		for _, file := range slices.Concat(pkg.GoFiles, pkg.IgnoredFiles) {
			l.files[file] = pkg
		}
	}
	for _, pkg := range roots {
		if !slices.ContainsFunc(l.pkgs, func(read *packages.Package) bool { return read.PkgPath == pkg.PkgPath }) {
			return nil, fmt.Errorf("the go command lists %s, and then does not load it", pkg.PkgPath)
		}
	}
	return l, nil
}

// patternOf names a package to the go command, which would take an import path that ends in .go for a file.
func patternOf(pkg *packages.Package) string {
	if strings.HasSuffix(pkg.PkgPath, ".go") && pkg.Dir != "" {
		return pkg.Dir + string(os.PathSeparator)
	}
	return pkg.PkgPath
}

// modules names the modules of the packages that the user named.
func (l *loaded) modules() string {
	paths := map[string]bool{}
	for _, pkg := range l.pkgs {
		if l.named[pkg.PkgPath] && pkg.Module != nil {
			paths[pkg.Module.Path] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(paths)), ", ")
}

// path writes a file's name from the working directory or, if it is in a dependency, from its import path.
func (l *loaded) path(file string) string {
	if pkg := l.files[file]; pkg != nil && pkg.Module != nil && !pkg.Module.Main {
		return pkg.PkgPath + "/" + filepath.Base(file)
	}
	if relative, err := filepath.Rel(l.dir, file); err == nil {
		file = relative
	}
	return filepath.ToSlash(file)
}

func (l *loaded) locate(pos token.Pos) audit.Location {
	at := l.fset.Position(pos)
	return audit.Location{File: l.path(at.Filename), Line: at.Line}
}

// reportPackages records which packages could be read, and which of their files could not.
func (l *loaded) reportPackages(src *audit.Source) {
	for _, pkg := range l.pkgs {
		if pkg.IllTyped || len(pkg.Errors) > 0 {
			at, evidence := l.faults(pkg)
			src.FailAt(notLoaded, pkg.PkgPath, at, evidence...)
			src.Skip(unguarded, pkg.PkgPath, "the package does not load")
			continue
		}
		if !l.named[pkg.PkgPath] {
			continue
		}
		src.Pass(notLoaded, pkg.PkgPath)
		for _, file := range pkg.IgnoredFiles {
			if strings.HasSuffix(file, ".go") && !strings.HasSuffix(file, "_test.go") && importsMessaging(file) {
				src.Skip(unguarded, l.path(file), "build constraints leave the file out; set --tags, GOOS or GOARCH to read it")
			}
		}
	}
}

func (l *loaded) faults(pkg *packages.Package) (at *audit.Location, evidence []string) {
	if len(pkg.GoFiles) > 0 {
		at = &audit.Location{File: l.path(pkg.GoFiles[0]), Line: 1}
	}
	if len(pkg.TypeErrors) > 0 && pkg.TypeErrors[0].Pos.IsValid() {
		at = new(l.locate(pkg.TypeErrors[0].Pos))
	}
	faults := pkg.Errors
	// The compiler's output, which starts with #, repeats what the type checker says.
	if own := slices.DeleteFunc(slices.Clone(faults), func(e packages.Error) bool { return strings.HasPrefix(e.Msg, "#") }); len(own) > 0 {
		faults = own
	}
	for _, fault := range faults[:min(len(faults), 5)] {
		text := strings.ReplaceAll(strings.TrimPrefix(fault.Error(), "-: "), l.dir+string(os.PathSeparator), "")
		evidence = append(evidence, strings.Join(strings.Fields(text), " "))
	}
	for _, path := range slices.Sorted(maps.Keys(pkg.Imports)) {
		if len(faults) == 0 && pkg.Imports[path].IllTyped {
			evidence = append(evidence, "it imports "+path+", which does not load")
		}
	}
	return at, evidence
}

// importsMessaging reports whether a file may hold a consumer. One that cannot be parsed may.
func importsMessaging(name string) bool {
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
	if err != nil {
		return true
	}
	// What wire makes of its templates is read.
	if slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool { return spec.Path.Value == `"github.com/google/wire"` }) {
		return false
	}
	for _, spec := range file.Imports {
		if path := strings.Trim(spec.Path.Value, "`\""); clientAt(path) != nil || soundsLikeAQueue.MatchString(path) || under(path, guardPkg) {
			return true
		}
	}
	return false
}
