package errkit_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type rig struct{ *testenv.Rig }

func (r rig) object(manifest string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	r.Must(yaml.Unmarshal([]byte(manifest), obj))
	obj.SetNamespace(r.Namespace)
	obj.SetName("a")
	return obj
}

// apply applies each manifest in turn, and returns the error of the last.
func (r rig) apply(manifests ...string) (err error) {
	for _, manifest := range manifests {
		r.Must(err)
		err = r.Client().Apply(r.T.Context(), client.ApplyConfigurationFromUnstructured(r.object(manifest)), client.FieldOwner("test"))
	}
	return err
}

// changed applies a manifest with before in the place of its $, and then with after.
func changed(manifest, before, after string) func(*testing.T, rig) error {
	return func(_ *testing.T, r rig) error {
		return r.apply(strings.ReplaceAll(manifest, "$", before), strings.ReplaceAll(manifest, "$", after))
	}
}

// untilApplyFails stores a Gadget at v1beta1, changes its CRD, and returns the error that an apply then gets.
func untilApplyFails(change func(*apiextensionsv1.CustomResourceDefinition)) func(*testing.T, rig) error {
	return func(t *testing.T, r rig) (err error) {
		crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
		old := *crd.Spec.Versions[0].DeepCopy()
		old.Name, old.Storage = "v1beta1", false
		crd.Spec.Versions = append(crd.Spec.Versions, old)
		testenv.InstallCRD(t, crd)
		testenv.Create(r, r.object(`{apiVersion: `+crd.Spec.Group+`/v1beta1, kind: Gadget, spec: {value: text}}`))
		change(crd)
		testenv.InstallCRD(t, crd)
		r.Eventually("an apply fails", func() bool { err = r.apply(`{apiVersion: ` + crd.Spec.Group + `/v1, kind: Gadget}`); return err != nil })
		return err
	}
}

func TestEachTextIsWhatTheServerSends(t *testing.T) {
	const pods = `{selector: {matchLabels: {a: b}}, $, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}`
	matchers := map[string]func(error) bool{
		"ByAdmission": errkit.ByAdmission, "IsTooLarge": errkit.IsTooLarge, "LooksImmutable": errkit.LooksImmutable,
		"RepeatsNodePort": errkit.RepeatsNodePort, "RefusesVersion": errkit.RefusesVersion, "NoLongerFitsSchema": errkit.NoLongerFitsSchema,
		"WasNotSent":       errkit.WasNotSent,
		"RemovedVersion":   func(err error) bool { return strings.HasSuffix(errkit.RemovedVersion(err), ".example.com/v1beta1") },
		"ListsWithRepeats": func(err error) bool { return slices.Equal(errkit.ListsWithRepeats(err), []string{"env"}) },
	}
	for name, provoke := range map[string]func(*testing.T, rig) error{
		"ByAdmission/webhook": func(t *testing.T, r rig) error {
			testenv.Webhook(t, r.Cluster, r.Namespace, "configmaps", func(admission.Request, *unstructured.Unstructured) error { return errors.New("no") })
			return r.apply(`{apiVersion: v1, kind: ConfigMap}`)
		},
		"IsTooLarge/etcd":            changed(`{apiVersion: test.ctrlkit.dev/v1, kind: Widget, spec: {value: $}}`, "x", strings.Repeat("x", 1700<<10)),
		"IsTooLarge/gRPC":            changed(`{apiVersion: test.ctrlkit.dev/v1, kind: Widget, spec: {value: $}}`, "x", strings.Repeat("x", 2500<<10)),
		"LooksImmutable/ConfigMap":   changed(`{apiVersion: v1, kind: ConfigMap, immutable: true, data: {a: $}}`, "a", "b"),
		"LooksImmutable/Pod":         changed(`{apiVersion: v1, kind: Pod, spec: {hostname: $, containers: [{name: a, image: a}]}}`, "a", "b"),
		"LooksImmutable/StatefulSet": changed(`{apiVersion: apps/v1, kind: StatefulSet, spec: `+pods+`}`, "serviceName: a", "serviceName: b"),
		"LooksImmutable/RoleBinding": changed(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {kind: Role, name: $}}`, "a", "b"),
		"RepeatsNodePort/":           changed(`{apiVersion: v1, kind: Service, spec: {type: NodePort, ports: [{name: a, port: 1, nodePort: 30008}$]}}`, "", ", {name: b, port: 2, nodePort: 30008}"),
		"ListsWithRepeats/":          changed(`{apiVersion: v1, kind: Pod, spec: {containers: [{name: a, image: a, env: [{name: A}$]}]}}`, "", ", {name: A}"),
		"RefusesVersion/": func(t *testing.T, r rig) error {
			return r.Client().Create(t.Context(), r.object(`{apiVersion: v1, kind: ConfigMap, metadata: {resourceVersion: "1"}}`))
		},
		"RemovedVersion/": untilApplyFails(func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions = crd.Spec.Versions[:1] }),
		"NoLongerFitsSchema/": untilApplyFails(func(crd *apiextensionsv1.CustomResourceDefinition) {
			crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["value"] = apiextensionsv1.JSONSchemaProps{Type: "integer"}
		}),
		"WasNotSent/": func(t *testing.T, r rig) (err error) {
			config := rest.CopyConfig(r.Server)
			config.QPS, config.Burst = 0.001, 1
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			for slow := kubernetes.NewForConfigOrDie(config); err == nil; {
				_, err = slow.CoreV1().Namespaces().Get(ctx, r.Namespace, metav1.GetOptions{})
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			err := provoke(t, rig{testenv.OnServer(t)})
			for matcher, matches := range matchers {
				if want := strings.HasPrefix(name, matcher+"/"); matches(err) != want {
					t.Errorf("%s is %t for: %.500v", matcher, !want, err)
				}
			}
		})
	}
}

func TestARefusedCreateHasAReasonOrIsKnownToLackOne(t *testing.T) {
	r := rig{testenv.OnServer(t)}
	user := testenv.User(t, r.Cluster, r.Namespace, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"patch"}})
	limited, err := client.New(user, client.Options{})
	r.Must(err)
	err = limited.Patch(t.Context(), &corev1.ConfigMap{ObjectMeta: r.Meta("a")}, client.RawPatch(types.ApplyPatchType, []byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}`)), client.FieldOwner("test"))
	if !apierrors.IsForbidden(err) || errkit.GivesNoReason(err) == strings.Contains(err.Error(), "create") {
		t.Errorf("GivesNoReason is %t for: %v", errkit.GivesNoReason(err), err)
	}
}

func TestNoValueIsLeftInTheServersRefusals(t *testing.T) {
	r := rig{testenv.OnServer(t)}
	for manifest, field := range map[string]string{
		`{apiVersion: v1, kind: ConfigMap, immutable: hunter2}`:                                                        "expected boolean",
		`{apiVersion: v1, kind: Service, spec: {ports: [{name: hunter2!, port: 1}]}}`:                                  "spec.ports[0].name",
		`{apiVersion: test.ctrlkit.dev/v1, kind: PlainWidget, status: {phase: hunter2}}`:                               "status.phase",
		`{apiVersion: apps/v1, kind: Deployment, spec: {selector: {}, template: {metadata: {labels: {a: hunter2!}}}}}`: "labels",
	} {
		err := errkit.Redact(r.apply(manifest))
		if expect.Error(t, err, field); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the value is in: %v", err)
		}
	}
}
