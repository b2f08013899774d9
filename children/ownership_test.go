package children_test

import (
	"context"
	"maps"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func adopting(s set) set {
	for i := range s.Kinds {
		s.Kinds[i].Adopt = true
	}
	return s
}

func retaining(s set, when func(*widget) bool) set {
	s.Retain = func(w *widget, _ client.Object) bool { return when(w) }
	return s
}

func always(*widget) bool { return true }

func TestAStrangerThatAppearsJustBeforeTheApplyIsNeverTouched(t *testing.T) {
	r := newRig(t)
	made := make(chan *corev1.ConfigMap, 1)
	r.Inject(kittest.Fault{Match: writeTo("configmaps", "a"), Before: func() {
		stranger := &corev1.ConfigMap{ObjectMeta: r.Meta("a"), Data: map[string]string{"theirs": "1"}}
		if err := r.Client().Create(t.Context(), stranger); err != nil {
			t.Error(err)
		}
		made <- stranger
	}})
	requests := r.since(false)
	r.start(listed())
	p := r.blocked(r.parent("p", "a b"), "ConfigMap "+r.Namespace+"/a already exists", "Adopt")
	stranger := <-made
	r.nudge(p)
	r.delete(p)
	r.Gone(p)
	r.untouched(stranger)
	r.expect(only("apply", requests()), "apply configmaps a", "apply configmaps b")
}

func TestTwoParentsThatWantOneNameDoNotFight(t *testing.T) {
	for _, place := range []string{"beside the parents", "in another namespace"} {
		t.Run(place, func(t *testing.T) {
			r := newRig(t)
			where := r.Namespace
			if place == "in another namespace" {
				where = testenv.Namespace(t, r.Cluster)
			}
			r.start(adopting(listed()), alsoIn(where))
			first := r.ready(r.parent("first", where+"/shared=1"))
			shared := testenv.Await(r, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: where, Name: "shared"}}, nil)
			second := r.blocked(r.parent("second", where+"/shared=2"), "belongs to Widget", "first")
			r.nudge(second)
			r.Must(r.nudge(first).err)
			r.untouched(shared)

			r.delete(first)
			r.Gone(first)
			r.nudge(second)
			testenv.Await(r, shared, func(cm *corev1.ConfigMap) bool { return cm.Data["key"] == "2" })
		})
	}
}

func TestCopiedMarksAreNoProof(t *testing.T) {
	r := newRig(t)
	other := testenv.Namespace(t, r.Cluster)
	s := listed()
	s.Status = func(req *request, have children.Observed) { req.Object.Status.Count = int32(len(have)) }
	stop := r.start(s, alsoIn(other))
	p := r.ready(r.parent("p", "a"))
	a := r.configMap("a")
	stop()
	copies := objects{
		testenv.Create(r, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "copy", Labels: a.Labels, Annotations: a.Annotations, OwnerReferences: a.OwnerReferences}}),
		testenv.Create(r, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "a", Labels: a.Labels, Annotations: a.Annotations}}),
	}
	requests := r.since(false)
	r.start(s, alsoIn(other))
	if count := r.nudge(p).parent.Status.Count; count != 1 {
		t.Errorf("%d children are observed", count)
	}
	r.delete(p)
	r.Gone(p)
	r.expect(requests(), "delete configmaps a")
	r.untouched(copies[1])
}

func TestAnAdoptedChildLosesAKeyThatIsDropped(t *testing.T) {
	r := newRig(t)
	existing := testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("a"), Data: map[string]string{"kept": "1", "dropped": "1", "theirs": "1"}})
	r.start(adopting(setOf(kinds(&corev1.ConfigMap{}), func(w *widget) objects {
		if w.Spec.Value == "" {
			return objects{configMap("a", "kept", "1", "dropped", "1")}
		}
		return objects{configMap("a", "kept", "1")}
	})))
	p := r.ready(r.parent("p", ""))
	r.setValue(p, "fewer")
	r.ready(p)
	r.survives(existing)
	if a := r.configMap("a"); !maps.Equal(a.Data, map[string]string{"kept": "1", "theirs": "1"}) || !metav1.IsControlledBy(a, p) {
		t.Errorf("got %+v", a)
	}
}

