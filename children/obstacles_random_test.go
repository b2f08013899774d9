package children_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

var editSeeds = flag.Int("edit-seeds", 2, "how many seeds TestInRandomEdits… tries for each kind")

// edit is what another manager does to a child.
type edit struct {
	// patch is a merge patch, and strategic where the kind allows.
	patch string
	// leaves is what the edit adds to the child. Unless it has taken the place of displaces, it must stay.
	leaves, displaces string
}

func inPods(spec string) string { return `{spec: {template: {spec: ` + spec + `}}}` }
func inMain(fields string) string {
	return inPods(`{containers: [{name: main, ` + fields + `}]}`)
}

func adds(patch string) edit { return edit{patch: patch, leaves: patch} }

var edits = map[string][]edit{
	"deployments": {
		adds(`{spec: {replicas: 9}}`),
		adds(`{spec: {minReadySeconds: 5}}`),
		adds(inPods(`{containers: [{name: sidecar, image: x, volumeMounts: [{name: files, mountPath: /x}]}]}`)),
		adds(inMain(`env: [{name: THEIRS, value: x}], ports: [{name: debug, containerPort: 9}]`)),
		adds(inMain(`livenessProbe: {periodSeconds: 7}`)),
		{`{spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 7}}}}`, `{spec: {strategy: {rollingUpdate: {maxSurge: 7}}}}`, `{spec: {strategy: {type: Recreate}}}`},
		{inMain(`livenessProbe: {httpGet: null, tcpSocket: null, grpc: {port: 9}}`), inMain(`livenessProbe: {grpc: {port: 9}}`), inMain(`livenessProbe: {}`)},
		{inMain(`env: [{name: A, value: null, valueFrom: {secretKeyRef: {name: s, key: k}}}]`), inMain(`env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]`), inMain(`env: [{name: A}]`)},
	},
	"services": {
		adds(`{spec: {ports: [{name: debug, port: 9}]}}`),
		adds(`{spec: {publishNotReadyAddresses: true}}`),
		{`{spec: {ports: [{port: 80, $patch: delete}, {name: web, port: 82}]}}`, `{spec: {ports: [{port: 82}]}}`, `{spec: {ports: [{port: 80}]}}`},
	},
	"gadgets": {
		adds(`{spec: {interval: 1h}}`),
		adds(`{spec: {observedConfig: {theirs: 1}}}`),
		{`{spec: {value: null, size: 3}}`, `{spec: {size: 3}}`, `{spec: {value: ours}}`},
	},
}

func parsed(t *testing.T, text string) (content map[string]any) {
	if err := yaml.Unmarshal([]byte(text), &content); err != nil {
		t.Fatal(err)
	}
	return content
}

// has reports whether all of part is in content, in any order.
func has(content, part any) bool {
	switch part := part.(type) {
	case map[string]any:
		fields, ok := content.(map[string]any)
		for name, value := range part {
			ok = ok && has(fields[name], value)
		}
		return ok
	case []any:
		items, _ := content.([]any)
		return !slices.ContainsFunc(part, func(want any) bool {
			return !slices.ContainsFunc(items, func(item any) bool { return has(item, want) })
		})
	}
	return fmt.Sprint(content) == fmt.Sprint(part)
}

func TestInRandomEditsNoFieldOfAnotherManagerGoesUnlessItHadDisplacedOurs(t *testing.T) {
	for resource := range edits {
		for seed := range *editSeeds {
			t.Run(fmt.Sprint(resource, "/", seed), func(t *testing.T) { playRandomEdits(t, resource, uint64(seed)) })
		}
	}
}

func playRandomEdits(t *testing.T, resource string, seed uint64) {
	r, random := newRig(t), shapes{rand.New(rand.NewPCG(27, seed))}
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	desire := func() client.Object {
		switch resource {
		case "deployments":
			return random.object("Deployment")
		case "services":
			return random.object("Service")
		}
		return custom(crd, "v1", "a", pick(random, map[string]any{"value": "ours"}, map[string]any{"observedConfig": map[string]any{"ours": int64(1)}}))
	}
	patchType := types.StrategicMergePatchType
	if resource == "gadgets" {
		spec := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
		spec.XValidations = apiextensionsv1.ValidationRules{{Rule: "!(has(self.value) && has(self.size))"}}
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"], patchType = spec, types.MergePatchType
		testenv.InstallCRD(t, crd)
	}
	var mu sync.Mutex
	moody, moods := false, rand.New(rand.NewPCG(28, seed))
	setMoody := func(to bool) { mu.Lock(); defer mu.Unlock(); moody = to }
	testenv.Webhook(t, r.Cluster, r.Namespace, resource, func(admission.Request, *unstructured.Unstructured) error {
		mu.Lock()
		defer mu.Unlock()
		if moody && moods.IntN(3) == 0 {
			return errors.New("not now")
		}
		return nil
	})
	operator, err := client.New(r.Config(), client.Options{Scheme: testapi.Scheme()})
	r.Must(err)
	p, desired := r.parent("p", ""), desire()
	s := single(children.Kind{Update: pick(random, children.InPlace, children.RecreateIfImmutable)}, func(string) client.Object { return desired })

	var theirs []string
	// settle runs passes, first with the webhook in a mood, and checks what they leave.
	settle := func(step string) (want, child *unstructured.Unstructured) {
		var failure error
		for pass := range 3 {
			setMoody(pass < 2)
			_, failure = s.CreateOrUpdate(t.Context(), &request{Object: p, Client: operator})
		}
		want, err := apply.Body(desired, testapi.Scheme())
		r.Must(err)
		child = live(r, want.DeepCopy())
		if has(want.Object, parsed(t, `{spec: {strategy: {rollingUpdate: {}}}}`)) { // the one field that both sides set
			theirs = slices.DeleteFunc(theirs, func(field string) bool { return strings.Contains(field, "maxSurge") })
		}
		for _, field := range theirs {
			if !has(child.Object, parsed(t, field)) {
				t.Fatalf("%s: %s has gone from %v", step, field, child.Object["spec"])
			}
		}
		if failure == nil && !equality.Semantic.DeepDerivative(withoutOrder(want.Object["spec"]), withoutOrder(child.Object["spec"])) {
			t.Fatalf("%s: no error, but desired %v, and got %v", step, want.Object["spec"], child.Object["spec"])
		}
		if failure != nil { // the author gives in, and begins again
			if !strings.Contains(failure.Error(), "is invalid") {
				t.Fatalf("%s: the error names no field: %v", step, failure)
			}
			t.Logf("%s: %v", step, failure)
			r.delete(child)
			theirs = nil
			r.literal(s.CreateOrUpdate, p)
		}
		return want, child
	}
	r.literal(s.CreateOrUpdate, p)
	for round := range 15 {
		want, child := settle(fmt.Sprint("round ", round, ", a change"))
		e := pick(random, edits[resource]...)
		patch, err := yaml.YAMLToJSON([]byte(e.patch))
		r.Must(err)
		// The server refuses an edit that does not fit the child as it is.
		if r.Client().Patch(t.Context(), child, client.RawPatch(patchType, patch), client.FieldOwner(pick(random, "admin", "mesh"))) == nil {
			theirs = slices.DeleteFunc(theirs, func(field string) bool { return !has(child.Object, parsed(t, field)) })
			if e.displaces == "" || !has(want.Object, parsed(t, e.displaces)) {
				theirs = append(theirs, e.leaves)
			}
			settle(fmt.Sprint("round ", round, ", ", e.patch))
		}
		desired = desire()
	}
}
