package children_test

import (
	"context"
	"crypto/rand"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

func kinds(examples ...client.Object) []children.Kind {
	var listed []children.Kind
	for _, example := range examples {
		listed = append(listed, children.Kind{Object: example})
	}
	return listed
}

func alwaysReady(client.Object) (bool, error) { return true, nil }

// setOf returns a set whose children follow from the parent alone.
func setOf(listed []children.Kind, desired func(*widget) objects) set {
	return set{Name: "main", Kinds: listed, Desired: func(_ context.Context, req *request, _ children.Observed) (objects, ctrlkit.Action, error) {
		return desired(req.Object), ctrlkit.Done(), nil
	}}
}

// listed desires a ConfigMap for each word of spec.value, which is "name",
// "name=data" or either with "namespace/" before it.
func listed() set {
	return setOf(kinds(&corev1.ConfigMap{}), func(w *widget) (desired objects) {
		for word := range strings.FieldsSeq(w.Spec.Value) {
			name, data, _ := strings.Cut(word, "=")
			child := configMap(name, "key", data)
			if namespace, name, ok := strings.Cut(name, "/"); ok {
				child.Namespace, child.Name = namespace, name
			}
			desired = append(desired, child)
		}
		return desired
	})
}

// passwords desires a Secret "password", and reports each one that it generates.
func passwords(generated func()) set {
	return set{Name: "password", Kinds: kinds(&corev1.Secret{}), Desired: func(_ context.Context, _ *request, have children.Observed) (objects, ctrlkit.Action, error) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "password"}}
		if old := children.Of[*corev1.Secret](have); len(old) > 0 {
			secret.Data = old[0].Data
		} else {
			generated()
			secret.StringData = map[string]string{"password": rand.Text()}
		}
		return objects{secret}, ctrlkit.Done(), nil
	}}
}

func configMap(name string, pairs ...string) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{}}
	for pair := range slices.Chunk(pairs, 2) {
		cm.Data[pair[0]] = pair[1]
	}
	return cm
}

func podTemplate(image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "a"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "main", Image: image,
			Ports: []corev1.ContainerPort{{ContainerPort: 8080}},
			Env: []corev1.EnvVar{
				{Name: "MODE", Value: "fast"},
				{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
			},
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("0.5")}},
		}}},
	}
}

func deployment(name, image string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}},
		Template: podTemplate(image),
	}}
}

func statefulSet(name, image string) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}},
		Template: podTemplate(image),
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: "data"},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1024Mi")}},
			},
		}},
	}}
}

func service(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
}

func job(name, image string) *batchv1.Job {
	j := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: podTemplate(image)}}
	j.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return j
}

// custom returns a resource of a CRD.
func custom(crd *apiextensionsv1.CustomResourceDefinition, version, name string, spec map[string]any) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{Object: map[string]any{"apiVersion": crd.Spec.Group + "/" + version, "kind": crd.Spec.Names.Kind, "metadata": map[string]any{"name": name}}}
	if spec != nil {
		obj.Object["spec"] = spec
	}
	return obj
}

// named returns a set of fixed children, which are always ready. It lists their kinds, and retains none.
// It keeps copies, since a test's own requests decode their replies into the originals.
func named(name string, originals ...client.Object) set {
	var desired objects
	for _, obj := range originals {
		desired = append(desired, obj.DeepCopyObject().(client.Object))
	}
	s := setOf(nil, func(*widget) objects { return desired })
	s.Name, s.Retain = name, func(*widget, client.Object) bool { return false }
	for _, obj := range desired {
		if !slices.ContainsFunc(s.Kinds, func(k children.Kind) bool { return reflect.TypeOf(k.Object) == reflect.TypeOf(obj) }) {
			s.Kinds = append(s.Kinds, children.Kind{Object: obj, Ready: alwaysReady})
		}
	}
	return s
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func binding(name string) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}}
}

// plainCRD defines Gadgets that have no conditions, and so are ready at once.
func plainCRD(group string) *apiextensionsv1.CustomResourceDefinition {
	crd := testapi.CRD(group, "Gadget")
	delete(crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties, "status")
	return crd
}
