package inspect

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	// overdueAfter is how long a pass runs before it needs attention.
	overdueAfter = time.Minute
	pageSize     = 200
	// maxRelated bounds the objects that a story shows as those that it waits on.
	maxRelated = 20
)

// snapshot is the state at one moment, to be read with no lock.
type snapshot struct {
	now     time.Time
	stories []*story
	running map[storyKey]*story
	dropped dropped
}

type dropped struct {
	Departed int `json:"departed"`
	Healthy  int `json:"healthy"`
	Stuck    int `json:"stuck"`
}

// snapshot copies only pointers under the lock, since passes wait for that.
func (in *Inspector) snapshot() snapshot {
	in.mu.Lock()
	h := in.history
	s := snapshot{
		now: time.Now(), stories: make([]*story, 0, len(h.stories)), running: map[storyKey]*story{},
		dropped: dropped{h.dropped[shelfDeparted], h.dropped[shelfHealthy], h.dropped[shelfStuck]},
	}
	for _, e := range h.stories {
		s.stories = append(s.stories, e.story)
	}
	var traces []runningTrace
	for _, t := range in.running {
		traces = append(traces, t.clone())
	}
	in.mu.Unlock()

	for _, t := range traces {
		if who, p := readTrace(t); who.UID != "" && p.Running {
			s.running[storyKey{who.Controller, who.UID}] = &story{identity: who, passes: []*pass{p}, since: p.Start}
		}
	}
	inFirstPass := maps.Clone(s.running)
	for _, known := range s.stories {
		delete(inFirstPass, storyKey{known.Controller, known.UID})
	}
	s.stories = slices.AppendSeq(s.stories, maps.Values(inFirstPass))
	return s
}

// row is one object in a list.
type row struct {
	identity
	State   state     `json:"state"`
	Since   time.Time `json:"since"`
	Reason  string    `json:"reason,omitempty"`
	Message string    `json:"message,omitempty"`
	// Depth is how many others stand between this object and the one that waits on it.
	Depth int `json:"depth,omitempty"`
}

func (s snapshot) rowOf(of *story) row {
	last := of.last()
	r := row{identity: of.identity, State: of.state(s.now), Since: of.since, Reason: last.Reason, Message: last.Message}
	if r.State == busy && r.Message == "" {
		r.Message = "woken very often, last by " + cmp.Or(last.TriggerManager, last.TriggerObject, last.Trigger)
		if len(last.ChangedFields) > 0 {
			r.Message += ": " + strings.Join(last.ChangedFields, ", ")
		}
	}
	if current := s.running[storyKey{of.Controller, of.UID}]; current != nil && s.now.Sub(current.since) > overdueAfter {
		r.State, r.Since, r.Reason, r.Message = overdue, current.since, "", "a pass is still running"
	} else if last.Running {
		r.State, r.Message = pending, "its first pass is running"
	}
	return r
}

type listView struct {
	Objects []row `json:"objects"`
	// Matches counts the objects that the filter lets through, of which Objects is one page.
	Matches int     `json:"matches"`
	Offset  int     `json:"offset"`
	States  []tally `json:"states"`
	Dropped dropped `json:"dropped"`

	Kinds  []string   `json:"-"`
	Filter url.Values `json:"-"`
}

type tally struct {
	State state `json:"state"`
	Count int   `json:"count"`
}

func (s snapshot) list(filter url.Values, offset int) listView {
	kind, namespace, wanted, text := filter.Get("kind"), filter.Get("namespace"), filter.Get("state"), strings.ToLower(strings.TrimSpace(filter.Get("q")))
	var counts [len(stateNames)]int
	var byState [len(stateNames)][]*row
	kinds, rows := map[string]bool{}, make([]row, 0, len(s.stories))
	for _, of := range s.stories {
		kinds[of.Kind] = true
		if kind != "" && of.Kind != kind || namespace != "" && of.Namespace != namespace {
			continue
		}
		r := s.rowOf(of)
		if text != "" && !strings.Contains(strings.ToLower(r.Title()+" "+r.UID+" "+r.Reason+" "+r.Message), text) {
			continue
		}
		counts[r.State]++
		if wanted == "" || wanted == r.State.String() {
			rows = append(rows, r)
			byState[r.State] = append(byState[r.State], &rows[len(rows)-1])
		}
	}
	view := listView{Objects: []row{}, Matches: len(rows), Offset: offset, Dropped: s.dropped, Kinds: slices.Sorted(maps.Keys(kinds)), Filter: filter}
	for st, group := range byState {
		if counts[st] > 0 {
			view.States = append(view.States, tally{state(st), counts[st]})
		}
		// Only what the page shows is sorted: what has waited longest comes first.
		if offset < len(group) && len(view.Objects) < pageSize {
			slices.SortFunc(group, func(a, b *row) int {
				if order := a.Since.Compare(b.Since); order != 0 {
					return order
				}
				return strings.Compare(a.UID, b.UID)
			})
			for _, r := range group[offset:min(len(group), offset+pageSize-len(view.Objects))] {
				view.Objects = append(view.Objects, *r)
			}
		}
		offset = max(offset-len(group), 0)
	}
	return view
}

