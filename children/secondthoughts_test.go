package children_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// In these tests someone asks for data to go, and thinks better of it while it is still there.

// untilOff desires nothing once the value is "off".
func untilOff(s children.Set[*widget]) children.Set[*widget] {
	desired := s.Desired
	s.Desired = func(ctx context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		if isOff(req.Object) {
			return nil, ctrlkit.Done(), nil
		}
		return desired(ctx, req, have)
	}
	return s
}

// outdate makes the server's copy of the parent newer than the request's, by an annotation that means nothing.
func (r *rig) outdate(ctx context.Context, req *request) error {
	note := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"seen":"`+req.Object.ResourceVersion+`"}}}`))
	return r.Client().Patch(ctx, req.Object.DeepCopy(), note)
}

func TestAPasswordStaysForAsLongAsItsDataDoes(t *testing.T) {
	for _, how := range []string{"deleted", "pruned", "torn down", "torn down with an earlier step", "torn down in an earlier set",
		"in the foreground", "in the foreground, in an earlier set", "in the foreground, in a function", "in the foreground, in graphs of a function",
		"in an earlier graph, and the data pruned", "in an earlier graph, and the data torn down"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			secret, claim := &corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")
			s, earlier := named("db", secret, claim), step{Name: "earlier", Run: funcs{}, TearDownIf: isOff}
			nested := step{Name: "login", Run: r.graph(step{Name: "login", Run: named("login", secret), TearDownIf: isOff})}
			var run reconciler
			switch how {
			case "in the foreground, in an earlier set":
				run = r.graph(step{Name: "login", Run: r.graph(step{Name: "login", Run: named("login", secret)})}, step{Name: "between", Run: funcs{}, After: []string{"login"}},
					step{Name: "db", Run: named("db", claim), After: []string{"between"}})
			case "in the foreground, in a function":
				run = oneByOne(named("login", secret), named("db", claim))
			case "in the foreground, in graphs of a function":
				run = oneByOne(r.graph(step{Name: "login", Run: named("login", secret)}), r.graph(step{Name: "db", Run: named("db", claim)}))
			case "in an earlier graph, and the data pruned":
				run = r.graph(nested, step{Name: "db", Run: untilOff(named("db", claim)), After: []string{"login"}})
			case "in an earlier graph, and the data torn down":
				run = r.graph(nested, step{Name: "db", Run: named("db", claim), TearDownIf: isOff, After: []string{"login"}})
			case "deleted", "in the foreground":
				run = s
			case "pruned":
				run = untilOff(s)
			case "torn down":
				run = r.graph(step{Name: "db", Run: s, TearDownIf: isOff})
			case "torn down with an earlier step":
				run = r.graph(earlier, step{Name: "db", Run: s, After: []string{"earlier"}})
			case "torn down in an earlier set":
				run = r.graph(earlier, step{Name: "login", Run: r.graph(step{Name: "login", Run: named("login", secret)}), After: []string{"earlier"}},
					step{Name: "between", Run: funcs{}, After: []string{"login"}},
					step{Name: "db", Run: r.graph(step{Name: "db", Run: named("db", claim)}), After: []string{"between"}})
			}
			r.run(run)
			p := r.ready(r.selected("p", ""))
			before := live(r, secret.DeepCopy())
			r.unprotect(claim.DeepCopy())
			refusal := r.Inject(kittest.Fault{Times: -1, Refuse: http.StatusForbidden, Match: func(q kittest.Request) bool {
				return isDelete(q) && q.Resource == "persistentvolumeclaims"
			}})
			switch {
			case how == "deleted":
				r.delete(p)
			case strings.HasPrefix(how, "in the foreground"):
				testenv.Await(r, secret.DeepCopy(), hasSecondOwner)
				r.delete(p, client.PropagationPolicy(metav1.DeletePropagationForeground))
				r.Eventually("the collector is done", func() bool { return !slices.Contains(live(r, p).Finalizers, metav1.FinalizerDeleteDependents) })
			default:
				r.setValue(p, "off")
			}
			r.blocked(p, "delete PersistentVolumeClaim")
			r.survives(before)
			refusal.Remove()
			r.patch(p, `{"spec":{"size":1}}`)
			r.Gone(claim)
			r.Gone(secret)
		})
	}
}

func TestASecretHasNoSecondOwnerWhereNoDataGoesBeforeIt(t *testing.T) {
	for _, data := range []string{"is retained", "is retained by another set", "is in an earlier set"} {
		t.Run(data, func(t *testing.T) {
			r := newRig(t)
			secret, claim := &corev1.Secret{ObjectMeta: r.Meta("certificate")}, testapi.Claim(r.Namespace, "data")
			s := named("db", secret, claim)
			s.Retain = func(_ *widget, obj client.Object) bool { return obj.GetName() == "data" }
			switch data {
			case "is retained":
				r.run(s)
			case "is retained by another set":
				s.Desired = named("db", claim).Desired
				r.run(oneByOne(s, named("web", secret)))
			default:
				r.run(r.inOrder(named("db", claim), named("web", secret)))
			}
			r.ready(r.selected("p", ""))
			same(t, len(live(r, secret).OwnerReferences), 1)
		})
	}
}

func TestASecretKeepsItsSecondOwnerWhenTheDataIsNoLongerDesired(t *testing.T) {
	r := newRig(t)
	secret, claim := &corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")
	s := named("db", secret, claim)
	s.Desired = setOf(nil, func(w *widget) objects {
		if isOff(w) {
			return objects{secret.DeepCopy()}
		}
		return objects{secret.DeepCopy(), claim.DeepCopy()}
	}).Desired
	r.run(s)
	p := r.ready(r.selected("p", ""))
	r.Inject(kittest.Fault{Times: -1, Refuse: http.StatusForbidden, Match: isDelete})
	r.setValue(p, "off")
	r.blocked(p, "delete PersistentVolumeClaim")
	same(t, len(live(r, secret.DeepCopy()).OwnerReferences), 2)
}

func TestAnEditThatTheCacheHasYetToSeeKeepsTheData(t *testing.T) {
	for edit, patch := range map[string]string{
		"Retain goes by the spec":                     `{"spec":{"size":1}}`,
		"Retain goes by an annotation":                `{"metadata":{"annotations":{"keep":"yes"}}}`,
		"Retain keeps only the Secret":                `{"spec":{"size":2}}`,
		"the teardown is called off":                  `{"spec":{"value":"on"}}`,
		"the teardown is called off by an annotation": `{"metadata":{"annotations":{"stay":"yes"}}}`,
	} {
		t.Run(edit, func(t *testing.T) {
			r := newRig(t)
			secret, claim := &corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")
			s, reached, edited := named("db", secret, claim), make(chan struct{}, 1), make(chan struct{})
			s.Retain = func(w *widget, _ client.Object) bool { return w.Spec.Size > 0 || w.Annotations["keep"] != "" }
			all := objects{secret, claim}
			if edit == "Retain keeps only the Secret" {
				all, s.Desired = all[:1], named("db", secret).Desired
			}
			slow := funcs{OnDelete: func(ctx context.Context, _ *request) (ctrlkit.Action, error) {
				select {
				case reached <- struct{}{}:
				default:
				}
				select {
				case <-edited:
					return ctrlkit.Done(), nil
				case <-ctx.Done():
					return ctrlkit.Pending("stopped", time.Hour), nil
				}
			}}
			goes := func(w *widget) bool { return isOff(w) && w.Annotations["stay"] == "" }
			r.run(r.graph(step{Name: "db", Run: s, TearDownIf: goes}, step{Name: "slow", Run: slow, After: []string{"db"}}))
			p := r.ready(r.selected("p", ""))
			for _, obj := range all {
				r.Must(r.Client().Get(t.Context(), client.ObjectKeyFromObject(obj), obj))
			}
			isCalledOff := strings.HasPrefix(edit, "the teardown is called off")
			if isCalledOff {
				r.setValue(p, "off")
			} else {
				r.delete(p)
			}
			<-reached
			release := r.HoldWatches("widgets")
			r.patch(p, "%s", patch)
			close(edited)
			if isCalledOff {
				r.ready(p)
			} else {
				r.Gone(p)
			}
			release()
			for _, obj := range all {
				r.survives(obj)
			}
		})
	}
}

func TestRetainGoesByWhatThePassHasSetInMemory(t *testing.T) {
	r := newRig(t)
	claim := testapi.Claim(r.Namespace, "data")
	s := named("db", claim)
	s.Retain = func(w *widget, _ client.Object) bool { return w.Spec.Size == 0 }
	r.run(funcs{OnCreateOrUpdate: s.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		req.Object.Spec.Size = 1
		if err := r.outdate(ctx, req); err != nil {
			return ctrlkit.Done(), err
		}
		return s.Delete(ctx, req)
	}})
	p := r.ready(r.selected("p", ""))
	r.unprotect(claim.DeepCopy())
	r.delete(p)
	r.Gone(p)
	same(t, r.exists(claim), false)
}

func TestATeardownByADefaultGoesOnThoughAnAnnotationIsWrittenInEveryPass(t *testing.T) {
	r := newRig(t)
	claim := testapi.Claim(r.Namespace, "data")
	peer := funcs{OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		return ctrlkit.Done(), r.outdate(ctx, req)
	}}
	g := r.graph(step{Name: "db", Run: named("db", claim), TearDownIf: func(w *widget) bool { return isOff(w) && w.Labels["tier"] == "basic" }},
		step{Name: "peer", Run: peer, After: []string{"db"}})
	r.run(funcs{OnDelete: g.Delete, OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		withDefault := *req
		withDefault.Object = req.Object.DeepCopy()
		withDefault.Object.Labels["tier"] = "basic"
		return g.CreateOrUpdate(ctx, &withDefault)
	}})
	p := r.ready(r.selected("p", ""))
	r.unprotect(claim.DeepCopy())
	r.setValue(p, "off")
	r.Gone(claim)
}

func TestACallOffThatThePassItselfWritesKeepsTheDataAndItsPassword(t *testing.T) {
	for _, data := range []string{"is to go", "is retained"} {
		t.Run(data, func(t *testing.T) {
			r, calledOff := newRig(t), make(chan struct{})
			secret, claim := &corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")
			s := named("db", secret, claim)
			s.Retain = func(_ *widget, obj client.Object) bool { return data == "is retained" && obj.GetName() == "data" }
			g := r.graph(step{Name: "db", Run: s, TearDownIf: func(w *widget) bool { return w.Annotations["off"] != "" }})
			callOff := funcs{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				if req.Object.Annotations["off"] == "" {
					return ctrlkit.Done(), nil
				}
				defer close(calledOff)
				return ctrlkit.Done(), req.Client.Patch(ctx, req.Object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"off":null}}}`)))
			}}
			r.run(r.graph(step{Name: "db", Run: g}, step{Name: "call off", Run: callOff, After: []string{"db"}}))
			p := r.ready(r.selected("p", ""))
			before := objects{live(r, secret.DeepCopy()), live(r, claim.DeepCopy())}
			r.patch(p, `{"metadata":{"annotations":{"off":"yes"}}}`)
			<-calledOff
			r.setValue(p, "next")
			r.ready(p)
			for _, obj := range before {
				r.survives(obj)
			}
		})
	}
}

