package contract

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// fixtureSet is a file of objects as a release has stored them, all in one namespace.
type fixtureSet struct{ namespace, file string }

var (
	format1     = fixtureSet{namespace: "format-1", file: "internal/testing/contract/testdata/format-1.yaml"}
	format2Sets = fixtureSet{namespace: "format-2-sets", file: "internal/testing/contract/testdata/format-2-sets.yaml"}
)

var record = flag.Bool("record", false, "write the fixtures of a new format; never those of a released one")

// stored holds objects by their keys in etcd.
type stored map[string]*unstructured.Unstructured

func (f fixtureSet) objects(t *testing.T) (objects stored) {
	expect.NoError(t, yaml.Unmarshal([]byte(read(t, f.file)), &objects))
	return objects
}

func snapshot(t *testing.T, c *kittest.Cluster, namespace string) stored {
	objects := stored{}
	for prefix, kind := range map[string]schema.GroupVersionKind{
		"test.ctrlkit.dev/widgets": testapi.GroupVersion.WithKind("Widget"),
		"configmaps":               {Version: "v1", Kind: "ConfigMap"},
		"secrets":                  {Version: "v1", Kind: "Secret"},
		"deployments":              {Group: "apps", Version: "v1", Kind: "Deployment"},
		"clusterroles":             {Group: "rbac.authorization.k8s.io", Version: "v1", Kind: "ClusterRole"},
	} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind)
		expect.NoError(t, c.Client().List(t.Context(), list, client.InNamespace(namespace)))
		for _, obj := range list.Items {
			if obj.GetNamespace() == namespace || strings.HasPrefix(obj.GetName(), namespace+"-") {
				obj.SetResourceVersion("")
				objects[path.Join("/registry", prefix, obj.GetNamespace(), obj.GetName())] = &obj
			}
		}
	}
	return objects
}

func (f fixtureSet) createNamespace(t *testing.T, c *kittest.Cluster) {
	expect.NoError(t, client.IgnoreAlreadyExists(c.Client().Create(t.Context(), &corev1.Namespace{ObjectMeta: named("", f.namespace)})))
}

var uid = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

var intent = regexp.MustCompile(`"pass":"\w{12}","until":"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"`)

// marks describes what the kit has put on the objects, less what differs between runs.
func (s stored) marks(namespace string) sets.Set[string] {
	marks := sets.New[string]()
	for key, obj := range s {
		add := func(values ...any) {
			line := uid.ReplaceAllString(fmt.Sprintln(append([]any{key}, values...)...), "UID")
			line = intent.ReplaceAllString(line, `"pass":"PASS","until":"TIME"`)
			marks.Insert(strings.ReplaceAll(line, namespace, "NAMESPACE"))
		}
		annotations := obj.GetAnnotations()
		if annotations["ctrlkit.dev/applied"] != "" {
			annotations["ctrlkit.dev/applied"] = "DIGEST"
		}
		owners, _, _ := unstructured.NestedSlice(obj.Object, "metadata", "ownerReferences")
		add(obj.GetLabels(), annotations, obj.GetFinalizers(), owners)
		for _, entry := range obj.GetManagedFields() {
			if strings.Contains(entry.Manager, "ctrlkit") {
				add(entry.Manager, entry.Operation, entry.Subresource)
			}
		}
		conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		for _, condition := range conditions {
			fields := condition.(map[string]any)
			add(fields["type"], fields["status"], fields["reason"])
		}
	}
	return marks
}

// compare fails unless fill stores the same marks as the fixtures have.
func (f fixtureSet) compare(t *testing.T, fill func(c *kittest.Cluster, namespace string)) {
	c, namespace := testenv.New(t)
	if *record {
		namespace = f.namespace
		f.createNamespace(t, c)
	}
	fill(c, namespace)
	objects := snapshot(t, c, namespace)
	if *record {
		data, err := yaml.Marshal(objects)
		expect.NoError(t, err)
		write(t, filepath.Join(root, f.file), "# Objects as a release has stored them, by their keys in etcd. Never edit or record this again.\n"+string(data))
	}
	if got, want := objects.marks(namespace), f.objects(t).marks(f.namespace); !got.Equal(want) {
		t.Errorf("no longer stored:\n%s\nnewly stored:\n%s", sets.List(want.Difference(got)), sets.List(got.Difference(want)))
	}
}

// store goes past the API server, which would give the objects new UIDs. Owners go first,
// or the garbage collector would take their children.
func (f fixtureSet) store(t *testing.T, c *kittest.Cluster) {
	f.createNamespace(t, c)
	objects := f.objects(t)
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(objects))) {
		data, err := json.Marshal(objects[key])
		expect.NoError(t, err)
		expect.NoError(t, testenv.Plane(t).Store(t.Context(), key, data))
		kittest.WaitFor(t, c, objects[key], nil)
	}
}

func TestNewSetsGetTheMarksOfFormat2(t *testing.T) {
	format2Sets.compare(t, func(c *kittest.Cluster, namespace string) { populate(t, c, namespace, nil)() })
}

func TestSetsOfFormat2AreTakenUpWithNoWrite(t *testing.T) {
	c, _ := testenv.New(t)
	format2Sets.store(t, c)
	takeUp(t, c, format2Sets.namespace, true)
	deleteWidgets(t, c, format2Sets.namespace)
}

func TestObjectsOfFormat1AreTakenUpWithNoWriteButTheRecordsAndDeletedCleanly(t *testing.T) {
	c, _ := testenv.New(t)
	format1.store(t, c)
	takeUp(t, c, format1.namespace, false)
	deleteWidgets(t, c, format1.namespace)
	_, err := ensure.Set{Name: format1.namespace, Kinds: []client.Object{&corev1.ConfigMap{}}}.Ensure(t.Context(), c.Client())
	expect.NoError(t, err)
	if left := slices.Collect(maps.Keys(snapshot(t, c, format1.namespace))); !slices.Equal(left, []string{"/registry/configmaps/format-1/ready-retained"}) {
		t.Errorf("left: %v, want the retained child alone", left)
	}
}
