package kittest_test

import (
	"context"
	"testing"
	"testing/synctest"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestAWaitEndsThoughALoopStopsTheFakeClock(t *testing.T) {
	t.Parallel()
	key := client.ObjectKey{Namespace: "default", Name: "a"}
	for name, test := range map[string]struct {
		wait func(testing.TB, *kittest.Cluster, *kittest.Runner)
		want string
	}{
		"WaitFor": {func(t testing.TB, c *kittest.Cluster, _ *kittest.Runner) {
			kittest.WaitFor(t, c, configMap("default", "a"), nil)
		}, "ConfigMap default/a to be as wanted; it does not exist"},
		"Injection.Wait": {func(t testing.TB, c *kittest.Cluster, _ *kittest.Runner) {
			c.Inject(kittest.Fault{Match: func(kittest.Request) bool { return false }}).Wait(t)
		}, "the fault to strike"},
		"WaitPass": {func(t testing.TB, _ *kittest.Cluster, r *kittest.Runner) {
			r.WaitPass(t, key, kittest.Moment{})
		}, "a pass for default/a"},
		"Hold":      {func(t testing.TB, _ *kittest.Cluster, r *kittest.Runner) { r.Hold(t) }, "the running pass to end"},
		"Reconcile": {func(t testing.TB, _ *kittest.Cluster, r *kittest.Runner) { _, _ = r.Reconcile(t, key) }, "the running pass to end"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				wantFailure(t, func(t testing.TB) {
					c, looping := kittest.InMemory(t, options), make(chan struct{}, 1)
					r := runWidgets(t, c, "", func(ctx context.Context, cl client.Client, _ *testapi.Widget) (reconcile.Result, error) {
						looping <- struct{}{}
						for ctx.Err() == nil {
							_ = cl.Delete(ctx, configMap("default", "b"))
						}
						return reconcile.Result{}, nil
					})
					must(t, createWidget(t.Context(), c.Client()))
					<-looping
					test.wait(t, c, r)
				}, "it is in a loop", "× delete configmaps default/b", test.want)
			})
		})
	}
}
