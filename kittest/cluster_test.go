package kittest_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestRealWithoutItsProgramsSkipsButFailsInCI(t *testing.T) {
	t.Setenv("KUBEBUILDER_ASSETS", t.TempDir())
	start := func(t testing.TB) { kittest.Real(t, options) }
	t.Setenv("CI", "")
	if s := spyOn(t, start); !s.skipped || s.Failed() {
		t.Errorf("want a skip, got: %s", &s.output)
	}
	t.Setenv("CI", "true")
	wantFailure(t, start, "kube-apiserver is not in", "setup-envtest")
}

func TestWorkloadsBecomeReadyOnEveryGeneration(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, kittest.Options) *kittest.Cluster{"in memory": kittest.InMemory, "real": kittest.Real} {
		t.Run(name, func(t *testing.T) {
			c := start(t, kittest.Options{Workloads: true})
			meta := metav1.ObjectMeta{Namespace: "default", Name: "a", Labels: map[string]string{"app": "a"}}
			selector := &metav1.LabelSelector{MatchLabels: meta.Labels}
			pod := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
			once := *pod.DeepCopy()
			once.Spec.RestartPolicy, once.Spec.NodeName = corev1.RestartPolicyNever, "node"
			deployment := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Selector: selector, Template: pod}}
			scheduled := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}, Spec: once.Spec} // with the label, it would be adopted
			job := &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Template: once, Completions: new(int32(3)), CompletionMode: new(batchv1.IndexedCompletion)}}
			for _, obj := range []client.Object{
				deployment, scheduled, job,
				&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Selector: selector, Template: pod}},
				&appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: pod}},
			} {
				obj = obj.DeepCopyObject().(client.Object)
				must(t, c.Client().Create(t.Context(), obj))
				waitCurrent(t, c, obj)
			}
			kittest.WaitFor(t, c, job, func(j *batchv1.Job) bool { return j.Status.Succeeded == 3 && j.Status.CompletionTime != nil })

			must(t, c.Client().Patch(t.Context(), deployment, client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"replicas":3}}`))))
			deployment = kittest.WaitFor(t, c, deployment, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 3 })
			deployment.Status.AvailableReplicas = 0
			must(t, c.Client().Status().Update(t.Context(), deployment))
			c.Settle(t)
			if got := kittest.WaitFor(t, c, deployment, nil); got.Status.AvailableReplicas != 0 {
				t.Error("the status that the test wrote was replaced")
			}
			must(t, c.Client().Delete(t.Context(), scheduled))
			kittest.WaitGone(t, c, scheduled)
			if requests := c.Requests(); len(requests) > 0 {
				t.Errorf("counted as the operator's: %v", requests)
			}
		})
	}
}

// waitCurrent asks kstatus, and so has an opinion other than our own.
func waitCurrent(t *testing.T, c *kittest.Cluster, obj client.Object) {
	t.Helper()
	gvk, err := c.Client().GroupVersionKindFor(obj)
	must(t, err)
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(gvk)
	u.SetNamespace(obj.GetNamespace())
	u.SetName(obj.GetName())
	kittest.WaitFor(t, c, u, func(u *unstructured.Unstructured) bool {
		result, err := status.Compute(u)
		return err == nil && result.Status == status.CurrentStatus
	})
}

func TestWaitForSeesAStateThatDoesNotLast(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		w := widget(ns, "a")
		must(t, c.Client().Create(t.Context(), w))
		got := kittest.WaitFor(t, c, widget(ns, "a"), func(seen *testapi.Widget) bool {
			for seen.Spec.Size == 0 && w.Spec.Size < 3 {
				w.Spec.Size++
				must(t, c.Client().Update(t.Context(), w))
			}
			return seen.Spec.Size == 2
		})
		if got.Spec.Size != 2 {
			t.Errorf("got size %d, want the version that matched", got.Spec.Size)
		}
	})
}

func TestWaitGoneIsNotFooledByANamesake(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		old := widget(ns, "a")
		must(t, c.Client().Create(t.Context(), old))
		must(t, c.Client().Delete(t.Context(), old))
		must(t, c.Client().Create(t.Context(), widget(ns, "a")))
		kittest.WaitGone(t, c, old)
	})
}

func TestAWaitThatFailsSaysWhy(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		w := widget("default", "a")
		w.Spec.Value = "last-seen"
		must(t, c.Client().Create(t.Context(), w))
		never := func(*testapi.Widget) bool { return false }
		wantFailure(t, func(t testing.TB) { kittest.WaitFor(t, c, w, never) }, "Widget default/a", "value: last-seen")
		wantFailure(t, func(t testing.TB) { kittest.WaitGone(t, c, w) }, "to go", "value: last-seen")
		wantFailure(t, func(t testing.TB) { kittest.WaitFor(t, c, widget("default", "b"), nil) }, "does not exist")
		wantFailure(t, func(t testing.TB) { kittest.WaitGone(t, c, widget("", "a")) }, "needs a namespace")
		wantFailure(t, func(t testing.TB) { kittest.WaitGone(t, c, widget("default", "")) }, "has no name")
		wantFailure(t, func(t testing.TB) { kittest.WaitGone(t, c, &testapi.PlainWidget{}) }, "Options.CRDs")
	})
}

func TestAFailedTestLogsItsObjectsButNoSecretValues(t *testing.T) {
	s := spyOn(t, func(t testing.TB) {
		c := kittest.InMemory(t, options)
		must(t, createWidget(t.Context(), c.Client()))
		must(t, c.Client().Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "login"}, Data: map[string][]byte{"password": []byte("abc")},
		}))
		t.Fatal("wrong")
	})
	wantText(t, s.output.String(), "value: small", "password: (hidden)")
	if passed := spyOn(t, func(t testing.TB) { kittest.InMemory(t, options) }); passed.output.Len() > 0 {
		t.Errorf("a test that passed logged: %s", &passed.output)
	}
}

func TestADumpOfASharedServerHasThisTestsObjectsOnly(t *testing.T) {
	t.Parallel()
	ours, ns := testenv.New(t)
	theirs, otherNS := testenv.New(t)
	for c, ns := range map[*kittest.Cluster]string{ours: ns, theirs: otherNS} {
		must(t, c.Client().Create(t.Context(), widget(ns, "a")))
		must(t, c.Client().Create(t.Context(), &testapi.ClusterWidget{ObjectMeta: metav1.ObjectMeta{Name: ns}}))
	}
	dump := kittest.Dump(ours)
	wantText(t, dump, "namespace: "+ns, "name: "+ns)
	if strings.Contains(dump, otherNS) {
		t.Errorf("another test's objects are in:\n%s", dump)
	}
}

func TestStartReportsAnOperatorThatEndsBadly(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		stuck := make(chan struct{})
		defer close(stuck)
		for want, op := range map[string]operator{
			"ended: no credentials":    func(context.Context, *rest.Config) error { return errors.New("no credentials") },
			"must block":               func(context.Context, *rest.Config) error { return nil },
			"panic: oops":              func(context.Context, *rest.Config) error { panic("oops") },
			"stopping the operator: x": func(ctx context.Context, _ *rest.Config) error { <-ctx.Done(); return errors.New("x") },
			"has not returned":         func(context.Context, *rest.Config) error { <-stuck; return nil },
		} {
			wantFailure(t, func(t testing.TB) {
				c.Start(t, op)
				synctest.Wait()
			}, want)
		}
	})
}

func TestAnErrorOnTheRealClockDoesNotStallAFakeOne(t *testing.T) {
	quiet := log.IntoContext(t.Context(), log.Log)
	utilruntime.HandleErrorWithContext(quiet, nil, "on the real clock")
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		utilruntime.HandleErrorWithContext(quiet, nil, "on the fake clock")
		if took := time.Since(start); took > 0 {
			t.Errorf("handling an error took %v of fake time", took)
		}
	})
}

func TestLoadCRDsTakesCRDsOnlyAndNamesWhatIsWrong(t *testing.T) {
	manifest := func(i int) string {
		text, err := yaml.Marshal(testapi.CRDs()[i])
		must(t, err)
		return string(text)
	}
	folder := func(files map[string]string) string {
		dir := t.TempDir()
		for name, text := range files {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		return dir
	}
	crds := kittest.LoadCRDs(t, folder(map[string]string{
		"a.yaml": "---\n# empty\n---\n" + manifest(0) + "---\nkind: Kustomization\n---\n" + manifest(1), "README.md": "{",
		"b.yml": "kind: List\nitems:\n- " + strings.ReplaceAll(manifest(2), "\n", "\n  "),
	}))
	c := kittest.InMemory(t, kittest.Options{Scheme: scheme, CRDs: crds})
	for _, list := range []client.ObjectList{&testapi.WidgetList{}, &testapi.ClusterWidgetList{}, &testapi.PlainWidgetList{}} {
		must(t, c.Client().List(t.Context(), list))
	}
	for want, dir := range map[string]string{
		"name a folder":  filepath.Join(t.TempDir(), "absent"),
		"no file":        folder(nil),
		"broken.yaml":    folder(map[string]string{"broken.yaml": "{"}),
		"b.yaml; keep":   folder(map[string]string{"a.yaml": manifest(0), "b.yaml": manifest(0)}),
		"convert it to ": folder(map[string]string{"a.yaml": strings.Replace(manifest(0), "k8s.io/v1", "k8s.io/v1beta1", 1)}),
	} {
		wantFailure(t, func(t testing.TB) { kittest.LoadCRDs(t, dir) }, want)
	}
}