func TestAHandWrittenOperatorsChildrenAreTakenOverAsTheyAre(t *testing.T) {
	r := newRig(t)
	p := r.parent("p", "")
	probed := func() *appsv1.Deployment {
		d := deployment("app", "app:1")
		d.Spec.Template.Spec.Containers[0].LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}
		return d
	}
	app, secret := probed(), &corev1.Secret{ObjectMeta: r.Meta("password"), StringData: map[string]string{"password": "in use"}}
	old := objects{app, secret, job("migrate", "app:1"), service("app")}
	for _, child := range old {
		child.SetNamespace(r.Namespace)
		r.Must(controllerutil.SetControllerReference(p, child, r.Client().Scheme()))
		testenv.Create(r, child)
	}

	s := passwords(func() {})
	password := s.Desired
	s.Kinds = append(s.Kinds, children.Kind{Object: &appsv1.Deployment{}, Ready: alwaysReady}, children.Kind{Object: &corev1.Service{}},
		children.Kind{Object: &batchv1.Job{}, Update: children.Recreate, Ready: alwaysReady})
	s.Desired = func(ctx context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		desired, action, err := password(ctx, req, have)
		d := probed()
		if req.Object.Spec.Value == "no probe" {
			d = deployment("app", "app:1")
		}
		return append(desired, d, job("migrate", "app:1"), service("app")), action, err
	}
	stop := r.start(s)
	r.ready(p)
	r.Must(r.history()[0].err)
	for _, child := range old {
		r.survives(child)
	}
	if got := testenv.Await(r, secret, nil); string(got.Data["password"]) != "in use" || len(got.OwnerReferences) != 1 {
		t.Errorf("the Secret became %+v", got)
	}
	if got := testenv.Await(r, app, nil); got.Spec.Template.String() != app.Spec.Template.String() {
		t.Errorf("the pods would be replaced: %v", got.Spec.Template)
	}
	stop()

	requests := r.since(false)
	r.start(s)
	r.nudge(p)
	r.expect(requests())
	r.setValue(p, "no probe")
	testenv.Await(r, app, func(d *appsv1.Deployment) bool { return d.Spec.Template.Spec.Containers[0].LivenessProbe == nil })
}

func TestAChildWhoseMarksAreStrippedIsRepaired(t *testing.T) {
	for name, c := range map[string]struct{ down, far bool }{
		"while running": {}, "while down": {down: true}, "in another namespace": {far: true}, "in another namespace while down": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			where := r.Namespace
			if c.far {
				where = testenv.Namespace(t, r.Cluster)
			}
			s := passwords(func() {})
			password := s.Desired
			s.Desired = func(ctx context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
				desired, action, err := password(ctx, req, have)
				desired[0].SetNamespace(where)
				return desired, action, err
			}
			stop := r.start(s, alsoIn(where))
			p := r.ready(r.parent("p", ""))
			want := testenv.Await(r, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: where, Name: "password"}}, nil)
			for _, stripped := range []string{`"labels":null`, `"annotations":null`, `"labels":null,"annotations":null`} {
				if c.down {
					stop()
				}
				r.patch(want.DeepCopy(), `{"metadata":{%s}}`, stripped)
				if c.down {
					stop = r.start(s, alsoIn(where))
				}
				got := testenv.Await(r, want, func(s *corev1.Secret) bool {
					return maps.Equal(s.Labels, want.Labels) && maps.Equal(s.Annotations, want.Annotations)
				})
				if got.UID != want.UID || string(got.Data["password"]) != string(want.Data["password"]) {
					t.Fatalf("after stripping %s the Secret is another", stripped)
				}
			}
			r.delete(p)
			r.Gone(p)
			if r.exists(want) {
				t.Error("the child outlived its parent")
			}
		})
	}
}

