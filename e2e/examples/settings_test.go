package examples_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millguard/millguard/internal/rig"
)

// declaredSettings returns each public option as package.Name, and each field of a configuration as package.Type.Name.
func declaredSettings(t *testing.T) map[string]bool {
	private := regexp.MustCompile(`/(internal|cmd|e2e|examples)/|_test\.go$`)
	configuration := regexp.MustCompile(`^([A-Z]\w*)?(Config|Options|Settings)$|^(Limit|Experiment)$`)
	names := map[string]bool{}
	for path, text := range files(t, ".go") {
		if private.MatchString(path) {
			continue
		}
		file := rig.Must(parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution))
		add := func(owner string, name *ast.Ident) {
			if name.IsExported() {
				names[file.Name.Name+owner+"."+name.Name] = true
			}
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv == nil && node.Type.Results != nil {
					if result, named := node.Type.Results.List[0].Type.(*ast.Ident); named && strings.HasSuffix(result.Name, "Option") {
						add("", node.Name)
					}
				}
			case *ast.TypeSpec:
				if fields, is := node.Type.(*ast.StructType); is && configuration.MatchString(node.Name.Name) {
					for _, field := range fields.Fields.List {
						for _, name := range field.Names {
							add("."+node.Name.Name, name)
						}
					}
				}
			}
		}
	}
	return names
}

func TestThePageOfSettingsHasEveryOneAndNoOther(t *testing.T) {
	missing, owner := declaredSettings(t), ""
	// A heading that starts in lower case names the package or the type of the rows below it.
	heading, name := regexp.MustCompile(`^#+ ([a-z][\w.]*)\s*$`), regexp.MustCompile("`(\\w+)`")
	for line := range strings.Lines(string(rig.Must(os.ReadFile(root + "/docs/settings.md")))) {
		if match := heading.FindStringSubmatch(line); match != nil {
			owner = match[1]
		}
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		cells := strings.Split(strings.Trim(line, "|\r\n"), "|")
		if slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) == "" }) {
			t.Errorf("a cell is empty: %s", line)
		}
		for _, match := range name.FindAllStringSubmatch(cells[0], -1) {
			if !missing[owner+"."+match[1]] {
				t.Errorf("%s.%s is not a setting, or is listed twice", owner, match[1])
			}
			delete(missing, owner+"."+match[1])
		}
	}
	for setting := range missing {
		t.Errorf("docs/settings.md lacks %s", setting)
	}
}
