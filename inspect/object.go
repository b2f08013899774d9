package inspect

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// maxAwaited bounds what is shown below one object, and pageSize what is shown below all.
const maxAwaited = 20

type objectView struct {
	Object  row      `json:"object"`
	Caveats []string `json:"caveats,omitempty"`
	// WaitsOn has what the object waits on, each followed by what that waits on in turn.
	WaitsOn []row `json:"waitsOn"`
	// Passes begins with the newest.
	Passes    []*pass `json:"passes"`
	Forgotten int     `json:"forgottenPasses"`
}

func (in *Inspector) object(key storyKey) (view objectView, found bool) {
	controllers, told := telemetry.Published(), in.storyOf(key)
	view = objectView{WaitsOn: []row{}, Passes: []*pass{}}
	var now sighting
	if told != nil {
		now, found = told.asDeparted(), true
		view.Passes, view.Forgotten = slices.Clone(told.passes), told.forgotten
	}
	if current := in.runningPass(key); current != nil {
		view.Passes = append(view.Passes, current)
	}
	slices.Reverse(view.Passes)
	for _, of := range controllers {
		if of.Controller != key.controller {
			continue
		}
		// A standby of the same name may be in this process too.
		if obj, has := of.Objects.Find(types.UID(key.uid)); has && (now.of == nil || obj.State < now.State) {
			now, found, view.Caveats = sight(of, obj), true, caveatsOf(of)
		}
	}
	if view.Object = in.rowOf(now); now.of != nil && (len(now.WaitsOn) > 0 || isHeldUp(now)) {
		w := waits{in: in, seen: map[storyKey]bool{key: true}, rows: view.WaitsOn}
		w.index(controllers)
		w.follow(now, 0)
		view.WaitsOn = w.rows
	}
	return view, found
}

// isHeldUp reports whether an object is leaving, and has to wait for its users.
func isHeldUp(s sighting) bool {
	if len(uses.HoldsOn(s.Newest)) == 0 {
		return false
	}
	_, teardown := ledger.OfAnyController(s.Newest)
	return teardown || object.Terminating(s.Newest)
}

// waits finds what an object waits on, among the objects of this process.
type waits struct {
	in *Inspector
	// byName has each object as each of its controllers sees it, and users those whose ledger claims it.
	byName, users map[ledger.Ref][]*sighting
	seen          map[storyKey]bool
	rows          []row
}

func (s sighting) ref() ledger.Ref { return ledger.RefTo(s.of.Objects.Kind(), s.Newest) }

func (w *waits) index(controllers []*telemetry.Metrics) {
	w.byName, w.users = map[ledger.Ref][]*sighting{}, map[ledger.Ref][]*sighting{}
	for s := range sightings(controllers, nil) {
		w.byName[s.ref()] = append(w.byName[s.ref()], &s)
		claims, _ := ledger.OfAnyController(s.Newest)
		for _, used := range claims {
			w.users[used] = append(w.users[used], &s)
		}
	}
}

func (w *waits) follow(waiting sighting, depth int) {
	var awaited []*sighting
	for _, ref := range waiting.WaitsOn {
		awaited = append(awaited, w.byName[ref]...)
	}
	if isHeldUp(waiting) {
		awaited = append(awaited, w.users[waiting.ref()]...)
	}
	awaited = slices.DeleteFunc(awaited, func(s *sighting) bool {
		shown := w.seen[s.key()]
		w.seen[s.key()] = true
		return shown
	})
	slices.SortFunc(awaited, (*sighting).compare)
	for i, s := range awaited {
		r, isLast := w.in.rowOf(*s), i+1 == maxAwaited || len(w.rows) >= pageSize
		if r.Depth = depth; isLast {
			r.More = len(awaited) - i - 1
		}
		if w.rows = append(w.rows, r); len(w.rows) < pageSize {
			w.follow(*s, depth+1)
		}
		if isLast {
			return
		}
	}
}
