package memstore

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTreeAgreesWithASortedSlice(t *testing.T) {
	random, set := rand.New(rand.NewPCG(1, 2)), tree[int]{compare: cmp.Compare[int]}
	var sorted []int
	for range 5000 {
		value := random.IntN(200)
		if at, found := slices.BinarySearch(sorted, value); found {
			set.remove(value)
			sorted = slices.Delete(sorted, at, at+1)
		} else {
			set.add(value)
			sorted = slices.Insert(sorted, at, value)
		}
		from, to, backward := random.IntN(200), random.IntN(220), random.IntN(2) == 0
		want := slices.DeleteFunc(slices.Clone(sorted), func(n int) bool { return n < from || n >= to })
		if backward {
			slices.Reverse(want)
		}
		if got := slices.Collect(set.between(from, to, backward)); !slices.Equal(got, want) {
			t.Fatalf("from %d to %d: got %v, want %v", from, to, got, want)
		}
	}
}

func TestTreeStaysBalancedWhenValuesComeInOrder(t *testing.T) {
	const values = 4096
	comparisons := 0
	set := tree[int]{compare: func(a, b int) int {
		comparisons++
		return cmp.Compare(a, b)
	}}
	for value := range values {
		set.add(value)
	}
	// About 16 are expected, and a list would take 4,096.
	if each := comparisons / values; each > 200 {
		t.Fatalf("adding a value takes %d comparisons", each)
	}
}
