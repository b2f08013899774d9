package ensure_test

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestTheAnnotationAndGenerationSayWhoDecides(t *testing.T) {
	for _, strategy := range []string{"mandatory", "suggested"} {
		for _, annotation := range []string{"true", "false", "absent", "malformed"} {
			for _, generation := range []string{"own", "1", "2", "none", "forged"} {
				t.Run(strategy+"/"+annotation+"/"+generation, func(t *testing.T) { checkWhoDecides(newRig(t), strategy, annotation, generation) })
			}
		}
	}
}

func checkWhoDecides(r *rig, strategy, annotation, generation string) {
	var theirs, ours client.Object = r.widget("a", "theirs"), r.widget("a", "ours")
	name, value := "Widget a", func() string { return get(r, r.widget("a", "")).Spec.Value }
	if generation == "none" || generation == "forged" {
		theirs, ours = r.configMap("a", "theirs"), r.configMap("a", "ours")
		name, value = "ConfigMap a", func() string { return get(r, r.configMap("a", "")).Data["value"] }
	}
	if generation == "forged" {
		theirs.SetGeneration(1) // as in a manifest that was copied from another kind
	}
	if annotation != "absent" {
		theirs.SetAnnotations(map[string]string{autoUpdate: annotation})
	}
	if generation == "own" {
		r.ensure(ensure.Set{Suggested: objects(theirs)}, "created "+name)
		r.edit(theirs, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, autoUpdate, strings.ReplaceAll(strconv.Quote(annotation), `"absent"`, "null")))
	} else {
		r.Must(r.Client().Create(r.T.Context(), theirs))
	}
	if generation == "2" {
		r.edit(theirs, `{"spec":{"size":1}}`)
	}
	set := ensure.Set{Suggested: objects(ours)}
	if strategy == "mandatory" {
		set = ensure.Set{Mandatory: objects(ours)}
	}

	want := [2]string{"theirs", "false"}
	switch {
	case strategy == "mandatory", annotation == "true", annotation != "false" && generation == "own":
		want = [2]string{"ours", "true"}
		r.ensure(set, "updated "+name)
	case annotation != "false":
		r.ensure(set, "yielded "+name)
	}
	r.ensureQuietly(set)
	if got := [2]string{value(), get(r, theirs).GetAnnotations()[autoUpdate]}; got != want {
		r.T.Errorf("value and annotation are %v, want %v", got, want)
	}
}

func TestASettledSetCostsOneListAKindAndDriftIsRepaired(t *testing.T) {
	r := newRig(t)
	secret := &corev1.Secret{ObjectMeta: r.Meta("s"), StringData: map[string]string{"k": "v"}}
	set := ensure.Set{Mandatory: objects(r.service(), r.deployment(), secret), Suggested: objects(r.configMap("a", "1"), r.configMap("b", "1"))}
	r.ensure(set, "created Secret s", "created ConfigMap a", "created ConfigMap b", "created Service web", "created Deployment web")
	if writes := r.Writes(); len(writes) != 5 || !reflect.DeepEqual(set.Mandatory[1], r.deployment()) {
		t.Errorf("wrote %v, and left %v", writes, set.Mandatory[1])
	}
	r.edit(r.deployment(), `{"spec":{"replicas":5}}`)
	before := len(r.Requests())
	r.ensureQuietly(set)
	if requests := r.Requests()[before:]; len(requests) != 4 {
		t.Errorf("sent %v", requests)
	}

	r.Must(r.Client().Delete(t.Context(), r.service()))
	r.edit(r.deployment(), `{"spec":{"template":{"spec":{"containers":[{"name":"web","image":"other"}]}}}}`)
	r.edit(r.configMap("a", ""), `{"metadata":{"labels":null}}`)
	set.Suggested[1] = &corev1.ConfigMap{ObjectMeta: r.Meta("b")}
	r.ensure(set, "updated ConfigMap a", "updated ConfigMap b", "created Service web", "updated Deployment web")
	if d := get(r, r.deployment()); d.Spec.Template.Spec.Containers[0].Image != "web:1" || *d.Spec.Replicas != 5 {
		t.Errorf("the Deployment is %v", d.Spec)
	}
	if data := get(r, &corev1.ConfigMap{ObjectMeta: r.Meta("b")}).Data; len(data) > 0 {
		t.Errorf("a dropped key stays: %v", data)
	}
	r.ensureQuietly(set)
}

