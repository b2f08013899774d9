package children_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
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
				run = r.graph(earlier, step{Name: "login", Run: named("login", secret), After: []string{"earlier"}}, step{Name: "db", Run: named("db", claim), After: []string{"login"}})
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
		"the teardown is called off":   `{"spec":{"value":"on"}}`,
	} {
		t.Run(edit, func(t *testing.T) {
			r := newRig(t)
			secret, claim := &corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")
			s, reached, edited := named("db", secret, claim), make(chan struct{}, 1), make(chan struct{})
			s.Retain = func(w *widget, _ client.Object) bool { return w.Spec.Size == 1 || w.Annotations["keep"] != "" }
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
			before := objects{live(r, secret.DeepCopy()), live(r, claim.DeepCopy())}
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
			r.survives(before[0])
			r.survives(before[1])
		})
	}
}