func TestASecretDoesNotWaitForTheDataOfAnotherBranch(t *testing.T) {
	r := newRig(t)
	secret := &corev1.Secret{ObjectMeta: r.Meta("password")}
	account := funcs{OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if req.Reader.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{}) == nil {
			t.Error("the Secret is still there")
		}
		return ctrlkit.Done(), nil
	}}
	r.run(r.graph(step{Name: "db", Run: r.graph(step{Name: "db", Run: named("db", testapi.Claim(r.Namespace, "data")), TearDownIf: isOff})},
		step{Name: "account", Run: account, TearDownIf: isOff, After: []string{"db"}}, step{Name: "login", Run: named("login", secret), After: []string{"account"}}))
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.Gone(secret)
}

func TestDataGoesThoughTheSpecIsWrittenInEveryPass(t *testing.T) {
	for _, writer := range []string{"a peer, during a deletion", "the reconciler, during a teardown"} {
		t.Run(writer, func(t *testing.T) {
			r, isPeer := newRig(t), writer == "a peer, during a deletion"
			claim := testapi.Claim(r.Namespace, "data")
			s := named("db", claim)
			r.run(r.graph(step{Name: "db", TearDownIf: isOff, Run: funcs{OnCreateOrUpdate: s.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				by, obj := req.Client, req.Object
				if isPeer {
					by, obj = r.Client(), obj.DeepCopy()
				}
				if err := by.Patch(ctx, obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"size":%d}}`, obj.Spec.Size+1))); err != nil {
					return ctrlkit.Done(), err
				}
				return s.Delete(ctx, req)
			}}}))
			p := r.ready(r.selected("p", ""))
			r.unprotect(claim.DeepCopy())
			if isPeer {
				r.delete(p)
			} else {
				r.setValue(p, "off")
			}
			r.Gone(claim)
		})
	}
}

func TestAFinalizerThatIsForcedOffDuringDeleteLeavesOnlyTheData(t *testing.T) {
	r, ended := newRig(t), make(chan struct{})
	// Neither has an owner reference, so the collector leaves them to the set.
	data, role := namespace(r.Namespace+"-x"), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}
	s := named("db", data, role)
	r.run(funcs{OnCreateOrUpdate: s.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if err := r.Client().Patch(ctx, req.Object.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))); err != nil {
			return ctrlkit.Done(), err
		}
		defer close(ended)
		return s.Delete(ctx, req)
	}})
	r.delete(r.ready(r.selected("p", "")))
	<-ended
	same(t, r.exists(role), false)
	same(t, r.isDoomed(data), false)
}
