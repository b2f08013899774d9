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
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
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
	t         *testing.T
	namespace string
	server    *rest.Config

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
	t.Parallel()
	c, namespace := testenv.New(t)
	r := &rig{Rig: testenv.NewRig(t, c), t: t, namespace: namespace, server: c.Config()}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("passes:\n%v", r.history())
		}
	})
	return r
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
	r.t.Helper()
	cfg := config{Scheme: testapi.Scheme(), Namespaces: []string{r.namespace}, Finalizer: finalizer, Condition: "Ready"}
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
	r.t.Helper()
	c, err := ctrlkit.Start(quiet(r.t.Context()), r.server, inner, cfg)
	r.must(err)
	stop = func() {
		if err := c.Stop(context.Background()); err != nil {
			r.t.Error(err)
		}
	}
	r.t.Cleanup(stop)
	return stop
}

func quiet(ctx context.Context) context.Context {
	return logr.NewContext(ctx, logr.FromSlogHandler(slog.DiscardHandler))
}

func alsoIn(namespace string) func(*config) {
	return func(cfg *config) { cfg.Namespaces = append(cfg.Namespaces, namespace) }
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.namespace, Name: name}
}

func (r *rig) parent(name, value string) *widget {
	r.t.Helper()
	return create(r, &widget{ObjectMeta: r.meta(name), Spec: testapi.WidgetSpec{Value: value}})
}

func create[T client.Object](r *rig, obj T) T {
	r.t.Helper()
	r.must(r.Client().Create(r.t.Context(), obj))
	return obj
}

func (r *rig) delete(obj client.Object, opts ...client.DeleteOption) {
	r.t.Helper()
	r.must(r.Client().Delete(r.t.Context(), obj, opts...))
}

// patch sends a merge patch, as somebody other than the controller.
func (r *rig) patch(obj client.Object, format string, args ...any) {
	r.t.Helper()
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
	r.must(r.Client().Patch(r.t.Context(), obj, patch, client.FieldOwner("somebody")))
}

func (r *rig) setValue(parent *widget, value string) {
	r.t.Helper()
	r.patch(parent, `{"spec":{"value":%q}}`, value)
}

func (r *rig) setStatus(obj client.Object, format string, args ...any) {
	r.t.Helper()
	r.must(r.Client().Status().Patch(r.t.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":`+format+`}`, args...))))
}

// await waits for an object to exist and satisfy ok.
func await[T client.Object](r *rig, obj T, ok func(T) bool) T {
	r.t.Helper()
	return kittest.WaitFor(r.t, r.Cluster, obj, ok)
}

func (r *rig) configMap(name string) *corev1.ConfigMap {
	r.t.Helper()
	return await(r, &corev1.ConfigMap{ObjectMeta: r.meta(name)}, nil)
}

func (r *rig) gone(obj client.Object) {
	r.t.Helper()
	kittest.WaitGone(r.t, r.Cluster, obj)
}

func (r *rig) exists(obj client.Object) bool {
	r.t.Helper()
	err := r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj.DeepCopyObject().(client.Object))
	r.must(client.IgnoreNotFound(err))
	return err == nil
}

// survives fails unless that very object still exists, and is not being deleted.
func (r *rig) survives(obj client.Object) {
	r.t.Helper()
	live := obj.DeepCopyObject().(client.Object)
	if err := r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(obj), live); err != nil || live.GetUID() != obj.GetUID() || live.GetDeletionTimestamp() != nil {
		r.t.Fatalf("%s did not survive: error %v, UID %s then %s", obj.GetName(), err, obj.GetUID(), live.GetUID())
	}
}

func (r *rig) untouched(obj client.Object) {
	r.t.Helper()
	live := obj.DeepCopyObject().(client.Object)
	r.must(r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(obj), live))
	if live.GetResourceVersion() != obj.GetResourceVersion() {
		r.t.Fatalf("%s was written to:\n%+v", obj.GetName(), live)
	}
}

func (r *rig) reports(parent *widget, status metav1.ConditionStatus, parts ...string) *widget {
	r.t.Helper()
	return await(r, parent, func(w *widget) bool {
		c := meta.FindStatusCondition(w.Status.Conditions, "Ready")
		return c != nil && c.Status == status && c.ObservedGeneration == w.Generation && containsAll(c.Message, parts...)
	})
}

func (r *rig) ready(parent *widget) *widget {
	r.t.Helper()
	return r.reports(parent, metav1.ConditionTrue)
}

func (r *rig) blocked(parent *widget, parts ...string) *widget {
	r.t.Helper()
	return r.reports(parent, metav1.ConditionFalse, parts...)
}

func containsAll(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func (r *rig) eventually(what string, ok func() bool) {
	r.t.Helper()
	if wait.PollUntilContextTimeout(r.t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return ok(), nil }) != nil {
		r.t.Fatalf("waited in vain for %s", what)
	}
}

func (r *rig) awaitPass(what string, ok func(pass) bool) pass {
	r.t.Helper()
	r.eventually(what, func() bool { return slices.ContainsFunc(r.history(), ok) })
	passes := r.history()
	return passes[slices.IndexFunc(passes, ok)]
}

// nudge causes a pass, and returns it once it has run.
func (r *rig) nudge(parent *widget) pass {
	r.t.Helper()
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
	r.t.Helper()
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
	r.t.Helper()
	if !slices.Equal(got, want) {
		r.t.Fatalf("got %q, want %q", got, want)
	}
}

func only(prefix string, lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, prefix) })
}

func writeTo(resource, name string) func(kittest.Request) bool {
	return func(req kittest.Request) bool { return req.IsWrite() && req.Resource == resource && req.Name == name }
}

// labels and selector keep a controller that is not confined to a namespace from other tests' parents.
func (r *rig) labels() map[string]string { return map[string]string{"test": r.namespace} }
func (r *rig) selector() labels.Selector { return labels.SelectorFromSet(r.labels()) }

// literal calls a method of a set outside any controller, with the test's own client.
func (r *rig) literal(method func(context.Context, *request) (ctrlkit.Action, error), parent *widget) ctrlkit.Action {
	r.t.Helper()
	action, err := method(r.t.Context(), &request{Object: parent, Client: r.Client()})
	r.must(err)
	return action
}
