package schema_test

import (
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/millguard/millguard/schema"
)

const suiteDir = "../../shared/json-schema-suite"

var (
	requiredCases = map[string]schema.Draft{"draft7": schema.Draft7, "draft2020-12": schema.Draft2020}
	optionalCases = map[string]schema.Draft{"draft2020-12/optional": schema.Draft2020, "draft2020-12/optional/format": schema.Draft2020}
)

type suiteGroup struct {
	Description string
	Schema      json.RawMessage
	Tests       []struct {
		Description string
		Data        json.RawMessage
		Valid       bool
	}
}

// eachSuiteGroup compiles every schema of the JSON Schema Test Suite as "millguard check" does.
func eachSuiteGroup(t *testing.T, folders map[string]schema.Draft, opts []schema.Option, use func(file string, g suiteGroup, s *schema.Schema, err error)) {
	t.Helper()
	if _, err := os.Stat(suiteDir); err != nil {
		t.Skip("the JSON Schema Test Suite is not at " + suiteDir)
	}
	remotes := schema.WithRef("http://localhost:1234/", os.DirFS(suiteDir+"/remotes"))
	for folder, draft := range folders {
		files, _ := filepath.Glob(filepath.Join(suiteDir, "tests", folder, "*.json"))
		if len(files) == 0 {
			t.Fatalf("no cases for %s", folder)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			var groups []suiteGroup
			if err := json.Unmarshal(text, &groups); err != nil {
				t.Fatal(err)
			}
			for _, g := range groups {
				s, err := schema.CompileFS(fstest.MapFS{"s.json": {Data: g.Schema}}, "s.json",
					append([]schema.Option{remotes, schema.WithDraft(draft)}, opts...)...)
				use(folder+"/"+filepath.Base(file), g, s, err)
			}
		}
	}
}

func TestLaxAnswersEveryCaseOfTheSuite(t *testing.T) {
	cases := 0
	eachSuiteGroup(t, requiredCases, []schema.Option{schema.InsecureLax()}, func(file string, g suiteGroup, s *schema.Schema, err error) {
		if err != nil {
			t.Errorf("%s: %s: %v", file, g.Description, err)
			return
		}
		for _, c := range g.Tests {
			cases++
			expectCase(t, file+": "+g.Description+": "+c.Description, s, c.Data, c.Valid)
		}
	})
	t.Logf("%d cases", cases)
}

// expectCase holds both the single pass and the library's side to the answer.
func expectCase(t *testing.T, name string, s *schema.Schema, payload []byte, valid bool) {
	t.Helper()
	if err := s.ValidateByLibrary(payload); (err == nil) != valid || s.Decides(payload) && !valid {
		t.Errorf("%s: %s: valid is %t, got %v; decided in one pass: %t", name, payload, valid, err, s.Decides(payload))
	}
}

func TestPatternsAndFormatsAnswerTheOptionalCasesOfTheSuite(t *testing.T) {
	cases := 0
	eachSuiteGroup(t, optionalCases, nil, func(file string, g suiteGroup, s *schema.Schema, err error) {
		_, format, _ := strings.Cut(file, "/format/")
		switch {
		case strings.HasPrefix(format, "idn-"), strings.Contains(g.Description, "punycode"), strings.HasSuffix(format, "regex.json"), format == "unknown.json":
		case err != nil:
			t.Errorf("%s: %s: %v", file, g.Description, err)
		default:
			for _, c := range g.Tests {
				cases++
				expectCase(t, file+": "+c.Description, s, c.Data, c.Valid)
			}
		}
	})
	t.Logf("%d cases", cases)
}

var collection = flag.String("collection", "", "a `FILE` with a line for each sample: the schema's path and the sample's, beside FILE, with a tab between")

func TestTheSinglePassDecidesMostSamplesOfACollection(t *testing.T) {
	if *collection == "" {
		t.Skip("it needs -collection")
	}
	index, err := os.ReadFile(*collection)
	if err != nil {
		t.Fatal(err)
	}
	files, compiled := os.DirFS(filepath.Dir(*collection)), map[string]*schema.Schema{}
	var all, valid, decided int
	for line := range strings.Lines(string(index)) {
		name, sample, _ := strings.Cut(strings.TrimSpace(line), "\t")
		payload, err := fs.ReadFile(files, sample)
		if all++; err == nil && compiled[name] == nil {
			compiled[name], err = schema.CompileFS(files, name, schema.InsecureAllowUnknown())
		}
		if err == nil {
			err = compiled[name].Validate(payload)
		}
		if err != nil {
			t.Logf("%s: %v (%v)", sample, err, errors.Unwrap(err))
			continue
		}
		if valid++; compiled[name].Decides(payload) {
			decided++
		}
		if err := compiled[name].ValidateByLibrary(payload); err != nil && !strings.HasPrefix(err.Error(), overBudget) {
			t.Errorf("%s: the library's side says %v", sample, err)
		}
	}
	if t.Logf("%d samples, %d valid, %d decided in one pass", all, valid, decided); 10*decided < 9*valid {
		t.Fail()
	}
}

func TestStrictDiffersFromTheSuiteOnlyOnPurpose(t *testing.T) {
	var right, refused, formats int
	eachSuiteGroup(t, requiredCases, nil, func(file string, g suiteGroup, s *schema.Schema, err error) {
		if err != nil {
			refused += len(g.Tests)
			t.Logf("%s: %v", file, err)
			if !strings.Contains(err.Error(), "ignore") && !strings.Contains(err.Error(), ": unknown ") {
				t.Errorf("%s: %s: %v", file, g.Description, err)
			}
			return
		}
		for _, c := range g.Tests {
			switch err := s.Validate(c.Data); {
			case (err == nil) == c.Valid:
				right++
			case err != nil && strings.Contains(c.Description, "only an annotation"):
				formats++
			default:
				t.Errorf("%s: %s: %s: valid is %t, got %v", file, g.Description, c.Description, c.Valid, err)
			}
		}
	})
	t.Logf("%d right, %d refused when compiled, %d formats asserted", right, refused, formats)
}