func TestReplicasAtOnceReportNoErrorAndKeepAnAdministratorsEdit(t *testing.T) {
	r := newRig(t)
	crd, gadget := r.ownKind()
	r.ensure(ensure.Set{Suggested: objects(r.configMap("taken", "1"), r.configMap("old", "1"), r.configMap("changed", "1"))},
		"created ConfigMap taken", "created ConfigMap old", "created ConfigMap changed")
	r.edit(r.configMap("taken", ""), takeOver)
	r.Must(r.Client().Create(t.Context(), r.configMap("theirs", "1")))
	r.Must(r.Client().Create(t.Context(), r.widget("adopted", "1")))
	set := ensure.Set{
		Name: r.Namespace, Mandatory: objects(r.service(), r.deployment(), gadget, crd),
		Suggested: objects(r.configMap("taken", "2"), r.configMap("changed", "2"), r.configMap("theirs", "2"), r.widget("adopted", "2")),
	}
	var replicas sync.WaitGroup
	for range 5 {
		c := r.clientFor(r.Config())
		replicas.Go(func() {
			if _, err := set.Ensure(t.Context(), c); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	r.ensureQuietly(set)
	for name, want := range map[string]string{"taken": "edited", "changed": "2", "theirs": "1"} {
		if got := get(r, r.configMap(name, "")).Data["value"]; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if r.exists(r.configMap("old", "")) {
		t.Error("nobody pruned")
	}

	r.edit(r.configMap("taken", ""), `{"metadata":{"annotations":{"ctrlkit.dev/auto-update":"true"}}}`)
	r.ensure(set, "updated ConfigMap taken")
}

func TestAnAdministratorWinsEveryRace(t *testing.T) {
	for _, write := range []string{"create", "update", "prune"} {
		t.Run(write, func(t *testing.T) {
			r := newRig(t)
			race := func() { _ = r.Client().Create(t.Context(), r.configMap("a", "edited")) }
			set, want := ensure.Set{Suggested: objects(r.configMap("a", "2"))}, []string{"yielded ConfigMap a"}
			if write != "create" {
				r.ensure(ensure.Set{Suggested: objects(r.configMap("a", "1"))}, "created ConfigMap a")
				race, want = func() { r.edit(r.configMap("a", ""), takeOver) }, nil
			}
			if write == "prune" {
				set = ensure.Set{Kinds: objects(&corev1.ConfigMap{})}
			}
			fault := r.Inject(kittest.Fault{Before: race})
			r.ensure(set, want...)
			if got := get(r, r.configMap("a", "")).Data["value"]; got != "edited" || fault.Fired() != 1 {
				t.Errorf("the value is %q", got)
			}
		})
	}
}

// ownKind returns a CRD for this test alone, and an object of its kind.
func (r *rig) ownKind() (*apiextensionsv1.CustomResourceDefinition, *unstructured.Unstructured) {
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	return crd, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": crd.Spec.Group + "/v1", "kind": "Gadget",
		"metadata": map[string]any{"name": "g", "namespace": r.Namespace}, "spec": map[string]any{"size": 1},
	}}
}

func TestCRDsAndNamespacesGoFirstAndWorkOnTheFirstCall(t *testing.T) {
	r := newRig(t)
	crd, gadget := r.ownKind()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace + "-new"}}
	gadget.SetNamespace(namespace.Name)
	set := ensure.Set{Mandatory: objects(gadget), Suggested: objects(crd, namespace)}
	r.ensure(set, "created CustomResourceDefinition "+crd.Name, "created Namespace "+namespace.Name, "created Gadget "+namespace.Name+"/g")
	r.ensureQuietly(set)

	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["extra"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	gadget.Object["spec"] = map[string]any{"extra": "new"}
	stale := r.Inject(kittest.Fault{Refuse: http.StatusInternalServerError, Match: func(q kittest.Request) bool { return q.IsWrite() && q.Resource == "gadgets" }})
	r.ensure(set, "updated CustomResourceDefinition "+crd.Name, "updated Gadget "+namespace.Name+"/g")
	if got := get(r, gadget).Object["spec"]; !reflect.DeepEqual(got, gadget.Object["spec"]) || stale.Fired() != 1 {
		t.Errorf("the spec is %v", got)
	}
}

func TestACRDWhoseNamesAreTakenFailsPromptly(t *testing.T) {
	r := newRig(t)
	crd, _ := r.ownKind()
	testenv.InstallCRD(t, crd)
	rival, _ := r.ownKind()
	rival.Name, rival.Spec.Names.Plural = "rivals."+crd.Spec.Group, "rivals"
	expect.Error(t, r.tryEnsure(ensure.Set{Mandatory: objects(rival)}, "created CustomResourceDefinition "+rival.Name), "refuses its names")
}

func TestAFailingObjectStopsNoOtherAndKeepsItsKindUnpruned(t *testing.T) {
	r := newRig(t)
	r.ensure(ensure.Set{Mandatory: objects(r.service(), r.configMap("old", "1"), r.widget("held", "1"))},
		"created ConfigMap old", "created Service web", "created Widget held")
	r.edit(r.widget("held", ""), `{"metadata":{"finalizers":["example.com/hold"]}}`)
	r.Must(r.Client().Delete(t.Context(), r.widget("held", "")))
	renamed := r.service()
	renamed.Name, renamed.Spec.Type = "renamed", "hunter2"
	_, unknown := r.ownKind()
	homeless := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "homeless"}}

	err := r.tryEnsure(ensure.Set{Mandatory: objects(renamed, unknown, homeless, r.widget("held", "1"), r.configMap("new", "1"))},
		"created ConfigMap new", "deleted ConfigMap old")
	expect.Error(t, err, "Service "+r.Namespace+"/renamed: ", "spec.type", "install its CustomResourceDefinition", "Secret homeless: it has no namespace", "held: it is being deleted")
	if !r.exists(r.service()) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the former Service is gone, or a value is in %v", err)
	}
}

