package inspect

import (
	"cmp"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

const (
	pageSize = 200
	// terminating is given to the filter as if it were a state.
	terminating = "terminating"
)

type listView struct {
	Objects []row `json:"objects"`
	// Matches counts the objects that the filter lets through, of which Objects is one page.
	Matches     int      `json:"matches"`
	Offset      int      `json:"offset"`
	States      []tally  `json:"states"`
	Terminating int      `json:"terminating"`
	Caveats     []string `json:"caveats,omitempty"`
	Dropped     dropped  `json:"dropped"`

	Kinds  []string   `json:"-"`
	Filter url.Values `json:"-"`
}

type tally struct {
	State telemetry.State `json:"state"`
	Count int             `json:"count"`
}

// dropped counts the objects whose passes had to make room.
type dropped struct {
	Departed int `json:"departed"`
	Healthy  int `json:"healthy"`
	Stuck    int `json:"stuck"`
}

// sighting is one object as the list finds it. Only those that are shown become rows.
type sighting struct {
	identity
	telemetry.Object
	// of is nil for an object that has departed.
	of *telemetry.Metrics
	// inexact is 1 if a search has matched less than the whole name.
	inexact int
}

func sight(of *telemetry.Metrics, obj telemetry.Object) sighting {
	who := identity{of.Controller, string(obj.Newest.GetUID()), of.Objects.Kind().Kind, obj.Newest.GetNamespace(), obj.Newest.GetName()}
	return sighting{identity: who, Object: obj, of: of}
}

// compare puts what needs attention first, and of that what has waited longest.
func (s *sighting) compare(other *sighting) int {
	if order := cmp.Or(s.inexact-other.inexact, int(s.State)-int(other.State), s.Since.Compare(other.Since)); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(s.Namespace, other.Namespace), strings.Compare(s.Name, other.Name), strings.Compare(s.Controller, other.Controller), strings.Compare(s.UID, other.UID))
}

// matches searches for text, which is in lower case. It takes a name as kubectl does, and as the page writes it.
func (s *sighting) matches(text string) bool {
	kind, name := strings.ToLower(s.Kind), strings.ToLower(s.Name)
	path := strings.TrimPrefix(s.Namespace+"/"+name, "/")
	if at := strings.IndexAny(text, "/ "); at > 0 && text != path && namesKind(text[:at], kind) && strings.Contains(path, text[at+1:]) {
		text = text[at+1:]
	}
	if text == name || text == path {
		return true
	}
	s.inexact = 1
	return strings.Contains(kind+" "+path+" "+strings.ToLower(s.UID+" "+s.Controller+" "+s.Reason+" "+s.Message), text)
}

func namesKind(text, kind string) bool {
	text, _, _ = strings.Cut(text, ".")
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: kind})
	return text == kind || text == plural.Resource
}

// sightings has every object of every controller, and then those of the stories that none has any more.
func sightings(controllers []*telemetry.Metrics, departed []*story) iter.Seq[sighting] {
	return func(yield func(sighting) bool) {
		lingering := make(map[storyKey]bool, len(departed))
		for _, s := range departed {
			lingering[s.key()] = false
		}
		for _, of := range controllers {
			for obj := range of.Objects.All() {
				s := sight(of, obj)
				if _, wasDone := lingering[s.key()]; wasDone {
					lingering[s.key()] = true
				}
				if !yield(s) {
					return
				}
			}
		}
		for _, s := range departed {
			if !lingering[s.key()] && !yield(s.asDeparted()) {
				return
			}
		}
	}
}

// firstOf keeps the first n of what it is given, so that a page sorts no more than it shows.
type firstOf struct {
	n    int
	kept []sighting
	// full is set once kept[n-1] is a bound on what can be among the first.
	full bool
}

func (f *firstOf) add(s *sighting) {
	if f.full && s.compare(&f.kept[f.n-1]) >= 0 {
		return
	}
	if f.kept = append(f.kept, *s); len(f.kept) >= 2*f.n {
		f.kept, f.full = f.sorted(), true
	}
}

func (f *firstOf) sorted() []sighting {
	slices.SortFunc(f.kept, func(a, b sighting) int { return a.compare(&b) })
	return f.kept[:min(len(f.kept), f.n)]
}

func (in *Inspector) list(filter url.Values, offset int) listView {
	kind, namespace, wanted, text := filter.Get("kind"), filter.Get("namespace"), filter.Get("state"), strings.ToLower(strings.TrimSpace(filter.Get("q")))
	view := listView{Objects: []row{}, Offset: offset, Filter: filter}
	controllers, kinds := telemetry.Published(), map[string]bool{}
	for _, of := range controllers {
		kinds[of.Objects.Kind().Kind] = true
	}
	view.Kinds, view.Caveats = slices.Sorted(maps.Keys(kinds)), caveatsOf(controllers...)
	var departed []*story
	departed, view.Dropped = in.departed()
	var counts [telemetry.States]int
	first := firstOf{n: offset + pageSize}
	for s := range sightings(controllers, departed) {
		if kind != "" && s.Kind != kind || namespace != "" && s.Namespace != namespace || text != "" && !s.matches(text) {
			continue
		}
		isTerminating := s.Newest != nil && object.Terminating(s.Newest)
		if counts[s.State]++; isTerminating {
			view.Terminating++
		}
		if wanted == "" || wanted == s.State.String() || wanted == terminating && isTerminating {
			view.Matches++
			first.add(&s)
		}
	}
	for state, count := range counts {
		if count > 0 {
			view.States = append(view.States, tally{telemetry.State(state), count})
		}
	}
	shown := first.sorted()
	if offset >= len(shown) { // the list has shrunk since the link was made
		view.Offset = max(len(shown)-1, 0) / pageSize * pageSize
	}
	for _, s := range shown[view.Offset:] {
		view.Objects = append(view.Objects, in.rowOf(s))
	}
	return view
}

func caveatsOf(controllers ...*telemetry.Metrics) (caveats []string) {
	for _, of := range controllers {
		if caveat := of.Objects.Caveat(); caveat != "" {
			caveats = append(caveats, "Controller "+of.Controller+": "+caveat)
		}
	}
	slices.Sort(caveats)
	return caveats
}
