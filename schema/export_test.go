package schema

import "slices"

// Decides reports whether the single pass accepts payload by itself.
func (s *Schema) Decides(payload []byte) bool { return s.accepts(payload) }

// ValidateByLibrary is Validate with no single pass in front.
func (s *Schema) ValidateByLibrary(payload []byte) error { return s.askLibrary(payload) }

// WithoutTags has the library evaluate every branch of every choice. It must come before the first validation.
func (s *Schema) WithoutTags() *Schema {
	for _, n := range s.graph.nodes {
		n.edges = slices.Clone(n.edges)
		for i := range n.edges {
			n.edges[i].tag = nil
		}
	}
	return s
}
