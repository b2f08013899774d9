package children_test

import (
	"cmp"
	"context"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestASecondOwnerLeavesTheVersionOfASecretAndAnyChangeOfItsDataDoesNot(t *testing.T) {
	for _, changer := range []string{"the set", "someone else"} {
		t.Run(changer, func(t *testing.T) {
			r := newRig(t)
			s := set{Name: "login", Kinds: []children.Kind{{Object: &corev1.Secret{}}}}
			s.Desired = func(_ context.Context, req *request, _ children.Observed) (objects, ctrlkit.Action, error) {
				return objects{&corev1.Secret{ObjectMeta: r.Meta("login"), StringData: map[string]string{"password": req.Object.Spec.Value}}}, ctrlkit.Done(), nil
			}
			s.Status = func(req *request, have children.Observed) { req.Object.Status.Note = have[0].GetResourceVersion() }
			stop := r.run(s)
			p := r.ready(r.selected("p", "first"))
			stamp, login := p.Status.Note, testenv.Await(r, &corev1.Secret{ObjectMeta: r.Meta("login")}, nil)
			stop()
			r.Eventually("the second of the Secret's write is over", func() bool { return time.Since(login.ManagedFields[0].Time.Time) > time.Second })

			r.run(r.graph(step{Name: "login", Run: s}, cleanup("backup", ctrlkit.Done, "login")))
			testenv.Await(r, login, func(live *corev1.Secret) bool { return len(live.OwnerReferences) == 2 })
			if r.touch(p); r.ready(p).Status.Note != stamp {
				t.Fatalf("the version went from %s to %s", stamp, r.ready(p).Status.Note)
			}
			if changer == "the set" {
				r.setValue(p, "second")
			} else {
				r.patch(login, `{"stringData":{"user":"admin"}}`)
			}
			testenv.Await(r, p, func(live *widget) bool { return live.Status.Note != stamp })
		})
	}
}

func TestAConfigMapKeepsItsVersionWhenItLosesItsSecondOwner(t *testing.T) {
	r := newRig(t)
	settings := &corev1.ConfigMap{ObjectMeta: r.Meta("settings"), Data: map[string]string{"mode": "fast"}}
	s := named("app", settings.DeepCopy())
	s.Status = func(req *request, have children.Observed) { req.Object.Status.Note = have[0].GetResourceVersion() }
	stop := r.run(r.graph(step{Name: "app", Run: s}, cleanup("backup", ctrlkit.Done, "app")))
	p := r.ready(r.selected("p", ""))
	stamp, written := p.Status.Note, live(r, settings).ManagedFields[0].Time.Time
	stop()
	r.Eventually("the second of the write is over", func() bool { return time.Since(written) > time.Second })

	r.run(s)
	testenv.Await(r, settings, func(live *corev1.ConfigMap) bool { return len(live.OwnerReferences) == 1 })
	r.touch(p)
	same(t, r.ready(p).Status.Note, stamp)
}

// Time stands still in the bubble, so every write is in the same second.
func TestTheVersionFollowsTheDataWithinOneSecond(t *testing.T) {
	for _, write := range []string{"an update", "the first key", "an update that also undoes drift", "an update that also puts a key back", "another's second"} {
		t.Run(write, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &rig{Rig: testenv.NewRig(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()}))}
				secret := &corev1.Secret{ObjectMeta: r.Meta("login")}
				login := named("login", secret)
				login.Desired = setOf(nil, func(w *widget) objects {
					if w.Spec.Value == "first" && write == "the first key" {
						return objects{&corev1.Secret{ObjectMeta: r.Meta("login")}}
					}
					return objects{&corev1.Secret{ObjectMeta: r.Meta("login"), StringData: map[string]string{"password": w.Spec.Value}}}
				}).Desired
				login.Status = func(req *request, have children.Observed) { req.Object.Status.Note = have[0].GetResourceVersion() }
				operator := oneByOne(login, behind(named("db", testapi.Claim(r.Namespace, "data"))))
				stop := r.run(operator)
				p, began := r.selected("p", "first"), time.Now()
				stamp := func() string {
					synctest.Wait()
					return live(r, p.DeepCopy()).Status.Note
				}
				before := stamp()
				if write == "another's second" {
					r.patch(secret, `{"stringData":{"user":"admin"}}`)
				}
				r.patch(p, `{"spec":{"size":1}}`)
				if write == "another's second" {
					before = stamp()
				}
				same(t, stamp(), before)
				same(t, hasSecondOwner(live(r, secret)), true)

				stop()
				r.patch(secret, "%s", cmp.Or(map[string]string{
					"an update that also undoes drift":    `{"stringData":{"password":"drift"}}`,
					"an update that also puts a key back": `{"data":null}`,
					"another's second":                    `{"stringData":{"user":"root"}}`,
				}[write], `{}`))
				if write != "another's second" {
					r.setValue(p, "second")
				}
				if r.run(operator); stamp() == before {
					t.Errorf("the version is still %s", before)
				}
				same(t, time.Since(began) < time.Second, true)
			})
		})
	}
}
