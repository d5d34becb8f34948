package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

// The library knows schemas by URL, so the user's files get one. They are in a folder below the origin, since a ".."
// at the top of a URL would be dropped and so name the wrong file.
const (
	localOrigin = "millguard://local/"
	localFiles  = localOrigin + "files.d/"
)

var localNames = strings.NewReplacer(localFiles, "", localOrigin, "../")

// mount makes the files in dir of fsys the schemas whose URLs start with prefix.
type mount struct {
	prefix string
	fsys   fs.FS
	dir    string
}

// document is one schema file.
type document struct {
	url   string
	value any
}

func (d *document) metaSchema() string {
	object, _ := d.value.(map[string]any)
	address, _ := object["$schema"].(string)
	address, _, _ = strings.Cut(address, "#")
	return address
}

// apiDraft returns the draft that the schemas in an OpenAPI or AsyncAPI document are written in, and nil for any other.
func (d *document) apiDraft() *jsonschema.Draft {
	object, _ := d.value.(map[string]any)
	switch {
	case object["swagger"] != nil, strings.HasPrefix(fmt.Sprint(object["openapi"]), "3.0"):
		return jsonschema.Draft4
	case object["openapi"] != nil:
		return jsonschema.Draft2020
	case object["asyncapi"] != nil:
		return jsonschema.Draft7
	}
	return nil
}

// loader is the compiler's only way to a schema.
type loader struct {
	*config
	documents []*document
	// byLocation finds a document by the URL in the Location of its compiled schemas, which is its $id if it has one.
	byLocation map[string]*document
	// latest is the document that was opened last, other than as a meta-schema.
	latest *document
	// patterns has each pattern that was compiled, and standIns what the library was given in the place of some.
	patterns patterns
	standIns map[string]string
	// separateIDs has each $id that stands twice in a file made unique.
	separateIDs bool
}

func localURL(name string) string { return localFiles + (&url.URL{Path: name}).EscapedPath() }

func readFile(fsys fs.FS, name string) ([]byte, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxSourceBytes+1))
}

// mountRoot makes the files of fsys available to the schema root, which is its file name.
func (l *loader) mountRoot(fsys fs.FS, name string, root any) {
	l.mounts = append(l.mounts, mount{prefix: localFiles, fsys: fsys})
	// With an $id, a reference to a sibling file resolves to a sibling of that URL.
	object, _ := root.(map[string]any)
	for _, keyword := range []string{"$id", "id"} {
		id, _ := object[keyword].(string)
		if base, err := url.Parse(id); err == nil && base.IsAbs() && base.Opaque == "" {
			prefix := base.ResolveReference(&url.URL{Path: "./"}).String()
			if _, supplied := l.mountOf(prefix); !supplied {
				l.mounts = append(l.mounts, mount{prefix: prefix, fsys: fsys, dir: path.Dir(name)})
			}
			return
		}
	}
}

func (l *loader) mountOf(address string) (best mount, found bool) {
	for _, m := range l.mounts {
		if strings.HasPrefix(address, m.prefix) && len(m.prefix) > len(best.prefix) {
			best, found = m, true
		}
	}
	return best, found
}

func (l *loader) document(address string) *document {
	if i := slices.IndexFunc(l.documents, func(d *document) bool { return d.url == address }); i >= 0 {
		return l.documents[i]
	}
	return nil
}

func (l *loader) open(address string) (io.ReadCloser, error) {
	doc := l.document(address)
	if doc == nil {
		value, err := l.read(address)
		if err != nil {
			return nil, fmt.Errorf("the reference to %s: %w", address, err)
		}
		doc = &document{url: address, value: value}
		l.documents = append(l.documents, doc)
	}
	// The library would follow such a ring until the stack overflows.
	for meta, steps := doc, 0; meta != nil; steps++ {
		if steps > len(l.documents) {
			return nil, fmt.Errorf("%s: $schema never leads to a known draft", address)
		}
		meta = l.document(meta.metaSchema())
	}
	if l.latest == nil || l.latest.metaSchema() != address {
		l.latest = doc
	}
	adapted, err := l.adapt(doc)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(adapted)
	return io.NopCloser(bytes.NewReader(text)), err
}

var errNotSupplied = errors.New("it is not among the files that were supplied, and nothing is fetched; see WithRef or --ref")

// foreignMetaSchema says why the $schema of doc cannot be had, if it is neither a draft's nor supplied.
func (l *loader) foreignMetaSchema(doc *document) error {
	address := doc.metaSchema()
	if address == "" || draftAt(address) != nil || strings.HasPrefix(address, "https://json-schema.org/draft/20") && strings.Contains(address, "/meta/") {
		return nil
	}
	if _, err := l.read(address); errors.Is(err, errNotSupplied) || errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (l *loader) read(address string) (any, error) {
	m, ok := l.mountOf(address)
	if !ok {
		return nil, errNotSupplied
	}
	name, err := url.PathUnescape(strings.TrimPrefix(address, m.prefix))
	if err != nil || !fs.ValidPath(name) {
		return nil, errors.New("it is not a path inside the folder that was supplied")
	}
	src, err := readFile(m.fsys, path.Join(m.dir, name))
	if err != nil {
		return nil, err
	}
	return parseSource(name, src)
}

// index fills byLocation, and returns the compiled root of each document that is a schema as a whole.
func (l *loader) index(compiler *jsonschema.Compiler, fragment string) ([]*jsonschema.Schema, error) {
	l.byLocation = map[string]*document{}
	var roots []*jsonschema.Schema
	for i := 0; i < len(l.documents); i++ { // Compiling may add documents.
		doc := l.documents[i]
		root, err := compiler.Compile(doc.url)
		if err != nil {
			return nil, err
		}
		id, _, _ := strings.Cut(root.Location, "#")
		if other := l.byLocation[id]; other != nil && !reflect.DeepEqual(other.value, doc.value) {
			return nil, fmt.Errorf("%s and %s have the same $id", other.url, doc.url)
		}
		l.byLocation[id] = doc
		if doc.apiDraft() == nil && (i > 0 || fragment == "") {
			roots = append(roots, root)
		}
	}
	return roots, nil
}
