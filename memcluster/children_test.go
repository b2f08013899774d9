package memcluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// The tests in this file show that the kit's children behave in memory as they do on a real server.

// runChildren keeps one child for each Widget. The manifest's %s is the Widget's value.
func (a *api) runChildren(kind children.Kind, manifest string) (c *kittest.Cluster, stop func()) {
	c = kittest.Connect(a, a.config, kittest.Options{Scheme: testapi.Scheme()})
	kind.Ready = func(client.Object) (bool, error) { return true, nil }
	set := children.Set[*testapi.Widget]{
		Name:  "one",
		Kinds: []children.Kind{kind},
		Desired: func(_ context.Context, req *ctrlkit.Request[*testapi.Widget], _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			child := kind.Object.DeepCopyObject().(client.Object)
			return []client.Object{child}, ctrlkit.Done(), yaml.UnmarshalStrict(fmt.Appendf(nil, manifest, req.Object.Spec.Value), child)
		},
	}
	quiet := logr.NewContext(a.Context(), logr.FromSlogHandler(slog.DiscardHandler))
	controller, err := ctrlkit.Start(quiet, c.Config(), set, ctrlkit.Config[*testapi.Widget]{Scheme: testapi.Scheme(), Namespaces: []string{a.namespace}, Condition: "Ready"})
	expect.NoError(a, err)
	stop = func() { expect.NoError(a, controller.Stop(context.Background())) }
	a.Cleanup(stop)
	return c, stop
}

// setValue returns the Widget's condition, once that is about the new value.
func (a *api) setValue(value string) (condition string) {
	a.Helper()
	a.unrecorded("PATCH", widgets.at("w?fieldManager=user"), applyPatch, a.manifest(widgets, "w", `{spec: {value: %q}}`, value))
	var ready *metav1.Condition
	expect.Eventually(a, "the condition follows", func() bool {
		var w testapi.Widget
		expect.NoError(a, json.Unmarshal(a.unrecorded("GET", widgets.at("w"), "", "").data, &w))
		ready = meta.FindStatusCondition(w.Status.Conditions, "Ready")
		return ready != nil && ready.ObservedGeneration == w.Generation
	})
	return fmt.Sprintf("[%s] %s", ready.Status, ready.Message)
}

func TestDefaultsCauseChildrenNoFurtherWrite(t *testing.T) {
	for _, child := range []struct {
		kind     client.Object
		at       resource
		manifest string
	}{
		{&corev1.Service{}, services, `{metadata: {name: x}, spec: {type: NodePort, ports: [{port: 80}]}} # %s`},
		{&appsv1.StatefulSet{}, namespaced("apps/v1", "StatefulSet", "statefulsets"), `{metadata: {name: x}, spec: {` + workload + `, volumeClaimTemplates: [{metadata: {name: v}, spec: {` + claimSpec + `}}]}} # %s`},
	} {
		t.Run(child.at.kind, func(t *testing.T) {
			conform(t, func(a *api) {
				a.only = []string{"spec", generation} // the kit's marks hold hashes of UIDs
				_, stop := a.runChildren(children.Kind{Object: child.kind}, child.manifest)
				expect.Contains(a, a.setValue("1"), "[True]")
				version := a.get(child.at, "x").is(200).version()
				stop()
				c, _ := a.runChildren(children.Kind{Object: child.kind}, child.manifest)
				expect.Contains(a, a.setValue("2"), "[True]")
				a.get(child.at, "x").has("metadata.resourceVersion", version)
				if writes := fmt.Sprint(c.Writes()); strings.Contains(writes, strings.ToLower(child.at.kind)) {
					a.Errorf("a restart wrote the child again: %s", writes)
				}
			})
		})
	}
}

func TestChildrenMeetTheSameRefusals(t *testing.T) {
	jobs := namespaced("batch/v1", "Job", "jobs")
	const job, image = `{metadata: {name: x}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: %q}]}}}}`, "spec.template.spec.containers.image"
	conform(t, func(a *api) {
		a.only = []string{"spec"}
		_, stop := a.runChildren(children.Kind{Object: &batchv1.Job{}}, job)
		expect.Contains(a, a.setValue("i:1"), "[True]")
		expect.Contains(a, a.setValue("i:2"), "[False]", "spec.template", "immutable")
		a.get(jobs, "x").has(image, "[i:1]")
		stop()
		a.runChildren(children.Kind{Object: &batchv1.Job{}, Update: children.Recreate}, job)
		a.await(jobs, "x", where(image, "[i:2]"))
		expect.Contains(a, a.setValue(""), "[False]", "is kept", "image", "Required")
		a.get(jobs, "x").has(image, "[i:2]")
	})
}
