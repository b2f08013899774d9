package status

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// gadget has zero values that show, and knows only a part of what its CRD stores.
type gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Replicas int               `json:"replicas"`
		Details  map[string]string `json:"details,omitempty"`
		Nested   struct {
			Note string `json:"note,omitempty"`
		} `json:"nested"`
		Conditions []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

func (g *gadget) DeepCopyObject() runtime.Object {
	clone := &gadget{}
	data, _ := json.Marshal(g)
	_ = json.Unmarshal(data, clone)
	return clone
}

// bench is a kind on the real server whose status takes anything, and a status client that goes through the cluster's faults.
type bench struct {
	*testenv.Rig
	status *Client
}

func newBench(t *testing.T) bench {
	r := testenv.OnServer(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"] = apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	testenv.InstallCRD(t, crd)
	kind, scheme := object.Kind{Type: reflect.TypeFor[*gadget]()}, runtime.NewScheme()
	kind.GVK.Group, kind.GVK.Version, kind.GVK.Kind = crd.Spec.Group, "v1", "Gadget"
	scheme.AddKnownTypeWithName(kind.GVK, &gadget{})
	metav1.AddToGroupVersion(scheme, kind.GVK.GroupVersion())
	c, err := client.New(r.Server, client.Options{Scheme: scheme})
	r.Must(err)
	b := bench{r, &Client{Kind: kind, Writer: c, Reader: c, Stopping: func() bool { return false }, HasSubresource: func(context.Context) (bool, error) { return true, nil }}}
	r.Must(b.status.Discover(t.Context()))
	return b
}

func (b bench) raw(name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"value": "v"}}}
	obj.SetGroupVersionKind(b.status.Kind.GVK)
	obj.SetNamespace(b.Namespace)
	obj.SetName(name)
	return obj
}

func (b bench) stored(name string) Tree {
	tree, _ := Of(testenv.Get(b.Rig, b.raw(name)))
	return tree
}

func (b bench) asPeer(name, status string) {
	b.Check(b.Client().Status().Patch(b.T.Context(), b.raw(name), client.RawPatch(types.MergePatchType, []byte(`{"status":`+status+`}`)), client.FieldOwner("peer")))
}

// begin returns a writer, and the copy that a pass would get from a cache that keeps managedFields or not.
func (b bench) begin(name string, stripped bool) (*Writer, *gadget) {
	start, err := b.status.Kind.Decode(testenv.Get(b.Rig, b.raw(name)).Object)
	b.Must(err)
	if stripped {
		start.SetManagedFields(nil)
	}
	return NewWriter(b.status, object.NewRecord(start), start), b.status.Kind.Copy(start).(*gadget)
}

func TestAFirstSaveCostsOneRequestAndStoresZeroValues(t *testing.T) {
	b := newBench(t)
	for i, c := range []struct {
		before   string
		stripped bool
	}{{}, {stripped: true}, {before: `{"theirs":1}`}, {before: `{"details":{"a":"b"}}`}} {
		name := fmt.Sprint("g", i)
		if testenv.Create(b.Rig, b.raw(name)); c.before != "" {
			b.asPeer(name, c.before)
		}
		w, obj := b.begin(name, c.stripped)
		obj.Status.Nested.Note = "ours"
		b.Must(w.Save(t.Context(), obj, Report{}))
		sent := slices.DeleteFunc(b.Requests(), func(q kittest.Request) bool { return q.Name != name })
		if got := b.stored(name); len(sent) != 1 || got["replicas"] != int64(0) || got.at([]string{"nested", "note"}) != "ours" {
			t.Errorf("%+v: stored %v by %v", c, got, sent)
		}
	}
}

func TestAChangeOfMoreKeysThanAPatchMayHaveOperationsIsSaved(t *testing.T) {
	b := newBench(t)
	testenv.Create(b.Rig, b.raw("g"))
	b.asPeer("g", `{"theirs":"kept","replicas":1,"details":{"first":"x"}}`)
	w, obj := b.begin("g", true)
	for i := range maxOperations + 1 {
		obj.Status.Details[fmt.Sprint(i)] = "x"
	}
	b.Must(w.Save(t.Context(), obj, Report{}))
	if got := b.stored("g"); got["theirs"] != "kept" || len(got["details"].(map[string]any)) != maxOperations+2 {
		t.Errorf("stored %.200v", fmt.Sprint(got))
	}
}

