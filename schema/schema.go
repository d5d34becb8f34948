// Package schema checks JSON payloads that nobody vouches for.
//
// [Schema.Validate] reads a payload strictly, holds every field to a bound, and evaluates a JSON Schema
// (drafts 4 to 2020-12) within a work budget. [Decode] reads a payload into a Go type, and refuses it where
// encoding/json would quietly change it. Their errors name the place and the rule, never a value from the payload.
//
// The package does not bound the payload's size in bytes; a guard does that first.
package schema

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/millguard/millguard/internal/hidden"
	"github.com/millguard/millguard/verdict"
)

// Schema is a compiled JSON Schema with its bounds. It is safe for concurrent use. A nil or zero Schema rejects every
// payload.
type Schema struct {
	sourceDigest
	graph           *graph
	names           *nameIndex
	limits          limits
	stepsPerByte    int
	engines, passes *sync.Pool
}

// sourceDigest is the same for schemas that were compiled from the same documents with the same bounds, however those were
// saved. Workers compare their settings by it.
type sourceDigest = hidden.Value[string]

// Compile reads a schema in JSON or YAML, in UTF-8 or UTF-16. A $ref may lead within it, to a draft's meta-schema, or
// to what [WithRef] supplies.
//
// Whatever would silently check nothing is an error that names it: an unknown keyword or format, or a keyword that the
// draft ignores where it stands. Keywords that start with "x-" are free. Formats are asserted in every draft.
func Compile(src []byte, opts ...Option) (*Schema, error) {
	return compile(nil, "", "", src, opts)
}

// CompileFS is [Compile] for the file name of fsys. A $ref may also lead to the other files of fsys, and nowhere
// outside it. The files are read before it returns.
//
// A fragment after the name picks a schema inside the file, as in "openapi.yaml#/components/schemas/Order".
func CompileFS(fsys fs.FS, name string, opts ...Option) (*Schema, error) {
	if fsys == nil {
		return nil, errors.New("schema: the file system is nil")
	}
	src, err := readFile(fsys, name)
	fragment := ""
	if i := strings.LastIndexByte(name, '#'); err != nil && i >= 0 {
		name, fragment = name[:i], strings.TrimSuffix(name[i+1:], "/")
		src, err = readFile(fsys, name)
	}
	if err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	return compile(fsys, name, fragment, src, opts)
}

// Warnings returns a line for each keyword that checks nothing and that [InsecureAllowUnknown] let pass. A guard logs them
// when it is made.
func (s *Schema) Warnings() []string {
	if s == nil || s.graph == nil {
		return nil
	}
	return slices.Clone(s.graph.warnings)
}

// Validate returns nil if payload is within the bounds and matches the schema, and otherwise a [*verdict.Rejection]:
//   - malformed: it is not one JSON value in UTF-8.
//   - out_of_bounds: a field is over a bound, or the work budget ran out.
//   - ambiguous: a member name is repeated, or differs only by case from one that the schema declares at that place.
//   - schema: it does not match.
//
// Where the place or the rule is about members that the schema does not declare, their names are in the rejection's Err.
//
// The same payload always gets the same answer. Validate does not panic, and neither keeps nor changes payload.
func (s *Schema) Validate(payload []byte) error {
	switch {
	case s == nil || s.graph == nil:
		return &verdict.Rejection{Reason: verdict.Schema, Detail: "the schema was not made by Compile or CompileFS"}
	case s.accepts(payload):
		return nil
	}
	return s.askLibrary(payload)
}

func (s *Schema) budget(payload []byte) int64 {
	return int64(s.stepsPerByte) * (int64(len(payload)) + freeBytes)
}

func (s *Schema) accepts(payload []byte) bool {
	p := s.passes.Get().(*pass)
	defer s.passes.Put(p)
	return p.run(payload)
}

// The library works on a tree, which takes sixty times the payload's bytes or more. So in the whole process only treeBytes
// of payload are in it at once. A payload of up to smallBytes does not count, so that it never waits behind a flood.
const (
	treeBytes  = 1 << 20
	smallBytes = 8 << 10
)

var trees = semaphore.NewWeighted(treeBytes)

func (s *Schema) askLibrary(payload []byte) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case budgetSpent:
			err = outOfBounds("validating takes more than the work budget of %d steps", s.budget(payload)).rejection()
		case *fault:
			err = r.rejection()
		default:
			err = &verdict.Rejection{Reason: verdict.Schema, Detail: "the validator failed", Err: fmt.Errorf("panic: %v", r)}
		}
	}()
	if weight := int64(min(len(payload), treeBytes)); weight > smallBytes {
		_ = trees.Acquire(context.Background(), weight) // Only the context can fail it.
		defer trees.Release(weight)
	}
	e := s.engines.Get().(*engine)
	defer s.engines.Put(e)
	e.left = s.budget(payload)
	if f := e.check(s.graph.root, payload); f != nil {
		return f.rejection()
	}
	return nil
}
