package ctrlkit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// shared is a Widget whose CRD has more in its status than this type.
type shared struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              testapi.WidgetSpec `json:"spec,omitzero"`
	Status            sharedStatus       `json:"status,omitzero"`
}

type sharedStatus struct {
	testapi.WidgetStatus `json:",inline"`
	Members              []member `json:"members,omitempty"`
}

type member struct {
	Host string `json:"host"`
	Load int    `json:"load"`
}

type sharedList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []shared `json:"items"`
}

func cloneByJSON[T any](value *T) *T {
	clone := new(T)
	data, _ := json.Marshal(value)
	_ = json.Unmarshal(data, clone)
	return clone
}

func (s *shared) DeepCopyObject() runtime.Object     { return cloneByJSON(s) }
func (s *sharedList) DeepCopyObject() runtime.Object { return cloneByJSON(s) }

// sharedRig has a CRD of its own for shared, and one object of it.
type sharedRig struct {
	*rig
	kind   schema.GroupVersionKind
	scheme *runtime.Scheme
}

type jsonSchema = apiextensionsv1.JSONSchemaProps

func newSharedRig(t *testing.T, editConditions func(*jsonSchema)) sharedRig {
	r := sharedRig{rig: newRig(t), scheme: testapi.Scheme()}
	crd := testapi.CRD(r.Namespace+".example.com", "Shared")
	text := jsonSchema{Type: "string"}
	fields := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["status"].Properties
	conditions := fields["conditions"]
	conditions.Items.Schema.Properties["theirs"] = text
	editConditions(&conditions)
	fields["conditions"], fields["theirs"] = conditions, text
	fields["members"] = jsonSchema{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &jsonSchema{
		Type: "object", Properties: map[string]jsonSchema{"host": text, "load": {Type: "integer"}, "theirs": text},
	}}}
	testenv.InstallCRD(t, crd)
	r.kind = schema.GroupVersionKind{Group: crd.Spec.Group, Version: "v1", Kind: "Shared"}
	r.scheme.AddKnownTypeWithName(r.kind, &shared{})
	r.scheme.AddKnownTypeWithName(r.kind.GroupVersion().WithKind("SharedList"), &sharedList{})
	metav1.AddToGroupVersion(r.scheme, r.kind.GroupVersion())
	obj := r.object()
	obj.Object["spec"] = map[string]any{"value": "first"} // or the server would keep no managedFields
	testenv.Create(r.rig, obj)
	return r
}

func keyed(*jsonSchema)        {}
func atomicList(s *jsonSchema) { s.XListType, s.XListMapKeys = nil, nil }

func (r sharedRig) object() *unstructured.Unstructured {
	obj := ofKind(r.kind)
	obj.SetNamespace(r.Namespace)
	obj.SetName("a")
	return obj
}

func (r sharedRig) run(cfg ctrlkit.Config[*shared], pass func(context.Context, *ctrlkit.Request[*shared]) (ctrlkit.Action, error)) {
	cfg.Scheme, cfg.Namespaces, cfg.TracerProvider = r.scheme, []string{r.Namespace}, r.traces
	c, err := ctrlkit.Start(r.Context(), r.Server, ctrlkit.Funcs[*shared]{OnCreateOrUpdate: pass}, cfg)
	r.Must(err)
	r.T.Cleanup(func() { r.Check(c.Stop(context.Background())) })
}

func (r sharedRig) setStatus(status string) {
	r.Must(r.Client().Status().Patch(r.T.Context(), r.object(), mergePatch(`{"status":%s}`, status), client.FieldOwner("peer")))
}

// awaitStatus returns the stored status as JSON, once it has part in it.
func (r sharedRig) awaitStatus(part string) (status string) {
	kittest.WaitFor(r.T, r.Cluster, r.object(), func(obj *unstructured.Unstructured) bool {
		data, _ := json.Marshal(obj.Object["status"])
		status = string(data)
		return strings.Contains(status, part)
	})
	return status
}

func conditionJSON(conditionType, status, more string) string {
	return fmt.Sprintf(`{"type":%q,"status":%q,"reason":"R","message":"m","lastTransitionTime":"2020-01-01T00:00:00Z"%s}`, conditionType, status, more)
}

func transformed(transform func(*shared)) func(*manager.Options) {
	return func(o *manager.Options) {
		o.Cache.DefaultTransform = func(obj any) (any, error) { transform(obj.(*shared)); return obj, nil }
	}
}

var cachesOfAStatus = map[string]func(*manager.Options){
	"whole":            nil,
	"no managedFields": func(o *manager.Options) { o.Cache.DefaultTransform = cache.TransformStripManagedFields() },
	"no messages or notes": transformed(func(s *shared) {
		s.Status.Note = ""
		if c := meta.FindStatusCondition(s.Status.Conditions, "Peer"); c != nil {
			c.Message = ""
		}
	}),
	"no others' conditions": transformed(func(s *shared) { meta.RemoveStatusCondition(&s.Status.Conditions, "Peer") }),
}

