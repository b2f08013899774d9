package children_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type (
	widget     = testapi.Widget
	request    = ctrlkit.Request[*widget]
	config     = ctrlkit.Config[*widget]
	reconciler = ctrlkit.Reconciler[*widget]
	set        = children.Set[*widget]
	objects    = []client.Object
)

const (
	finalizer = "test.ctrlkit.dev/cleanup"
	hold      = "other.example.com/hold"
	nudged    = "test.ctrlkit.dev/nudge"
)

// rig is one test's namespace on the real server, and the passes of its controller.
type rig struct {
	*testenv.Rig

	mu     sync.Mutex
	passes []pass
	nudges int
}

type pass struct {
	parent   *widget
	deleting bool
	action   ctrlkit.Action
	err      error
}

func (p pass) String() string {
	message, _ := p.action.Pending()
	return fmt.Sprintf("%s deleting=%t pending=%q err=%v\n", p.parent.Name, p.deleting, message, p.err)
}

func newRig(t *testing.T) *rig {
	r := &rig{Rig: testenv.OnServer(t)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("passes:\n%v", r.history())
		}
	})
	return r
}

func onFakeClock(t *testing.T, test func(*rig)) {
	testenv.OnFakeClock(t, func(r *testenv.Rig) { test(&rig{Rig: r}) })
}

func (r *rig) history() []pass {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.passes)
}

func (r *rig) recorded(inner reconciler) ctrlkit.Funcs[*widget] {
	type method = func(context.Context, *request) (ctrlkit.Action, error)
	wrap := func(call method, deleting bool) method {
		return func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			action, err := call(ctx, req)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.passes = append(r.passes, pass{req.Object.DeepCopy(), deleting, action, err})
			return action, err
		}
	}
	return ctrlkit.Funcs[*widget]{OnCreateOrUpdate: wrap(inner.CreateOrUpdate, false), OnDelete: wrap(inner.Delete, true)}
}

// start runs a controller in the rig's namespace until stop is called or the test ends.
func (r *rig) start(inner reconciler, edits ...func(*config)) (stop func()) {
	r.T.Helper()
	cfg := config{Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}, Finalizer: finalizer, Condition: "Ready"}
	for _, edit := range edits {
		edit(&cfg)
	}
	calls := r.recorded(inner)
	if cfg.Finalizer == "" {
		calls.OnDelete = nil
	}
	return start(r, calls, cfg)
}

func start[T client.Object](r *rig, inner ctrlkit.Reconciler[T], cfg ctrlkit.Config[T]) (stop func()) {
	r.T.Helper()
	c, err := ctrlkit.Start(quiet(r.T.Context()), r.Server, inner, cfg)
	r.Must(err)
	stop = func() {
		if err := c.Stop(context.Background()); err != nil {
			r.T.Error(err)
		}
	}
	r.T.Cleanup(stop)
	return stop
}

func quiet(ctx context.Context) context.Context {
	return logr.NewContext(ctx, logr.FromSlogHandler(slog.DiscardHandler))
}

func alsoIn(namespace string) func(*config) {
	return func(cfg *config) { cfg.Namespaces = append(cfg.Namespaces, namespace) }
}

func (r *rig) parent(name, value string) *widget {
	r.T.Helper()
	return testenv.Create(r, &widget{ObjectMeta: r.Meta(name), Spec: testapi.WidgetSpec{Value: value}})
}

func (r *rig) delete(obj client.Object, opts ...client.DeleteOption) {
	r.T.Helper()
	r.Must(r.Client().Delete(r.T.Context(), obj, opts...))
}

// patch sends a merge patch, as somebody other than the controller.
func (r *rig) patch(obj client.Object, format string, args ...any) {
	r.T.Helper()
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
	r.Must(r.Client().Patch(r.T.Context(), obj, patch, client.FieldOwner("somebody")))
}

func (r *rig) setValue(parent *widget, value string) {
	r.T.Helper()
	r.patch(parent, `{"spec":{"value":%q}}`, value)
}

func (r *rig) setStatus(obj client.Object, format string, args ...any) {
	r.T.Helper()
	r.Must(r.Client().Status().Patch(r.T.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":`+format+`}`, args...))))
}

func (r *rig) configMap(name string) *corev1.ConfigMap {
	r.T.Helper()
	return testenv.Await(r, &corev1.ConfigMap{ObjectMeta: r.Meta(name)}, nil)
}

func (r *rig) exists(obj client.Object) bool {
	r.T.Helper()
	err := r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(obj), obj.DeepCopyObject().(client.Object))
	r.Must(client.IgnoreNotFound(err))
	return err == nil
}

// survives fails unless that very object still exists, and is not being deleted.
func (r *rig) survives(obj client.Object) {
	r.T.Helper()
	live := obj.DeepCopyObject().(client.Object)
	if err := r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(obj), live); err != nil || live.GetUID() != obj.GetUID() || live.GetDeletionTimestamp() != nil {
		r.T.Fatalf("%s did not survive: error %v, UID %s then %s", obj.GetName(), err, obj.GetUID(), live.GetUID())
	}
}

func (r *rig) untouched(obj client.Object) {
	r.T.Helper()
	live := obj.DeepCopyObject().(client.Object)
	r.Must(r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(obj), live))
	if live.GetResourceVersion() != obj.GetResourceVersion() {
		r.T.Fatalf("%s was written to:\n%+v", obj.GetName(), live)
	}
}

