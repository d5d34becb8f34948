package memstore

import (
	"iter"
	"math/rand/v2"
)

// tree is a sorted set in which adding, removing and finding take logarithmic time. It is a treap: a search tree by
// value that random priorities keep balanced. A value must not change its order while it is in the set.
type tree[T any] struct {
	compare func(a, b T) int
	root    *node[T]
}

// node has no child of a higher priority.
type node[T any] struct {
	value       T
	priority    uint64
	left, right *node[T]
}

// find returns the link that leads to the value, or where the search for it ends.
func (t *tree[T]) find(value T) **node[T] {
	link := &t.root
	for *link != nil {
		switch order := t.compare(value, (*link).value); {
		case order < 0:
			link = &(*link).left
		case order > 0:
			link = &(*link).right
		default:
			return link
		}
	}
	return link
}

// add takes a value that is not in the set.
func (t *tree[T]) add(value T) {
	added, link := &node[T]{value: value, priority: rand.Uint64()}, &t.root
	for *link != nil && (*link).priority > added.priority {
		if t.compare(value, (*link).value) < 0 {
			link = &(*link).left
		} else {
			link = &(*link).right
		}
	}
	added.left, added.right = t.split(*link, value)
	*link = added
}

func (t *tree[T]) remove(value T) {
	if link := t.find(value); *link != nil {
		*link = merge((*link).left, (*link).right)
	}
}

// split divides a subtree into what is below a value and the rest.
func (t *tree[T]) split(n *node[T], at T) (lower, higher *node[T]) {
	switch {
	case n == nil:
		return nil, nil
	case t.compare(n.value, at) < 0:
		n.right, higher = t.split(n.right, at)
		return n, higher
	}
	lower, n.left = t.split(n.left, at)
	return lower, n
}

// merge undoes split.
func merge[T any](lower, higher *node[T]) *node[T] {
	switch {
	case lower == nil:
		return higher
	case higher == nil:
		return lower
	case lower.priority > higher.priority:
		lower.right = merge(lower.right, higher)
		return lower
	}
	higher.left = merge(lower, higher.left)
	return higher
}

// between yields the values from one up to, and not including, another. The set must not change meanwhile.
func (t *tree[T]) between(from, to T, backward bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		var walk func(n *node[T]) (more bool)
		walk = func(n *node[T]) bool {
			switch {
			case n == nil:
				return true
			case t.compare(n.value, from) < 0:
				return walk(n.right)
			case t.compare(n.value, to) >= 0:
				return walk(n.left)
			case backward:
				return walk(n.right) && yield(n.value) && walk(n.left)
			}
			return walk(n.left) && yield(n.value) && walk(n.right)
		}
		walk(t.root)
	}
}
