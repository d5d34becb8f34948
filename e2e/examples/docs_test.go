package examples_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millguard/millguard/internal/rig"
)

const root = "../.."

// files returns the text of each of the project's files with this ending.
func files(t *testing.T, ending string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	check(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "testdata", "node_modules"}, entry.Name()):
			return filepath.SkipDir
		case strings.HasSuffix(path, ending):
			texts[path] = strings.ReplaceAll(string(rig.Must(os.ReadFile(path))), "\r", "")
		}
		return nil
	}))
	if len(texts) == 0 {
		t.Fatalf("there is no %s file", ending)
	}
	return texts
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		prose := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`").ReplaceAllString(text, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(prose, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || (link[2] != "" && !slices.Contains(anchors(pages[target]), link[2])) {
				t.Errorf("%s: the link %s#%s leads nowhere", page, link[1], link[2])
			}
		}
		if name := strings.TrimPrefix(page, root+"/"); strings.HasPrefix(name, "docs/") && !strings.Contains(pages[root+"/README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}

func anchors(page string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(plain, " ", "-"))
	}
	return names
}
