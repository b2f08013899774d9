package children_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestAKindWorksOnceInstalledAndHoldsNoParentOnceRemoved(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	r.start(one("main", gadgetOf(crd.Spec.Group)).Run)
	p := r.blocked(r.parent("p", ""), "cannot list gadgets", "CustomResourceDefinition")
	testenv.InstallCRD(t, crd)
	r.nudge(p)
	r.ready(p)
	r.delete(crd)
	r.Gone(crd)
	r.blocked(p)
	r.delete(p)
	r.Gone(p)
}

// No event tells of such a child, nor of one that was made while its CRD was being deleted.
func TestAParentLearnsThatItsChildsKindIsNoLongerServed(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	p := r.parentOfGadget(crd)
	r.serve(crd, false)
	r.blocked(p, "gadgets", "CustomResourceDefinition")
	r.serve(crd, true)
	r.ready(p)
}

func TestAShortGapInAKindsServiceReleasesNoLeavingParent(t *testing.T) {
	for name, leave := range map[string]func(*rig, *widget){
		"deleted":   func(r *rig, p *widget) { r.delete(p) },
		"torn down": func(r *rig, p *widget) { r.setValue(p, "off") },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				crd := testenv.Create(r, testapi.CRD("gap.example.com", "Gadget"))
				r.start(one("main", gadgetOf(crd.Spec.Group)).Run, func(cfg *config) {
					cfg.TearDownIf = isOff
				})
				p := r.ready(r.parent("p", ""))
				child := gadgetOf(crd.Spec.Group)
				child.SetNamespace(r.Namespace)
				r.patch(child, `{"metadata":{"finalizers":[%q]}}`, hold)
				leave(r, p)
				r.blocked(p, "Gadget")

				r.serve(crd, false)
				time.Sleep(10 * time.Second)
				r.serve(crd, true)
				time.Sleep(time.Minute)
				if !r.exists(p) || len(testenv.Await(r, p, nil).Finalizers) == 0 {
					r.T.Fatal("the parent was released before its child had gone")
				}
			})
		})
	}
}

func TestAParentWaitsForChildrenThatOnlyANewerVersionServes(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	p := r.parentOfGadget(crd)

	r.Must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		return r.Client().Update(t.Context(), withNewerVersion(testenv.Await(r, crd.DeepCopy(), nil)))
	}))
	server := discovery.NewDiscoveryClientForConfigOrDie(r.Server)
	r.Eventually("the newer version in discovery", func() bool {
		group, _ := server.RESTClient().Get().AbsPath("/apis", crd.Spec.Group).DoRaw(t.Context())
		_, err := server.ServerResourcesForGroupVersion(crd.Spec.Group + "/v2")
		return err == nil && strings.Contains(string(group), "/v2")
	})
	r.serve(crd, false)
	r.blocked(p, "Gadget is served at v2", "Kinds")
	r.deleteInVain(p)
	r.serve(crd, true)
	r.Gone(p)
}

func TestAChildIsNotTakenForGoneBecauseItsVersionIs(t *testing.T) {
	r := newRig(t)
	crd := withNewerVersion(testapi.CRD(r.Namespace+".example.com", "Gadget"))
	p := r.parentOfGadget(crd)
	child := gadgetOf(crd.Spec.Group)
	child.SetNamespace(r.Namespace)
	testenv.Await(r, child, nil)

	release := r.HoldWatches("gadgets") // the cache learns of it late
	r.serve(crd, false)
	r.Eventually("the version to go", func() bool { return !r.exists(child) })
	r.deleteInVain(p)
	r.serve(crd, true)
	release()
	r.Gone(p)
}

func TestAVersionThatIsBackIsNotCalledRetired(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		crd := testenv.Create(r, withNewerVersion(testapi.CRD("back.example.com", "Gadget")))
		r.start(one("main", gadgetOf(crd.Spec.Group)).Run)
		p := r.ready(r.parent("p", ""))
		r.serve(crd, false)
		time.Sleep(3 * time.Minute)
		r.serve(crd, true)
		if last := r.nudge(p); strings.Contains(last.String(), "not at v1") {
			r.T.Error(last)
		}
		r.ready(p)
	})
}

func TestTheChildOfAParentWhoseKindHasGoneCanBeAdopted(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		crd := testenv.Create(r, testapi.CRD("former.example.com", "Gadget"))
		former := gadgetOf(crd.Spec.Group)
		former.SetNamespace(r.Namespace)
		testenv.Create(r, former)
		testenv.Create(r, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}})
		child := configMap("shared")
		child.Namespace = "other" // where it gets no owner reference
		_, err := children.Set[*unstructured.Unstructured]{
			Name: "main", Kinds: kinds(child),
			Desired: func(context.Context, *ctrlkit.Request[*unstructured.Unstructured], children.Observed) (objects, ctrlkit.Action, error) {
				return objects{child.DeepCopy()}, ctrlkit.Done(), nil
			},
		}.CreateOrUpdate(r.T.Context(), &ctrlkit.Request[*unstructured.Unstructured]{Object: former, Client: r.Client()})
		r.Must(err)

		heir := setOf(kinds(child), func(*widget) objects { return objects{child.DeepCopy()} })
		heir.Kinds[0].Adopt = true
		r.start(heir, alsoIn("other"))
		p := r.blocked(r.parent("p", ""), "belongs to Gadget")
		r.delete(crd)
		r.Gone(crd)
		r.nudge(p)
		r.ready(p)
	})
}

func TestAKindThatCameAndWentUnusedHoldsNoParent(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		crd := testapi.CRD("unused.example.com", "Gadget")
		r.start(setOf(kinds(gadgetOf(crd.Spec.Group)), func(*widget) objects { return nil }))
		p := r.ready(r.parent("p", ""))
		testenv.Create(r, crd)
		time.Sleep(2 * time.Minute) // until the set looks for the kind again
		r.nudge(p)
		r.delete(crd)
		time.Sleep(2 * time.Minute)
		if last := r.nudge(p); last.err != nil {
			r.T.Error(last)
		}
		r.delete(p)
		r.Gone(p)
	})
}

// parentOfGadget installs crd on the real server, and returns a ready parent with one child of that kind.
func (r *rig) parentOfGadget(crd *apiextensionsv1.CustomResourceDefinition) *widget {
	r.T.Helper()
	testenv.InstallCRD(r.T, crd)
	r.start(one("main", gadgetOf(crd.Spec.Group)).Run)
	return r.ready(r.parent("p", ""))
}

// deleteInVain deletes a parent, whose first Delete must fail and leave it in place.
func (r *rig) deleteInVain(p *widget) {
	r.T.Helper()
	r.delete(p)
	if last := r.awaitPass("a deletion", func(p pass) bool { return p.deleting }); last.err == nil || !r.exists(p) {
		r.T.Fatalf("the parent did not wait for its child: %v", last)
	}
}

func withNewerVersion(crd *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	newer := crd.Spec.Versions[0]
	newer.Name, newer.Storage = "v2", false
	crd.Spec.Versions = append(crd.Spec.Versions, newer)
	return crd
}

// serve turns the first version of crd on or off.
func (r *rig) serve(crd client.Object, served bool) {
	r.T.Helper()
	patch := fmt.Appendf(nil, `[{"op":"replace","path":"/spec/versions/0/served","value":%t}]`, served)
	r.Must(r.Client().Patch(r.T.Context(), crd, client.RawPatch(types.JSONPatchType, patch)))
}