type objectView struct {
	Object row `json:"object"`
	// WaitsOn has what the object waits on, each followed by what that waits on in turn.
	WaitsOn []row `json:"waitsOn"`
	// Passes begins with the newest.
	Passes    []*pass `json:"passes"`
	Forgotten int     `json:"forgottenPasses"`
}

func (s snapshot) object(key storyKey) (view objectView, found bool) {
	i := slices.IndexFunc(s.stories, func(of *story) bool { return of.Controller == key.controller && of.UID == key.uid })
	if i < 0 {
		return view, false
	}
	of := s.stories[i]
	view = objectView{Object: s.rowOf(of), WaitsOn: []row{}, Passes: slices.Clone(of.passes), Forgotten: of.forgotten}
	if current := s.running[key]; current != nil && current != of {
		view.Passes = append(view.Passes, current.last())
	}
	slices.Reverse(view.Passes)
	s.addAwaited(&view.WaitsOn, of, map[*story]bool{of: true}, 0)
	return view, true
}

// mention matches an object as the kit's messages name one.
var mention = regexp.MustCompile(`\b[A-Z][A-Za-z0-9]* ([a-z0-9-]+/)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?`)

// addAwaited follows what waiting names in its message and, if it is being deleted, what uses it.
func (s snapshot) addAwaited(rows *[]row, waiting *story, seen map[*story]bool, depth int) {
	st := waiting.state(s.now)
	if st > pending {
		return
	}
	title, named := waiting.Title(), map[identity]bool{}
	for _, text := range mention.FindAllString(waiting.last().Message, -1) {
		kind, name, _ := strings.Cut(text, " ")
		at := strings.IndexByte(name, '/')
		named[identity{Kind: kind, Namespace: name[:max(at, 0)], Name: name[at+1:]}] = true
	}
	var awaited []*story
	for _, other := range s.stories {
		isNamed := named[identity{Kind: other.Kind, Namespace: other.Namespace, Name: other.Name}]
		if (isNamed || st == terminating && slices.Contains(other.last().Uses, title)) && other.state(s.now) != departed {
			awaited = append(awaited, other)
		}
	}
	slices.SortFunc(awaited, func(a, b *story) int {
		return cmp.Or(cmp.Compare(a.state(s.now), b.state(s.now)), strings.Compare(a.Name, b.Name))
	})
	for _, other := range awaited {
		if !seen[other] && len(*rows) < maxRelated {
			seen[other] = true
			r := s.rowOf(other)
			r.Depth = depth
			*rows = append(*rows, r)
			s.addAwaited(rows, other, seen, depth+1)
		}
	}
}

type passView struct {
	Object identity `json:"object"`
	Pass   *pass    `json:"pass"`
	// Folded is the trace that was asked for, if Pass is only a repeat of it.
	Folded traceID `json:"foldedTraceID,omitzero"`
	// Link is a lasting one to the pass that was asked for.
	Link passLink `json:"-"`
}

func viewOf(who identity, p *pass) passView {
	return passView{Object: who, Pass: p, Link: linkTo(who, p)}
}

func (in *Inspector) pass(link passLink) (view passView, found bool) {
	in.mu.Lock()
	var current runningTrace
	if t := in.running[[16]byte(link.TraceID)]; t != nil {
		current = t.clone()
	} else {
		view = in.history.find(link)
	}
	in.mu.Unlock()
	if len(current.spans) > 0 {
		view = viewOf(readTrace(current))
	}
	return view, view.Pass != nil
}

// Identity is for the page, which cannot reach an embedded field that is not exported.
func (r row) Identity() identity { return r.identity }
