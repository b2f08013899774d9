package compare

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Expected is what several runs agree on at one moment.
type Expected map[string][]*pattern

// A pattern is one object of the first run, and the ways in which the other runs departed from it.
type pattern struct {
	object
	masks map[string]*mask // by path: values that vary
	open  map[string]bool  // paths below which fields come and go
}

// A mask is what is left of a value that varies.
type mask struct {
	words   []string // that every run had
	length  int      // in words; -1 if that varies too
	renewed bool     // every run gave it a new value in this step
}

// Expect masks the values in which the others differ from first. It never masks
// an outline, or that an object exists.
func Expect(first Snapshot, others ...Snapshot) Expected {
	e := Expected{}
	for key, group := range first {
		for _, o := range group {
			o.fields = maps.Clone(o.fields)
			e[key] = append(e[key], &pattern{object: o, masks: map[string]*mask{}, open: map[string]bool{}})
		}
		for _, other := range others {
			if len(other[key]) == len(group) {
				for i, o := range pair(e[key], other[key]) {
					e[key][i].admit(o)
				}
			}
		}
	}
	return e
}

// pair gives each pattern the object that is most like it. Perfect matches go
// first, so that one odd object does not displace the rest.
func pair(patterns []*pattern, objects []object) []object {
	if len(objects) == 1 {
		return objects
	}
	type candidate struct{ pattern, object, distance int }
	var candidates []candidate
	for i, p := range patterns {
		for j, o := range objects {
			candidates = append(candidates, candidate{i, j, p.distance(o)})
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.distance - b.distance })
	paired, served, taken := make([]object, len(patterns)), map[int]bool{}, map[int]bool{}
	for _, c := range candidates {
		if !served[c.pattern] && !taken[c.object] {
			paired[c.pattern], served[c.pattern], taken[c.object] = objects[c.object], true, true
		}
	}
	return paired
}

func (p *pattern) distance(o object) int {
	distance := len(p.differences("", o))
	if p.summary != o.summary {
		distance += len(p.fields) + len(o.fields) // an outline outweighs any contents
	}
	return distance
}

// admit widens the pattern until o fits it.
func (p *pattern) admit(o object) {
	var opened []string
	for path := range o.fields {
		if _, ok := p.fields[path]; !ok && !p.isOpen(path) {
			opened = append(opened, sharedAncestor(path, p.fields))
		}
	}
	for path, want := range p.fields {
		got, ok := o.fields[path]
		if !ok {
			opened = append(opened, sharedAncestor(path, o.fields))
			delete(p.fields, path)
			delete(p.masks, path)
			continue
		}
		m := p.masks[path]
		if m == nil && got == want {
			continue
		}
		if m == nil {
			// A status tells when and how often things happened, which faults rightly change.
			m = &mask{words: words(want), length: len(words(want)), renewed: p.changed(path) && !below(path, "status")}
			p.masks[path] = m
		}
		found := words(got)
		m.words = slices.DeleteFunc(m.words, func(word string) bool { return !slices.Contains(found, word) })
		m.renewed = m.renewed && o.changed(path)
		if len(found) != m.length {
			m.length = -1
		}
	}
	for _, path := range opened {
		p.open[path] = true
	}
}

func (o object) changed(path string) bool {
	kept, existed := o.kept[path]
	return existed && !kept
}

func (p *pattern) isOpen(path string) bool {
	for ancestor := range p.open {
		if below(path, ancestor) {
			return true
		}
	}
	return false
}

func below(path, ancestor string) bool {
	rest, ok := strings.CutPrefix(path, ancestor)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// sharedAncestor returns the nearest ancestor of path under which fields has
// something, but never one so near the top that it would mask a whole spec or status.
func sharedAncestor(path string, fields map[string]string) string {
	for {
		end := strings.LastIndexAny(path, ".[")
		if strings.HasSuffix(path, "]") {
			end = strings.LastIndex(path, "[")
		}
		if end < 0 || slices.Contains([]string{"metadata", "spec", "status"}, path[:end]) {
			return path
		}
		path = path[:end]
		for other := range fields {
			if below(other, path) {
				return path
			}
		}
	}
}

var pemBlock = regexp.MustCompile(`(?s)-----BEGIN .*?-----END [^-]*-----`)

// words splits text or JSON. Keys and binary data stay in one piece, since their parts can agree by chance.
func words(value string) []string {
	if !utf8.ValidString(value) {
		return []string{value}
	}
	value = pemBlock.ReplaceAllStringFunc(value, func(block string) string { return strings.Join(strings.Fields(block), "") })
	return strings.Fields(strings.ReplaceAll(value, `,"`, ` "`))
}

func (m *mask) fits(value string) bool {
	found := words(value)
	missing := slices.ContainsFunc(m.words, func(word string) bool { return !slices.Contains(found, word) })
	return !missing && (m.length < 0 || m.length == len(found))
}

// Masked returns, for each key that has any, the paths whose values are arbitrary in whole or in part.
func Masked(moments ...Expected) map[string][]string {
	masked := map[string][]string{}
	for _, e := range moments {
		for key, group := range e {
			for _, p := range group {
				paths := slices.Concat(masked[key], slices.Collect(maps.Keys(p.masks)), slices.Collect(maps.Keys(p.open)))
				if slices.Sort(paths); len(paths) > 0 {
					masked[key] = slices.Compact(paths)
				}
			}
		}
	}
	return masked
}