func TestAnInvalidSetSendsNoRequest(t *testing.T) {
	r := newRig(t)
	good := r.configMap("a", "1")
	var none *corev1.ConfigMap
	for want, set := range map[string]ensure.Set{
		"has no Name":                        {Mandatory: objects(good)},
		"Mandatory[1]: the object is nil":    {Name: "s", Mandatory: objects(good, none)},
		"Suggested[0]: the ConfigMap has no": {Name: "s", Mandatory: objects(good), Suggested: objects(&corev1.ConfigMap{})},
		"no apiVersion or no kind":           {Name: "s", Mandatory: objects(good, &unstructured.Unstructured{})},
		"twice, first as Mandatory[0]":       {Name: "s", Mandatory: objects(good), Suggested: objects(good)},
		"Kinds[0]":                           {Name: "s", Mandatory: objects(good), Kinds: objects(nil)},
	} {
		_, err := set.Ensure(t.Context(), r.operator)
		expect.Error(t, err, want)
		expect.Error(t, set.Keep(t.Context(), r.operator, 1), want)
	}
	expect.Error(t, ensure.Set{Name: "s"}.Keep(t.Context(), r.operator, 0), "make it positive")
	if requests := r.Requests(); len(requests) > 0 {
		t.Errorf("sent %v", requests)
	}
}

func TestANamespaceOnAClusterScopedObjectIsIgnored(t *testing.T) {
	r := newRig(t)
	set := ensure.Set{Name: "not a label: " + r.Namespace, Mandatory: objects(&rbacv1.ClusterRole{ObjectMeta: r.Meta(r.Namespace)})}
	r.ensure(set, "created ClusterRole "+r.Namespace)
	r.ensureQuietly(set)
	set.Suggested = objects(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}})
	expect.Error(t, r.tryEnsure(set), "listed twice")
}