func forEachListAndCache(t *testing.T, test func(sharedRig, ctrlkit.Config[*shared])) {
	for listName, list := range map[string]func(*jsonSchema){"keyed": keyed, "atomic": atomicList} {
		for cacheName, edit := range cachesOfAStatus {
			t.Run(listName+", "+cacheName, func(t *testing.T) {
				test(newSharedRig(t, list), ctrlkit.Config[*shared]{Condition: "Ready", Manager: edit})
			})
		}
	}
}

func countUp(_ context.Context, req *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
	status, generation := &req.Object.Status, int(req.Object.Generation)
	status.ExternalID = fmt.Sprint("id-", generation)
	if len(status.Members) == 0 {
		status.Members = []member{{Host: "h"}}
	}
	status.Members[0].Load = generation
	return ctrlkit.Done(), nil
}

func TestASaveKeepsWhatItsTypeOrItsCacheLeavesOut(t *testing.T) {
	forEachListAndCache(t, func(r sharedRig, cfg ctrlkit.Config[*shared]) {
		r.setStatus(`{"theirs":"top","note":"n","members":[{"host":"h","load":0,"theirs":"in a member"}],"conditions":[` +
			conditionJSON("Peer", "True", `,"theirs":"in a condition"`) + `]}`)
		r.run(cfg, countUp)
		// From the second save on, we are the last writer of each list.
		for generation := 1; generation <= 3; generation++ {
			r.wantContains(r.awaitStatus(fmt.Sprint("id-", generation)), fmt.Sprint(`"load":`, generation), `"type":"Ready"`,
				`"top"`, `"note":"n"`, `"in a member"`, `"in a condition"`, `"message":"m"`)
			r.setValue(r.object(), fmt.Sprint(generation))
		}
	})
}

func TestASaveCostsOneWriteAndNoReadWhileNobodyElseTouchesItsLists(t *testing.T) {
	forEachListAndCache(t, func(r sharedRig, cfg ctrlkit.Config[*shared]) {
		r.setStatus(`{"theirs":"top","value":"theirs too"}`)
		r.run(cfg, countUp)
		r.waitPasses("a", 1)
		r.setValue(r.object(), "next")
		r.wantContains(r.awaitStatus("id-2"), `"top"`)
		if r.wantWrites("a", 2); r.reads("a") > 0 {
			r.T.Errorf("%d reads", r.reads("a"))
		}
	})
}

func allowOnly(types ...string) func(*jsonSchema) {
	return func(s *jsonSchema) {
		field := jsonSchema{Type: "string"}
		for _, name := range types {
			field.Enum = append(field.Enum, apiextensionsv1.JSON{Raw: fmt.Appendf(nil, "%q", name)})
		}
		s.Items.Schema.Properties["type"] = field
	}
}

func pendingWithID(creates *atomic.Int32) func(context.Context, *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
	return func(_ context.Context, req *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
		if req.Object.Status.ExternalID == "" {
			req.Object.Status.ExternalID = fmt.Sprint("id-", creates.Add(1))
		}
		return ctrlkit.Pending(fmt.Sprint("generation ", req.Object.Generation), time.Hour), nil
	}
}

func TestWhatTheKitAddsGivesWayToAStrictCRD(t *testing.T) {
	r := newSharedRig(t, allowOnly("Ready", "Deleted"))
	var creates atomic.Int32
	r.run(ctrlkit.Config[*shared]{Condition: "Ready"}, pendingWithID(&creates))
	r.wantContains(r.awaitStatus("generation 1"), `"id-1"`, `"status":"False"`)
	r.setValue(r.object(), "next")
	r.wantContains(r.awaitStatus("generation 2"), `"id-1"`, `],"externalID":"id-1","observedGeneration":2}`)
	r.wantWrites("a", 3) // of which one is refused
	if lines := r.Logged("leaving it out"); len(lines) != 1 || !strings.Contains(lines[0], "Reconciling") {
		t.Errorf("the log has %q", lines)
	}
}

func TestAConditionThatTheCRDRefusesDoesNotCostTheAuthorsFields(t *testing.T) {
	r := newSharedRig(t, allowOnly("Available"))
	var creates atomic.Int32
	r.run(ctrlkit.Config[*shared]{Condition: "Ready"}, pendingWithID(&creates))
	r.wantContains(r.warning("a", "Failed").Note, statusPath(t, "conditions"))
	r.waitPasses("a", 2)
	r.wantContains(r.awaitStatus("id-"), `"id-1"`)
}

