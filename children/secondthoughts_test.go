package children_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// In these tests someone asks for data to go, and thinks better of it while it is still there.

func TestAPasswordStaysForAsLongAsItsDataDoes(t *testing.T) {
	for _, how := range []string{"deleted", "pruned", "torn down", "torn down with an earlier step", "torn down in an earlier set"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			secret, claim := &corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")
			s, earlier := named("db", secret, claim), step{Name: "earlier", Run: funcs{}, TearDownIf: isOff}
			var run reconciler
			switch how {
			case "deleted":
				run = s
			case "pruned":
				s.Desired = setOf(nil, func(w *widget) objects {
					if isOff(w) {
						return nil
					}
					return objects{secret.DeepCopy(), claim.DeepCopy()}
				}).Desired
				run = s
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
			if how == "deleted" {
				r.delete(p)
			} else {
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

func TestAnEditThatTheCacheHasYetToSeeKeepsTheData(t *testing.T) {
	for edit, patch := range map[string]string{
		"Retain goes by the spec":      `{"spec":{"size":1}}`,
		"Retain goes by an annotation": `{"metadata":{"annotations":{"keep":"yes"}}}`,
		"Retain keeps only the Secret": `{"spec":{"size":2}}`,
		"the teardown is called off":   `{"spec":{"value":"on"}}`,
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
			r.run(r.graph(step{Name: "db", Run: s, TearDownIf: isOff}, step{Name: "slow", Run: slow, After: []string{"db"}}))
			p := r.ready(r.selected("p", ""))
			for _, obj := range all {
				r.Must(r.Client().Get(t.Context(), client.ObjectKeyFromObject(obj), obj))
			}
			isCalledOff := edit == "the teardown is called off"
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
		note := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"seen":"`+req.Object.ResourceVersion+`"}}}`))
		if err := r.Client().Patch(ctx, req.Object.DeepCopy(), note); err != nil { // so that the server's copy is newer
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
