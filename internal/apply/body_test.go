package apply_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

func parse(t testing.TB, manifest string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	expect.NoError(t, yaml.Unmarshal([]byte(manifest), obj))
	return obj
}

func sealed(t testing.TB, obj client.Object) *unstructured.Unstructured {
	t.Helper()
	body, err := apply.Body(obj, scheme.Scheme)
	expect.NoError(t, err)
	apply.Seal(body)
	return body
}

func ExampleBody() {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	body, err := apply.Body(service, scheme.Scheme)
	if err != nil {
		panic(err)
	}
	text, _ := json.Marshal(body.Object)
	fmt.Println(string(text))
	// Output: {"apiVersion":"v1","kind":"Service","metadata":{"name":"web"},"spec":{"ports":[{"port":80}]}}
}

func TestABodyHoldsOnlyWhatItsAuthorSet(t *testing.T) {
	name := metav1.ObjectMeta{Name: "a"}
	for want, obj := range map[string]client.Object{
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 0, template: {spec: {containers: [{name: c}], volumes: [{name: v, emptyDir: {}}]}}}}`: &appsv1.Deployment{
			ObjectMeta: name, Status: appsv1.DeploymentStatus{Replicas: 3},
			Spec: appsv1.DeploymentSpec{Replicas: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
				Containers: []corev1.Container{{Name: "c"}},
				Volumes:    []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
			}}},
		},
		`{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {both: bmV3, empty: "", raw: cmF3}}`: &corev1.Secret{
			ObjectMeta: name, Data: map[string][]byte{"both": []byte("old"), "raw": []byte("raw"), "empty": nil}, StringData: map[string]string{"both": "new"},
		},
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {mine: "1"}}}`: parse(t, `{apiVersion: v1, kind: ConfigMap, status: {}, metadata: {
  name: a, uid: u, resourceVersion: "1", generation: 2, creationTimestamp: null, managedFields: [{manager: m}], labels: {},
  annotations: {mine: "1", ctrlkit.dev/applied: x, kubectl.kubernetes.io/last-applied-configuration: x}}}`),
		`{apiVersion: a.io/v1, kind: Release, metadata: {name: a}, spec: {values: {unset: null}}}`: parse(t,
			`{apiVersion: a.io/v1, kind: Release, metadata: {name: a}, spec: {values: {unset: null}}}`),
	} {
		before, _ := json.Marshal(obj)
		body, err := apply.Body(obj, scheme.Scheme)
		expect.NoError(t, err)
		if got := fmt.Sprint(body.Object); got != fmt.Sprint(parse(t, want).Object) {
			t.Errorf("got %s, want %s", got, want)
		}
		apply.Seal(body)
		if after, _ := json.Marshal(obj); string(after) != string(before) {
			t.Errorf("the author's object became %s", after)
		}
	}
}

func TestABadObjectIsRefusedWithoutItsValues(t *testing.T) {
	for says, obj := range map[string]client.Object{
		"is nil":                 (*corev1.Secret)(nil),
		"to the scheme":          &testapi.Widget{},
		"no apiVersion":          &unstructured.Unstructured{},
		"metadata.labels must":   parse(t, `{apiVersion: v1, kind: Secret, metadata: {labels: {a: 4711}}}`),
		"stringData must":        parse(t, `{apiVersion: v1, kind: Secret, stringData: {pin: 4711}}`),
		"data.pin is not base64": parse(t, `{apiVersion: v1, kind: Secret, data: {pin: "4711!"}}`),
		"unsupported type":       &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Pod", "spec": func() {}}},
	} {
		if _, err := apply.Body(obj, scheme.Scheme); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "4711") {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func digest(t *testing.T, manifest string) string {
	return sealed(t, parse(t, manifest)).GetAnnotations()["ctrlkit.dev/applied"]
}

func TestTheDigestIsAStoredFormat(t *testing.T) {
	got := digest(t, `{apiVersion: a.io/v1, kind: K, metadata: {name: a}, spec: {list: [1, 0.5, true, null, "<é>"], empty: {}}}`)
	if want := "eedadbf43cddc638def460ed8abc66a6"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestASecretsDigestSaysNothingOfItsValues(t *testing.T) {
	of := func(data string) string { return digest(t, `{apiVersion: v1, kind: Secret, stringData: `+data+`}`) }
	if of(`{pin: "1234"}`) != of(`{pin: "something else"}`) {
		t.Error("a guess at the value can be checked against the digest")
	}
	if of(`{pin: "1234"}`) == of(`{pin: "1234", more: ""}`) {
		t.Error("a dropped key would go unnoticed")
	}
}

func TestLongManagersFitAndStayApart(t *testing.T) {
	a, b := object.FieldManager(strings.Repeat("é", 200)+"a"), object.FieldManager(strings.Repeat("é", 200)+"b")
	if a == b || len(a) > 128 || strings.ToValidUTF8(a, "") != a {
		t.Errorf("got %q and %q", a, b)
	}
}