func TestConditionsAreSavedAsTheAuthorLeftThem(t *testing.T) {
	for name, c := range map[string]struct {
		condition string
		edit      func([]metav1.Condition) []metav1.Condition
		want      string
	}{
		"the author drops a repeat": {"", func(c []metav1.Condition) []metav1.Condition { return c[1:] }, "Ready=True Other=True"},
		"the kit does":              {"Ready", func(c []metav1.Condition) []metav1.Condition { return c }, "Ready=True Other=True"},
		"the author reorders":       {"", func(c []metav1.Condition) []metav1.Condition { slices.Reverse(c); return c }, "Other=True Ready=True Ready=False"},
		"the author repeats":        {"", func(c []metav1.Condition) []metav1.Condition { return append(c, c[2]) }, "Ready=False Ready=True Other=True Other=True"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSharedRig(t, atomicList)
			r.setStatus(`{"conditions":[` + conditionJSON("Ready", "False", "") + "," + conditionJSON("Ready", "True", "") + "," + conditionJSON("Other", "True", "") + `]}`)
			r.run(ctrlkit.Config[*shared]{Condition: c.condition}, func(_ context.Context, req *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
				req.Object.Status.Conditions = c.edit(req.Object.Status.Conditions)
				return ctrlkit.Done(), nil
			})
			r.waitPasses("a", 1)
			var status sharedStatus
			r.Must(json.Unmarshal([]byte(r.awaitStatus("")), &status))
			var got []string
			for _, condition := range status.Conditions {
				got = append(got, condition.Type+"="+string(condition.Status))
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("conditions: %v, want %s", got, c.want)
			}
		})
	}
}

// peer changes a status at random, in fields that shared lacks and in lists that it has.
type peer struct {
	sharedRig
	random *rand.Rand
	// wrote holds the last value that it put in each place.
	wrote map[string]string
}

func (p *peer) write() {
	place := []string{"top", "condition Ours", "condition Peer", "member h0", "member h1", "member peer"}[p.random.IntN(6)]
	value := fmt.Sprint(place, " ", p.random.Uint32())
	p.Check(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		obj := testenv.Get(p.rig, p.object())
		holder := obj.Object["status"].(map[string]any)
		if what, name, inList := strings.Cut(place, " "); inList {
			list, key, fresh := "members", "host", map[string]any{"host": name, "load": int64(0)}
			if what == "condition" {
				list, key, fresh = "conditions", "type", nil
				p.Check(json.Unmarshal([]byte(conditionJSON(name, "True", "")), &fresh))
			}
			items := holder[list].([]any)
			i := slices.IndexFunc(items, func(item any) bool { return item.(map[string]any)[key] == name })
			if i < 0 {
				i, holder[list] = 0, append([]any{fresh}, items...)
			}
			holder = holder[list].([]any)[i].(map[string]any)
		}
		holder["theirs"] = value
		return p.Client().Status().Update(p.T.Context(), obj, client.FieldOwner("peer"))
	}))
	p.wrote[place] = value
}

func TestNoDataOfARandomSecondWriterIsLostAndOursLandsOrIsReported(t *testing.T) {
	const rounds = 15
	forEachListAndCache(t, func(r sharedRig, cfg ctrlkit.Config[*shared]) {
		p := &peer{sharedRig: r, random: rand.New(rand.NewPCG(13, uint64(len(r.T.Name())))), wrote: map[string]string{}}
		r.setStatus(`{"members":[{"host":"h0","load":0},{"host":"h1","load":0}],"conditions":[` + conditionJSON("Ours", "True", "") + `]}`)
		// The peer and the pass take turns, on the pass's goroutine.
		r.Inject(kittest.Fault{Match: isStatus, Times: -1, Before: func() {
			if p.random.IntN(3) == 0 {
				p.write()
			}
		}})
		round, landed, done := 0, 0, make(chan struct{})
		r.run(cfg, func(ctx context.Context, req *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
			if round++; round == rounds+1 {
				close(done)
			}
			if round > rounds {
				return ctrlkit.Done(), nil
			}
			if p.random.IntN(2) == 0 {
				p.write()
			}
			status, mark := &req.Object.Status, 1000+round
			switch p.random.IntN(4) {
			case 0:
				status.Value = fmt.Sprint(mark)
			case 1:
				meta.FindStatusCondition(status.Conditions, "Ours").Message = fmt.Sprint(mark)
			case 2:
				status.Members[p.random.IntN(len(status.Members))].Load = mark
			case 3:
				status.Members = slices.Insert(status.Members, p.random.IntN(2), member{Host: fmt.Sprint("new", round), Load: mark})
			}
			err := req.SaveStatus(ctx)
			stored := r.awaitStatus("")
			if strings.Contains(stored, fmt.Sprint(`"`, mark, `"`)) || strings.Contains(stored, fmt.Sprint(`"load":`, mark)) {
				landed++
			} else if !apierrors.IsConflict(err) {
				r.T.Errorf("round %d was neither saved nor reported (%v): %s", round, err, stored)
			}
			for _, value := range p.wrote {
				r.wantContains(stored, value)
			}
			return ctrlkit.RequeueAfter(0), nil
		})
		if receive(r.rig, "the last round", done); landed < rounds*2/3 {
			r.T.Errorf("only %d changes landed", landed)
		}
	})
}