// places is what the property test writes to: keys of a map, conditions, and data in a condition that gadget cannot see.
type places map[string]string

func placesIn(status Tree) places {
	found := places{}
	details, _ := status["details"].(map[string]any)
	for key, value := range details {
		found["detail "+key] = value.(string)
	}
	for _, item := range status.conditions() {
		condition := item.(map[string]any)
		found["condition "+typeOf(item)] = condition["message"].(string)
		if hidden, ok := condition["hidden"].(string); ok {
			found["hidden "+typeOf(item)] = hidden
		}
	}
	return found
}

func setPlace(status Tree, place, value string) {
	switch what, name, _ := strings.Cut(place, " "); {
	case what == "detail" && value == "":
		status.Apply(Change{Path: []string{"details", name}})
	case what == "detail":
		status.Apply(Change{Path: []string{"details", name}, Value: value})
	case status.Condition(name) == nil:
		status.SetCondition(metav1.Condition{Type: name, Status: "True", Reason: "R", Message: value})
	case what == "condition":
		status.Condition(name)["message"] = value
	default:
		status.Condition(name)["hidden"] = value
	}
}

func TestWhateverAPeerWritesASaveLosesNothingOfTheirsAndNothingOfOursThatDoesNotClash(t *testing.T) {
	b, interrupted := newBench(t), 0
	defer func() {
		if interrupted < 30 {
			t.Errorf("the peer came between only %d times", interrupted)
		}
	}()
	for seed := range uint64(30) {
		random, name := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint("g", seed)
		pick := func(kinds ...string) (place, value string) {
			place, value = fmt.Sprint(kinds[random.IntN(len(kinds))], " ", "ABC"[random.IntN(3):][:1]), fmt.Sprint(random.Uint32())
			if strings.HasPrefix(place, "detail") && random.IntN(4) == 0 {
				value = ""
			}
			return place, value
		}
		// theirs is the status as it would be without our save.
		theirs := places{}
		peerWrites := func() {
			for range random.IntN(3) {
				obj := testenv.Get(b.Rig, b.raw(name))
				status, _ := Of(obj)
				status = status.Clone()
				place, value := pick("detail", "condition", "hidden")
				setPlace(status, place, value)
				b.Check(Set(obj, status))
				b.Check(b.Client().Status().Update(t.Context(), obj, client.FieldOwner("peer")))
				theirs = placesIn(status)
			}
		}
		testenv.Create(b.Rig, b.raw(name))
		peerWrites()
		w, obj := b.begin(name, random.IntN(2) == 0)
		found := theirs
		b.Must(Edit(obj, func(status Tree) {
			for range 1 + random.IntN(3) {
				place, value := pick("detail", "condition")
				setPlace(status, place, value)
			}
		}))
		wanted, _ := Of(obj)
		peerWrites()
		between := b.Cluster.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Verb == "patch" }, Times: 3, Before: peerWrites})
		err := w.Save(t.Context(), obj, Report{})
		between.Remove()
		interrupted += between.Fired()

		ours, got, clashed := placesIn(wanted), placesIn(b.stored(name)), false
		for _, place := range slices.Concat(slices.Collect(maps.Keys(theirs)), slices.Collect(maps.Keys(ours)), slices.Collect(maps.Keys(found)), slices.Collect(maps.Keys(got))) {
			want := theirs[place]
			if weChanged := !strings.HasPrefix(place, "hidden") && ours[place] != found[place]; weChanged && theirs[place] == found[place] {
				want = ours[place]
			} else if weChanged && theirs[place] != ours[place] {
				clashed = true
			}
			if got[place] != want {
				t.Errorf("seed %d: %s is %q; it was %q, we set %q and they %q", seed, place, got[place], found[place], ours[place], theirs[place])
			}
		}
		if IsLost(err) != clashed {
			t.Errorf("seed %d: clashed=%t, and the save returned %v", seed, clashed, err)
		} else if !clashed {
			expect.NoError(t, err)
		}
	}
}