func TestWhatTheServerPrintsCanBeEnsured(t *testing.T) {
	r := newRig(t)
	job := &batchv1.Job{ObjectMeta: r.Meta("once"), Spec: batchv1.JobSpec{Template: r.deployment().Spec.Template}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	var printed strings.Builder
	for _, obj := range objects(r.service(), r.deployment(), job) {
		r.Must(r.Client().Create(t.Context(), obj))
		kind, err := r.Client().GroupVersionKindFor(obj)
		r.Must(err)
		obj.GetObjectKind().SetGroupVersionKind(kind)
		data, err := yaml.Marshal(obj)
		r.Must(err)
		fmt.Fprintf(&printed, "---\n%s", data)
	}
	// The originals stay, and so the Service's address is taken.
	r.Namespace = testenv.Namespace(t, r.Cluster)
	loaded, err := ensure.Load(fstest.MapFS{"all.yaml": {Data: []byte(printed.String())}}, "all.yaml")
	r.Must(err)
	for _, obj := range loaded {
		obj.SetNamespace(r.Namespace)
	}
	r.ensure(ensure.Set{Mandatory: loaded}, "created Service web", "created Deployment web", "created Job once")
	r.ensureQuietly(ensure.Set{Mandatory: loaded})
	if !r.exists(&appsv1.Deployment{ObjectMeta: r.Meta("web")}) {
		t.Error("no Deployment")
	}
}

func TestARefusedObjectHoldsBackChangesInLaterStagesButNoRepair(t *testing.T) {
	r := newRig(t)
	settings, server := r.configMap("a", "1"), r.deployment()
	set := ensure.Set{Mandatory: objects(server, r.service(), settings)}
	r.ensure(set, "created ConfigMap a", "created Deployment web", "created Service web")
	r.Must(r.Client().Delete(t.Context(), r.service()))
	settings.Data["not a key"], server.Spec.Template.Spec.Containers[0].Image = "", "web:2"
	expect.Error(t, r.tryEnsure(set, "created Service web"), "ConfigMap")
	delete(settings.Data, "not a key")
	r.ensure(set, "updated Deployment web")
}

func TestAWebhookThatRefusesForAWhileCostsNoField(t *testing.T) {
	r := newRig(t)
	server := r.deployment()
	set := ensure.Set{Mandatory: objects(server)}
	r.ensure(set, "created Deployment web")
	r.edit(server, `{"spec":{"replicas":40}}`)
	var requests atomic.Int32
	testenv.Webhook(t, r.Cluster, r.Namespace, "deployments", func(admission.Request, *unstructured.Unstructured) error {
		if requests.Add(1) <= 4 {
			return errors.New("not now")
		}
		return nil
	})
	server.Spec.Template.Spec.Containers[0].Image, set.Name = "web:2", r.Namespace
	r.Eventually("it is applied", func() bool { _, err := set.Ensure(t.Context(), r.operator); return err == nil })
	if replicas := *get(r, r.deployment()).Spec.Replicas; replicas != 40 {
		t.Errorf("%d replicas are left", replicas)
	}
}

func TestAnObjectThatIsAlwaysBeingWrittenIsUpdatedAndPruned(t *testing.T) {
	r := newRig(t)
	r.ensure(ensure.Set{Suggested: objects(r.configMap("a", "1"), r.configMap("b", "1"))}, "created ConfigMap a", "created ConfigMap b")
	beats := 0
	r.Inject(kittest.Fault{Times: -1, Before: func() {
		beats++
		for _, name := range []string{"a", "b"} {
			r.edit(r.configMap(name, ""), fmt.Sprintf(`{"data":{"beat":"%d"}}`, beats))
		}
	}})
	r.ensure(ensure.Set{Suggested: objects(r.configMap("a", "2"))}, "updated ConfigMap a", "deleted ConfigMap b")
}
