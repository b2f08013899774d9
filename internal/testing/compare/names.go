package compare

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Names hides the parts of names that differ between runs, such as a time or a
// hash of a UID. The zero value hides nothing.
type Names struct {
	fixed  sets.Set[string]
	shapes [][]string // the parts of a name, with a wildcard for each that varies
}

const wildcard = "*"

var namePart = regexp.MustCompile(`[[:alnum:]?]+|.`)

// LearnNames compares the names that two runs have used.
func LearnNames(a, b sets.Set[string]) Names {
	n := Names{fixed: a.Intersection(b)}
	others := sets.List(b.Difference(a))
	for _, name := range sets.List(a.Difference(b)) {
		var best []string
		for _, other := range others {
			if shape := sharedShape(name, other); shape != nil && (best == nil || wildcards(shape) < wildcards(best)) {
				best = shape
			}
		}
		if best != nil {
			n.shapes = append(n.shapes, best)
		}
	}
	slices.SortStableFunc(n.shapes, func(a, b []string) int { return wildcards(a) - wildcards(b) })
	return n
}

func sharedShape(a, b string) []string {
	shape, other := namePart.FindAllString(a, -1), namePart.FindAllString(b, -1)
	if len(shape) != len(other) {
		return nil
	}
	for i := range shape {
		if shape[i] != other[i] {
			shape[i] = wildcard
		}
	}
	return shape
}

func wildcards(shape []string) int { return strings.Count(strings.Join(shape, ""), wildcard) }

// Vary reports whether any name has a part to hide.
func (n Names) Vary() bool { return len(n.shapes) > 0 }

// Hide returns name with a star for each part that varies.
func (n Names) Hide(name string) string {
	if !n.Vary() || n.fixed.Has(name) {
		return name
	}
	parts := namePart.FindAllString(name, -1)
	for _, shape := range n.shapes {
		if slices.EqualFunc(shape, parts, func(want, got string) bool { return want == wildcard || want == got }) {
			return strings.Join(shape, "")
		}
	}
	return name
}
