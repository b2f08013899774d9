package compare

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Difference is one way in which a run departs from what was expected.
type Difference struct {
	key, path string // with no path, the objects under the key differ in number
	want, got string // fit to print
	outline   bool   // want and got are summaries of whole objects
	churn     bool   // want and got say how often the object was made or deleted
	serial    bool   // want and got may be two IDs of one series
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
	var (
		found   []Difference
		cleared []string
	)
	for _, path := range keysOf(p.outline, o.outline) {
		switch want, got := p.outline[path], o.outline[path]; {
		case want == got:
		case want == "" && o.cleared(path), got == "" && p.cleared(path):
			// Many operators add a condition only once its trouble has come, and then keep it.
			cleared = append(cleared, path)
		default:
			found = append(found, Difference{key: key, path: path, want: p.summary, got: o.summary, outline: true})
		}
	}
	for _, path := range keysOf(p.fields, o.fields) {
		want, wanted := p.fields[path]
		got, present := o.fields[path]
		d, m := Difference{key: key, path: path}, p.masks[path]
		switch {
		case !wanted && p.isOpen(path), slices.ContainsFunc(cleared, func(condition string) bool { return below(path, condition) }):
			continue
		case wanted != present, m == nil && want != got, m != nil && !m.fits(got):
			d.want, d.got = p.show(path, o), o.show(path, p.object)
			d.serial = wanted && present && !o.kept[path] && ofOneSeries(path, want, got)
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
		switch {
		case d.path == "":
			places = append(places, d.key+" is "+d.got)
		case d.churn:
			places = append(places, d.key+" is "+d.path)
		default:
			places = append(places, d.key+" differs in "+d.path)
		}
	}
	return strings.Join(slices.Compact(places), "; ")
}

// Harmed returns the keys of the objects that differ. An object that differs only in
// its status, beside others that differ in more, merely tells of them and is left out.
func Harmed(differences []Difference) []string {
	var all, beyondStatus []string
	for _, d := range differences {
		if all = append(all, d.key); !below(d.path, "status") {
			beyondStatus = append(beyondStatus, d.key)
		}
	}
	if len(beyondStatus) > 0 {
		all = beyondStatus
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Serial returns the path of a value that looks like an ID from a counter, if all the differences are such.
func Serial(differences []Difference) (path string, all bool) {
	if len(differences) == 0 || slices.ContainsFunc(differences, func(d Difference) bool { return !d.serial }) {
		return "", false
	}
	// A status is where an ID is first kept, and the other places are copies.
	return differences[max(0, slices.IndexFunc(differences, func(d Difference) bool { return below(d.path, "status") }))].path, true
}

var (
	serialPart = regexp.MustCompile(`[0-9a-f]*\d[0-9a-f]*`)
	namedID    = regexp.MustCompile(`(\bid|I[dD])\]?$`)
)

// ofOneSeries reports whether two values differ only in a number. Bare numbers and quantities are IDs only if their field says so.
func ofOneSeries(path, a, b string) bool {
	shape := serialPart.ReplaceAllString(a, "#")
	return shape == serialPart.ReplaceAllString(b, "#") && (!strings.HasPrefix(shape, "#") || namedID.MatchString(path))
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
		if !d.outline && !d.churn {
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
