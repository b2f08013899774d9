package compare

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Difference is one way in which a run departs from what was expected.
type Difference struct {
	key, path string // with no path, the objects under the key differ in number
	want, got string // fit to print
	outline   bool   // want and got are summaries of whole objects
}

// Differences lists how s departs from e. With anyNumber, objects that share a
// key may be more or fewer, so long as each is like one that was expected.
func (e Expected) Differences(s Snapshot, anyNumber bool) []Difference {
	var all []Difference
	for _, key := range keysOf(e, s) {
		patterns, objects := e[key], s[key]
		var found []Difference
		switch {
		case anyNumber && len(patterns) > 0 && len(objects) > 0:
			for _, o := range objects {
				nearest := slices.MinFunc(patterns, func(a, b *pattern) int { return a.distance(o) - b.distance(o) })
				found = append(found, nearest.differences(key, o)...)
			}
		case len(patterns) != len(objects):
			var expected []object
			for _, p := range patterns {
				expected = append(expected, p.object)
			}
			found = []Difference{{key: key, want: summarize(expected), got: summarize(objects), outline: true}}
		default:
			for i, o := range pair(patterns, objects) {
				found = append(found, patterns[i].differences(key, o)...)
			}
		}
		all = append(all, found...)
	}
	return all
}

func keysOf[A, B any](a map[string]A, b map[string]B) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func summarize(objects []object) string {
	var summaries []string
	for _, o := range objects {
		summaries = append(summaries, o.summary)
	}
	switch len(objects) {
	case 0:
		return "absent"
	case 1:
		return summaries[0]
	}
	return fmt.Sprintf("%d objects: %s", len(objects), strings.Join(slices.Compact(summaries), "; "))
}

func (p *pattern) differences(key string, o object) []Difference {
	var found []Difference
	for _, path := range keysOf(p.outline, o.outline) {
		if p.outline[path] != o.outline[path] {
			found = append(found, Difference{key: key, path: path, want: p.summary, got: o.summary, outline: true})
		}
	}
	for _, path := range keysOf(p.fields, o.fields) {
		want, wanted := p.fields[path]
		got, present := o.fields[path]
		d, m := Difference{key: key, path: path}, p.masks[path]
		switch {
		case !wanted && p.isOpen(path):
			continue
		case wanted != present, m == nil && want != got, m != nil && !m.fits(got):
			d.want, d.got = p.show(path, o), o.show(path, p.object)
		case m != nil && m.renewed && o.kept[path]:
			d.want, d.got = "a new value", "the value from before the step"
		default:
			continue
		}
		found = append(found, d)
	}
	return found
}

// show prints a value. Of a long one, it shows the place where the other object's departs from it.
func (o object) show(path string, other object) string {
	const lead, width = 20, 100
	value, present := o.fields[path]
	switch {
	case !present:
		return "absent"
	// An annotation may hold a copy of the whole Secret, as kubectl's does.
	case o.secret && (below(path, "data") || below(path, "stringData") || below(path, "metadata.annotations")):
		return "(hidden)"
	case len(value) > width:
		same, theirs := 0, other.fields[path]
		for same < min(len(value), len(theirs)) && value[same] == theirs[same] {
			same++
		}
		start := max(0, same-lead)
		return fmt.Sprintf("from byte %d: %q", start, value[start:min(len(value), start+width)])
	case value == "" || strings.ContainsFunc(value, func(r rune) bool { return !strconv.IsPrint(r) }):
		return strconv.Quote(value)
	}
	return value
}

// Shared keeps those of the differences that others has too. What is left of a
// run that saw part of a state agrees neither with one that saw it nor with one that did not.
func Shared(differences, others []Difference) []Difference {
	return slices.DeleteFunc(differences, func(d Difference) bool {
		return !slices.ContainsFunc(others, func(o Difference) bool {
			return o.key == d.key && (o.path == d.path || o.path == "" || d.path == "")
		})
	})
}

// Gist says where the differences are, and leaves out the values that may vary from fault to fault.
func Gist(differences []Difference) string {
	var places []string
	for _, d := range essential(differences) {
		if d.outline {
			places = append(places, d.key+" is "+d.got)
		} else {
			places = append(places, d.key+" differs in "+d.path)
		}
	}
	return strings.Join(slices.Compact(places), "; ")
}

// essential leaves out the fields of a condition whose status differs.
func essential(differences []Difference) []Difference {
	return slices.DeleteFunc(slices.Clone(differences), func(d Difference) bool {
		return !d.outline && slices.ContainsFunc(differences, func(o Difference) bool { return o.outline && o.key == d.key && below(d.path, o.path) })
	})
}

// Describe prints the differences, each with both values.
func Describe(differences []Difference) string {
	const most = 8
	var entries []string
	for _, d := range essential(differences) {
		place := d.key
		if !d.outline {
			place += ": " + d.path
		}
		entry := fmt.Sprintf("  %s\n    clean run: %s\n    this run:  %s\n", place, d.want, d.got)
		if !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	if len(entries) > most {
		entries = append(entries[:most], fmt.Sprintf("  and %d more\n", len(entries)-most))
	}
	return strings.Join(entries, "")
}