func TestChildrenInAnotherNamespaceAndAtClusterScopeGoWithTheParent(t *testing.T) {
	r := newRig(t)
	other := testenv.Namespace(t, r.Cluster)
	far := objects{
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "far"}},
		&testapi.ClusterWidget{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}},
	}
	s := setOf([]children.Kind{{Object: &corev1.ConfigMap{}}, {Object: &testapi.ClusterWidget{}, Ready: alwaysReady}}, func(*widget) objects { return far })

	stop := r.start(s, alsoIn(other), func(cfg *config) { cfg.Finalizer = "" })
	p := r.blocked(r.parent("p", ""), "Config.Finalizer")
	if r.exists(far[0]) || r.exists(far[1]) {
		t.Fatal("a child was created that nothing would remove")
	}
	stop()

	r.start(s, alsoIn(other))
	r.ready(p)
	for _, child := range far {
		if refs := testenv.Await(r, child, nil).GetOwnerReferences(); len(refs) > 0 {
			t.Errorf("%s has the invalid owner references %v", child.GetName(), refs)
		}
	}
	r.delete(p)
	r.Gone(p)
	if r.exists(far[0]) || r.exists(far[1]) {
		t.Error("a child outlived its parent")
	}
}

func TestAClusterScopedParentOwnsChildrenAnywhere(t *testing.T) {
	r := newRig(t)
	type parent = *testapi.ClusterWidget
	start(r, children.Set[parent]{Name: "main", Kinds: kinds(&corev1.ConfigMap{}),
		Desired: func(_ context.Context, req *ctrlkit.Request[parent], _ children.Observed) (objects, ctrlkit.Action, error) {
			return objects{&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: req.Object.Spec.Value, Name: "a"}}}, ctrlkit.Done(), nil
		},
	}, ctrlkit.Config[parent]{Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}, Selector: r.selector(), Condition: "Ready"})
	p := testenv.Create(r, &testapi.ClusterWidget{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace, Labels: r.labels()}})
	testenv.Await(r, p, func(w parent) bool {
		return len(w.Status.Conditions) > 0 && containsAll(w.Status.Conditions[0].Message, "has no namespace")
	})
	r.patch(p, `{"spec":{"value":%q}}`, r.Namespace)
	a := r.configMap("a")
	if !metav1.IsControlledBy(a, p) {
		t.Errorf("owner references: %v", a.OwnerReferences)
	}
	r.delete(p)
	r.Gone(a)
}

func TestARetainedChildOutlivesItsParentAndANamesakeMayAdoptIt(t *testing.T) {
	r := newRig(t)
	stop := r.start(retaining(listed(), always))
	p := r.ready(r.parent("p", "a=1 b=1"))
	a, b := r.configMap("a"), r.configMap("b")
	if len(a.OwnerReferences) > 0 {
		t.Fatalf("owner references: %v", a.OwnerReferences)
	}
	r.setValue(p, "a=1")
	r.ready(p)
	r.delete(p)
	r.Gone(p)
	p = r.blocked(r.parent("p", "a=2"), "already exists", "Adopt")
	r.untouched(a)
	r.untouched(b)
	stop()

	r.start(adopting(listed()))
	r.ready(p)
	r.survives(a)
	if a = r.configMap("a"); a.Data["key"] != "2" || !metav1.IsControlledBy(a, p) || a.Annotations["ctrlkit.dev/retained"] != "" {
		t.Errorf("got %+v", a)
	}
}

func TestRetainMayChangeAtAnyTime(t *testing.T) {
	r := newRig(t)
	s := retaining(listed(), func(w *widget) bool { return w.Spec.Size > 0 })
	p := r.parent("p", "a handmade")
	handmade := &corev1.ConfigMap{ObjectMeta: r.Meta("handmade")}
	r.Must(controllerutil.SetControllerReference(p, handmade, r.Client().Scheme()))
	testenv.Create(r, handmade)
	owners := func(want int) {
		t.Helper()
		for _, name := range []string{"a", "handmade"} {
			if got := r.configMap(name).OwnerReferences; len(got) != want {
				t.Fatalf("%s has the owners %v, want %d", name, got, want)
			}
		}
	}
	r.patch(p, `{"spec":{"size":1}}`)
	stop := r.start(s)
	r.ready(p)
	owners(0)
	r.patch(p, `{"spec":{"size":null}}`)
	r.ready(p)
	owners(1)
	stop()

	r.patch(p, `{"spec":{"size":1}}`)
	r.delete(p)
	r.start(s)
	r.Gone(p)
	owners(0)
}