func (r *rig) reports(parent *widget, status metav1.ConditionStatus, parts ...string) *widget {
	r.T.Helper()
	return testenv.Await(r, parent, func(w *widget) bool {
		c := meta.FindStatusCondition(w.Status.Conditions, "Ready")
		return c != nil && c.Status == status && c.ObservedGeneration == w.Generation && containsAll(c.Message, parts...)
	})
}

func (r *rig) ready(parent *widget) *widget {
	r.T.Helper()
	return r.reports(parent, metav1.ConditionTrue)
}

func (r *rig) blocked(parent *widget, parts ...string) *widget {
	r.T.Helper()
	return r.reports(parent, metav1.ConditionFalse, parts...)
}

func containsAll(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func (r *rig) awaitPass(what string, ok func(pass) bool) pass {
	r.T.Helper()
	r.Eventually(what, func() bool { return slices.ContainsFunc(r.history(), ok) })
	passes := r.history()
	return passes[slices.IndexFunc(passes, ok)]
}

// nudge causes a pass, and returns it once it has run.
func (r *rig) nudge(parent *widget) pass {
	r.T.Helper()
	r.nudges++
	stamp := strconv.Itoa(r.nudges)
	r.patch(parent, `{"metadata":{"annotations":{%q:%q}}}`, nudged, stamp)
	return r.awaitPass("a pass after the nudge", func(p pass) bool { return p.parent.Annotations[nudged] == stamp })
}

// since returns a function that lists the controller's later gets and writes, such
// as "apply configmaps a", sorted. Those to the parents' kind are left out unless
// parents is set.
func (r *rig) since(parents bool) func() []string {
	from := len(r.Requests())
	return func() []string {
		var lines []string
		for _, req := range r.Requests()[from:] {
			if req.Name == "" || !req.IsWrite() && req.Verb != "get" || req.Resource == "widgets" && !parents {
				continue
			}
			verb := req.Verb
			if req.PatchType == types.ApplyPatchType {
				verb = "apply"
			}
			if req.DryRun {
				verb = "try-" + verb
			}
			lines = append(lines, strings.TrimSpace(verb+" "+req.Resource+" "+req.Name+" "+req.Subresource))
		}
		slices.Sort(lines)
		return lines
	}
}

// expect allows further reads, since a pass that comes before the cache has caught
// up reads the child. The tests of cost wait for the cache, and use expectExactly.
func (r *rig) expect(got []string, want ...string) {
	r.T.Helper()
	owed := slices.Clone(want)
	r.expectExactly(slices.DeleteFunc(got, func(line string) bool {
		if i := slices.Index(owed, line); i >= 0 {
			owed = slices.Delete(owed, i, i+1)
			return false
		}
		return strings.HasPrefix(line, "get ")
	}), want...)
}

func (r *rig) expectExactly(got []string, want ...string) {
	r.T.Helper()
	if !slices.Equal(got, want) {
		r.T.Fatalf("got %q, want %q", got, want)
	}
}

func only(prefix string, lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, prefix) })
}

func writeTo(resource, name string) func(kittest.Request) bool {
	return func(req kittest.Request) bool { return req.IsWrite() && req.Resource == resource && req.Name == name }
}

// labels and selector keep a controller that is not confined to a namespace from other tests' parents.
func (r *rig) labels() map[string]string { return map[string]string{"test": r.Namespace} }
func (r *rig) selector() labels.Selector { return labels.SelectorFromSet(r.labels()) }

// literal calls a method of a set outside any controller, with the test's own client.
func (r *rig) literal(method func(context.Context, *request) (ctrlkit.Action, error), parent *widget) ctrlkit.Action {
	r.T.Helper()
	action, err := method(r.T.Context(), &request{Object: parent, Client: r.Client()})
	r.Must(err)
	return action
}

// run is start for a reconciler that the controller is to see as it is, and in all namespaces. Its passes are not recorded.
func (r *rig) run(inner reconciler, edits ...func(*config)) (stop func()) {
	r.T.Helper()
	cfg := config{Scheme: testapi.Scheme(), Selector: r.selector(), Finalizer: finalizer, Condition: "Ready"}
	for _, edit := range edits {
		edit(&cfg)
	}
	return start(r, inner, cfg)
}

// selected creates a parent for the controllers of run.
func (r *rig) selected(name, value string) *widget {
	r.T.Helper()
	p := &widget{ObjectMeta: r.Meta(name), Spec: testapi.WidgetSpec{Value: value}}
	p.Labels = r.labels()
	return testenv.Create(r, p)
}

// touch changes the spec, and returns once a pass has dealt with that and is done.
func (r *rig) touch(p *widget) {
	r.T.Helper()
	r.nudges++
	r.patch(p, `{"spec":{"interval":"%ds"}}`, r.nudges)
	r.ready(p)
}

// isDoomed reports whether an object has gone or is being deleted. A claim stays terminating on this server.
func (r *rig) isDoomed(obj client.Object) bool {
	r.T.Helper()
	live := obj.DeepCopyObject().(client.Object)
	err := r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(obj), live)
	r.Must(client.IgnoreNotFound(err))
	return err != nil || live.GetDeletionTimestamp() != nil
}

// unprotect lets a claim go once it is deleted, which on this server no controller does.
func (r *rig) unprotect(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	r.T.Helper()
	claim = testenv.Get(r, claim)
	r.patch(claim, `{"metadata":{"finalizers":null}}`)
	return claim
}
