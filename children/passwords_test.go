package children_test

import (
	"context"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// oneByOne calls reconcilers from a function, as an author does who has no graph. It drops the action of one that is done.
func oneByOne(all ...reconciler) reconciler {
	each := func(all []reconciler, call func(reconciler, context.Context, *request) (ctrlkit.Action, error)) func(context.Context, *request) (ctrlkit.Action, error) {
		return func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			for _, next := range all {
				action, err := call(next, ctx, req)
				if _, pending := action.Pending(); pending || err != nil {
					return action, err
				}
			}
			return ctrlkit.Done(), nil
		}
	}
	backwards := slices.Clone(all)
	slices.Reverse(backwards)
	return funcs{OnCreateOrUpdate: each(all, reconciler.CreateOrUpdate), OnDelete: each(backwards, reconciler.Delete)}
}

func hasSecondOwner(secret *corev1.Secret) bool { return len(secret.OwnerReferences) == 2 }

func TestAPasswordGetsItsSecondOwnerWhereNoGraphKnowsOfItsData(t *testing.T) {
	for _, data := range []string{"is in a hidden set", "is not listed", "is listed, after a hidden set", "is in another cluster"} {
		t.Run(data, func(t *testing.T) {
			r, far := newRig(t), spokeInMemory(t)
			secret := &corev1.Secret{ObjectMeta: r.Meta("password")}
			login, db := named("login", secret), named("db", testapi.Claim(r.Namespace, "data"))
			switch data {
			case "is not listed":
				db.Kinds = nil
				r.run(r.inOrder(login, db))
			case "is listed, after a hidden set":
				r.run(r.graph(step{Name: "login", Run: hide(login)}, step{Name: "db", Run: db, After: []string{"login"}}))
			case "is in another cluster":
				r.Must(far.Client().Create(t.Context(), namespace(r.Namespace)))
				db.Cluster = placed("").Cluster
				fallthrough
			default:
				r.run(oneByOne(login, db))
			}
			r.parentOn(far, "p", "")
			testenv.Await(r, secret, hasSecondOwner)
		})
	}
}

func TestAPasswordThatIsMadeAgainWithItsDataGetsItsSecondOwnerAgain(t *testing.T) {
	r := newRig(t)
	secret, claim := &corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")
	r.run(r.graph(step{Name: "all", Run: oneByOne(named("login", secret), named("db", claim)), TearDownIf: isOff}))
	p := r.ready(r.selected("p", ""))
	r.unprotect(claim.DeepCopy())
	r.setValue(p, "off")
	r.Gone(claim)
	r.Gone(secret)
	r.setValue(p, "on")
	testenv.Await(r, secret, hasSecondOwner)
}

func TestAFunctionWithAPasswordAndItsDataSurvivesEveryFault(t *testing.T) {
	meta := metav1.ObjectMeta{Namespace: "default", Name: "p"}
	kittest.Explore(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()[:1]}, func() kittest.Trial {
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				login := named("login", &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"password": "hunter2"}})
				return ctrlkit.Run(quiet(ctx), cluster, oneByOne(login, named("db", testapi.Claim("default", "data"))),
					config{Scheme: testapi.Scheme(), Finalizer: finalizer, Condition: "Ready"})
			},
			Steps: []kittest.Step{
				func(ctx context.Context, c client.Client) error { return c.Create(ctx, &widget{ObjectMeta: meta}) },
				func(ctx context.Context, c client.Client) error { return c.Delete(ctx, &widget{ObjectMeta: meta}) },
			},
		}
	})
}

func TestACallOffKeepsThePasswordOfASetWithNoRetain(t *testing.T) {
	for how, patch := range map[string]string{"by the spec": `{"spec":{"value":"on"}}`, "by an annotation": `{"metadata":{"annotations":{"stay":"yes"}}}`} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			secret := &corev1.Secret{ObjectMeta: r.Meta("password")}
			login := named("login", secret)
			login.Retain = nil
			callOff := funcs{OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				return ctrlkit.Done(), r.Client().Patch(ctx, req.Object.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(patch)))
			}}
			goes := func(w *widget) bool { return isOff(w) && w.Annotations["stay"] == "" }
			r.run(r.graph(step{Name: "login", Run: login, TearDownIf: goes}, step{Name: "call off", Run: callOff, After: []string{"login"}}))
			p := r.ready(r.selected("p", ""))
			before := live(r, secret)
			r.setValue(p, "off")
			r.Eventually("it is called off", func() bool { return !goes(live(r, p.DeepCopy())) })
			r.touch(p)
			r.survives(before)
		})
	}
}
